"""Teachers that come trained: a saved model, or a timm network whose features are worked out once."""

from contextlib import closing

from torch import Tensor

from edgesift.errors import EdgesiftError
from edgesift.learn.data.loader import Batches
from edgesift.learn.engine.checkpoint import Checkpoint
from edgesift.learn.engine.progress import ProgressBar, note
from edgesift.learn.models.registry import is_architecture, is_saved_model
from edgesift.learn.models.timm import Teacher, UnavailableError
from edgesift.learn.pipeline.auto_config import TWIN, Plan
from edgesift.learn.pipeline.recipe import Recipe
from edgesift.model import Model, load_model
from edgesift.model.cascade import in_class_order
from edgesift.preprocessing import Preprocessing


def saved_teacher(recipe: Recipe, preprocessing: Preprocessing, classes: tuple[str, ...]) -> Model | None:
    """The teacher, if the recipe names a .sift file."""
    if not is_saved_model(recipe.teacher):
        return None
    name = str(recipe.teacher)
    teacher = load_model(name)
    if odd := sorted(set(teacher.classes) ^ set(classes)):
        raise EdgesiftError(f"the teacher {name} and the data differ in the class {odd[0]!r}")
    own = teacher.preprocessing
    if own != preprocessing:
        raise EdgesiftError(
            f"the teacher {name} and the student must take the same input, not {own.shape} with fit "
            f"{own.fit!r} and {preprocessing.shape} with {preprocessing.fit!r}: set size and fit"
        )
    return in_class_order(teacher, classes, name)


def teacher_features(recipe: Recipe, plan: Plan, batches: Batches, checkpoint: Checkpoint) -> Tensor | None:
    """A timm teacher's, worked out once and kept in the checkpoint."""
    name = plan.teacher
    if "features" not in checkpoint.state and is_from_timm(name):
        try:
            shape = batches.images.pixels(slice(1)).shape[1:]
            teacher = Teacher(name, recipe.teacher_weights, shape, batches.device)
        except UnavailableError as error:
            if recipe.teacher != "auto":
                raise
            note(f"training without a teacher: {error}")
            checkpoint.state["features"] = None
        else:
            with closing(ProgressBar("teacher")) as bar:
                checkpoint.state["features"] = teacher.features(
                    batches.images, lambda share: bar.show(share, name)
                )
    return checkpoint.state.get("features")


def is_from_timm(name: bool | str) -> bool:
    return isinstance(name, str) and not (
        name in ("", "auto", TWIN) or is_architecture(name) or is_saved_model(name)
    )
