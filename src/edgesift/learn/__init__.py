"""All that needs PyTorch: networks, the training loop and what plugs into it, lowering, and recipes."""

import edgesift.compiler.backends.cpython  # noqa: F401 - now, so that an upgrade during a long run cannot stop it
from edgesift.learn.data.loader import Batch, Batches
from edgesift.learn.engine.checkpoint import Checkpoint, Resume
from edgesift.learn.engine.distributed import lead_or_help
from edgesift.learn.engine.loop import Callback, Epochs, Run, Seconds, fit
from edgesift.learn.engine.losses import CrossEntropy
from edgesift.learn.engine.optimizers import sparse_optimizers
from edgesift.learn.engine.progress import ProgressBar
from edgesift.learn.lowering import lower
from edgesift.learn.methods.binarize import binarize
from edgesift.learn.methods.cascade.modules import Cascade
from edgesift.learn.methods.cascade.policies import fit_policies
from edgesift.learn.methods.cascade.reward import Reward
from edgesift.learn.methods.channel_pruning import PruneChannels
from edgesift.learn.methods.distillation.logits import Distillation
from edgesift.learn.methods.early_exit.head_selection import Audition, best_heads, candidate_heads
from edgesift.learn.methods.grow_prune.callback import GrowAndPrune
from edgesift.learn.methods.grow_prune.masked_network import Chain
from edgesift.learn.model_search import search
from edgesift.learn.models.exit_heads import Exit, WithExits, exit_heads
from edgesift.learn.models.small_cnn import small_network
from edgesift.learn.nn.binary import BinaryConv2d, BinaryLinear
from edgesift.learn.nn.residual_sign import ResidualSign
from edgesift.learn.pipeline.combine import combine
from edgesift.learn.pipeline.recipe import load_recipe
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
    "GrowAndPrune",
    "ProgressBar",
    "PruneChannels",
    "ResidualSign",
    "Resume",
    "Reward",
    "Run",
    "Seconds",
    "WithExits",
    "best_heads",
    "binarize",
    "candidate_heads",
    "combine",
    "exit_heads",
    "fit",
    "fit_policies",
    "lead_or_help",
    "load_recipe",
    "lower",
    "search",
    "small_network",
    "sparse_optimizers",
    "train",
]
