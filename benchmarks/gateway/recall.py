"""Whether the recall asked for is kept, and how many frames it takes.

python -m benchmarks.gateway.recall MODEL.sift DATA

The rows "as saved" put DATA's test split through the gateway's rule, with the scores in the model's file.
The rows "drawn" divide that split afresh each time: one part chooses the exits' leeways, one sets the
thresholds, and the rest is measured. Each figure is a mean over the classes.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import edgesift
from edgesift.calibrate.conformal import scores_for
from edgesift.cli.output import print_table
from edgesift.images import open_data
from edgesift.model.conformal.rule import RecallRule
from edgesift.model.conformal.thresholds import pool_for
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
    rows = list(as_saved(classifier, pixels, labels, logits))
    for images in options.calibration:
        rows += drawn(classifier.model, logits, labels, images, options.draws)
    print_table(("calibration", "asked", "kept", "sent per wanted frame", "missing twice as many"), rows)


def as_saved(classifier, pixels, labels, logits):
    model, classes = classifier.model, range(len(classifier.classes))
    for recall in RECALLS:
        rule = RecallRule(model, [pool_for(model.scores, [k], recall) for k in classes])
        sent = rule.passes(enumerate(logits), classifier.unfamiliar(pixels)).T
        yield row(
            f"as saved, {model.scores.counts.min()} or more", recall, *kept_and_cost(sent, labels, recall)
        )


def drawn(model, logits, labels, images, draws):
    chance, classes = np.random.default_rng(0), range(len(model.classes))
    results = {recall: [] for recall in RECALLS}
    for _ in range(draws):
        parts = [
            np.split(chance.permutation(np.flatnonzero(labels == k)), [images, 2 * images]) for k in classes
        ]
        validation, calibration, rest = map(np.concatenate, zip(*parts, strict=True))
        scores = scores_for(
            model, logits[:, validation], labels[validation], logits[:, calibration], labels[calibration]
        )
        for recall, figures in results.items():
            rule = RecallRule(replace(model, scores=scores), [pool_for(scores, [k], recall) for k in classes])
            figures.append(kept_and_cost(rule.passes(enumerate(logits[:, rest])).T, labels[rest], recall))
    for recall, figures in results.items():
        yield row(f"drawn, {images}", recall, *np.mean(figures, axis=0))


def kept_and_cost(sent, labels, recall):
    """Recall, frames sent for each wanted one, and the classes that miss over twice the allowed share.

    `sent` is (classes, images).
    """
    wanted = labels == np.arange(len(sent))[:, None]
    counts = wanted.sum(axis=1)
    kept = (sent & wanted).sum(axis=1) / counts
    return kept.mean(), np.mean(sent.sum(axis=1) / counts), np.mean(1 - kept > 2 * (1 - recall))


def row(title, recall, kept, cost, short):
    return title, str(recall), f"{kept:.4f}", f"{cost:.3f}", f"{short:.1%}"


if __name__ == "__main__":
    main()
