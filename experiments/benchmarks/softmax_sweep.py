"""Softmax on every linear probe, against the fastest solver that gets within 1% of its objective.

A peer runs at its default tolerance, and then at tighter ones until it gets that near. Only the
run that does is timed.
"""

import contextlib
import importlib
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from experiments.benchmarks import page
from experiments.benchmarks.data import Source
from experiments.benchmarks.linear_models import softmax_objective
from experiments.benchmarks.probes import PROBES, Probe
from experiments.benchmarks.timing import median_seconds
from jaxface import launch, softmax

DATA_DIR = flags.DEFINE_string("data_dir", None, "The real data sets.", required=True)
ROWS = flags.DEFINE_list("probes", None, "The numbers of the probes to run. The default is all.")
PATIENCE = flags.DEFINE_float("patience", 20, "A peer is stopped at this many times our time.")

_PEERS = ("sklearn newton-cg", "sklearnex lbfgs", "sklearn lbfgs", "sklearn newton-cholesky")
_MOST_WEIGHTS_FOR_CHOLESKY = 2000
_NEAR = 1.01
_TIMED_FROM = 0.1  # The summary leaves out probes that take the peer less.


def _peer_seconds(
    who: str, x: np.ndarray, y: np.ndarray, c: float, goal: float, limit: float
) -> float:
    package, solver = who.split()
    kind = importlib.import_module(f"{package}.linear_model").LogisticRegression
    with contextlib.suppress(TimeoutError):
        for tol in 10.0 ** -np.arange(4, 11):
            peer = kind(C=c, solver=solver, tol=tol, max_iter=100_000)
            seconds, _ = median_seconds(lambda: peer.fit(x, y), limit + 0.05)  # noqa: B023
            if softmax_objective(x, y, peer.coef_.T, peer.intercept_, c) <= goal:
                return seconds
    return np.inf


def measure(probe: Probe, source: Source) -> dict[str, Any]:
    x, y = probe.load(source)
    classes = int(y.max()) + 1
    # With two classes the peers fit one weight vector, which is the reference-class model.
    seconds, model = median_seconds(
        lambda: softmax.fit(x, y, c=probe.c, reference_class=classes == 2)
    )
    objective = softmax_objective(x, y, model.weights, model.bias, probe.c)
    best, name = PATIENCE.value * seconds, "none in time"
    for who in _PEERS[: 3 + (classes * x.shape[1] <= _MOST_WEIGHTS_FOR_CHOLESKY)]:
        if (taken := _peer_seconds(who, x, y, probe.c, _NEAR * objective, best)) < best:
            best, name = taken, who
    shape = f"{len(x):,} x {x.shape[1]:,}, {classes:,} classes"
    return {
        "probe": f"{probe.name}, {shape}, C = {probe.c:,g}",
        "steps": int(model.info.steps),
        "converged": bool(model.info.converged),
        "seconds": seconds,
        "peer": name,
        "peer_seconds": best,
    }


def _line(result: dict[str, Any]) -> list[str]:
    steps = str(result["steps"]) if result["converged"] else "not converged"
    peer, ratio = result["peer"], page.verdict(result["peer_seconds"] / result["seconds"])
    if peer in _PEERS:
        peer = f"{page.seconds(result['peer_seconds'])}, {peer}"
    else:
        ratio = f"over {ratio}"
    return [result["probe"], steps, page.seconds(result["seconds"]), peer, ratio]


def experiment(run: launch.Run) -> dict[str, Any]:
    source, results = Source(Path(DATA_DIR.value), run.seed), []
    warnings.simplefilter("ignore")
    for number in map(int, ROWS.value or range(len(PROBES))):
        results.append(measure(PROBES[number], source))
        print(number, results[-1], flush=True)
    head = "Probe|Steps|jaxface|Fastest peer within 1%|Ratio"
    run.write("softmax_sweep.md", page.table(head, [_line(result) for result in results]))
    ratios = [r["peer_seconds"] / r["seconds"] for r in results if r["peer_seconds"] > _TIMED_FROM]
    summary = {"worst": min(ratios), "median": float(np.median(ratios))} if ratios else {}
    return summary | {"probes": results}


if __name__ == "__main__":
    launch.main(experiment)
