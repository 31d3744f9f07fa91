"""The search strategy: one strong network, many short trials, and the best of those trained further."""

from collections.abc import Iterator

from edgesift.learn.engine.progress import note
from edgesift.learn.model_search import space
from edgesift.learn.model_search.objective import Objective
from edgesift.learn.model_search.space import Candidate
from edgesift.learn.model_search.trials import Trial, Trials

# Shares of the whole time. The last tenth is for joining the networks.
_FIRST, _STRONGER, _GROWN, _TRAINING_ENDS = 0.45, 0.22, 0.12, 0.9
_FIRST_WITH_CELLS = 0.3
"""Its head starts from a linear probe, so more time adds little."""
_SHORT_TRIALS_SHARE = 0.42
"""Of what is left after those."""
_SHORT_TRIALS, _LEAST_OVERHEADS = 7, 2.5
"""A shorter trial would go mostly on quantising and compiling, and say nothing of its network."""
_ENSEMBLE_GAIN = 0.01
"""About what averaging with other networks and a mirror adds to the first one's accuracy."""
_ROOM_TO_GROW = 2.0
_ENOUGH_FOR_CELLS = 0.97
"""With no goal, a fixed camera climbs to this accuracy before any time goes on speed."""


def train_candidates(
    trials: Trials, first: Candidate, objective: Objective, seconds: float, grow: bool, started: float
) -> None:
    def left() -> float:
        return _TRAINING_ENDS * seconds - trials.spent

    best = trials.run(first, (_FIRST_WITH_CELLS if first.has_cells else _FIRST) * seconds, started=started)
    for stronger in space.stronger(best.candidate, best.number):
        if _wants_more(objective, most_accurate(trials)) and left() > _STRONGER * seconds:
            trials.attempt(stronger, _STRONGER * seconds)
    if grow:
        accuracy = objective.accuracy or max(best.measured.accuracy - _ENSEMBLE_GAIN, 0.01)
        trials.attempt(space.grown(best.candidate, accuracy), _GROWN * seconds)
    best = most_accurate(trials)
    for_the_best = (1 - _SHORT_TRIALS_SHARE) * left()
    least = _LEAST_OVERHEADS * trials.done[0].overhead
    each = max(_SHORT_TRIALS_SHARE * left() / _SHORT_TRIALS, least)
    short_trials: list[Trial] = []
    tried: set[str] = set()

    def untried() -> Candidate | None:
        return next((one for one in _variants(trials, best, objective) if one.name not in tried), None)

    while left() - each / 2 > for_the_best > 0 and (candidate := untried()):
        tried.add(candidate.name)
        if trial := trials.attempt(candidate, each, is_short=True):
            short_trials.append(trial)
    if left() <= least:
        return
    if short_trials:
        chosen = ranked(short_trials, best, objective)[0]
        note(f"dropped {len(short_trials) - 1} short trials, and kept {chosen.candidate.name}")
        trials.attempt(space.longer(chosen.candidate, chosen.number), left())
    else:
        trials.attempt(untried() or space.longer(best.candidate, best.number), left())


def most_accurate(trials: Trials) -> Trial:
    return max(trials.done, key=lambda trial: (trial.measured.accuracy, -trial.measured.microseconds))


def ranked(trials: list[Trial], best: Trial, objective: Objective) -> list[Trial]:
    """By how well each serves the objective, alone or by answering the easy images ahead of `best`."""
    if objective.latency_us is None:
        # Just below the best, where a cascade's time still tells its first members apart.
        nearly = best.measured.accuracy - _ENSEMBLE_GAIN / 2
        objective = Objective(max(min(objective.accuracy or 1, nearly), 1e-9))
    return sorted(trials, key=lambda trial: objective.sort_key(*trial.measured.ahead_of(best.measured)))


def _wants_more(objective: Objective, trial: Trial) -> bool:
    if objective.latency_us is not None:
        return _ROOM_TO_GROW * trial.measured.microseconds < objective.latency_us
    wanted = objective.accuracy or _ENOUGH_FOR_CELLS * trial.candidate.has_cells
    return trial.measured.accuracy + _ENSEMBLE_GAIN < wanted


def _variants(trials: Trials, best: Trial, objective: Objective) -> Iterator[Candidate]:
    """Variants of the quickest network that is good enough, or of one that is still too slow."""
    usable = [each for each in trials.done if "grow" not in each.candidate.changes]
    quickest = min(usable, key=lambda trial: trial.measured.microseconds)
    parent, cost = best if best in usable else usable[0], 0.5
    if objective.latency_us is not None:
        parent = quickest if quickest.measured.microseconds > objective.latency_us else parent
        cost = min(cost, 0.8 * objective.latency_us / parent.measured.microseconds)
    else:
        wanted = objective.with_margin(best.measured.accuracy, len(best.measured.correct))
        enough = (each for each in usable if wanted.is_met(each.measured.accuracy, 0))
        parent = min(enough, key=lambda trial: trial.measured.microseconds, default=parent)
    return space.cheaper(parent.candidate, parent.number, cost)
