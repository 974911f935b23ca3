"""What could make a data set's scores mislead, as it is stored in `dataset.json`."""

import io
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from xraytune.data.cases import Cases
from xraytune.data.copies import Copy, Numbers
from xraytune.data.listing import Entry, Listing
from xraytune.data.names import patient_key
from xraytune.data.shortcuts import shortcut_scores
from xraytune.data.splits import TAKEN_OUT, TEST, TRAIN, VALIDATION
from xraytune_trials.description import SPLITS
from xraytune_trials.files import write_atomically

T = TypeVar("T")

EXAMPLES, PICTURES, SOURCES = 200, 48, 50
FEW_PATIENTS = 10  # with fewer, a class's recall is known to no better than about 30 points


def audit(cases: Cases, splits: Numbers, folder: Path, channels: int) -> dict[str, Any]:
    """Pictures of listed images that the shards lack are written below `folder`."""
    entries = cases.entries
    kept = [entry for entry, split in zip(entries, splits, strict=True) if split != TAKEN_OUT]

    def pair(copy: Copy) -> dict[str, Any]:
        return {
            "paths": [entries[i].path for i in copy[:2]],
            "labels": [entries[i].label for i in copy[:2]],
            "patients": [entries[i].patient or entries[i].path for i in copy[:2]],
            "splits": [None if splits[i] == TAKEN_OUT else SPLITS[splits[i]] for i in copy[:2]],
            "correlation": round(copy.correlation, 5),
        }

    conflicts = [c for c in cases.copies if entries[c.first].label != entries[c.second].label]
    shown = [i for copy in conflicts[: PICTURES // 2] for i in copy[:2] if splits[i] == TAKEN_OUT]
    shown += np.flatnonzero(splits == TAKEN_OUT)[:PICTURES].tolist()
    return {
        **listing_notes(cases.listing, kept),
        "exact_copies": _bounded([copy for copy in cases.copies if copy.is_exact], pair),
        "near_copies": _bounded([copy for copy in cases.copies if not copy.is_exact], pair),
        "conflicting_copies": _bounded(conflicts, pair),
        "taken_out": _taken_out(cases, splits),
        "pictures": _pictures(cases, list(dict.fromkeys(shown))[:PICTURES], folder, channels),
        "sources": _sources(kept, cases.classes),
        "small_classes": _bounded(_small_classes(cases, splits), dict),
        "shortcuts": _shortcuts(cases, splits),
    }


def listing_notes(listing: Listing, entries: Sequence[Entry]) -> dict[str, Any]:
    """The part that does not depend on splits."""
    patients = len({patient_key(entry.patient) for entry in entries if entry.patient})
    return {
        "labels_from": listing.labels_from,
        "patients": {
            "from": listing.patients_from if patients else None,
            "count": patients,
            "images_without": sum(not entry.patient for entry in entries),
        },
        "masks": _bounded(listing.masks, str),
        "skipped": _bounded(listing.problems, lambda problem: problem._asdict())
        | {"by_kind": dict(Counter(problem.kind for problem in listing.problems))},
        "ignored": dict(+listing.ignored),
        "merged_labels": dict(list(listing.merged_labels.items())[:EXAMPLES]),
    }


def _bounded(items: Sequence[T], describe: Callable[[T], Any]) -> dict[str, Any]:
    return {"count": len(items), "examples": [describe(item) for item in items[:EXAMPLES]]}


def _taken_out(cases: Cases, splits: Numbers) -> dict[str, Any]:
    entries, groups = cases.entries, cases.groups
    stays = splits != TAKEN_OUT
    witness = np.zeros(len(entries), np.intp)  # by group: one of its images that stays
    witness[groups[stays]] = np.flatnonzero(stays)
    copy_of = {a: b for c in cases.copies for a, b in (c[:2], c[1::-1]) if stays[b]}
    found = [
        (entries[i], "copy", copy_of[i])
        if i in copy_of
        else (entries[i], "patient", witness[groups[i]])
        for i in np.flatnonzero(~stays).tolist()
    ]
    repeated = {entry.path for entry in cases.listing.repeats}
    places = {e.path: i for i, e in enumerate(entries) if e.path in repeated and stays[i]}
    found += [
        (repeat, "listed twice", places[repeat.path])
        for repeat in dict.fromkeys(cases.listing.repeats)
        if repeat.path in places and repeat.split not in ("", entries[places[repeat.path]].split)
    ]

    def describe(item: tuple[Entry, str, int]) -> dict[str, str]:
        entry, reason, kept = item
        return {
            "path": entry.path,
            "label": entry.label,
            "split": entry.split or "train",
            "reason": reason,
            "kept": entries[kept].path,
            "kept_split": SPLITS[splits[kept]],
        }

    return _bounded(found, describe)


def _pictures(cases: Cases, wanted: list[int], folder: Path, channels: int) -> dict[str, str]:
    names = {}
    for number, i in enumerate(wanted):
        pixels, content = cases.store.pixels(cases.numbers[i], channels), io.BytesIO()
        image = Image.frombytes("L" if channels == 1 else "RGB", (cases.store.size,) * 2, pixels)
        image.thumbnail((160, 160))
        image.save(content, "PNG")
        names[cases.entries[i].path] = name = f"audit/{number:03}.png"
        write_atomically(folder / name, content.getvalue())
    return names


def _sources(entries: Sequence[Entry], classes: Sequence[str]) -> dict[str, dict[str, int]]:
    sizes = Counter(entry.source for entry in entries)
    if sizes.keys() == {""}:
        return {}
    names = {source: source or "(unknown)" for source, _ in sizes.most_common(SOURCES)}
    counts: dict[str, Counter[str]] = defaultdict(Counter, {n: Counter() for n in names.values()})
    for entry in entries:
        counts[names.get(entry.source, "(others)")][entry.label] += 1
    return {source: {name: row[name] for name in classes} for source, row in counts.items()}


def _small_classes(cases: Cases, splits: Numbers) -> list[dict[str, Any]]:
    small = []
    for label, name in enumerate(cases.classes):
        for split in (VALIDATION, TEST):
            groups = cases.groups[(cases.labels == label) & (splits == split)]
            if (patients := len(np.unique(groups))) < FEW_PATIENTS:
                counts = {"images": len(groups), "patients": patients}
                small.append({"label": name, "split": SPLITS[split], **counts})
    return small


def _shortcuts(cases: Cases, splits: Numbers) -> dict[str, Any]:
    """The test split is not looked at."""
    rows = np.flatnonzero(np.isin(splits, (TRAIN, VALIDATION)))
    sources = [cases.entries[i].source for i in rows]
    return shortcut_scores(
        cases.store.thumbnails, cases.numbers[rows], cases.labels[rows], cases.groups[rows], sources
    )
