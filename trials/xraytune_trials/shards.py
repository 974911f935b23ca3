"""Reading an ingested data set's Parquet shards."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute
import pyarrow.parquet
from numpy.typing import NDArray

from xraytune_trials.description import read_info
from xraytune_trials.errors import InputError


@dataclass(frozen=True)
class Cases:
    """A split without its pixels."""

    labels: NDArray[np.int64]  # positions in `classes`
    paths: list[str]
    patients: list[str]
    groups: list[str]  # equal for images of one patient, and for copies of one image


@dataclass(frozen=True)
class Split(Cases):
    pixels: NDArray[np.uint8]  # (images, height, width, channels)


def read_cases(data: Path, split: str) -> Cases:
    position = {name: index for index, name in enumerate(read_info(data).classes)}
    rows: dict[str, list[str]] = {"path": [], "label": [], "patient": [], "group": []}
    with _damage_explained(data):
        for batch in _batches(data, split, list(rows), 65536):
            for name, values in rows.items():
                is_absent = name == "group" and name not in batch.column_names
                values += batch["patient" if is_absent else name].to_pylist()
        labels = np.array([position[label] for label in rows["label"]], np.int64)
    return Cases(labels, rows["path"], rows["patient"], rows["group"])


def pixel_chunks(data: Path, split: str, most: int) -> Iterator[NDArray[np.uint8]]:
    """A split's images in the order of its cases, at `most` so many at a time."""
    info = read_info(data)
    shape = (info.height, info.width, info.channels)
    with _damage_explained(data):
        for batch in _batches(data, split, ["pixels"], most):
            images = [np.frombuffer(image.as_buffer(), np.uint8) for image in batch["pixels"]]
            yield np.stack(images).reshape(len(images), *shape)


def read_split(data: Path, split: str) -> Split:
    """All of a split in memory."""
    info, cases = read_info(data), read_cases(data, split)
    pixels = np.empty((len(cases.labels), info.height, info.width, info.channels), np.uint8)
    start = 0
    for chunk in pixel_chunks(data, split, 64):
        pixels[start : start + len(chunk)] = chunk
        start += len(chunk)
    return Split(**vars(cases), pixels=pixels)


def _batches(data: Path, split: str, columns: list[str], most: int) -> Iterator[Any]:
    """Row group by row group: pyarrow's scanner reads ahead of a slow consumer without bound."""
    count, found = read_info(data).size(split), 0
    for file in sorted(str(f) for f in data.rglob("*.parquet") if not f.name.startswith(".")):
        with pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as shard:
            for group in range(shard.num_row_groups):
                here = shard.read_row_group(group, ["split"])["split"].to_pylist().count(split)
                found += here
                if not here or found > count:
                    continue
                for batch in shard.iter_batches(most, [group], ["split", *columns], False):
                    if len(kept := batch.filter(pyarrow.compute.equal(batch["split"], split))):
                        yield kept
    if found != count:
        raise ValueError(f"{found} of {count} {split} images were found")


@contextmanager
def _damage_explained(data: Path) -> Iterator[None]:
    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError, LookupError) as error:
        raise InputError(
            f"data: the shards in {data} are damaged or incomplete. Copy or ingest them again "
            f"({str(error).splitlines()[0]})."
        ) from error
