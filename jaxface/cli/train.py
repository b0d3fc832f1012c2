"""Train a recogniser on photos of people, or on rows of features."""

import argparse

from jaxface.cli import common, models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=common.DATA_HELP)
    common.add_model_flag(parser, "where to save the model")
    models.add_overwrite_flag(parser)
    common.add_reading_flags(parser)
    common.add_method_flags(parser)
    parser.add_argument("--c", type=float, help="the price of training errors")
    parser.add_argument("--gamma", type=float, help="the kernel's gamma")
    parser.add_argument(
        "--components", type=int, help="the PCA's size, for eigenfaces and fisherfaces"
    )


def run(arguments: argparse.Namespace) -> None:
    from jaxface import recognizer

    models.require_replaceable(arguments)
    options, data = common.options(arguments), common.listed(arguments.data, arguments)
    models.replace(recognizer.train(data, options, **common.reading(arguments)), arguments)
