"""From a source to its labelled images: choosing the reader, and what follows for all."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from xraytune.data.decode import Content
from xraytune.data.folders import drop_misfiled, read_folders
from xraytune.data.labels import Relabeller, check_single_labels, drop_other_scheme, merge_spellings
from xraytune.data.listing import (
    NOT_IMAGES,
    Entry,
    Listing,
    all_files,
    image_files,
    is_clutter,
    is_excluded,
)
from xraytune.data.masks import drop_named_masks
from xraytune.data.names import split_named
from xraytune.data.options import IngestSettings
from xraytune.data.parquet import embedded_images, file_of
from xraytune.data.patients import patients_from_names
from xraytune.data.sheets import SEPARATED, SPREADSHEETS, NoHeader, Table
from xraytune.data.tables import TableReader, open_tables, split_of
from xraytune.errors import InputError, refuse_if
from xraytune.paths import PathLike, address, readable
from xraytune_trials.description import DESCRIPTION

TABLE_SUFFIXES = (*SEPARATED, *SPREADSHEETS, ".txt", ".parquet")
ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")


def list_source(source: PathLike, settings: IngestSettings) -> Listing:
    """Decodes nothing. What is wrong with single files or rows is noted, not raised."""
    local, named = readable(source, "data"), settings.named_columns
    _check_source(local)
    files = [readable(table, "--labels") for table in settings.labels]
    root = local
    if not local.is_dir():
        files.insert(0, local)
        if local.suffix != ".parquet":  # the images lie beside it, on S3 too
            root = readable(address(source, "data").rpartition("/")[0] or "/", "data")
            files[0] = root / local.name
        else:
            root = local.parent
    listing, relabel = Listing(root), Relabeller(settings.relabel)
    tables = [table for file in dict.fromkeys(files) for table in open_tables(file, named)]
    tables = tables or _own_tables(listing, settings)
    paths = [] if tables else list(image_files(root, settings.exclude, listing.ignored))
    if not tables and listing.ignored[NOT_IMAGES] and (tables := _image_sets(listing, settings)):
        listing.ignored.clear()  # their reader counts again
    if tables:
        TableReader(listing, settings, relabel).read(tables, count_unlisted=local.is_dir())
        if not files:
            drop_misfiled(listing)
    elif settings.where or any(named.values()):
        raise InputError(
            f"data: --where and --columns apply to a label table, and {root} has none. "
            f"Name one with --labels.{listing.hint}"
        )
    else:
        read_folders(listing, paths, relabel)
    relabel.check_all_used()
    _finish(listing, settings)
    return listing


def contents(listing: Listing, entries: Sequence[Entry]) -> Iterator[Content]:
    """For each of `entries`, which are in order, its file or what it holds."""
    for file, members in groupby((entry.path for entry in entries), file_of):
        if column := listing.image_columns.get(file):
            yield from embedded_images(listing.root, file, column, members)
        else:
            yield from (os.path.join(listing.root, path) for path in members)


def _check_source(source: Path) -> None:
    if not source.exists():
        raise InputError(
            f"data: {source} does not exist. Give a folder of class folders, a table of path, "
            "label and patient, or an ingested data set."
        )
    if source.is_file() and source.suffix.lower() in ARCHIVES:
        raise InputError(f"data: {source} is an archive. Unpack it, and give the folder.")
    if (source / DESCRIPTION).is_file() and any(source.glob("train/00000.parquet")):
        raise InputError(f"data: {source} is already ingested. Give it to `search` as it is.")


def _own_tables(listing: Listing, settings: IngestSettings) -> list[Table]:
    """A table in the folder, or one for each split, is used unasked: it may know the patients."""
    root = listing.root
    inside = sorted(path for path in root.iterdir() if split_named(path.name) and path.is_dir())
    for folders in ([root], inside):
        tables = [
            table
            for folder in folders
            for name in sorted(os.listdir(folder))
            if name.lower().endswith(TABLE_SUFFIXES) and not is_clutter(name)
            if not is_excluded((folder / name).relative_to(root).as_posix(), settings.exclude)
            for table in _if_label_table(folder / name, settings.named_columns, listing)
        ]
        splits = [split_of(table) for table in tables]
        are_shards = all(table.image_column for table in tables)
        if len(tables) > 1 and not are_shards and len(set(splits) - {""}) < len(tables):
            raise InputError(
                f"data: {root} holds several label tables ({', '.join(t.name for t in tables)}). "
                "Name those to use with --labels (ingest.labels)."
            )
        if tables:
            return tables
    return []


def _if_label_table(file: Path, named: Mapping[str, str], listing: Listing) -> list[Table]:
    try:
        tables = open_tables(file, named) if file.is_file() else []
    except NoHeader as error:
        if file.suffix != ".txt":
            listing.hint = listing.hint or f"\n{error}"
        return []
    # Our own predictions have a path and a label too, but are not the truth.
    return [table for table in tables if "uncertainty" not in table.header]


def _image_sets(listing: Listing, settings: IngestSettings) -> list[Table]:
    """Parquet files that hold images, at any depth."""
    paths = all_files(listing.root, settings.exclude, Counter())
    files = [listing.root / path for path in paths if path.endswith(".parquet")]
    tables = [t for file in files for t in _if_label_table(file, settings.named_columns, listing)]
    tables = [table for table in tables if table.image_column]
    if tables and len(tables) < len(files):
        raise InputError(f"data: --exclude the Parquet files that hold no cases.{listing.hint}")
    return tables


def _finish(listing: Listing, settings: IngestSettings) -> None:
    listing.entries.sort(key=attrgetter("path"))
    paths = (entry.path for entry in listing.entries)
    refuse_if(
        [ascii(path) for path in paths if path.encode(errors="replace").decode() != path],
        "data: these names are not valid UTF-8. Rename the files:",
    )
    if not settings.keep_masks:
        drop_named_masks(listing)
    merge_spellings(listing)
    check_single_labels(sorted({entry.label for entry in listing.entries}))
    drop_other_scheme(listing)
    if not settings.infers_patients:
        listing.entries = [replace(entry, patient="") for entry in listing.entries]
    if settings.patient_pattern or settings.infers_patients:
        patients_from_names(listing, settings.patient_pattern)
    if settings.named_columns.get("split") == "":
        listing.entries = [replace(entry, split="") for entry in listing.entries]
        listing.repeats = [replace(entry, split="") for entry in listing.repeats]
    elif not any(entry.split for entry in listing.entries):
        _splits_from_paths(listing)


def _splits_from_paths(listing: Listing) -> None:
    """A table without a split column may list images that lie in split folders."""

    def split(entry: Entry) -> str:
        return next(filter(None, map(split_named, entry.path.split("/")[:-1])), "")

    found = set(map(split, listing.entries))
    if found - {""} > {"train"}:  # images beside them are for training
        listing.entries = [replace(entry, split=split(entry)) for entry in listing.entries]
