"""Write the embeddings of the faces in some photos as an .npz file, for use from Python."""

import argparse
import contextlib
from pathlib import Path
from typing import Any

from jaxface.cli import common, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        type=common.path,
        metavar="DATA",
        help="a folder of people, for one labelled face a photo; or other photos, for every face",
    )
    parser.add_argument(
        "--output",
        default="embeddings.npz",
        type=common.path,
        metavar="FILE",
        help="default: embeddings.npz",
    )
    common.add_switch(parser, "every_face", False, "takes every face, even from a folder of people")
    common.add_reading_flags(parser, arrays=False)


def _require_replaceable(path: str) -> None:
    import numpy as np

    from jaxface.io import writing

    if (target := writing.target_of(path)).exists():
        with contextlib.suppress(ValueError, EOFError, TypeError), np.load(target) as saved:
            if {"x", "sources", "boxes"} <= set(saved):
                return
        raise ValueError(f"{path} exists and does not hold embeddings; choose another --output")


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from jaxface import faces, io, recognizer
    from jaxface.io import writing

    _require_replaceable(arguments.output)
    data, root = common.listed(arguments.data, arguments, labelled=False), Path(arguments.data)
    arrays: dict[str, Any]
    has_people = root.is_dir() and all(photo.parent != root for photo in data.x)
    if (arguments.label_pattern or has_people) and not arguments.every_face:
        output.note("note: this takes one labelled face a photo; --every_face takes them all")
        options = recognizer.Options(features="network")
        people = common.listed(arguments.data, arguments)
        found = recognizer.collect(people, options, **common.reading(arguments))
        kept = io.Dataset.of(found.data.x, found.data.labels, found.data.sources)
        arrays = {
            "x": kept.x,
            "y": kept.y,
            "names": kept.names,
            "sources": kept.sources,
            "boxes": found.boxes,
        }
    else:
        every = faces.find(data, **common.reading(arguments))
        sources = np.array(every.sources, str)[every.photo]
        arrays = {"x": every.embeddings, "sources": sources, "boxes": every.boxes}
    with writing.replacing(arguments.output) as file:
        np.savez(file, **arrays)
    output.say(
        f"Saved {arguments.output}: {output.count(len(arrays['x']), 'face')} in {', '.join(arrays)}"
    )
