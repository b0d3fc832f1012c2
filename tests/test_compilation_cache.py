import os
import zlib

from tests.helpers import run_python

SCRIPT = """
import jax
from jaxface import compilation_cache
compilation_cache.MOST_BYTES = 2**20
compilation_cache.enable()
jax.jit(lambda x: x + 1)(1.0)
"""


def test_an_entry_cut_short_is_mended_and_the_least_used_make_room(tmp_path):
    def run():
        run_python("-W", "error", "-c", SCRIPT, XDG_CACHE_HOME=str(tmp_path))
        return {path: path.stat().st_size for path in tmp_path.glob("jaxface/compiled/*-cache")}

    ((entry, size),) = run().items()
    entry.write_bytes(entry.read_bytes()[: size // 2])
    (old := entry.with_name("old-cache")).write_bytes(zlib.compress(os.urandom(2**20)))
    os.utime(old, (0, 0))
    ((again, new_size),) = run().items()
    assert again == entry and new_size > 0.9 * size
