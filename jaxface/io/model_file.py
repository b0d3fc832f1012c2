"""One `.npz` for any model: arrays, and a versioned JSON header that says how they fit together."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxface._host.labels import safe_from_jit
from jaxface.io import model_types, writing
from jaxface.io.arrays import opened
from jaxface.io.dataset import PathLike
from jaxface.io.model_types import VERSION


def _encode(value: Any, key: str, arrays: dict[str, np.ndarray]) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, tuple):
        return [_encode(item, f"{key}.{i}", arrays) for i, item in enumerate(value)]
    if isinstance(value, dict):
        return {"items": _encode(tuple(value.items()), key, arrays)}
    if hasattr(value, "dtype") and not np.asarray(value).dtype.hasobject:
        # NumPy's files have no bfloat16 or float8, all of whose values float32 holds.
        is_narrow = value.dtype.kind == "V" and np.can_cast(value.dtype, np.float32)
        arrays[key] = np.asarray(value, np.float32 if is_narrow else None)
        return {"array": key}
    if (parts := model_types.taken_apart(value)) is None:
        raise ValueError(
            f"{key} cannot be saved, as it is a {type(value).__name__}: io.save takes only "
            "jaxface's models, arrays and plain values. For other objects, use joblib.dump"
        )
    name, fields = parts
    return {
        "type": name,
        "fields": {field: _encode(v, f"{key}.{field}", arrays) for field, v in fields.items()},
    }


def _decode(node: Any, arrays: Mapping[str, np.ndarray], version: int) -> Any:
    if isinstance(node, list):
        return tuple(_decode(item, arrays, version) for item in node)
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return safe_from_jit(arrays[node["array"]])
    if "items" in node:
        return dict(_decode(node["items"], arrays, version))
    fields = {name: _decode(v, arrays, version) for name, v in dict(node["fields"]).items()}
    return model_types.put_together(node["type"], fields, version)


def save(path: PathLike, model: Any) -> None:
    """Writes any of jaxface's models, atomically. A new file can be read by its owner alone."""
    arrays: dict[str, Any] = {}
    header = {"format": "jaxface", "version": VERSION, "model": _encode(model, "model", arrays)}
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with writing.replacing(path) as file:
        np.savez(file, **arrays)


@contextlib.contextmanager
def _opened(path: PathLike) -> Iterator[tuple[dict[str, Any], Any]]:
    with opened(path, "jaxface model") as file:
        if file.read(2) != b"PK":
            raise ValueError("it is not an .npz archive")
        file.seek(0)
        arrays = np.load(file, allow_pickle=False)
        unpacked = sum(member.file_size for member in arrays.zip.infolist())
        if unpacked > 2**26 + 100 * os.fstat(file.fileno()).st_size:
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
        if header["version"] not in range(1, VERSION + 1):
            raise ValueError(
                f"it has format version {header['version']}, from a newer jaxface; "
                f"this one reads versions 1 to {VERSION}"
            )
        return _decode(header["model"], arrays, header["version"])
