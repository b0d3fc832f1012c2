"""Figures. They use no window system, and never read a name as mathematics."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

__all__ = ["Figure", "confusion", "curves", "images", "naming", "save", "search"]


def save(figure: Figure, path: str | Path) -> None:
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def images(
    pictures: Any, captions: Sequence[str], title: str, *, columns: int = 8, signed: bool = False
) -> Figure:
    """Draws pictures [N, height, width] in a grid. `signed` ones are red above zero, blue below."""
    rows = max(math.ceil(len(pictures) / columns), 1)
    height, width = np.shape(pictures)[1:]
    cell = 1.1 * height / width + 0.35
    figure = Figure((1.25 * columns, cell * rows + 0.45))
    figure.suptitle(title, y=1 - 0.1 / figure.get_figheight(), parse_math=False)
    grid = figure.add_gridspec(
        rows, columns, left=0.01, right=0.99, bottom=0.02, wspace=0.08, hspace=0.25
    )
    grid.update(top=1 - 0.68 / figure.get_figheight())
    for i, (picture, caption) in enumerate(zip(np.asarray(pictures), captions, strict=True)):
        axes, reach = figure.add_subplot(grid[i]), np.abs(picture).max() or 1
        colours = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach} if signed else {"cmap": "gray"}
        axes.imshow(picture, **colours)  # type: ignore[arg-type]
        axes.set_title(caption, fontsize=9, pad=3, y=1, parse_math=False)
        axes.set_axis_off()
    return figure


def curves(
    lines: Mapping[str, Sequence[Any]],
    title: str,
    x_label: str,
    y_label: str,
    *,
    log: str = "",
    levels: Mapping[str, float] | None = None,
) -> Figure:
    """Draws a line for each name: (x, y) or (x, y, spread).

    `log` holds the logarithmic axes, and `levels` are drawn as dashed lines across the plot.
    """
    figure = Figure((6.5, 4.2), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel=x_label, ylabel=y_label)
    for name, (x, y, *spread) in lines.items():
        marker = "o" if len(x) <= 20 else ""
        axes.errorbar(x, y, *spread, marker=marker, markersize=4, capsize=2, label=name)
    for name, level in (levels or {}).items():
        axes.axhline(level, color="dimgrey", linestyle="--", label=name)
    axes.set(**{f"{axis}scale": "log" for axis in log})
    if "x" in log and len(ticks := sorted({v for x, *_ in lines.values() for v in x})) <= 12:
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set_xticks([], minor=True)
    axes.grid(alpha=0.3)
    for text in axes.legend().get_texts():
        text.set_parse_math(False)
    return figure


def naming(
    lines: Mapping[str, Sequence[Any]], setting: tuple[float, float] | None = None
) -> Figure:
    """Draws, for each name, the shares of (strangers named, known people named rightly)."""
    figure = Figure((6.5, 4.2), layout="constrained")
    axes = figure.add_subplot(
        xlabel="Strangers given a name, %", ylabel="Known people named rightly, %"
    )
    for name, (false_accepts, named) in lines.items():
        axes.step(
            100 * np.append(false_accepts, 1),
            100 * np.append(named, named[-1]),
            where="post",
            label=name,
        )
    if setting is not None:
        axes.plot(
            *(100 * share for share in setting), "ko", clip_on=False, label="The threshold in use"
        )
    axes.set_xscale("symlog", linthresh=0.1, linscale=0.4)
    axes.set_xticks(ticks := [0, 0.1, 1, 10, 100], [f"{tick:g}" for tick in ticks])
    bottom = min(axes.get_ylim()[0], 90)
    axes.set(xlim=(0, 100), ylim=(bottom, 100 + (100 - bottom) / 40))
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def _table(
    axes: Any,
    values: np.ndarray,
    rows: Sequence[Any],
    columns: Sequence[Any],
    form: str,
    **colours: Any,
) -> Any:
    image = axes.imshow(values, cmap="Blues", aspect="auto", **colours)
    size = min(9, 300 / max(values.shape))
    axes.set_yticks(range(len(rows)), map(str, rows), fontsize=size, parse_math=False)
    upright = 90 * (len(columns) > 12)
    axes.set_xticks(
        range(len(columns)), map(str, columns), fontsize=size, rotation=upright, parse_math=False
    )
    for (i, j), value in np.ndenumerate(values if max(values.shape) <= 16 else np.empty((0, 0))):
        colour = "white" if image.norm(value) > 0.6 else "black"
        axes.text(j, i, format(value, form), ha="center", va="center", color=colour, fontsize=8)
    return image


def confusion(counts: np.ndarray, names: Sequence[str], title: str) -> Figure:
    """Draws a confusion matrix [K, K]."""
    figure = Figure((7, 6), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel="Predicted", ylabel="True")
    figure.colorbar(_table(axes, counts, names, names, "d"))
    return figure


def search(result: Any) -> Figure:
    """Draws a `model_selection.Search` as a heat map of mean accuracy."""
    grid = result.grid
    rows = [
        ", ".join(
            [f"{size} components"] * (size is not None)
            + [f"gamma {gamma or 0:.3g}"] * (gamma is not None)
        )
        for size in grid["components"]
        for gamma in grid["gamma"]
    ]
    figure = Figure((3.5 + 0.7 * len(grid["c"]), 1.4 + 0.35 * len(rows)), layout="constrained")
    axes = figure.add_subplot(title="Cross-validated accuracy, %", xlabel="C")
    _table(
        axes,
        100 * result.mean_scores.reshape(len(rows), -1),
        rows,
        [f"{c:g}" for c in grid["c"]],
        ".1f",
    )
    return figure
