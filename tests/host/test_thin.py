import numpy as np
import pytest

from jaxface._math import thin


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("vectors", "rows", "columns"),
    [
        (2, 1000, 700),
        (10, 960, 300),
        (20, 250, 7001),
        (7, 5, 40_000),
        (3, 50_000, 9),
        (21, 300, 300),
        (38, 600, 200),
    ],
)
def test_a_thin_product_is_the_plain_one_in_every_layout(vectors, rows, columns, dtype, order):
    rng = np.random.default_rng(0)
    # Small whole numbers make every order of summing exact.
    few = rng.integers(-9, 9, (vectors, rows)).astype(dtype)
    large = rng.integers(-9, 9, (rows, columns + 3)).astype(dtype, order)[:, 3:]
    for a, b in ((few, large), (large.T, few.T)):
        expected, out = a @ b, np.empty((len(a), b.shape[1]), dtype)
        assert thin.matmul(a, b, out) is out
        np.testing.assert_array_equal(out, expected)
        np.testing.assert_array_equal(thin.matmul(a, b), expected, strict=True)
