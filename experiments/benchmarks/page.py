"""The results as Markdown tables and a chart."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from experiments.benchmarks.case import OURS

# A peer's answer is as good as ours if its objective is within this, relatively.
_SAME_OBJECTIVE = 1e-4


def seconds(value: float) -> str:
    return f"{value:.3g} s" if value >= 0.9995 else f"{1000 * value:.3g} ms"


def verdict(ratio: float) -> str:
    """Returns a ratio of speeds, in bold if it is a loss."""
    return f"{ratio:.3g}x" if ratio >= 1 else f"**{ratio:.2g}x**"


def table(head: str, rows: list[list[str]]) -> str:
    lines = [head.split("|"), ["---"] * (head.count("|") + 1), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) if rows else ""


def _is_worse(ours: dict[str, float], peer: dict[str, float]) -> bool:
    signs = {"objective": -1, "dual objective": 1, "variance kept": 1}
    return any(
        sign * (peer[key] - ours[key]) > _SAME_OBJECTIVE * abs(peer[key])
        for key, sign in signs.items()
        if key in ours
    )


class _Race(NamedTuple):
    """One stage of a job: our seconds, and those of the peer that is fastest when warm."""

    title: str
    ours: dict[str, float]
    peer: str | None
    theirs: dict[str, float]
    is_void: bool
    peak_bytes: float

    def ratio(self, call: str) -> float:
        return self.theirs[call] / self.ours[call]

    def row(self) -> list[str]:
        row = [self.title, seconds(self.ours["warm"]), seconds(self.ours["first"])]
        if self.peer is None:
            return [*row, "", "", ""]
        verdicts = [verdict(self.ratio(call)) for call in ("warm", "first")]
        peer = f"{seconds(self.theirs['warm'])}, {self.peer}"
        return [*row, peer, *(["void: a worse answer", ""] if self.is_void else verdicts)]


def _races(results: dict[str, Any], stage: str) -> list[_Race]:
    races = []
    for result in results.values():
        finished = {who: r for who, r in result["contestants"].items() if r.get(stage)}
        if (ours := finished.pop(OURS, None)) is None:
            continue
        title = result["title"] + (f", on {ours['device']}" if ours["device"] else "")
        name = min(finished, key=lambda who: finished[who][stage]["warm"], default=None)
        peer = finished.get(name, ours)
        is_void = _is_worse(ours["quality"], peer["quality"])
        races.append(_Race(title, ours[stage], name, peer[stage], is_void, ours["peak_bytes"]))
    return races


def chart(results: dict[str, Any]) -> Figure:
    """Draws our speed over the fastest peer's for every job that has a peer."""
    fits = [race for race in _races(results, "fit") if race.peer and not race.is_void]
    predictions = {race.title: race for race in _races(results, "predict") if race.peer}
    figure = Figure((10.5, 1.2 + 0.2 * len(fits)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    by_panel: dict[str, Any] = {
        "Fit, or whole job": fits,
        "Predict": [predictions.get(race.title) for race in fits],
    }
    for axes, (title, races) in zip(panels, by_panel.items(), strict=True):
        for call, label, face in (("warm", "Warm", "C0"), ("first", "First call", "none")):
            ratios = [race.ratio(call) if race else np.nan for race in races]
            axes.scatter(
                ratios, range(len(races)), 26, face, edgecolors="C0", label=label, zorder=3
            )
        axes.set(title=title, xscale="log", xlabel="Times as fast as the fastest peer")
        axes.axvspan(low := min(axes.get_xlim()[0], 0.5), 1, color="C3", alpha=0.08)
        axes.set_xlim(left=low)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(top=True, labeltop=True)
        axes.grid(alpha=0.3)
    panels[0].set_yticks(range(len(fits)), [race.title for race in fits], fontsize=8)
    panels[0].set_ylim(len(fits) - 0.3, -0.7)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


def _detail_row(title: str, who: str, outcome: dict[str, Any]) -> list[str]:
    if "fit" not in outcome:
        return [title, who, "", outcome["failure"]]
    quality = ", ".join(
        f"{key} {value:.7g}" if abs(value) > 100 else f"{key} {value:.4g}"
        for key, value in outcome["quality"].items()
    )
    return [title, who, seconds(outcome["fit"]["warm"]), quality]


def render(results: dict[str, Any]) -> str:
    """Returns the measured part of docs/benchmarks.md."""
    fits = [[*race.row(), f"{race.peak_bytes / 1e9:.1f} GB"] for race in _races(results, "fit")]
    predictions = [race.row() for race in _races(results, "predict")]
    details = [
        _detail_row("" if i else result["title"], who, outcome)
        for result in results.values()
        for i, (who, outcome) in enumerate(result["contestants"].items())
    ]
    columns = "Job|Warm|First call|Fastest peer|Ratio, warm|Ratio, first call"
    machines = sorted({result["machine"] for result in results.values()})
    return "\n".join(
        [
            *(f"Measured on {machine}.\n" for machine in machines),
            "### Fits and whole jobs\n",
            table(f"{columns}|Peak memory", fits),
            "### Predictions\n",
            table(columns, predictions),
            "<details><summary>Every contestant's time and answer</summary>\n",
            table("Job|Contestant|Warm fit|Quality", details),
            "</details>\n",
        ]
    )
