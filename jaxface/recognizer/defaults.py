"""The options that follow from the data."""

import dataclasses

import numpy as np

from jaxface.io import Dataset, decoding, streaming
from jaxface.recognizer.extractors import EXTRACTORS, MOST_PATCH_PHOTOS
from jaxface.recognizer.options import Options

_LARGEST_CROP = 200  # pixels a side
_SMALLEST_PHOTO = 40  # In less, the network's detector finds few faces.
_SAMPLE = 15
_TINT = 2  # Channels that differ by less than this many levels are grey, but for compression.


def _has_colour(picture: decoding.Picture) -> bool:
    pixels = np.asarray(decoding.decode(picture)[0])
    return pixels.ndim == 3 and np.ptp(pixels, axis=2).mean() > _TINT


def _usual_features(data: Dataset) -> str:
    if data.x.ndim == 2:
        return "raw"
    side = max(streaming.typical_shape(data.x))
    if side > _LARGEST_CROP:
        return "network"
    colours = streaming.sample(_has_colour, data.x, _SAMPLE)
    if side >= _SMALLEST_PHOTO and 2 * sum(colours) > len(colours):
        return "network"
    return "patches" if len(data.x) <= MOST_PATCH_PHOTOS else "eigenfaces"


def filled_in(options: Options, data: Dataset) -> Options:
    """Returns options with every default decided."""
    is_automatic = options.features == "auto"
    features = _usual_features(data) if is_automatic else options.features
    extractor, kernel = EXTRACTORS[features], options.kernel
    if extractor.needs_images and data.x.ndim == 2:
        raise ValueError(
            f"{features} features need images; give the rows' shape with --image_shape"
        )
    if kernel == "auto":
        curved = options.gamma is not None or (is_automatic and not extractor.is_descriptor)
        kernel = "rbf" if curved and options.classifier == "svm" else "linear"
    if options.classifier == "softmax" and kernel != "linear":
        raise ValueError("kernel applies only to the svm classifier")
    if options.gamma is not None and kernel == "linear":
        raise ValueError("gamma applies only to the rbf, poly and sigmoid kernels")
    if options.components is not None and extractor.usual_components is None:
        raise ValueError("components applies only to eigenfaces and fisherfaces")
    linear_c = 1 if not extractor.is_descriptor else 100 if options.classifier == "svm" else 1000
    c = options.c or (linear_c if kernel == "linear" else 10)
    rate = options.false_accept_rate or (1 if data.x.ndim == 2 else extractor.usual_rate)
    return dataclasses.replace(
        options, features=features, kernel=kernel, c=float(c), false_accept_rate=float(rate)
    )
