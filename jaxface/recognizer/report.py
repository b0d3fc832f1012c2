"""An evaluation as one self-contained HTML page."""

import base64
import io
from collections.abc import Iterable
from html import escape
from pathlib import Path

import numpy as np
from PIL import Image

from jaxface import plots
from jaxface.io import decoding, writing
from jaxface.io.dataset import PathLike, as_path
from jaxface.recognizer.evaluation import RATES, Evaluation, percent

_MOST_PHOTOS = 150  # in each gallery
_MOST_PEOPLE_IN_MATRIX = 150
_THUMBNAIL = 96
_RIGHT, _WRONG, _UNKNOWN = "70 140 220", "235 90 70", "240 185 60"
_TITLE = "<title>jaxface evaluation</title>"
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
.photos { display: flex; flex-wrap: wrap; gap: 1rem }
figure { margin: 0; width: 200px; font-size: 13px; overflow-wrap: anywhere }
figure img { width: 96px; margin-right: 4px } img { max-width: 100% } small { color: #5b6675 }
.warning { background: #fff4d6; padding: .6rem; width: fit-content }
"""


def _row(heading: str, cells: Iterable[str]) -> str:
    return f"<tr><th>{escape(heading)}</th>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"


def _image(content: bytes, kind: str, description: str = "") -> str:
    encoded = base64.b64encode(content).decode()
    return f'<img alt="{description}" src="data:image/{kind};base64,{encoded}">'


def _thumbnail(picture: decoding.Picture, box: list[int] | None) -> str:
    with decoding.quiet_pillow():
        image, scale = decoding.decode(picture, 8 * _THUMBNAIL)
    if box is not None:
        image = image.crop(tuple(np.round(np.multiply(box, scale)).tolist()))
    image.thumbnail((_THUMBNAIL, 2 * _THUMBNAIL), Image.Resampling.BICUBIC)
    image.save(file := io.BytesIO(), "JPEG", quality=90)
    return _image(file.getvalue(), "jpeg")


def _matrix(counts: np.ndarray, names: tuple[str, ...]) -> str:
    errors = (counts.sum(axis=0) + counts.sum(axis=1) - 2 * np.diag(counts))[:-1]
    last = len(names)
    shown = [*np.sort(np.argsort(-errors, kind="stable")[:_MOST_PEOPLE_IN_MATRIX]), last]
    people = [escape(name) for name in names]
    rows, columns = [*people, "<i>(strangers)</i>"], [*people, "<i>(unknown)</i>"]

    def cell(true: int, answer: int) -> str:
        if not (count := counts[true, answer]):
            return "<td></td>"
        colour = _RIGHT if true == answer else _UNKNOWN if answer == last else _WRONG
        strength = 0.25 + 0.55 * count / counts[true].sum()
        tip = f"{[*people, 'Strangers'][true]}, answered {[*people, 'unknown'][answer]}"
        return f'<td title="{tip}" style="background: rgb({colour} / {strength:.2f})">{count}</td>'

    head = "".join(f"<th><span>{columns[i]}</span></th>" for i in shown)
    body = "".join(
        f"<tr><th>{rows[i]}</th>{''.join(cell(i, j) for j in shown)}</tr>" for i in shown
    )
    cut = f" It shows the {len(shown) - 1} people with the most errors." * (len(shown) <= last)
    return (
        "<p>Rows are the true people, and columns are the answers. Blue is right, red is somebody "
        f"else's name, and yellow is a known person who was answered unknown.{cut}</p>"
        f'<div class=scroll><table class="matrix{" large" * (len(shown) > 30)}">'
        f"<thead><tr><th></th>{head}</tr></thead>{body}</table></div>"
    )


def _portrait(evaluation: Evaluation, person: int) -> str:
    """Returns an enrolled crop of a known person, or else their best-matched test photo."""
    model, matches = evaluation.recognizer, evaluation.matches
    if model.photo_shape is not None:
        return _thumbnail(model.gallery[np.argmax(model.gallery_labels == person)], None)
    rows = np.flatnonzero((evaluation.truth == person) & (evaluation.best == person))
    if not len(rows):
        return ""
    row = rows[np.argmax(matches.score[rows])]
    return _thumbnail(evaluation.data.x[row], matches.box[row])


def _gallery(evaluation: Evaluation, rows: np.ndarray, explanation: str) -> str:
    data, matches, labels, figures = evaluation.data, evaluation.matches, evaluation.data.labels, []
    for row in rows[:_MOST_PHOTOS]:
        pictures, best = "", escape(matches.best_match[row] or "")
        if data.x.ndim != 2:
            pictures = _thumbnail(data.x[row], matches.box[row])
            pictures += _portrait(evaluation, evaluation.best[row]) if evaluation.named[row] else ""
        who = escape(labels[row]) + " (a stranger)" * bool(evaluation.truth[row] < 0)
        answer = f"taken for <b>{best}</b>" if evaluation.named[row] else f"closest to {best}"
        confidence = f"confidence {matches.confidence[row]:.2f}<br>"
        figures.append(
            f"<figure>{pictures}<figcaption>{who}: {matches.note[row] or answer}<br><small>"
            f"{'' if np.isnan(matches.confidence[row]) else confidence}"
            f"{escape(Path(data.sources[row]).name)}</small></figcaption></figure>"
        )
    cut = f" The first {len(figures)} are shown." * (len(figures) < len(rows))
    summary = f"{len(rows)} in all. {explanation}{cut}" if figures else "None."
    return f"<p>{summary}</p><div class=photos>{''.join(figures)}</div>"


def _curve(evaluation: Evaluation, summary: dict) -> str:
    false_accepts, named = evaluation.naming_curve()
    if not len(named):
        return "<p>This plot needs photos of both known people and strangers.</p>"
    setting = summary["false_accept_rate"], summary["named_rightly"]
    figure = plots.naming({"At each threshold": (false_accepts, named)}, setting)
    figure.savefig(file := io.BytesIO(), format="png", dpi=100)
    return _image(file.getvalue(), "png", "Known people named rightly, against strangers named")


def render(evaluation: Evaluation) -> str:
    """Returns the page. It holds faces and names, so share it as carefully as the photos."""
    summary = evaluation.summary()
    rates = "".join(_row(text, [percent(summary[key])]) for key, text in RATES.items())
    people = "".join(
        _row(p["name"], [str(p["photos"]), percent(p["precision"]), percent(p["recall"])])
        for p in summary["people"]
    )
    warning = f"<p class=warning>{evaluation.caveat}</p>" if evaluation.caveat else ""
    beside = "Each is beside the person it was taken for, where there is a photo of them."
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
{_TITLE}<style>{_STYLE}</style>
<h1>Evaluation</h1>
<p>{summary["known_photos"]} photos of known people,
and {summary["stranger_photos"]} of strangers.</p>{warning}
<table>{rates}</table>
<h2>Naming against false accepts</h2>{_curve(evaluation, summary)}
<h2>Taken for someone else</h2>{_gallery(evaluation, evaluation.mistakes, beside)}
<h2>Known people answered unknown</h2>
{_gallery(evaluation, evaluation.misses, "The closest come first.")}
<h2>Confusion matrix</h2>{_matrix(evaluation.answers, evaluation.recognizer.names)}
<h2>People</h2><p>These figures count the best match, even where the answer was unknown.</p>
<table>{_row("Name", ["Photos", "Precision", "Recall"])}{people}</table>
</html>
"""


def save(evaluation: Evaluation, output_dir: PathLike) -> Path:
    """Writes report.html, which its owner alone can read. It replaces only an earlier report."""
    page = as_path(output_dir) / "report.html"
    if writing.target_of(page).exists() and _TITLE.encode() not in page.read_bytes()[:1000]:
        raise ValueError(f"{page} exists and is not a jaxface report; choose another --output_dir")
    with writing.replacing(page) as file:
        file.write(render(evaluation).encode(errors="backslashreplace"))
    return page
