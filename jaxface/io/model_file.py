"""One `.npz` for any model: arrays, and a versioned JSON header that says how they fit together."""

import contextlib
import dataclasses
import glob
import importlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxface._host.labels import safe_from_jit
from jaxface.io.arrays import naming_faults
from jaxface.io.dataset import PathLike

VERSION = 1
# The only types that a file can name. Their fields are part of the format.
_TYPES = (
    "features.PatchFilters",
    "kernels.Linear",
    "kernels.Polynomial",
    "kernels.Precomputed",
    "kernels.RBF",
    "kernels.Sigmoid",
    "pca.Basis",
    "recognizer.Options",
    "recognizer.Pipeline",
    "recognizer.Recognizer",
    "recognizer.Validation",
    "softmax.Classifier",
    "softmax.Info",
    "svm.Info",
    "svm.Model",
)


def _class_named(name: str) -> type:
    if name not in _TYPES:
        raise ValueError(f"it names the unknown type {name!r}")
    module, _, attribute = name.partition(".")
    return getattr(importlib.import_module(f"jaxface.{module}"), attribute)


def _encode(value: Any, key: str, arrays: dict[str, np.ndarray]) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, tuple):
        return [_encode(item, f"{key}.{i}", arrays) for i, item in enumerate(value)]
    if hasattr(value, "dtype"):
        arrays[key] = np.asarray(value)
        return {"array": key}
    name = f"{type(value).__module__.partition('.')[2].partition('.')[0]}.{type(value).__name__}"
    if name not in _TYPES:
        raise ValueError(f"{key} cannot be saved: a file holds jaxface's models, and no functions")
    fields = (field.name for field in dataclasses.fields(value))
    return {
        "type": name,
        "fields": {f: _encode(getattr(value, f), f"{key}.{f}", arrays) for f in fields},
    }


def _decode(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(node, list):
        return tuple(_decode(item, arrays) for item in node)
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return safe_from_jit(arrays[node["array"]])
    fields = {name: _decode(value, arrays) for name, value in dict(node["fields"]).items()}
    return _class_named(node["type"])(**fields)


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yields a file that takes the place of `path` only once it is complete and on disk."""
    # What a killed writer left may hold people who have since been forgotten.
    for stale in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        stale.unlink(missing_ok=True)
    handle, temporary = tempfile.mkstemp(".partial", f".{path.name}.", path.parent)
    try:
        with open(handle, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Makes other processes that update this model wait, so that no update is lost."""
    import filelock

    target = Path(path).resolve()
    if not target.is_file():
        raise FileNotFoundError(f"{path}: no such file")
    with filelock.FileLock(target.with_name(f".{target.name}.lock")):
        yield


def save(path: PathLike, model: Any) -> None:
    """Writes a recogniser, a PCA basis, an SVM or a softmax classifier, atomically.

    A new file can be read by its owner alone.
    """
    arrays: dict[str, Any] = {}
    header = {"format": "jaxface", "version": VERSION, "model": _encode(model, "model", arrays)}
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with _replacing(target) as file:
        np.savez(file, **arrays)


@contextlib.contextmanager
def _opened(path: PathLike) -> Iterator[tuple[dict[str, Any], Any]]:
    with naming_faults(path, "jaxface model"), open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise ValueError("it is not an .npz archive")
        file.seek(0)
        arrays = np.load(file, allow_pickle=False)
        if sum(m.file_size for m in arrays.zip.infolist()) > 2**26 + 100 * os.path.getsize(path):
            raise ValueError("it unpacks to far more than its size")
        header = json.loads(arrays["header"].tobytes()) if "header" in arrays else None
        if not isinstance(header, dict) or header.get("format") != "jaxface":
            raise ValueError("it has no jaxface header")
        yield header, arrays


def is_model(path: PathLike) -> bool:
    """Returns whether a file has a model's header, of any version."""
    with contextlib.suppress(ValueError, OSError), _opened(path):
        return True
    return False


def load(path: PathLike) -> Any:
    """Reads what `save` wrote. It runs no code from the file.

    Raises:
        ValueError: If the file is damaged, is not a model, or is from a newer release.
    """
    with _opened(path) as (header, arrays):
        if header["version"] != VERSION:
            raise ValueError(
                f"it has format version {header['version']}, from a newer jaxface; "
                f"this one reads version {VERSION}"
            )
        return _decode(header["model"], arrays)
