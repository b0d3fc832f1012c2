"""The learnt steps after the descriptor: an optional projection, then a classifier."""

import dataclasses
from typing import Any

import numpy as np

from jaxface import pca, softmax, svm
from jaxface.recognizer.extractors import EXTRACTORS
from jaxface.recognizer.guard import MatchHeldOut
from jaxface.recognizer.options import Options

_USUAL_FITS = 16  # with those that validate


@dataclasses.dataclass(frozen=True)
class Pipeline:
    basis: pca.Basis | None
    model: Any  # an `svm.Model` or a `softmax.Classifier`; a class after the people's is nobody

    def match(self, rows: Any, people: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns each row's best person [N], and a score [N] that is low for a poor match."""
        z = rows if self.basis is None else pca.transform(self.basis, rows)
        is_svm = isinstance(self.model, svm.Model)
        if is_svm and len(self.model.classes) == people:
            best, margins = svm.predict_with_margin(self.model, z)
            return np.asarray(best), np.asarray(margins)
        scores = np.asarray((svm.scores if is_svm else softmax.logits)(self.model, z))[:, :people]
        return scores.argmax(axis=1), scores.max(axis=1)

    def for_prediction(self) -> Pipeline:
        """Drops a linear SVM's support vectors, where its weights do their work."""
        model = self.model
        if not isinstance(model, svm.Model) or model.weights is None:
            return self
        nothing = {
            "support": np.zeros(0, np.int32),
            "support_counts": np.zeros(len(model.classes), np.int32),
            "centred_vectors": np.zeros((0, len(model.offset)), np.float32),
            "dual_coef": np.zeros((len(model.dual_coef), 0), np.float32),
        }
        return Pipeline(self.basis, dataclasses.replace(model, groups=(), **nothing))  # type: ignore[arg-type]


def fit(
    rows: np.ndarray, y: np.ndarray, outsiders: np.ndarray, options: Options
) -> tuple[Pipeline, MatchHeldOut]:
    """Fits a pipeline to people's rows and nobody's. Also returns the means to validate it."""
    people = int(y.max()) + 1
    if len(outsiders):
        rows, y = np.vstack([rows, outsiders]), np.append(y, [people] * len(outsiders))
    if options.classifier == "svm" and not _components(rows, options):
        # With no projection to learn, all the folds share one Gram matrix.
        kernel, strategy = options.make_kernel(), options.strategy
        prepared = svm.prepare(rows, y, kernel=kernel, strategy=strategy, solves=_USUAL_FITS)
        whole = Pipeline(None, svm.solve(prepared, options.c))

        def fit_fold(mask: np.ndarray) -> tuple[Pipeline, Any]:
            model, held_out = svm.solve_fold(prepared, mask, c=options.c, warm_start=whole.model)
            return Pipeline(None, model), held_out

    else:
        whole = _fit_afresh(rows, y, options, None)

        def fit_fold(mask: np.ndarray) -> tuple[Pipeline, Any]:
            return _fit_afresh(rows, y, options, mask), rows[mask == 0]

    def match_held_out(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fold, held_out = fit_fold(np.pad(mask, (0, len(outsiders)), constant_values=1))
        return fold.match(held_out, people)

    return whole, match_held_out


def _components(rows: np.ndarray, options: Options) -> int | None:
    usual = EXTRACTORS[options.features].usual_components
    # Forgetting someone can leave fewer photos than the components that were asked for.
    return usual and min(options.components or min(usual, rows.shape[1]), len(rows))


def fit_basis(rows: np.ndarray, y: np.ndarray, options: Options, weights: Any) -> pca.Basis | None:
    """Returns the extractor's projection, if it has one."""
    count = _components(rows, options)
    return EXTRACTORS[options.features].fit_basis(rows, y, count, weights) if count else None


def _fit_afresh(rows: np.ndarray, y: np.ndarray, options: Options, weights: Any) -> Pipeline:
    basis = fit_basis(rows, y, options, weights)
    z, c = rows if basis is None else pca.transform(basis, rows), options.c
    if options.classifier == "softmax":
        return Pipeline(basis, softmax.fit(z, y, c=c, sample_weight=weights))
    kernel, strategy = options.make_kernel(), options.strategy
    return Pipeline(
        basis, svm.fit(z, y, c=c, kernel=kernel, strategy=strategy, sample_weight=weights)
    )
