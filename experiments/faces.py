"""The classic face protocol: PCA on a few random photos a person, then linear classifiers."""

import csv
import io as text_io
from typing import Any

import numpy as np
from absl import flags

from jaxface import io, launch, metrics, pca, plots, softmax, svm

DATA = flags.DEFINE_string("data", None, "Labelled faces that jaxface reads. The default is ORL.")
PHOTOS = flags.DEFINE_list("train_photos", "5,6,7", "Training photos a person.")
COMPONENTS = flags.DEFINE_list(
    "components", "1,2,4,8,16,32,48,64,80,96,0.9", "Sizes of the PCA, or shares of the variance."
)
CLASSIFIERS = flags.DEFINE_multi_enum(
    "classifier", ["ovo", "ovr", "softmax"], ["ovo", "ovr", "softmax"], "Linear SVMs, or softmax."
)
C = flags.DEFINE_float("c", 1.0, "The price of training errors.", lower_bound=0)
PIXEL_MAX = flags.DEFINE_enum("pixel_max", "255", ["1", "255"], "Pixels span 0 to this.")
REPEATS = flags.DEFINE_integer("repeats", 10, "Random splits.", lower_bound=1)


def classify(name: str, z: Any, y: Any, z_test: Any, run: launch.Run) -> tuple[np.ndarray, bool]:
    """Returns the test predictions, and whether the fit converged."""
    if name == "softmax":
        classifier = softmax.fit(z, y, c=C.value)
        return np.asarray(softmax.predict(classifier, z_test)), bool(classifier.info.converged)
    model = svm.fit(z, y, c=C.value, strategy=name, mesh=run.mesh)
    return np.asarray(svm.predict(model, z_test)), bool(np.all(model.info.converged))


def one_split(train: io.Dataset, test: io.Dataset, run: launch.Run) -> dict[tuple[str, str], Any]:
    x, x_test = (part.rows * np.float32(int(PIXEL_MAX.value) / 255) for part in (train, test))
    sizes = {
        text: int(text) if text.isdigit() else len(pca.fit(x, float(text)).components)
        for text in COMPONENTS.value
    }
    width = -(-max(sizes.values()) // 32) * 32  # Rounded, since a share keeps more on some splits.
    basis = pca.fit(x, min(width, *x.shape))
    z, z_test = (np.asarray(pca.transform(basis, rows)) for rows in (x, x_test))
    outcomes = {}
    for text, size in sizes.items():
        if size > z.shape[1]:
            raise ValueError(f"{len(x)} training photos cannot give {size} components")
        kept = np.arange(z.shape[1]) < size  # Zeros in place of a slice keep one compiled program.
        for name in CLASSIFIERS.value:
            outcomes[name, text] = (size, *classify(name, z * kept, train.y, z_test * kept, run))
    return outcomes


def accuracy_figure(rows: list[dict[str, Any]], title: str) -> plots.Figure:
    lines: dict[str, Any] = {}
    for row in sorted(rows, key=lambda row: row["kept"]):
        if row["components"].isdigit():
            lines.setdefault(row["classifier"], []).append((row["kept"], row["mean"], row["std"]))
    lines = {name: np.transpose(points) for name, points in lines.items()}
    return plots.curves(lines, title, "Components", "Accuracy, %", log="x")


def experiment(run: launch.Run) -> dict[str, Any]:
    data = io.read(DATA.value) if DATA.value else io.load_orl()
    results: list[dict[str, Any]] = []
    labels: list[list[Any]] = [
        ["train_photos", "repeat", "classifier", "components", "photo", "true", "predicted"]
    ]
    for photos in map(int, PHOTOS.value):
        splits = [data.split(photos, run.seed * 1000 + repeat) for repeat in range(REPEATS.value)]
        if not len(splits[0][1].x):
            raise ValueError(f"{photos} training photos a person leave none to test")
        outcomes = [one_split(train, test, run) for train, test in splits]
        truth = np.array([test.y for _, test in splits])
        rows: list[dict[str, Any]] = []
        for name, text in outcomes[0]:
            sizes, predicted, converged = map(
                np.array, zip(*(o[name, text] for o in outcomes), strict=True)
            )
            accuracy = 100 * np.mean(predicted == truth, axis=1)
            row = {
                "train_photos": photos,
                "classifier": name,
                "components": text,
                "kept": sizes.mean(),
            }
            rows.append(
                row | {"mean": accuracy.mean(), "std": accuracy.std(), "converged": converged.all()}
            )
            print(
                f"{photos} photos  {name:8}{text:>4} components  "
                f"{accuracy.mean():5.1f}% +- {accuracy.std():.1f}"
            )
        best = max(rows, key=lambda row: row["mean"])
        predicted = np.array([o[best["classifier"], best["components"]][1] for o in outcomes])
        for (repeat, row), guess in np.ndenumerate(predicted):
            setting = [photos, repeat, best["classifier"], best["components"]]
            labels.append([*setting, row, truth[repeat, row], guess])
        counts = metrics.confusion_matrix(truth.ravel(), predicted.ravel(), len(data.names))
        title = f"{photos} photos a person, {best['classifier']}, {best['components']} components"
        run.draw(f"confusion_{photos}", plots.confusion(counts, data.names, title))
        run.draw(f"accuracy_{photos}", accuracy_figure(rows, f"{photos} photos a person"))
        results += rows
    csv.writer(table := text_io.StringIO(), lineterminator="\n").writerows(labels)
    run.write("labels.csv", table.getvalue())
    return {"names": data.names, "accuracy": results}


if __name__ == "__main__":
    launch.main(experiment)
