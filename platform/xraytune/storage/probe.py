"""Making sure, before any training, that each worker sees the driver's run and data."""

import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from xraytune.errors import InputError
from xraytune.paths import explained
from xraytune.storage.s3 import Location, remove_all
from xraytune_trials.description import DESCRIPTION, read_info
from xraytune_trials.files import write_atomically
from xraytune_trials.messages import Job

PROBES = ".probes"
SHARE = "Use an s3:// address, or a folder that every node mounts at the same path."


def new_probe() -> str:
    return f"{PROBES}/{uuid.uuid4().hex}"


@contextmanager
def probe_left(job: Job, run: Location, fingerprint: str) -> Iterator[None]:
    """A folder of the same name on another node's own disk will not have this file."""
    write_atomically(run / job.probe, fingerprint.encode())
    try:
        yield
    finally:
        with suppress(OSError):
            remove_all(run / PROBES)


def check_from_worker(job: Job) -> None:
    """Also downloads the shards, unless this node has them."""
    if not job.probe:
        return
    node = f"the worker on {socket.gethostname()}"
    with explained(f"out, for {node}"):
        try:
            fingerprint = (job.run / job.probe).read_bytes().decode()
        except FileNotFoundError:
            raise InputError(f"out: {node} does not see the driver's {job.run}. {SHARE}") from None
        answer = job.run / new_probe()
        write_atomically(answer, b"")
        answer.unlink(missing_ok=True)
    with explained(f"data, for {node}"):
        if not (job.data / DESCRIPTION).exists() or read_info(job.data).fingerprint != fingerprint:
            raise InputError(f"data: {node} does not see the driver's {job.shards}. {SHARE}")
