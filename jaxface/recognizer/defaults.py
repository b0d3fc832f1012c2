"""The options that follow from the data."""

import dataclasses

import numpy as np

from jaxface.io import Dataset, decoding, streaming
from jaxface.recognizer.extractors import EXTRACTORS, MOST_PATCH_PHOTOS
from jaxface.recognizer.options import Options, require_rate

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


def for_data(options: Options, data: Dataset) -> Options:
    """Decides the defaults that depend on the data: the features, and the false-accept rate."""
    features = _usual_features(data) if options.features == "auto" else options.features
    extractor = EXTRACTORS[features]
    if extractor.needs_images and data.x.ndim == 2:
        raise ValueError(
            f"{features} features need images; give the rows' shape with --image_shape"
        )
    is_all_automatic = (options.features, options.kernel, options.classifier) == (
        "auto",
        "auto",
        "svm",
    )
    kernel = "rbf" if is_all_automatic and not extractor.is_descriptor else options.kernel
    rate = float(options.false_accept_rate or (1 if data.x.ndim == 2 else extractor.usual_rate))
    options = dataclasses.replace(options, features=features, kernel=kernel, false_accept_rate=rate)
    completed(options)  # Options that do not go together are refused before any photo is read.
    return options


def completed(options: Options) -> Options:
    """Decides the defaults that depend on the features: the kernel and C."""
    extractor, kernel = EXTRACTORS[options.features], options.kernel
    if kernel == "auto":
        kernel = "rbf" if options.gamma is not None and options.classifier == "svm" else "linear"
    if options.classifier == "softmax" and kernel != "linear":
        raise ValueError("kernel applies only to the svm classifier")
    if options.gamma is not None and kernel == "linear":
        raise ValueError("gamma applies only to the rbf, poly and sigmoid kernels")
    if options.components is not None and extractor.usual_components is None:
        raise ValueError("components applies only to eigenfaces and fisherfaces")
    require_rate(options.false_accept_rate, extractor.lowest_rate)
    linear_c = 1 if not extractor.is_descriptor else 100 if options.classifier == "svm" else 1000
    c = options.c or (linear_c if kernel == "linear" else 10)
    return dataclasses.replace(options, kernel=kernel, c=float(c))
