"""`sample`: a few images of each class in each split, in place of the whole data set."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xraytune.data.options import IngestSettings
from xraytune.data.writer import Row, ShardWriter, write_description
from xraytune.paths import readable
from xraytune.run.plan import Data
from xraytune_trials.description import SPLITS, DatasetInfo, read_info
from xraytune_trials.shards import pixel_chunks, read_cases


@dataclass(frozen=True)
class Sample:
    """Stands where a source does that is still to be ingested."""

    whole: Data
    per_class: int

    def ingest(self, out: Path, settings: IngestSettings) -> DatasetInfo:
        if self.whole.source is None:
            return write_sample(readable(self.whole.folder, "data"), out, self.per_class)
        out.parent.mkdir(parents=True, exist_ok=True)
        # Named as an ingestion's staging folder is, so that the next start clears it after a kill.
        with tempfile.TemporaryDirectory(prefix=".data.", dir=out.parent) as scratch:
            self.whole.source.ingest(Path(scratch, "whole"), settings)
            return write_sample(Path(scratch, "whole"), out, self.per_class)


def write_sample(data: Path, out: Path, per_class: int) -> DatasetInfo:
    info = read_info(data)
    writer = ShardWriter(out, info.height * info.width * info.channels)
    counts = {split: sample_counts(info.counts[split], split, per_class) for split in SPLITS}
    for split in SPLITS:
        writer.write(split, _rows(data, split, info.classes, counts[split]))
    if (data / "audit").is_dir():
        shutil.copytree(data / "audit", out / "audit")
    info = replace(info, counts=counts, fingerprint=writer.fingerprint)
    write_description(out, info)
    return info


def sample_counts(whole: dict[str, int], split: str, per_class: int) -> dict[str, int]:
    """Training classes stay unequal, by up to two to one, so that class weights still matter."""
    largest = max(whole.values())
    shares = {name: max(0.5, n / largest) if split == "train" else 1 for name, n in whole.items()}
    return {name: min(n, math.ceil(per_class * shares[name])) for name, n in whole.items()}


def _rows(data: Path, split: str, classes: list[str], counts: dict[str, int]) -> Iterator[Row]:
    cases = read_cases(data, split)
    rows = (
        ((path, classes[label], patient, split, group), pixels.tobytes())
        for path, label, patient, group, pixels in zip(
            cases.paths,
            cases.labels,
            cases.patients,
            cases.groups,
            chain.from_iterable(pixel_chunks(data, split, 64)),
            strict=True,
        )
    )
    return compress(rows, _chosen(cases.labels, [counts[name] for name in classes]))


def _chosen(labels: NDArray[np.int64], counts: list[int]) -> NDArray[np.bool_]:
    """Evenly spaced, since one patient's images tend to be neighbours."""
    chosen = np.zeros(len(labels), bool)
    for label, wanted in enumerate(counts):
        rows = np.flatnonzero(labels == label)
        chosen[rows[np.arange(wanted) * len(rows) // wanted]] = True
    return chosen
