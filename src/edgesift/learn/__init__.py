"""All that needs PyTorch: networks, the training loop and what plugs into it, lowering, and recipes."""

import edgesift.compiler.backends.cpython  # noqa: F401 - now, so that an upgrade during a long run cannot stop it
from edgesift.learn.data.loader import Batch, Batches
from edgesift.learn.engine.augmentation_schedules import MirrorIfHarmless, SmallImagesFirst, WarpUntil
from edgesift.learn.engine.checkpoint import Checkpoint, Resume
from edgesift.learn.engine.distributed import lead_or_help
from edgesift.learn.engine.loop import Callback, Epochs, Loss, Run, Seconds, fit
from edgesift.learn.engine.losses import CrossEntropy, Distillation
from edgesift.learn.engine.optimizers import Muon, default_optimizers, sparse_optimizers
from edgesift.learn.engine.progress import ProgressBar
from edgesift.learn.lowering import lower
from edgesift.learn.methods.binarize import binarize
from edgesift.learn.methods.cascade.modules import Cascade, PolicyNetwork, Smaller
from edgesift.learn.methods.cascade.policies import fit_policies
from edgesift.learn.methods.cascade.reward import Reward
from edgesift.learn.methods.channel_pruning import PruneChannels
from edgesift.learn.methods.distillation.features import Guessing, Hints
from edgesift.learn.methods.early_exit.head_selection import Audition, best_heads, candidate_heads
from edgesift.learn.methods.grow_prune.callback import GrowAndPrune
from edgesift.learn.methods.grow_prune.masked_network import Chain
from edgesift.learn.methods.qat import tune_int8
from edgesift.learn.model_search import Found, search
from edgesift.learn.models.exit_heads import Exit, Head, WithExits, exit_heads
from edgesift.learn.models.registry import architecture
from edgesift.learn.models.small_cnn import classifier_head, conv_block, small_network
from edgesift.learn.nn.binary import BinaryConv2d, BinaryLinear
from edgesift.learn.nn.residual_sign import ResidualSign
from edgesift.learn.pipeline.combine import combine
from edgesift.learn.pipeline.recipe import Recipe, load_goal, load_recipe, recipe_text
from edgesift.learn.pipeline.results import Score, Trained
from edgesift.learn.pipeline.train import train

__all__ = [
    "Audition",
    "Batch",
    "Batches",
    "BinaryConv2d",
    "BinaryLinear",
    "Callback",
    "Cascade",
    "Chain",
    "Checkpoint",
    "CrossEntropy",
    "Distillation",
    "Epochs",
    "Exit",
    "Found",
    "GrowAndPrune",
    "Guessing",
    "Head",
    "Hints",
    "Loss",
    "MirrorIfHarmless",
    "Muon",
    "PolicyNetwork",
    "ProgressBar",
    "PruneChannels",
    "Recipe",
    "ResidualSign",
    "Resume",
    "Reward",
    "Run",
    "Score",
    "Seconds",
    "SmallImagesFirst",
    "Smaller",
    "Trained",
    "WarpUntil",
    "WithExits",
    "architecture",
    "best_heads",
    "binarize",
    "candidate_heads",
    "classifier_head",
    "combine",
    "conv_block",
    "default_optimizers",
    "exit_heads",
    "fit",
    "fit_policies",
    "lead_or_help",
    "load_goal",
    "load_recipe",
    "lower",
    "recipe_text",
    "search",
    "small_network",
    "sparse_optimizers",
    "train",
    "tune_int8",
]
