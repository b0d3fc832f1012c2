"""What the recogniser does with embeddings. These tests need no network."""

import dataclasses

import numpy as np
import pytest
from scipy.cluster import hierarchy

from jaxface import io, recognizer
from jaxface.faces import strangers
from jaxface.recognizer import clustering, selection, sorting
from jaxface.recognizer.extractors import Samples
from tests.portraits import NETWORK, collection, embeddings


def album(people, photos, seed=0):
    y = np.repeat(np.arange(people), photos)
    return collection(embeddings(y, seed), y)


def rates(model, **options):
    others = collection(strangers.draw(4000, seed=7), ["stranger"] * 4000)
    known = recognizer.evaluate(model, album(len(model.names), 20, seed=1), **options)
    return known, recognizer.evaluate(model, others, **options)


@pytest.mark.parametrize(("people", "photos"), [(1, 1), (1, 4), (40, 1)])
def test_the_false_accept_rate_holds_from_one_photo_upward(people, photos):
    model = recognizer.train(album(people, photos))
    known, others = rates(model)
    assert known.summary()["named_rightly"] > 0.99
    assert 0.002 < others.summary()["false_accept_rate"] < 0.01  # Real strangers pass more often.
    assert known.matches.confidence.mean() > 0.95 and others.matches.confidence.mean() < 0.05
    assert 0.05 < rates(model, false_accept_rate=0.1)[1].summary()["false_accept_rate"] < 0.1
    assert rates(model, false_accept_rate=1)[1].summary()["false_accept_rate"] == 1
    with pytest.raises(ValueError, match=r"at least 0\.0001"):
        rates(model, false_accept_rate=1e-6)


def test_an_album_of_lookalikes_is_stricter_with_their_kind():
    def family(rows):
        rows = rows + 0.35 * strangers.draw(1, seed=3)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    model = recognizer.train(collection(family(strangers.draw(40, seed=4)), range(40)))
    relatives = collection(family(strangers.draw(4000, seed=5)), ["relative"] * 4000)
    assert recognizer.evaluate(model, relatives).summary()["false_accept_rate"] < 0.015


def test_mislabelled_photos_and_twins_are_named():
    x, labels = embeddings([0, 0, 0, 1, 1, 1, 1, 2, 3]), list("aaaabbbbb")
    with pytest.warns(UserWarning) as caught:
        recognizer.train(collection(x[:8], labels[:8]))
    assert sorted(str(warning.message) for warning in caught) == [
        "photo 3 may be mislabelled: it is more like 'b'",
        "photo 7 may be mislabelled: it is unlike the other photos of 'b'",
    ]
    with pytest.warns(UserWarning, match="'a' and 'b' look like one person"):
        recognizer.train(collection(x[:2], list("ab")))


def test_enrolling_renaming_merging_and_forgetting(tmp_path):
    x = embeddings([0, 0, 1, 1, 1])
    model = recognizer.train(collection(x[:2], ["Ann_Lee"] * 2))
    model = recognizer.enroll(model, collection(x[1:4], ["Ann_Lee", "Bo", "Bo"]))
    assert model.enrolled == ("Bo",) and len(model.gallery) == 4
    with pytest.warns(UserWarning, match="one person"):
        model = recognizer.enroll(model, collection(x[4:], ["Bob"]))
    io.save(tmp_path / "model", recognizer.rename(model, "Bo", "Bob"))
    model = recognizer.load(tmp_path / "model")
    assert model.summary()["people"] == [
        {"name": "Ann_Lee", "photos": 2},
        {"name": "Bob", "photos": 3},
    ]
    assert recognizer.forget(model, "Bob").enrolled == ()
    with pytest.raises(ValueError, match="did you mean 'Ann_Lee'"):
        recognizer.forget(model, "ann lee")


def test_renaming_changes_only_the_name(tmp_path):
    x = strangers.draw(3, seed=7)
    before = recognizer.train(collection(x, ["Ann", "Bo", "Cy"]))
    io.save(tmp_path / "model", recognizer.rename(before, "Ann", "Zoe"))
    model = recognizer.load(tmp_path / "model")
    np.testing.assert_array_equal(model.pipeline.model.weights, before.pipeline.model.weights)
    for known in (model, recognizer.forget(model, "Bo")):
        found = recognizer.evaluate(known, collection(x[::2], ["Zoe", "Cy"]))
        assert found.matches.label == ["Zoe", "Cy"] and found.summary()["named_rightly"] == 1


@pytest.mark.parametrize("change", [{"strategy": "ovo"}, {"classifier": "softmax"}], ids=str)
def test_other_classifiers_and_tuning(change):
    data = dataclasses.replace(album(3, 3), options=dataclasses.replace(NETWORK, **change))
    known, others = rates(recognizer.train(data))
    assert known.summary()["named_rightly"] == 1 and others.summary()["false_accept_rate"] < 0.01
    assert recognizer.tune(data, c=[1, 100])[1].c == 100
    assert recognizer.train(data, recognizer.Options(c=3.0)).options.c == 3
    with pytest.raises(ValueError, match="other features"):
        recognizer.train(data, recognizer.Options("patches"))


def test_the_right_face_of_a_group_photo_is_chosen():
    """Each photo is a label and its people, from the most prominent."""
    photos = [
        ("a", [0]),
        ("a", [1, 0]),
        ("b", [0, 1]),
        ("c", [5, 2]),
        ("c", [6, 2]),
        ("d", [7, 8]),
        ("e", [8, 4]),
    ]
    people = np.concatenate([faces for _, faces in photos])
    owner = np.repeat(np.arange(len(photos)), [len(faces) for _, faces in photos])
    inputs = io.Dataset.of(np.zeros(len(photos)), [name for name, _ in photos], [""] * len(photos))
    chosen = selection.choose(
        Samples(inputs, owner, embeddings(people), None), {"e": embeddings([4], 1)}
    )
    assert people[chosen].tolist() == [0, 0, 1, 2, 2, 7, 4]


def test_a_constant_companion_is_not_taken_for_the_person():
    for photos, expected in [([[1, 0]] * 5 + [[2, 0]], 0), ([[1, 0], [0, 1], [1, 0]], 1)]:
        people, count = np.ravel(photos), len(photos)
        inputs = io.Dataset.of(np.zeros(count), ["a"] * count, [""] * count)
        samples = Samples(inputs, np.arange(count).repeat(2), embeddings(people), None)
        assert set(people[selection.choose(samples, {})]) == {expected}


def same_groups(a, b):
    return np.array_equal(a[:, None] == a, b[:, None] == b)


def test_clusters_are_scipys_and_survive_batches(monkeypatch):
    people = np.random.default_rng(0).integers(40, size=150)
    x = embeddings(people)
    groups = clustering.cluster(x, [])
    tree = hierarchy.linkage(x, "average", "cosine")
    assert same_groups(groups, people) and same_groups(
        groups, hierarchy.fcluster(tree, 0.52, "distance")
    )
    monkeypatch.setattr(clustering, "_FACES_AT_ONCE", 40)
    assert same_groups(groups := clustering.cluster(x, [embeddings([3, 3], 1)]), people)
    assert (groups[people == 3] == 0).all()


def test_names_make_distinct_folders_that_stay_inside(tmp_path):
    names = [
        "..",
        ".",
        "../x",
        "/etc",
        "a/b",
        "a%2Fb",
        "a\\b",
        ".hidden",
        "C:",
        "nul",
        "x" * 400,
        "山" * 99,
    ]
    for name in names:
        (folder := tmp_path / sorting.folder_name(name)).mkdir()
        assert folder.resolve().parent == tmp_path.resolve() and not folder.name.startswith(".")
    assert sorting.folder_name("José 山田") == "José 山田"
