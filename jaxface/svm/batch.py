"""Pure solvers for a whole bucket of problems. Nothing here returns to the host."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

from jaxface._math import arrays
from jaxface.status import Status
from jaxface.svm import cache, derivative, dual, interior_point, smo, smo_cpu, working_set
from jaxface.svm import gram as grams
from jaxface.svm.dual import DualSolution
from jaxface.svm.problems import Bucket, Data, problem_of
from jaxface.svm.schedule import Schedule

_LARGEST_IN_PLACE = 2560
_LARGEST_FACTORISATION = 3072
_TINY_BATCH = 16


def _reads_in_place(data: Data, schedule: Schedule) -> bool:
    return schedule.on_cpu and isinstance(data.gram, grams.Stored) and data.gram.matrix.size < 2**31


def is_direct(data: Data, size: int, schedule: Schedule) -> bool:
    """Returns whether SMO takes problems of this size whole, with no decomposition."""
    return (
        size <= _LARGEST_IN_PLACE if _reads_in_place(data, schedule) else schedule.fits_whole(size)
    )


def can_finish(data: Data, size: int, schedule: Schedule) -> bool:
    """Returns whether the interior-point method is affordable at this size."""
    rank = interior_point.rank_of(data.gram, size)
    fits = rank < size or schedule.fits_whole(size) or 16 * size**2 <= schedule.memory_budget
    return fits and rank <= _LARGEST_FACTORISATION


def step_budget(data: Data, size: int, schedule: Schedule) -> int:
    """Returns SMO's step limit: about the cost of the finisher, or LIBSVM's where there is none."""
    most = min(max(10**7, 200 * size), 2**30)
    if not can_finish(data, size, schedule):
        return most
    rank = interior_point.rank_of(data.gram, size)
    if rank < size and not schedule.fits_whole(size):
        return min(size * (4 + rank**2 // 400), most)
    return size * min(max(50, size // 2), 500)


def _map_problems(function: Callable[..., Any], lanes: int, *batched: Any) -> Any:
    """Maps a function of one problem over a bucket, `lanes` problems to a vmap."""
    if lanes == 1 or len(batched[0]) == 1:
        return lax.map(lambda arguments: function(*arguments), batched)
    return arrays.map_chunks(lambda arguments: jax.vmap(function)(*arguments), batched, lanes)


def _floats_held(data: Data, size: int, columns: int) -> int:
    """Returns the floats that a problem holds with `columns` columns of its kernel matrix."""
    return size * (data.gram.floats_per_row() + columns * data.gram.floats_per_value() + 8)


@functools.partial(jax.jit, static_argnames="schedule")
def descend(data: Data, bucket: Bucket, start: Array | None, schedule: Schedule) -> DualSolution:
    """Runs SMO on every problem, from `start` [B, size] or from zero, within its step budget."""
    size = bucket.size
    max_steps = jnp.int32(step_budget(data, size, schedule))
    if not is_direct(data, size, schedule):
        decompose = _decompose_in_turn if schedule.on_cpu else _decompose_in_lockstep
        return decompose(data, bucket, start, max_steps, schedule)

    def solve(pair: Array, start: Array | None) -> DualSolution:
        gram, box = problem_of(data, pair, size)
        zero = jnp.zeros_like(box.signs)
        beta = zero if start is None else dual.make_feasible(box, start)
        # Aiming below the tolerance leaves room for the drift of SMO's running gradient.
        beta, gradient, steps = (smo_cpu.solve if schedule.on_cpu else smo.solve)(
            gram, box, (zero, box.signs), beta, 0.9 * data.tol, max_steps
        )
        error = dual.rounding_error(gram.scale, jnp.sum((gram.scale * beta) ** 2))
        return dual.conclude(box, beta, gradient, error, steps, data.tol)

    columns = 0 if _reads_in_place(data, schedule) else size
    return _map_problems(
        solve, schedule.lanes(_floats_held(data, size, columns)), bucket.pairs, start
    )


def _first_state(
    data: Data, pair: Array, size: int, start: Array | None, schedule: Schedule
) -> working_set.State:
    gram, box = problem_of(data, pair, size)
    storage = jnp.zeros(cache.storage_shape(gram, size, schedule), data.limit.dtype)
    return working_set.start(gram, box, start, storage, schedule)


def _decompose_in_turn(
    data: Data, bucket: Bucket, start: Array | None, max_steps: Array, schedule: Schedule
) -> DualSolution:
    # Under a caller's vmap, a batched loop would copy every lane's cache at each step.
    @jax.custom_batching.sequential_vmap
    def solve(data: Data, pair: Array, start: Array | None, max_steps: Array) -> DualSolution:
        problem = problem_of(data, pair, bucket.size)
        state = _first_state(data, pair, bucket.size, start, schedule)
        state = working_set.advance(*problem, state, data.tol, max_steps, max_steps, schedule)
        return working_set.conclude(*problem, state, data.tol)

    return _map_problems(lambda *one: solve(data, *one, max_steps), 1, bucket.pairs, start)


def _decompose_in_lockstep(
    data: Data, bucket: Bucket, start: Array | None, max_steps: Array, schedule: Schedule
) -> DualSolution:
    """Gives a round to many problems at once, in ever fewer lanes as problems finish."""
    size, pairs = bucket.size, bucket.pairs
    most = schedule.lanes(_floats_held(data, size, schedule.working_set(size)))

    def one_round(pair: Array, state: working_set.State) -> working_set.State:
        problem = problem_of(data, pair, size)
        after = working_set.one_round(*problem, state, data.tol, max_steps, schedule)
        return jax.tree.map(functools.partial(jnp.where, state.running), after, state)

    def run(states: working_set.State, lanes: int, left: int) -> working_set.State:
        def advance(states: working_set.State) -> working_set.State:
            chosen = lax.top_k(states.running.astype(jnp.float32), lanes)[1]
            moved = jax.vmap(one_round)(*jax.tree.map(lambda a: a[chosen], (pairs, states)))
            return jax.tree.map(lambda old, new: old.at[chosen].set(new), states, moved)

        return lax.while_loop(lambda states: jnp.sum(states.running) > left, advance, states)

    def conclude(pair: Array, state: working_set.State) -> DualSolution:
        return working_set.conclude(*problem_of(data, pair, size), state, data.tol)

    states = _map_problems(
        lambda pair, beta: _first_state(data, pair, size, beta, schedule), most, pairs, start
    )
    widths = sorted({-(-min(most, len(pairs)) // 4**stage) for stage in range(3)}, reverse=True)
    for lanes, left in zip(widths, [*widths[1:], 0], strict=True):
        states = run(states, lanes, left)
    return _map_problems(conclude, most, pairs, states)


@functools.partial(jax.jit, static_argnames="schedule")
def finish(data: Data, bucket: Bucket, needed: Array, schedule: Schedule) -> Array:
    """Returns the interior-point method's beta [B, size] for the problems that need it."""
    size = bucket.size
    lanes = schedule.lanes(_floats_held(data, size, 2 * interior_point.rank_of(data.gram, size)))

    def solve_all(data: Data, pairs: Array, needed: Array) -> Array:
        def solve(pair: Array, needed: Array) -> Array:
            tol = jnp.where(needed, data.tol, jnp.inf)
            return interior_point.solve(*problem_of(data, pair, size), tol)

        return _map_problems(solve, lanes, pairs, needed)

    if not schedule.on_cpu:
        return solve_all(data, bucket.pairs, needed)
    # jaxlib spreads a large batch of LAPACK calls over XLA's threads and waits for them, so two
    # such batches at once deadlock on two cores. Batches stay tiny, even under a caller's vmap.
    lanes = min(lanes, _TINY_BATCH) if size <= _TINY_BATCH else 1
    return jax.custom_batching.sequential_vmap(solve_all)(data, bucket.pairs, needed)


def _better_of(first: DualSolution, second: DualSolution) -> DualSolution:
    """Returns the later solution where it converged or gained, with the steps of both."""
    gained = second.info.dual_objective >= first.info.dual_objective
    take = ~first.info.converged & (second.info.converged | gained)
    best = jax.tree.map(lambda a, b: jnp.where(take, b.T, a.T).T, first, second)
    steps = first.info.steps + jnp.where(first.info.converged, 0, second.info.steps)
    info = dual.Info(best.info.status, best.info.kkt_gap, steps, best.info.dual_objective)
    return DualSolution(best.beta, best.bias, best.rounding, info)


def _descend_and_finish(
    data: Data, bucket: Bucket, start: Array | None, schedule: Schedule
) -> DualSolution:
    solution = descend(data, bucket, start, schedule)
    if not can_finish(data, bucket.size, schedule):
        return solution
    needed = ~solution.info.converged & (solution.info.status != Status.INVALID.value)

    def retry(state: tuple[DualSolution, Array]) -> tuple[DualSolution, Array]:
        beta = jnp.where(needed[:, None], finish(data, bucket, needed, schedule), state[0].beta)
        return _better_of(state[0], descend(data, bucket, beta, schedule)), jnp.bool_(False)

    # A loop of at most one pass: under vmap, a `cond` would run even if no lane needed it.
    return lax.while_loop(lambda state: state[1], retry, (solution, jnp.any(needed)))[0]


def over_devices(
    solver: Callable[..., DualSolution], mesh: Mesh, data: Data, bucket: Bucket, start: Array | None
) -> DualSolution:
    """Deals a bucket's problems to the devices in turn. They are sorted, so the shares are even."""
    count, empty_class = len(bucket.pairs), len(data.edges) - 2
    share = -(-count // mesh.size)

    def solve_share(data: Data, pairs: Array, start: Array | None) -> DualSolution:
        def mine(rows: Array, fill: int = 0) -> Array:
            dealt = arrays.pad_rows(rows, share * mesh.size, fill)
            return dealt.reshape(share, mesh.size, -1)[:, lax.axis_index(mesh.axis_names)]

        def collect(rows: Array) -> Array:
            gathered = lax.all_gather(rows, mesh.axis_names, axis=1)
            return gathered.reshape(-1, *rows.shape[1:])[:count]

        own = Bucket(mine(pairs, empty_class), bucket.size)
        return jax.tree.map(collect, solver(data, own, jax.tree.map(mine, start)))

    whole = PartitionSpec()
    sharded = jax.shard_map(
        solve_share, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False
    )
    return sharded(data, bucket.pairs, start)


@functools.partial(jax.jit, static_argnames=("schedule", "mesh", "complete"))
def solve(
    data: Data,
    bucket: Bucket,
    start: Array | None,
    schedule: Schedule,
    mesh: Mesh | None = None,
    complete: bool = True,
) -> DualSolution:
    """Solves a bucket, differentiably. Unless `complete`, the caller finishes what stalls."""
    solver = functools.partial(_descend_and_finish if complete else descend, schedule=schedule)
    if mesh is not None:
        solver = functools.partial(over_devices, solver, mesh)
    solution = solver(*lax.stop_gradient((data, bucket, start)))
    return _with_derivative(schedule, data, bucket, solution)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_derivative(
    schedule: Schedule, data: Data, bucket: Bucket, solution: DualSolution
) -> DualSolution:
    return solution


@_with_derivative.defjvp
def _differentiate(
    schedule: Schedule, primals: tuple[Any, ...], tangents: tuple[Any, ...]
) -> tuple[DualSolution, DualSolution]:
    (data, bucket, _), (data_dot, _, zero) = primals, tangents
    size, solution = bucket.size, _with_derivative(schedule, *primals)
    whole = (
        schedule.fits_whole(size) or 64 * _floats_held(data, size, size) <= schedule.memory_budget
    )

    def one(pair: Array, solution: DualSolution) -> tuple[Array, Array, Array]:
        problem, dots = jax.jvp(lambda data: problem_of(data, pair, size), (data,), (data_dot,))
        return derivative.tangents(problem, dots, solution, whole=whole)

    lanes = schedule.lanes_within_budget(_floats_held(data, size, size)) if whole else 1
    results = _map_problems(jax.checkpoint(one), lanes, bucket.pairs, solution)
    return solution, derivative.as_tangent(zero, *results)
