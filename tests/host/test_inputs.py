import numpy as np
import pytest

from jaxface._host import inputs, labels


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.longdouble, object])
def test_timestamps_are_not_rounded(dtype):
    stamps = 1_700_000_000 + np.arange(6).reshape(3, 2)
    assert inputs.as_rows(stamps.astype(dtype)).tolist() == stamps.tolist()


@pytest.mark.parametrize(
    "read",
    [
        lambda cells: inputs.as_rows(cells.reshape(2, 2)),
        lambda cells: inputs.as_rows([cells, cells]),
        lambda cells: inputs.as_weights(cells, 4),
        labels.class_layout,
    ],
)
def test_masked_cells_are_refused_and_an_empty_mask_is_not(read):
    read(np.ma.masked_equal([1, 2, 3, 4], 5))
    with pytest.raises(ValueError, match="masked"):
        read(np.ma.masked_equal([1, 2, 3, 4], 3))
