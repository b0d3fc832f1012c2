"""Cross-validating a recogniser's settings."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from jaxface import model_selection, pca
from jaxface.recognizer import defaults, pipeline, training, validation
from jaxface.recognizer.collection import DEFAULTS, collect
from jaxface.recognizer.extractors import EXTRACTORS
from jaxface.recognizer.options import Options


def _projected(rows: np.ndarray, y: np.ndarray, options: Options, weights: Any) -> tuple[Any, Any]:
    basis = pipeline.fit_basis(rows, y, options, weights)
    return basis, rows if basis is None else np.asarray(pca.transform(basis, rows))


def _usual_grid(rows: np.ndarray, y: np.ndarray, options: Options) -> dict[str, list[Any]]:
    grid: dict[str, list[Any]] = {"components": [None], "gamma": [None]}
    if EXTRACTORS[options.features].usual_components:
        grid["components"] = sorted({min(size, *rows.shape) for size in (20, 40, 80, 160)})
    if options.kernel != "linear":
        z = _projected(rows, y, options, None)[1]
        scale = 1 / (z.shape[1] * float(z.var()) or 1)
        grid["gamma"] = [float(f"{scale * 4.0**power:.2g}") for power in range(-2, 2)]
    return grid | {"c": [(options.c or 1) * 10.0**power for power in range(-2, 2)]}


def _best_point(grid: dict[str, list[Any]], scores: np.ndarray, usual_c: Any) -> dict[str, Any]:
    """Breaks ties toward the usual C, since one far below it is much worse at telling strangers."""
    means = scores.mean(axis=-1)
    tied = np.argwhere(np.isclose(means, means.max(), rtol=0))
    where = tied[np.argmin(np.abs(np.log(grid["c"]) - np.log(usual_c))[tied[:, -1]])]
    return {name: grid[name][i] for name, i in zip(grid, where, strict=True)}


def tune(
    data: Any,
    options: Options = DEFAULTS,
    *,
    skip_unreadable: bool = False,
    progress: bool = False,
    **grid: Any,
) -> tuple[model_selection.Search, Options]:
    """Cross-validates lists of `c`, `gamma` and `components`. Also returns the best options."""
    found = collect(data, options, skip_unreadable=skip_unreadable, progress=progress)
    # The other defaults must suit what the grid varies: a gamma, for one, needs a curved kernel.
    first = {name: values[0] for name, values in grid.items() if values and name != "c"}
    options = defaults.completed(dataclasses.replace(found.options, **first))
    extractor = EXTRACTORS[options.features]
    gallery = training.as_gallery(found.data, options)
    y, filters = gallery.y, extractor.fit_filters(gallery.x, None)
    masks = validation.photo_folds(extractor.guard(gallery.x, y, filters, options), options.seed)
    if len(gallery.names) < 2 or not len(masks):
        raise ValueError("tuning needs at least two people, and someone with at least two photos")
    rows = extractor.rows(gallery.x, filters, options)
    grid = _usual_grid(rows, y, options) | {name: list(v) for name, v in grid.items() if v}

    def search(z: np.ndarray, folds: np.ndarray, **points: Any) -> model_selection.Search:
        how: Any = {"classifier": options.classifier, "strategy": options.strategy}
        return model_selection.search(
            z, y, kernel=options.make_kernel(), folds=folds, **how, **points
        )

    if not extractor.learns_from_labels:
        result = search(rows, masks, progress=progress, **grid)
        return result, dataclasses.replace(options, **_best_point(grid, result.scores, options.c))

    # The search's own projection is a PCA, so one that needs the labels is made here for each fold.
    scores = np.empty((*(len(grid[name]) for name in grid), len(masks)))
    for (i, size), (fold, mask) in itertools.product(
        enumerate(grid["components"]), enumerate(masks)
    ):
        z = _projected(rows, y, dataclasses.replace(options, components=size), mask)[1]
        scores[i, ..., fold] = search(z, mask[None], c=grid["c"], gamma=grid["gamma"]).scores[
            0, ..., 0
        ]
    best = _best_point(grid, scores, options.c)
    options = dataclasses.replace(options, **best)
    basis, z = _projected(rows, y, options, None)
    model = search(z, masks[:1], c=[best["c"]], gamma=[best["gamma"]]).model
    return model_selection.Search(grid, scores, best, basis, model), options
