"""The host's float64 pass over the problems that SMO left unsolved."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxface._host import precision
from jaxface.status import Status
from jaxface.svm import pairs
from jaxface.svm._backend.host import Job, Runner
from jaxface.svm.dual import interior_point
from jaxface.svm.dual import problem as duals
from jaxface.svm.dual.gram import rank_of
from jaxface.svm.dual.problem import DualSolution
from jaxface.svm.pairs import Solved, Task

_LARGE, _NEAR = 8192, 100  # in variables, and in tolerances


def refine(runner: Runner, solved: Solved, was_float32: bool) -> Solved:
    """Follows `pairs.solve`, after SMO has carried on where only float32 stopped it."""
    solved = jax.tree.map(np.array, precision.to_numpy(solved, np.float64))
    task, sizes = runner.task, runner.sizes
    np.nan_to_num(solved.table, copy=False, posinf=0, neginf=0)
    if (rank := rank_of(task.gram, sizes.max())) < sizes.max():
        solved = solved._replace(weights=np.full((len(sizes), rank), np.nan))

    def so_far(job: Job) -> DualSolution:
        bias, rounding, info = jax.tree.map(lambda leaf: leaf[job.numbers], solved[1:4])
        if was_float32:  # Its objective is too blurred to compare with.
            info = dataclasses.replace(info, dual_objective=np.full(len(bias), -np.inf))
        return DualSolution(solved.table[job.posed.lines, job.posed.rows], bias, rounding, info)

    def carry_on(job: Job) -> DualSolution:
        first = so_far(job)
        return pairs.better_of(first, runner.descend(job, first.beta, first.info.steps))

    def finish(job: Job) -> DualSolution:
        first, (second, weights) = so_far(job), _interior_point(task, job)
        done = second.info.converged
        if weights is not None and solved.weights is not None:
            solved.weights[job.numbers[done]] = weights[done]
        if not done.all():
            spent = np.where(done, task.max_steps, first.info.steps)
            second = pairs.better_of(second, runner.descend(job, second.beta, spent))
        return pairs.better_of(first, second)

    def floats_to_finish(size: int) -> int:
        return size * (64 + task.gram.floats_per_row() + 4 * rank_of(task.gram, size))

    distinct, of_problem = np.unique(sizes, return_inverse=True)
    can_finish = np.array([pairs.can_finish(task, int(size)) for size in distinct])[of_problem]
    is_open = ~solved.info.converged & (solved.info.steps < task.max_steps)
    if was_float32:
        # With a low rank the finisher is quick, and needs no program in float64.
        # But it takes all the rows, which is wasteful if a large problem is nearly solved.
        is_near = (sizes > _LARGE) & (solved.rounding < _NEAR * task.tol)
        is_slow = solved.info.status == Status.STEP_LIMIT
        for_finisher = can_finish & (is_slow | (rank < sizes) & ~is_near)
        runner.run(carry_on, is_open & ~for_finisher, solved)
        is_open &= for_finisher | pairs.has_stalled(task, solved.info)
    runner.run(finish, is_open & can_finish, solved, floats_to_finish)
    return solved


def _interior_point(task: Task, job: Job) -> tuple[DualSolution, Any]:
    """Returns the method's solutions, and their weights if it has them."""
    gram, problem = task.gram.take(job.posed.rows), job.posed.problem
    answer, factor = interior_point.solve(gram, problem, task.tol), gram.low_rank_factor()
    error = of_beta = duals.rounding_error(gram.scale, duals.mass_of(gram.scale, answer.beta))
    if factor is not None:
        error = np.finfo(float).eps * np.vecdot(abs(factor), abs(answer.weights)[:, None])
    steps = np.zeros(len(error), np.int32)
    solution = duals.conclude(problem, answer.beta, answer.gradient, error, steps, task.tol)
    # An answer whose weights are not its beta's says nothing, and must lose any comparison.
    agrees, info = answer.gap[:, 0] <= task.tol + solution.info.kkt_gap, solution.info
    info = dataclasses.replace(info, status=np.where(agrees, info.status, np.int8(Status.INVALID)))
    objective = np.where(info.converged | (factor is None), info.dual_objective, -np.inf)
    info = dataclasses.replace(info, dual_objective=objective)
    solution = dataclasses.replace(solution, rounding=of_beta.max(axis=-1), info=info)
    return solution, None if factor is None else answer.weights
