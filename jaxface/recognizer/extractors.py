"""The ways of turning a face into numbers, behind one interface.

An extractor takes three steps. `samples` reads from the input what a model's gallery stores: grey
crops, rows of features, or embeddings. `rows` describes those. `fit_basis` learns a projection of
the rows, which cross-validation must learn again in each fold.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from jaxface import features, pca
from jaxface.faces import photos, sface
from jaxface.io import Dataset, images, streaming
from jaxface.recognizer import similarity
from jaxface.recognizer.crop_guard import CropGuard
from jaxface.recognizer.embedding_guard import EmbeddingGuard
from jaxface.recognizer.guard import Guard
from jaxface.recognizer.options import Options

# Past this, the descriptors and their Gram matrix take over a gigabyte each.
MOST_PATCH_PHOTOS = 16_000
_LONGEST_SIDE = 128  # of crops whose pixels are the features
_SAME_EMBEDDING = 0.9999


class Samples(NamedTuple):
    """The F faces or rows in some inputs, in order. An input's most prominent face is first."""

    inputs: Dataset  # those that could be read
    owner: np.ndarray  # [F] indices into `inputs`
    values: np.ndarray  # [F, ...] in the gallery's form
    boxes: np.ndarray | None  # [F, 4] in the upright photos' pixels; None for rows of features

    def take(self, index: np.ndarray) -> Samples:
        boxes = None if self.boxes is None else self.boxes[index]
        return Samples(self.inputs, self.owner[index], self.values[index], boxes)


class Extractor:
    """Takes rows of features, or the pixels of crops, as they are. The others refine it."""

    description = "raw"
    needs_images = False
    is_descriptor = False  # whether its rows have unit length, and planes part people well
    usual_components: int | None = None  # None if it projects nothing
    learns_from_labels = False
    usual_rate, lowest_rate = 0.05, 0.0  # of false accepts
    # With few people, a face must be within this share of their usual squared distance apart.
    cautious_reach = 0.4

    def sample_shape(self, data: Dataset) -> tuple[int, ...]:
        """Returns the shape of the samples that a new model takes from this data."""
        if data.x.ndim == 2:
            return data.x.shape[1:]
        return images.reduced_shape(streaming.typical_shape(data.x), _LONGEST_SIDE)

    def samples(self, data: Dataset, shape: Any, reader: streaming.Reader) -> Samples:
        if len(shape) == 1:
            if data.x.shape[1:] != shape:
                given = list(data.x.shape) if data.x.ndim > 1 else "photos"
                raise ValueError(f"the model takes rows of {shape[0]} features, not {given}")
            return Samples(data, np.arange(len(data.x)), data.x.astype(np.float32), None)
        if data.x.ndim == 2:
            raise ValueError(
                f"the model takes images [N, height, width], not {list(data.x.shape)}; "
                "if these are flattened images, give --image_shape"
            )
        if data.x.shape[1:] == shape:
            boxes = np.tile(images.crop_box(shape, shape), (len(data.x), 1))
            return Samples(data, np.arange(len(data.x)), data.x, boxes)
        read = reader.each(functools.partial(images.crop_and_box, shape=shape), data)
        crops = np.array([crop for crop, _ in read.values()], np.uint8).reshape(-1, *shape)
        boxes = np.array([box for _, box in read.values()]).reshape(-1, 4)
        return Samples(data.take(list(read)), np.arange(len(read)), crops, boxes)

    def first_repeats(self, values: np.ndarray) -> np.ndarray:
        """Returns, for each sample, the first one that is of the very same photo."""
        return similarity.first_equal(values) if values.ndim == 3 else np.arange(len(values))

    def fit_filters(self, values: np.ndarray, given: Any) -> features.PatchFilters | None:
        """Returns what `rows` learns from the first gallery, unless that is `given`."""
        return None

    def rows(self, values: np.ndarray, filters: Any, options: Options) -> np.ndarray:
        return values.reshape(len(values), -1) / np.float32(255) if values.ndim == 3 else values

    def fit_basis(self, rows: np.ndarray, y: np.ndarray, count: int, weights: Any) -> pca.Basis:
        """Returns the projection, for extractors with `usual_components`."""
        raise NotImplementedError

    def guard(self, values: np.ndarray, y: np.ndarray, filters: Any, options: Options) -> Guard:
        """Returns what tells the people of a gallery from strangers."""

        def rows_at(index: np.ndarray) -> np.ndarray:
            return self.rows(values[index], filters, options)

        return CropGuard(values, y, rows_at, self.cautious_reach, self.is_descriptor)


class Eigenfaces(Extractor):
    description = "eigenfaces"
    usual_components = 80

    def fit_basis(self, rows: np.ndarray, y: np.ndarray, count: int, weights: Any) -> pca.Basis:
        return pca.fit(rows, count, sample_weight=weights)


class Fisherfaces(Extractor):
    description = "fisherfaces"
    usual_components = features.FISHER_COMPONENTS
    learns_from_labels = True

    def fit_basis(self, rows: np.ndarray, y: np.ndarray, count: int, weights: Any) -> pca.Basis:
        return features.fit_fisherfaces(rows, y, count, sample_weight=weights)


class Patches(Extractor):
    description = "patches, for photos that are cropped to the face"
    needs_images = is_descriptor = True
    cautious_reach = 0.75

    def sample_shape(self, data: Dataset) -> tuple[int, ...]:
        return features.working_shape(streaming.typical_shape(data.x))

    def fit_filters(self, values: np.ndarray, given: Any) -> features.PatchFilters | None:
        if len(values) > MOST_PATCH_PHOTOS:
            raise ValueError(
                f"patch features take at most {MOST_PATCH_PHOTOS:,} photos; use eigenfaces"
            )
        return given or features.fit_patch_filters(values)

    def rows(self, values: np.ndarray, filters: Any, options: Options) -> np.ndarray:
        return np.asarray(features.describe(filters, values, mirror=options.mirror))


class Network(Extractor):
    description = "network, which finds the faces in ordinary photos"
    needs_images = is_descriptor = True
    usual_rate, lowest_rate = 0.01, 1e-4

    def sample_shape(self, data: Dataset) -> tuple[int, ...]:
        return (sface.SIZE,)

    def samples(self, data: Dataset, shape: Any, reader: streaming.Reader) -> Samples:
        read, found = photos.faces_in(data, reader)
        return Samples(data.take(read), found.photo, found.embeddings, found.boxes)

    def first_repeats(self, values: np.ndarray) -> np.ndarray:
        return similarity.first_alike(values, values, _SAME_EMBEDDING)

    def guard(self, values: np.ndarray, y: np.ndarray, filters: Any, options: Options) -> Guard:
        return EmbeddingGuard(values, y)


EXTRACTORS = {
    "network": Network(),
    "patches": Patches(),
    "eigenfaces": Eigenfaces(),
    "fisherfaces": Fisherfaces(),
    "raw": Extractor(),
}
