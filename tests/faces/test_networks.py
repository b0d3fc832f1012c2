"""The pretrained networks, and where they come from."""

import hashlib
import http.server
import re
import threading

import jax
import numpy as np
import onnx
import pytest
from matplotlib import cbook
from PIL import Image

from jaxface import faces, io
from jaxface.faces import boxes, yunet
from jaxface.faces import networks as sources
from tests.helpers import run_python
from tests.portraits import scene

PORTRAIT = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)


def onnx_runtime(file, image):
    model = onnx.load(sources.path_of(file))
    del model.graph.input[1:]
    for value in (model.graph.input[0], *model.graph.output):
        value.type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    session = pytest.importorskip("onnxruntime").InferenceSession(model.SerializeToString())
    return session.run(
        None, {model.graph.input[0].name: np.float32(image).transpose(2, 0, 1)[None]}
    )


def test_both_networks_give_onnx_runtimes_answers_and_compose(networks):
    def first_face(image):
        found = faces.detect(networks.detector, image, most_faces=2)
        crop = faces.align(image, found.landmarks[0])
        return faces.embed(networks.embedder, crop), (
            found,
            crop,
            yunet.candidates(networks.detector, image),
        )

    def with_slope(image):
        embedding, pull_back, rest = jax.vjp(first_face, image, has_aux=True)
        return embedding, pull_back(np.eye(128, dtype=np.float32)[0])[0], *rest

    image = np.float32(io.read_image(PORTRAIT, (128, 96), colour=True))
    change = np.float32(0.3 * np.sin(np.arange(96) / 5))[:, None]
    results = jax.jit(jax.vmap(with_slope))(np.stack([image, image + change, image - change]))
    embedding, slope, found, crop, guesses = jax.tree.map(lambda leaf: np.asarray(leaf)[0], results)
    assert found.scores[0] > 0.8 and found.scores[1] == 0

    expected = onnx_runtime(sources.FILES[1], crop)[0][0]
    np.testing.assert_allclose(embedding, expected / np.linalg.norm(expected), atol=1e-4)
    outputs = onnx_runtime(sources.FILES[0], image[..., ::-1])
    kind, presence, box, marks = (np.hstack(outputs[i : i + 3])[0] for i in (0, 3, 6, 9))
    cells = np.array(
        [(x, y, s) for s in (8, 16, 32) for y in range(128 // s) for x in range(96 // s)]
    )
    np.testing.assert_allclose(guesses.scores, np.sqrt(kind * presence)[:, 0], atol=1e-3)
    corner = (cells[:, :2] + box[:, :2] - np.exp(box[:, 2:]) / 2) * cells[:, 2:]
    np.testing.assert_allclose(guesses.boxes[:, :2], corner, atol=1e-2)
    np.testing.assert_allclose(
        guesses.landmarks[:, 4], (cells[:, :2] + marks[:, 8:]) * cells[:, 2:], atol=1e-2
    )
    difference = (results[0][1, 0] - results[0][2, 0]) / 2
    np.testing.assert_allclose(np.sum(slope * change), difference, rtol=0.1)


def test_they_lower_for_accelerators_at_full_precision(networks):
    def embeddings(networks, image):
        landmarks = faces.detect(networks.detector, image).landmarks
        return jax.vmap(lambda marks: faces.embed(networks.embedder, faces.align(image, marks)))(
            landmarks
        )

    traced = jax.jit(embeddings).trace(networks, np.zeros((50, 70, 3), np.uint8))
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert products and all("HIGHEST" in line for line in products) and "f64" not in text


def test_faces_of_every_size_are_found(networks, orl, tmp_path):
    places = [(80 + 190 * i, 60 + 40 * i, 46) for i in range(4)] + [(1200, 500, 500)]
    scene(orl.x[:50:10], places, (2000, 1200)).save(tmp_path / "class.jpg")
    tight = Image.fromarray(orl.x[0]).resize((460, 560))
    found = faces.find([tmp_path / "class.jpg", np.zeros((300, 200)), orl.x[0], np.asarray(tight)])
    assert found.photo.tolist() == [0, 0, 0, 0, 0, 2, 3]
    wanted = np.array([(x, y, x + width, y + 1.22 * width) for x, y, width in places])
    assert (boxes.overlaps(wanted, found.boxes[:5]).max(axis=1) > 0.5).all()
    assert found.boxes[0, 0] > 1100  # The most prominent comes first.
    assert (
        found.embeddings[5] @ found.embeddings[6]
        > 0.8
        > 0.5
        > found.embeddings[5] @ found.embeddings[0]
    )


def test_boxes_are_in_the_upright_photo(networks, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    with Image.open(PORTRAIT) as portrait:
        large = portrait.resize((1024, 1200))
    large.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "sideways.jpg", exif=exif)
    found = faces.find([PORTRAIT, tmp_path / "sideways.jpg"])
    assert boxes.overlaps(2 * found.boxes[:1], found.boxes[1:]).item() > 0.9


def test_missing_and_wrong_files_get_one_message(tmp_path):
    with pytest.raises(
        FileNotFoundError, match=rf"put face_detection.* and face_recog.* in {tmp_path}"
    ):
        faces.load_networks(tmp_path)
    (tmp_path / sources.FILES[0].name).write_text("not a network")
    with pytest.raises(ValueError, match="wrong checksum"):
        faces.load_networks(tmp_path)


def test_they_are_downloaded_once_and_checked(networks, tmp_path):
    contents = {file.name: sources.path_of(file).read_bytes() for file in sources.FILES}
    faults, downloads = iter([b"!"]), []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = contents.get(self.path.rpartition("/")[2], b"")
            self.send_response(200 if content else 404)
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            return content

        def do_GET(self):
            if content := self.do_HEAD():
                downloads.append(self.path)
                self.wfile.write(content[:-1] + next(faults, content[-1:]))

    script = """
import huggingface_hub.constants
from jaxface.faces import networks
def attempt(offline):
    huggingface_hub.constants.HF_HUB_OFFLINE = offline
    networks._load.cache_clear()
    try:
        print(len(networks.load_networks()))
    except (ValueError, OSError) as error:
        print(error)
attempt(True), attempt(False), attempt(False), attempt(False)
"""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hub"),
            "HF_HUB_ETAG_TIMEOUT": "10",  # An inherited one can be too long for a socket.
            "XDG_CACHE_HOME": str(tmp_path),
            "JAXFACE_MODEL_DIR": "",
            "no_proxy": "127.0.0.1",
        }
        offline, damaged, first, second = run_python("-c", script, **environment).splitlines()
        server.shutdown()
    assert "set JAXFACE_MODEL_DIR" in offline and "wrong checksum" in damaged
    assert (first, second, len(downloads)) == ("2", "2", 3)
