import itertools

import pytest
import torch

import edgesift
from edgesift.calibrate import Goal, calibrate
from edgesift.calibrate.exits.frontier import frontier
from edgesift.calibrate.stage_logits import StageLogits
from edgesift.learn import Batch, Batches, Cascade, Epochs, Reward, fit, fit_policies
from edgesift.learn.methods.cascade.modules import PolicyNetwork
from edgesift.learn.nn.resize import DownscaledInput
from edgesift.model.cascade import cascade_of
from edgesift.runtime import evaluate
from tests.learn.made_up import stripes
from tests.members import evidence_splits, member

COSTS = [0.1, 0.4, 1.4]


def gradient(reward, cascade, batch):
    loss = reward(cascade(batch.images), batch)
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(cascade.parameters()))])


def test_the_exact_reward_is_the_sum_over_where_an_image_stops():
    stop, right = torch.tensor([0.2, 0.5]), torch.tensor([[0.6, 0.7, 0.9]])
    by_hand = 0.2 * (0.6 - 1 - 0.05) + 0.8 * 0.5 * (0.7 - 1 - 0.2) + 0.8 * 0.5 * (0.9 - 1 - 0.7)
    assert Reward(COSTS, 0.5).expected(stop.logit()[None], right).item() == pytest.approx(by_hand)


def test_the_mean_of_the_sampled_gradient_is_the_exact_one(monkeypatch):
    """Over every outcome of two images, each by its chance, so that a baseline's bias would show."""
    torch.manual_seed(0)
    cascade = Cascade([torch.nn.Linear(5, 2) for _ in COSTS], 2)
    batch = Batch(2 * torch.randn(2, 5), torch.tensor([0, 1]), torch.arange(2))
    mean, total = 0, 0
    for outcome in itertools.product(range(3), range(3), range(2), range(2)):
        draws, chances = iter(torch.tensor(outcome).view(2, 2, 1)), []

        def draw(probabilities, count, draws=draws, chances=chances):
            drawn = next(draws)
            chances.append(probabilities.gather(1, drawn).prod())
            return drawn

        monkeypatch.setattr(torch, "multinomial", draw)
        sample = gradient(Reward(COSTS, 0.5), cascade, batch)
        mean, total = mean + sample * chances[0] * chances[1], total + chances[0] * chances[1]
    exact = gradient(Reward(COSTS, 0.5, exact=True), cascade, batch)
    assert total == pytest.approx(1)
    assert exact.abs().max() > 0.01
    torch.testing.assert_close(mean, exact, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("exact", [False, True])
def test_classifiers_and_policies_learn_together_from_the_reward_alone(exact):
    spent = []
    for weight in (0.0, 0.5):
        torch.manual_seed(0)
        dense = [torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * side**2, 3)) for side in (3, 12)]
        cascade = Cascade([DownscaledInput(dense[0], (0.25, 0.25)), dense[1]], 3)
        batches, reward = Batches(stripes([40, 40, 40]), 60), Reward([0.1, 1.1], weight, exact=exact)
        fit(cascade, batches, reward, Epochs(40), optimizers=cascade.optimizers(0.1))
        batch = batches.at(0)
        assert Reward([0, 0], exact=True)(cascade(batch.images), batch) < 0.1
        spent.append(reward.mean_cost)
    assert spent[1] < 0.15 < spent[0]


def test_a_lowered_policy_gives_the_networks_scores():
    torch.manual_seed(0)
    network, probabilities = PolicyNetwork(7), torch.randn(20, 7).mul(3).softmax(1)
    assert network.lowered().score(probabilities.numpy()) == pytest.approx(
        network(probabilities).detach().numpy(), abs=1e-5
    )
    assert [len(bias) for bias in PolicyNetwork(1000).lowered().biases] == [256, 256, 1]


SPLITS = evidence_splits((2.0, 2.8, 3.5))
MODEL = cascade_of({str(row): member(row, cost) for row, cost in enumerate((0.02, 0.06, 0.2))})


def by_policy(**goal):
    goal = Goal(stop="policy", average=False, **goal)
    return edgesift.load(calibrate(MODEL, SPLITS.validation, SPLITS.calibration, goal, fit_policies))


def test_the_cost_weight_found_for_a_budget_spends_about_that_budget():
    budgeted = by_policy(budget=0.05)
    assert 0.045 < evaluate(budgeted, SPLITS.test).mean_macs / 1e6 <= 0.05
    weighted = by_policy(cost_weight=budgeted.model.notes["policies' cost weight"])
    assert {stage.stop.level for stage in weighted.model.stages if stage.stop} == {0}
    assert evaluate(weighted, SPLITS.test).mean_macs / 1e6 == pytest.approx(0.05, rel=0.15)


def test_a_policy_keeps_the_promise_and_has_a_curve_of_its_own():
    classifier = by_policy(max_loss=0.02)
    auto, answers = evaluate(classifier, SPLITS.test), StageLogits.of(classifier, SPLITS.test)
    assert {stage.stop.kind for stage in classifier.model.stages if stage.stop} == {"policy"}
    assert (answers.correct[-1] & ~auto.correct).mean() <= 0.02
    assert auto.mean_macs < 0.6 * 200_000
    curve = frontier(classifier, SPLITS.test).policy
    assert curve.million_macs[0] < auto.mean_macs / 1e6 < curve.million_macs[-1]
