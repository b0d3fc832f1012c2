"""The results as Markdown tables."""

from typing import Any

from experiments.benchmarks.case import OURS

# A peer's answer is as good as ours if its objective is within this, relatively.
_SAME_OBJECTIVE = 1e-4


def _seconds(value: float) -> str:
    return f"{value:.3g} s" if value >= 0.9995 else f"{1000 * value:.3g} ms"


def _table(head: str, rows: list[list[str]]) -> str:
    lines = [head.split("|"), ["---"] * (head.count("|") + 1), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) if rows else ""


def _is_worse(ours: dict[str, float], peer: dict[str, float]) -> bool:
    signs = {"objective": -1, "dual objective": 1, "variance kept": 1}
    return any(
        sign * (peer[key] - ours[key]) > _SAME_OBJECTIVE * abs(peer[key])
        for key, sign in signs.items()
        if key in ours
    )


def _speed_row(result: dict[str, Any], stage: str) -> list[str]:
    finished = {who: r for who, r in result["contestants"].items() if "fit" in r}
    ours = finished.pop(OURS)
    title = result["title"] + (f", on {ours['device']}" if ours["device"] else "")
    row = [title, _seconds(ours[stage]["warm"]), _seconds(ours[stage]["first"])]
    if not finished:
        return [*row, "", ""]
    name, peer = min(finished.items(), key=lambda item: item[1][stage]["warm"])
    ratio = peer[stage]["warm"] / ours[stage]["warm"]
    verdict = f"{ratio:.3g}x" if ratio >= 1 else f"**{ratio:.2g}x**"
    if _is_worse(ours["quality"], peer["quality"]):
        verdict = "void: a worse answer"
    return [*row, f"{_seconds(peer[stage]['warm'])}, {name}", verdict]


def _detail_row(title: str, who: str, outcome: dict[str, Any]) -> list[str]:
    if "fit" not in outcome:
        return [title, who, "", outcome["failure"]]
    quality = ", ".join(
        f"{key} {value:.7g}" if abs(value) > 100 else f"{key} {value:.4g}"
        for key, value in outcome["quality"].items()
    )
    return [title, who, _seconds(outcome["fit"]["warm"]), quality]


def render(results: dict[str, Any]) -> str:
    """Returns the measured part of docs/benchmarks.md."""
    done = [result for result in results.values() if "fit" in result["contestants"][OURS]]
    fits = [
        [*_speed_row(r, "fit"), r["target"], f"{r['contestants'][OURS]['peak_bytes'] / 1e9:.1f} GB"]
        for r in done
    ]
    predictions = [_speed_row(r, "predict") for r in done if r["contestants"][OURS]["predict"]]
    details = [
        _detail_row("" if i else result["title"], who, outcome)
        for result in results.values()
        for i, (who, outcome) in enumerate(result["contestants"].items())
    ]
    columns = "Job|Warm|First call|Fastest peer|Ratio"
    return "\n".join(
        [
            *(
                f"Measured on {machine}.\n"
                for machine in sorted({r["machine"] for r in results.values()})
            ),
            "## Fit\n",
            _table(f"{columns}|Must / aim|Peak memory", fits),
            "## Predict\n",
            _table(columns, predictions),
            "## Every contestant's answer\n",
            _table("Job|Contestant|Warm fit|Quality", details),
        ]
    )
