"""Checks of the arguments that the SVM's fits share."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxface import kernels
from jaxface._host import inputs
from jaxface._math import arrays
from jaxface._math.arrays import AnyArray
from jaxface.svm import pairs
from jaxface.svm._backend import host_kernels

KernelLike = kernels.Kernel | Callable[..., Any]


def rows_and_kernel(x: Any, kernel: KernelLike) -> tuple[AnyArray, kernels.Kernel]:
    """Checks a fit's rows and its kernel, and wraps a kernel that is a function."""
    x = inputs.as_rows(x)
    inputs.require_finite(x)
    if not isinstance(kernel, kernels.Kernel):
        return x, _wrap(kernel, x)
    if isinstance(kernel, kernels.Precomputed) and x.shape[0] != x.shape[1]:
        raise ValueError(f"a precomputed kernel must be square, not {list(x.shape)}")
    if getattr(kernel, "gamma", None) is not None:
        inputs.as_positive(kernel.gamma, "gamma")  # type: ignore[attr-defined]
    if isinstance(kernel, kernels.Polynomial | kernels.Sigmoid):
        inputs.require_finite(inputs.as_floats(kernel.coef0, "coef0"), "coef0")
    if isinstance(kernel, kernels.Polynomial) and not (
        kernel.degree >= 0 and kernel.degree % 1 == 0
    ):
        raise ValueError(f"degree must be a whole number, not {kernel.degree}")
    if not inputs.is_traced(kernel) and not isinstance(kernel, kernels.JaxFunction):
        kernel = jax.tree.map(np.asarray, kernel)
    return x, kernel


def _wrap(function: Callable[..., Any], x: AnyArray) -> kernels.Kernel:
    if not callable(function) or isinstance(function, type):
        raise ValueError(
            f"kernel must be a function, or a kernel such as kernels.RBF(), not {function!r}"
        )
    dtype = arrays.working_dtype(x)
    two, three = np.zeros((2, x.shape[1]), dtype), np.zeros((3, x.shape[1]), dtype)
    for takes_matrices, a, b, shape in [(False, two[0], two[1], ()), (True, two, three, (2, 3))]:
        if _traced_shape(function, a, b) == shape:
            example = two[:1] if takes_matrices else two[0]
            # Traced values in a closure must become leaves, or the derivative would miss them.
            converted, captured = jax.closure_convert(function, example, example)
            wrapped = jax.tree_util.Partial(converted if captured else function)
            return kernels.JaxFunction(wrapped, tuple(captured), takes_matrices)
    sample = np.ones((3, x.shape[1]), dtype) if inputs.is_traced(x) else np.asarray(x[:3], dtype)
    with jax.ensure_compile_time_eval():
        host_kernels.call_numpy(function, sample[:-1] if len(sample) > 1 else sample, sample)
    return kernels.NumpyFunction(function)


def _traced_shape(function: Callable[..., Any], *arguments: np.ndarray) -> Any:
    try:
        return jax.eval_shape(function, *arguments).shape
    except Exception:  # NumPy code fails on tracers in many ways. It is then tried on arrays.
        return None


def step_limit(max_steps: int | None) -> np.ndarray:
    if max_steps is not None and not (isinstance(max_steps, int | np.integer) and max_steps >= 0):
        raise ValueError(f"max_steps must be None or a whole number, not {max_steps!r}")
    limit = pairs.NO_STEP_LIMIT if max_steps is None else min(max_steps, pairs.NO_STEP_LIMIT)
    return np.array(limit, np.int32)
