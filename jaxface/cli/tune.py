"""Cross-validate a grid of settings, and save the best recogniser."""

import argparse
from collections.abc import Callable
from pathlib import Path

from jaxface.cli import common, models, output

_AXES = ("components", "gamma", "c")


def _list_of(kind: type) -> Callable[[str], list]:
    def comma_separated_numbers(text: str) -> list:
        return [kind(item) for item in text.split(",")]

    return comma_separated_numbers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=common.DATA_HELP)
    common.add_model_flag(parser, "where to save the best model", required=False)
    models.add_overwrite_flag(parser)
    parser.add_argument(
        "--output_dir", type=common.path, metavar="DIR", help="where to draw search.png"
    )
    common.add_reading_flags(parser)
    common.add_method_flags(parser)
    for name, kind in zip(_AXES, (int, float, float), strict=True):
        parser.add_argument(
            f"--{name}", type=_list_of(kind), metavar="A,B,...", help="values to try"
        )


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from jaxface import recognizer

    if arguments.model:
        models.require_replaceable(arguments)
    grid = {name: getattr(arguments, name) for name in _AXES}
    options = common.options(arguments, **dict.fromkeys(_AXES))
    data = common.listed(arguments.data, arguments)
    found = recognizer.collect(data, options, **common.reading(arguments))
    search, best = recognizer.tune(found, progress=True, **grid)
    varied = [name for name in _AXES if search.grid[name] != [None]]
    rows = [
        [f"{search.grid[name][where[_AXES.index(name)]]:g}" for name in varied] + [f"{score:.1%}"]
        for where, score in np.ndenumerate(search.mean_scores)
    ]
    output.table([[*varied, "accuracy"], *rows])
    output.say("Best: " + " ".join(f"--{name}={getattr(best, name):g}" for name in varied))
    if arguments.output_dir:
        from jaxface import plots

        plots.save(plots.search(search), Path(arguments.output_dir, "search.png"))
    if arguments.model:
        models.replace(recognizer.train(found, best, progress=True), arguments)
