"""The learnt steps after the descriptor: an optional projection, then a classifier."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxface import features, pca, softmax, svm
from jaxface._core import chunks
from jaxface.recognizer.options import Options
from jaxface.svm.training import Training

_EIGENFACES = 80
_USUAL_FITS = 16  # with those that validate


@dataclasses.dataclass(frozen=True)
class Pipeline:
    basis: pca.Basis | None
    model: Any  # an `svm.Model` or a `softmax.Classifier`

    def match(self, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        """Returns each row's best class [N], and a score [N] that is low for a poor match."""
        z = rows if self.basis is None else pca.transform(self.basis, rows)
        if isinstance(self.model, svm.Model):
            best, margins = svm.predict_with_margin(self.model, z)
            return np.asarray(best), np.asarray(margins)
        logits = np.asarray(softmax.logits(self.model, z))
        return logits.argmax(axis=1), logits.max(axis=1)

    def for_prediction(self) -> "Pipeline":
        """Drops a linear SVM's support vectors, where its weights do their work."""
        model = self.model
        if not isinstance(model, svm.Model) or model.weights is None:
            return self
        nothing = {
            "support": np.zeros(0, np.int32),
            "support_counts": np.zeros(len(model.classes), np.int32),
            "support_vectors": np.zeros((0, len(model.offset)), np.float32),
            "dual_coef": np.zeros((len(model.dual_coef), 0), np.float32),
        }
        return Pipeline(self.basis, dataclasses.replace(model, groups=(), **nothing))  # type: ignore[arg-type]


def fitter(rows: np.ndarray, y: np.ndarray, options: Options) -> Callable[[np.ndarray], Pipeline]:
    """Returns a function that fits a pipeline to the rows whose weight [N] is one."""
    if options.features in ("eigenfaces", "fisherfaces"):
        return lambda weights: _fit_projected(rows, y, weights, options)
    if options.classifier == "softmax":
        return lambda weights: Pipeline(None, _fit_classifier(rows, y, weights, options))
    # Every fit shares one Gram matrix, and starts from the first one's solution.
    training = Training.of(rows, y, None, None, options.strategy, 1e-3, svm.Schedule.default())
    training.use_kernel(options.make_kernel(), solves=_USUAL_FITS)
    starts: list[Any] = [
        np.zeros((len(b.pairs), b.size), np.float32) for b in training.plan.buckets
    ]

    def fit(weights: np.ndarray) -> Pipeline:
        model, betas = training.solve(training.limit(options.c) * weights, starts)
        svm.check(model)
        if weights.all():
            starts[:] = betas
        return Pipeline(None, model)

    return fit


def _fit_projected(
    rows: np.ndarray, y: np.ndarray, weights: np.ndarray, options: Options
) -> Pipeline:
    is_fisher = options.features == "fisherfaces"
    count = options.components or min(
        features.FISHER_COMPONENTS if is_fisher else _EIGENFACES, *rows.shape
    )
    count = min(count, len(rows))  # Forgetting someone can leave fewer photos than components.
    x, codes, padded = (chunks.pad_rows(a, chunks.padded_length(rows)) for a in (rows, y, weights))
    if is_fisher:
        basis = features.fit_fisherfaces(x, codes, count, sample_weight=padded)
    else:
        basis = pca.fit(x, count, sample_weight=padded)
    return Pipeline(basis, _fit_classifier(pca.transform(basis, rows), y, weights, options))


def _fit_classifier(z: Any, y: np.ndarray, weights: np.ndarray, options: Options) -> Any:
    if options.classifier == "svm":
        kernel, strategy = options.make_kernel(), options.strategy
        return svm.fit(z, y, c=options.c, kernel=kernel, strategy=strategy, sample_weight=weights)
    return softmax.fit(z, y, c=options.c, sample_weight=weights)
