"""Thresholds against learned policies at equal cost, and how often the promise is broken.

python -m benchmarks.stopping MODEL DATA [--seed N]
"""

import argparse
from pathlib import Path

import numpy as np

import edgesift
from edgesift.calibrate import Goal
from edgesift.calibrate.exits.frontier import frontier
from edgesift.calibrate.exits.risk_control import last_safe_setting
from edgesift.calibrate.exits.threshold_grid import first_stops, threshold_grid, where_stopped
from edgesift.calibrate.stage_logits import StageLogits
from edgesift.images import open_data
from edgesift.runtime import evaluate

DRAWS = 200
SHARES_OF_AUTO = (0.5, 0.75, 1, 1.25)


def compare(classifier, splits):
    """Neither rule was fitted to the calibration images, so those can choose between the two."""
    spent = evaluate(classifier, splits.calibration).mean_macs / 1e6
    costs = np.array(SHARES_OF_AUTO) * spent
    print(f"| million MACs | {' | '.join(f'{cost:.1f}' for cost in costs)} |")
    for split in ("calibration", "test"):
        curves = frontier(classifier, getattr(splits, split))
        for name, curve in (("thresholds", curves.thresholds), ("policy", curves.policy)):
            accuracies = np.interp(costs, curve.million_macs, curve.accuracies, left=np.nan)
            print(f"| {name}, {split} | {' | '.join(f'{each:.2%}' for each in accuracies)} |")


def count_broken_promises(classifier, splits):
    """The test images stand for the world, so the true loss of any thresholds is known. Nothing is saved."""
    model, answers, goal = classifier.model, StageLogits.of(classifier, splits.test), Goal()
    rows = list(model.exits("auto"))
    stops = first_stops(answers.confidences(model)[rows[:-1]], threshold_grid(np.ones(len(rows) - 1)))
    lost, random, losses = where_stopped(answers.lost[rows], stops), np.random.default_rng(0), []
    for _ in range(DRAWS):
        rung = last_safe_setting(
            lost[:, random.integers(len(splits.test), size=len(splits.calibration))], goal
        )
        losses.append(0 if rung is None else lost[rung].mean())
    broken = np.sum(np.array(losses) > goal.max_loss)
    print(f"the promise was broken in {broken} of {DRAWS} draws; median true loss {np.median(losses):.2%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    classifier = edgesift.load(arguments.model)
    splits = open_data(arguments.data).split(classifier.model.preprocessing, arguments.seed)
    compare(classifier, splits)
    count_broken_promises(classifier, splits)


if __name__ == "__main__":
    main()
