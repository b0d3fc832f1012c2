"""The `jaxface` command. Subcommands import the library when they run, so `--help` is instant."""

import gc
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from absl import flags
from absl.flags import argparse_flags

from jaxface.cli import demo, enroll, evaluate, forget, output, predict, train, tune

_COMMANDS = (demo, train, predict, evaluate, tune, enroll, forget)
_INTERRUPTED = 130


class _Parser(argparse_flags.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def _parser() -> _Parser:
    parser = _Parser(
        prog="jaxface", description="Face recognition from a folder of cropped photos."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, inherited_absl_flags=None
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    output.note(f"warning: {message}")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    try:
        arguments = _parser().parse_args(argv)
        from jaxface import compilation_cache

        compilation_cache.enable()
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # Whoever was reading, such as `head`, has enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError, flags.Error) as error:
        output.note(f"jaxface: {error}")
        return 1
    except KeyboardInterrupt:
        output.note("jaxface: interrupted")
        return _INTERRUPTED
    return 0


def program() -> NoReturn:
    """Runs `main` as a whole process, without searching JAX's many objects for garbage."""
    gc.set_threshold(50_000)
    status = main()
    if status == _INTERRUPTED:
        os._exit(status)  # An orderly exit would wait for whatever XLA is still computing.
    gc.freeze()
    sys.exit(status)
