"""How the SVM's work is cut up for a device. No setting here changes the problem being solved."""

import dataclasses
from typing import Self

from jaxface._host import chunks, threads


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The solver's settings for one kind of device.

    Attributes:
        on_cpu: Whether to solve a few problems at a time, or as many as fit in lockstep.
        memory_budget: Bytes for the Gram matrix, kernel caches and chunks.
        fused: Whether working sets run in the Mosaic GPU kernel (Hopper, JAX 0.11 or newer).
    """

    on_cpu: bool
    memory_budget: int
    fused: bool = False

    @classmethod
    def default(cls, memory_budget: int | None = None, *, fused: bool = False) -> Self:
        """Returns the schedule for JAX's default device."""
        return cls(chunks.on_cpu(), chunks.memory_budget(memory_budget), fused)

    def working_set(self, size: int) -> int:
        """The number of variables that one round of the decomposition optimises."""
        return (256 if size <= 8192 else 512) if self.on_cpu else 1024

    def fits_whole(self, size: int) -> bool:
        """Returns whether a problem is small enough to be given its own kernel matrix."""
        affordable = size <= 1280 and 8 * size**2 * threads.cores() <= self.memory_budget
        return size <= self.working_set(size) or (self.on_cpu and affordable)

    def lanes_within_budget(self, floats_per_problem: int) -> int:
        """Returns how many problems fit at once, allowing for float64 and a working copy."""
        return max(self.memory_budget // (16 * floats_per_problem), 1)

    def lanes(self, floats_per_problem: int) -> int:
        """Returns how many problems to take under one vmap; on a CPU, what its cache holds."""
        most = self.lanes_within_budget(floats_per_problem)
        return min(most, max(2**16 // floats_per_problem, 1)) if self.on_cpu else most

    def cache_rows(self, size: int, features: int, itemsize: int) -> int:
        """Returns the kernel rows in each thread's cache.

        Touching fresh memory costs as much as a kernel row of few features, so those get fewer.
        """
        if not self.on_cpu:
            return 0
        return min(
            size,
            max(2048, 64 * features),
            self.memory_budget // (threads.cores() * size * itemsize),
        )
