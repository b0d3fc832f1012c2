"""Writing files so that a kill, a full disk or a second writer loses nothing."""

import contextlib
import glob
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from jaxface.io.dataset import PathLike, as_path


def target_of(path: PathLike) -> Path:
    """Returns the file that a path leads to, which must be a regular one or not yet exist."""
    target = Path(os.path.realpath(as_path(path)))
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISREG(target.stat().st_mode):
            raise ValueError(f"{path} exists and is not a regular file")
    return target


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """Yields a file that takes the place of `path` only once it is complete and on disk.

    A new file can be read by its owner alone.
    """
    target = target_of(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    # What a killed writer left may hold people who have since been forgotten.
    for stale in target.parent.glob(f".{glob.escape(target.name)}.*.partial"):
        stale.unlink(missing_ok=True)
    handle, temporary = tempfile.mkstemp(".partial", f".{target.name}.", target.parent)
    try:
        with open(handle, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    finally:
        Path(temporary).unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: PathLike, *, may_be_new: bool = False) -> Iterator[None]:
    """Makes other processes that update this file wait, so that no update is lost."""
    import filelock

    target = target_of(path)
    if not may_be_new and not target.exists():
        raise FileNotFoundError(f"{path}: no such file")
    with filelock.FileLock(target.with_name(f".{target.name}.lock")):
        yield
