"""What a recipe's keys for growing and pruning do to the student's phase."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torch import nn

from edgesift.errors import EdgesiftError
from edgesift.images import LabelledImages
from edgesift.learn.engine.augmentation_schedules import SmallImagesFirst
from edgesift.learn.engine.optimizers import sparse_optimizers
from edgesift.learn.engine.phase import Phase
from edgesift.learn.engine.progress import note
from edgesift.learn.methods.grow_prune.callback import GrowAndPrune
from edgesift.learn.methods.grow_prune.masked_network import Chain
from edgesift.learn.pipeline.recipe import Recipe
from edgesift.model import Model, Shape, costs


def growing(
    phase: Phase,
    network: nn.Module,
    shape: Shape,
    recipe: Recipe,
    validation: LabelledImages,
    accuracy_as_saved: Callable[[], float],
) -> tuple[Phase, GrowAndPrune]:
    """Makes the untrained network a seed."""
    accuracy, chain = float(recipe.accuracy), Chain(network, shape, with_areas=recipe.partial_area > 0)
    most = chain.parameters if recipe.max_parameters == "auto" else recipe.max_parameters
    chain.make_seed(recipe.seed_width, recipe.seed_density)
    if chain.parameters > most:
        raise EdgesiftError(
            f"the seed has {chain.parameters:,} parameters, over max_parameters of {most:,}: "
            "raise that, or lower seed_width or seed_density"
        )
    nest = GrowAndPrune(
        chain,
        validation,
        phase.loss,
        accuracy,
        most,
        recipe.partial_area,
        lambda: accuracy_as_saved() >= accuracy,
    )
    # Each round judges the network on images of the full size.
    callbacks = [each for each in phase.callbacks if not isinstance(each, SmallImagesFirst)]
    optimizers = partial(sparse_optimizers, rate=recipe.learning_rate)
    return replace(phase, callbacks=[*callbacks, nest], optimizers=optimizers), nest


def with_verdict(model: Model, recipe: Recipe, accuracy: float) -> Model:
    """Say and note whether a saved model, of this accuracy on validation images, met the target."""
    size = costs.parameters(model.ops_for([len(model.stages) - 1]))
    found = f"{accuracy:.2%} on validation images with {size:,} parameters"
    verdict = f"met {recipe.accuracy:.2%}: {found}"
    if accuracy < float(recipe.accuracy):
        verdict = (
            f"missed {recipe.accuracy:.2%}: the best network has {found}; train longer or let it grow more"
        )
    note(verdict)
    return replace(model, notes={**model.notes, "target": verdict})
