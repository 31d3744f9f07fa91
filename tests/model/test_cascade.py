from dataclasses import replace

import numpy as np
import pytest

import edgesift
from edgesift.errors import ModelError
from edgesift.model import IMAGE, Policy, PolicyThreshold, Relu, Resize, costs, load_model, save_model
from edgesift.model.cascade import cascade_of, mirrored, networks, with_only
from edgesift.model.interpreter import interpret, run_ops
from edgesift.model.quantize import quantize
from tests.graphs import Graph, random_pixels, random_policy, with_exits
from tests.members import CLASSES, evidence, member


def small(shape, width=4):
    graph = Graph(shape)
    graph.dense(graph.op(Relu, graph.conv(graph.normalised(), width, padding=(1, 1, 1, 1))), 4)
    model = graph.model()
    return quantize(model, random_pixels(model))


def shrunk(pixels, size):
    graph = Graph(pixels.shape[1:])
    name = graph.op(Resize, IMAGE, size=size)
    graph.dense(graph.normalised(name), 2)
    model = graph.model()
    return run_ops(model, pixels, model.ops[:1])[name]


@pytest.mark.parametrize("size", [(12, 10), (6, 5), (9, 7), (1, 1), (5, 10)])
def test_resizing_gives_the_mean_of_the_area_covered(size):
    pixels = np.random.default_rng(0).integers(256, size=(2, 12, 10, 3), dtype=np.uint8)
    fine = pixels.repeat(size[0], axis=1).repeat(size[1], axis=2)
    means = fine.reshape(2, size[0], 12, size[1], 10, 3).mean(axis=(2, 4))
    assert np.abs(shrunk(pixels, size) - means).max() <= 0.5 + 1e-4


def test_members_keep_their_answers_and_run_from_the_cheapest():
    members = {"large": with_exits(), "tiny": small((6, 5, 3)), "twin": small((6, 5, 3), 6)}
    model = cascade_of(members)
    pixels = random_pixels(model)
    assert model.preprocessing == members["large"].preprocessing
    assert networks(model) == [0, 1, 2, 2, 2]
    assert sum(isinstance(op, Resize) for op in model.ops) == 1
    classifier = edgesift.load(model)
    for index, name in enumerate(("tiny", "twin")):
        got = [classifier.logits_at(image, [index])[index] for image in pixels]
        np.testing.assert_array_equal(got, interpret(members[name], shrunk(pixels, (6, 5)))[0])
    np.testing.assert_array_equal(
        classifier.run(pixels).logits, interpret(members["large"], pixels, "slow")[0]
    )


def test_a_mirrored_member_answers_as_on_the_mirrored_image_and_adds_little_to_the_file(tmp_path):
    network = small((12, 10, 3), 64)
    model, pixels = cascade_of({"plain": network, "again": mirrored(network)}), random_pixels(network)
    np.testing.assert_array_equal(
        edgesift.load(model).run(pixels).logits, interpret(network, pixels[:, :, ::-1])[0]
    )
    for name, each in (("one", network), ("both", model)):
        save_model(each, tmp_path / name)
    assert (tmp_path / "both").stat().st_size < 1.1 * (tmp_path / "one").stat().st_size


def test_classes_in_another_order_are_matched_by_name():
    model = cascade_of({"backwards": member(0, 0.001, CLASSES[::-1]), "last": member(0, 0.002)})
    pixels = evidence((1, 1, 1), 20).pixels(slice(None))
    np.testing.assert_allclose(interpret(model, pixels, "fast")[0], interpret(model, pixels, "slow")[0])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (
            replace(small((6, 5, 3)), classes=tuple("abcd")),
            "same classes, but b.sift has 'a' and a.sift does not",
        ),
        (small((6, 5, 1)), "b.sift takes 1 channels"),
        (small((4, 11, 3)), "b.sift's input of 11×4 cannot be made by shrinking"),
    ],
)
def test_members_that_do_not_fit_together_are_refused(other, message):
    with pytest.raises(ModelError, match=message):
        cascade_of({"a.sift": with_exits(), "b.sift": other})


def test_removing_an_exit_keeps_the_trunk_that_later_ones_need():
    model = with_exits((None, None))
    fewer, pixels = with_only(model, [0, 2]), random_pixels(model)
    assert len(fewer.ops) == len(model.ops) - 1
    np.testing.assert_array_equal(interpret(fewer, pixels)[0], interpret(model, pixels)[0])


def with_policy(policy, level=0.0):
    model = with_exits((None, None))
    first = replace(model.stages[0], policy=policy, stop=PolicyThreshold(level))
    return replace(model, stages=(first, *model.stages[1:]))


@pytest.mark.parametrize("target", [None, "generic", "reference"])
@pytest.mark.parametrize("seed", range(4))
def test_a_saved_policy_stops_each_image_of_a_batch_exactly_at_its_level(tmp_path, target, seed):
    policy = random_policy(4, np.random.default_rng(seed))
    model = with_policy(policy)
    pixels = random_pixels(model, 41)
    scores = policy.score(model.stages[0].probabilities(interpret(model, pixels, "fast")[0]))
    for level in (np.median(scores), np.nextafter(np.median(scores), np.float32(np.inf))):
        save_model(with_policy(policy, float(level)), tmp_path / "m.sift")
        exits = edgesift.load(tmp_path / "m.sift", target).run(pixels).exit
        np.testing.assert_array_equal(exits, np.where(scores >= level, 0, 2))
    spent = costs.macs_by_exit(load_model(tmp_path / "m.sift"), "auto")
    assert spent[0] == costs.macs_by_exit(model, "fast")[0] + policy.macs


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: with_policy(None), "needs a policy"),
        (lambda: with_policy(Policy((np.zeros((4, 1), "f4"),), (np.zeros(1, "f4"),))), r"shape \(5, 1\)"),
        (lambda: with_policy(Policy((np.zeros((5, 2), "f4"),), (np.zeros(2, "f4"),))), "one score"),
        (lambda: PolicyThreshold(float("nan")), "within"),
        (lambda: shrunk(np.zeros((1, 4, 4, 3), np.uint8), (5, 4)), "up to the image's"),
        (lambda: shrunk(np.zeros((1, 4, 4, 3), np.uint8), (0, 4)), "from 1 pixel"),
    ],
)
def test_what_compiled_code_could_not_run_safely_is_refused(make, message):
    with pytest.raises(ModelError, match=message):
        make()
