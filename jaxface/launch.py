"""Runs an absl experiment: shared flags, several hosts, and saved flags, results and figures."""

import dataclasses
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from absl import app, flags

from jaxface import compilation_cache, plots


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


def _start_distributed(values: Any) -> None:
    if values.coordinator is None:
        jax.distributed.initialize()
        return
    jax.distributed.initialize(
        values.coordinator,
        values.num_processes,
        values.process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=values.coordinator,
    )


def main(experiment: Callable[[Run], dict[str, Any]]) -> None:
    """Parses the flags, runs the experiment, and saves `flags.txt` and `results.json`."""
    _define_flags()
    values = flags.FLAGS

    def run(arguments: list[str]) -> None:
        if len(arguments) > 1:
            raise app.UsageError(f"unexpected arguments: {arguments[1:]}")
        if values.distributed:
            _start_distributed(values)
        compilation_cache.enable()
        folder = Path(values.output_dir or Path("results", Path(sys.argv[0]).stem))
        mesh = jax.sharding.Mesh(jax.devices(), ("devices",)) if jax.device_count() > 1 else None
        this = Run(values.seed, folder, mesh)
        own = [*values.get_flags_for_module(__name__), *values.get_flags_for_module(sys.argv[0])]
        this.write(
            "flags.txt", "".join(f"{flag.serialize()}\n" for flag in own if flag.value is not None)
        )
        try:
            results = experiment(this)
        except (ValueError, OSError) as error:
            sys.exit(f"error: {error}")
        this.write(
            "results.json", json.dumps(results, indent=1, default=lambda a: a.tolist()) + "\n"
        )
        print(f"Results are in {folder}", file=sys.stderr)

    app.run(run)
