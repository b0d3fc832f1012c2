"""The preconditioners that a problem can afford, from the cheapest to the best.

Costs are in floating-point operations of a large product on a CPU. They depend on the shape alone.
"""

import enum
import math
from typing import NamedTuple

from jaxface._math import thin

_CALL = 2.5e7  # the overhead of a step or a factorisation, however small
_AFFORDABLE = 4  # the steps that a first preconditioner may cost
# The rows through which a class's block is inverted.
_FEWEST_OWN, _MOST_OWN, _OWN_IF_LARGE = 64, 256, 384
# With more classes, or more rows in each, a tall problem gains more from one full matrix.
_FEW_CLASSES, _MOST_EACH, _SPARSEST = 5, 3072, 2.5
_WARM = 0.3  # of the usual cost of finishing
_USUAL_PHASE = 7  # in steps
_EASY = 5  # Up to this stiffness, the penalty outweighs all but a few directions of the rows.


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


def _reading(classes: int) -> int:
    return 8 if classes == 2 else thin.cost(classes)  # Two classes need one weight vector.


def _step(rows: int, features: int, classes: int) -> float:
    """Returns the cost of a step, but for its preconditioner."""
    passes = rows * (4 * features * _reading(classes) + 400 * classes + 2000)
    return _CALL + passes + 3500 * classes * (features + 1)


def _own_rows(rows: int, features: int, classes: int, step: float, floats: int) -> Rung | None:
    """Returns that rung, if the shape makes it likely that a few rows hold a class's curvature."""
    blocks = 1 if classes == 2 else classes
    each = rows // classes
    # A class has a stake in its own rows, and in about twice as many of its rivals'.
    own = min(max(3 * each // 32 * 32, _FEWEST_OWN), _MOST_OWN, features // 3, rows)
    if classes > 2 and min(each, features // 2) >= _OWN_IF_LARGE:
        own = _OWN_IF_LARGE
    is_tall = classes > 2 and each > (_MOST_EACH if classes <= _FEW_CLASSES else _SPARSEST * own)
    if is_tall or own < min(_FEWEST_OWN, rows) or 4 * blocks * (own**2 + rows) > floats:
        return None
    matrix = own * (features * (own / 2 + 300) + own * (2.5 * own + 400))
    pooled = min((blocks + 1) / 2 * own, rows)  # Most chosen rows serve two classes.
    use = 4 * pooled * features * _reading(classes) + 64 * blocks * own**2
    return Rung(Kind.OWN_ROWS, own, step + 4 * _CALL + blocks * matrix, step + use + _CALL / 2)


def _draws(kind: Kind, order: int, rows_each: int) -> int:
    """Returns how many rows show a matrix of this order well enough."""
    if kind is Kind.EACH_CLASS:
        return min(max(4 * rows_each, 2 * order), max(5 * order // 2, 1536))
    return max(4 * order, 2048)


def for_shape(
    rows: int, features: int, classes: int, *, floats: int, may_sample: bool
) -> tuple[Rung, ...]:
    """Returns the rungs that fit in `floats` numbers, from the best one that is cheap at once."""
    weights, step = classes * (features + 1), _step(rows, features, classes)

    def rung(kind: Kind, order: int, count: int, use: float) -> Rung:
        draws = min(_draws(kind, order, rows // classes), rows) if may_sample else rows
        matrix = 600 * rows + order * (draws * (1.3 * order + 200) + 2.5 * order**2 + 2e5)
        build = 2 * _CALL + 4e5 * order + count * matrix + (kind is not Kind.WHOLE) * step / 2
        return Rung(kind, draws if draws < rows else None, build, step + use)

    ladder, blocks = [], 1 if classes == 2 else classes
    shared = rung(Kind.SHARED, features, 1, 4 * features**2 * thin.cost(classes))
    has_shared = classes > 2 and 6 * features**2 <= floats
    has_blocks = (2 * blocks + 4) * features**2 + 2 * blocks * rows <= floats
    own = _own_rows(rows, features, classes, step, floats) if may_sample else None
    # In a class of very few rows, the curvature is spread thinly over its rivals'.
    if own and has_shared and (shared.build < 0.7 * own.build or rows < 10 * classes):
        own = None
    few = min(max(features // 8, 64), 256, rows)
    if may_sample and features > 2 * few and not (own and classes == 2):
        build = step / 2 + _CALL + few**2 * (4 * features + 60 * few)
        use = 4 * few * features * thin.cost(classes)
        ladder.append(Rung(Kind.LOW_RANK, few, build, step + use))
    if own:
        ladder.append(own)
        has_shared &= not has_blocks and rows > _MOST_OWN * classes
    if has_shared or (classes > 2 and not ladder):
        ladder.append(shared)
    if has_blocks or not ladder:
        ladder.append(rung(Kind.EACH_CLASS, features, blocks, 100 * blocks * features**2))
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


def for_next_fit(rungs: tuple[Rung, ...], reached: int, steps: int) -> int:
    """Returns the rung for a warm start, given the last fit's steps and the rung that it reached.

    Near the optimum, a block for each class finishes in a few steps. A shared matrix does not.
    """
    if reached == 0 and len(rungs) > 1 and rungs[1].kind is not Kind.SHARED:
        return int(steps * rungs[0].step > _WARM * finishing_cost(rungs[1]))
    return max(reached, 0)


def for_derivative(rungs: tuple[Rung, ...]) -> Rung:
    """Returns the rung with which the derivative's linear system is typically solved soonest."""
    steps = dict(zip(Kind, (200, 100, 100, 40, 10), strict=True))
    return min(rungs, key=lambda rung: rung.build + steps[rung.kind] * rung.step)


def for_gram(rows: int, classes: int, *, floats: int) -> tuple[Rung, ...]:
    """Returns the rungs of a descent on the rows' inner products, if all fit in `floats`."""
    blocks, step = 1 if classes == 2 else classes, _step(rows, rows, classes)

    def rung(own: int) -> Rung:
        build = step + 4 * _CALL + blocks * (own**2 * (4.5 * own + 1500) + 4.5e6)
        return Rung(Kind.OWN_ROWS, own, build, step + 64 * blocks * own**2)

    own = min(max(2 * rows // classes // 16 * 16, _FEWEST_OWN // 2), _MOST_OWN)
    counts = sorted({min(own, rows), min(3 * own, rows)})
    return tuple(rung(own) for own in counts if 10 * rows**2 + 5 * blocks * own**2 <= floats)


def descent_cost(rungs: tuple[Rung, ...], stiffness: float) -> float:
    """Guesses what a whole descent costs. The stiffness is C times the rows' total variance."""
    steps = 8 + 3 * math.log1p(stiffness)
    is_climbing = stiffness > _EASY and rungs[0].kind is Kind.LOW_RANK
    rung = rungs[min(is_climbing, len(rungs) - 1)]
    return steps * (rung.step + rung.build / _USUAL_PHASE)
