"""Loading, running, scoring and timing a model."""

from edgesift.runtime.classifier import Classifier as Classifier
from edgesift.runtime.classifier import Prediction as Prediction
from edgesift.runtime.classifier import Result as Result
from edgesift.runtime.classifier import load as load
from edgesift.runtime.evaluation import Evaluation as Evaluation
from edgesift.runtime.evaluation import evaluate as evaluate
from edgesift.runtime.profiling.benchmark import latency_us as latency_us
from edgesift.runtime.profiling.layers import time_layers as time_layers
