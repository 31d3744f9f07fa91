import gc
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import edgesift
from edgesift.compiler.targets import TARGETS, host_targets
from edgesift.images import LabelledImages
from edgesift.model import costs, save_model
from edgesift.model.interpreter import interpret
from edgesift.runtime import evaluate, time_layers
from tests.graphs import random_pixels, with_exits

MODEL = with_exits()


@pytest.fixture(scope="module", params=[None, "reference"])
def classifier(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.sift"
    save_model(MODEL, path)
    return edgesift.load(path, target=request.param, threads=3)


@pytest.mark.parametrize("count", [0, 1, 2, 500])
def test_batches_of_any_size_match_the_interpreter(classifier, count):
    pixels = random_pixels(MODEL, 502)[2 : 2 + count]
    result = classifier.run(pixels)
    assert (result.logits.shape, result.logits.dtype, result.exit.shape) == ((count, 4), np.float32, (count,))
    if count:
        logits, exits = interpret(MODEL, pixels)
        np.testing.assert_array_equal(result.logits, logits)
        np.testing.assert_array_equal(result.exit, exits)


def test_one_image_needs_no_batch_axis(classifier):
    pixels = random_pixels(MODEL)
    single = classifier.run(pixels[3], speed="medium")
    assert (single.logits.shape, int(single.exit)) == ((4,), 1)
    np.testing.assert_array_equal(single.logits, classifier.run(pixels, speed="medium").logits[3])


def test_strided_views_are_read_as_they_look(classifier):
    view = random_pixels(MODEL)[::2, ::-1, :, ::-1]
    np.testing.assert_array_equal(classifier.run(view).logits, classifier.run(view.copy()).logits)


@pytest.mark.parametrize(
    "pixels",
    [
        np.zeros((12, 10, 3), np.float32),
        np.zeros((12, 10, 3), np.int8),
        np.zeros((10, 12, 3), np.uint8),
        np.zeros((2, 3, 12, 10), np.uint8),
        np.zeros((1, 1, 12, 10, 3), np.uint8),
        np.zeros((), np.uint8),
        [[1, 2]],
        None,
    ],
)
def test_wrong_pixels_are_refused_with_the_right_shape(classifier, pixels):
    with pytest.raises(edgesift.ImageError, match=r"uint8 array of shape .*12, 10, 3"):
        classifier.run(pixels)


def test_every_form_of_an_image_gives_one_prediction(classifier, tmp_path):
    pixels = random_pixels(MODEL)[4]
    Image.fromarray(pixels).save(tmp_path / "image.png")
    content = (tmp_path / "image.png").read_bytes()
    forms = [
        tmp_path / "image.png",
        str(tmp_path / "image.png"),
        content,
        Image.open(io.BytesIO(content)),
        pixels,
    ]
    (prediction,) = {classifier.predict(form, speed="slow") for form in forms}
    odds = np.exp(interpret(MODEL, pixels[None], "slow")[0][0])
    assert (prediction.label, prediction.exit) == (MODEL.classes[odds.argmax()], 2)
    assert prediction.confidence == pytest.approx(odds.max() / odds.sum())


def test_several_exits_from_one_pass(classifier):
    pixels = random_pixels(MODEL)[5]
    expected = {0: classifier.predict(pixels, "fast"), 2: classifier.predict(pixels, "slow")}
    assert classifier.predict_at(pixels, [2, 0]) == expected
    with pytest.raises(edgesift.EdgesiftError, match="exits are 0 to 2"):
        classifier.predict_at(pixels, [3])


def test_threads_can_share_a_classifier():
    classifier, pixels = edgesift.load(MODEL), random_pixels(MODEL, 400)
    gc.collect()
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(classifier.run, pixels))
    np.testing.assert_array_equal([result.logits for result in results], interpret(MODEL, pixels)[0])


def test_unknown_speeds_and_targets_are_refused(classifier):
    with pytest.raises(edgesift.EdgesiftError, match="auto, fast, medium, slow"):
        classifier.run(random_pixels(MODEL), speed="quick")
    with pytest.raises(edgesift.EdgesiftError, match="no target 'sse9'"):
        edgesift.load(MODEL, target="sse9")


def test_a_target_that_the_cpu_lacks_is_refused(monkeypatch):
    monkeypatch.setattr("edgesift.compiler.targets._host_features", dict)
    assert host_targets() == ["generic"]
    for name in set(TARGETS) - {"generic"}:
        with pytest.raises(edgesift.EdgesiftError, match="this CPU lacks"):
            edgesift.load(MODEL, target=name)


def test_evaluation_matches_classes_by_name(classifier):
    pixels = random_pixels(MODEL, 40)
    logits, exits = interpret(MODEL, pixels)
    labels = logits.argmax(axis=1)
    labels[:10] = (labels[:10] + 1) % 4
    result = evaluate(classifier, LabelledImages.from_arrays(pixels, 3 - labels, MODEL.classes[::-1]))
    assert (result.images, result.accuracy) == (40, 0.75)
    assert result.mean_macs == np.mean([costs.macs_by_exit(MODEL, "auto")[index] for index in exits])
    with pytest.raises(edgesift.DataError, match="'hat', which the model does not know"):
        evaluate(classifier, LabelledImages.from_arrays(pixels[:1], [0], ["hat"]))


def test_every_layer_gets_a_time(classifier):
    times = time_layers(classifier, random_pixels(MODEL)[3])
    assert list(times) == [op.name for op in MODEL.ops if op.kind == "conv"]
    assert min(times.values()) >= 0
    assert sum(times.values()) > 0


@pytest.mark.parametrize(
    ("arguments", "cause"), [((None,), "not NoneType"), ((with_exits((0.5, 0.5)), None, 1.5), "whole number")]
)
def test_load_names_a_wrong_argument(arguments, cause):
    with pytest.raises(edgesift.EdgesiftError, match=cause):
        edgesift.load(*arguments)


def test_a_prediction_takes_one_images_logits_and_is_never_nan():
    classifier = edgesift.load(with_exits((0.5, 0.5)))
    logits = np.arange(len(classifier.classes), dtype=np.float32)
    assert classifier.prediction(logits[None], 0) == classifier.prediction(logits, 0)
    with pytest.raises(edgesift.EdgesiftError, match="one image has"):
        classifier.prediction(np.stack([logits, logits]), 0)
    for overflow in (np.inf, np.nan):
        prediction = classifier.prediction(logits + overflow, 0)
        assert (prediction.confidence, prediction.unfamiliar) == (1 / len(logits), True)
