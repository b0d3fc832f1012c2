"""What can be chosen about a recogniser."""

import dataclasses

from jaxface import kernels

_CHOICES = {
    "features": ("auto", "network", "patches", "eigenfaces", "fisherfaces", "raw"),
    "classifier": ("svm", "softmax"),
    "strategy": ("ovr", "ovo"),
    "kernel": ("auto", "linear", "rbf", "poly", "sigmoid"),
}


def require_rate(rate: float | None, lowest: float = 0) -> None:
    if rate is not None and not 0 < rate <= 1:
        raise ValueError(f"false_accept_rate must be above 0 and at most 1, not {rate}")
    if rate is not None and rate < lowest:
        raise ValueError(f"false_accept_rate must be at least {lowest:g}, not {rate:g}")


@dataclasses.dataclass(frozen=True)
class Options:
    """The choices of `train`. "auto" and None are filled in from the data.

    Attributes:
        features: By default "network" for ordinary photos, "patches" for small grey crops, and
            "raw" for rows of features. More than 16,000 crops get "eigenfaces".
        classifier: "svm" or "softmax".
        strategy: The SVM's, "ovr" or "ovo".
        kernel: "linear" by default, but "rbf" for rows of features and for over 16,000 crops.
        c: The price of errors. On the network's embeddings and on patches, it is by default 100
            for a linear SVM and 1,000 for softmax. It is 10 for other kernels, and otherwise 1.
        gamma: The kernel's; the default is scikit-learn's "scale".
        components: The size of the PCA for eigenfaces (80) or Fisherfaces (150).
        mirror: Whether patch descriptors treat a photo and its mirror image alike.
        false_accept_rate: The share of strangers' faces that may be given a name. The default is
            0.01 with the network, 0.05 for crops, and 1 for rows of features, which never answers
            "unknown".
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
        if self.seed < 0:
            raise ValueError(f"seed must not be negative, and is {self.seed}")
        require_rate(self.false_accept_rate)

    def make_kernel(self) -> kernels.Kernel:
        return kernels.by_name(self.kernel, gamma=self.gamma, coef0=float(self.kernel == "poly"))
