"""The default recipe's phases, each one call of `fit`: the teacher, the student, then the exits in turn."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from edgesift.images import Splits
from edgesift.learn.batches import Batches
from edgesift.learn.callbacks import MirrorIfHarmless, SmallImagesFirst, WarpUntil
from edgesift.learn.checkpoint import Checkpoint, Resume
from edgesift.learn.devices import place
from edgesift.learn.exits import Exit, WithExits, exit_heads
from edgesift.learn.hints import Guessing, Hints
from edgesift.learn.loop import Callback, Epochs, Loss, Seconds, fit
from edgesift.learn.losses import CrossEntropy, Distillation
from edgesift.learn.networks import block_costs, nearest_gap, small_network
from edgesift.learn.optimizers import default_optimizers, fine_tuning_optimizers
from edgesift.learn.plan import TWIN, Plan, choose_style
from edgesift.learn.pretrained import Student
from edgesift.learn.progress import ProgressBar
from edgesift.learn.recipe import Recipe
from edgesift.model import Shape

# Against the student's time, and against its epochs. An exit's epoch costs about a fifth of the student's.
_TEACHER_TIME, _EXIT_TIME = 0.8, 0.04
_EXIT_EPOCHS = 0.2
_SECONDS_FOR_AN_EXIT = 5
_SMALLEST_SIDE_TO_SHRINK = 24
_WARM_UP = 0.05


@dataclass(frozen=True)
class Phase:
    name: str
    module: nn.Module
    loss: Loss
    optimizers: Callable[[nn.Module], Sequence[Optimizer]]
    callbacks: Sequence[Callback] = ()
    time: float = 1.0
    epochs: float = 1.0
    warm_up: float = 0.0


def make_phases(
    recipe: Recipe,
    plan: Plan,
    shape: Shape,
    classes: int,
    seed: int,
    pretrained: Student | None,
    features: Tensor | None,
) -> tuple[WithExits, list[Phase]]:
    """The network with its exits, and the phases that train it in place. `features` are a teacher's."""
    torch.manual_seed(seed)
    style = choose_style(recipe, bool(pretrained))
    labels = CrossEntropy(style.smoothing)
    augmenting: list[Callback] = [WarpUntil(style.warp)]
    if min(shape[:2]) >= _SMALLEST_SIDE_TO_SHRINK:
        augmenting.append(SmallImagesFirst(style.small_images_first))
    anew = partial(default_optimizers, rate=recipe.learning_rate)
    if pretrained:
        student, classifier = pretrained.blocks, pretrained.classifier
        gap = nearest_gap(
            [macs for macs, _ in block_costs(student, shape)], recipe.frozen, range(len(student))
        )
        tuning = partial(fine_tuning_optimizers, rate=recipe.fine_tuning_rate)
        phases = [
            Phase("student", Exit(student[:gap], student[gap:]), labels, tuning, augmenting, warm_up=_WARM_UP)
        ]
    else:
        student = small_network(shape, classes, plan.width)
        classifier = list(student.modules())[-1]
        phases = [Phase("student", student, labels, anew, augmenting)]

    if features is not None:
        guessing = Guessing(phases[0].module, classifier, features.shape[1])
        phases = [replace(phases[0], module=guessing, loss=Hints(labels, features))]
    elif plan.teacher == TWIN:
        teacher = small_network(shape, classes, 2 * plan.width)
        taught = Distillation(teacher, recipe.temperature, recipe.alpha, style.smoothing)
        phases = [
            Phase("teacher", teacher, labels, anew, augmenting, _TEACHER_TIME),
            replace(phases[0], loss=taught),
        ]

    heads = exit_heads(student, shape, classes, style.exits)
    for index, (position, head) in enumerate(heads.items()):
        module = Exit(nn.Sequential(*list(student)[:position]), head)
        phases.append(Phase(f"exit {index}", module, labels, anew, time=_EXIT_TIME, epochs=_EXIT_EPOCHS))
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
    epochs = {}
    for index, phase in enumerate(phases):
        callbacks: list[Callback] = [
            Resume(checkpoint, phase.name),
            ProgressBar(phase.name),
            *phase.callbacks,
        ]
        if index == 0 and recipe.mirror == "auto":
            callbacks.append(MirrorIfHarmless(splits.validation))
        own: Epochs | Seconds = Epochs(length.count * phase.epochs)
        if isinstance(length, Seconds):
            # However late it is, a phase gets half of its time: an untrained exit would answer at random.
            share = to_go[index] and to_go[index] / sum(to_go[index:])
            fair = to_go[index] and length.count * to_go[index] / sum(to_go) / 2
            own = Seconds(max(share * (deadline - time.monotonic()), fair))
        place(phase.module, batches.device)  # Before a fused optimiser looks at where the weights lie.
        run = fit(
            phase.module, batches, phase.loss, own, callbacks, phase.optimizers(phase.module), phase.warm_up
        )
        epochs[phase.name] = round(run.step / batches.per_epoch, 1)
    return epochs
