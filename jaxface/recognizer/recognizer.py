"""The trained recogniser."""

import dataclasses
import functools
from typing import Any

import numpy as np

from jaxface import features, io
from jaxface.io import dataset, gathering, streaming
from jaxface.recognizer.extractors import EXTRACTORS, Extractor, Samples
from jaxface.recognizer.guard import Guard
from jaxface.recognizer.options import Options
from jaxface.recognizer.pipeline import Pipeline
from jaxface.recognizer.validation import Validation


@dataclasses.dataclass(frozen=True)
class Recognizer:
    """All that prediction and enrolment need. The gallery is biometric data."""

    options: Options
    names: tuple[str, ...]
    gallery: np.ndarray  # embeddings [N, 128], uint8 crops [N, height, width] or features [N, D]
    gallery_labels: np.ndarray  # [N] indices into `names`
    filters: features.PatchFilters | None
    pipeline: Pipeline
    validation: Validation
    enrolled: tuple[str, ...] | None  # who has photos from `enroll`; None if that is not known
    first_index: int | None  # of the LIBSVM text that it was trained on

    def __post_init__(self) -> None:
        people, classes = len(self.names), len(self.pipeline.model.classes)
        if people != self.gallery_labels.max() + 1 or classes - people not in (0, 1):
            raise ValueError("its names, gallery and classifier do not match")

    @property
    def gallery_names(self) -> np.ndarray:
        return np.array(self.names)[self.gallery_labels]

    @property
    def photo_shape(self) -> tuple[int, int] | None:
        """The (height, width) that photos are cropped to, by a model that crops them."""
        return self.gallery.shape[1:] if self.gallery.ndim == 3 else None

    @property
    def takes_photos(self) -> bool:
        return self.extractor.needs_images or self.photo_shape is not None

    @property
    def extractor(self) -> Extractor:
        return EXTRACTORS[self.options.features]

    @functools.cached_property
    def guard(self) -> Guard:
        return self.extractor.guard(self.gallery, self.gallery_labels, self.filters, self.options)

    @functools.cached_property
    def radii(self) -> tuple[float | None, ...]:
        """See `Guard.inspect`. Version 1 stored none, even with too few people for a threshold."""
        if self.validation.radii or not self.validation.caveat:
            return self.validation.radii
        rows = self.extractor.rows(self.gallery, self.filters, self.options)
        return self.guard.inspect(rows, self.names, self.options.false_accept_rate or 1)

    def gather(self, inputs: Any, *, labelled: bool, **how: Any) -> io.Dataset:
        """Lists inputs as one data set. Rows in files are read as the training rows were."""
        features = None if self.takes_photos else self.gallery.shape[1]
        return gathering.gather(
            inputs, labelled=labelled, features=features, first_index=self.first_index, **how
        )

    def samples(self, data: io.Dataset, reader: streaming.Reader) -> Samples:
        return self.extractor.samples(data, self.gallery.shape[1:], reader)

    def summary(self) -> dict[str, Any]:
        """Returns who it knows, its method and its rates, ready for JSON."""
        photos = sorted(zip(self.names, np.bincount(self.gallery_labels).tolist(), strict=True))
        return {
            "people": [{"name": name, "photos": count} for name, count in photos],
            "method": dataclasses.asdict(self.options),
            "false_accept_rate": self.options.false_accept_rate,
            "named_rightly": self.validation.named_rate,
            "accuracy": self.validation.accuracy,
            "caveat": self.validation.caveat,
        }


def from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 1 did not record enrolments, and read LIBSVM text from index 1 only."""
    return fields | {"enrolled": None, "first_index": 1}


def load(path: dataset.PathLike) -> Recognizer:
    """Reads a recogniser that `io.save` wrote."""
    model = io.load(path)
    if not isinstance(model, Recognizer):
        raise ValueError(f"{path} holds a {type(model).__name__}, not a recogniser")
    return model
