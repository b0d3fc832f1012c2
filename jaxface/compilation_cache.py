"""A per-user cache of compiled programs, which the commands and experiments turn on."""

import os

import jax

from jaxface._host.user_cache import user_cache


def enable() -> None:
    """Keeps every compiled program in JAX_COMPILATION_CACHE_DIR, or else in the user's cache."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        folder = user_cache() / "compiled"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            return
        if not os.access(folder, os.W_OK):  # A read-only home costs time, and nothing else.
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
