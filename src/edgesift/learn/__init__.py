"""All that needs PyTorch: networks, the training loop and what plugs into it, lowering, and recipes."""

import edgesift.compiler.jit  # noqa: F401 - now, so that an upgrade during a long run cannot stop it
from edgesift.learn.architectures import architecture
from edgesift.learn.auditions import Audition, best_heads, candidate_heads
from edgesift.learn.batches import Batch, Batches
from edgesift.learn.binary.conversion import binarize
from edgesift.learn.binary.layers import BinaryConv2d, BinaryLinear
from edgesift.learn.binary.signs import ResidualSign
from edgesift.learn.callbacks import MirrorIfHarmless, SmallImagesFirst, WarpUntil
from edgesift.learn.cascade import Cascade, PolicyNetwork, Smaller
from edgesift.learn.checkpoint import Checkpoint, Resume
from edgesift.learn.combining import combine
from edgesift.learn.exits import Exit, Head, WithExits, exit_heads
from edgesift.learn.finishing import Score, Trained
from edgesift.learn.hints import Guessing, Hints
from edgesift.learn.loop import Callback, Epochs, Loss, Run, Seconds, fit
from edgesift.learn.losses import CrossEntropy, Distillation
from edgesift.learn.lowering import lower
from edgesift.learn.networks import classifier_head, conv_block, small_network
from edgesift.learn.optimizers import Muon, default_optimizers, sparse_optimizers
from edgesift.learn.policies import fit_policies
from edgesift.learn.progress import ProgressBar
from edgesift.learn.pruning.chain import Chain
from edgesift.learn.pruning.channels import PruneChannels
from edgesift.learn.pruning.nest import GrowAndPrune
from edgesift.learn.recipe import Recipe, load_goal, load_recipe, recipe_text
from edgesift.learn.reward import Reward
from edgesift.learn.rounding import tune_int8
from edgesift.learn.searching import Found, search
from edgesift.learn.team import lead_or_help
from edgesift.learn.training import train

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
