"""Kernels for the SVM. Each is a pytree, so its parameters can be traced and differentiated.

>>> RBF(gamma=0.5)(jnp.zeros((1, 2)), jnp.ones((3, 2))).shape
(1, 3)
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxface._math import portable
from jaxface._math.arrays import AnyArray, namespace
from jaxface._math.linalg import dots, matmul


def squared_norms(x: AnyArray) -> AnyArray:
    """Returns |x_i|^2 for rows [N, D]."""
    return dots(x, x)[..., 0]


class Kernel:
    """A kernel that depends on two rows through their inner product and their lengths."""

    # Whether moving the origin leaves the SVM unchanged, so that the rows may be centred.
    allows_centring: ClassVar[bool] = False

    def __call__(self, a: AnyArray, b: AnyArray, b_norms: AnyArray | None = None) -> AnyArray:
        """Returns the kernel [A, B] of rows [A, D] and [B, D], given b's squared norms or not."""
        b_norms = squared_norms(b) if b_norms is None else b_norms
        a_norms = squared_norms(a)[..., :, None]
        return self.from_products(matmul(a, b.mT), a_norms, b_norms[..., None, :])

    def from_products(self, inner: AnyArray, a_norms: AnyArray, b_norms: AnyArray) -> AnyArray:
        """Returns the kernel from a.b, |a|^2 and |b|^2, element by element."""
        raise NotImplementedError

    def rounding_scale(self, x: AnyArray) -> AnyArray:
        """Returns m [N], where k(x_i, x_j) has a rounding error near eps * m_i * m_j."""
        norms = squared_norms(x)
        return abs(self.from_products(norms, norms, norms)) ** 0.5

    def floats_per_value(self, features: int) -> int:
        """Returns the floats that computing one kernel value may hold at once."""
        return 1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Linear(Kernel):
    """k(a, b) = a.b"""

    allows_centring: ClassVar[bool] = True

    def __call__(self, a: AnyArray, b: AnyArray, b_norms: AnyArray | None = None) -> AnyArray:
        return matmul(a, b.mT)

    def from_products(self, inner: AnyArray, a_norms: AnyArray, b_norms: AnyArray) -> AnyArray:
        return inner


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RBF(Kernel):
    """k(a, b) = exp(-gamma |a - b|^2). A gamma of None is 1 / (D * variance of x) at the fit."""

    gamma: Any = None
    allows_centring: ClassVar[bool] = True

    def from_products(self, inner: AnyArray, a_norms: AnyArray, b_norms: AnyArray) -> AnyArray:
        # Comparing early keeps the arithmetic in exp's loop. XLA's CPU back end would otherwise
        # attach it to the product, at a pass for each operation.
        xp, part, rest = namespace(inner, self), inner - a_norms / 2, b_norms / 2
        return xp.exp(2 * self.gamma * xp.where(part > rest, 0, part - rest))

    def rounding_scale(self, x: AnyArray) -> AnyArray:
        return (1 + self.gamma * squared_norms(x)) ** 0.5


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Polynomial(Kernel):
    """k(a, b) = (gamma a.b + coef0)^degree"""

    degree: int = dataclasses.field(default=3, metadata={"static": True})
    gamma: Any = None
    coef0: Any = 0.0

    def from_products(self, inner: AnyArray, a_norms: AnyArray, b_norms: AnyArray) -> AnyArray:
        base = self.gamma * inner + self.coef0
        if not self.degree:
            return base**0
        return math.prod([base] * (int(self.degree) - 1), start=base)  # NumPy's power is slow.

    def rounding_scale(self, x: AnyArray) -> AnyArray:
        largest = (self.gamma * squared_norms(x) + abs(self.coef0)) ** self.degree
        return (max(self.degree, 1) * largest) ** 0.5


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sigmoid(Kernel):
    """k(a, b) = tanh(gamma a.b + coef0). It is indefinite, so the optimum may be a local one."""

    gamma: Any = None
    coef0: Any = 0.0

    def from_products(self, inner: AnyArray, a_norms: AnyArray, b_norms: AnyArray) -> AnyArray:
        return namespace(inner, self).tanh(self.gamma * inner + self.coef0)

    def rounding_scale(self, x: AnyArray) -> AnyArray:
        argument = self.gamma * squared_norms(x) + abs(self.coef0)
        return namespace(argument).minimum(argument, 1) ** 0.5


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Precomputed(Kernel):
    """The input holds kernel values against the N training rows: [N, N], then [M, N]."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class JaxFunction(Kernel):
    """A user's JAX function, with the traced values that it closes over."""

    function: jax.tree_util.Partial
    captured: tuple[AnyArray, ...]
    takes_matrices: bool = dataclasses.field(metadata={"static": True})

    def of_two_rows(self, a: AnyArray, b: AnyArray) -> AnyArray:
        with jax.default_matmul_precision("highest"):
            if self.takes_matrices:
                return self.function(a[None], b[None], *self.captured)[0, 0].astype(a.dtype)
            return self.function(a, b, *self.captured).astype(a.dtype)

    def __call__(self, a: AnyArray, b: AnyArray, b_norms: AnyArray | None = None) -> AnyArray:
        return jax.vmap(jax.vmap(self.of_two_rows, (None, 0)), (0, None))(a, b)

    def rounding_scale(self, x: AnyArray) -> AnyArray:
        return jnp.sqrt(jnp.abs(jax.vmap(self.of_two_rows)(x, x)))

    def floats_per_value(self, features: int) -> int:
        return features + 1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NumpyFunction(Kernel):
    """A user's function of two NumPy matrices of rows. It runs only on the host, untraced."""

    function: Callable[..., Any] = dataclasses.field(metadata={"static": True})

    def __call__(self, a: AnyArray, b: AnyArray, b_norms: AnyArray | None = None) -> AnyArray:
        raise ValueError(
            "under jit, vmap or grad, or with a mesh, a kernel function must use jax.numpy"
        )

    def rounding_scale(self, x: AnyArray) -> AnyArray:
        return self(x, x)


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


def with_default_gamma(kernel: Any, variance: AnyArray, features: int) -> Kernel:
    """Fills in a gamma of None with scikit-learn's "scale", given the variance of all entries."""
    if not hasattr(kernel, "gamma"):
        return kernel
    xp = namespace(kernel, variance)
    if kernel.gamma is None:
        total = xp.where(variance > 0, features * variance, 1)
        size = portable.stop_gradient(total)  # The derivative of a plain 1 / total would overflow.
        kernel = dataclasses.replace(kernel, gamma=1 / (total / size) / size)
    return jax.tree.map(lambda leaf: xp.asarray(leaf, variance.dtype), kernel)
