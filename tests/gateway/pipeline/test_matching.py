import random
from dataclasses import replace

import numpy as np
import pytest

import edgesift
from edgesift.calibrate.conformal import scores_for
from edgesift.gateway import GatewayError
from edgesift.gateway.api.schemas import Rule
from edgesift.gateway.pipeline.matching import Matcher
from edgesift.gateway.pipeline.rules import RuleCompiler
from edgesift.gateway.pipeline.types import Subscription
from edgesift.model.familiarity import Familiarity, describe
from tests.gateway.support import CLASSES, classifier, stopping, tiny_model


def matcher(*rules, model=None):
    compiler = RuleCompiler(model or stopping())
    subscriptions = [Subscription(key, str(key), Rule(**rule)) for key, rule in enumerate(rules)]
    return Matcher(compiler.classifier, [(each, compiler.compile(each.rule)) for each in subscriptions])


def levels(*values):
    """What each exit reads, or all three."""
    return np.broadcast_to(np.uint8(values), (4, 4, 3)).copy()


def outcomes(decision):
    return {m.subscription.key: (m.matched, m.prediction.label, m.prediction.exit) for m in decision.matches}


def test_a_recall_forwards_what_top1_would_drop_and_says_what_it_matched():
    routes = matcher({"classes": ["cat"]}, {"classes": ["cat"], "rule": "top1"}, {"except": ["cat"]})
    assert outcomes(routes.decide(levels(72))) == {0: ("cat", "dog", 2), 2: ("dog", "dog", 2)}
    assert outcomes(routes.decide(levels(90))) == {2: ("dog", "dog", 2)}
    assert outcomes(routes.decide(levels(0))) == {0: ("cat", "cat", 2), 1: ("cat", "cat", 2)}


def test_the_speed_auto_answers_as_predict_does_beside_any_other_rule():
    auto = [{"classes": [name], "speed": "auto"} for name in CLASSES]
    alone, mixed = (
        matcher(*auto),
        matcher(*auto, {"classes": ["cat"]}, {"classes": ["dog"], "speed": "medium"}),
    )
    exits = set()
    for image in np.random.default_rng(0).integers(256, size=(100, 3)):
        seen, decision = stopping().predict(levels(*image)), alone.decide(levels(*image))
        expected = {CLASSES.index(seen.label): (seen.label, seen.label, seen.exit)}
        assert outcomes(decision) == expected and decision.deepest == seen
        assert {
            key: each for key, each in outcomes(mixed.decide(levels(*image))).items() if key < 3
        } == expected
        exits.add(seen.exit)
    assert exits == {0, 1, 2}


def test_an_early_exit_only_drops():
    routes = matcher({"classes": ["cat"]})
    assert (decision := routes.decide(levels(255, 0, 0))).deepest.exit == 0 and not decision.matches
    assert (decision := routes.decide(levels(64, 64, 255))).deepest.exit == 2 and not decision.matches
    assert (decision := routes.decide(levels(0, 0, 255))).deepest.exit == 2 and decision.matches
    assert routes.decide(levels(100, 0, 0)).matches


@pytest.mark.parametrize("model", [classifier, stopping])
@pytest.mark.parametrize("recall", [0.1, 0.95])
def test_a_frame_that_predict_names_as_wanted_is_never_dropped(model, recall):
    routes = matcher(*({"classes": [name], "recall": recall} for name in CLASSES), model=model())
    for image in np.random.default_rng(0).integers(256, size=(300, 3)):
        label = model().predict(levels(*image)).label
        assert CLASSES.index(label) in outcomes(routes.decide(levels(*image)))


def test_an_unfamiliar_frame_goes_to_every_recall_and_to_nobody_who_holds_a_class_back():
    brightest = describe(levels(200)[None], 2)[0][0].astype(np.int32)
    model = edgesift.load(replace(tiny_model(), familiar=Familiarity(2, 0 * brightest, brightest)))
    rules = (
        {"classes": ["cat"]},
        {"classes": ["cat"], "rule": "top1"},
        {"classes": ["fox"], "hold_back": ["cat"]},
    )
    routes = matcher(*rules, model=model)
    assert list(outcomes(decision := routes.decide(levels(200)))) == [2]
    assert not decision.deepest.unfamiliar
    assert list(outcomes(decision := routes.decide(levels(201)))) == [0]
    assert decision.deepest.unfamiliar and decision.matches[0].prediction.unfamiliar


def test_except_lets_a_doubtful_frame_through_and_holding_back_does_not():
    rules = [{"except": ["cat"]}, {"hold_back": ["cat"]}, {"hold_back": ["cat"], "speed": "slow", "audit": 1}]
    routes = matcher(*rules)
    for level, takers, withheld in (0, [], []), (72, [0], [2, 1]), (128, [0, 1, 2], []):
        decision = routes.decide(levels(level))
        assert (sorted(outcomes(decision)), [each.key for each in decision.held_back]) == (takers, withheld)
    promises = [RuleCompiler(stopping()).compile(Rule(**rule)).promise for rule in rules]
    assert "'cat' are not asked for, but still come" in promises[0]
    assert "holds back 95% of 'cat'" in promises[1] and "still come" not in promises[1]


@pytest.mark.parametrize(
    ("rule", "pools"),
    [
        ({"classes": ["cat", "fox"]}, [[0], [2]]),
        ({"classes": ["cat", "fox"], "pooled": True}, [[0, 2]]),
        ({"except": ["dog"]}, [[0, 2]]),
        ({"except": ["dog"], "pooled": False}, [[0], [2]]),
    ],
)
def test_the_calibration_images_themselves_lose_one_less_than_the_ranks_spent(rule, pools):
    """Through the compiled code, whose logits tie wherever levels do.

    Half of these cats and foxes pass for dogs, so no low one is saved by its top class.
    """
    chance, labels = np.random.default_rng(0), np.repeat([0, 1, 2], 99)
    images = [levels(*np.clip(chance.normal(64 + 64 * label, 25, 3), 0, 255)) for label in labels]
    logits = np.stack([list(classifier().logits_at(image, range(3)).values()) for image in images], axis=1)
    model = replace(tiny_model(), scores=scores_for(tiny_model(), logits, labels, logits, labels))
    routes = matcher(rule | {"recall": 0.9}, model=edgesift.load(model))
    is_lost = np.array([not routes.decide(image).matches for image in images])
    for pool in pools:
        ranks = (99 * len(pool) + 1) // 10
        assert ranks - 4 <= is_lost[np.isin(labels, pool)].sum() <= ranks - 1


def test_no_subscription_changes_anothers_results():
    chance = random.Random(0)

    def any_rule():
        fields = [{"speed": speed} for speed in ("fast", "medium", "slow")]
        fields += [{"recall": recall, "pooled": pooled} for recall in (0.6, 0.95) for pooled in (False, True)]
        wanted = {chance.choice(["classes", "except"]): chance.sample(CLASSES, chance.randint(1, 2))}
        others = [name for name in CLASSES if name not in wanted.get("classes", CLASSES)]
        held = {"hold_back": others[:1]} if others and chance.random() < 0.5 else {}
        return wanted | chance.choice(fields) | held | {"audit": chance.choice([0, 1])}

    for _ in range(10):
        rules = [any_rule() for _ in range(6)]
        together, alone = matcher(*rules), [matcher(rule) for rule in rules]
        for _ in range(40):
            image = levels(*(chance.randrange(256) for _ in range(3)))
            each = {key: outcomes(routes.decide(image)).get(0) for key, routes in enumerate(alone)}
            assert outcomes(together.decide(image)) == {key: found for key, found in each.items() if found}


def test_an_audit_draws_its_share_of_the_dropped_frames():
    random.seed(0)
    routes = matcher({"classes": ["cat"], "audit": 0.1})
    drawn = [outcomes(routes.decide(levels(255))).get(0) for _ in range(2000)]
    assert set(drawn) == {None, (None, "fox", 0)}
    assert 160 < sum(map(bool, drawn)) < 240


def test_a_budget_picks_the_deepest_exit_that_fits():
    compiler = RuleCompiler(classifier())
    assert all(0 < us < 10_000 for us in compiler.exit_us)
    compiler.exit_us = [100, 200, 400]
    rules = {budget: Rule(classes=["cat"], budget_us=budget) for budget in (99, 100, 399, 1e9)}
    assert [compiler.compile(rule).exit for rule in rules.values()] == [0, 0, 1, 2]
    compiler.check_budget(rules[100])
    with pytest.raises(GatewayError, match="the quickest takes 100 µs"):
        compiler.check_budget(rules[99])


def test_too_few_photos_forward_more_and_promise_nothing():
    rule, few = {"classes": ["fox"]}, classifier(images=3)
    compiled = [RuleCompiler(model).compile(Rule(**rule)) for model in (classifier(), few)]
    assert compiled[0].promise.startswith("forwards 95% of 'fox'")
    assert "cannot promise a recall of 0.95" in compiled[1].promise
    assert "19 separate visits where it has 3" in compiled[1].promise
    assert not matcher(rule, model=classifier()).decide(levels(150)).matches
    assert matcher(rule, model=few).decide(levels(150)).matches
    assert not matcher(rule, model=few).decide(levels(0)).matches


def test_a_model_without_scores_serves_only_top1():
    assert (
        matcher({"classes": ["cat"], "speed": "fast"}, model=classifier(images=0)).decide(levels(0)).matches
    )
    with pytest.raises(GatewayError, match="no calibration scores"):
        matcher({"classes": ["cat"]}, model=classifier(images=0))
