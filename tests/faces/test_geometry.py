import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from jaxface import faces
from jaxface.faces import alignment, boxes, photos


def landmarks_at(a, b):
    points = a * alignment._TEMPLATE + b
    return np.stack([points.real, points.imag], axis=1)


@settings(derandomize=True, database=None, deadline=None, max_examples=20)
@given(st.floats(0.4, 4), st.floats(-1, 1))
def test_both_alignments_sample_the_places_that_the_landmarks_give(scale, angle):
    """The image's red and green are its own coordinates, so a crop shows where it was taken."""
    a = scale * np.exp(1j * angle)
    b = 400 + 400j - a * (56 + 56j)
    image = np.rint(np.dstack([*np.indices((800, 800))[::-1] / 4, np.zeros((800, 800))])).astype(
        np.uint8
    )
    places = a * (np.arange(112) + 1j * np.arange(112)[:, None]) + b
    landmarks = landmarks_at(a, b)
    for crop in (
        faces.align(image, landmarks),
        photos._aligned(lambda _: (Image.fromarray(image), 1), landmarks),
    ):
        np.testing.assert_allclose(
            crop[..., :2], np.dstack([places.real, places.imag]) / 4, atol=1.5
        )


def test_overlapping_guesses_become_one_face():
    corners = np.float32([[0, 0, 10, 10], [20, 0, 30, 10], [2, 0, 12, 10], [50, 50, 60, 60]])
    assert boxes.overlaps(corners[:1], corners)[0].tolist() == [1, 0, np.float32(2 / 3), 0]
    found = faces.Detections(np.float32([0.9, 0.9, 0.9, 0.5]), corners, np.zeros((4, 5, 2)))
    merged = boxes.merge_overlapping(found, 0.7)
    assert (merged.scores > 0).tolist() == [True, True, False, False]
    np.testing.assert_allclose(merged.boxes[:2], [[1, 0, 11, 10], corners[1]], atol=1e-5)
