"""All that needs PyTorch: networks, the training loop and what plugs into it, lowering, and recipes."""

from edgesift.learn.batches import Batch, Batches
from edgesift.learn.callbacks import MirrorIfHarmless, SmallImagesFirst, WarpUntil
from edgesift.learn.checkpoint import Checkpoint, Resume
from edgesift.learn.exits import Exit, WithExits, exit_heads
from edgesift.learn.finishing import Score
from edgesift.learn.hints import Guessing, Hints
from edgesift.learn.loop import Callback, Epochs, Loss, Run, Seconds, fit
from edgesift.learn.losses import CrossEntropy, Distillation
from edgesift.learn.lowering import lower
from edgesift.learn.networks import classifier_head, conv_block, small_network
from edgesift.learn.optimizers import Muon, default_optimizers
from edgesift.learn.progress import ProgressBar
from edgesift.learn.recipe import Recipe, load_recipe, recipe_text
from edgesift.learn.rounding import tune_int8
from edgesift.learn.training import Trained, train

__all__ = [
    "Batch",
    "Batches",
    "Callback",
    "Checkpoint",
    "CrossEntropy",
    "Distillation",
    "Epochs",
    "Exit",
    "Guessing",
    "Hints",
    "Loss",
    "MirrorIfHarmless",
    "Muon",
    "ProgressBar",
    "Recipe",
    "Resume",
    "Run",
    "Score",
    "Seconds",
    "SmallImagesFirst",
    "Trained",
    "WarpUntil",
    "WithExits",
    "classifier_head",
    "conv_block",
    "default_optimizers",
    "exit_heads",
    "fit",
    "load_recipe",
    "lower",
    "recipe_text",
    "small_network",
    "train",
    "tune_int8",
]
