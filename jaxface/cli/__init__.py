"""The `jaxface` command. Subcommands import the library when they run, so `--help` is instant."""

import argparse
import gc
import importlib
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NoReturn

from absl import flags

from jaxface.cli import output

_COMMANDS = [
    "train",
    "predict",
    "evaluate",
    "enroll",
    "forget",
    "rename",
    "info",
    "compare",
    "sort",
    "embed",
    "tune",
    "demo",
]
_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def _command(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


def _overview(words: list[str]) -> NoReturn:
    """Answers a command line that names no command."""
    if "--version" in words:
        from importlib import metadata

        output.say(f"jaxface {metadata.version('jaxface')}")
        sys.exit()
    parser = _Parser(
        prog="jaxface",
        description="Recognise the people in photos. COMMAND --help lists a command's flags, "
        "and --flagfile=FILE reads flags from a file.",
    )
    parser.add_argument("--version", action="store_true", help="shows the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        commands.add_parser(name, help=_command(name).__doc__)
    parser.parse_args(words)
    parser.error("a command is needed")


def _with_underscores(word: str) -> str:
    name, sign, value = word.partition("=")
    return f"--{name[2:].replace('-', '_')}{sign}{value}" if name.startswith("--") else word


def _parser_of(name: str) -> _Parser:
    command = _command(name)
    command.add_arguments(parser := _Parser(prog=f"jaxface {name}", description=command.__doc__))
    return parser


def _awaits_value(word: str, command: str) -> bool:
    """Returns whether the next word is this flag's value, though it is a command's name."""
    name = word.removeprefix("--").removeprefix("no").removeprefix("_")
    is_switch = name == "help" or isinstance(_parser_of(command).get_default(name), bool)
    return word.startswith("--") and "=" not in word and not is_switch


def _parse(argv: Sequence[str]) -> tuple[ModuleType, argparse.Namespace]:
    """Takes flags anywhere on the line, with dashes or underscores. After `--` come only inputs."""
    end = argv.index("--") if "--" in argv else len(argv)
    words = [_with_underscores(word) for word in flags.FLAGS.read_flags_from_files(argv[:end])]
    words = ["--help" if word in ("--helpshort", "--helpfull") else word for word in words]
    places = [i for i, word in enumerate(words) if word in _COMMANDS]
    places = [i for i in places if i == 0 or not _awaits_value(words[i - 1], words[i])]
    if not places or "--version" in words:
        _overview(words)
    name = words.pop(places[0])
    command, parser = _command(name), _parser_of(name)
    if end < len(argv):  # argparse's intermixed parsing forgets what `--` means.
        return command, parser.parse_args([*words, *argv[end:]])
    return command, parser.parse_intermixed_args(words)


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    output.note(f"warning: {message}")


def main(argv: Sequence[str] | None = None, on_loaded: Callable[[], None] = lambda: None) -> int:
    """Runs a command, and returns its exit status. `on_loaded` is called once JAX is imported."""
    try:
        if sys.stdout is None:
            raise ValueError("stdout is closed, so there is nowhere to put the results")
        command, arguments = _parse(sys.argv[1:] if argv is None else argv)
        from jaxface import compilation_cache

        on_loaded()
        compilation_cache.enable()
        with warnings.catch_warnings():
            warnings.filterwarnings("always", module="jaxface", category=UserWarning)
            warnings.showwarning = _show_warning
            command.run(arguments)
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


def _collect_only_new_objects() -> None:
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()


def program() -> NoReturn:
    """Runs `main` as a whole process, without searching JAX's many objects for garbage."""
    gc.disable()
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    status = main(on_loaded=_collect_only_new_objects)
    if status == _INTERRUPTED:
        os._exit(status)  # An orderly exit would wait for whatever XLA is still computing.
    gc.freeze()
    sys.exit(status)
