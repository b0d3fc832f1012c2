"""Training a recogniser, changing who it knows, and asking it."""

import dataclasses
import hashlib
from typing import Any, NamedTuple

import numpy as np
import tqdm

from jaxface import features, io, model_selection
from jaxface.io import Dataset, dataset, images
from jaxface.recognizer import pipeline, validation
from jaxface.recognizer.options import MOST_PATCH_PHOTOS, Options
from jaxface.recognizer.pipeline import Pipeline
from jaxface.recognizer.validation import Validation

_PHOTOS_AT_ONCE = 512
_DEFAULTS = Options()


@dataclasses.dataclass(frozen=True)
class Recognizer:
    """All that prediction and enrolment need. The gallery is biometric data."""

    options: Options
    names: tuple[str, ...]
    gallery: np.ndarray  # the training photos, uint8 [N, height, width], or features [N, D]
    gallery_labels: np.ndarray  # [N] indices into `names`
    filters: features.PatchFilters | None
    pipeline: Pipeline
    validation: Validation

    def __post_init__(self) -> None:
        if not len(self.names) == len(self.pipeline.model.classes) == self.gallery_labels.max() + 1:
            raise ValueError("its names, gallery and classifier do not match")

    @property
    def gallery_names(self) -> np.ndarray:
        return np.array(self.names)[self.gallery_labels]

    @property
    def photo_shape(self) -> tuple[int, int] | None:
        """The (height, width) that photos are fitted to; None for a model of features."""
        return self.gallery.shape[1:] if self.gallery.ndim == 3 else None


class Matches(NamedTuple):
    """The answers for N inputs."""

    label: list[str | None]  # None for "unknown"
    best_match: list[str]
    confidence: np.ndarray  # [N] the estimated chance that the best match is right


def _conformed(x: Any, like: tuple[int, ...]) -> np.ndarray:
    """Returns inputs as uint8 images or float32 rows whose shape is `like`."""
    x = np.asarray(x)
    if len(like) == 2 and x.ndim in (3, 4):
        return images.as_images(x, (like[0], like[1]))
    if len(like) == 2:
        raise ValueError(
            f"the model takes images [N, height, width], not {list(x.shape)}; "
            "if these are flattened images, give --image_shape"
        )
    if x.shape[1:] != like:
        raise ValueError(f"the model takes rows of {like[0]} features, not {list(x.shape)}")
    return x.astype(np.float32, copy=False)


def _joined(recognizer: Recognizer, x: Any) -> np.ndarray:
    """Returns an array, a data set, or a list of data sets or images, in the gallery's form."""
    like = recognizer.gallery.shape[1:]
    if not isinstance(x, list | tuple) or not x:
        return _conformed(x.x if isinstance(x, Dataset) else x, like)
    parts = (part.x if isinstance(part, Dataset) else np.asarray(part)[None] for part in x)
    return np.concatenate([_conformed(part, like) for part in parts])


def _rows(x: np.ndarray, filters: features.PatchFilters | None, options: Options) -> np.ndarray:
    if filters is not None:
        return np.asarray(features.describe(filters, x, mirror=options.mirror))
    return x.reshape(len(x), -1) / np.float32(255) if x.ndim == 3 else x


def _gallery(x: np.ndarray, labels: Any) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """Orders rows by name and content, so that the order of enrolment cannot matter.

    A photo given twice counts once; it would otherwise vouch for itself in cross-validation.
    """
    y, names = dataset.encode_names(labels)
    if len(names) < 2:
        raise ValueError(f"a recogniser needs at least two people, not {list(names)}")
    digests = [hashlib.sha1(row.tobytes()).digest() for row in x]
    keys = list(zip(y.tolist(), digests, strict=True))
    kept = {key: i for i, key in enumerate(keys)}.values() if x.ndim == 3 else range(len(x))
    owners: dict[bytes, int] = {}
    for code, digest in keys if x.ndim == 3 else ():
        if (owner := owners.setdefault(digest, code)) != code:
            raise ValueError(f"the same photo is given for {names[owner]!r} and {names[code]!r}")
    order = sorted(kept, key=keys.__getitem__)
    return x[order], y[order], names


def _fit(x: np.ndarray, labels: Any, options: Options, filters: Any, progress: bool) -> Recognizer:
    x, y, names = _gallery(x, labels)
    if options.features == "patches" and len(x) > MOST_PATCH_PHOTOS:
        raise ValueError(
            f"patch features take at most {MOST_PATCH_PHOTOS:,} photos; use eigenfaces"
        )
    if options.features == "patches" and filters is None:
        filters = features.fit_patch_filters(x)
    rows = _rows(x, filters, options)
    fitted, match_held_out = pipeline.fit(rows, y, options)
    fitted = fitted.for_prediction()
    estimates = validation.validate(match_held_out, rows, y, names, options, progress)
    return Recognizer(options, names, x, y, filters, fitted, estimates)


def _prepared(data: Dataset, options: Options) -> tuple[np.ndarray, Options]:
    options = options.filled_in(len(data.x), images=data.x.ndim > 2)
    like = options.photo_shape(data.x.shape[1:3]) if data.x.ndim > 2 else data.x.shape[1:]
    return _conformed(data.x, like), options


def train(
    data: Dataset,
    options: Options = _DEFAULTS,
    *,
    filters: features.PatchFilters | None = None,
    progress: bool = False,
) -> Recognizer:
    """Fits a recogniser to labelled images or features, and cross-validates it.

    Args:
        data: From `io.read` or `io.Dataset.of`. Photos must be cropped to the face.
        options: The features and the classifier.
        filters: Patch filters to use, in place of learning them from `data`.
        progress: Whether slow work draws a progress bar on stderr.
    """
    x, options = _prepared(data, options)
    return _fit(
        x, data.labels, options, filters if options.features == "patches" else None, progress
    )


def tune(
    data: Dataset, options: Options = _DEFAULTS, *, progress: bool = False, **grid: Any
) -> tuple[model_selection.Search, Options]:
    """Cross-validates lists of `c`, `gamma` and `components`. Also returns the best options."""
    first = {name: values[0] for name, values in grid.items() if values and name != "c"}
    x, options = _prepared(data, dataclasses.replace(options, **first))
    if options.features == "fisherfaces":
        raise ValueError("tune searches over patches, eigenfaces and raw features, not fisherfaces")
    x, y, _ = _gallery(x, data.labels)
    rows = _rows(
        x, features.fit_patch_filters(x) if options.features == "patches" else None, options
    )
    usual_c = options.c or 1.0
    defaults: dict[str, Any] = {"c": [usual_c * 10.0**power for power in range(-2, 2)]}
    if options.kernel != "linear":
        scale = 1 / (rows.shape[1] * float(rows.var()) or 1)
        defaults["gamma"] = [float(f"{scale * 4.0**power:.2g}") for power in range(-2, 2)]
    if options.features == "eigenfaces":
        defaults["components"] = sorted({min(size, *rows.shape) for size in (20, 40, 80, 160)})
    masks = validation.photo_folds(rows, y, options.seed)
    if not len(masks):
        raise ValueError("tuning needs someone with at least two photos")
    search = model_selection.search(
        rows,
        y,
        classifier=options.classifier,
        kernel=options.make_kernel(),
        strategy=options.strategy,
        folds=masks,
        progress=progress,
        **defaults | {name: values for name, values in grid.items() if values},
    )
    # Accuracy often ties, and a C far below the default is much worse at telling strangers.
    tied = np.argwhere(np.isclose(search.mean_scores, search.mean_scores.max(), rtol=0))
    distances = np.abs(np.log(search.grid["c"]) - np.log(usual_c))
    where = tied[np.argmin(distances[tied[:, -1]])]
    best = {name: values[i] for (name, values), i in zip(search.grid.items(), where, strict=True)}
    return search, dataclasses.replace(options, **best)


def enroll(recognizer: Recognizer, *data: Dataset, progress: bool = False) -> Recognizer:
    """Adds photos of new or known people: the result of a fresh fit on the same patch filters."""
    if not any(len(part.x) for part in data):
        raise ValueError("there is nothing to enrol")
    x = np.concatenate([recognizer.gallery, _joined(recognizer, data)])
    labels = np.concatenate([recognizer.gallery_names, *(part.labels for part in data)])
    return _fit(x, labels, recognizer.options, recognizer.filters, progress)


def forget(recognizer: Recognizer, *names: str, progress: bool = False) -> Recognizer:
    """Removes people. All but the patch filters is fitted again without them."""
    gone = [dataset.canonical_name(name) for name in names]
    if unknown := [name for name in gone if name not in recognizer.names]:
        raise ValueError(f"the model does not know {', '.join(map(repr, unknown))}")
    labels = recognizer.gallery_names
    kept = ~np.isin(labels, gone)
    return _fit(
        recognizer.gallery[kept], labels[kept], recognizer.options, recognizer.filters, progress
    )


def predict(recognizer: Recognizer, x: Any, *, progress: bool = False) -> Matches:
    """Names images (an array, or a list of any sizes), rows of features [N, D], or data sets."""
    x = _joined(recognizer, x)
    results = [(np.zeros(0, int), np.zeros(0))]
    with tqdm.tqdm(
        total=len(x), desc="Matching", unit="photo", delay=1, disable=not progress
    ) as bar:
        for start in range(0, len(x), _PHOTOS_AT_ONCE):
            rows = _rows(x[start : start + _PHOTOS_AT_ONCE], recognizer.filters, recognizer.options)
            results.append(recognizer.pipeline.match(rows))
            bar.update(len(rows))
    best, scores = map(np.concatenate, zip(*results, strict=True))
    names, threshold = [recognizer.names[i] for i in best], recognizer.validation.threshold
    passed = scores > (-np.inf if threshold is None else threshold)
    labels = [name if known else None for name, known in zip(names, passed, strict=True)]
    return Matches(labels, names, recognizer.validation.confidence(scores))


def load(path: dataset.PathLike) -> Recognizer:
    """Reads a recogniser that `io.save` wrote."""
    model = io.load(path)
    if not isinstance(model, Recognizer):
        raise ValueError(f"{path} holds a {type(model).__name__}, not a recogniser")
    return model
