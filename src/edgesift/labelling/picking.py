"""Which frames to ask about: those that teach most, with random ones among them for honest figures."""

import numpy as np
from numpy.typing import NDArray

from edgesift.images.types import Integers
from edgesift.labelling.features import Floats

Flags = NDArray[np.bool_]

RANDOM_SHARE = 0.3
"""Of the checks, and of the frames whose visits are set aside for them."""
_MOST_RANDOM_VISITS = 300
_SEARCH_CHECKS = 8


def random_order(
    draws: Integers, visits: Integers, is_pool: Flags, is_random: Flags, is_chosen: Flags
) -> Integers:
    """The frames of some visits drawn at random: one of each visit, then a second of each, and so on.

    Training gives up the visit of each frame that it holds out, so these stay few, and keep out of the
    chosen frames' way. `draws` are random numbers, and the last two flags mark the checks so far.
    """
    frames = np.flatnonzero(is_pool)
    frames = frames[np.lexsort((draws[frames], ~is_random[frames]))]
    names, firsts, sizes = np.unique(visits[frames], return_index=True, return_counts=True)
    is_begun = is_random[frames[firsts]]
    # A long visit's least draw is no fair one, but its last digits are.
    lots = draws[frames[firsts]] % 1_000_003
    order = np.lexsort((lots, ~is_begun))
    order = order[(is_begun | ~np.isin(names, visits[is_chosen]))[order]]
    room, taken = RANDOM_SHARE * len(frames), []
    for at in order[:_MOST_RANDOM_VISITS].tolist():
        if is_begun[at] or sizes[at] <= room:
            room -= sizes[at]
            taken.append(at)
    frames = frames[np.isin(visits[frames], names[taken])]
    return in_turns(frames[np.argsort(lots[np.searchsorted(names, visits[frames])], kind="stable")], visits)


def in_turns(frames: Integers, groups: Integers) -> Integers:
    """The first frame of each group, then the second of each, and so on, otherwise in the same order."""
    order = np.argsort(groups[frames], kind="stable")
    ordered = groups[frames[order]]
    turns = np.empty(len(frames), np.int64)
    turns[order] = np.arange(len(frames)) - np.searchsorted(ordered, ordered)
    return frames[np.argsort(turns, kind="stable")]


def mixed(chosen: Integers, random: Integers, chosen_so_far: int, random_so_far: int) -> Integers:
    """Both in their own order, and in the proportion that brings all the checks to RANDOM_SHARE."""
    places = np.append(
        (chosen_so_far + np.arange(len(chosen)) + 1) / (1 - RANDOM_SHARE),
        (random_so_far + np.arange(len(random)) + 1) / RANDOM_SHARE,
    )
    return np.append(chosen, random)[np.argsort(places, kind="stable")]


def chosen_order(
    candidates: Integers, probabilities: Floats, checked: Integers, visits: Integers
) -> Integers:
    """The likeliest frame of each class that has no check, and then the closest calls, visit by visit."""
    own = probabilities[candidates]
    top_two = np.partition(own, -2, axis=1)[:, -2:]
    closest = in_turns(candidates[np.argsort(top_two[:, 1] - top_two[:, 0], kind="stable")], visits)
    counts = np.bincount(checked[checked >= 0], minlength=own.shape[1])
    # A class that is not there must not take every turn.
    lacking = (counts == 0) & (counts.sum() < _SEARCH_CHECKS * len(counts))
    return without_repeats(candidates[own[:, lacking].argmax(axis=0)] if len(own) else closest, closest)


def doubted_order(frames: Integers, probabilities: Floats, checked: Integers) -> tuple[Integers, Floats]:
    """Checked frames from the likeliest wrong label on, and by how much another class leads each one's."""
    leads = probabilities[frames].max(axis=1) - probabilities[frames, checked[frames]]
    order = np.lexsort((probabilities[frames, checked[frames]], -leads))
    return frames[order], leads[order]


def without_repeats(*orders: Integers) -> Integers:
    joined = np.concatenate(orders)
    return joined[np.sort(np.unique(joined, return_index=True)[1])]
