"""A face recogniser: names, preprocessing, features and a classifier. The commands drive it."""

from jaxface.recognizer.evaluation import Evaluation, evaluate
from jaxface.recognizer.options import Options
from jaxface.recognizer.pipeline import Pipeline
from jaxface.recognizer.recognizer import (
    Matches,
    Recognizer,
    enroll,
    forget,
    load,
    predict,
    train,
    tune,
)
from jaxface.recognizer.validation import Validation

__all__ = [
    "Evaluation",
    "Matches",
    "Options",
    "Pipeline",
    "Recognizer",
    "Validation",
    "enroll",
    "evaluate",
    "forget",
    "load",
    "predict",
    "train",
    "tune",
]
