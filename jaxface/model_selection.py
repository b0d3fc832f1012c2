"""Cross-validation folds as weight masks, and grid searches that share their work.

A fold is the same rows with some weights at zero, so all folds can share one Gram matrix.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxface import kernels, pca, softmax, svm
from jaxface._host import chunks, devices, inputs, labels, threads
from jaxface._math.arrays import AnyArray

_SOFTMAX_TOL = 1e-2  # This leaves the objective within 1e-4, which is plenty for a score.


def stratified_folds(y: Any, folds: int = 5, *, seed: int | None = 0) -> np.ndarray:
    """Returns training weights [folds, N]: 0 where the fold holds the row out, and 1 elsewhere.

    Each class's rows are dealt to the folds in turn: shuffled, or in order if `seed` is None.

    >>> stratified_folds([0, 0, 1, 1], 2, seed=None).tolist()
    [[0.0, 1.0, 0.0, 1.0], [1.0, 0.0, 1.0, 0.0]]
    """
    codes = np.asarray(labels.class_layout(y).codes)
    return grouped_folds(codes, np.arange(len(codes)), folds, seed=seed)


def grouped_folds(y: Any, groups: Any, folds: int = 5, *, seed: int | None = 0) -> np.ndarray:
    """Does what `stratified_folds` does, but rows with the same value in `groups` stay together.

    A group counts as the class of its first row.
    """
    codes, groups = np.asarray(labels.class_layout(y).codes), np.asarray(groups)
    if groups.shape != codes.shape:
        raise ValueError(f"y has {len(codes)} labels, but groups has the shape {groups.shape}")
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    count = len(first_rows)
    if not 2 <= folds <= count:
        raise ValueError(f"folds must be from 2 to the {count} rows or groups, not {folds}")
    shuffled = np.arange(count) if seed is None else np.random.default_rng(seed).permutation(count)
    fold_of_group = np.argsort(np.lexsort((shuffled, codes[first_rows]))) % folds
    return (fold_of_group[group_of_row] != np.arange(folds)[:, None]).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Search:
    """The scores of a grid, and its best point refitted on all rows."""

    grid: dict[str, list[Any]]  # the values of "components", "gamma" and "c"
    scores: np.ndarray  # [components, gamma, c, folds] held-out accuracy
    best: dict[str, Any]  # the first point with the highest mean score
    basis: pca.Basis | None
    model: svm.Model | softmax.Classifier

    @property
    def mean_scores(self) -> np.ndarray:
        return self.scores.mean(axis=-1)

    def predict(self, x: Any) -> jax.Array:
        return _predict(self.model, x if self.basis is None else pca.transform(self.basis, x))


def search(
    x: Any,
    y: Any,
    *,
    c: Sequence[float] = (0.1, 1.0, 10.0, 100.0),
    gamma: Sequence[float | None] = (None,),
    components: Sequence[int | None] = (None,),
    classifier: str = "svm",
    kernel: kernels.Kernel | None = None,
    strategy: str = "ovo",
    whiten: bool = False,
    folds: int | np.ndarray = 5,
    class_weight: Any = None,
    sample_weight: Any = None,
    memory_budget: int | None = None,
    progress: bool = False,
) -> Search:
    """Cross-validates PCA followed by a classifier over a grid, and refits the best point.

    Each fold has one PCA, sliced for each size. Folds share their Gram matrices where they can, and
    each C starts from the solution of the one below. One point is held at a time, so memory does
    not grow with the grid. Held-out rows have zero weight in every step of a fit.

    Args:
        x: Rows [N, D].
        y: Integer labels [N].
        c: Values of C.
        gamma: Values of the kernel's gamma; None keeps the kernel's own.
        components: Sizes of the PCA; None for no PCA.
        classifier: "svm" or "softmax".
        kernel: The SVM's kernel. The default is RBF if there are gammas, and otherwise linear.
        strategy: The SVM's, "ovo" or "ovr".
        whiten: Whether the PCA whitens.
        folds: A number of stratified folds, or training weights [folds, N].
        class_weight: As in `svm.fit`.
        sample_weight: [N], for both fitting and scoring.
        memory_budget: As in `svm.fit`.
        progress: Whether to draw a progress bar on stderr.
    """
    import tqdm

    x, layout = inputs.as_rows(x), labels.class_layout(y)
    inputs.require_finite(x)
    weights = np.asarray(labels.weighted_layout(layout, len(x), sample_weight, class_weight)[1])
    masks = np.asarray(folds) if np.ndim(folds) else stratified_folds(layout, int(folds))
    if masks.shape[1:] != (len(x),) or not ((masks == 0) @ weights > 0).all():
        raise ValueError(f"folds must be [folds, {len(x)}], each with zeros at held-out rows")
    grid: dict[str, Any] = {"components": list(components), "gamma": list(gamma), "c": list(c)}
    scores = np.empty((*map(len, grid.values()), len(masks)))
    if not scores.size:
        raise ValueError("c, gamma and components each need at least one value")
    candidates = _kernels(classifier, kernel, gamma)
    # Folds share their Gram matrices too, unless a PCA or a default gamma depends on the fold.
    shared = classifier == "svm" and grid["components"] == [None]
    shared = shared and all(getattr(k, "gamma", 1) is not None for k in candidates)
    groups = np.array_split(np.arange(len(masks)), 1 if shared else len(masks))
    budget, rising = chunks.memory_budget(memory_budget, x), np.argsort(grid["c"])
    # Groups run side by side if each could store its Gram matrix in its share of the budget.
    together = threads.running(len(groups), 4 * len(x) ** 2, budget) if devices.on_cpu(x) else 1
    options: Any = {"class_weight": class_weight, "memory_budget": budget // together}
    cs, truth = [grid["c"][i] for i in rising], np.asarray(layout.classes)[layout.codes]

    def accuracy(model: Any, rows: AnyArray, held_out: np.ndarray) -> float:
        right = np.asarray(_predict(model, rows)) == truth[held_out]
        bar.update()
        return np.average(right, weights=weights[held_out])

    def paths(z: AnyArray, group: np.ndarray, seen: np.ndarray, kernel: Any) -> Any:
        """Returns the accuracies [folds, c]."""
        folds = [(masks[fold], np.flatnonzero(masks[fold] == 0)) for fold in group]
        if classifier == "softmax":
            models = softmax.path(z, layout, cs, sample_weight=seen, tol=_SOFTMAX_TOL, **options)
            return [[accuracy(model, z[folds[0][1]], folds[0][1]) for model in models]]
        own: Any = {"sample_weight": weights if shared else seen, "solves": len(group) * len(cs)}
        prepared = svm.prepare(z, layout, kernel=kernel, strategy=strategy, **own, **options)
        folds = folds if shared else [(masks[group[0]] > 0, folds[0][1])]
        return svm.cross_validate(prepared, folds, cs, accuracy)

    def score(group: np.ndarray) -> None:
        seen = weights * masks[group].max(axis=0)
        for size, z in enumerate(_reductions(x, grid["components"], whiten, seen)):
            for candidate, kernel in enumerate(candidates):
                scores[size, candidate][np.ix_(rising, group)] = np.transpose(
                    paths(z, group, seen, kernel)
                )

    with tqdm.tqdm(total=scores.size, desc="Search", unit="fit", disable=not progress) as bar:
        chunks.in_rounds(score, groups, together)
    where = np.unravel_index(np.argmax(scores.mean(axis=-1).round(12)), scores.shape[:-1])
    best = {name: values[i] for (name, values), i in zip(grid.items(), where, strict=True)}
    basis = None
    if best["components"] is not None:
        basis = pca.fit(x, best["components"], whiten=whiten, sample_weight=weights)
        x = inputs.as_rows(pca.transform(basis, x))
    options |= {"c": best["c"], "sample_weight": weights, "memory_budget": budget}
    if classifier == "softmax":
        return Search(grid, scores, best, basis, softmax.fit(x, layout, **options))
    model = svm.fit(x, layout, kernel=candidates[where[1]], strategy=strategy, **options)
    return Search(grid, scores, best, basis, model)


def _predict(model: svm.Model | softmax.Classifier, x: AnyArray) -> jax.Array:
    return svm.predict(model, x) if isinstance(model, svm.Model) else softmax.predict(model, x)


def _kernels(classifier: str, kernel: Any, gammas: Sequence[float | None]) -> list[Any]:
    if classifier not in ("svm", "softmax"):
        raise ValueError(f"classifier must be 'svm' or 'softmax', not {classifier!r}")
    varies = any(gamma is not None for gamma in gammas)
    if isinstance(kernel, kernels.Precomputed):
        raise ValueError("a search needs the rows, not a precomputed kernel")
    kernel = kernel or (kernels.RBF() if varies else kernels.Linear())
    if varies and (classifier == "softmax" or not hasattr(kernel, "gamma")):
        raise ValueError("gamma applies only to an SVM whose kernel has one")
    return [kernel if g is None else dataclasses.replace(kernel, gamma=g) for g in gammas]


def _reductions(
    x: AnyArray, sizes: list[int | None], whiten: bool, weights: np.ndarray
) -> Iterator[AnyArray]:
    """Yields the rows at each size, from one PCA."""
    numbers = [size for size in sizes if size is not None]
    if not all(isinstance(size, int | np.integer) and size > 0 for size in numbers):
        raise ValueError(f"components must be positive whole numbers or None, not {sizes}")
    if numbers:
        basis = pca.fit(x, max(numbers), whiten=whiten, sample_weight=weights)
        z = inputs.as_rows(pca.transform(basis, x))
    for size in sizes:
        yield x if size is None else z[:, :size]
