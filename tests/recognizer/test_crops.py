import dataclasses

import chex
import numpy as np
import pytest
from matplotlib import cbook

from jaxface import features, io, recognizer
from jaxface.io import images
from jaxface.io.dataset import as_objects
from jaxface.recognizer import defaults, report
from tests.helpers import blobs, compilations


@pytest.fixture(scope="module")
def faces(orl):
    """Ten people's training photos, and test photos of them and of ten strangers."""
    train, test = orl.take(orl.y < 20).split(5, seed=0)
    return train.take(train.y < 10), test


@pytest.fixture(scope="module")
def model(faces):
    return recognizer.train(faces[0])


def test_names_the_enrolled_and_not_the_strangers(model, faces):
    evaluation = recognizer.evaluate(model, faces[1])
    summary, confidence = evaluation.summary(), evaluation.matches.confidence
    assert (summary["known_photos"], summary["stranger_photos"]) == (50, 50)
    assert summary["accuracy"] >= 0.98 and model.validation.accuracy >= 0.96
    assert summary["named_rightly"] >= 0.9 and summary["false_accept_rate"] <= 0.1
    assert np.median(confidence[:50]) > 0.9 > 0.2 > np.median(confidence[50:])


def test_descriptor_ignores_mirroring_brightness_and_contrast(model, orl):
    photos = np.stack([images.cropped(photo, model.photo_shape) for photo in orl.x[:8]])
    plain = np.asarray(features.describe(model.filters, photos))
    np.testing.assert_allclose(np.linalg.norm(plain, axis=1), 1, rtol=1e-5)
    # Less contrast would push a few faint responses under the level that counts as flat.
    for changed in (photos[:, :, ::-1], photos * np.float32(2) - 40):
        assert (np.sum(plain * features.describe(model.filters, changed), axis=1) > 0.999).all()
    one, other = (
        features.describe(model.filters, p, mirror=False) for p in (photos, photos[:, :, ::-1])
    )
    assert (np.sum(one * other, axis=1) < 0.95).all()


@pytest.mark.parametrize(
    "options",
    [
        {"features": "eigenfaces", "strategy": "ovo"},
        {"features": "fisherfaces", "classifier": "softmax"},
        {"kernel": "rbf"},
    ],
    ids=str,
)
def test_other_methods(faces, options):
    summary = recognizer.evaluate(
        recognizer.train(faces[0], recognizer.Options(**options)), faces[1]
    ).summary()
    assert summary["accuracy"] >= 0.9 and summary["false_accept_rate"] <= 0.3


def test_enrolling_equals_a_fresh_fit_and_forgetting_undoes_it(model, faces, tmp_path):
    more = faces[1].take([0, 95, 96])
    with compilations() as seen:
        recognizer.enroll(model, more.take([0]))
    assert not seen
    enrolled = recognizer.enroll(model, more, more)
    labels = [*more.labels, *faces[0].labels]
    fresh = recognizer.train(
        io.Dataset.of(np.vstack([more.x, faces[0].x]), labels, labels), filters=model.filters
    )
    assert enrolled.validation == fresh.validation
    chex.assert_trees_all_equal(enrolled.pipeline.model, fresh.pipeline.model)
    io.save(tmp_path / "model", recognizer.forget(enrolled, "s20"))
    content = (tmp_path / "model").read_bytes()
    assert b'"s20"' not in content and b'"s10"' in content
    assert [photo.tobytes() in content for photo in enrolled.gallery] == list(
        enrolled.gallery_names != "s20"
    )
    with pytest.raises(ValueError, match="does not know 'Zed'"):
        recognizer.forget(model, "Zed")


def test_too_little_data_is_said_plainly(faces):
    model = recognizer.train(faces[0].take([0, 5]))
    assert model.validation.accuracy is None and "cautious" in model.validation.caveat
    matches = recognizer.predict(model, faces[1].x[:10])
    assert not (matches.confidence > 0).any() and matches.label.count(None) < 4
    with pytest.raises(ValueError, match="two people"):
        recognizer.forget(model, "s1")


def test_rows_of_features_go_straight_to_the_classifier():
    x, y, _ = blobs([12, 12, 12], spread=3)
    model = recognizer.train(data := io.Dataset.of(x, y, ["row"] * 36))
    assert model.filters is None and model.validation.threshold is None
    assert recognizer.predict(model, x).label == data.labels.tolist()
    for call, message in [
        (lambda: recognizer.predict(model, x[:, :2]), "5 features"),
        (lambda: recognizer.train(data, recognizer.Options(features="patches")), "need images"),
        (lambda: recognizer.train(data, recognizer.Options(components=3)), "applies only"),
        (lambda: recognizer.train(dataclasses.replace(data, y=None)), "no labels"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_one_person_under_two_names_is_named(model, faces):
    def as_bob(part):
        return io.Dataset.of(part.x[:5], ["Bob"] * 5, part.sources[:5])

    with pytest.raises(ValueError, match="same photo is given for"):
        recognizer.enroll(model, as_bob(faces[0]))
    with pytest.warns(UserWarning, match="'Bob' and 's1' look like one person"):
        recognizer.enroll(model, as_bob(faces[1]))


def test_arrays_of_images_in_other_forms(model, faces):
    photos, expected = faces[1].x[:5], recognizer.predict(model, faces[1].x[:5]).label
    overshot = photos / 255
    overshot[0, 0, :2] = 1.09, -0.05
    colour = np.stack([photos] * 3, axis=-1)
    for form in (
        overshot,
        photos.astype(np.uint16) * 16,
        colour,
        [photos[0].repeat(2, 0).repeat(2, 1), *colour[1:]],
    ):
        assert recognizer.predict(model, form).label == expected
    with pytest.raises(ValueError, match="one colour image"):
        recognizer.predict(model, colour[0])


def test_repeated_rows_do_not_vouch_for_themselves():
    x, y, _ = blobs([6, 6, 6], spread=0)
    twice = io.Dataset.of(np.vstack([x, x]), np.tile(y, 2), ["row"] * 36)
    assert recognizer.train(twice).validation.accuracy < 0.6


def other_pictures():
    """Returns blanks, noise, an uncropped portrait, and two parts of it with no face."""
    portrait = io.read_image(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    noise = np.random.default_rng(0).integers(256, size=(112, 92))
    return [0 * noise, 0 * noise + 255, noise, portrait, portrait[:250, :150], portrait[350:]]


@pytest.mark.parametrize("kind", ["patches", "eigenfaces", "fisherfaces"])
@pytest.mark.parametrize("people", [3, 10])
def test_other_pictures_and_most_strangers_are_unknown(faces, kind, people):
    model = recognizer.train(faces[0].take(faces[0].y < people), recognizer.Options(kind))
    matches = recognizer.predict(model, other_pictures())
    assert matches.label == [None] * 6 and set(matches.note) == {"unlike the training photos"}
    assert not matches.confidence.any()
    summary = recognizer.evaluate(model, faces[1]).summary()
    assert summary["false_accept_rate"] < 0.2 and summary["named_rightly"] > 0.5


def test_crops_of_another_kind_are_not_enrolled(model, faces, orl):
    closer = orl.x[300:305, 35:95, 20:70]
    with pytest.raises(ValueError, match="'Zed' are cropped or lit unlike"):
        recognizer.enroll(model, closer, name="Zed")
    # Trained on together, such photos do not lend their person's name to strangers like them.
    labels = [*faces[0].labels, *["Zed"] * 5]
    mixed = recognizer.train(io.Dataset.of(as_objects([*faces[0].x, *closer]), labels, labels))
    assert recognizer.predict(mixed, orl.x[200:300, 35:95, 20:70]).label.count("Zed") <= 5


def test_edited_copies_do_not_vouch_for_their_photos(orl):
    """The labels are random, so nothing but a copy can give a photo's label away."""
    x, labels = orl.x[::10], np.tile(np.arange(10), 4)
    for copy in (x[:, :, ::-1], x // 2 + 40):
        both = io.Dataset.of(np.vstack([x, copy]), np.tile(labels, 2), ["photo"] * 80)
        assert recognizer.train(both).validation.accuracy < 0.4


@pytest.mark.parametrize("kind", ["eigenfaces", "fisherfaces"])
def test_projections_can_be_tuned(faces, kind):
    search, best = recognizer.tune(faces[0], recognizer.Options(kind), components=[1, 20], c=[1])
    assert best.components == 20 and search.mean_scores[0] < 0.8 < search.mean_scores[1]
    assert len(search.predict(np.zeros((2, 112 * 92)))) == 2


@pytest.mark.parametrize(
    ("shape", "tint", "expected"),
    [
        ((2, 112, 92), 0, "patches"),
        ((2, 200, 200, 3), 0, "patches"),
        ((2, 32, 32, 3), 30, "patches"),
        ((2, 112, 92, 3), 30, "network"),
        ((2, 201, 150), 0, "network"),
        ((16_001, 8, 8), 0, "eigenfaces"),
    ],
)
def test_the_default_features_follow_from_the_photos(shape, tint, expected):
    x = np.zeros(shape, np.uint8)
    x[..., 0] += tint
    data = io.Dataset.of(x, None, [""] * len(x))
    assert defaults.for_data(recognizer.Options(), data).features == expected


def test_wrong_names_are_kept_apart_from_unknown_answers(model, faces):
    x = [faces[1].x[0], faces[1].x[5], faces[1].x[10], np.zeros((112, 92), np.uint8)]
    data = io.Dataset.of(np.stack(x), ["s1", "s1", "nobody", "s4"], list("abcd"))
    evaluation = recognizer.evaluate(model, data)
    assert sorted(evaluation.mistakes) == [1, 2] and evaluation.misses.tolist() == [3]
    assert np.argwhere(evaluation.answers).tolist() == [[0, 0], [0, 1], [3, 10], [10, 2]]
    taken, unknown = report.render(evaluation).split("<h2>")[2:4]
    assert taken.count("<figure>") == 2 and unknown.count("<figure>") == 1
