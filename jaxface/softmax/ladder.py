"""The preconditioners that a problem can afford, from the cheapest to the best.

Costs are in floating-point operations of a large product on a CPU. They depend on the shape alone.
"""

import enum
from typing import NamedTuple

from jaxface._math import thin

_CALL = 2.5e7  # the overhead of a step or a factorisation, however small
_AFFORDABLE = 4  # the steps that a first preconditioner may cost
_FEWEST_OWN, _MOST_OWN = 64, 256  # the rows through which a class's block is inverted
# With more classes, or more rows in each, a tall problem gains more from one full matrix.
_FEW_CLASSES, _MOST_EACH = 5, 2048


class Kind(enum.Enum):
    LOW_RANK = "a few rows' scatter matrix for all classes"
    OWN_ROWS = "a few rows' scatter matrix for each class"
    SHARED = "one scatter matrix for all classes"
    EACH_CLASS = "the Hessian's block for each class"
    WHOLE = "the whole Hessian"


class Rung(NamedTuple):
    kind: Kind
    draws: int | None  # the rows drawn for each matrix; None for all
    build: float  # the cost of making it
    step: float  # the cost of a step with it


def for_shape(
    rows: int, features: int, classes: int, *, floats: int, may_sample: bool
) -> tuple[Rung, ...]:
    """Returns the rungs that fit in `floats` numbers, from the best one that is cheap at once."""
    weights = classes * (features + 1)
    reading = 8 if classes == 2 else thin.cost(classes)  # Two classes need one weight vector.
    step = _CALL + rows * (4 * features * reading + 400 * classes + 2000)
    step += 3500 * weights

    def rung(kind: Kind, order: int, count: int, use: float) -> Rung:
        draws = min(max(4 * order, 2048), rows) if may_sample else rows
        matrix = _CALL + 1500 * rows + order * (draws * (1.3 * order + 400) + 3 * order**2 + 5e5)
        build = count * matrix + (step / 2 if kind is not Kind.WHOLE else 0)
        return Rung(kind, draws if draws < rows else None, build, step + use)

    ladder, blocks = [], 1 if classes == 2 else classes
    # A class has a stake in its own rows, and in about twice as many of its rivals'.
    own = min(max(3 * rows // classes // 32 * 32, _FEWEST_OWN), _MOST_OWN, features // 3, rows)
    is_wide = rows <= own * classes
    has_few = classes == 2 or (classes <= _FEW_CLASSES and rows <= _MOST_EACH * classes)
    has_own = may_sample and own >= min(_FEWEST_OWN, rows) and (is_wide or has_few)
    has_own &= 4 * blocks * (own**2 + rows) <= floats
    has_blocks = (2 * blocks + 4) * features**2 + 2 * blocks * rows <= floats
    few = min(max(features // 8, 64), 256, rows)
    if may_sample and features > 2 * few and not (has_own and classes == 2):
        build = step / 2 + _CALL + few**2 * (4 * features + 60 * few)
        use = 4 * few * features * thin.cost(classes)
        ladder.append(Rung(Kind.LOW_RANK, few, build, step + use))
    if has_own:
        matrix = own * (features * (own / 2 + 300) + own * (3 * own + 600))
        read = min(blocks * own, rows)
        use = 4 * read * features * reading + 64 * blocks * own**2
        build = step + 4 * _CALL + blocks * matrix
        ladder.append(Rung(Kind.OWN_ROWS, own, build, step + use + _CALL / 2))
    is_spared = has_own and (is_wide or has_blocks)
    if classes > 2 and not is_spared and (6 * features**2 <= floats or not ladder):
        ladder.append(rung(Kind.SHARED, features, 1, 4 * features**2 * thin.cost(classes)))
    if has_blocks or not ladder:
        ladder.append(rung(Kind.EACH_CLASS, features, blocks, 64 * blocks * features**2))
    whole = rung(Kind.WHOLE, weights, 1, 64 * weights**2)
    if classes > 2 and weights * (6 * weights + 2 * (whole.draws or rows)) <= floats:
        ladder.append(whole)
    cheap = [i for i, r in enumerate(ladder) if r.build + 4 * (r.step - step) <= _AFFORDABLE * step]
    ladder = ladder[max(cheap, default=0) :]
    # A rung is pointless if a better one costs little more.
    return tuple(
        r
        for i, r in enumerate(ladder)
        if not any(finishing_cost(b) < 1.2 * finishing_cost(r) for b in ladder[i + 1 :])
    )


def finishing_cost(rung: Rung) -> float:
    """Returns what a descent typically costs once it has moved up to this rung."""
    return 2 * rung.build + (12 if rung.kind is Kind.WHOLE else 25) * rung.step


def for_derivative(rungs: tuple[Rung, ...]) -> Rung:
    """Returns the rung with which the derivative's linear system is typically solved soonest."""
    steps = dict(zip(Kind, (200, 100, 100, 40, 10), strict=True))
    return min(rungs, key=lambda rung: rung.build + steps[rung.kind] * rung.step)
