"""Made-up photos and embeddings of people."""

import numpy as np
from PIL import Image

from jaxface import io, recognizer
from jaxface.faces import strangers

NETWORK = recognizer.Options("network", kernel="linear", c=100.0, false_accept_rate=0.01)


def scene(crops, places, size=(280, 200)):
    """Returns a colour photo with each grey crop at its (left, top, width)."""
    photo = Image.new("RGB", size, (60, 70, 110))
    for crop, (left, top, width) in zip(crops, places, strict=True):
        photo.paste(Image.fromarray(crop).resize((width, round(1.22 * width))), (left, top))
    return photo


def embeddings(people, seed=0):
    """Returns an embedding of each of these people. Two of one person have a cosine near 0.68."""
    noise = np.random.default_rng(seed).standard_normal((len(people), 128), np.float32)
    x = strangers.draw(max(people) + 1, seed=99)[people] + 0.06 * noise
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def collection(x, labels):
    return recognizer.Collection(
        NETWORK, io.Dataset.of(x, labels, [f"photo {i}" for i in range(len(x))])
    )
