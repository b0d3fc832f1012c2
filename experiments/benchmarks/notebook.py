"""A notebook's worth of pipelines through the estimators, as a whole process."""

import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from experiments.benchmarks.case import OURS, Case, Entry
from experiments.benchmarks.data import Source, pixels

_SCRIPT = "experiments.benchmarks.notebook_cells"


def _sets(source: Source) -> tuple[list[np.ndarray], int]:
    """Returns the rows and labels of each data set in turn, and the seed."""
    from sklearn.datasets import load_breast_cancer, load_digits

    sets = [
        load_digits(return_X_y=True),
        load_breast_cancer(return_X_y=True),
        source.mnist()[2:],
        source.libsvm("satimage.scale")[:2],
        source.libsvm("svmguide1")[:2],
        *(pixels(faces, faces)[:2] for faces in (source.yale(), source.lfw())),
    ]
    return [array for pair in sets for array in pair], source.seed


def _entry(library: str, is_cached: bool, data: tuple[list[np.ndarray], int]) -> Entry:
    (arrays, seed), scratch = data, tempfile.TemporaryDirectory()
    np.savez(Path(scratch.name, "sets.npz"), *arrays)

    def notebook(seed: int) -> Any:
        arguments = [library, f"{scratch.name}/sets.npz", str(seed), *["cached"] * is_cached]
        environment = os.environ | {"XDG_CACHE_HOME": f"{scratch.name}/cache"}
        command = [sys.executable, "-m", _SCRIPT, *arguments]
        return json.loads(subprocess.check_output(command, env=environment))

    if is_cached:  # JAX's keys include the cache's path, so it is filled where it will be read.
        notebook(seed + 1)
        shutil.move(Path(scratch.name, "cache"), Path(scratch.name, "earlier"))

    def run() -> Any:
        if is_cached:  # No run may find the programs of this notebook's own last run.
            shutil.rmtree(Path(scratch.name, "cache"), ignore_errors=True)
            shutil.copytree(Path(scratch.name, "earlier"), Path(scratch.name, "cache"))
        return notebook(seed)

    return Entry(run, dict)


def _case(title: str, is_cached: bool) -> Case:
    contestants = {
        OURS: functools.partial(_entry, OURS, is_cached),
        "scikit-learn": functools.partial(_entry, "scikit-learn", False),
    }
    return Case(f"A notebook of 30 pipelines, {title}", _sets, contestants, is_process=True)


CASES = {
    "notebook": _case("with no cache", False),
    "notebook_cached": _case("with another notebook's cache", True),
}
