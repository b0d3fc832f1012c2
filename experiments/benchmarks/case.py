"""What a benchmark is made of."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

OURS = "jaxface"
SHARED_FOLDER = "JAXFACE_BENCHMARK_FOLDER"  # the variable that names a scratch folder for one run


@dataclasses.dataclass(frozen=True)
class Entry:
    """One contestant's way of doing a job, from NumPy input to a finished result."""

    fit: Callable[[], Any]
    judge: Callable[[Any], dict[str, float]]  # the quality of what `fit` returned; not timed
    predict: Callable[[Any], Any] | None = None


@dataclasses.dataclass(frozen=True)
class Case:
    """A job and its contestants. Each builds its entry, in its own process, from `load`'s data."""

    title: str
    load: Callable[[Any], Any]  # from a `data.Source`
    contestants: Mapping[str, Callable[[Any], Entry]]
    accelerator: bool = False
    is_process: bool = False  # whose memory is to be measured, in place of the caller's
