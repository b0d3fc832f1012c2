"""Runs the benchmarks, one process at a time, and writes their tables."""

import fnmatch
import importlib.metadata
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
from absl import flags

from experiments.benchmarks import page, worker
from experiments.benchmarks.case import OURS, SHARED_FOLDER
from jaxface import launch, plots

CASES = flags.DEFINE_list(
    "cases", None, "Names or patterns, such as svm_*. The default is all but device_*."
)
DATA_DIR = flags.DEFINE_string("data_dir", "", "The real data sets; see docs/benchmarks.md.")
TIME_LIMIT = flags.DEFINE_integer("time_limit", 240, "Seconds after which a contestant is stopped.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "How often the contestants of a quick job are measured.")
PAGE = flags.DEFINE_string("page", None, "A Markdown file whose measured part to replace.")

_GRACE, _QUICK_ROUND = 15, 20  # seconds
_MARKER = "<!-- measured -->\n"
# Some images pin OpenBLAS to old kernels, which would slow the peers.
_HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "JAX_COMPILATION_CACHE_DIR")


def _machine() -> str:
    cpu = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu.read_text() if cpu.exists() else "")
    packages = (
        "jax",
        "scikit-learn",
        "scikit-learn-intelex",
        "opencv-contrib-python-headless",
        "dlib-bin",
        "qpax",
    )
    installed = {d.name: d.version for d in importlib.metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in packages if name in installed)
    name = model[1] if model else platform.machine()
    return f"{os.cpu_count()} cores of {name}, with Python {platform.python_version()}, {versions}"


def _measure(name: str, who: str, seed: int, limit: int) -> dict[str, Any]:
    environment = {key: value for key, value in os.environ.items() if key not in _HANDICAPS}
    # Only the workers may claim an accelerator, and only for the cases that are meant for one.
    environment["JAX_PLATFORMS"] = "" if worker.CASES[name].accelerator else "cpu"
    command = [sys.executable, "-m", worker.__name__, name, who, DATA_DIR.value, str(seed)]
    try:
        process = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=limit
        )
    except subprocess.TimeoutExpired:
        return {"failure": f"stopped after {limit} s"}
    if process.returncode < 0:
        return {"failure": f"killed by signal {-process.returncode}"}
    if process.returncode:
        return {"failure": "failed: " + process.stderr.strip().rpartition("\n")[2][:200]}
    return json.loads(process.stdout.splitlines()[-1])


def _round(name: str, seed: int) -> dict[str, dict[str, Any]]:
    outcomes, limit = {}, TIME_LIMIT.value
    for who in worker.CASES[name].contestants:
        start = time.monotonic()
        outcomes[who] = _measure(name, who, seed, limit)
        if who != OURS and "fit" in outcomes[who]:  # A far slower peer need not finish.
            limit = min(limit, round(2 * (time.monotonic() - start)) + _GRACE)
    return outcomes


def _race(name: str, seed: int) -> dict[str, dict[str, Any]]:
    """A machine's speed drifts, so the contestants of a quick job take turns for several rounds."""
    start = time.monotonic()
    rounds = [_round(name, seed)]
    if len(rounds[0]) > 1 and time.monotonic() - start < _QUICK_ROUND:
        rounds += [_round(name, seed) for _ in range(ROUNDS.value - 1)]
    return {who: _median([outcomes[who] for outcomes in rounds]) for who in rounds[0]}


def _median(outcomes: list[dict[str, Any]]) -> dict[str, Any]:
    if failures := [outcome for outcome in outcomes if "failure" in outcome]:
        return failures[0]
    return outcomes[0] | {
        stage: {call: statistics.median(o[stage][call] for o in outcomes) for call in times}
        for stage in ("fit", "predict")
        if (times := outcomes[0][stage])
    }


def experiment(run: launch.Run) -> dict[str, Any]:
    """Measures the chosen cases. Earlier results in the output folder stay for the other cases."""
    names = [name for name, case in worker.CASES.items() if not case.accelerator]
    if CASES.value is not None:
        names = [
            name for name in worker.CASES if any(fnmatch.fnmatch(name, p) for p in CASES.value)
        ]
    if not names:
        raise ValueError(f"--cases matches none of {', '.join(worker.CASES)}")
    earlier = run.folder / "results.json"
    results = json.loads(earlier.read_text()) if earlier.exists() else {}
    results.pop("environment", None)
    shared = tempfile.TemporaryDirectory()
    os.environ[SHARED_FOLDER] = shared.name
    for name in names:
        outcomes = _race(name, run.seed)
        print(name, json.dumps(outcomes), flush=True)
        title = worker.CASES[name].title
        results[name] = {"title": title, "machine": _machine(), "contestants": outcomes}
        run.write(earlier.name, json.dumps(results))
    results = {name: results[name] for name in worker.CASES if name in results}
    tables, chart = page.render(results), page.chart(results)
    run.draw("benchmarks", chart)
    run.write("benchmarks.md", tables)
    if PAGE.value:
        path = Path(PAGE.value)
        path.write_text(path.read_text().partition(_MARKER)[0] + _MARKER + "\n" + tables)
        plots.save(chart, path.with_suffix(".png"))
    return results


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    launch.main(experiment, adds_to_earlier_runs=True)
