"""A recipe's phases: a teacher, the student, a cascade's other members, all together, then the exits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from edgesift.calibrate.cost_model import Prices
from edgesift.calibrate.mixed_precision import Precision, quantizer_for
from edgesift.images import Splits
from edgesift.learn.data.loader import Batch, Batches
from edgesift.learn.engine.augmentation_schedules import MirrorIfHarmless, SmallImagesFirst, WarpUntil
from edgesift.learn.engine.checkpoint import Checkpoint
from edgesift.learn.engine.loop import Callback, Loss
from edgesift.learn.engine.losses import CrossEntropy, Distillation
from edgesift.learn.engine.optimizers import default_optimizers, fine_tuning_optimizers
from edgesift.learn.engine.phase import Phase
from edgesift.learn.methods.binarize import binarize
from edgesift.learn.methods.cascade.modules import Cascade
from edgesift.learn.methods.cascade.reward import USUAL_COST_WEIGHT, Reward
from edgesift.learn.methods.channel_pruning import PruneChannels
from edgesift.learn.methods.distillation.features import Guessing, Hints
from edgesift.learn.methods.early_exit.head_selection import (
    FEWEST_JUDGES,
    Audition,
    best_heads,
    candidate_heads,
)
from edgesift.learn.methods.grow_prune.callback import GrowAndPrune
from edgesift.learn.methods.grow_prune.phases import growing
from edgesift.learn.methods.warm_start import continue_from, start_from
from edgesift.learn.models.exit_heads import Exit, Head, exit_heads, fitted_to
from edgesift.learn.models.registry import SCRATCH, architecture, is_architecture
from edgesift.learn.models.small_cnn import block_costs, nearest_gap, takes_any_size, total_macs
from edgesift.learn.models.timm import Student
from edgesift.learn.models.trainables import Ensemble, make_member
from edgesift.learn.nn.binary import has_binary_layers
from edgesift.learn.nn.surgery import load_any_size
from edgesift.learn.pipeline.auto_config import TWIN, USUAL_WIDTH, Plan, choose_style, levels_of, student_name
from edgesift.learn.pipeline.recipe import Recipe
from edgesift.learn.pipeline.results import rehearsal
from edgesift.model import Model
from edgesift.model.policy import policy_macs
from edgesift.preprocessing import Preprocessing
from edgesift.runtime import Classifier, evaluate, load

_TWIN_TIME = 0.8
_EXIT_TIME = 0.2
"""Of an exit's epoch, against the student's."""
_AUDITION_EPOCHS = 0.04
_SMALLEST_SIDE_TO_SHRINK = 24
_WARM_UP = 0.05
_TOGETHER_RATE = 0.1


@dataclass(frozen=True)
class Given:
    """What comes trained already, if anything."""

    student: Student | None
    teacher: Classifier | Tensor | None
    """A saved model, or a timm network's features for each training image."""
    start: Model | None
    """A saved model, whose weights the student starts from."""
    weights: dict[str, Tensor] | None = None
    """An earlier student's own, which this one takes over at whatever widths they have."""


class Course:
    """`phases` train `ensemble` in place."""

    def __init__(
        self,
        recipe: Recipe,
        plan: Plan,
        given: Given,
        preprocessing: Preprocessing,
        splits: Splits,
        batches: Batches,
        checkpoint: Checkpoint,
        precision: Precision,
    ) -> None:
        torch.manual_seed(batches.seed)
        self._recipe, self._splits, self._checkpoint = recipe, splits, checkpoint
        self._shape, self._classes = preprocessing.shape, len(splits.train.classes)
        self._style = choose_style(recipe, bool(given.student))
        self._labels = CrossEntropy(self._style.smoothing)
        self._anew = partial(default_optimizers, rate=recipe.learning_rate)
        student = given.student.blocks if given.student else self._network(student_name(recipe), plan.width)
        if given.start and given.student:
            continue_from(student, self._shape, batches, given.start, recipe.weights)
        elif given.start:
            start_from(student, self._shape, given.start, recipe.weights)
        if given.weights and given.weights.keys() == student.state_dict().keys():
            load_any_size(student, given.weights)
        self._macs = total_macs(student, self._shape)
        members = [
            make_member(title, preprocessing, self._classes, levels_of(recipe)) for title in recipe.members
        ]
        members.sort(key=lambda member: member.macs)
        heads = self._like(student, exit_heads(student, self._shape, self._classes, self._style.exits))
        normalisation = batches.mean, batches.std
        self.ensemble = Ensemble(student, heads, members, preprocessing, splits.train.classes, normalisation)
        self.nest: GrowAndPrune | None = None
        self._precision = precision
        self.phases = [*self._classifiers(plan, given), *self._together(), *self._exits()]
        if recipe.mirror == "auto":
            first = self.phases[0]
            self.phases[0] = replace(first, callbacks=[*first.callbacks, MirrorIfHarmless(splits.validation)])

    def _accuracy_as_saved(self) -> float:
        """The student's as it is now, on validation images."""
        model = self.ensemble.student_with([])
        if self._precision != "float":
            model = quantizer_for(model, self._splits).quantize()
        return evaluate(load(model), self._splits.validation).accuracy

    def _classifiers(self, plan: Plan, given: Given) -> Iterator[Phase]:
        recipe, student = self._recipe, self.ensemble.student
        teacher: nn.Module | Classifier | None = None
        if isinstance(given.teacher, Classifier):
            teacher = given.teacher
        elif plan.teacher == TWIN or is_architecture(plan.teacher):
            twin = plan.teacher == TWIN
            # A binary student's teacher is ahead of it by its precision alone.
            width = (plan.width or USUAL_WIDTH) * (1 if has_binary_layers(student) else 2)
            teacher = self._network(SCRATCH if twin else plan.teacher, width)
            ratio = total_macs(teacher, self._shape) / self._macs
            # For equal epochs: the student's own are slowed by the teacher's forward pass.
            yield self._from_nothing(
                "teacher", teacher, self._labels, _TWIN_TIME if twin else ratio / (1 + ratio / 3)
            )
            if not takes_any_size(teacher):
                # It sees the images of those that it teaches.
                self._style = replace(self._style, small_images_first=0)
        loss: Loss = self._labels
        if teacher is not None:
            loss = Distillation(teacher, recipe.temperature, recipe.alpha, self._style.smoothing)

        phase = self._from_nothing("student", student, loss)
        if given.student:
            costs = [macs for macs, _ in block_costs(student, self._shape)]
            # Every layer has to make up for the channels that go.
            gap = nearest_gap(costs, recipe.frozen if recipe.keep == 1 else 0, range(len(student)))
            tuning = partial(fine_tuning_optimizers, rate=recipe.fine_tuning_rate)
            module = partial(Exit, student[:gap], student[gap:])
            phase = replace(phase, module=module, optimizers=tuning, warm_up=_WARM_UP)
        if isinstance(given.teacher, Tensor):
            dense = [layer for layer in student.modules() if isinstance(layer, nn.Linear)]
            classifier = given.student.classifier if given.student else dense[-1]
            guessing = Guessing(phase.module(), classifier, given.teacher.shape[1])
            phase = replace(phase, module=lambda: guessing, loss=Hints(self._labels, given.teacher))
        if recipe.grow:
            phase, self.nest = growing(
                phase, student, self._shape, recipe, self._splits.validation, self._accuracy_as_saved
            )
        elif recipe.keep < 1:
            phase = replace(phase, callbacks=[*phase.callbacks, PruneChannels(recipe.keep)])
        yield phase
        for index, member in enumerate(self.ensemble.members):
            side = min(member.preprocessing.shape[:2])
            yield self._from_nothing(f"member {index}", member.module, loss, member.macs / self._macs, side)

    def _from_nothing(
        self, name: str, module: nn.Module, loss: Loss, time: float = 1, side: int = 0
    ) -> Phase:
        augmenting: list[Callback] = [WarpUntil(self._style.warp)]
        if (side or min(self._shape[:2])) >= _SMALLEST_SIDE_TO_SHRINK and takes_any_size(module):
            augmenting.append(SmallImagesFirst(self._style.small_images_first))
        return Phase(name, lambda: module, loss, self._anew, augmenting, time)

    def _together(self) -> Iterator[Phase]:
        recipe, ensemble = self._recipe, self.ensemble
        if not (recipe.together and ensemble.members):
            return
        by_cost = [(member.macs, member.module) for member in ensemble.members] + [
            (self._macs, ensemble.student)
        ]
        macs, modules = zip(*sorted(by_cost, key=lambda pair: pair[0]), strict=True)
        model = replace(ensemble, heads=[]).stand_in()
        prices = Prices.of(
            rehearsal(model, self._splits) if recipe.cost == "time" or recipe.profile else model, recipe
        )
        whole = float(prices.alone(model)[-1])
        reward = Reward(
            (prices.spent(model, range(len(macs)), policy_macs(self._classes)) / whole).tolist(),
            USUAL_COST_WEIGHT if recipe.cost_weight == "auto" else recipe.cost_weight,
            None if recipe.budget == "auto" else recipe.budget / whole,
            exact=recipe.gradient == "exact",
        )
        cascade = Cascade(modules, self._classes)
        optimizers = partial(Cascade.optimizers, rate=_TOGETHER_RATE * recipe.learning_rate)
        time = recipe.together * sum(macs) / self._macs
        yield Phase("together", lambda: cascade, reward, optimizers, [reward], time, recipe.together)

    def _exits(self) -> Iterator[Phase]:
        recipe, ensemble, candidates = self._recipe, self.ensemble, []
        if recipe.exits == "auto" and ensemble.heads and len(self._splits.validation) >= FEWEST_JUDGES:
            candidates = self._like(
                ensemble.student, candidate_heads(ensemble.student, self._shape, self._classes)
            )
        if len({head.position for head in candidates}) < len(ensemble.heads):
            candidates = []
        if candidates:
            audition = partial(self._audition, candidates)
            loss = partial(_each_head, self._labels)
            yield Phase("audition", audition, loss, self._anew, (), _AUDITION_EPOCHS, _AUDITION_EPOCHS)
        for index in range(len(ensemble.heads)):
            module, epochs = partial(self._exit, index, candidates), recipe.exit_epochs
            yield Phase(f"exit {index}", module, self._labels, self._anew, (), _EXIT_TIME * epochs, epochs)

    def _audition(self, candidates: list[Head]) -> Audition:
        return Audition(self.ensemble.student, fitted_to(self.ensemble.student, self._shape, candidates))

    def _exit(self, index: int, candidates: list[Head]) -> Exit:
        ensemble, state = self.ensemble, self._checkpoint.state
        if candidates:
            if "exits" not in state:
                model = ensemble.student_with(candidates)
                state["exits"] = best_heads(
                    model, candidates, len(ensemble.heads), self._splits, self._recipe
                )
            ensemble.heads = [candidates[chosen] for chosen in state["exits"]]
        position, head = fitted_to(ensemble.student, self._shape, ensemble.heads)[index]
        return Exit(nn.Sequential(*list(ensemble.student)[:position]), head)

    def _network(self, name: str, width: int) -> nn.Sequential:
        return architecture(name, self._shape, self._classes, width, levels_of(self._recipe))

    def _like(self, student: nn.Module, heads: list[Head]) -> list[Head]:
        """A binary student's heads are binary up to their dense layer, or they would be slower than it."""
        if not has_binary_layers(student):
            return heads
        levels = levels_of(self._recipe)
        return [
            Head(position, binarize(head, levels, keep=[str(len(head) - 1)], reads_image=False))
            for position, head in heads
        ]


def _each_head(loss: Loss, logits: list[Tensor], batch: Batch) -> Tensor:
    return torch.stack([loss(own, batch) for own in logits]).sum()
