from dataclasses import replace

import numpy as np
import pytest

import edgesift
from edgesift import EdgesiftError
from edgesift.calibrate import Goal, calibrate
from edgesift.calibrate.exits.ensembling import after_averaging, with_averaging
from edgesift.calibrate.exits.frontier import frontier
from edgesift.calibrate.provenance import unknown_to, with_provenance
from edgesift.calibrate.stage_logits import StageLogits
from edgesift.calibrate.temperature import with_temperatures
from edgesift.model import Blend, Stage, costs
from edgesift.model.cascade import cascade_of, without_calibration
from edgesift.runtime import evaluate
from tests.members import evidence, evidence_splits, member

SPLITS = evidence_splits((2.0, 2.8, 3.5))
MANY = replace(evidence_splits((2.0, 2.8, 3.5), 6000), test=evidence((2.0, 2.8, 3.5), 24_000, seed=4))
"""Among 1,500 images, chance alone moves an accuracy of 85% by up to two points."""


def cascade(costs=(0.002, 0.01, 0.05)):
    return cascade_of({f"row {row}": member(row, cost) for row, cost in enumerate(costs)})


def calibrated(model=None, splits=SPLITS, **goal):
    return edgesift.load(calibrate(model or cascade(), splits.validation, splits.calibration, Goal(**goal)))


def loss(classifier, images=SPLITS.test):
    return np.mean(evaluate(classifier, images, "slow").correct & ~evaluate(classifier, images).correct)


def test_a_looser_promise_saves_more_and_each_holds_on_new_images():
    spent = []
    for max_loss in (0.005, 0.01, 0.05):
        classifier = calibrated(max_loss=max_loss)
        assert loss(classifier) <= max_loss
        assert f"at most {100 * max_loss:g}% of images" in classifier.model.notes["auto"]
        spent.append(evaluate(classifier, SPLITS.test).mean_macs)
    assert 25_000 > spent[0] > spent[1] > spent[2]


def test_too_few_images_never_stop_early_and_the_note_says_what_they_could_promise():
    few = replace(SPLITS, calibration=SPLITS.calibration.subset(slice(100)))
    model = calibrated(splits=few).model
    assert model.exits("auto") == (2,)
    assert "takes 299 calibration images, and there are 100; they could promise 2.96%" in model.notes["auto"]
    assert len(calibrated(splits=few, max_loss=0.0296 * 2).model.exits("auto")) > 1


def test_averaging_beats_the_last_member_and_is_reproduced_bit_for_bit():
    averaged, plain = calibrated(), calibrated(average=False)
    assert not any(isinstance(op, Blend) for op in plain.model.ops)
    errors = [1 - evaluate(each, SPLITS.test, "slow").accuracy for each in (averaged, plain)]
    assert errors[0] < errors[1] / 2
    alone = StageLogits.of(edgesift.load(without_calibration(averaged.model)), SPLITS.validation)
    np.testing.assert_array_equal(
        after_averaging(averaged.model, alone).logits, StageLogits.of(averaged, SPLITS.validation).logits
    )


def test_a_member_that_a_cheaper_one_beats_is_removed():
    model = calibrated(splits=evidence_splits((2.8, 0.5, 3.5))).model
    assert [stage.ops[0].name for stage in model.stages] == ["member0.scale", "member2.scale"]
    assert model.exits("auto") == (0, 1)


def test_a_costliest_member_that_is_plainly_worse_is_removed():
    model = calibrated(splits=evidence_splits((2.0, 3.5, 0.5))).model
    assert [stage.ops[0].name for stage in model.stages] == ["member0.scale", "member1.scale"]


def with_exits(*rows):
    """One network, whose exits read these rows."""
    model = member(0, 0.002)
    stages = [member(row, 0.002 * (1 + at)).stages[0].ops[1:] for at, row in enumerate(rows)]
    named = (
        (replace(hidden, name=f"hidden{row}"), replace(head, name=f"row {row}", inputs=(f"hidden{row}",)))
        for row, (hidden, head) in zip(rows, stages, strict=True)
    )
    return replace(model, stages=tuple(Stage(model.ops[: not at] + ops) for at, ops in enumerate(named)))


@pytest.mark.parametrize("images", [40, 1500])
@pytest.mark.parametrize(
    ("skills", "kept"),
    [((2, 3.5, 1), [0, 1]), ((0, 2.5, 4), [1, 2]), ((3, 1.5, 4.5), [0, 2]), ((1.5, 2.5, 4), [0, 1, 2])],
    ids=["a bad last exit", "a first at chance", "a bad second", "all in order"],
)
def test_no_speed_is_a_bad_one_however_few_the_images(skills, kept, images):
    model = calibrated(with_exits(0, 1, 2), evidence_splits(skills, images)).model
    assert [stage.logits for stage in model.stages] == [f"row {row}" for row in kept]


def test_no_average_makes_a_stage_costlier_than_the_last():
    model = cascade((0.02, 0.04, 0.05))
    answers = StageLogits.of(edgesift.load(model), evidence((1, 1, 1), 6000))
    answers.logits[2] = answers.logits.sum(axis=0)  # It knows all that the others do, and needs no average.
    averaged = with_averaging(with_temperatures(model, answers), [0, 1], answers, Goal())
    assert [costs.macs(averaged, averaged.ops_for([k])) for k in range(3)] == [20_000, 40_000, 50_000]


def test_a_member_that_saves_nothing_is_not_asked_but_stays_for_the_fixed_speeds():
    model = calibrated(cascade((0.002, 0.045, 0.05)), evidence_splits((2.0, 2.2, 3.5))).model
    assert (len(model.stages), model.exits("auto")) == (3, (0, 2))


def test_two_equal_members_are_both_kept_where_their_average_is_better():
    splits = evidence_splits((0, 2.5, 2.5))
    classifier = calibrated(cascade((0.002, 0.05, 0.05)), splits)
    alone = evaluate(edgesift.load(member(2, 0.002)), splits.test).accuracy
    assert evaluate(classifier, splits.test).accuracy > alone + 0.05


def test_where_nothing_pays_auto_runs_the_last_member_alone():
    classifier = calibrated(cascade((0.04, 0.045, 0.05)), evidence_splits((0.3, 0.3, 3.5)))
    assert "no early stage earns its cost" in classifier.model.notes["auto"]
    assert evaluate(classifier, SPLITS.test).mean_macs == 50_000


@pytest.mark.parametrize("budget", [0.002, 0.004, 0.008])
def test_a_budget_is_kept_and_used_and_its_loss_is_stated(budget):
    classifier = calibrated(budget=budget)
    assert 0.8 * budget <= evaluate(classifier, SPLITS.test).mean_macs / 1e6 <= budget
    stated = float(classifier.model.notes["auto"].split("at most ")[1].split("%")[0]) / 100
    assert stated / 3 < loss(classifier) <= stated


def test_a_lower_accuracy_spends_less_and_each_holds_on_new_images():
    outcomes = {
        each: evaluate(calibrated(splits=MANY, min_accuracy=each), MANY.test) for each in (0.85, 0.93, 0.98)
    }
    assert all(wanted <= outcome.accuracy < wanted + 0.02 for wanted, outcome in outcomes.items())
    assert outcomes[0.85].mean_macs < outcomes[0.93].mean_macs < outcomes[0.98].mean_macs


@pytest.mark.parametrize(("splits", "least"), [(SPLITS, 0.93), (MANY, 0.94)])
def test_an_accuracy_that_only_easy_validation_images_allow_is_not_trusted(splits, least):
    easy = replace(splits, validation=evidence_splits((3.0, 3.0, 3.5)).validation)
    assert evaluate(calibrated(splits=easy, min_accuracy=0.94), splits.test).accuracy > least


def test_a_budget_that_no_stage_meets_is_refused_with_the_lowest():
    with pytest.raises(EdgesiftError, match=r"budget of 0.001 million MACs: the lowest .* is 0.002$"):
        calibrated(budget=0.001)
    with pytest.raises(EdgesiftError, match=r"budget of 1e-06 µs"):
        calibrated(budget=1e-6, cost="time")


def test_time_as_the_cost_goes_by_the_clock_and_not_by_macs(monkeypatch):
    times = {"member0.hidden": 49.0, "member1.hidden": 1.0, "member2.hidden": 50.0}
    monkeypatch.setattr("edgesift.calibrate.cost_model.time_layers", lambda *_: times)
    model = calibrated(cost="time").model
    assert [model.stages[k].ops[0].name for k in model.exits("auto")] == ["member1.scale", "member2.scale"]


def test_a_higher_cost_weight_spends_less():
    spent = [evaluate(calibrated(cost_weight=alpha), SPLITS.test).mean_macs for alpha in (0.02, 0.3, 100.0)]
    assert spent[0] > spent[1] > spent[2] == 2000


def test_the_frontier_passes_through_auto_and_shows_each_member_alone():
    classifier = calibrated()
    curves, auto = frontier(classifier, SPLITS.test), evaluate(classifier, SPLITS.test)
    nearest = np.abs(curves.thresholds.million_macs - auto.mean_macs / 1e6).argmin()
    assert curves.thresholds.million_macs[nearest] == pytest.approx(auto.mean_macs / 1e6, rel=0.02)
    assert curves.thresholds.accuracies[nearest] == pytest.approx(auto.accuracy, abs=0.002)
    assert curves.alone.million_macs == pytest.approx([0.002, 0.01, 0.05])
    alone = [evaluate(edgesift.load(member(row, 0.002)), SPLITS.test).accuracy for row in range(3)]
    assert curves.alone.accuracies.tolist() == alone
    assert curves.policy is None


def test_images_that_a_member_was_trained_on_do_not_calibrate_or_test_the_cascade():
    own = replace(
        SPLITS, train=SPLITS.calibration.subset(slice(500)), validation=SPLITS.test.subset(slice(70))
    )
    parent = with_provenance(member(0, 0.002), own)
    left = unknown_to([parent], SPLITS)
    assert (len(left.validation), len(left.calibration), len(left.test)) == (1500, 1000, 5930)
    child = with_provenance(cascade(), left, [parent])
    assert len(unknown_to([child], SPLITS).calibration) == 1000
    assert SPLITS.test.seen_in(child.seen).sum() == 70
    with pytest.raises(EdgesiftError, match="made from all 1,500 validation images"):
        unknown_to([replace(child, held_out=0)], SPLITS)
    in_visits = replace(SPLITS.test, _visits=np.zeros(len(SPLITS.test._store), int))
    in_visits._visits[in_visits._rows] = np.arange(len(in_visits)) // 100
    assert len(unknown_to([parent], replace(SPLITS, test=in_visits)).test) == 5900


def test_an_exit_that_is_worse_than_a_cheaper_one_goes_even_if_auto_could_use_it():
    splits = evidence_splits((3.5, 3, 5))
    model = with_exits(0, 1, 2)
    hidden, head = member(2, 0.2).stages[0].ops[1:]
    dear = Stage((replace(hidden, name="hidden2"), replace(head, name="row 2", inputs=("hidden2",))))
    kept = calibrated(replace(model, stages=(*model.stages[:2], dear)), splits).model
    assert [stage.logits for stage in kept.stages] == ["row 0", "row 2"]
