"""The model type, its ops, its interpreter and its file."""

from edgesift.model.file import load_model as load_model
from edgesift.model.file import save_model as save_model
from edgesift.model.model import Model as Model
from edgesift.model.model import Round as Round
from edgesift.model.ops import *  # noqa: F403 - its own __all__ names the ops
from edgesift.model.policy import Policy as Policy
from edgesift.model.stage import SPEEDS as SPEEDS
from edgesift.model.stage import PolicyThreshold as PolicyThreshold
from edgesift.model.stage import Speed as Speed
from edgesift.model.stage import Stage as Stage
from edgesift.model.stage import Threshold as Threshold
from edgesift.model.stage import exit_for as exit_for
from edgesift.model.tensor import FLOAT as FLOAT
from edgesift.model.tensor import Array as Array
from edgesift.model.tensor import Encoding as Encoding
from edgesift.model.tensor import Shape as Shape
from edgesift.model.tensor import Tensor as Tensor
from edgesift.model.window import Window as Window
