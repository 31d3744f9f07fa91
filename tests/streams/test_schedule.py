"""Which frames are decoded, for streams of known packet sizes."""

import random
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesift.streams.schedule import Schedule

RATE, PIXELS, KEYFRAME = 25, 1920 * 1080, 300_000


def chosen(size, fps=5, group=50, seconds=20, is_still=True, jitter=0):
    """Each chosen frame's time, and when it was chosen. `size` gives a packet's bytes from its time."""
    schedule, choices, noise = Schedule(1 / fps), [], random.Random(0)
    for number in range(seconds * RATE):
        at, is_keyframe = number / RATE + jitter * noise.random(), number % group == 0
        schedule.add(at, KEYFRAME if is_keyframe else size(at), is_keyframe, PIXELS)
        while choice := schedule.choose(at, is_still, False):
            assert not choice.skipped
            choices.append((choice.turn.at, at))
    return choices


def times(*arguments, start=8, **options):
    return [at for at, _ in chosen(*arguments, **options) if at >= start]


def quiet(at):
    """Larger while the encoder refines a keyframe."""
    return random.Random(at).randrange(200, 260) + 400 * (at % 2 < 0.5)


@pytest.mark.parametrize("fps", [1, 5, 0.7, 25])
def test_a_still_scene_needs_only_keyframes(fps):
    assert times(quiet, fps) == [8, 10, 12, 14, 16, 18]


@pytest.mark.parametrize(
    "size",
    [
        lambda at: 20_000,
        lambda at: random.Random(at).randrange(100, 1000),
        lambda at: int(100 + at % 7 * 120),
    ],
    ids=["constant bit rate", "noise", "wandering"],
)
def test_sizes_that_could_hide_a_subject_mean_a_frame_each_second(size):
    assert times(size) == pytest.approx(range(8, 20), abs=0.05)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.floats(13, 17), st.sampled_from([1, 2, 5]), st.sampled_from([25, 50, 100, 300]), st.booleans())
def test_a_visit_of_a_second_is_seen_in_time(start, fps, group, moves):
    def size(at):
        """On a plain background, leaving costs next to nothing."""
        return 200 + (130 * (start <= at < end) if moves else 300 * (0 <= at - start < 1 / RATE))

    end = start + 1.05
    seen = [when for at, when in chosen(size, fps, group) if start <= at < end]
    assert seen and seen[0] - start <= max(group / RATE, 1.05)


@pytest.mark.parametrize("group", [1, 25, 50, 37, 250])
@pytest.mark.parametrize("fps", [0.1, 0.7, 1, 3, 5, 12.5, 25])
def test_a_changing_scene_is_taken_at_the_rate(fps, group):
    taken = times(quiet, fps, group, 60, is_still=False, jitter=0.03, start=0)
    assert len(taken) == pytest.approx(60 * fps, abs=1, rel=0.03)
    assert max(b - a for a, b in pairwise(taken)) < 1.25 / fps + 0.15


def test_turns_keep_in_step_with_keyframes_so_that_the_packets_before_one_need_no_decoding():
    assert max(at % 2 for at in times(quiet, 1, is_still=False, jitter=0.03)) < 1.1
    assert max(at % 2 for at in times(quiet, 0.1, seconds=60, is_still=False, jitter=0.03)) < 0.04


@pytest.mark.parametrize(("seconds", "is_behind", "skipped"), [(1, False, 0), (1, True, 5), (7, False, 30)])
def test_a_backlog_is_worked_off_unless_the_gateway_is_behind(seconds, is_behind, skipped):
    schedule = Schedule(0.2)
    for number in range(seconds * RATE + 2):
        schedule.add(number / RATE, 100, number % 50 == 0, PIXELS)
    choice = schedule.choose(seconds + 0.04, False, is_behind)
    assert (choice.skipped, choice.turn.at) == (skipped, pytest.approx(skipped / 5, abs=0.05))
