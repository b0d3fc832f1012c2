"""The recogniser against OpenCV's."""

import functools
from typing import Any

import numpy as np

from experiments.benchmarks.case import OURS, Case, Entry
from experiments.benchmarks.data import Source
from jaxface import io, recognizer

Splits = list[tuple[io.Dataset, io.Dataset]]


def _splits(faces: io.Dataset, photos: int, repeats: int, seed: int) -> Splits:
    """Returns splits with at most 1,000 test photos. Seeds 100 to 119 chose the defaults."""
    splits = [faces.split(photos, 1000 * seed + repeat) for repeat in range(repeats)]
    rng = np.random.default_rng(seed)
    return [(train, test.take(rng.permutation(len(test.x))[:1000])) for train, test in splits]


def _recognise(who: str, splits: Splits) -> Entry:
    def best_matches(train: io.Dataset, test: io.Dataset) -> Any:
        if who == OURS:
            return recognizer.predict(recognizer.train(train), test).best_match
        import cv2

        model = getattr(cv2.face, f"{who}FaceRecognizer").create()  # type: ignore[attr-defined]
        model.train(list(np.ascontiguousarray(train.x)), train.y)
        return [train.names[model.predict(photo)[0]] for photo in np.ascontiguousarray(test.x)]

    def judge(answers: list[Any]) -> dict[str, float]:
        return {"error %": 100 * np.mean(np.array(answers) != [test.labels for _, test in splits])}

    return Entry(lambda: [best_matches(*split) for split in splits], judge)


def _strangers(source: Source) -> Splits:
    splits, rng = _splits(io.load_orl(), 5, 10, source.seed), np.random.default_rng(source.seed)
    return [
        (train.take(np.isin(train.y, rng.permutation(40)[:30])), test) for train, test in splits
    ]


def _open_set(splits: Splits) -> Entry:
    def judge(summaries: list[dict[str, Any]]) -> dict[str, float]:
        keys = {
            "strangers accepted %": "false_accept_rate",
            "enrolled named rightly %": "named_rightly",
        }
        return {
            text: 100 * float(np.mean([s[key] for s in summaries])) for text, key in keys.items()
        }

    return Entry(
        lambda: [recognizer.evaluate(recognizer.train(a), b).summary() for a, b in splits], judge
    )


def _accuracy_case(title: str, load: Any, photos: int, repeats: int) -> Case:
    entries = {who: functools.partial(_recognise, who) for who in (OURS, "Eigen", "Fisher", "LBPH")}
    title = f"Train and predict, {title}, {photos} photos a person, {repeats} split" + "s" * (
        repeats > 1
    )
    return Case(title, lambda source: _splits(load(source), photos, repeats, source.seed), entries)


CASES = {
    "faces_orl_3": _accuracy_case("ORL", lambda _: io.load_orl(), 3, 5),
    "faces_orl_5": _accuracy_case("ORL", lambda _: io.load_orl(), 5, 5),
    "faces_yale": _accuracy_case("Yale B", Source.yale, 10, 2),
    "faces_lfw": _accuracy_case("LFWcrop", Source.lfw, 10, 2),
    "faces_strangers": Case(
        "ORL, 30 enrolled and 10 strangers, 10 draws", _strangers, {OURS: _open_set}
    ),
}
