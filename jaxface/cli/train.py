"""Train a recogniser on photos cropped to the face, or on rows of features."""

import argparse

from jaxface.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=common.DATA_HELP)
    parser.add_argument("--model", required=True, metavar="FILE", help="where to save the model")
    common.add_reading_flags(parser)
    common.add_method_flags(parser)
    parser.add_argument("--c", type=float, help="the price of training errors")
    parser.add_argument("--gamma", type=float, help="the kernel's gamma")
    parser.add_argument(
        "--components", type=int, help="the PCA's size, for eigenfaces and fisherfaces"
    )


def run(arguments: argparse.Namespace) -> None:
    from jaxface import recognizer

    common.require_replaceable(arguments.model)
    options = common.options(arguments)
    data = common.read(arguments.data, arguments, shape=options.photo_shape)
    common.save(recognizer.train(data, options, progress=True), arguments.model)
