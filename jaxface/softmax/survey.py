"""What one pass over the rows tells of their scales, before any step is taken."""

from typing import NamedTuple

from jaxface._math import thin
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.rows import Rows

_FAR = 30  # A row that lies more spreads out than this counts as if it lay there.
_WIDE = 10  # A feature of more typical spreads than this would drown the rest.


class Survey(NamedTuple):
    squares: AnyArray  # [D] each feature's mean square
    variances: AnyArray  # [D] the same, but with outliers left out
    sizes: AnyArray  # [N] each row's squared length, in units of the features' spreads
    units: AnyArray  # [D] one square for all the features, but for those that would drown the rest
    lengths: AnyArray  # [N] each row's squared length in those units


def of(rows: Rows, shares: AnyArray, spreads: AnyArray) -> Survey:
    """Surveys rows, given the spreads that `moments.centre_and_spread` found in a sample."""
    xp = namespace(shares)
    is_seen = spreads**2 > 0
    typical = xp.sort(spreads)[-1 - is_seen.sum() // 2]
    units = xp.maximum(spreads, _WIDE * xp.where(typical > 0, typical, 1)) ** 2
    metrics = xp.stack([xp.where(is_seen, 1 / spreads**2, 0), 1 / units])

    def terms(x: AnyArray, shares: AnyArray) -> tuple[AnyArray, AnyArray]:
        squares = x * x
        sizes = thin.matmul(metrics, squares.T)
        shrunk = shares * xp.minimum(_FAR**2 * len(units) / (sizes[0] + 1), 1)
        return thin.matmul(xp.stack([shares, shrunk]), squares), sizes

    (squares, shrunk), (sizes, lengths) = rows.sum(terms, shares)
    variances = xp.where(is_seen, xp.minimum(shrunk, spreads**2), shrunk)
    return Survey(squares, variances, sizes + 1, units, lengths)
