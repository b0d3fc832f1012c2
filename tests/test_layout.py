"""Imports run one way, and pure modules never import the host's machinery."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest

import jaxface

ROOT = Path(jaxface.__file__).parent
# A package or module may import those on earlier lines, and not the others on its own.
LAYERS = [
    ["_math", "status"],
    ["_host", "kernels"],
    ["svm", "softmax", "pca", "metrics", "compilation_cache"],
    ["io", "features", "model_selection"],
    ["faces", "plots", "estimators"],
    ["recognizer"],
    ["launch"],
    ["cli"],
    ["__main__", "__init__"],
]
SVM_LAYERS = [
    ["dual"],
    ["families"],
    ["pairs", "margins"],
    ["model", "votes"],
    ["_backend", "calibration"],
    ["checks", "prediction", "conversion"],
    ["solving"],
    ["fitting"],
    ["regression"],
    ["__init__"],
]
PURE = ["_math", "kernels", "status", "svm.dual", "svm.families", "svm.pairs", "svm.margins",
        "svm.votes", "svm.model", "svm.calibration", "faces.layers", "faces.boxes",
        "faces.alignment", "faces.yunet", "faces.sface", "softmax.objective", "softmax.descent",
        "softmax.full_batch", "softmax.precondition", "softmax.blocks", "softmax.own_rows",
        "softmax.gram", "softmax.space", "softmax.head_start", "pca.spectral", "pca.subspace",
        "pca.traced"]  # fmt: skip


def imports():
    """Yields (module, what it imports) within the package, as dotted names without its own."""
    for path in ROOT.rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            for name in names:
                if name.startswith("jaxface.") and name != "jaxface.__version__":
                    yield module, name.removeprefix("jaxface.")


@pytest.mark.parametrize(("prefix", "layers"), [("", LAYERS), ("svm.", SVM_LAYERS)])
def test_imports_run_one_way(prefix, layers):
    level = {name: number for number, layer in enumerate(layers) for name in layer}
    inside = [pair for pair in imports() if all(name.startswith(prefix) for name in pair)]
    parts = {tuple(name.removeprefix(prefix).split(".")[0] for name in pair) for pair in inside}
    assert len(parts) > 20
    assert not {(user, used) for user, used in parts if user != used and level[used] >= level[user]}


def test_pure_modules_import_no_host_machinery():
    pure = [pair for pair in imports() if any(f"{pair[0]}.".startswith(f"{p}.") for p in PURE)]
    assert len(pure) > 20
    assert not [pair for pair in pure if {"_host", "_backend"} & set(pair[1].split("."))]


@pytest.mark.parametrize("name", ["svm", "softmax", "pca", "faces", "io", "recognizer"])
def test_public_functions_have_signatures_that_jit_can_read(name):
    """A signature evaluates the annotations, so one that only mypy can resolve raises."""
    functions = inspect.getmembers(importlib.import_module(f"jaxface.{name}"), inspect.isfunction)
    assert [inspect.signature(function) for _, function in functions]
