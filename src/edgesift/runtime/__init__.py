"""Loading, running, scoring and timing a model."""

from edgesift.runtime.classifier import Classifier, Prediction, Result, load
from edgesift.runtime.evaluation import Evaluation, evaluate
from edgesift.runtime.profiling.benchmark import latency_us
from edgesift.runtime.profiling.layers import time_layers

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
