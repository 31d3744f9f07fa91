import json
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from edgesift import EdgesiftError, load
from edgesift.cli import run
from edgesift.gateway.api.schemas import Rule, parse
from edgesift.gateway.pipeline.matching import dry_run
from edgesift.images import open_data
from edgesift.learn import model_search, search
from edgesift.learn.model_search import cascades, space, strategy, trials
from edgesift.learn.model_search.metrics import Measured
from edgesift.learn.model_search.objective import Objective
from edgesift.learn.models.timm import UnavailableError
from edgesift.model import load_model
from edgesift.preprocessing import Preprocessing
from edgesift.runtime import evaluate
from edgesift.runtime.profiling.latency_model import Device
from tests.learn.made_up import stripes, write_folders


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_folders(stripes([70, 70, 70], (24, 24, 3)), tmp_path_factory.mktemp("data"))


@pytest.fixture
def jobs(monkeypatch):
    """The jobs that ran. Each is a few epochs in place of its minutes, and an error if `stop_at` says so."""
    ran, real = [], trials.train_networks

    def train_networks(job, output, started):
        if len(ran) == getattr(train_networks, "stop_at", None):
            raise KeyboardInterrupt
        ran.append(job)
        recipe = job.recipe.model_copy(update={"epochs": 4.0})
        return real(replace(job, recipe=recipe, minutes=None), output, started)

    monkeypatch.setattr(trials, "train_networks", train_networks)
    monkeypatch.setattr("edgesift.learn.model_search.strategy._SHORT_TRIALS", 3)
    return ran


def test_a_search_resumes_and_saves_a_model_that_meets_its_accuracy(data, tmp_path, jobs, capsys):
    output = tmp_path / "m.sift"
    command = ["search", str(data), "-o", str(output), "--accuracy", "0.9", "--minutes", "60", "--json"]
    trials.train_networks.stop_at = 2
    assert run(command) == 130
    assert [path.suffix for path in tmp_path.iterdir()] == [".search"]
    trial = load_model(next(tmp_path.glob("*.search/trial-0.sift")))
    trials.train_networks.stop_at = None
    assert run(command) == 0
    report = json.loads(capsys.readouterr().out)

    networks = [each for each in report["tried"] if not each["name"].startswith("trial")]
    assert len(jobs) == len(networks) == 5
    assert all(job.teacher is not None for job in jobs[1:3])
    assert [bool(job.start) for job in (jobs[0], jobs[2], jobs[-1])] == [False, True, True]
    assert jobs[2].recipe.keep < 1
    assert not any(job.recipe.grow for job in jobs)
    assert trial.scores is trial.familiar is None  # Only joined models are calibrated.

    classifier = load(output)
    splits = open_data(data).split(classifier.model.preprocessing)
    assert report["met"]
    assert evaluate(classifier, splits.validation).accuracy >= 0.9
    assert report["latency_us"] < networks[0]["latency_us"]
    assert splits.train.seen_in(classifier.model.seen).all()
    assert not splits.test.seen_in(classifier.model.seen).any()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.frontier.svg", "m.sift"]
    assert networks[2]["name"] in "".join(ElementTree.parse(report["plot"]).getroot().itertext())


def test_a_latency_that_another_device_cannot_reach_gives_the_nearest_and_says_so(data, tmp_path, jobs):
    rates = {"any convolution": [1, 0, 0, 0, 0], "any other": [0, 0, 0, 0, 1]}
    Device(target="neon", kinds=rates).save(tmp_path / "box.json")
    found = search(
        data, tmp_path / "m.sift", latency_us=500, minutes=60, profile=tmp_path / "box.json", grow=True
    )
    assert not found.met
    assert found.verdict.startswith("missed 500 µs: the nearest has")
    assert found.verdict == load(tmp_path / "m.sift").model.notes["target"]
    assert 500 < found.winner.microseconds == min(each.microseconds for each in found.tried)
    assert sum(job.recipe.grow for job in jobs) == 1


@pytest.fixture
def clock(monkeypatch):
    """A search's own time, which passes only when a test says so."""
    clock = SimpleNamespace(now=1.0, monotonic=lambda: clock.now)
    for module in (model_search, trials, cascades):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def timed_jobs(jobs, clock, monkeypatch):
    """Each job takes its minutes on that clock, and fails at its end if `fails` says so."""
    quick = trials.train_networks

    def train_networks(job, output, started):
        clock.now += 60 * job.minutes
        if train_networks.fails():
            jobs.append(job)
            raise UnavailableError("give its weights with --set")
        plain = replace(job, recipe=job.recipe.model_copy(update={"exits": []}), precision="float")
        return replace(quick(plain, output, started), overhead=1.0)

    train_networks.fails = lambda: False
    monkeypatch.setattr("edgesift.learn.model_search.metrics._SECONDS_TO_TIME", 0.01)
    monkeypatch.setattr(trials, "train_networks", train_networks)
    return jobs


def test_offline_a_pretrained_student_is_searched_from_a_file_within_the_minutes(
    tmp_path, timed_jobs, clock, monkeypatch, capsys
):
    monkeypatch.setattr("edgesift.learn.model_search.strategy._SHORT_TRIALS", 1)
    name, weights = "test_efficientnet.r160_in1k", tmp_path / "net.safetensors"
    torch.manual_seed(0)
    save_file(timm.create_model(name).state_dict(), weights)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    photos = write_folders(stripes([40, 40], (72, 72, 3)), tmp_path / "data")
    command = ["search", str(photos), "-o", str(tmp_path / "m.sift"), "--minutes", "60", "--json"]
    assert run(command) == 2
    assert "--set weights=FILE" in capsys.readouterr().err
    assert not list(tmp_path.glob("*.search"))

    changes = [f"student={name}", f"weights={weights}", f"teacher={name}", f"teacher_weights={weights}"]
    assert run([*command, *(f"--set={change}" for change in changes)]) == 0
    assert json.loads(capsys.readouterr().out)["met"]
    assert all(job.student.name == name for job in timed_jobs)
    assert all(job.start and job.teacher is not None for job in timed_jobs[1:])
    assert [job.preprocessing.height for job in timed_jobs] == [72, 48, 48]
    assert 50 < clock.now / 60 < 60


def test_a_search_for_a_subscription_whose_short_trials_all_fail_keeps_its_minutes_and_first_network(
    data, tmp_path, timed_jobs, clock, capsys
):
    trials.train_networks.fails = lambda: len(timed_jobs) > 0
    unwanted = open_data(data).classes[0]
    with pytest.raises(EdgesiftError, match="the data has no class 'yak'"):
        search(data, tmp_path / "m.sift", want=["yak"])
    found = search(data, tmp_path / "m.sift", excepted=[unwanted], forward_at_most=0.5, minutes=60)
    assert capsys.readouterr().err.count(": it cannot be downloaded") == len(timed_jobs) - 1 == 4
    assert 50 < clock.now / 60 < 60
    assert found.winner.name == "trial 0"
    assert evaluate(load(tmp_path / "m.sift"), found.trained.splits.test).accuracy > 0.9
    assert found.verdict.startswith("met at most 50% of the unwanted forwarded")
    rule = parse(Rule, {"except": [unwanted]})
    sent = dry_run(load(tmp_path / "m.sift"), rule, found.trained.splits.validation)
    assert found.winner.correct.tolist() == (~sent.is_forwarded[~sent.is_wanted]).tolist()


@pytest.mark.parametrize(
    ("accuracies", "climbed"),
    [([0.98], []), ([0.8, 0.98], ["efficientnet_lite0"]), ([0.8] * 3, ["efficientnet_lite0", "320×320"])],
)
def test_a_search_climbs_until_a_network_is_accurate_enough(accuracies, climbed):
    class Trials:
        def __init__(self):
            self.done, self.spent = [], 0

        def run(self, candidate, seconds, **_):
            accuracy = [*accuracies, *[0.5] * 20][len(self.done)]
            measured = Measured("", None, np.arange(100) < 100 * accuracy, np.ones(100), 10)
            self.done.append(trials.Trial(len(self.done), candidate, measured, 1))
            self.spent += seconds
            return self.done[-1]

        attempt = run

    first, made = space.Candidate("net", "net", 0, Preprocessing(256, 256), has_cells=True), Trials()
    strategy.train_candidates(made, first, Objective(), 1000, False, 0)
    _, *stronger, cheaper = (each.candidate for each in made.done[: len(climbed) + 2])
    assert all(word in each.name for word, each in zip(climbed, stronger, strict=True))
    assert cheaper.preprocessing.height < 256
    assert all(each.candidate.has_cells for each in made.done)
    assert made.spent == pytest.approx(900)


@pytest.mark.parametrize(
    ("accuracies", "joined"), [([0.95] * 9, 2), ([0.8, 0.8, 0.8, 0.95], 4), ([0.8] * 30, 11)]
)
def test_joining_runs_late_only_for_a_goal_that_is_unmet(clock, monkeypatch, accuracies, joined):
    def measured(accuracy):
        return Measured("", None, np.arange(100) < 100 * accuracy, np.ones(100), 10)

    def finished(*_):
        clock.now += 1
        return measured(accuracies[round(clock.now) - 2])

    done = [trials.Trial(0, None, measured(0.8), 0)]
    monkeypatch.setattr(cascades, "_member_lists", lambda *_: [done] * 20)
    monkeypatch.setattr(cascades, "_finished", finished)
    winner, made = cascades.join(SimpleNamespace(done=done, spent=97), Objective(0.9), None, seconds=100)
    assert (len(made), winner.accuracy) == (joined, max(accuracies))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--accuracy", "90"], "such as 0.9"),
        (["--accuracy", "0.9", "--latency-us", "5"], "not both"),
        (["--latency-us", "nan"], "above 0"),
        (["--minutes", "0"], "minutes must be"),
        (["--profile", "none.json"], "none.json"),
        (["--forward-at-most", "0.2"], "either the classes wanted"),
        (["--want", "a", "--accuracy", "0.9"], "takes the place of"),
        (["--want", "a", "--forward-at-most", "20"], "such as 0.2"),
        (["--want", "a", "--recall", "95"], "such as 0.95"),
        (["--set", "keep=0.5"], "only the keys student, weights"),
        (["--set", "teacher=big.sift"], "use train"),
    ],
)
def test_mistakes_are_refused_before_any_work(options, complaint, tmp_path, capsys):
    assert run(["search", "no data", "-o", str(tmp_path / "m.sift"), *options]) == 2
    assert complaint in capsys.readouterr().err


@pytest.mark.parametrize(("best", "wanted"), [(0.99, 0.913), (0.912, 0.907), (0.85, 0.9)])
def test_the_margin_is_given_up_before_the_goal_is(best, wanted):
    assert Objective(0.9).with_margin(best, 900).accuracy == pytest.approx(wanted)


def test_a_short_trial_is_ranked_by_the_cascade_that_it_would_begin():
    trial = Measured("", None, np.array([1, 0, 1, 0], bool), np.array([0.9, 0.2, 0.8, 0.5]), 10)
    last = Measured("", None, np.array([1, 1, 0, 1], bool), np.ones(4), 100)
    accuracies, times = trial.ahead_of(last)
    assert accuracies.tolist() == [0.75, 0.75, 1, 0.75, 0.5]
    assert times.tolist() == [110, 85, 60, 35, 10]
    assert Objective(0.75).sort_key(accuracies, times) == (0, 35)
    assert Objective(latency_us=70).sort_key(accuracies, times) == (0, -1)


def test_smaller_inputs_keep_the_proportions_and_the_very_same_images(data):
    parent = space.Candidate("net", "resnet18", 0, Preprocessing(96, 160))
    sizes = {each.preprocessing.shape[:2] for each in space.cheaper(parent, 0, 0.5)}
    assert sizes == {(96, 160), (64, 112), (48, 80)}
    parent = space.Candidate("net", "scratch", 128, Preprocessing(32, 32))
    assert {each.preprocessing.height for each in space.cheaper(parent, 0, 0.5)} == {32, 24}
    labelled = open_data(data)
    splits = labelled.split(Preprocessing(24, 24))
    smaller = labelled.decoded_again(splits, Preprocessing(12, 12))
    means = splits.test.pixels(slice(None)).reshape(-1, 12, 2, 12, 2, 3).mean(axis=(2, 4))
    assert np.abs(smaller.test.pixels(slice(None)) - means).mean() < 12
