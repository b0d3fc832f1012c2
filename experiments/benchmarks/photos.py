"""Finding and embedding the faces in files, against OpenCV with the same networks, and dlib."""

import concurrent.futures
import functools
import importlib.metadata
import multiprocessing
import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from experiments.benchmarks.case import OURS, Case, Entry
from experiments.benchmarks.data import Source
from jaxface import faces
from jaxface.faces import networks, yunet

_scratch = functools.cache(tempfile.TemporaryDirectory)
_LONGEST_SIDE = 640  # at which OpenCV looks for faces


def _lfw(source: Source) -> list[Path]:
    return sorted(source.path("lfw/singles").glob("*/*.jpg"))[:150]


def _twelve_megapixels(source: Source) -> list[Path]:
    """Returns JPEGs of about 3 MB: one to three enlarged LFW photos on a wall, in sensor noise."""
    rng, portraits, paths = np.random.default_rng(source.seed), iter(_lfw(source)), []
    grain = rng.normal(0, 4, (3000, 4000, 1)).astype(np.float32)
    for number in range(12):
        photo = Image.fromarray(rng.integers(60, 200, (15, 20, 3), np.uint8)).resize((4000, 3000))
        for place in range(1 + number % 3):
            side = int(rng.integers(700, 1300))
            corner = 1330 * place, int(rng.integers(3000 - side))
            photo.paste(Image.open(next(portraits)).resize((side, side)), corner)
        paths.append(Path(_scratch().name, f"{number}.jpg"))
        Image.fromarray((np.asarray(photo) + grain).clip(0, 255).astype(np.uint8)).save(
            paths[-1], quality=90
        )
    return paths


def _entry(count_faces: Callable[[], int], paths: list[Path]) -> Entry:
    return Entry(count_faces, lambda count: {"photos": len(paths), "faces": count})


def _ours(paths: list[Path]) -> Entry:
    return _entry(lambda: len(faces.find(paths).photo), paths)


def _opencv(threads: int, paths: list[Path]) -> Entry:
    """With one thread of ours, OpenCV uses its own. With several, each runs a copy of it alone."""
    import cv2
    import onnx

    detector_file, embedder_file = (networks.path_of(file) for file in networks.FILES)
    graph = onnx.load(embedder_file)
    del graph.graph.input[1:]  # OpenCV cannot run a graph that lists its weights as inputs.
    onnx.save(graph, runnable := str(Path(_scratch().name, "sface.onnx")))
    cv2.setNumThreads(-1 if threads == 1 else 1)
    own, pool = threading.local(), concurrent.futures.ThreadPoolExecutor(threads)

    def embeddings(path: Path) -> list[Any]:
        if not hasattr(own, "detector"):
            own.detector = cv2.FaceDetectorYN.create(
                str(detector_file), "", (32, 32), yunet.LEAST_SCORE
            )
            own.embedder = cv2.FaceRecognizerSF.create(runnable, "")
        photo: Any = cv2.imread(str(path))
        scale = min(_LONGEST_SIDE / max(photo.shape), 1)
        small = cv2.resize(photo, None, fx=scale, fy=scale)
        own.detector.setInputSize(small.shape[1::-1])
        found = own.detector.detect(small)[1]
        crops = (
            own.embedder.alignCrop(photo, face / scale) for face in (() if found is None else found)
        )
        return [own.embedder.feature(crop) for crop in crops]

    return _entry(lambda: sum(map(len, pool.map(embeddings, paths))), paths)


@functools.cache
def _dlib_models() -> tuple[Any, ...]:
    import dlib

    package = importlib.metadata.distribution("face_recognition_models")
    folder = package.locate_file("face_recognition_models/models")
    return (
        dlib.get_frontal_face_detector(),
        dlib.shape_predictor(f"{folder}/shape_predictor_5_face_landmarks.dat"),
        dlib.face_recognition_model_v1(f"{folder}/dlib_face_recognition_resnet_model_v1.dat"),
    )


def _dlib_faces(path: Path) -> int:
    """Takes the steps of face_recognition's defaults."""
    (detect, landmarks, embedder), photo = _dlib_models(), np.array(Image.open(path).convert("RGB"))
    return len(
        [
            embedder.compute_face_descriptor(photo, landmarks(photo, box), 1)
            for box in detect(photo, 1)
        ]
    )


def _dlib(paths: list[Path]) -> Entry:
    pool = concurrent.futures.ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork"))
    list(pool.map(_dlib_faces, paths[:8]))  # Each process loads its models before the clock starts.
    return _entry(lambda: sum(pool.map(_dlib_faces, paths)), paths)


_CONTESTANTS: dict[str, Callable[[Any], Entry]] = {
    OURS: _ours,
    "OpenCV": functools.partial(_opencv, 1),
    "OpenCV, a copy on each core": functools.partial(_opencv, os.cpu_count() or 1),
}
CASES = {
    "photos_lfw": Case(
        "Find and embed faces, 150 LFW photos", _lfw, _CONTESTANTS | {"dlib on each core": _dlib}
    ),
    "photos_12mp": Case(
        "Find and embed faces, 12 photos of 12 megapixels", _twelve_megapixels, _CONTESTANTS
    ),
}
