"""How the SVM's work is cut up for a device. No setting here changes the problem being solved."""

import dataclasses
from typing import Any, Self

from jaxface._host import chunks, devices


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The solver's settings for one kind of device.

    Attributes:
        on_cpu: Whether to solve a few problems at a time, or as many as fit in lockstep.
        memory_budget: Bytes for the Gram matrix, kernel caches and chunks.
        fused: Whether working sets run in the Mosaic GPU kernel, which needs a Hopper card.
    """

    on_cpu: bool
    memory_budget: int
    fused: bool = False

    @classmethod
    def default(
        cls, memory_budget: int | None = None, *, fused: bool = False, rows: Any = None
    ) -> Self:
        """Returns the schedule for the device that holds `rows`, or for JAX's default device."""
        return cls(devices.on_cpu(rows), chunks.memory_budget(memory_budget, rows), fused)

    def working_set(self, size: int) -> int:
        """Returns the number of variables that one round of the decomposition optimises."""
        return (256 if size <= 8192 else 512) if self.on_cpu else 1024

    def solves_whole(self, size: int, *, in_place: bool = False) -> bool:
        """Returns whether SMO takes a problem whole: in a matrix of its own, or `in_place`."""
        if self.on_cpu and in_place:
            return size <= 2560
        affordable = size <= 1280 and 16 * size**2 <= self.memory_budget
        return size <= self.working_set(size) or (self.on_cpu and affordable)

    def lanes_within_budget(self, floats_per_problem: int) -> int:
        """Returns how many problems fit at once, allowing for float64 and a working copy."""
        return max(self.memory_budget // (16 * floats_per_problem), 1)

    def lanes(self, floats_per_problem: int) -> int:
        """Returns how many problems to take under one vmap; on a CPU, what its cache holds."""
        most = self.lanes_within_budget(floats_per_problem)
        return min(most, max(2**16 // floats_per_problem, 1)) if self.on_cpu else most
