"""Runs an absl experiment: shared flags, several hosts, and saved flags, results and figures."""

import dataclasses
import importlib.metadata
import itertools
import json
import logging
import os
import platform
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import app, flags
from jax.experimental import multihost_utils

from jaxface import compilation_cache, plots
from jaxface._math import arrays


@dataclasses.dataclass(frozen=True)
class Run:
    """What an experiment is given. Only process 0 writes files."""

    seed: int
    folder: Path
    mesh: jax.sharding.Mesh | None  # over all devices, if there are several

    def write(self, name: str, text: str) -> None:
        if jax.process_index() == 0:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text, encoding="utf-8")

    def share(self, count: int) -> slice:
        """Returns which of `count` items are this process's to read."""
        edges = np.linspace(0, count, jax.process_count() + 1).astype(int)
        return slice(*edges[jax.process_index() :][:2].tolist())

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """Returns the rows of all processes, joined in order."""
        if jax.process_count() == 1:
            return rows
        counts = multihost_utils.process_allgather(np.int32(len(rows)))
        padded = multihost_utils.process_allgather(arrays.pad_rows(rows, int(counts.max())))
        return np.concatenate([part[:count] for part, count in zip(padded, counts, strict=True)])

    def sharded(self, rows: np.ndarray) -> Any:
        """Returns all processes' rows as one array over the mesh, evened out with rows of zeros.

        Sharding an array of ones in the same way gives the weights that leave those rows out.
        """
        if self.mesh is None:
            return rows
        longest, devices = int(self.gather(np.array([len(rows)])).max()), jax.local_device_count()
        padded = arrays.pad_rows(rows, -(-longest // devices) * devices)
        return jax.make_array_from_process_local_data(
            jax.NamedSharding(self.mesh, jax.P("devices")), padded
        )

    def draw(self, name: str, figure: plots.Figure) -> None:
        if jax.process_index() == 0:
            plots.save(figure, self.folder / f"{name}.png")


def _define_flags() -> None:
    flags.DEFINE_integer("seed", 0, "Seeds every random choice.")
    flags.DEFINE_string("output_dir", None, "Where the results go. The default is results/NAME.")
    flags.DEFINE_bool("distributed", False, "Whether to start jax.distributed first.")
    flags.DEFINE_string(
        "coordinator", None, "Process 0's HOST:PORT, if no cluster manager gives it."
    )
    flags.DEFINE_integer("num_processes", None, "With --coordinator.")
    flags.DEFINE_integer("process_id", None, "With --coordinator.")
    flags.DEFINE_string(
        "coordinator_bind_address", None, "Where process 0 listens. JAX's default is everywhere."
    )


def _start_distributed(values: Any) -> None:
    jax.distributed.initialize(
        values.coordinator,
        values.num_processes,
        values.process_id,
        cluster_detection_method=None if values.coordinator is None else "deactivate",
        coordinator_bind_address=values.coordinator_bind_address,
    )


def _name(argument: str) -> str:
    return argument.lstrip("-").partition("=")[0]


def _parse(argv: list[str]) -> list[str]:
    """Parses flags so that those typed replace a flag file's, even where absl would append."""
    typed = {_name(argument) for argument in argv[1:] if argument.startswith("-")}
    words, arguments = iter(argv[1:]), []
    for word in words:
        if word.startswith("-") and _name(word) == "flagfile":
            file = [word] if "=" in word else [word, *itertools.islice(words, 1)]
            try:
                lines = flags.FLAGS.read_flags_from_files(file)
            except flags.Error as error:
                sys.exit(f"error: {error}")
            arguments += [line for line in lines if _name(line) not in typed]
        else:
            arguments.append(word)
    # No shell expands the ~ in --flag=~/name.
    parts = (argument.partition("=") for argument in arguments)
    expanded = [name + sign + os.path.expanduser(value) for name, sign, value in parts]
    return app.parse_flags_with_usage([argv[0], *expanded])


def _folder(values: Any, settings: str, adds_to_earlier_runs: bool) -> Path:
    """Returns the folder that was typed. Any other is numbered rather than lose an earlier run."""
    first = Path(values.output_dir or Path("results", Path(sys.argv[0]).stem))
    if adds_to_earlier_runs or "output_dir" in map(_name, sys.argv[1:]):
        return first
    numbered = (Path(f"{first}_{number}") for number in itertools.count(2))
    return next(
        folder
        for folder in itertools.chain([first], numbered)
        if not (folder / "results.json").exists() or _saved_settings(folder) == settings
    )


def _saved_settings(folder: Path) -> str | None:
    file = folder / "flags.txt"
    return file.read_text(encoding="utf-8") if file.exists() else None


def environment() -> dict[str, Any]:
    """Returns the versions and the devices of this run."""
    installed = {package.name: package.version for package in importlib.metadata.distributions()}
    versions = {
        name: installed.get(name) for name in ("jaxface", "jax", "jaxlib", "numpy", "optax")
    }
    return {
        "versions": {"python": platform.python_version()} | versions,
        "devices": [device.device_kind for device in jax.devices()],
        "processes": jax.process_count(),
    }


def main(
    experiment: Callable[[Run], dict[str, Any]], *, adds_to_earlier_runs: bool = False
) -> None:
    """Parses the flags, runs the experiment, and saves `flags.txt` and `results.json`."""
    _define_flags()
    values = flags.FLAGS

    def run(arguments: list[str]) -> None:
        if len(arguments) > 1:
            raise app.UsageError(f"unexpected arguments: {arguments[1:]}")
        # absl would show JAX's note on each back end that it tries, such as the TPU's on a CPU.
        logging.getLogger("jax").setLevel(logging.WARNING)
        if values.distributed:
            _start_distributed(values)
        compilation_cache.enable()
        own = [values["seed"], *values.get_flags_for_module(sys.argv[0])]
        settings = "".join(f"{flag.serialize()}\n" for flag in own if flag.value is not None)
        mesh = jax.sharding.Mesh(jax.devices(), ("devices",)) if jax.device_count() > 1 else None
        this = Run(values.seed, _folder(values, settings, adds_to_earlier_runs), mesh)
        this.write("flags.txt", settings)
        try:
            results = experiment(this) | {"environment": environment()}
        except (ValueError, OSError) as error:
            sys.exit(f"error: {error}")
        this.write(
            "results.json", json.dumps(results, indent=1, default=lambda a: a.tolist()) + "\n"
        )
        print(f"Results are in {this.folder}", file=sys.stderr)

    app.run(run, flags_parser=_parse)
