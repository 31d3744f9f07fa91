"""A sweep of distillation's temperature and weight, and Wasserstein distances in place of KL.

python -m benchmarks.distillation TEACHER DATA [--student NAME] [--epochs N]
"""

import argparse
from functools import partial
from pathlib import Path

import torch

import edgesift
from edgesift.calibrate.temperature import cross_entropy, fit_temperature
from edgesift.images import open_data
from edgesift.learn import Batches, CrossEntropy, Epochs, fit, lower
from edgesift.learn.engine.augmentation_schedules import SmallImagesFirst
from edgesift.learn.engine.cpu_tuning import keep_freed_memory
from edgesift.learn.engine.losses import divergence
from edgesift.learn.models.registry import architecture
from edgesift.runtime import evaluate

SETTINGS = [(3, 0.8), (1, 0.8), (8, 0.8), (3, 0.4), (3, 1.0)]
BLUR, SINKHORN_STEPS = 0.05, 15


def kl(logits, taught, temperature):
    return temperature**2 * divergence(logits / temperature, taught / temperature)


def wasserstein(logits, taught, temperature, distances):
    """Sinkhorn's divergence. Its gradient for the student's side is a difference of two potentials."""
    ours, theirs = (logits / temperature).softmax(1), (taught / temperature).softmax(1)
    kernel = (-distances / BLUR).exp()
    with torch.no_grad():
        across, own = torch.ones_like(ours), torch.ones_like(ours)
        for _ in range(SINKHORN_STEPS):
            across = 1 / ((theirs / ((ours * across) @ kernel)) @ kernel)
            own = (own / ((ours * own) @ kernel)).sqrt()
    return temperature**2 * (BLUR * (across / own).log() * ours).sum(1).mean()


def class_distances(teacher, images):
    """Classes whose logits rise and fall together are near each other."""
    logits = torch.from_numpy(teacher.run(images.spread(1000).pixels(slice(None)), "slow").logits)
    distances = (1 - torch.corrcoef(logits.T)).clamp(min=0)
    return distances / distances.max()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("teacher", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--student", default="cifar-vgg11x0.25")
    parser.add_argument("--epochs", type=float, default=2)
    arguments = parser.parse_args()
    teacher = edgesift.load(arguments.teacher)
    settings, classes = teacher.model.preprocessing, teacher.classes
    splits = open_data(arguments.data).split(settings, teacher.model.notes["seed"])
    keep_freed_memory()
    batches, labels, answers = Batches(splits.train, 256, shift=0.07, mirror=True), CrossEntropy(0.2), {}

    def loss(distance, temperature, alpha, logits, batch):
        # Every run gets the same batches, so the teacher answers each once.
        key = hash(batch.pixels.tobytes())
        if key not in answers:
            answers[key] = torch.from_numpy(teacher.run(batch.pixels, "slow").logits)
        soft = distance(logits.float(), answers[key], temperature)
        return alpha * soft + (1 - alpha) * labels(logits, batch)

    by_likeness = partial(wasserstein, distances=class_distances(teacher, splits.train))
    runs = [("no teacher", "", "", labels)]
    runs += [("KL", *pair, partial(loss, kl, *pair)) for pair in SETTINGS]
    runs += [("Wasserstein", *pair, partial(loss, by_likeness, *pair)) for pair in SETTINGS[:2]]
    print("| loss | T | α | validation cross-entropy | validation | test |")
    for name, temperature, alpha, own_loss in runs:
        torch.manual_seed(0)
        student = architecture(arguments.student, settings.shape, len(classes))
        fit(student, batches, own_loss, Epochs(arguments.epochs), [SmallImagesFirst(0.5)])
        classifier = edgesift.load(lower(student, settings, classes, batches.mean, batches.std))
        logits, truth = classifier.run(splits.validation.pixels(slice(None))).logits, splits.validation.labels
        surprise = cross_entropy(logits / fit_temperature(logits, truth), truth)
        scores = " | ".join(
            f"{evaluate(classifier, part).accuracy:.1%}" for part in (splits.validation, splits.test)
        )
        print(f"| {name} | {temperature} | {alpha} | {surprise:.3f} | {scores} |", flush=True)


if __name__ == "__main__":
    main()
