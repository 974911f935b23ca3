"""What a start of a search will do: its configuration and data, checked against the run's."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from xraytune.config.config import Config, Values, possible, with_defaults
from xraytune.config.schema import BUDGETS, is_trial_key
from xraytune.config.values import plain
from xraytune.data.options import IngestSettings
from xraytune.data.pending import PendingSource
from xraytune.errors import InputError, refuse_if
from xraytune.paths import address, destination, explained, locate, writable
from xraytune.run.state import RunState
from xraytune.run.stored import description_of
from xraytune.storage.s3 import Location, remove_all
from xraytune_trials.description import DatasetInfo

FROZEN = (
    "seed",
    "ingest.size",
    "search.method",
    "search.pause",
    "search.objective",
    "search.start",
    "search.max_parameters",
    "search.max_flops",
)
NEW_RUN = "Undo the change to resume, or choose a new `out`"


def check_given(given: Values) -> Values:
    """All that can be refused without Ray. Returns `given` with absolute paths."""
    for key, example in (("data", "images/"), ("out", "runs/first")):
        if key not in given:
            raise InputError(f"{key}: is missing. Add it, for example {key}={example}")
    out = destination(given["out"], "out")
    given = given | {"data": address(given["data"], "data"), "out": str(out)}
    if tables := given.get("ingest.labels"):
        given["ingest.labels"] = tuple(address(table, "ingest.labels") for table in tables)
    for file in weights_files(given).values():
        with explained("model.pretrained"):
            if not (file.is_file() if isinstance(file, Path) else file.exists()):
                raise InputError(
                    f"model.pretrained: there is no file {file}. "
                    "Give true, false or a weights file."
                )
    with_defaults(given, on_gpu=False)
    return given


def weights_files(values: Values) -> dict[str, Location]:
    given = possible(values.get("model.pretrained"))
    return {file: locate(file, "model.pretrained") for file in given if isinstance(file, str)}


def resumed_config(given: Values, state: RunState) -> Config:
    """The run's frozen settings with this start's budget, resources and tracking."""
    frozen = Config.from_plain(state.config).values
    now = with_defaults(given, state.header["on_gpu"])
    fixed = [key for key in now if is_trial_key(key) or key in FROZEN]
    # Only keys that the user ever gave are compared: defaults may differ between releases.
    refuse_if(
        [
            f"{key}: was {plain(frozen[key])}, is now {plain(now[key])}"
            for key in fixed
            if (key in given or key in state.header["given"]) and now[key] != frozen[key]
        ],
        f"{given['out']} holds a search with other settings, whose results must not be mixed "
        f"with these. {NEW_RUN}:",
    )
    if not any(key in given for key in BUDGETS):
        fixed += BUDGETS
    return Config(now | {key: frozen[key] for key in fixed})


class Ingestible(Protocol):
    def ingest(self, out: Path, settings: IngestSettings) -> DatasetInfo: ...


@dataclass(frozen=True)
class Data:
    folder: Location  # of the shards, which may be still to come
    source: Ingestible | None  # None if `data` is already ingested
    signature: str

    @classmethod
    def find(cls, given: Values, run: Location) -> "Data":
        source, shards = locate(given["data"], "data"), run / "data"
        if info := description_of(source):
            if keys := [k for k, value in given.items() if k.startswith("ingest.") and value]:
                raise InputError(f"{keys[0]}: {source} is already ingested. Remove this key.")
            return cls(source, None, info.fingerprint)
        if _real(source).startswith(_real(shards)):
            raise InputError(f"out: the run would put its shards in {shards}. Choose a new folder.")
        pending = PendingSource(str(source), IngestSettings.from_flat(given))
        return cls(shards, pending, pending.signature())

    def check_against(self, header: dict[str, Any]) -> None:
        if self.signature not in (header["data_signature"], header["data"]["fingerprint"]):
            images = sum(sum(split.values()) for split in header["data"]["counts"].values())
            raise InputError(
                f"data: the images or labels are not those that this run began with ({images:,} "
                f"images, from {header['config']['data']}), so their scores cannot be compared. "
                f"{NEW_RUN}."
            )

    def shards(self, config: Config, header: dict[str, Any]) -> DatasetInfo:
        """Ingests the source, unless this run already has."""
        if (self.source is None or header) and (info := description_of(self.folder)):
            return info
        if self.source is None:
            raise InputError(f"data: {self.folder} has gone. Restore it.")
        remove_all(self.folder)  # left by a start that was refused or killed
        with writable(self.folder, "out") as local:
            info = self.source.ingest(local, IngestSettings.from_flat(config.values))
            if header and info.fingerprint != header["data"]["fingerprint"]:
                remove_all(local)
                raise InputError(f"data: the images have changed since this run began. {NEW_RUN}.")
        return info


def _real(place: Location) -> str:
    return f"{place.resolve() if isinstance(place, Path) else place}/"
