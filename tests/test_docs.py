"""The examples in the README and the docs."""

import re
import shlex
from pathlib import Path

import pytest
from PIL import Image

from jaxface import cli
from tests.portraits import scene

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


@pytest.fixture
def folder_of_faces(orl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxface.compilation_cache.enable", lambda: None)
    train, test = orl.take(orl.y < 10).split(5)
    parts = {"photos": train, "held_out": test, "more": orl.take([100, 101])}
    for name, part in parts.items():
        for source, photo in zip(part.sources, part.x, strict=True):
            (path := Path(name, source)).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(photo).save(path)
    Image.fromarray(orl.x[9]).save("who.jpg")


@pytest.fixture
def ordinary_photos(networks, orl, folder_of_faces):
    Path("pile").mkdir()
    for folder in (".", "pile"):
        scene([orl.x[0]], [(90, 30, 100)]).save(f"{folder}/ann.jpg")
        scene(orl.x[[40, 2]], [(90, 30, 100), (10, 80, 70)]).save(f"{folder}/party.jpg")


@pytest.mark.parametrize("name", [name for name in sorted(PAGES) if "```python" in PAGES[name]])
def test_python_examples(name, folder_of_faces, request):
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGES[name], re.DOTALL))
    if "party.jpg" in code:
        request.getfixturevalue("ordinary_photos")
    exec(code, {})


@pytest.mark.parametrize("with_networks", [False, True])
def test_commands(with_networks, folder_of_faces, request):
    if with_networks:
        request.getfixturevalue("ordinary_photos")
    commands = re.findall(r"^jaxface (.*)", PAGES["commands.md"], re.MULTILINE)
    commands = [c for c in commands if c.startswith(("compare", "sort", "embed")) == with_networks]
    assert len(commands) >= 3
    for command in commands:
        assert cli.main(shlex.split(command, comments=True)) == 0, command


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
