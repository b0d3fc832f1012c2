"""Where the pretrained networks come from: a folder of the user's, or the Hugging Face hub."""

import contextlib
import functools
import hashlib
import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxface._host.user_cache import user_cache
from jaxface.faces import conversion
from jaxface.faces.layers import Layer
from jaxface.faces.sface import Embedder
from jaxface.faces.yunet import Detector
from jaxface.io import arrays, writing
from jaxface.io.dataset import PathLike, as_path

_CONVERSION = (
    1  # Raise it when `conversion.layers_of` changes, so that cached results are not used.
)


class Networks(NamedTuple):
    """The weights of both networks, as a pytree."""

    detector: Detector
    embedder: Embedder


class _File(NamedTuple):
    repository: str
    name: str
    sha256: str

    def matches(self, content: bytes) -> bool:
        return hashlib.sha256(content).hexdigest() == self.sha256


FILES = (
    _File(
        "opencv/face_detection_yunet",
        "face_detection_yunet_2023mar.onnx",
        "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
    ),
    _File(
        "opencv/face_recognition_sface",
        "face_recognition_sface_2021dec_int8bq.onnx",
        "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
    ),
)


def _advice(folder: Path | None) -> str:
    files = " and ".join(f"{f.name} from huggingface.co/{f.repository}" for f in FILES)
    return f"put {files} in {folder or 'a folder, and set JAXFACE_MODEL_DIR to that folder'}"


def _downloaded(file: _File) -> Path:
    try:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        kept = try_to_load_from_cache(file.repository, file.name)
        if isinstance(kept, str) and file.matches(Path(kept).read_bytes()):
            return Path(kept)
        return Path(
            hf_hub_download(file.repository, file.name, token=False, force_download=bool(kept))
        )
    except Exception as error:  # The hub's errors include those of whichever HTTP client it uses.
        raise FileNotFoundError(
            f"the face networks could not be downloaded ({type(error).__name__}); {_advice(None)}"
        ) from None


def _folder(given: PathLike | None) -> Path | None:
    given = given or os.environ.get("JAXFACE_MODEL_DIR")
    return as_path(given) if given else None


def path_of(file: _File, folder: PathLike | None = None) -> Path:
    """Returns where one of the `FILES` is, after any download."""
    folder = _folder(folder)
    return _downloaded(file) if folder is None else folder / file.name


def _checked(file: _File, folder: Path | None) -> bytes:
    path = path_of(file, folder)
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing; {_advice(folder)}")
    if not file.matches(content := path.read_bytes()):
        raise ValueError(f"{path} has the wrong checksum; {_advice(folder)}")
    return content


def _layers(file: _File, folder: Path | None) -> list[Layer]:
    """Returns a network's layers. They are cached, since importing onnx takes half a second."""
    content = folder and _checked(file, folder)
    cached = user_cache() / "networks" / f"{file.sha256[:16]}-{_CONVERSION}.npz"
    with contextlib.suppress(ValueError, OSError), arrays.opened(cached, "NumPy") as archive:
        saved = np.load(archive)
        count = sum(key.endswith("weights") for key in saved)
        return [Layer._make(saved.get(f"{i}.{f}") for f in Layer._fields) for i in range(count)]
    content = content or _checked(file, folder)
    import onnx

    layers = conversion.layers_of(onnx.load_from_string(content).graph)
    fields: dict[str, Any] = {
        f"{i}.{name}": value
        for i, layer in enumerate(layers)
        for name, value in layer._asdict().items()
        if value is not None
    }
    # A read-only home costs time, and nothing else.
    with contextlib.suppress(OSError), writing.replacing(cached) as archive:
        np.savez(archive, **fields)
    return layers


@functools.cache
def _load(folder: Path | None) -> Networks:
    detector, embedder = (_layers(file, folder) for file in FILES)
    networks = Networks(conversion.as_detector(detector), conversion.as_embedder(embedder))
    with jax.ensure_compile_time_eval():
        return jax.device_put(networks)


def load_networks(folder: PathLike | None = None) -> Networks:
    """Returns YuNet and SFace, from `folder`, from JAXFACE_MODEL_DIR, or downloaded once (11 MB).

    Raises:
        FileNotFoundError: If they are not there. The message says which files to put where.
        ValueError: If a file is not the published one.
    """
    return _load(_folder(folder))
