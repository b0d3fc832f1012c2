"""From a classifier's margins to its scores, winners and probabilities, for a chunk of M rows."""

from typing import Any, NamedTuple

import numpy as np

from jaxface._math import portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface.svm import margins
from jaxface.svm.margins import Evaluator


class Voter(NamedTuple):
    """A model, arranged for prediction. The last three fields are a classifier's."""

    evaluator: Evaluator
    present: AnyArray | None
    slope: AnyArray | None
    intercept: AnyArray | None


def _sum_rivals(values: AnyArray) -> AnyArray:
    """Returns [k, M] from [k, K, M]. NumPy's own sum is slow when M is small."""
    if isinstance(values, np.ndarray):
        return np.ones(values.shape[1], values.dtype) @ values
    return values.sum(axis=1)


def _tally(duels: AnyArray, rows: slice) -> tuple[AnyArray, AnyArray]:
    return _sum_rivals(namespace(duels).sign(duels)), _sum_rivals(duels)


def _scores_of(wins_less_losses: AnyArray, total: AnyArray) -> AnyArray:
    # A drawn duel gives each side half a vote, so that the classes' numbering cannot matter.
    xp, votes = namespace(total), (len(total) - 1 + wins_less_losses) / 2
    scores = votes + total / (3 * (abs(total) + 1))
    # Rounding can merge the scores of classes with equal votes. The larger total gets the last bit.
    fixed = portable.stop_gradient(scores)
    top = fixed.max(axis=0)
    contenders = xp.where(fixed == top, total, -np.inf)
    loses = (fixed == top) & (contenders < contenders.max(axis=0))
    return scores + loses * (xp.nextafter(top, -np.inf) - top)


def pairwise(voter: Voter, x: AnyArray) -> AnyArray:
    return margins.margins(voter.evaluator, x).T


def scores(voter: Voter, x: AnyArray) -> AnyArray:
    """Returns [M, K]."""
    if (duels := voter.evaluator.duels) is not None:
        return _scores_of(*margins.over_rivals(voter.evaluator, x, _tally))[duels.rank].T
    values = margins.margins(voter.evaluator, x)
    lowest = values.min(axis=0)
    return namespace(values).where(voter.present, values.T, (lowest - 1 - abs(lowest))[:, None])


def winners(voter: Voter, x: AnyArray) -> AnyArray:
    """Returns the argmax [M] of `scores`, by a shorter way."""
    if (duels := voter.evaluator.duels) is None:
        return scores(voter, x).argmax(axis=1).astype(np.int32)
    if len(duels.order) == 2:
        return (margins.margins(voter.evaluator, x)[0] < 0).astype(np.int32)
    wins, total = margins.over_rivals(voter.evaluator, x, _tally)
    contenders = namespace(total).where(wins == wins.max(axis=0), total, -np.inf)
    return contenders[duels.rank].argmax(axis=0).astype(np.int32)


def winners_and_margins(voter: Voter, x: AnyArray) -> AnyArray:
    """Returns [M, 2]: the winner, and its margin over the rest or over its closest rival."""
    xp, duels = namespace(voter, x), voter.evaluator.duels
    if duels is None:
        all_scores = leads = scores(voter, x)
    else:
        rivals = (voter.present[duels.order] & (duels.signs != 0))[..., None]  # type: ignore[index]

        def tally(table: AnyArray, rows: slice) -> tuple[AnyArray, ...]:
            return *_tally(table, rows), xp.where(rivals[rows], table, np.inf).min(axis=1)

        *sums, closest = margins.over_rivals(voter.evaluator, x, tally)
        all_scores, leads = _scores_of(*sums)[duels.rank].T, closest[duels.rank].T
    best = all_scores.argmax(axis=1, keepdims=True)
    return xp.hstack([best.astype(leads.dtype), xp.take_along_axis(leads, best, axis=1)])


def leads(voter: Voter, x: AnyArray, codes: AnyArray) -> AnyArray:
    """Returns [M, K]: the one-vs-one margin of each row's own class over each class."""
    duels, xp = voter.evaluator.duels, namespace(voter, x)
    assert duels is not None
    (table,) = margins.over_rivals(voter.evaluator, x, lambda table, rows: (table,))
    return table[duels.rank[codes], :, xp.arange(len(x))][:, duels.rank]


def softmax(logits: AnyArray, where: AnyArray) -> AnyArray:
    """Normalises over the first axis, among the entries that `where` marks."""
    xp = namespace(logits, where)
    logits = xp.where(where, logits, -np.inf)
    odds = xp.exp(logits - portable.stop_gradient(logits.max(axis=0)))
    return odds / odds.sum(axis=0)


def _odds_against(voter: Any) -> Any:
    """Returns the map from a part of the table of margins to the rivals' log odds."""
    duels = voter.evaluator.duels
    slopes, intercepts = voter.slope[duels.numbers], duels.table(voter.intercept[:, None])
    return lambda table, rows: -(slopes[rows, :, None] * table + intercepts[rows])


def _price_logits(voter: Any, x: AnyArray) -> AnyArray:
    """Returns [K, M]. By Price et al. (1995), p_i is 1 / sum_j (the odds of j against i)."""
    xp, duels = namespace(voter, x), voter.evaluator.duels
    if duels is None:
        return voter.slope[:, None] * margins.margins(voter.evaluator, x) + voter.intercept[:, None]
    against, absent = _odds_against(voter), xp.where(voter.present[duels.order], 0, -np.inf)

    def logits(table: AnyArray, rows: slice) -> tuple[AnyArray]:
        log_odds = against(table, rows) + absent[:, None].astype(table.dtype)
        top = portable.stop_gradient(log_odds.max(axis=1))
        return (-top - xp.log(_sum_rivals(xp.exp(log_odds - top[:, None]))),)

    return margins.over_rivals(voter.evaluator, x, logits)[0][duels.rank]


def _price(voter: Any, x: AnyArray) -> AnyArray:
    return softmax(_price_logits(voter, x), voter.present[:, None]).T


def _price_under_the_vote(voter: Any, x: AnyArray) -> AnyArray:
    """Keeps the vote's winner on top, where coupling would rank a near tie differently."""
    xp, logits, present = namespace(voter, x), _price_logits(voter, x), voter.present[:, None]
    wins = portable.one_hot(winners(voter, x), len(logits))
    best_rival = xp.where(present & ~wins, logits, -np.inf).max(axis=0)
    lead = 1e-4 * (1 + abs(best_rival) / 16)
    return softmax(xp.where(wins, xp.maximum(logits, best_rival + lead), logits), present).T


def _least_squares(voter: Any, x: AnyArray) -> AnyArray:
    """LIBSVM's coupling, the second method of Wu, Lin and Weng (2004), solved exactly."""
    xp, duels, against = namespace(voter, x), voter.evaluator.duels, _odds_against(voter)
    (log_odds,) = margins.over_rivals(voter.evaluator, x, lambda *part: (against(*part),))
    loses = xp.clip((1 + xp.tanh(log_odds / 2)) / 2, 1e-7, 1 - 1e-7) * abs(duels.signs)[..., None]
    loses = loses.transpose(2, 0, 1)
    own = (loses**2).sum(axis=2)[..., None] * xp.eye(len(duels.order), dtype=loses.dtype)
    # Adding one to every entry leaves the constrained minimum as it is, and the system regular.
    chances = xp.linalg.solve(own - loses * loses.mT + 1, xp.ones_like(loses[..., :1]))[..., 0]
    chances = xp.maximum(chances, 0)
    return (chances / chances.sum(axis=1, keepdims=True))[:, duels.rank]


# Models from `fit` use the first, files of version 1 the second, and LIBSVM's models the third.
COUPLINGS = {"price": _price, "vote": _price_under_the_vote, "libsvm": _least_squares}
# These add up each class's duels as they come, and so need no room for them all.
TALLIES = {scores, winners, winners_and_margins, _price, _price_under_the_vote}
