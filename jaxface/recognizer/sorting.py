"""Copies a pile of photos into a folder for each person."""

import collections
import dataclasses
import hashlib
import itertools
import os
import re
import shutil
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import tqdm

from jaxface.faces import photos
from jaxface.io import folders, gathering, streaming, writing
from jaxface.io.dataset import PathLike, as_path
from jaxface.recognizer import clustering, prediction, similarity, sorted_faces
from jaxface.recognizer.extractors import Samples
from jaxface.recognizer.recognizer import Recognizer

_SAME_FACE = 0.999
_SPECK = 24  # An unnamed face in the background that has fewer pixels a side gets no folder.
_TRUST_IN_CUT_FACES = 0.7  # scales the similarities of background faces that the edge cuts
_LONGEST_NAME = 200  # bytes, which leaves file systems room for a number
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*%]|^[. ]|[. ]$')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Sorted:
    """What a sort did."""

    folders: dict[str, list[str]]  # the given photos that belong in each folder, by its name
    copied: int  # the other photos were there already
    no_face: list[str]
    superseded: dict[str, str]  # earlier folders whose person a model has now named, and that name


def folder_name(name: str) -> str:
    """Returns a person's name as one visible folder's, with what is unsafe in it written as %2F."""
    safe = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)
    if _WINDOWS_DEVICE.match(safe):
        safe = f"%{ord(safe[0]):02X}{safe[1:]}"
    if len(encoded := os.fsencode(safe)) > _LONGEST_NAME:
        return (
            encoded[:_LONGEST_NAME].decode(errors="ignore") + hashlib.sha1(encoded).hexdigest()[:8]
        )
    return safe


def _digest(path: Path) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _copy(photo: Path, folder: Path) -> None:
    """Copies a photo whole or not at all, under its own name or else a numbered one."""
    names = (
        photo.stem.lstrip(".") + f" ({n})" * (n > 1) + photo.suffix for n in itertools.count(1)
    )
    target = folder / next(name for name in names if not os.path.lexists(folder / name))
    partial = folder / ".copying"
    partial.unlink(missing_ok=True)
    shutil.copy2(photo, partial)
    partial.rename(target)


def _names_by_model(recognizer: Recognizer, samples: Samples, rate: float | None) -> list[Any]:
    matches = prediction.match(
        recognizer, samples, prediction.threshold_for(recognizer, rate), False
    )
    return [name for name, box in zip(matches.label, matches.box, strict=True) if box is not None]


def _earlier_homes(faces: np.ndarray, recorded: dict[str, np.ndarray]) -> list[str | None]:
    """Returns the folder that each of these very faces was sorted into, if any."""
    homes = [name for name, own in recorded.items() for _ in own]
    nearest = zip(
        *similarity.nearest(faces, np.vstack([faces[:0], *recorded.values()])), strict=True
    )
    return [homes[i] if likeness > _SAME_FACE else None for i, likeness in nearest]


def _with_clusters(
    homes: list[str | None],
    is_new: np.ndarray,
    found: photos.Faces,
    recorded: dict[str, np.ndarray],
    taken: set[str],
) -> list[str | None]:
    """Gives each new face the folder of its cluster: an earlier folder, or a numbered one."""
    faces, homes = found.embeddings, list(homes)
    is_bystander = np.diff(found.photo, prepend=-1) == 0
    is_speck = is_bystander & (np.prod(found.boxes[:, 2:] - found.boxes[:, :2], axis=1) < _SPECK**2)
    new = np.flatnonzero(is_new & ~is_speck).tolist()
    trust = np.where(is_bystander & found.is_cut, np.float32(_TRUST_IN_CUT_FACES), 1)[:, None]
    groups = clustering.cluster((faces * trust)[new], list(recorded.values())).tolist()
    titles = dict(enumerate(recorded))
    taken = {name.casefold() for name in (*taken, *filter(None, homes))}
    free = (title for n in itertools.count(1) if (title := f"person_{n:03}") not in taken)
    for group, _ in collections.Counter(groups).most_common():
        titles[group] = titles.get(group) or next(free)
    for i, group in zip(new, groups, strict=True):
        homes[i] = titles[group]
    return homes


def _missing(
    root: Path, belonging: dict[str, list[Path]], named: set[str]
) -> list[tuple[Path, str]]:
    """Returns each photo that a folder lacks, with that folder's name."""
    homes, present = collections.defaultdict(list), collections.defaultdict(set)
    for name, own in belonging.items():
        for photo in own:
            homes[photo].append(name)
    sizes = {photo.stat().st_size for photo in homes}
    for path in folders.files_under(root):
        if path.parent != root and path.exists() and path.stat().st_size in sizes:
            present[_digest(path)].add(path.relative_to(root).parts[0])
    missing = []
    for photo, names in homes.items():
        holders = present[_digest(photo)]
        # A photo that is in enough folders may have been moved by hand, which is respected.
        wanted = set(names) if len(holders) < len(names) else set(names) & named
        missing += [(photo, name) for name in sorted(wanted - holders)]
        holders |= wanted
    return missing


def _record(folder: Path, faces: np.ndarray) -> None:
    before = sorted_faces.read(folder)
    if len(new := faces[similarity.nearest(faces, before)[1] <= _SAME_FACE]):
        sorted_faces.write(folder, np.vstack([before, new]))


def _file(
    root: Path, paths: np.ndarray, found: photos.Faces, names: list[str | None], progress: bool
) -> Sorted:
    """Copies and records what the folders lack."""
    # Some file systems give back a folder's name in another normal form.
    existing = {
        unicodedata.normalize("NFC", path.name): path.name for path in folders.entries(root)
    }
    records = {name: sorted_faces.read(root / name) for name in existing.values()}
    recorded = {name: faces for name, faces in records.items() if len(faces)}
    earlier = _earlier_homes(found.embeddings, recorded)
    # A face that was sorted before, and is in no folder now, is one that the user threw out.
    was_sorted = similarity.nearest(found.embeddings, sorted_faces.read(root))[1] > _SAME_FACE
    homes = [name and folder_name(name) for name in names]
    named = {existing.get(home, home) for home in homes if home}
    homes = [home or before for home, before in zip(homes, earlier, strict=True)]
    is_new = np.array([not home for home in homes], bool) & ~(was_sorted & bool(recorded))
    members = collections.defaultdict(list)
    for face, home in enumerate(_with_clusters(homes, is_new, found, recorded, set(existing))):
        if home is not None:
            members[existing.get(home, home)].append(face)
    belonging = {home: list(paths[np.unique(found.photo[own])]) for home, own in members.items()}
    missing = _missing(root, belonging, named)
    in_use = {*records, *(home for _, home in missing)}
    for home in in_use & set(members):
        _record(root / home, found.embeddings[members[home]])
    for photo, home in tqdm.tqdm(missing, "Copying", unit="photo", delay=1, disable=not progress):
        _copy(photo, root / home)
    _record(root, found.embeddings)
    return Sorted(
        {home: list(map(str, own)) for home, own in belonging.items() if home in in_use},
        len(missing),
        [found.sources[i] for i in np.setdiff1d(np.arange(len(paths)), found.photo)],
        {
            old: name
            for old, name in zip(earlier, names, strict=True)
            if old and name and old not in named
        },
    )


def sort(
    inputs: Any,
    output_dir: PathLike,
    recognizer: Recognizer | None = None,
    *,
    false_accept_rate: float | None = None,
    skip_unreadable: bool = False,
    progress: bool = False,
) -> Sorted:
    """Copies each photo into a folder for each person in it. No photo is changed or overwritten.

    People whom the recogniser knows get their names, and others get numbers. A later sort into the
    same folder keeps to the earlier one's folders, even once they have been renamed.

    Args:
        inputs: The path of a photo or a folder, or a list of them.
        output_dir: Where the people's folders go.
        recognizer: One that was trained with the network.
        false_accept_rate: Replaces the recogniser's own.
        skip_unreadable: Whether damaged photos give a warning, and not an error.
        progress: Whether slow work draws a progress bar on stderr.
    """
    root, data = as_path(output_dir), gathering.gather(inputs, labelled=False)
    if not all(isinstance(photo, Path) for photo in data.x):
        raise ValueError("sort takes photos' files and folders, not arrays")
    if recognizer is not None and recognizer.options.features != "network":
        raise ValueError("sort needs a model that finds faces; train one with --features=network")
    if recognizer is None and false_accept_rate is not None:
        raise ValueError("false_accept_rate applies only with a model")
    if recognizer is not None:
        prediction.threshold_for(recognizer, false_accept_rate)
    data = data.take([not photo.resolve().is_relative_to(root.resolve()) for photo in data.x])
    if not len(data.x):
        raise ValueError(f"the photos must be outside the output folder, and all are inside {root}")
    root.mkdir(parents=True, exist_ok=True)
    read, found = photos.faces_in(data, streaming.Reader(skip_unreadable, progress))
    samples = Samples(data.take(read), found.photo, found.embeddings, found.boxes)
    names: list[Any] = [None] * len(found.photo)
    if recognizer is not None:
        names = _names_by_model(recognizer, samples, false_accept_rate)
    with writing.locked(root / "sort", may_be_new=True):
        return _file(root, samples.inputs.x, found, names, progress)
