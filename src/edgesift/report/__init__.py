"""One self-contained HTML page on how well a model does, and how fast."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgesift.calibrate.exits.frontier import frontier
from edgesift.charts import templates_of
from edgesift.images import LabelledImages
from edgesift.model import costs
from edgesift.model.conformal.thresholds import DEFAULT_RECALL
from edgesift.report.confusion import confusion
from edgesift.report.examples import examples
from edgesift.report.forwarding import CLASSES_DRAWN, forwarding_curves
from edgesift.report.paths import short_paths
from edgesift.report.pruning import kept_pixels
from edgesift.report.speed import measure_layers, measure_settings
from edgesift.report.wording import counted, duration, percent, without_folders
from edgesift.runtime import Classifier, evaluate
from edgesift.runtime.accuracy import Accuracy


@dataclass(frozen=True)
class Origin:
    """What the page calls the model and the data, and how many of the data's images are not on it."""

    model: str
    data: str
    already_seen: int = 0
    skipped: int = 0
    unknown: int = 0
    """Of classes that the model lacks."""
    folder: Path | None = None
    """Images' paths are printed from here on. By default, from the folder that they all share."""


def render_report(classifier: Classifier, images: LabelledImages, origin: Origin) -> bytes:
    """The page for these images, which the model should not have seen."""
    model = classifier.model
    evaluation = evaluate(classifier, images)
    class_sizes = np.bincount(evaluation.labels, minlength=len(model.classes))
    path_of = short_paths(images, origin.folder)
    mistakes, easy, hard = examples(classifier, images, evaluation, path_of)
    templates = templates_of(__package__)
    templates.filters.update(number="{:,}".format, percent=percent, duration=duration, counted=counted)
    templates.filters.update(without_folders=without_folders)
    page = templates.get_template("page.html").render(
        origin=origin,
        model=model,
        target=classifier.target,
        parameters=costs.parameters(model.ops),
        accuracy=Accuracy.of(evaluation.correct, images.visits),
        largest_class=(model.classes[class_sizes.argmax()], class_sizes.max() / len(images)),
        untested=[model.classes[label] for label in np.flatnonzero(class_sizes == 0)],
        confusion=confusion(model.classes, evaluation, path_of),
        mistakes=mistakes,
        easy=easy,
        hard=hard,
        frontier=frontier(classifier, images) if len(model.stages) > 1 else None,
        kept_pixels=kept_pixels(model),
        mean_macs=evaluation.mean_macs,
        curves=forwarding_curves(classifier, images, evaluation),
        settings=measure_settings(classifier, images, evaluation),
        layers=measure_layers(classifier, images),
        wanted_recall=DEFAULT_RECALL,
        classes_drawn=CLASSES_DRAWN,
    )
    # A file name that is not UTF-8 holds lone surrogates.
    return page.encode(errors="replace")
