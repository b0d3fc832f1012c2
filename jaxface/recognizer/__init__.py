"""A face recogniser: names, features and a classifier. The commands drive it."""

from jaxface.recognizer.collection import Collection, collect
from jaxface.recognizer.drawing import draw, save_drawings
from jaxface.recognizer.evaluation import Evaluation, evaluate
from jaxface.recognizer.options import Options
from jaxface.recognizer.pipeline import Pipeline
from jaxface.recognizer.prediction import Matches, predict
from jaxface.recognizer.recognizer import Recognizer, load
from jaxface.recognizer.sorting import Sorted, sort
from jaxface.recognizer.training import enroll, forget, rename, train
from jaxface.recognizer.tuning import tune
from jaxface.recognizer.validation import Validation

__all__ = [
    "Collection",
    "Evaluation",
    "Matches",
    "Options",
    "Pipeline",
    "Recognizer",
    "Sorted",
    "Validation",
    "collect",
    "draw",
    "enroll",
    "evaluate",
    "forget",
    "load",
    "predict",
    "rename",
    "save_drawings",
    "sort",
    "train",
    "tune",
]
