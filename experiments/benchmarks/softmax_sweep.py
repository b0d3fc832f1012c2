"""Softmax on every linear probe, against the fastest solver that gets within 1% of its objective.

A peer runs at its default tolerance, and then at tighter ones until it gets that near. Only the
run that does is timed.
"""

import contextlib
import importlib
import signal
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from experiments.benchmarks.data import Source
from experiments.benchmarks.linear_models import softmax_objective
from experiments.benchmarks.probes import PROBES, Probe
from jaxface import launch, softmax

DATA_DIR = flags.DEFINE_string("data_dir", None, "The real data sets.", required=True)
ROWS = flags.DEFINE_list("probes", None, "The numbers of the probes to run. The default is all.")
PATIENCE = flags.DEFINE_float("patience", 20, "A peer is stopped at this many times our time.")

_PEERS = ("sklearn newton-cg", "sklearnex lbfgs", "sklearn lbfgs", "sklearn newton-cholesky")
_MOST_WEIGHTS_FOR_CHOLESKY = 2000
_NEAR = 1.01
_TIMED_FROM = 0.1  # The summary leaves out probes that take the peer less.


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def stop(*_: Any) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _timed(fit: Callable[[], Any], limit: float = 3600) -> tuple[float, Any]:
    """Returns the median time of as many runs as fit in half a second, and the last result."""
    time.sleep(0.2)  # The threads of the last contestant's BLAS may still be spinning.
    seconds: list[float] = []
    while sum(seconds) < 0.5:
        start = time.perf_counter()
        with _time_limit(limit):
            result = fit()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), result


def _peer_seconds(
    who: str, x: np.ndarray, y: np.ndarray, c: float, goal: float, limit: float
) -> float:
    package, solver = who.split()
    kind = importlib.import_module(f"{package}.linear_model").LogisticRegression
    with contextlib.suppress(TimeoutError):
        for tol in 10.0 ** -np.arange(4, 11):
            peer = kind(C=c, solver=solver, tol=tol, max_iter=100_000)
            seconds, _ = _timed(lambda: peer.fit(x, y), limit + 0.05)  # noqa: B023
            if softmax_objective(x, y, peer.coef_.T, peer.intercept_, c) <= goal:
                return seconds
    return np.inf


def measure(probe: Probe, source: Source) -> dict[str, Any]:
    x, y = probe.load(source)
    classes = int(y.max()) + 1
    # With two classes the peers fit one weight vector, which is the reference-class model.
    seconds, model = _timed(lambda: softmax.fit(x, y, c=probe.c, reference_class=classes == 2))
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


def _table(results: list[dict[str, Any]]) -> str:
    lines = ["Probe | Steps | jaxface | Fastest peer within 1% | Ratio", " | ".join(["---"] * 5)]
    for r in results:
        ratio = r["peer_seconds"] / r["seconds"]
        steps = r["steps"] if r["converged"] else "not converged"
        peer = f"{r['peer_seconds']:.3g} s, {r['peer']} | {ratio:.2g}x"
        lines.append(
            f"{r['probe']} | {steps} | {r['seconds']:.3g} s | "
            + (peer if r["peer"] in _PEERS else f"{r['peer']} | over {ratio:.2g}x")
        )
    return "".join(f"| {line} |\n" for line in lines)


def experiment(run: launch.Run) -> dict[str, Any]:
    source, results = Source(Path(DATA_DIR.value), run.seed), []
    warnings.simplefilter("ignore")
    for number in map(int, ROWS.value or range(len(PROBES))):
        results.append(measure(PROBES[number], source))
        print(number, results[-1], flush=True)
    run.write("softmax_sweep.md", _table(results))
    ratios = [r["peer_seconds"] / r["seconds"] for r in results if r["peer_seconds"] > _TIMED_FROM]
    summary = {"worst": min(ratios), "median": float(np.median(ratios))} if ratios else {}
    return summary | {"probes": results}


if __name__ == "__main__":
    launch.main(experiment)
