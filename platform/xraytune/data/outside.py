"""Images from elsewhere, read to score a finished model: neither split nor stored."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from xraytune.data.audit import listing_notes
from xraytune.data.cases import check_room, read_cases
from xraytune.data.copies import find_copies
from xraytune.data.decode import to_pixels
from xraytune.data.describe import audit_lines
from xraytune.data.options import IngestSettings
from xraytune.data.problems import refusal
from xraytune.data.sources import list_source
from xraytune.data.store import Store
from xraytune.data.traits import SIDE, likeness
from xraytune.errors import InputError
from xraytune.paths import PathLike, readable
from xraytune_trials import description, shards

CHUNK = 64


@dataclass(frozen=True)
class Outside:
    pixels: NDArray[np.uint8]  # (images, size, size, channels), mapped from a scratch file
    paths: list[str]
    labels: list[str]
    patients: list[str]  # the path if unknown
    groups: list[str]  # equal for images of one patient, and for copies of one image
    splits: list[str]  # as given, or empty
    notes: list[str]  # sentences on what was left out


def read_outside(source: PathLike, size: int, channels: int, **options: Any) -> Outside:
    """Any source that `ingest` takes, with its options, or all splits of an ingested set."""
    settings, local = IngestSettings.checked(options), readable(source, "data")
    if (local / description.DESCRIPTION).is_file() and any(local.rglob("*.parquet")):
        if settings != IngestSettings():
            raise InputError(f"data: {source} is already ingested, so it takes no options.")
        return _read_ingested(local, size, channels)
    listing = list_source(source, settings)
    check_room(None, len(listing.entries), size)
    with closing(Store(size)) as store:
        cases = read_cases(listing, store, settings)
        entries = cases.entries
        if listing.problems and not (settings.skip_bad and entries):
            raise refusal(listing, can_skip=bool(entries))
        if not entries:
            raise InputError(
                f"data: {source} has no labelled images. Give class folders or a label table."
                + listing.hint
            )
        pixels = _mapped(len(entries), size, channels)
        for image, number in zip(pixels, cases.numbers, strict=True):
            image.flat = np.frombuffer(store.pixels(number, channels), np.uint8)
        return Outside(
            pixels,
            [entry.path for entry in entries],
            [entry.label for entry in entries],
            [entry.patient or entry.path for entry in entries],
            list(map(str, cases.groups)),
            [entry.split for entry in entries],
            audit_lines(listing_notes(listing, entries) | {"patients": {}}),
        )


def find_overlap(outside: Outside, data: Path) -> list[dict[str, Any]]:
    """For each outside image with a copy in the data set: `path`, `copy`, `split` and `exact`."""
    own = [(p, split) for split in description.SPLITS for p in shards.read_cases(data, split).paths]
    total, digests = len(own) + len(outside.paths), bytearray()
    thumbnails = _mapped(total, SIDE, 1)[..., 0]
    for number, image in enumerate(chain(_stored_images(data), map(_image, outside.pixels))):
        digest, thumbnail = likeness(image)
        digests += digest
        thumbnails[number].flat = np.frombuffer(thumbnail, np.uint8)
    # The data set's images come first, so each is the first of its exact copies.
    copies = find_copies(digests, thumbnails.__getitem__, np.arange(total))
    first = {copy.second: copy.first for copy in copies if copy.is_exact}
    near = defaultdict(list)
    for copy in copies:
        if not copy.is_exact and copy.first < len(own):
            near[copy.second].append(copy.first)
    overlap = []
    for number, path in enumerate(outside.paths, len(own)):
        same = first.get(number, number)
        if found := [same] if same < len(own) else near[same]:
            name, split = own[min(found)]  # in the earliest split
            overlap.append({"path": path, "copy": name, "split": split, "exact": same < len(own)})
    return overlap


def _read_ingested(data: Path, size: int, channels: int) -> Outside:
    classes = description.read_info(data).classes
    parts = {split: shards.read_cases(data, split) for split in description.SPLITS}
    paths = [path for part in parts.values() for path in part.paths]
    pixels = _mapped(len(paths), size, channels)
    for number, image in enumerate(_stored_images(data)):
        pixels[number] = to_pixels(image.resize((size, size), Image.Resampling.BICUBIC), channels)
    return Outside(
        pixels,
        paths,
        [classes[label] for part in parts.values() for label in part.labels],
        [patient for part in parts.values() for patient in part.patients],
        [group for part in parts.values() for group in part.groups],
        [split for split, part in parts.items() for _ in part.paths],
        [],
    )


def _stored_images(data: Path) -> Iterator[Image.Image]:
    for split in description.SPLITS:
        for chunk in shards.pixel_chunks(data, split, CHUNK):
            yield from map(_image, chunk)


def _image(pixels: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _mapped(count: int, size: int, channels: int) -> NDArray[np.uint8]:
    with tempfile.TemporaryFile() as file:  # the mapping outlives it
        return np.memmap(file, np.uint8, "w+", shape=(count, size, size, channels))
