"""The text models of LIBSVM's `svm-train` and `svm-predict`."""

from typing import Any

import numpy as np

from jaxface.io import arrays, writing
from jaxface.io.dataset import PathLike

_KERNELS = {
    "linear": "Linear",
    "polynomial": "Polynomial",
    "rbf": "RBF",
    "sigmoid": "Sigmoid",
    "precomputed": "Precomputed",
}
_MOST_VALUES = 2**30


def read_libsvm_model(path: PathLike, features: int | None = None) -> Any:
    """Returns a model that `svm-train` wrote as an `svm.Model`, `Regressor` or `OneClass`.

    The file leaves out features that are zero in every support vector. Give `features` if the last
    ones may be; with a precomputed kernel, it is the number of training rows.
    """
    from jaxface.svm import conversion

    with arrays.opened(path, "LIBSVM model") as file:
        header = {}
        while (words := file.readline().decode().split()) != ["SV"]:
            if not words:
                raise ValueError("it has no SV line")
            header[words[0]] = words[1:]
        lines = [line.decode() for line in file]
        if missing := {"svm_type", "kernel_type", "nr_class", "total_sv", "rho"} - set(header):
            raise ValueError(f"it has no {min(missing)}")
        if len(lines) != int(header["total_sv"][0]) or not all(a.endswith("\n") for a in lines):
            raise ValueError(f"it should have {header['total_sv'][0]} whole support vectors")
        return conversion.from_libsvm(conversion.LibsvmModel(*_parts(header, lines, features)))


def _parts(header: dict[str, list[str]], lines: list[str], features: int | None) -> tuple[Any, ...]:
    from jaxface import kernels

    def numbers(name: str, count: int, dtype: type = float) -> np.ndarray:
        values: np.ndarray = np.array(header.get(name, []), dtype)
        if values.shape != (count,) or not np.isfinite(values).all():
            raise ValueError(f"its {name} should be {count} finite numbers")
        return values

    name, classes = header["kernel_type"][0], int(numbers("nr_class", 1, int)[0])
    if name not in _KERNELS or classes < 2:
        raise ValueError(f"it has the kernel {name!r} and {classes} classes")
    kind, pairs = getattr(kernels, _KERNELS[name]), classes * (classes - 1) // 2
    kernel = kind(
        **{
            key: int(numbers(key, 1, int)[0]) if key == "degree" else numbers(key, 1)[0]
            for key in ("degree", "gamma", "coef0")
            if hasattr(kind, key)
        }
    )
    rows, rho = [line.split() for line in lines], numbers("rho", pairs)
    coef = np.array([row[: classes - 1] for row in rows], float).reshape(len(rows), classes - 1).T
    cells = [cell.split(":") for row in rows for cell in row[classes - 1 :]]
    columns, values = np.array(cells, float).reshape(len(cells), 2).T
    if not (np.isfinite(coef).all() and np.isfinite(values).all()):
        raise ValueError("it holds NaN or infinity")
    support, positions = np.arange(len(rows)), values if name == "precomputed" else columns
    width = features or int(positions.max(initial=1))
    if not ((positions >= 1) & (positions <= width)).all() or width * len(rows) > _MOST_VALUES:
        raise ValueError(f"its indices must be from 1 to {width}, and fit in memory as a matrix")
    vectors = np.zeros((len(rows), width * (name != "precomputed")))
    if name == "precomputed":
        support = values.astype(int).reshape(len(rows)) - 1
    else:
        owners = support.repeat([len(row) - classes + 1 for row in rows])
        vectors[owners, columns.astype(int) - 1] = values
    parts = header["svm_type"][0], kernel, width, support, vectors, coef, rho
    if not parts[0].endswith("svc"):
        return parts
    label, counts = numbers("label", classes, int), numbers("nr_sv", classes, int)
    if counts.sum() != len(rows) or len(set(label)) < classes:
        raise ValueError("its label or nr_sv does not match its support vectors")
    sigmoids = [numbers(key, pairs) for key in ("probA", "probB") if "probA" in header]
    return *parts, label, counts, *sigmoids


def write_libsvm_model(path: PathLike, model: Any) -> None:
    """Writes a one-vs-one classifier, a regressor of one target or a one-class SVM, atomically."""
    from jaxface.svm import conversion

    parts = conversion.to_libsvm(model)
    name = next(name for name, kind in _KERNELS.items() if kind == type(parts.kernel).__name__)
    header: dict[str, Any] = {"svm_type": parts.svm_type, "kernel_type": name}
    header |= {key: getattr(parts.kernel, key, None) for key in ("degree", "gamma", "coef0")}
    label = None if parts.label is None else parts.label.astype(np.int64)
    if label is not None and (label != label.astype(np.int32)).any():
        raise ValueError("LIBSVM's labels have only 32 bits")
    header |= {"nr_class": len(parts.coef) + 1, "total_sv": len(parts.vectors), "rho": parts.rho}
    header |= {"label": label, "probA": parts.prob_a, "probB": parts.prob_b, "nr_sv": parts.nr_sv}
    lines = [[key, *np.ravel(value).tolist()] for key, value in header.items() if value is not None]
    lines.append(["SV"])
    for number, vector, coef in zip(parts.support, parts.vectors, parts.coef.T, strict=True):
        cells = [f"{i + 1}:{value}" for i, value in enumerate(vector.tolist()) if value]
        lines.append([*coef.tolist(), *([f"0:{number + 1}"] if name == "precomputed" else cells)])
    with writing.replacing(path) as file:
        file.writelines(f"{' '.join(map(str, line))}\n".encode() for line in lines)
