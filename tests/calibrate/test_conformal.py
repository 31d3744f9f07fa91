"""The promise itself, measured over many calibration draws from a made-up world."""

import numpy as np
import pytest

from edgesift.calibrate.conformal import scores_for
from edgesift.model import IMAGE, Affine, Conv, Model, Stage, Threshold
from edgesift.preprocessing import Preprocessing


def cascade(classes, widths=(1, 1, 1), temperature=1.0, confidence=0.0):
    """Member k spends work in proportion to widths[k]. By default auto lets any exit drop any frame."""
    ones = np.ones(3, np.float32)
    shared = (Affine(name="x", inputs=(IMAGE,), gain=ones, offset=ones),)
    stages = []
    for index, width in enumerate(widths):
        wide, head = np.ones((width, 1, 1, 3), np.float32), np.ones((classes, 1, 1, width), np.float32)
        ops = (
            Conv(name=f"wide{index}", inputs=("x",), weights=wide, bias=np.zeros(width, np.float32)),
            Conv(name=f"exit{index}", inputs=(f"wide{index}",), weights=head, bias=head[:, 0, 0, 0]),
        )
        stop = Threshold(confidence) if index < len(widths) - 1 else None
        stages.append(Stage((shared if index == 0 else ()) + ops, stop, temperature))
    return Model(Preprocessing(1, 1), tuple(map(str, range(classes))), tuple(stages))


def draw(chance, labels, classes, skills=(2.5, 3, 3), shape=lambda logits: logits):
    """Logits (stages, images, classes). The stages err independently, which is hardest on the bound."""
    skills = np.reshape(skills, (-1, 1, 1))
    noisy = chance.normal(size=(len(skills), len(labels), classes)) + skills * np.eye(classes)[labels]
    return shape(skills * noisy).astype(np.float32), labels


def forwarded(model, scores, logits, wanted, recall):
    tempered = logits[scores.exits].astype(np.float64) / model.stages[0].temperature
    weights = np.exp(tempered - tempered.max(axis=-1, keepdims=True))
    probability = weights[..., wanted].sum(axis=-1) / weights.sum(axis=-1)
    return (probability >= scores.thresholds(wanted, recall)[:, None]).all(axis=0)


def mean_recall(model, wanted, recall, images, draws=80, **world):
    """The mean over calibration draws of `images` of the wanted classes, and its standard error."""
    chance, classes, recalls = np.random.default_rng(0), len(model.classes), []
    validation = draw(chance, np.arange(200) % min(classes, 4), classes, **world)
    for _ in range(draws):
        scores = scores_for(
            model, *validation, *draw(chance, chance.choice(wanted, images), classes, **world)
        )
        logits, _ = draw(chance, chance.choice(wanted, 1000), classes, **world)
        recalls.append(forwarded(model, scores, logits, wanted, recall).mean())
    return np.mean(recalls), np.std(recalls) / np.sqrt(draws), scores


@pytest.mark.parametrize(("recall", "images"), [(0.95, 19), (0.8, 49)])
def test_several_exits_together_miss_what_was_allowed_no_more_and_no_less(recall, images):
    mean, error, scores = mean_recall(cascade(4, (1, 10, 100)), [1], recall, images)
    assert len(scores.exits) > 1
    assert abs(mean - recall) < 3 * error


@pytest.mark.parametrize(
    "shape",
    [lambda logits: np.rint(logits / 8), lambda logits: 300 * logits, np.zeros_like],
    ids=["ties", "probabilities of 0 and 1", "one answer for all"],
)
@pytest.mark.parametrize("wanted", [[1], [0, 2, 3]])
def test_awkward_logits_keep_the_recall(shape, wanted):
    mean, error, _ = mean_recall(cascade(4, (1, 10)), wanted, 0.9, 19, 60, skills=(1.5, 2), shape=shape)
    assert mean >= 0.9 - 3 * error


@pytest.mark.parametrize(
    ("classes", "most"), [(5, 0.958), (16, 0.958), (17, 0.98)], ids=["five", "all stored", "some stored"]
)
@pytest.mark.parametrize("pool", [slice(2, 4), slice(1, None)], ids=["two", "all but one"])
def test_a_pool_keeps_its_recall_without_forwarding_everything(classes, most, pool):
    model, wanted = cascade(classes, (1,), temperature=1.3), list(range(classes))[pool]
    mean, error, _ = mean_recall(model, wanted, 0.95, 99, skills=(2,))
    assert 0.95 - 3 * error < mean < most


def test_an_early_exit_is_asked_only_if_it_knows_something_and_saves_work():
    chance, labels = np.random.default_rng(0), np.arange(2000) % 4

    def exits(widths, skills, confidence=0.0):
        images = draw(chance, labels, 4, skills)
        return scores_for(cascade(4, widths, confidence=confidence), *images, *images).exits.tolist()

    assert exits((1, 100), (3, 3)) == [0, 1]
    assert exits((10, 100), (0.01, 3)) == [1]
    assert exits((1, 100), (0.5, 3), confidence=1.0) == [1]


def test_a_thousand_classes_take_a_few_bytes_an_image():
    images = draw(np.random.default_rng(0), np.arange(1000), 1000, (5,))
    scores = scores_for(cascade(1000, (1,)), *images, *images)
    scores.check(1, 1000)
    assert sum(array.nbytes for array in vars(scores).values() if array is not None) < 30 * 1000


def test_no_images_at_all_give_scores_that_promise_nothing():
    nothing = np.zeros((2, 0, 3), np.float32), np.zeros(0, np.int64)
    scores = scores_for(cascade(3, (1, 1)), *nothing, *nothing)
    scores.check(2, 3)
    assert scores.images([0, 1, 2]) == 0
