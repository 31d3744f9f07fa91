"""From a resolved recipe to its networks, its methods in order, and their phases."""

from dataclasses import replace

from torch import nn

from edgesift.learn.data.loader import Batches
from edgesift.learn.engine.augmentation_schedules import MirrorIfHarmless
from edgesift.learn.engine.checkpoint import Checkpoint
from edgesift.learn.engine.losses import CrossEntropy
from edgesift.learn.engine.phase import Phase
from edgesift.learn.methods.base import Method, Setup
from edgesift.learn.methods.cascade.phases import CascadeTraining
from edgesift.learn.methods.channel_pruning import ChannelPruning
from edgesift.learn.methods.distillation.phases import distillation
from edgesift.learn.methods.early_exit.phases import EarlyExits, heads_for
from edgesift.learn.methods.fine_tuning import FineTuning
from edgesift.learn.methods.grow_prune.phases import SparseTraining
from edgesift.learn.methods.linear_probing import GentleFineTuning, probe_head
from edgesift.learn.methods.warm_start import continue_from, start_from
from edgesift.learn.models.exit_heads import exit_heads
from edgesift.learn.models.students import Timm, TimmCells
from edgesift.learn.models.trainables import Trainables, make_member
from edgesift.learn.nn.linear_probe import balancing_weights
from edgesift.learn.nn.surgery import load_any_size
from edgesift.learn.pipeline.auto_config import ResolvedRecipe
from edgesift.learn.pipeline.job import Job
from edgesift.model import Model


def build_networks(job: Job, recipe: ResolvedRecipe, student: nn.Sequential, batches: Batches) -> Trainables:
    """The student with its first weights, and new exits and members."""
    shape, classes, keys = job.preprocessing.shape, job.splits.train.classes, recipe.keys
    if isinstance(job.start, Model) and isinstance(recipe.student, Timm):
        continue_from(student, shape, batches, job.start, keys.weights)
    elif isinstance(job.start, Model):
        start_from(student, shape, classes, job.start, keys.weights)
    elif job.start and job.start.keys() == student.state_dict().keys():
        load_any_size(student, job.start)
    elif isinstance(recipe.student, TimmCells):
        probe_head(student, batches, recipe.background)
    members = [make_member(title, job.preprocessing, len(classes), recipe.levels) for title in keys.members]
    members.sort(key=lambda member: member.macs)
    heads = heads_for(recipe.student, exit_heads(student, shape, len(classes), recipe.exits))
    return Trainables(student, heads, members, job.preprocessing, classes, (batches.mean, batches.std))


def build_phases(
    job: Job, recipe: ResolvedRecipe, networks: Trainables, batches: Batches, checkpoint: Checkpoint
) -> tuple[list[Method], list[Phase]]:
    """The phases train `networks` in place. Each method edits the student's phase as those before left it."""
    keys, labels = recipe.keys, CrossEntropy(recipe.smoothing)
    if isinstance(recipe.student, TimmCells):
        labels = CrossEntropy(recipe.smoothing, balancing_weights(job.splits.train), recipe.background)
    setup = Setup(
        networks,
        job.splits,
        batches,
        labels,
        keys.learning_rate,
        recipe.warp,
        recipe.light,
        recipe.small_images_first,
    )
    teaching, loss = distillation(setup, recipe.teacher, keys.temperature, keys.alpha)

    methods: list[Method] = []
    if isinstance(recipe.student, Timm):
        # Every layer has to make up for pruned channels.
        methods.append(FineTuning(networks, recipe.frozen if keys.keep == 1 else 0, recipe.fine_tuning_rate))
    if isinstance(recipe.student, TimmCells):
        methods.append(GentleFineTuning(networks.student, recipe.fine_tuning_rate))
    methods.append(teaching)
    if keys.grow:
        most = None if keys.max_parameters == "auto" else keys.max_parameters
        target, seed = float(keys.accuracy), (keys.seed_width, keys.seed_density)
        methods.append(SparseTraining(setup, job.precision, target, most, seed, keys.partial_area))
    if keys.keep < 1:
        methods.append(ChannelPruning(keys.keep))
    if networks.members:
        methods.append(CascadeTraining(setup, loss, keys, keys.together, keys.gradient == "exact"))
    methods.append(
        EarlyExits(setup, recipe.student, keys.exit_epochs, keys.exits == "auto", keys, checkpoint)
    )

    earlier, student, later = [], setup.phase("student", networks.student, loss), []
    for method in methods:
        earlier += method.earlier_phases()
        student = method.edit(student)
        later += method.later_phases()
    phases = [*earlier, student, *later]
    if keys.mirror == "auto":
        mirroring = MirrorIfHarmless(job.splits.validation or job.splits.train.labelled())
        phases[0] = replace(phases[0], callbacks=[*phases[0].callbacks, mirroring])
    return methods, phases
