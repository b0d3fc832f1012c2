"""The commands, as whole processes."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from experiments.benchmarks.case import OURS, SHARED_FOLDER, Case, Entry
from experiments.benchmarks.data import Source
from jaxface import io

_EIGENFACE_SCRIPT = """
import pathlib, pickle, sys
import numpy as np
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
files = sorted(pathlib.Path(sys.argv[1]).glob("*/*.pgm"))
x = np.array([np.asarray(Image.open(file)).ravel() for file in files], np.float32) / 255
names = [file.parent.name for file in files]
model = make_pipeline(PCA(min(80, len(x))), SVC(kernel="linear")).fit(x, names)
pathlib.Path(sys.argv[1] + ".pickle").write_bytes(pickle.dumps(model))
"""


_SCRIPT = {"scikit-learn script": ["-c", _EIGENFACE_SCRIPT, "photos"]}


def _write(faces: io.Dataset, root: Path) -> None:
    for number, (person, photo) in enumerate(zip(faces.y, faces.x, strict=True)):
        (folder := root / f"p{person}").mkdir(parents=True, exist_ok=True)
        if isinstance(photo, Path):
            shutil.copy(photo, folder / f"{number}.jpg")
        else:
            Image.fromarray(photo).save(folder / f"{number}.pgm")


def _process(arguments: list[str], faces: io.Dataset) -> Entry:
    """Times a new interpreter. Its first run finds the compilation cache empty."""
    scratch = tempfile.TemporaryDirectory()
    _write(faces, Path(scratch.name, "photos"))

    def python(arguments: list[str], cache: str) -> None:
        environment = os.environ | {"XDG_CACHE_HOME": str(Path(scratch.name, cache))}
        command = [sys.executable, *arguments]
        subprocess.run(command, cwd=scratch.name, env=environment, check=True, capture_output=True)

    # Cases on the same photos share one trained model, in a folder that lasts for the whole run.
    kept = Path(os.environ.get(SHARED_FOLDER, scratch.name), f"{len(faces.x)} {faces.x.dtype}.npz")
    if (needs_model := _MODEL.strip() in arguments) and not kept.exists():
        python(["-m", "jaxface", "train", "photos", f"--model={kept}"], "other")

    def run() -> None:
        if needs_model:  # Some commands change it.
            shutil.copy(kept, Path(scratch.name, "trained.npz"))
        shutil.rmtree(Path(scratch.name, "out"), ignore_errors=True)
        python(arguments, "cache")

    return Entry(run, lambda _: {})


def _album(people: int, source: Source) -> io.Dataset:
    """Returns uncropped photos: five each of a few people, or 3,000 of over 1,500 people."""
    parts = ["club"] if people else ["club", "pairs", "singles"]
    listed = [io.read(source.path(f"lfw/{part}"), decode=False) for part in parts]
    x, labels = (np.concatenate([getattr(part, key) for part in listed]) for key in ("x", "labels"))
    album = io.Dataset.of(x, labels, list(map(str, x)))
    return album.take(album.y < people).split(5)[0] if people else album.take(slice(3000))


def _orl(source: Source) -> io.Dataset:
    return io.load_orl()


def _nine_photos(source: Source) -> io.Dataset:
    return io.load_orl().take([0, 1, 2, 10, 11, 12, 20, 21, 22])


def _case(
    title: str,
    command: str,
    load: Callable[[Source], io.Dataset] = _orl,
    peers: dict[str, list[str]] | None = None,
) -> Case:
    arguments = {OURS: ["-m", "jaxface", *command.split()]} | (peers or {})
    entries = {who: functools.partial(_process, words) for who, words in arguments.items()}
    return Case(f"jaxface {title}", load, entries, is_process=True)


_TRAIN, _MODEL = "train photos --model=new.npz", " --model=trained.npz"
_ALBUMS = {20: functools.partial(_album, 4), 3000: functools.partial(_album, 0)}
_ALBUM_COMMANDS = {
    "train": _TRAIN,
    "predict": "predict photos --output_dir=out" + _MODEL,
    "evaluate": "evaluate photos --output_dir=out" + _MODEL,
    "sort": "sort photos --output_dir=out",
    "embed": "embed photos",
    "tune": "tune photos",
    "enroll": "enroll photos/p0 --name=p0" + _MODEL,
    "rename": "rename p0 Ann" + _MODEL,
    "forget": "forget p0" + _MODEL,
    "info": "info" + _MODEL,
}
CASES = {
    "command_train_tiny": _case("train, 9 photos", _TRAIN, _nine_photos, _SCRIPT),
    "command_train": _case("train, ORL", _TRAIN, _orl, _SCRIPT),
    "command_train_lfw": _case("train, LFWcrop, 3,595 photos", _TRAIN, Source.lfw, _SCRIPT),
    "command_predict": _case(
        "predict, one photo",
        "predict photos/p0/0.pgm" + _MODEL,
        _orl,
        {"import jax": ["-c", "import jax"]},
    ),
    "command_evaluate": _case("evaluate, ORL", "evaluate photos --output_dir=report" + _MODEL),
    "command_evaluate_lfw": _case(
        "evaluate, LFWcrop", "evaluate photos --output_dir=report" + _MODEL, Source.lfw
    ),
    "command_enroll": _case("enroll, ORL", "enroll photos/p0/0.pgm --name=p0" + _MODEL),
    "command_forget": _case("forget, ORL", "forget p0" + _MODEL),
    "command_tune": _case("tune, ORL", "tune photos"),
    "command_tune_lfw": _case("tune, LFWcrop", "tune photos", Source.lfw),
    "album_predict_one": _case(
        "predict, one uncropped photo",
        "predict photos/p0/0.jpg" + _MODEL,
        _ALBUMS[20],
        {"import jax": ["-c", "import jax"]},
    ),
    "album_compare": _case("compare", "compare photos/p0/0.jpg photos/p0/1.jpg", _ALBUMS[20]),
    **{
        f"album_{name}_{size}": _case(f"{name}, {size:,} uncropped photos", command, load)
        for size, load in _ALBUMS.items()
        for name, command in _ALBUM_COMMANDS.items()
    },
    "command_help": _case("--help", "--help"),
    "command_demo": _case("demo", "demo"),
}
