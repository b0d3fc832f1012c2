"""Softmax on every linear probe, against the fastest solver that gets within 1% of its objective.

A peer runs at its default tolerance, and then at tighter ones until it gets that near. Only the
run that does is timed.
"""

import contextlib
import functools
import importlib
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from experiments.benchmarks import page
from experiments.benchmarks.data import Source
from experiments.benchmarks.linear_models import PATH_CS, path_rows, softmax_objective
from experiments.benchmarks.probes import PROBES, Labelled, Probe, drawn
from experiments.benchmarks.timing import median_seconds
from jaxface import launch, model_selection, softmax

DATA_DIR = flags.DEFINE_string("data_dir", None, "The real data sets.", required=True)
ROWS = flags.DEFINE_list("probes", None, "The numbers of the probes to run. The default is all.")
DRAWN = flags.DEFINE_integer("drawn", 0, "Runs this many random probes in place of those.")
PATIENCE = flags.DEFINE_float("patience", 20, "A peer is stopped at this many times our time.")

_PEERS = ("sklearn newton-cg", "sklearnex lbfgs", "sklearn lbfgs", "sklearn newton-cholesky")
_MOST_WEIGHTS_FOR_CHOLESKY = 2000
_NEAR = 1.01
_TIMED_FROM = 0.1  # The summary leaves out probes that take the peer less.


def _peer_seconds(
    make: Callable[..., Any], rows: Labelled, is_near: Callable[[Any], bool], limit: float
) -> float:
    with contextlib.suppress(TimeoutError):
        for tol in 10.0 ** -np.arange(4, 11):
            fit = functools.partial(make(tol=tol, max_iter=100_000).fit, *rows)
            seconds, fitted = median_seconds(fit, limit + 0.05)
            if is_near(fitted):
                return seconds
    return np.inf


def _fastest(
    peers: Sequence[str],
    estimator: str,
    options: dict[str, Any],
    rows: Labelled,
    is_near: Callable[[Any], bool],
    ours: float,
) -> dict[str, Any]:
    best, name = PATIENCE.value * ours, "none in time"
    for who in peers:
        package, solver = who.split()
        kind = getattr(importlib.import_module(f"{package}.linear_model"), estimator)
        make = functools.partial(kind, solver=solver, **options)
        if (taken := _peer_seconds(make, rows, is_near, limit=best)) < best:
            best, name = taken, who
    return {"seconds": ours, "peer": name, "peer_seconds": best}


def measure(probe: Probe, source: Source) -> dict[str, Any]:
    x, y = probe.load(source)
    classes = int(y.max()) + 1
    # With two classes the peers fit one weight vector, which is the reference-class model.
    seconds, model = median_seconds(
        lambda: softmax.fit(x, y, c=probe.c, reference_class=classes == 2)
    )
    objective = softmax_objective(x, y, model.weights, model.bias, probe.c)

    def is_near(peer: Any) -> bool:
        return softmax_objective(x, y, peer.coef_.T, peer.intercept_, probe.c) <= _NEAR * objective

    peers = _PEERS[: 3 + (classes * x.shape[1] <= _MOST_WEIGHTS_FOR_CHOLESKY)]
    shape = f"{len(x):,} x {x.shape[1]:,}, {classes:,} classes"
    return {
        "probe": f"{probe.name}, {shape}, C = {probe.c:,g}",
        "steps": int(model.info.steps),
        "converged": bool(model.info.converged),
        **_fastest(peers, "LogisticRegression", {"C": probe.c}, (x, y), is_near, ours=seconds),
    }


def measure_path(source: Source) -> dict[str, Any]:
    """Times a search over C. Each of the peer's fits must come near ours."""
    x, y = path_rows(source)[:2]
    masks = model_selection.stratified_folds(y, 5)
    seconds, _ = median_seconds(
        lambda: model_selection.search(x, y, c=PATH_CS, classifier="softmax", folds=masks)
    )
    splits = [(np.flatnonzero(mask), np.flatnonzero(mask == 0)) for mask in masks]

    def objectives(paths: Any) -> np.ndarray:
        """Takes each fold's weights and bias for each C."""
        return np.array(
            [
                softmax_objective(x[seen], y[seen], weights, bias, c)
                for (seen, _), path in zip(splits, paths, strict=True)
                for (weights, bias), c in zip(path, PATH_CS, strict=True)
            ]
        )

    paths = [list(softmax.path(x[seen], y[seen], PATH_CS)) for seen, _ in splits]
    goals = _NEAR * objectives([[(m.weights, m.bias) for m in path] for path in paths])

    def is_near(peer: Any) -> bool:
        paths = [[(w[:, :-1].T, w[:, -1]) for w in fold[0]] for fold in peer.coefs_paths_]
        return bool((objectives(paths) <= goals).all())

    options = {"Cs": PATH_CS, "cv": splits, "scoring": "accuracy", "n_jobs": 2}
    options["use_legacy_attributes"] = False
    peers = [who for who in _PEERS[:3] if who.startswith("sklearn ")]
    return _fastest(peers, "LogisticRegressionCV", options, (x, y), is_near, ours=seconds)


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
    probes = drawn(DRAWN.value, run.seed) or PROBES
    for number in map(int, ROWS.value or range(len(probes))):
        results.append(measure(probes[number], source))
        print(number, results[-1], flush=True)
    head = "Probe|Steps|jaxface|Fastest peer within 1%|Ratio"
    run.write("softmax_sweep.md", page.table(head, [_line(result) for result in results]))
    ratios = [r["peer_seconds"] / r["seconds"] for r in results if r["peer_seconds"] > _TIMED_FROM]
    summary: dict[str, Any] = {"worst": min(ratios), "median": np.median(ratios)} if ratios else {}
    summary |= {} if ROWS.value or DRAWN.value else {"path": measure_path(source)}
    return summary | {"probes": results}


if __name__ == "__main__":
    launch.main(experiment)
