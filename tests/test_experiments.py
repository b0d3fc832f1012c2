"""Each experiment, at a small size, from its flag file."""

import concurrent.futures
import json
import os
import socket

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file, load_digits
from sklearn.svm import SVC

from experiments.benchmarks import page, svms
from jaxface import softmax
from jaxface.io import named
from tests.helpers import blobs, idx_bytes, libsvm_objectives, run_python
from tests.portraits import scene


@pytest.fixture
def run(tmp_path):
    def run(name, *flags, flagfile=None):
        out = tmp_path / "out"
        flags = (f"--flagfile=experiments/{flagfile or name}.flags", *flags, "--seed=1")
        run_python("-m", f"experiments.{name}", *flags, f"--output_dir={out}")
        assert "--seed=1\n" in (out / "flags.txt").read_text() and list(out.glob("*.png"))
        return json.loads((out / "results.json").read_text())

    return run


def test_faces(run, tmp_path):
    results = run(
        "faces", "--train_photos=5", "--components=32,0.9", "--repeats=2", "--classifier=ovo"
    )
    assert all(row["converged"] and row["mean"] > 88 for row in results["accuracy"])
    assert len((tmp_path / "out/labels.csv").read_text().splitlines()) == 1 + 2 * 200


def test_pca_methods(run):
    results = run("pca_methods", "--shapes=60x40", "--components=5", "--repeats=1")["methods"]
    assert len(results) == 4 and all(row["variance_error"] < 1e-4 for row in results)


def test_mnist_softmax_in_two_processes(tmp_path):
    digits = load_digits()
    for name in named.MNIST_CHECKSUMS:
        values = 15 * digits.images if "images" in name else digits.target
        (tmp_path / name).write_bytes(
            idx_bytes(values[name.startswith("train") :: 2].astype(np.uint8))
        )
    results = run_in_two_processes(
        tmp_path, "mnist_softmax", f"--data_dir={tmp_path}", "--steps=20"
    )
    assert all(results[fit]["accuracy"]["test"] > 0.88 for fit in ("ufldl", "default"))
    whole = softmax.fit(15 * digits.data[1::2] / 255, digits.target[1::2])
    assert results["default"]["losses"][-1] == pytest.approx(float(whole.info.objective), rel=1e-4)


def test_svm_on_file(run, tmp_path):
    x, y, _ = blobs([30, 30], spread=3)
    for name, part in {"svmguide1": slice(40), "svmguide1.t": slice(40, None)}.items():
        dump_svmlight_file(x[part], y[part], str(tmp_path / name), zero_based=False)
    assert run("svm_on_file", f"--data_dir={tmp_path}", flagfile="svm_svmguide1")["accuracy"] == 1


def test_few_shot(run):
    results = run("few_shot", "--steps=40", "--episodes=4", "--test_episodes=100")
    assert results["trained"]["accuracy"] > results["untrained"]["accuracy"]


def test_gradient_tuning(run):
    losses = run("gradient_tuning", "--steps=5", "--folds=2", "--train_photos=2")["losses"]
    assert losses[-1] < losses[0]


def test_benchmarks_judge_objectives_rightly():
    x, y, _ = blobs([12, 9, 15])
    peer = SVC(kernel="linear").fit(x, y)
    expected = libsvm_objectives(peer, peer.support_vectors_ @ peer.support_vectors_.T).sum()
    assert svms.dual_objective(x, y, peer.support_, peer.dual_coef_, "linear") == pytest.approx(
        expected
    )


@pytest.mark.parametrize(("objective", "verdict"), [(5.0, "| 4x |"), (5.1, "void")])
def test_benchmark_page_voids_a_worse_answer(objective, verdict):
    def outcome(seconds, objective):
        times = {"warm": seconds, "first": 1.0}
        return {
            "fit": times,
            "predict": None,
            "peak_bytes": 1e9,
            "device": None,
            "quality": {"objective": objective},
        }

    contestants = {
        "jaxface": outcome(0.5, objective),
        "slow": outcome(9, 5.0),
        "fast": outcome(2, 5.0),
    }
    assert verdict in page.render({"a": {"title": "A", "machine": "", "contestants": contestants}})


def test_lfw_in_two_processes(networks, orl, tmp_path):
    for i in (0, 2, 6, 40, 41, 42, 170, 171, 172, 250, 310):
        (folder := tmp_path / ("people" if i < 200 else "strangers") / f"s{i // 10}").mkdir(
            parents=True, exist_ok=True
        )
        scene([orl.x[i]], [(75, 64, 100)], (250, 250)).save(folder / f"{i}.jpg")
    folders = [f"--{name}={tmp_path / name}" for name in ("people", "strangers")]
    results = run_in_two_processes(
        tmp_path, "lfw", *folders, "--albums=3x2", "--repeats=1", "--features=network,patches"
    )
    assert results["network"]["albums"]["3x2"] == {
        "accuracy": 1,
        "named_rightly": 1,
        "false_accept_rate": 0,
    }
    assert results["patches"]["verification_accuracy"] > 0.6 and results["environment"]["devices"]


def test_a_run_from_saved_flags_spares_the_earlier_run(tmp_path, monkeypatch):
    (tmp_path / "trial.py").write_text("""
from absl import flags
from jaxface import launch
KINDS = flags.DEFINE_multi_string("kind", ["a"], "")
launch.main(lambda run: {"kinds": KINDS.value})
""")
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    monkeypatch.chdir(tmp_path)
    run_python("trial.py", "--kind=b", "--kind=c")
    run_python("trial.py", "--flagfile=results/trial/flags.txt", "--kind=d")
    saved = [
        json.loads(path.read_text())["kinds"] for path in sorted(tmp_path.glob("results/*/*.json"))
    ]
    assert saved == [["b", "c"], ["d"]]


def run_in_two_processes(tmp_path, name, *flags):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags += ("--distributed", "--num_processes=2", f"--output_dir={tmp_path / 'out'}")
    flags += (f"--coordinator={address}", f"--coordinator_bind_address={address}")

    def process(number):
        run_python(
            "-m", f"experiments.{name}", *flags, f"--process_id={number}", JAX_PLATFORMS="cpu"
        )

    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(process, range(2)))
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert results["environment"]["processes"] == 2
    return results
