"""Kernels for the SVM. Each is a pytree, so its parameters can be traced and differentiated.

>>> RBF(gamma=0.5)(jnp.zeros((1, 2)), jnp.ones((3, 2))).shape
(1, 3)
"""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxface._host import inputs
from jaxface._math.linalg import matmul


def squared_norms(x: Array) -> Array:
    """Returns |x_i|^2 for rows [N, D]."""
    return jnp.sum(x * x, axis=-1)


class Kernel:
    """A kernel that depends on two rows through their inner product and their lengths."""

    # Whether moving the origin leaves the SVM unchanged, so that the rows may be centred.
    allows_centring: ClassVar[bool] = False

    def __call__(self, a: Array, b: Array, b_norms: Array | None = None) -> Array:
        """Returns the kernel [A, B] of rows [A, D] and [B, D], given b's squared norms or not."""
        b_norms = squared_norms(b) if b_norms is None else b_norms
        return self.from_products(matmul(a, b.T), squared_norms(a)[:, None], b_norms)

    def from_products(self, inner: Array, a_norms: Array, b_norms: Array) -> Array:
        """Returns the kernel from a.b, |a|^2 and |b|^2, element by element."""
        raise NotImplementedError

    def rounding_scale(self, x: Array) -> Array:
        """Returns m [N], where k(x_i, x_j) has a rounding error near eps * m_i * m_j."""
        norms = squared_norms(x)
        return jnp.sqrt(jnp.abs(self.from_products(norms, norms, norms)))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Linear(Kernel):
    """k(a, b) = a.b"""

    allows_centring: ClassVar[bool] = True

    def from_products(self, inner: Array, a_norms: Array, b_norms: Array) -> Array:
        return inner


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RBF(Kernel):
    """k(a, b) = exp(-gamma |a - b|^2). A gamma of None is 1 / (D * variance of x) at the fit."""

    gamma: Any = None
    allows_centring: ClassVar[bool] = True

    def from_products(self, inner: Array, a_norms: Array, b_norms: Array) -> Array:
        # Comparing early keeps the arithmetic in exp's loop. XLA's CPU back end would otherwise
        # attach it to the product, at a pass for each operation.
        part, rest = inner - a_norms / 2, b_norms / 2
        return jnp.exp(2 * self.gamma * jnp.where(part > rest, 0, part - rest))

    def rounding_scale(self, x: Array) -> Array:
        return jnp.sqrt(1 + self.gamma * squared_norms(x))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Polynomial(Kernel):
    """k(a, b) = (gamma a.b + coef0)^degree"""

    degree: int = dataclasses.field(default=3, metadata={"static": True})
    gamma: Any = None
    coef0: Any = 0.0

    def from_products(self, inner: Array, a_norms: Array, b_norms: Array) -> Array:
        return (self.gamma * inner + self.coef0) ** self.degree

    def rounding_scale(self, x: Array) -> Array:
        largest = (self.gamma * squared_norms(x) + jnp.abs(self.coef0)) ** self.degree
        return jnp.sqrt(max(self.degree, 1) * largest)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sigmoid(Kernel):
    """k(a, b) = tanh(gamma a.b + coef0). It is indefinite, so the optimum may be a local one."""

    gamma: Any = None
    coef0: Any = 0.0

    def from_products(self, inner: Array, a_norms: Array, b_norms: Array) -> Array:
        return jnp.tanh(self.gamma * inner + self.coef0)

    def rounding_scale(self, x: Array) -> Array:
        return jnp.sqrt(jnp.minimum(self.gamma * squared_norms(x) + jnp.abs(self.coef0), 1))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Precomputed(Kernel):
    """The input holds kernel values against the N training rows: [N, N], then [M, N]."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Function(Kernel):
    """A user's function, with the traced values that it closes over."""

    function: jax.tree_util.Partial
    captured: tuple[Array, ...]
    takes_matrices: bool = dataclasses.field(metadata={"static": True})

    def of_two_rows(self, a: Array, b: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            if self.takes_matrices:
                return self.function(a[None], b[None], *self.captured)[0, 0].astype(a.dtype)
            return self.function(a, b, *self.captured).astype(a.dtype)

    def __call__(self, a: Array, b: Array, b_norms: Array | None = None) -> Array:
        return jax.vmap(jax.vmap(self.of_two_rows, (None, 0)), (0, None))(a, b)

    def rounding_scale(self, x: Array) -> Array:
        return jnp.sqrt(jnp.abs(jax.vmap(self.of_two_rows)(x, x)))


def by_name(name: str, *, gamma: Any = None, degree: int = 3, coef0: Any = 0.0) -> Kernel:
    """Returns the kernel that scikit-learn calls `name`."""
    named = {
        "linear": Linear(),
        "rbf": RBF(gamma),
        "poly": Polynomial(degree, gamma, coef0),
        "sigmoid": Sigmoid(gamma, coef0),
        "precomputed": Precomputed(),
    }
    if name not in named:
        raise ValueError(f"kernel must be one of {list(named)}, not {name!r}")
    return named[name]


def uses_products(kernel: Kernel) -> bool:
    """Returns whether the kernel implements `from_products`."""
    return not isinstance(kernel, Precomputed | _Function)


def floats_per_value(kernel: Kernel, features: int) -> int:
    """Returns the floats that computing one kernel value may hold at once."""
    return features + 1 if isinstance(kernel, _Function) else 1


def as_kernel(kernel: Kernel | Callable[..., Array], features: int, dtype: np.dtype) -> Kernel:
    """Checks a kernel, or wraps a JAX function of two rows or of two matrices of rows."""
    if not isinstance(kernel, Kernel):
        return _wrap(kernel, features, dtype)
    if getattr(kernel, "gamma", None) is not None:
        inputs.as_positive(kernel.gamma, "gamma")  # type: ignore[attr-defined]
    if isinstance(kernel, Polynomial | Sigmoid):
        inputs.require_finite(inputs.as_floats(kernel.coef0, "coef0"), "coef0")
    if isinstance(kernel, Polynomial) and not (kernel.degree >= 0 and kernel.degree % 1 == 0):
        raise ValueError(f"degree must be a whole number, not {kernel.degree}")
    return kernel


def _wrap(function: Callable[..., Array], features: int, dtype: np.dtype) -> Kernel:
    if not callable(function) or isinstance(function, type):
        raise ValueError(f"kernel must be a function or such as kernels.RBF(), not {function!r}")
    row = np.zeros(features, dtype)
    try:
        takes_matrices = jax.eval_shape(function, row, row).shape != ()
    except (TypeError, ValueError, IndexError):
        takes_matrices = True
    example = row[None] if takes_matrices else row
    # Traced values in a closure must become leaves, or the derivative rule would not see them.
    try:
        converted, captured = jax.closure_convert(function, example, example)
    except jax.errors.TracerArrayConversionError:
        raise ValueError("a kernel function must use jax.numpy, not NumPy") from None
    wrapped = jax.tree_util.Partial(converted if captured else function)
    return _Function(wrapped, tuple(captured), takes_matrices)


def with_default_gamma(kernel: Any, variance: Array, features: int) -> Kernel:
    """Fills in a gamma of None with scikit-learn's "scale", given the variance of all entries."""
    if not hasattr(kernel, "gamma"):
        return kernel
    if kernel.gamma is None:
        kernel = dataclasses.replace(
            kernel, gamma=1 / jnp.where(variance > 0, features * variance, 1)
        )
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, variance.dtype), kernel)
