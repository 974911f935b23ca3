"""A run as those who only read it see it: `status`, `report`, `predict` and the like."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from xraytune.errors import InputError
from xraytune.paths import PathLike, explained, locate, readable
from xraytune.run.state import RunState
from xraytune.storage.s3 import Location, S3Path, in_parallel
from xraytune_trials.description import DESCRIPTION, DatasetInfo, read_info
from xraytune_trials.files import write_atomically
from xraytune_trials.layout import winner_file


def description_of(data: Location) -> DatasetInfo | None:
    """None unless a data set is there. Downloads no shard."""
    with explained("data"):
        if not (data / DESCRIPTION).exists():
            return None
    return read_info(readable(data / DESCRIPTION, "data").parent)


class StoredRun:
    def __init__(self, given: PathLike | S3Path) -> None:
        self.location = locate(given, "RUN")
        self.address = str(self.location)  # as it is shown to users
        self.state = RunState.load(self.location)

    def winner_file(self) -> Path:
        if self.state.is_study:
            raise InputError(
                f"{self.address} is a study, whose trainings keep no weights. Give one of its "
                f"searches, as {self.address}/searches/NAME."
            )
        file = readable(winner_file(self.location), "RUN")
        if not file.is_file():
            raise InputError(
                f"{self.address} has no winner yet. Give the `out` folder of a finished search."
            )
        return file

    def data(self) -> Path | None:
        """The shards that the run was trained on, if they are still to be found."""
        for place in (self.location / "data", locate(self.state.config["data"], "data")):
            found = None
            with suppress(InputError):  # in a bucket that this reader may not see, say
                found = description_of(place)
            if found and found.fingerprint == self.state.header["data"]["fingerprint"]:
                return readable(place, "data")
        return None

    def write(self, files: Mapping[str, bytes]) -> None:
        """Store files in the run, by their relative paths. The last is written after the others."""

        def store(name: str) -> None:
            write_atomically(self.location / name, files[name])

        with explained("RUN"):
            for names in (list(files)[:-1], list(files)[-1:]):
                list(in_parallel(store, names))
