"""Files of format version 2, with the answers they gave. They must never be made again."""

import json
from pathlib import Path

import numpy as np
import pytest

from jaxface import io, pca, recognizer, softmax, svm
from tests.helpers import blobs, drawn_people
from tests.portraits import collection, embeddings

FIXTURES = Path(__file__).parents[1] / "fixtures"
USES = {
    "svm": svm.predict_proba,
    "regressor": svm.predict,
    "one_class": svm.scores,
    "softmax": softmax.predict_proba,
    "pca": pca.transform,
    "estimator": lambda model, x: model.decision_function(x),
}


def answers(name, model):
    if name in USES:
        return USES[name](model, blobs([12, 12, 12])[2][:3])
    images, names = drawn_people(people=4, photos=1, seed=1)
    data = io.Dataset.of(images, names, names)
    if name == "network":
        data = collection(embeddings(np.arange(4), seed=1), range(4))
    result = recognizer.evaluate(model, data)
    return [result.best, result.named, np.nan_to_num(result.matches.confidence)]


@pytest.mark.parametrize("name", ["network", "eigenfaces", *USES])
def test_version_2_files_still_give_their_answers(name):
    expected = json.loads((FIXTURES / "version_2.json").read_text())[name]
    model = io.load(FIXTURES / f"version_2_{name}.npz")
    np.testing.assert_allclose(answers(name, model), expected, atol=2e-3)
