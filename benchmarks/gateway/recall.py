"""Whether the recall asked for is kept, and how many frames it takes.

python -m benchmarks.gateway.recall MODEL.sift DATA

The rows "as saved" put DATA's test split through the gateway's router, with the scores in the model's file.
The rows "drawn" divide that split afresh each time: one part chooses the exits' leeways, one sets the
thresholds, and the rest is measured. Each figure is a mean over the classes.
"""

import argparse
from pathlib import Path

import numpy as np

import edgesift
from edgesift.calibrate.conformal import scores_for
from edgesift.cli.output import print_table
from edgesift.gateway.api.schemas import Rule
from edgesift.gateway.pipeline.matching import Router
from edgesift.gateway.pipeline.rules import Planner
from edgesift.gateway.pipeline.types import Subscription
from edgesift.images import open_data
from edgesift.model.conformal.scores import images_needed
from edgesift.runtime.evaluation import labels_for

RECALLS = (0.9, 0.95, 0.99)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--calibration", type=int, nargs="+", default=[19, 199], help="images of each class")
    options = parser.parse_args()
    classifier = edgesift.load(options.model)
    test, _ = open_data(options.data).for_evaluation(classifier.model.preprocessing)
    pixels, labels = test.pixels(slice(None)), labels_for(classifier, test)
    stages = range(len(classifier.model.stages))
    logits = np.stack([list(classifier.logits_at(image, stages).values()) for image in pixels], axis=1)
    rows = list(as_saved(classifier, pixels, labels))
    for images in options.calibration:
        rows += drawn(classifier.model, logits, labels, images, options.draws)
    print_table(("calibration", "asked", "kept", "standard error", "sent per wanted frame"), rows)


def as_saved(classifier, pixels, labels):
    planner, counts = Planner(classifier), classifier.model.scores.counts
    recalls = [recall for recall in RECALLS if images_needed(recall) <= counts.min()]
    rules = [Rule(classes=[name], recall=recall) for recall in recalls for name in classifier.classes]
    router = Router(
        classifier, [(Subscription(k, "", rule), planner.plan(rule)) for k, rule in enumerate(rules)]
    )
    sent = np.zeros((len(rules), len(labels)), bool)
    for number, image in enumerate(pixels):
        sent[[match.subscription.key for match in router.decide(image).matches], number] = True
    for recall, each in zip(recalls, np.split(sent, len(recalls)), strict=True):
        kept, cost = kept_and_cost(each, labels)
        yield f"as saved, {counts.min()} or more", str(recall), f"{kept:.4f}", "", f"{cost:.3f}"


def drawn(model, logits, labels, images, draws):
    chance, classes = np.random.default_rng(0), range(len(model.classes))
    tempered = logits / np.array([stage.temperature for stage in model.stages])[:, None, None]
    weights = np.exp(tempered - tempered.max(axis=-1, keepdims=True))
    probabilities = weights / weights.sum(axis=-1, keepdims=True)
    results = {recall: [] for recall in RECALLS if images_needed(recall) <= images}
    for _ in range(draws):
        parts = [
            np.split(chance.permutation(np.flatnonzero(labels == k)), [images, 2 * images]) for k in classes
        ]
        validation, calibration, rest = map(np.concatenate, zip(*parts, strict=True))
        scores = scores_for(
            model, logits[:, validation], labels[validation], logits[:, calibration], labels[calibration]
        )
        asked = probabilities[scores.exits][:, rest]
        for recall, figures in results.items():
            sent = [(asked[..., k] >= scores.thresholds([k], recall)[:, None]).all(axis=0) for k in classes]
            figures.append(kept_and_cost(np.array(sent), labels[rest]))
    for recall, figures in results.items():
        (kept, cost), error = np.mean(figures, axis=0), np.std(figures, axis=0)[0] / np.sqrt(draws)
        yield f"drawn, {images}", str(recall), f"{kept:.4f}", f"{error:.4f}", f"{cost:.3f}"


def kept_and_cost(sent, labels):
    """`sent` is (classes, images)."""
    wanted = labels == np.arange(len(sent))[:, None]
    counts = wanted.sum(axis=1)
    return np.mean((sent & wanted).sum(axis=1) / counts), np.mean(sent.sum(axis=1) / counts)


if __name__ == "__main__":
    main()
