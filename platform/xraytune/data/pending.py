"""A source that a search has listed, and will ingest unless its run already holds the shards."""

import hashlib
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from xraytune.data.options import IngestSettings
from xraytune.paths import PathLike
from xraytune.storage.cache import cache_folder
from xraytune.terminal import with_progress
from xraytune_trials.description import DatasetInfo
from xraytune_trials.files import write_atomically

FILES_AT_ONCE = 256
SILENT_FILES = 20_000  # more get a progress bar
CHECKING_SIZE = 64
LARGE_BYTES = 100_000_000  # a smaller set is read in no time
SETTLED_SECONDS = 2  # some file systems cannot tell changes apart that are closer in time


class PendingSource:
    def __init__(self, source: PathLike, settings: IngestSettings) -> None:
        # Slow to import, and not needed by a search on shards.
        from xraytune.data.ingest import check_classes, split_cases
        from xraytune.data.sources import list_source
        from xraytune.data.store import Store

        self._listing, self._settings = list_source(source, settings), settings
        self._has_read_all = True
        check_classes(self._listing)
        if self._listing.problems and not settings.skip_bad:
            with closing(Store(CHECKING_SIZE)) as store:  # refuses now, with all else that is wrong
                split_cases(self._listing, store, settings)

    def signature(self) -> str:
        """Changes with all that the data set depends on. Decodes nothing."""
        listing, settings = self._listing, self._settings
        # The other options have had their effect on the entries.
        options = settings.size, settings.skip_bad, settings.keep_masks, settings.infers_patients
        digest = hashlib.sha256(json.dumps(options).encode())
        for e in (*listing.entries, *listing.repeats):
            digest.update(json.dumps([e.path, e.label, e.patient, e.split, e.source]).encode())
        digest.update(json.dumps([listing.image_columns, listing.may_be_studies]).encode())
        files = list(listing.image_columns) or [entry.path for entry in listing.entries]
        digest.update(self._remembered_digest(files))
        return digest.hexdigest()

    def ingest(self, out: Path, settings: IngestSettings) -> DatasetInfo:
        from xraytune.data.ingest import build_dataset

        return build_dataset(self._listing, out, settings)

    def _remembered_digest(self, files: list[str]) -> bytes:
        """Of the contents, since times change when a set is copied. Times only spare the reading.

        Unlike the time of modification, that of the last change cannot be set back.
        """
        root, stamps, total, latest = self._listing.root, hashlib.sha256(), 0, 0.0
        for path in files:
            with suppress(OSError):  # decoding reports it
                facts = os.stat(os.path.join(root, path))
                stamp = path, facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
                stamps.update(ascii(stamp).encode())
                total, latest = total + facts.st_size, max(latest, facts.st_ctime)
        if total < LARGE_BYTES or time.time() - latest < SETTLED_SECONDS:
            return self._digest(files)
        note = Path("checked", stamps.hexdigest())
        with suppress(OSError):  # not yet written
            return (cache_folder().parent / note).read_bytes()
        digest = self._digest(files)
        if self._has_read_all:  # a failure to read may pass
            with suppress(OSError):  # a cache that cannot be written only costs time
                write_atomically(cache_folder().parent / note, digest)
        return digest

    def _digest(self, files: list[str]) -> bytes:
        chunks = [files[i : i + FILES_AT_ONCE] for i in range(0, len(files), FILES_AT_ONCE)]
        with ThreadPoolExecutor(4) as threads:
            parts = threads.map(self._chunk_digest, chunks)
            if len(files) > SILENT_FILES:
                parts = with_progress(parts, len(chunks), f"Checking {len(files):,} files")
            return hashlib.sha256(b"".join(parts)).digest()

    def _chunk_digest(self, paths: list[str]) -> bytes:
        digest = hashlib.sha256()
        for path in paths:
            try:
                with open(self._listing.root / path, "rb", buffering=0) as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
            except OSError:  # decoding reports it
                digest.update(b"unreadable")
                self._has_read_all = False
        return digest.digest()
