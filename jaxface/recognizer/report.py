"""An evaluation as one self-contained HTML page."""

import base64
import io
from collections.abc import Iterable
from html import escape

import numpy as np
from PIL import Image

from jaxface.io import images
from jaxface.recognizer import Evaluation

_MOST_MISTAKES = 300
_MOST_PEOPLE_IN_MATRIX = 150
RATES = {
    "accuracy": "Best match is right, on known people",
    "named_rightly": "Known people named rightly",
    "named_wrongly": "Known people named wrongly",
    "false_reject_rate": "Known people answered unknown",
    "false_accept_rate": "Strangers given a name",
}
_STYLE = """
body { font: 15px system-ui, sans-serif; margin: 2rem; color: #1c2430; background: white }
table { border-collapse: collapse }
th, td { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #dde2e8 }
th { font-weight: 500 } tr > :first-child { text-align: left }
.scroll { overflow: auto; max-height: 90vh; width: fit-content; max-width: 100% }
.matrix th, .matrix td { padding: 0 .15em; min-width: 1.7em; height: 2em; text-align: center;
  border: 1px solid #eef1f4; white-space: nowrap }
.matrix th { position: sticky; left: 0; top: 0; background: white }
.matrix thead th { vertical-align: bottom; z-index: 1 }
.matrix thead span { writing-mode: vertical-rl; padding: .3em 0 }
.large { font-size: 9px } .large th, .large td { min-width: 1.1em; height: 1.3em }
.mistakes { display: flex; flex-wrap: wrap; gap: 1rem }
figure { margin: 0; width: 200px; font-size: 13px; overflow-wrap: anywhere }
img { width: 96px; margin-right: 4px } small { color: #5b6675 }
"""


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def _row(heading: str, cells: Iterable[str]) -> str:
    return f"<tr><th>{escape(heading)}</th>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"


def _picture(pixels: np.ndarray) -> str:
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return f'<img alt="" src="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}">'


def _matrix(counts: np.ndarray, names: tuple[str, ...]) -> str:
    errors = counts.sum(axis=0) + counts.sum(axis=1) - 2 * np.diag(counts)
    shown = np.sort(np.argsort(-errors, kind="stable")[:_MOST_PEOPLE_IN_MATRIX])

    def cell(true: int, best: int) -> str:
        if not (count := counts[true, best]):
            return "<td></td>"
        colour = "70 140 220" if true == best else "235 90 70"
        strength = 0.25 + 0.55 * count / counts[true].sum()
        tip = escape(f"{names[true]} taken for {names[best]}")
        return f'<td title="{tip}" style="background: rgb({colour} / {strength:.2f})">{count}</td>'

    head = "".join(f"<th><span>{escape(names[i])}</span></th>" for i in shown)
    body = "".join(
        f"<tr><th>{escape(names[i])}</th>{''.join(cell(i, j) for j in shown)}</tr>" for i in shown
    )
    cut = f" These are the {len(shown)} people with the most errors." * (len(shown) < len(names))
    return (
        f"<p>Rows are the true people, and columns the best matches.{cut}</p><div class=scroll>"
        f'<table class="matrix{" large" * (len(shown) > 30)}">'
        f"<thead><tr><th></th>{head}</tr></thead>{body}</table></div>"
    )


def _mistakes(evaluation: Evaluation) -> str:
    model, data, matches = evaluation.recognizer, evaluation.data, evaluation.matches
    rows, labels, figures = evaluation.mistakes, data.labels, []
    for row in rows[:_MOST_MISTAKES]:
        pictures = ""
        if (shape := model.photo_shape) is not None:
            enrolled = model.gallery[np.argmax(model.gallery_labels == evaluation.best[row])]
            pictures = _picture(images.as_images(data.x[row : row + 1], shape)[0]) + _picture(
                enrolled
            )
        who = escape(labels[row]) + " (a stranger)" * bool(evaluation.truth[row] < 0)
        answer = "" if evaluation.named[row] else ", answered unknown"
        figures.append(
            f"<figure>{pictures}<figcaption>{who} "
            f"taken for <b>{escape(matches.best_match[row])}</b><br>"
            f"<small>confidence {matches.confidence[row]:.2f}{answer}<br>"
            f"{escape(data.sources[row])}</small></figcaption></figure>"
        )
    cut = f" The {len(figures)} most confident are shown." * (len(figures) < len(rows))
    beside = " Each photo is beside the person it was taken for." * bool(
        figures and model.photo_shape
    )
    return f"<p>{len(rows)} in all.{cut}{beside}</p><div class=mistakes>{''.join(figures)}</div>"


def render(evaluation: Evaluation) -> str:
    """Returns the page. It holds faces and names, so share it as carefully as the photos."""
    summary = evaluation.summary()
    rates = "".join(_row(text, [percent(summary[key])]) for key, text in RATES.items())
    people = "".join(
        _row(p["name"], [str(p["photos"]), percent(p["precision"]), percent(p["recall"])])
        for p in summary["people"]
    )
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>jaxface evaluation</title><style>{_STYLE}</style>
<h1>Evaluation</h1>
<p>{summary["known_photos"]} photos of known people,
and {summary["stranger_photos"]} of strangers.</p>
<table>{rates}</table>
<h2>Confusion matrix</h2>{_matrix(evaluation.confusion, evaluation.recognizer.names)}
<h2>Mistakes</h2>{_mistakes(evaluation)}
<h2>People</h2><table>{_row("Name", ["Photos", "Precision", "Recall"])}{people}</table>
</html>
"""
