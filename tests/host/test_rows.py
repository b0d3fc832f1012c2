import numpy as np
import pytest

from jaxface._host.rows import HostRows


@pytest.mark.parametrize(("features", "is_moved"), [(1024, True), (784, False)])
def test_only_rows_that_crowd_the_cache_are_copied_apart(features, is_moved):
    x = np.random.default_rng(0).standard_normal((50, features), np.float32)
    held = HostRows(x, x.dtype, None, 3, 10**9).held(aligned=True)
    np.testing.assert_array_equal(held.x, x)
    assert np.shares_memory(held.x, x) != is_moved
    assert held.x.strides[0] % 128 == 64
    assert held.held().x is held.x


@pytest.mark.parametrize("budget", [1, 10**6, 10**9])
def test_batches_cover_every_item_once_within_the_budget(budget):
    rows, sizes = HostRows(np.zeros((1, 1)), np.dtype(float), None, 1, budget), []

    def squares(items):
        sizes.append(len(items))
        return items**2

    np.testing.assert_array_equal(rows.in_batches(squares, 101, 10_000), np.arange(101) ** 2)
    assert max(sizes) == 1 or max(sizes) * 10_000 * 8 <= budget
