"""Loading, running, scoring and timing a model."""

from edgesift.runtime.classifier import Classifier, Prediction, Result, load
from edgesift.runtime.evaluation import Evaluation, evaluate
from edgesift.runtime.profile import time_layers
from edgesift.runtime.timing import latency_us

__all__ = [
    "Classifier",
    "Evaluation",
    "Prediction",
    "Result",
    "evaluate",
    "latency_us",
    "load",
    "time_layers",
]
