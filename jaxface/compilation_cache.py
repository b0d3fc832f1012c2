"""A per-user cache of compiled programs, which the commands and experiments turn on."""

import contextlib
import os
from pathlib import Path

import jax
from jax._src.compilation_cache import decompress_executable

from jaxface._host.user_cache import user_cache

MOST_BYTES = 2**28


def _entries(folder: Path) -> dict[Path, os.stat_result]:
    return {path: path.stat() for path in folder.glob("*-cache")}


def _remove_damaged(folder: Path) -> None:
    """JAX writes an entry in place, and never replaces one that a kill or a full disk cut short."""
    stamp = folder / ".checked"
    checked = stamp.stat().st_mtime_ns if stamp.exists() else 0
    stamp.touch()
    for path, status in _entries(folder).items():
        if status.st_ctime_ns >= checked:
            try:
                decompress_executable(path.read_bytes())
            except Exception:  # Each compression library has an error of its own.
                path.unlink(missing_ok=True)


def _remove_least_used(folder: Path) -> None:
    total = 0
    for path, status in sorted(_entries(folder).items(), key=lambda entry: -entry[1].st_atime):
        if (total := total + status.st_size) > MOST_BYTES:
            path.unlink(missing_ok=True)


def enable() -> None:
    """Keeps every compiled program in JAX_COMPILATION_CACHE_DIR, or else in the user's cache.

    Call it before the first fit. It removes damaged entries, and trims the user's cache to 256 MB.
    """
    own = user_cache() / "compiled"
    folder = Path(jax.config.values["jax_compilation_cache_dir"] or own)
    # A read-only home, or another process that is tidying up, costs time and nothing else.
    with contextlib.suppress(OSError):
        if folder == own:
            own.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.access(own, os.W_OK):
                jax.config.update("jax_compilation_cache_dir", str(own))
            _remove_least_used(own)
        _remove_damaged(folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
