"""Train, validation and test splits: stratified, and never through a patient or a copy."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from xraytune.data.copies import Numbers
from xraytune.data.listing import Entry
from xraytune.data.names import patient_key
from xraytune_trials.description import SPLITS

HELD_OUT = 0.15  # of each class, for validation and again for the test
TRAIN, VALIDATION, TEST, TAKEN_OUT = 0, 1, 2, -1  # positions in SPLITS
ATTEMPTS = 10


def group_images(
    entries: Sequence[Entry], copies: Iterable[tuple[int, int]], repeats: Sequence[Entry] = ()
) -> Numbers:
    """For each entry, the first one that it is tied to by patients and copies.

    `repeats` are further rows for some of the files, which may name other patients.
    """
    leaders = list(range(len(entries)))

    def leader(i: int) -> int:
        while leaders[i] != i:
            leaders[i] = leaders[leaders[i]]
            i = leaders[i]
        return i

    repeated = {entry.path for entry in repeats}
    position = {entry.path: i for i, entry in enumerate(entries) if entry.path in repeated}
    rows = chain(enumerate(entries), ((position[e.path], e) for e in repeats if e.path in position))
    first: dict[str, int] = {}
    patients = ((i, first.setdefault(patient_key(e.patient), i)) for i, e in rows if e.patient)
    for pair in chain(patients, copies):
        low, high = sorted(map(leader, pair))
        leaders[high] = low
    return np.array([leader(i) for i in range(len(entries))], np.intp)


def choose_splits(entries: Sequence[Entry], labels: Numbers, groups: Numbers) -> Numbers:
    """Each entry's split. Given splits are kept, and missing ones are cut from training.

    An image is taken out if its patient or a copy is in a later given split.
    """
    given = np.array([SPLITS.index(entry.split or "train") for entry in entries])
    latest = np.zeros(len(entries), np.intp)  # by group
    np.maximum.at(latest, groups, given)
    missing = [split for split in (TEST, VALIDATION) if split not in given]
    sizes = np.bincount(groups, minlength=len(entries))
    # A patient with several labels counts towards the rarest.
    rarity = np.bincount(labels).argsort(kind="stable").argsort()
    strata = np.full(len(entries), len(rarity))
    np.minimum.at(strata, groups, rarity[labels])
    strata[latest != TRAIN] = len(rarity)

    def attempt(seed: int) -> Numbers:
        rng, chosen = np.random.default_rng(seed), latest.copy()
        for stratum in range(len(rarity)):
            left = rng.permutation(np.flatnonzero(strata == stratum))
            target = HELD_OUT * sizes[left].sum()
            for position, split in enumerate(missing):
                spare = len(left) - (len(missing) - position)  # each later split needs a group
                taken = _take(sizes[left].tolist(), target, spare)
                chosen[left[taken]] = split
                left = np.delete(left, taken)
        return np.where(given == latest[groups], chosen[groups], TAKEN_OUT)

    # The seeds are not the search's: every search shares one test split. A further attempt helps
    # where a class has few patients, who are also in other classes.
    best = attempt(0)
    for seed in range(1, ATTEMPTS):
        if class_counts(labels, best).all():
            break
        best = max(best, attempt(seed), key=lambda s: np.count_nonzero(class_counts(labels, s)))
    return best


def class_counts(labels: Numbers, splits: Numbers) -> Numbers:
    """Images by split and class."""
    classes = labels.max() + 1
    return np.stack([np.bincount(labels[splits == s], minlength=classes) for s in range(3)])


def _take(sizes: list[int], target: float, most: int) -> list[int]:
    """The positions of between one and `most` groups, whose sizes add up to about `target`."""
    taken: list[int] = []
    total = 0
    for position, size in enumerate(sizes):
        if len(taken) < most and total + size / 2 <= target:
            taken.append(position)
            total += size
    return taken if taken or most <= 0 else [sizes.index(min(sizes))]
