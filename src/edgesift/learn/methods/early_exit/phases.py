"""Early exits' phases: candidate heads train briefly, if there is a choice, and then each exit alone."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from edgesift.calibrate import Goal
from edgesift.learn.data.loader import Batch
from edgesift.learn.engine.checkpoint import Checkpoint
from edgesift.learn.engine.optimizers import default_optimizers
from edgesift.learn.engine.phase import Phase
from edgesift.learn.methods.base import Method, Setup
from edgesift.learn.methods.binarize import binarize
from edgesift.learn.methods.early_exit.head_selection import Audition, best_heads, candidate_heads
from edgesift.learn.models.cells import as_cell_head
from edgesift.learn.models.exit_heads import Exit, Head, fitted_to
from edgesift.learn.models.students import Scratch, Student, TimmCells
from edgesift.learn.models.trainables import Trainables

MIN_VALIDATION = 500
"""Fewer validation images hold too few mistakes to tell one head from another."""
_EXIT_TIME = 0.2
"""Of an exit's epoch, against the student's."""
_SELECTION_EPOCHS = 0.04


def heads_for(student: Student, heads: list[Head]) -> list[Head]:
    """Of the student's own kind. A binary student's would otherwise be slower than it."""
    if isinstance(student, TimmCells):
        return [Head(position, as_cell_head(head)) for position, head in heads]
    if not (isinstance(student, Scratch) and student.is_binary):
        return heads
    return [
        Head(position, binarize(head, student.levels, keep=[str(len(head) - 1)], reads_image=False))
        for position, head in heads
    ]


@dataclass
class EarlyExits(Method):
    setup: Setup
    student: Student
    epochs: float
    """A share of the student's."""
    selects: bool
    """Whether the candidates that best serve the goal take the place of the networks' own heads."""
    goal: Goal
    checkpoint: Checkpoint

    @cached_property
    def candidates(self) -> list[Head]:
        """Empty if there are too few validation images, or too few places, for a choice."""
        networks = self.setup.networks
        if not (self.selects and networks.heads) or len(self.setup.splits.validation) < MIN_VALIDATION:
            return []
        heads = heads_for(
            self.student, candidate_heads(networks.student, networks.shape, len(networks.classes))
        )
        return heads if len({head.position for head in heads}) >= len(networks.heads) else []

    def later_phases(self) -> list[Phase]:
        optimizers, phases = partial(default_optimizers, rate=self.setup.learning_rate), []
        if self.candidates:
            length = _SELECTION_EPOCHS
            phases.append(
                Phase("audition", self._audition, self._summed_loss, optimizers, (), length, length)
            )
        loss, time = self.setup.label_loss, _EXIT_TIME * self.epochs
        for k in range(len(self.setup.networks.heads)):
            phases.append(Phase(f"exit {k}", partial(self._exit, k), loss, optimizers, (), time, self.epochs))
        return phases

    def result(self, networks: Trainables) -> Trainables:
        if not self.candidates:
            return networks

        def select() -> list[int]:
            model = networks.student_with(self.candidates)
            return best_heads(model, self.candidates, len(networks.heads), self.setup.splits, self.goal)

        # The choice may rest on timings, so a resumed run must not make it again.
        return replace(networks, heads=[self.candidates[k] for k in self.checkpoint.once("exits", select)])

    def _audition(self) -> Audition:
        networks = self.setup.networks
        return Audition(networks.student, fitted_to(networks.student, networks.shape, self.candidates))

    def _summed_loss(self, logits: list[Tensor], batch: Batch) -> Tensor:
        return torch.stack([self.setup.label_loss(own, batch) for own in logits]).sum()

    def _exit(self, index: int) -> Exit:
        networks = self.result(self.setup.networks)
        position, head = fitted_to(networks.student, networks.shape, networks.heads)[index]
        return Exit(nn.Sequential(*list(networks.student)[:position]), head)
