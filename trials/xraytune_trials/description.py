"""An ingested data set's `dataset.json`. Reading it needs no slow import."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from xraytune_trials.errors import InputError

FORMAT_VERSION = 1
DESCRIPTION = "dataset.json"
SPLITS = ("train", "validation", "test")


@dataclass(frozen=True, kw_only=True)
class DatasetInfo:
    format_version: int = FORMAT_VERSION
    classes: list[str]
    height: int
    width: int
    channels: int
    counts: dict[str, dict[str, int]]  # split -> class -> images
    fingerprint: str
    preprocessing: dict[str, Any]
    audit: dict[str, Any] = field(default_factory=dict)

    def size(self, split: str) -> int:
        return sum(self.counts[split].values())


def read_info(data: Path) -> DatasetInfo:
    file = data / DESCRIPTION
    try:
        stored = json.loads(file.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{data} was written by a newer xraytune. Upgrade xraytune.")
        return DatasetInfo(**{f.name: stored[f.name] for f in fields(DatasetInfo)})
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"data: {file} does not describe an ingested data set ({error!r}). Ingest it again."
        ) from error
