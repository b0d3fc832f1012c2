"""Folders of photos: which files count, and whose they are."""

import collections
import dataclasses
import mimetypes
import os
import re
import unicodedata
import urllib.parse
from pathlib import Path

from jaxface.io import decoding
from jaxface.io.dataset import Dataset, PathLike, as_objects, as_path, natural_key

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}
_DOCUMENTS = {"readme", "license", "licence", "copying", "notes"}
_OTHER_SUFFIXES = re.compile(r"\.(aae|bak|db|info|ini|ipynb|log|mat|md|np[yz]|pkl|toml|xmp|ya?ml)")
_PHOTO_SUFFIXES = re.compile(r"\.(jpe?g|jfif|png|hei[cf]|avif|webp|tiff?|gif|bmp|jp2|p[bgnp]m)")
# What cameras and editors keep beside photos, though some of it is in image formats.
_SIDECARS = re.compile(r".*(\.(dop|lnk|lrv|mp|pp3|thm|url)|:zone\.identifier)", re.IGNORECASE)
_UNSUPPORTED = re.compile(r"\.(arw|cr[23w]|dng|nef|nrw|orf|pef|psd|raf|raw|rw2|srw|svg|xcf)")
# `recognizer.sort` leaves this file in its folders, whose names it may have had to escape.
SORT_RECORD = ".jaxface-faces.npy"
_WHOLE_NAME = r"^(.*)\."
# Ann_Lee_01.jpg; subject01.happy; ann.jpg, ann2.jpg or ann (3).jpg; ann_smiling.jpg; 01_ann.jpg
_USUAL_PATTERNS = (
    r"^(.*)_\d+",
    r"^([^.]+)",
    r"^(.*?)[ _.(-]*\d*\)?\.\w+$",
    r"^([^ _.-]+)",
    r"^\d+[ _.-]*(.*)\.",
)


def entries(folder: Path) -> list[Path]:
    """Returns what a folder holds in natural order, without hidden files and systems' clutter."""
    names = [n for n in os.listdir(folder) if n[0] != "." and n.casefold() not in _CLUTTER]
    names.sort(key=lambda name: natural_key(unicodedata.normalize("NFC", name)))
    return [folder / name for name in names]


def files_under(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    """Returns the files among the `entries` of a folder and of the folders in it."""
    if (real := folder.resolve()) in above:  # A link back to a folder above.
        return []
    found: list[Path] = []
    for path in entries(folder):
        if path.is_dir():
            found += files_under(path, above | {real})
        elif path.is_file() or not path.exists():  # A broken link will be reported.
            found.append(path)
    return found


def _is_photo(path: Path) -> bool:
    """Returns whether a file is an image or, by its name, may be a damaged one."""
    if _PHOTO_SUFFIXES.fullmatch(suffix := path.suffix.lower()):
        return True
    if _SIDECARS.fullmatch(path.name) or _UNSUPPORTED.fullmatch(suffix):
        return False
    if (kind := mimetypes.guess_type(path.name)[0]) is not None:
        is_other = not kind.startswith("image/")
    else:
        is_other = bool(_OTHER_SUFFIXES.fullmatch(suffix)) or path.stem.casefold() in _DOCUMENTS
    try:
        return not is_other or bool(decoding.upright_shape(path))
    except decoding.UnreadableError:
        return False


def list_photos(path: PathLike) -> Dataset:
    """Returns the paths of one photo, or of all those under a folder, with no labels."""
    path = as_path(path)
    files, notes = files_under(path) if path.is_dir() else [path], []
    with decoding.quiet_pillow():
        found = list(filter(_is_photo, files))
    if unsupported := [file for file in files if _UNSUPPORTED.fullmatch(file.suffix.lower())]:
        notes.append(
            f"camera RAW files and drawings cannot be read, so {unsupported[0]} is left out"
            + f", and {len(unsupported) - 1} more" * (len(unsupported) > 1)
        )
    if not found:
        raise ValueError("; ".join([f"{path} holds no photos", *notes]))
    return Dataset(as_objects(found), None, (), [str(photo) for photo in found], notes=tuple(notes))


def _names_by(pattern: str, photos: list[Path]) -> list[str | None]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise ValueError(f"--label_pattern is not a regular expression: {error}") from None
    matches = (compiled.search(unicodedata.normalize("NFC", photo.name)) for photo in photos)
    return [match and match[min(compiled.groups, 1)] for match in matches]


def _is_one_photo_a_name(photos: list[Path]) -> bool:
    """Returns whether files are named as Ann Lee.jpg is, and not as one of a series."""
    stems = {photo.stem for photo in photos}
    starts = collections.Counter(re.split("[ _.-]", stem)[0] for stem in stems)
    return (
        all(_PHOTO_SUFFIXES.fullmatch(photo.suffix.lower()) for photo in photos)
        and not any(re.search(r"\d|\bcopy$", stem, re.IGNORECASE) for stem in stems)
        and (len(stems) < 3 or 2 * len(starts) > len(stems))
    )


def _advice(photos: list[Path]) -> str:
    """Suggests the first usual pattern that finds several people, and several photos of some."""
    found = {pattern: _names_by(pattern, photos) for pattern in _USUAL_PATTERNS}
    people = {pattern: len(set(names)) for pattern, names in found.items() if all(names)}
    fitting = [pattern for pattern, count in people.items() if 1 < count < len(photos)]
    if not fitting:
        return (
            f"put them in a folder for each person (jaxface sort does that), or pass "
            f"--label_pattern='{_WHOLE_NAME}' if each file is named after its own person"
        )
    examples = " and ".join(map(repr, list(dict.fromkeys(found[fitting[0]]))[:2]))
    return (
        f"move them, or pass --label_pattern='{fitting[0]}', which finds "
        f"{people[fitting[0]]} people, such as {examples}"
    )


def _person_of(folder: Path) -> str:
    return urllib.parse.unquote(folder.name) if (folder / SORT_RECORD).exists() else folder.name


def list_people(path: PathLike, label_pattern: str | None = None) -> Dataset:
    """Returns the paths of photos, labelled by their folders or by their files' names."""
    path, listed = as_path(path), list_photos(path)
    photos, notes = list(listed.x), list(listed.notes)
    is_flat = all(photo.parent == path for photo in photos)
    if is_named_by_files := label_pattern is None and is_flat and _is_one_photo_a_name(photos):
        label_pattern = _WHOLE_NAME
        notes.append(f"{path} has no folders, so each photo's name is taken as its person's")
    if label_pattern is None:
        people = {entry.name: _person_of(entry) for entry in entries(path) if entry.is_dir()}
        tops = [photo.parts[len(path.parts)] for photo in photos]
        labels = [people.get(top) for top in tops]
        empty = sorted(set(people) - set(tops), key=natural_key)
        notes += [f"{path / name} holds no photos, so it is left out" for name in empty]
    else:
        labels = _names_by(label_pattern, photos)
    if nameless := [photo for photo, label in zip(photos, labels, strict=True) if not label]:
        cause = "do not match --label_pattern"
        if label_pattern is None:
            cause = f"are not in a person's folder; {_advice(nameless)} (enroll also takes --name)"
        raise ValueError(f"{len(nameless)} photos, such as {nameless[0]}, {cause}")
    data = Dataset.of(listed.x, labels, listed.sources)
    return dataclasses.replace(data, notes=tuple(notes), is_named_by_files=is_named_by_files)
