"""Working-set decomposition for large problems: SMO on a few hundred variables at a time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxface.svm import cache as caches
from jaxface.svm import dual, fused, smo, smo_cpu
from jaxface.svm import gram as grams
from jaxface.svm.dual import Box
from jaxface.svm.gram import Gram
from jaxface.svm.schedule import Schedule

_BLOCK_GAP_SHARE = 0.1  # A block is solved to this share of the whole problem's gap.
_BLOCK_STEPS_PER_VARIABLE = 20


class State(NamedTuple):
    beta: Array  # [n]
    gradient: Array  # [n]
    kept: Array  # the half of the last working set that stays for the next
    mass: Array  # of all terms summed into the gradient; see `dual.rounding_error`
    steps: Array
    running: Array
    cache: caches.Cache


def _mass_of(scale: Array, change: Array) -> Array:
    """Counts each term several times over, since the running gradient is rounded at every sum."""
    return 5 * jnp.sum((scale * change) ** 2)


def start(gram: Gram, box: Box, beta: Array | None, storage: Array, schedule: Schedule) -> State:
    """Returns the state near `beta`, or at zero, with a cache on `storage`."""
    gradient = box.signs
    if beta is None:
        beta = jnp.zeros_like(gradient)
    else:
        beta = dual.make_feasible(box, beta)
        gradient -= grams.multiplier(gram, beta != 0, whole=False)(beta)
    spread = np.linspace(0, len(beta) - 1, schedule.working_set(len(beta)) // 2).astype(np.int32)
    mass = _mass_of(gram.scale, beta)
    cache = caches.empty(storage)
    return State(beta, gradient, jnp.asarray(spread), mass, jnp.int32(0), jnp.bool_(True), cache)


def _select(box: Box, state: State, highest: Array, lowest: Array) -> Array:
    """Returns a working set: the worst violators in each direction, then the kept half."""
    count, taken, worst = len(state.kept) // 2, state.kept, []
    directions = (
        (state.beta > box.lower, highest - state.gradient),
        (state.beta < box.upper, state.gradient - lowest),
    )
    for can_move, violation in directions:
        priority = jnp.where(can_move, violation.astype(jnp.float32), -1e30)
        worst.append(lax.top_k(priority.at[taken].set(-jnp.inf), count)[1])
        taken = jnp.concatenate([taken, worst[-1]])
    # Alternating the directions lets their terms cancel as they are summed into the gradient.
    return jnp.concatenate([jnp.stack(worst, axis=1).ravel(), state.kept])


def one_round(
    gram: Gram, box: Box, state: State, tol: Array, max_steps: Array, schedule: Schedule
) -> State:
    """Optimises one working set, and brings the whole gradient up to date."""
    highest, lowest = dual.extremes(box, state.beta, state.gradient)
    index = _select(box, state, highest, lowest)
    block_box, before = jax.tree.map(lambda values: values[index], (box, state.beta))
    block_tol = jnp.maximum(0.9 * tol, _BLOCK_GAP_SHARE * (highest - lowest))
    block, block_gradient = gram.take(index), state.gradient[index]
    limits = (block_tol, _BLOCK_STEPS_PER_VARIABLE * len(index))
    if schedule.fused and before.dtype == jnp.float32:
        after, steps = fused.solve(block.dense(), block_box, before, block_gradient, *limits)
    else:
        solve = smo_cpu.solve if schedule.on_cpu else smo.solve
        after, _, steps = solve(block, block_box, (before, block_gradient), before, *limits)
    change = after - before
    gradient, cache = caches.subtract_rows(
        gram, state.cache, state.gradient, index, change, schedule
    )
    beta = state.beta.at[index].set(after)
    mass = state.mass + _mass_of(gram.scale[index], change)
    steps += state.steps
    # Free variables are the likeliest to move again. Ties go to the newer, which come first.
    worth_keeping = dual.is_free(block_box, after).astype(jnp.float32)
    kept = index[lax.top_k(worth_keeping, len(state.kept))[1]]
    beyond_rounding = dual.kkt_gap(box, beta, gradient, -dual.rounding_error(gram.scale, mass)) > 0
    running = (dual.kkt_gap(box, beta, gradient) > tol) & beyond_rounding
    running &= (steps < max_steps) & jnp.any(change != 0)
    return State(beta, gradient, kept, mass, steps, running, cache)


def advance(
    gram: Gram,
    box: Box,
    state: State,
    tol: Array,
    max_steps: Array,
    max_rounds: Array,
    schedule: Schedule,
) -> State:
    """Runs rounds until the problem is done, or for `max_rounds` of them."""
    return lax.while_loop(
        lambda loop: loop[0].running & (loop[1] < max_rounds),
        lambda loop: (one_round(gram, box, loop[0], tol, max_steps, schedule), loop[1] + 1),
        (state, jnp.int32(0)),
    )[0]


def conclude(gram: Gram, box: Box, state: State, tol: Array) -> dual.DualSolution:
    error = dual.rounding_error(gram.scale, state.mass)
    return dual.conclude(box, state.beta, state.gradient, error, state.steps, tol)
