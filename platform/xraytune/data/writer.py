"""Writing Parquet shards and `dataset.json`."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from itertools import chain, count, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from xraytune_trials.description import DESCRIPTION, DatasetInfo
from xraytune_trials.files import write_atomically

ROW_GROUP_BYTES, ROW_GROUP_ROWS = 4 << 20, 4096
ROW_GROUPS = 32  # in a shard
TEXTS = ("path", "label", "patient", "split", "group")
SCHEMA = pa.schema([*[(name, pa.string()) for name in TEXTS], ("pixels", pa.binary())])

Row = tuple[tuple[str, ...], bytes]  # TEXTS, and the pixels


class ShardWriter:
    def __init__(self, folder: Path, image_bytes: int) -> None:
        self._folder = folder
        self._rows = max(1, min(ROW_GROUP_ROWS, ROW_GROUP_BYTES // image_bytes))
        self._digest = hashlib.sha256()

    @property
    def fingerprint(self) -> str:
        """Of all rows written."""
        return self._digest.hexdigest()

    def write(self, split: str, rows: Iterable[Row]) -> None:
        waiting = iter(rows)
        groups = iter(lambda: list(islice(waiting, self._rows)), [])
        (self._folder / split).mkdir(parents=True)
        for number, first in zip(count(), groups):
            with (self._folder / split / f"{number:05}.parquet").open("wb") as file:
                with pq.ParquetWriter(
                    file, SCHEMA, use_dictionary=False, write_statistics=["split"]
                ) as shard:
                    for group in chain([first], islice(groups, ROW_GROUPS - 1)):
                        shard.write_table(self._table(group))
                file.flush()
                os.fsync(file.fileno())

    def _table(self, rows: list[Row]) -> pa.Table:
        for texts, pixels in rows:
            self._digest.update(json.dumps(texts).encode())
            self._digest.update(pixels)
        cells = ([*map(str.encode, texts), pixels] for texts, pixels in rows)
        columns = map(_column, SCHEMA.types, zip(*cells, strict=True))
        return pa.Table.from_arrays(list(columns), schema=SCHEMA)


def _column(kind: pa.DataType, cells: tuple[bytes, ...]) -> pa.Array:
    """`pa.array` would import pandas, which takes longer than a small set's ingestion."""
    offsets = np.cumsum([0, *map(len, cells)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(cells))]
    return pa.Array.from_buffers(kind, len(cells), buffers)


def write_description(folder: Path, info: DatasetInfo) -> None:
    text = json.dumps(asdict(info), indent=2, ensure_ascii=False)
    write_atomically(folder / DESCRIPTION, text.encode(errors="backslashreplace"))
