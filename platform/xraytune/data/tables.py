"""Labels from tables with a path, a label and perhaps a patient, a split and a source."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from xraytune.data.columns import called, find_columns, is_study
from xraytune.data.filters import RowFilter
from xraytune.data.finder import Finder
from xraytune.data.labels import Relabeller
from xraytune.data.listing import MAX_FILES, NOT_IMAGES, Entry, Listing, is_excluded
from xraytune.data.names import (
    NO_PATIENT,
    NO_VALUE,
    patient_key,
    spelling_key,
    split_in_name,
    split_named,
    tidy,
)
from xraytune.data.options import IngestSettings
from xraytune.data.parquet import embedded_path, read_parquet
from xraytune.data.sheets import MULTI_LABEL, SPREADSHEETS, Table, read_spreadsheet, read_text
from xraytune.errors import InputError
from xraytune_trials.description import SPLITS

MULTI_LABEL_FILES = 20  # and a tenth of all: so many contradictions are no slips


def open_tables(file: Path, named: Mapping[str, str]) -> list[Table]:
    try:
        if file.suffix.lower() in SPREADSHEETS:
            return read_spreadsheet(file, named)
        return [(read_parquet if file.suffix == ".parquet" else read_text)(file, named)]
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"Cannot read the label table {file} ({cause}).") from error


def split_of(table: Table) -> str:
    by_name = split_in_name(table.sheet) or split_in_name(table.file.stem)
    return by_name or split_named(table.file.parent.name)


class TableReader:
    def __init__(self, listing: Listing, settings: IngestSettings, relabel: Relabeller) -> None:
        self._listing, self._settings, self._relabel = listing, settings, relabel
        self._filter = RowFilter(settings.where)
        self._finder = Finder(listing.root, settings.exclude, listing.ignored)
        self._among_excluded = Finder(listing.root, (), Counter())
        self._entries: dict[str, Entry] = {}
        self._contradicted: set[str] = set()

    def read(self, tables: Sequence[Table], count_unlisted: bool) -> None:
        listing, origins = self._listing, {}
        for table in tables:
            named = self._settings.named_columns
            if table.image_column:
                named["path"] = table.image_column
            roles = find_columns(table.name, table.header, named)
            names = {role: tidy(table.header[column]) for role, column in roles.items()}
            used = ", ".join(r if r == n else f"{r}: {n}" for r, n in names.items())
            origins[table.name] = f"{table.name} ({used})"
            if "patient" in names:
                listing.patients_from = f"the column {names['patient']}"
                listing.may_be_studies |= "patient" not in named and is_study(names["patient"])
            for place, entry in self._rows(table, roles, split_of(table) * (len(tables) > 1)):
                self._add(place, entry)
        self._filter.check_all_used()
        if len(self._contradicted) >= max(MULTI_LABEL_FILES, len(self._entries) / 10):
            raise InputError(
                f"data: {len(self._contradicted):,} files are listed with several labels, such as "
                f"{min(self._contradicted)}. {MULTI_LABEL}"
            )
        more = f" and {len(origins) - 3} more" if len(origins) > 3 else ""
        listing.labels_from = ", ".join(list(origins.values())[:3]) + more
        listing.entries = [e for path, e in self._entries.items() if path not in self._contradicted]
        if count_unlisted:
            unused = sum(path not in self._entries for path in self._finder.files)
            listing.ignored["images that no row uses"] = unused
        del listing.ignored[NOT_IMAGES]  # the tables, mostly

    def _rows(self, table: Table, roles: dict[str, int], split: str) -> Iterator[tuple[str, Entry]]:
        listing, width = self._listing, len(table.header)
        is_wanted = self._filter.for_table(table, roles)
        own_path = Path(os.path.relpath(table.file, listing.root))
        beside = "" if own_path.parts[0] == ".." else own_path.parent.as_posix()
        folder_columns = called("folder", table.header)
        if table.image_column:
            listing.image_columns[own_path.as_posix()] = table.image_column
        for number, cells in table.rows:
            place = f"{table.name}, {table.unit} {number}"
            if number > MAX_FILES:
                raise InputError(f"{table.file} has over {MAX_FILES:,} rows, which is the limit.")
            if isinstance(cells, str):
                listing.complain("unclear rows", f"{place}: {cells}")
                continue
            if cells == table.header or not (table.image_column or any(map(str.strip, cells))):
                continue
            cells += [""] * (width - len(cells))
            row = {role: cells[column].strip() for role, column in roles.items()}
            if any(map(str.strip, cells[width:])):
                why = "it has more cells than the header; quote a cell that holds the separator"
                listing.complain("unclear rows", f"{place}: {why}")
            elif table.unit == "line" and any("\n" in cell for cell in row.values()):
                # It may have swallowed any number of rows, so it cannot be skipped.
                raise InputError(f"{place}: a quote is opened and not closed on its line.")
            elif not is_wanted(cells):
                listing.ignored["rows filtered out"] += 1
            elif (label := self._relabel.class_of(row["label"])) is None:
                listing.ignored["images of labels left out"] += 1
            else:
                if table.image_column:
                    row["path"] = embedded_path(own_path.as_posix(), number, row["path"])
                if entry := self._entry(place, row, label, split):
                    hints = [row["label"], entry.split, entry.patient, entry.source]
                    hints += [cells[column] for column in folder_columns]
                    if table.image_column:
                        yield place, entry
                    elif path := self._file(place, entry.path, beside, hints):
                        yield place, entry if path == entry.path else replace(entry, path=path)

    def _entry(self, place: str, row: dict[str, str], label: str, split: str) -> Entry | None:
        patient, source = tidy(row.get("patient", "")), tidy(row.get("source", ""))
        if "split" in row:
            split = split_named(row["split"])
        elif not split and split_named(source):  # a column `dataset` may be either
            split, source = split_named(source), ""
        if is_excluded(row["path"].replace("\\", "/"), self._settings.exclude):
            self._listing.ignored["excluded rows"] += 1
            return None
        if not row["path"]:
            why = "the path is empty"
        elif not label:
            why = f"{row['path']} has no label"
        elif "split" in row and not split:
            why = f"the split is '{row['split']}', not train, validation or test"
        else:
            patient = "" if patient.lower() in NO_PATIENT else patient
            source = "" if source.lower() in NO_VALUE else sys.intern(source)
            return Entry(row["path"], label, patient, split, source)
        self._listing.complain("unclear rows", f"{place}: {why}")
        return None

    def _file(self, place: str, given: str, beside: str, hints: list[str]) -> str | None:
        exclude = self._settings.exclude
        found = self._finder.find(given, beside, hints)
        if exclude and not found:
            found = self._among_excluded.find(given, beside, hints)
        if not found:
            self._listing.complain("missing files", f"{place}: there is no file {given}")
        elif is_excluded(found[0], exclude):
            self._listing.ignored["excluded rows"] += 1
        elif len(found) > 1:
            either = " or ".join(found[:3])
            self._listing.complain("unclear rows", f"{place}: {given} could be {either}")
        else:
            return found[0]
        return None

    def _add(self, place: str, entry: Entry) -> None:
        listing, before = self._listing, self._entries.setdefault(entry.path, entry)
        if before is entry:
            return
        if spelling_key(before.label) != spelling_key(entry.label):
            self._contradicted.add(entry.path)
            listing.complain(
                "contradictory rows",
                f"{place}: {entry.path} is '{entry.label}', but was listed before as "
                f"'{before.label}'",
            )
            return
        # The file is kept once, in the later of its splits, and its patients count as one.
        kept, other = sorted([before, entry], key=lambda e: -SPLITS.index(e.split or "train"))
        self._entries[entry.path] = replace(kept, patient=kept.patient or other.patient)
        is_other_patient = patient_key(kept.patient) != patient_key(other.patient)
        if is_other_patient or kept.split != other.split:
            listing.repeats.append(other)
        again = "rows that repeat a file under another patient id"
        listing.ignored[again if is_other_patient else "repeated rows"] += 1
