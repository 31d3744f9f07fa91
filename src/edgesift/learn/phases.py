"""The default recipe's phases, each one call of `fit`: the teacher, the student, then the exits in turn."""

import time
from dataclasses import dataclass

import torch
from torch import nn

from edgesift.images import Splits
from edgesift.learn.batches import Batches
from edgesift.learn.callbacks import MirrorIfHarmless, SmallImagesFirst
from edgesift.learn.checkpoint import Checkpoint, Resume
from edgesift.learn.exits import Exit, WithExits, exit_heads
from edgesift.learn.loop import Callback, Epochs, Loss, Seconds, fit
from edgesift.learn.losses import CrossEntropy, Distillation
from edgesift.learn.networks import small_network
from edgesift.learn.optimizers import default_optimizers
from edgesift.learn.plan import TEACHER_WIDENING, Plan
from edgesift.learn.progress import ProgressBar
from edgesift.learn.recipe import Recipe
from edgesift.model import Shape

# Against the student's time, and against its epochs. An exit's epoch costs about a fifth of the student's.
_TEACHER_TIME, _EXIT_TIME = 0.8, 0.04
_EXIT_EPOCHS = 0.2
_SECONDS_FOR_AN_EXIT = 5
_SMALLEST_SIDE_TO_SHRINK = 24


@dataclass(frozen=True)
class Phase:
    name: str
    module: nn.Module
    loss: Loss
    time: float = 1.0
    epochs: float = 1.0


def make_phases(
    recipe: Recipe, plan: Plan, shape: Shape, classes: int, seed: int
) -> tuple[WithExits, list[Phase]]:
    """The untrained network with its exits, and the phases that will train it in place."""
    torch.manual_seed(seed)
    student = small_network(shape, classes, plan.width)
    labels = CrossEntropy(recipe.smoothing)
    phases = [Phase("student", student, labels)]
    if plan.teacher:
        teacher = small_network(shape, classes, TEACHER_WIDENING * plan.width)
        taught = Distillation(teacher, recipe.temperature, recipe.alpha, recipe.smoothing)
        phases = [Phase("teacher", teacher, labels, time=_TEACHER_TIME), Phase("student", student, taught)]
    heads = exit_heads(student, shape, classes, recipe.exits)
    for index, (position, head) in enumerate(heads.items()):
        module = Exit(nn.Sequential(*list(student)[:position]), head)
        phases.append(Phase(f"exit {index}", module, labels, _EXIT_TIME, _EXIT_EPOCHS))
    return WithExits(student, heads), phases


def run_phases(
    phases: list[Phase],
    batches: Batches,
    splits: Splits,
    recipe: Recipe,
    checkpoint: Checkpoint,
    length: Epochs | Seconds,
) -> dict[str, float]:
    """Train the phases in turn, for the student's epochs or the seconds of all. Returns each one's epochs."""
    deadline = time.monotonic() + length.count
    # A head needs some hundreds of steps however short the run is, so there it gets a larger share.
    least = min(0.15, _SECONDS_FOR_AN_EXIT / length.count)
    to_go = [max(phase.time, least) * (1 - checkpoint.progress(phase.name)) for phase in phases]
    can_shrink = min(batches.images.pixels(slice(1)).shape[1:3]) >= _SMALLEST_SIDE_TO_SHRINK
    epochs = {}
    for index, phase in enumerate(phases):
        callbacks: list[Callback] = [Resume(checkpoint, phase.name), ProgressBar(phase.name)]
        if can_shrink and not isinstance(phase.module, Exit):
            callbacks.append(SmallImagesFirst(recipe.small_images_first))
        if index == 0 and recipe.mirror == "auto":
            callbacks.append(MirrorIfHarmless(splits.validation))
        own: Epochs | Seconds = Epochs(length.count * phase.epochs)
        if isinstance(length, Seconds):
            # However late it is, a phase gets half of its time: an untrained exit would answer at random.
            share = to_go[index] and to_go[index] / sum(to_go[index:])
            fair = to_go[index] and length.count * to_go[index] / sum(to_go) / 2
            own = Seconds(max(share * (deadline - time.monotonic()), fair))
        optimizers = default_optimizers(phase.module, recipe.learning_rate)
        run = fit(phase.module, batches, phase.loss, own, callbacks, optimizers)
        epochs[phase.name] = round(run.step / batches.per_epoch, 1)
    return epochs
