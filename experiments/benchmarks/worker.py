"""Measures one contestant in a fresh process, so that its first call and its memory are its own."""

import json
import resource
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments.benchmarks import (
    adapters,
    commands,
    composition,
    linear_models,
    notebook,
    photos,
    recognition,
    svms,
)
from experiments.benchmarks.case import OURS
from experiments.benchmarks.data import Source

_MODULES = (svms, linear_models, adapters, notebook, composition, recognition, photos, commands)
CASES = {name: case for module in _MODULES for name, case in module.CASES.items()}
_SECONDS_OF_REPEATS = 0.6
_TOO_SLOW_TO_REPEAT = 5.0
_FAR_LONGER_THAN_COMPILING = 30.0


def _time(function: Callable[[], Any], compiles: bool) -> tuple[Any, dict[str, float]]:
    """Returns the last result, the first call's seconds, and the median of the later ones."""
    seconds: list[float] = []
    while len(seconds) < 4 or (sum(seconds[1:]) < _SECONDS_OF_REPEATS and len(seconds) < 500):
        result = None  # Frees the last result, which would otherwise count toward peak memory.
        start = time.perf_counter()
        result = jax.block_until_ready(function())
        seconds.append(time.perf_counter() - start)
        if sum(seconds[compiles:]) > _TOO_SLOW_TO_REPEAT or seconds[0] > _FAR_LONGER_THAN_COMPILING:
            break
    return result, {"first": seconds[0], "warm": float(np.median(seconds[1:] or seconds))}


def measure(name: str, who: str, source: Source) -> dict[str, Any]:
    case = CASES[name]
    entry = case.contestants[who](case.load(source))
    compiles = who.startswith((OURS, "svm.fit", "qpax"))
    model, fit = _time(entry.fit, compiles)
    usage = resource.getrusage(
        resource.RUSAGE_CHILDREN if case.is_process else resource.RUSAGE_SELF
    )
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    predict = entry.predict and _time(lambda: entry.predict(model), compiles)[1]  # type: ignore[misc]
    quality = {key: float(value) for key, value in entry.judge(model).items()}
    device = jax.devices()[0].device_kind if case.accelerator else None
    return {
        "fit": fit,
        "predict": predict,
        "peak_bytes": peak,
        "quality": quality,
        "device": device,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    case_name, contestant, folder, seed = sys.argv[1:]
    print(
        json.dumps(
            measure(case_name, contestant, Source(Path(folder) if folder else None, int(seed)))
        )
    )
