"""The model's view of all frames after some checks: its suggestions, and what it would ask next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from edgesift.images.readers.csv import CHOSEN, RANDOM
from edgesift.images.readers.index import Example
from edgesift.images.split.components import first_with_key, join
from edgesift.images.split.few_checks import has_few_visits
from edgesift.images.split.visits import find_visits
from edgesift.images.types import Integers
from edgesift.labelling import picking
from edgesift.labelling.audits import Origins
from edgesift.labelling.features import Features, Floats
from edgesift.labelling.picking import Flags
from edgesift.labelling.probe import suggest

SKIPPED, DOUBTED = "skipped", "doubted"
"""More values of the `picked` column. The second marks a label that was looked at again."""
UNCHECKED, NO_LABEL = -1, -2
_STRONG_DOUBT = 0.6
_UNFAMILIAR_FIRST = 24


class Known(NamedTuple):
    """The frames whose features were ready at one moment. Each array has an entry for every frame."""

    is_known: Flags
    visits: Integers
    origins: Origins
    draws: Integers
    """A random number that stays with the frame's content."""

    @classmethod
    def of(cls, features: Features, folder_names: Sequence[str], seed: int) -> Self:
        is_known, visits = features.ready.copy(), np.arange(len(features.paths))
        frames = np.flatnonzero(is_known)
        frames = frames[np.argsort(features.keys[frames], kind="stable")]
        examples = [Example(features.paths[frame], folder_names[frame]) for frame in frames.tolist()]
        groups = first_with_key(features.keys[frames].tolist())
        if len(frames) > 1 and (found := find_visits(examples, features.thumbnails[frames], 0 * frames)):
            level = found.pieces if has_few_visits(found.visits) else found.visits
            groups = join(level, np.arange(len(frames)), groups)
        visits[frames] = frames[groups]
        # Multiplicative hashing, in which the product wraps round.
        draws = (features.keys + seed).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15 + 2 * seed) >> 1
        return cls(is_known, visits, Origins.of(features.paths), draws.astype(np.int64))


@dataclass(frozen=True)
class Suggestions:
    known: Known
    checked: Integers
    """Each frame's checked class, or UNCHECKED or NO_LABEL."""
    picked: NDArray[np.str_]
    probabilities: Floats
    """Those of a checked frame owe nothing to the checks of its own visit."""
    queue: Integers
    """The frames to ask about, in order. Checked ones among them are in doubt."""
    is_random: Flags
    """Whether a frame's turn in the queue comes by chance."""
    by_doubt: Integers

    @classmethod
    def of(
        cls, features: Features, known: Known, phrases: Floats, checked: Integers, picked: NDArray[np.str_]
    ) -> Self:
        is_known, visits, (reasons, _), draws = known
        probabilities = suggest(features.values, phrases, is_known, checked, visits, draws)
        is_checked, is_open = checked >= 0, is_known & (checked == UNCHECKED) & (picked != SKIPPED)
        was_random, was_chosen = is_checked & (picked == RANDOM), is_checked & (picked == CHOSEN)
        # What a filter forwarded is no fair sample of what its camera sees, unless there is nothing else.
        is_fair = reasons == "" if (reasons == "").any() else reasons != "audit"
        is_pool = is_known & is_fair & ((checked == UNCHECKED) | was_random | was_chosen)
        random = picking.random_order(draws, visits, is_pool, was_random, was_chosen)
        is_random = np.isin(np.arange(len(checked)), random)

        audits, strange = (np.flatnonzero(is_open & (reasons == why)) for why in ("audit", "unfamiliar"))
        strange_checks = np.count_nonzero(is_checked & (reasons == "unfamiliar"))
        chosen = picking.chosen_order(np.flatnonzero(is_open & ~is_random), probabilities, checked, visits)
        by_doubt, leads = picking.doubted_order(np.flatnonzero(is_known & is_checked), probabilities, checked)
        is_given = picked[by_doubt] == ""
        queue = picking.without_repeats(
            by_doubt[is_given & (leads > _STRONG_DOUBT)],
            audits[np.argsort(draws[audits])],
            picking.in_turns(strange, visits)[: max(0, _UNFAMILIAR_FIRST - strange_checks)],
            picking.mixed(chosen, random[is_open[random]], int(was_chosen.sum()), int(was_random.sum())),
            by_doubt[is_given & (leads > 0)],
        )
        return cls(known, checked, picked, probabilities, queue, is_random, by_doubt)

    @property
    def labels(self) -> Integers:
        """The checked class, or else the suggested one."""
        return np.where(self.checked >= 0, self.checked, self.probabilities.argmax(axis=1))
