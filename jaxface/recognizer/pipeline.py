"""The learnt steps after the descriptor: an optional projection, then a classifier."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxface import features, pca, softmax, svm
from jaxface.recognizer import refits
from jaxface.recognizer.options import Options

_EIGENFACES = 80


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


# Training weights [N] -> `Pipeline.match` of the rows of zero weight, by a fit to the others.
MatchHeldOut = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def fit(rows: np.ndarray, y: np.ndarray, options: Options) -> tuple[Pipeline, MatchHeldOut]:
    """Fits a pipeline to all the rows. Also returns the means to cross-validate it."""
    if options.classifier == "svm" and not options.is_projected:
        model, refit_svm = refits.fit_svm(
            rows, y, options.c, options.make_kernel(), options.strategy
        )

        def match_held_out(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            model, held_out = refit_svm(mask)
            return Pipeline(None, model).match(held_out)

        return Pipeline(None, model), match_held_out
    refit = functools.partial(_fit_afresh, rows, y, options)
    return refit(np.ones(len(y), np.float32)), lambda mask: refit(mask).match(rows[mask == 0])


def _fit_afresh(rows: np.ndarray, y: np.ndarray, options: Options, weights: np.ndarray) -> Pipeline:
    basis = _fit_basis(rows, y, options, weights) if options.is_projected else None
    z, c = rows if basis is None else pca.transform(basis, rows), options.c
    if options.classifier == "softmax":
        return Pipeline(basis, softmax.fit(z, y, c=c, sample_weight=weights))
    kernel, strategy = options.make_kernel(), options.strategy
    return Pipeline(
        basis, svm.fit(z, y, c=c, kernel=kernel, strategy=strategy, sample_weight=weights)
    )


def _fit_basis(rows: np.ndarray, y: np.ndarray, options: Options, weights: np.ndarray) -> pca.Basis:
    is_fisher = options.features == "fisherfaces"
    count = options.components or min(
        features.FISHER_COMPONENTS if is_fisher else _EIGENFACES, *rows.shape
    )
    count = min(count, len(rows))  # Forgetting someone can leave fewer photos than components.
    if is_fisher:
        return features.fit_fisherfaces(rows, y, count, sample_weight=weights)
    return pca.fit(rows, count, sample_weight=weights)
