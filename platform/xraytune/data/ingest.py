"""From a listing of labelled images to a data set."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from xraytune.data.audit import audit
from xraytune.data.cases import Cases, check_room, default_size, read_cases
from xraytune.data.copies import Numbers
from xraytune.data.decode import RULE
from xraytune.data.listing import Listing
from xraytune.data.options import IngestSettings
from xraytune.data.problems import refusal
from xraytune.data.sources import list_source
from xraytune.data.splits import choose_splits, class_counts
from xraytune.data.store import Store
from xraytune.data.writer import Row, ShardWriter, write_description
from xraytune.errors import InputError
from xraytune.paths import PathLike, explained, writable
from xraytune.terminal import say
from xraytune_trials.description import DESCRIPTION, SPLITS, DatasetInfo, read_info

MAX_CLASSES = 1000


def ingest(source: PathLike, out: PathLike, **options: Any) -> dict[str, Any]:
    """Turn labelled images into Parquet shards; return `dataset.json`.

    The options are the command's: `labels`, `size`, `exclude`, `columns`, `where`, `relabel`,
    `patient_pattern`, `skip_bad` and `keep_masks`.
    """
    settings = IngestSettings.checked(options)
    with writable(out, "--out") as folder:
        _existing(folder)  # before a source on S3 is fetched
        return asdict(build_dataset(list_source(source, settings), folder, settings))


def build_dataset(listing: Listing, out: Path, settings: IngestSettings) -> DatasetInfo:
    """The data set appears at `out` whole or not at all, and never replaces another."""
    check_classes(listing)
    existing, size, out = _existing(out), settings.size or default_size(listing), out.resolve()
    with explained("--out"):
        near = next(folder for folder in out.parents if folder.exists())
        check_room(near, len(listing.entries), size)
        with closing(Store(size, near)) as store:
            cases, splits = split_cases(listing, store, settings)
            out.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as staging:
                info = _write(cases, splits, Path(staging, "data"))
                if not existing:
                    Path(staging, "data").replace(out)
    if existing and existing.fingerprint != info.fingerprint:
        raise InputError(
            f"--out: {out} holds another data set, which runs may depend on. "
            "Choose a new folder, or delete that one first."
        )
    return existing or info


def check_classes(listing: Listing) -> None:
    """What no decoding can mend is refused before it."""
    classes = {entry.label for entry in listing.entries}
    if len(classes) < 2 and listing.problems:
        raise refusal(listing, can_skip=False)
    if not 2 <= len(classes) <= MAX_CLASSES:
        found = f"only '{min(classes)}'" if len(classes) == 1 else f"{len(classes):,} classes"
        masks = " Masks were left out; see --keep-masks." if listing.masks else ""
        raise InputError(
            f"data: {listing.root} has {found if classes else 'no labelled images'}; from 2 to "
            f"{MAX_CLASSES:,} classes are needed. Give the folder that holds one folder of images "
            f"per class, or a table of path and label.{masks}{listing.hint}"
        )
    if all(entry.split in SPLITS[1:] for entry in listing.entries):
        raise InputError(
            f"data: no image in {listing.root} is for training. Add a train split, or have the "
            "set split anew with --columns split="
        )


def split_cases(listing: Listing, store: Store, settings: IngestSettings) -> tuple[Cases, Numbers]:
    """Decode and split. All problems are raised together, unless they are to be skipped."""
    if listing.problems and not settings.skip_bad:
        say(f"Found a problem: {listing.problems[0].detail}. Looking for more.")
    cases = read_cases(listing, store, settings)
    while len(cases.classes) >= 2:
        splits = choose_splits(cases.entries, cases.labels, cases.groups)
        counts = class_counts(cases.labels, splits)
        strays = np.flatnonzero(~counts.all(0))
        for label in strays:
            lacking = " or ".join(SPLITS[split] for split in np.flatnonzero(counts[:, label] == 0))
            groups = cases.groups[cases.labels == label]
            listing.complain(
                "stray labels",
                f"'{cases.classes[label]}' (images: {len(groups):,}; patients, counting copies as "
                f"one: {len(set(groups)):,}) has none in {lacking}",
            )
        if listing.problems and not settings.skip_bad:
            raise refusal(listing, can_skip=len(cases.classes) - len(strays) >= 2)
        if not len(strays):
            return cases, splits
        cases = cases.without(set(np.flatnonzero(np.isin(cases.labels, strays)).tolist()))
    raise refusal(listing, can_skip=False)


def _existing(out: Path) -> DatasetInfo | None:
    with explained("--out"):
        if (out / DESCRIPTION).exists():
            return read_info(out)
        if out.exists() and (out.is_file() or any(out.iterdir())):
            raise InputError(f"--out: {out} exists and is not a data set. Choose a new folder.")
    return None


def _write(cases: Cases, splits: Numbers, folder: Path) -> DatasetInfo:
    store = cases.store
    channels = 3 if store.coloured > len(store) / 2 else 1

    def rows(split: int) -> Iterator[Row]:
        for i in np.flatnonzero(splits == split).tolist():
            entry = cases.entries[i]
            texts = entry.path, entry.label, entry.patient or entry.path, SPLITS[split]
            yield (*texts, str(cases.groups[i])), store.pixels(cases.numbers[i], channels)

    writer = ShardWriter(folder, store.size**2 * channels)
    for split, name in enumerate(SPLITS):
        writer.write(name, rows(split))
    counts = class_counts(cases.labels, splits).tolist()
    info = DatasetInfo(
        classes=cases.classes,
        height=store.size,
        width=store.size,
        channels=channels,
        counts={
            name: dict(zip(cases.classes, row, strict=True))
            for name, row in zip(SPLITS, counts, strict=True)
        },
        fingerprint=writer.fingerprint,
        preprocessing=RULE,
        audit=audit(cases, splits, folder, channels),
    )
    write_description(folder, info)
    return info
