"""What can be chosen about a recogniser, and the defaults that follow from the data."""

import dataclasses
from typing import Self

from jaxface import features, kernels

# Past this, the descriptors and their Gram matrix take over a gigabyte each.
MOST_PATCH_PHOTOS = 16_000
_CHOICES = {
    "features": ("auto", "patches", "eigenfaces", "fisherfaces", "raw"),
    "classifier": ("svm", "softmax"),
    "strategy": ("ovr", "ovo"),
    "kernel": ("auto", "linear", "rbf", "poly", "sigmoid"),
}


@dataclasses.dataclass(frozen=True)
class Options:
    """The choices of `train`. "auto" and None are filled in from the data.

    Attributes:
        features: "patches" by default for images, and "raw" for rows of features. More than 16,000
            images get "eigenfaces".
        classifier: "svm" or "softmax".
        strategy: The SVM's, "ovr" or "ovo".
        kernel: "linear" by default, but "rbf" for rows of features and for over 16,000 images.
        c: The price of errors: by default 100 for a linear SVM on patches, 1,000 for softmax on
            patches, 10 for other kernels, and otherwise 1.
        gamma: The kernel's; the default is scikit-learn's "scale".
        components: The size of the PCA for eigenfaces (80) or Fisherfaces (150).
        mirror: Whether patch descriptors treat a photo and its mirror image alike.
        false_accept_rate: The share of strangers' photos that may be given a name. The default is
            0.05 for images, and 1 for rows of features, which never answers "unknown".
        seed: Draws the cross-validation folds.
    """

    features: str = "auto"
    classifier: str = "svm"
    strategy: str = "ovr"
    kernel: str = "auto"
    c: float | None = None
    gamma: float | None = None
    components: int | None = None
    mirror: bool = True
    false_accept_rate: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {getattr(self, name)!r}")
        for name in ("c", "gamma", "components"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ValueError(f"{name} must be positive, not {value}")
        if self.false_accept_rate is not None and not 0 < self.false_accept_rate <= 1:
            raise ValueError(
                f"false_accept_rate must be above 0 and at most 1, not {self.false_accept_rate}"
            )

    @property
    def is_projected(self) -> bool:
        return self.features in ("eigenfaces", "fisherfaces")

    def photo_shape(self, typical: tuple[int, int]) -> tuple[int, int]:
        """Returns the shape to read photos at, given their typical one."""
        if self.features in ("auto", "patches"):
            return features.working_shape(typical)
        scale = min(1, 128 / max(typical))
        return max(round(typical[0] * scale), 1), max(round(typical[1] * scale), 1)

    def filled_in(self, rows: int, *, images: bool) -> Self:
        """Returns options with every default decided."""
        default = "raw" if not images else "patches" if rows <= MOST_PATCH_PHOTOS else "eigenfaces"
        kind = default if self.features == "auto" else self.features
        if kind == "patches" and not images:
            raise ValueError("patch features need images; give the rows' shape with --image_shape")
        kernel = self.kernel
        if kernel == "auto":
            curved = self.gamma is not None or (
                kind == default != "patches" and self.features == "auto"
            )
            kernel = "rbf" if curved and self.classifier == "svm" else "linear"
        if self.classifier == "softmax" and kernel != "linear":
            raise ValueError("kernel applies only to the svm classifier")
        if self.gamma is not None and kernel == "linear":
            raise ValueError("gamma applies only to the rbf, poly and sigmoid kernels")
        if self.components is not None and kind in ("patches", "raw"):
            raise ValueError("components applies only to eigenfaces and fisherfaces")
        on_patches = 100.0 if self.classifier == "svm" else 1000.0
        c = self.c or (10.0 if kernel != "linear" else on_patches if kind == "patches" else 1.0)
        rate = self.false_accept_rate or (0.05 if images else 1.0)
        return dataclasses.replace(
            self, features=kind, kernel=kernel, c=float(c), false_accept_rate=float(rate)
        )

    def make_kernel(self) -> kernels.Kernel:
        return kernels.by_name(self.kernel, gamma=self.gamma, coef0=float(self.kernel == "poly"))
