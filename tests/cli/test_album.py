"""The commands on uncropped colour photos, made from ORL's faces."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jaxface import io
from jaxface.recognizer import lettering
from tests.portraits import scene

ANN, BO, CY = 0, 40, 170  # the first of each one's ten photos


@pytest.fixture
def photo(networks, orl, jaxface):
    def save(path, *faces):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        places = [(90, 30, 100), (10, 80, 70)][: len(faces)]
        scene(orl.x[list(faces)], places).save(path)

    return save


def files(folder):
    return sorted(str(p.relative_to(folder)) for p in Path(folder).glob("*/[!.]*"))


def test_training_and_naming(jaxface, photo):
    photo("photos/Ann/1.jpg", ANN), photo("photos/Ann/with Bo.jpg", BO + 1, ANN + 2)
    photo("photos/Ann/wall.jpg"), photo("photos/Zoë/1.jpg"), Path("photos/nobody").mkdir()
    assert "a face of 'Zoë'" in jaxface("train", "photos", "--model=m", status=1)
    photo("photos/Zoë/2.jpg", BO)
    printed = jaxface("train", "photos", "--model=m")
    assert printed.startswith("Known people are named rightly in 100.0%") and "network" in printed
    assert (
        "no face in photos/Ann/wall.jpg" in jaxface.notes
        and "nobody holds no photos" in jaxface.notes
    )

    photo("new/a/1.png", CY, ANN + 6), photo("new/b/1.png"), photo("drawn/1.png", CY)
    theirs = Path("drawn/1.png").read_bytes()
    for _ in range(2):
        answers = json.loads(
            jaxface("predict", "new", "--model=m", "--format=json", "--output_dir=drawn")
        )
    assert [answer["label"] for answer in answers] == [None, "Ann", None]
    np.testing.assert_allclose(answers[1]["box"], [10, 80, 80, 165], atol=18)
    assert answers[2]["best_match"] is answers[2]["box"] is None and answers[2]["note"] == "no face"
    assert sorted(path.name for path in Path("drawn").iterdir()) == [
        "1 (2).png",
        "1 (3).png",
        "1.png",
    ]
    assert Path("drawn/1.png").read_bytes() == theirs
    with Image.open("drawn/1 (2).png") as named, Image.open("drawn/1 (3).png") as bare:
        assert [
            (np.asarray(image) == (11, 122, 62)).all(axis=2).any() for image in (named, bare)
        ] == [True, False]
    assert "unknown" not in jaxface("predict", "new/a", "--model=m", "--false-accept-rate=1")

    for _ in range(2):
        jaxface("predict", "new/b", "--model=m", "--output_dir=new/b/named")
    assert len(list(Path("new/b/named").iterdir())) == 1

    printed = jaxface("enroll", "new/a", "--name=Cy", "--model=m")
    assert "Added 1 photo of Cy, who is new" in printed
    assert "Already had new/a/1.png" in jaxface("enroll", "new/a", "--name=Cy", "--model=m")
    summary = json.loads(
        jaxface("evaluate", "photos", "--model=m", "--format=json", "--output_dir=out")
    )
    assert (summary["training_photos"], summary["photos_with_no_face"]) == (3, 2)


def test_a_flat_folder_its_embeddings_and_comparing(jaxface, photo):
    photo("flat/Ann Lee.jpg", ANN), photo("flat/Bo.png", BO), photo("both/x/1.jpg", CY, ANN + 2)
    jaxface("train", "flat", "--model=m")
    people = json.loads(jaxface("info", "--model=m", "--format=json"))["people"]
    assert people == [{"name": "Ann Lee", "photos": 1}, {"name": "Bo", "photos": 1}]
    jaxface("embed", "both", "--output=e.npz")
    assert io.read("e.npz").labels.tolist() == ["x"]
    jaxface("embed", "both/x", "--output=e.npz")
    assert io.read("e.npz", labelled=False).x.shape == (2, 128)
    assert "does not hold embeddings" in jaxface("embed", "flat", "--output=m", status=1)

    same, different = (
        json.loads(jaxface("compare", name, "both/x/1.jpg", "--format=json"))
        for name in ("flat/Ann Lee.jpg", "flat/Bo.png")
    )
    assert same["same"] and not different["same"] and same["boxes"][1][0] < 40
    assert same["stranger_rate"] < 1e-3 < different["stranger_rate"]
    photo("Ann/beach.jpg", ANN), photo("Ann/party.jpg", ANN + 2)
    assert "show one person" in jaxface("enroll", "Ann", "--model=m", status=1)
    photo("couple/Cy/1.jpg", CY, 250), photo("couple/Di/1.jpg", CY, 250)
    assert "which face is whose" in jaxface("train", "couple", "--model=n", status=1)
    photo("wall.jpg")
    assert "no face in wall.jpg" in jaxface("compare", "wall.jpg", "flat/Bo.png", status=1)


def test_sorting_a_pile_then_training_on_it(jaxface, photo):
    (
        photo("pile/a/1.jpg", ANN),
        photo("pile/b/1.jpg", ANN + 2),
        photo("pile/pair.jpg", BO, CY),
        photo("pile/wall.jpg"),
    )
    before = {path: path.read_bytes() for path in Path("pile").rglob("*.jpg")}
    assert "4 new copies" in jaxface("sort", "pile", "--output_dir=pile/sorted")
    assert files("pile/sorted") == [
        "person_001/1 (2).jpg",
        "person_001/1.jpg",
        "person_002/pair.jpg",
        "person_003/pair.jpg",
    ]
    assert "wall.jpg" in jaxface.notes and before == {path: path.read_bytes() for path in before}
    for number, name in enumerate(["Ann", "Bo", "Cy"], start=1):
        shutil.move(f"pile/sorted/person_00{number}", f"pile/sorted/{name}")
    jaxface("train", "pile/sorted", "--model=m")
    photo("pile/later.jpg", CY + 1)
    assert "1 new copy" in jaxface("sort", "pile", "--output_dir=pile/sorted")
    assert files("pile/sorted")[-2:] == ["Cy/later.jpg", "Cy/pair.jpg"]

    jaxface("rename", "Cy", "../Cy", "--model=m")
    jaxface("sort", "pile/later.jpg", "--output_dir=named", "--model=m")
    assert files("named") == ["%2E.%2FCy/later.jpg"] and io.read("named").names == ("../Cy",)
    shutil.rmtree("pile/sorted/Bo")
    assert "0 new copies" in jaxface("sort", "pile", "--output_dir=pile/sorted")
    shutil.rmtree("named/%2E.%2FCy"), photo("named/moved by hand/it.jpg", CY + 1)
    assert "0 new copies" in jaxface("sort", "pile/later.jpg", "--output_dir=named")
    assert [path.name for path in Path("named").glob("[!.]*")] == ["moved by hand"]


def test_names_in_other_scripts_are_drawn_as_letters():
    """A letter that a font lacks is drawn as a box, so two such names would look the same."""
    drawn = [
        name for name in ("Аня", "Оля", "דוד", "רון", "山田", "佐藤") if lettering.can_draw(name)
    ]
    assert len(drawn) >= 4 and not lettering.can_draw("\U0010fffe")
    assert len({lettering.strip(name, 20, "black").tobytes() for name in drawn}) == len(drawn)
