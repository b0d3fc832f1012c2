"""What one pass over the rows tells of their scales, before any step is taken."""

from typing import NamedTuple

from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import matmul
from jaxface._math.rows import Rows

_FAR = 30  # A row that lies more spreads out than this counts as if it lay there.


class Survey(NamedTuple):
    squares: AnyArray  # [D] each feature's mean square
    variances: AnyArray  # [D] the same, but with outliers left out
    sizes: AnyArray  # [N] each row's squared length, in units of the features' spreads


def of(rows: Rows, shares: AnyArray, spreads: AnyArray) -> Survey:
    """Surveys rows, given the spreads that `moments.centre_and_spread` found in a sample."""
    xp = namespace(shares)
    is_seen = spreads**2 > 0
    units = xp.where(is_seen, 1 / spreads**2, 0)

    def terms(x: AnyArray, shares: AnyArray) -> tuple[AnyArray, AnyArray]:
        squares = x * x
        sizes = matmul(squares, units) + 1
        shrunk = shares * xp.minimum(_FAR**2 * len(units) / sizes, 1)
        return matmul(xp.stack([shares, shrunk]), squares), sizes

    (squares, shrunk), sizes = rows.sum(terms, shares)
    return Survey(squares, xp.where(is_seen, xp.minimum(shrunk, spreads**2), shrunk), sizes)
