"""Verification, and naming against false accepts, on folders laid out as LFW's are."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from absl import flags

from jaxface import features, io, launch, pca, plots, recognizer

PEOPLE = flags.DEFINE_string(
    "people", None, "A folder of people with several photos each.", required=True
)
STRANGERS = flags.DEFINE_string("strangers", None, "A folder of other people.", required=True)
FEATURES = flags.DEFINE_list("features", "network,patches,eigenfaces", "The methods to compare.")
ALBUMS = flags.DEFINE_list("albums", "50x5", "People x training photos. The last is drawn.")
REPEATS = flags.DEFINE_integer("repeats", 5, "Random albums of each size.", lower_bound=1)
RATE = flags.DEFINE_float("false_accept_rate", 0.01, "The share of strangers to be named.")
PAIRS = flags.DEFINE_integer(
    "pairs", 3000, "Pairs of one person, and as many of two.", lower_bound=10
)

_FOLDS = 10
_FRAME, _MIDDLE = 128, slice(32, 96)  # Methods that cannot find faces get the middle of the photo.


def read(folder: str, method: str, run: launch.Run) -> recognizer.Collection:
    """Reads one face of each photo. Each process takes a share of the people."""
    listed = io.read(folder, decode=False)
    own = listed.take(np.isin(listed.y, np.arange(len(listed.names))[run.share(len(listed.names))]))
    if method != "network":
        pixels = [io.read_image(path, (_FRAME, _FRAME))[_MIDDLE, _MIDDLE] for path in own.x]
        own = dataclasses.replace(own, x=np.stack(pixels))
    options = recognizer.Options(features=method, false_accept_rate=RATE.value)
    found = recognizer.collect(own, options, progress=True)
    x, y = run.gather(found.data.x), run.gather(found.data.y)
    return recognizer.Collection(
        found.options, io.Dataset.of(x, np.array(listed.names)[y], [""] * len(y))
    )


def unit_rows(people: recognizer.Collection, strangers: recognizer.Collection) -> np.ndarray:
    """Describes the people's photos, learning whatever that takes from the strangers'."""
    x, others = people.data, strangers.data
    if people.options.features == "network":
        return x.x
    if people.options.features == "patches":
        return np.asarray(features.describe(features.fit_patch_filters(others.x), x.x))
    basis = pca.fit(others.rows, min(80, len(others.x) - 1), whiten=True)
    z = np.asarray(pca.transform(basis, x.rows))
    return z / np.linalg.norm(z, axis=1, keepdims=True)


def verification_accuracy(rows: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> float:
    """Judges random pairs, with each fold's threshold chosen on the other folds."""
    first, second = np.triu_indices(len(y), 1)
    is_same = y[first] == y[second]
    count = min(PAIRS.value, is_same.sum(), (~is_same).sum())
    chosen = np.hstack(
        [rng.choice(np.flatnonzero(is_same == s), count, False) for s in (True, False)]
    )
    scores, truth = (rows @ rows.T)[first[chosen], second[chosen]], is_same[chosen]
    is_right = (scores >= np.quantile(scores, np.linspace(0, 1, 500))[:, None]) == truth
    folds = np.arange(len(chosen)) % _FOLDS == np.arange(min(_FOLDS, len(chosen)))[:, None]
    return float(np.mean([is_right[is_right[:, ~f].sum(axis=1).argmax(), f].mean() for f in folds]))


def one_album(
    people: recognizer.Collection, strangers: recognizer.Collection, album: str, seed: int
) -> recognizer.Evaluation:
    count, photos = map(int, album.split("x"))
    chosen = np.random.default_rng(seed).permutation(len(people.data.names))[:count]
    train, test = people.data.take(np.isin(people.data.y, chosen)).split(photos, seed)
    if len(chosen) < count or not len(test.x):
        raise ValueError(f"--people is too small for an album of {album} and photos to test on")
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model = recognizer.train(dataclasses.replace(people, data=train))
    x, labels = (
        np.vstack([test.x, strangers.data.x]),
        np.hstack([test.labels, strangers.data.labels]),
    )
    return recognizer.evaluate(
        model, dataclasses.replace(people, data=io.Dataset.of(x, labels, [""] * len(x)))
    )


def experiment(run: launch.Run) -> dict[str, Any]:
    results: dict[str, Any] = {}
    curves = {}
    for method in FEATURES.value:
        people, strangers = (read(flag.value, method, run) for flag in (PEOPLE, STRANGERS))
        rng = np.random.default_rng(run.seed)
        accuracy = verification_accuracy(unit_rows(people, strangers), people.data.y, rng)
        results[method] = {"verification_accuracy": accuracy, "albums": {}}
        print(f"{method}: verification accuracy {accuracy:.2%}")
        for album in ALBUMS.value:
            if album.startswith("1x") and method != "network":  # Only it can learn one person.
                continue
            seeds = range(1000 * run.seed, 1000 * run.seed + REPEATS.value)
            evaluations = [one_album(people, strangers, album, seed) for seed in seeds]
            means = {
                key: np.mean([evaluation.summary()[key] for evaluation in evaluations])
                for key in ("accuracy", "named_rightly", "false_accept_rate")
            }
            results[method]["albums"][album], curves[method] = means, evaluations[0].naming_curve()
            print(f"  {album:7}", "  ".join(f"{key} {value:.2%}" for key, value in means.items()))
    run.draw("naming", plots.naming(curves))
    return results


if __name__ == "__main__":
    launch.main(experiment)
