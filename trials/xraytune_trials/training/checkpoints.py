"""The state of paused trials: in memory while there is room, and in the run's storage.

A checkpoint only saves time, since a trial can replay from its seed. So one that does not fit the
disk is not written, and one that cannot be read is not used.
"""

import errno
import shutil
from concurrent.futures import Future, wait
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError

from xraytune_trials.files import Place
from xraytune_trials.layout import checkpoint_file
from xraytune_trials.models.saved import load_tensors, save_tensors
from xraytune_trials.training.device import Device
from xraytune_trials.training.threads import side_thread
from xraytune_trials.training.trainer import State

MEMORY_SHARE = 0.15  # of what is free once the images are loaded
BACKLOG = 4  # with more writes waiting, an evicted trial is dropped; it can replay
# Left free on a disk for what cannot be done without: the best weights and the journal.
SPARE_CHECKPOINTS, SPARE_BYTES = 4, 64 << 20


@dataclass(frozen=True)
class Checkpoint:
    epoch: int
    state: State  # a finished copy, which nothing changes any more

    @property
    def size(self) -> int:
        return sum(tensor.nbytes for tensor in self.state.values())


def write_checkpoint(file: Place, checkpoint: Checkpoint, device: Device) -> None:
    """For background threads. The copy to the host runs beside the training kernels."""
    # High-priority streams come from their own pool, so this is never a lane's.
    stream = torch.cuda.Stream(device.place, priority=-1) if device.is_gpu else None
    with device.exclusive, torch.cuda.stream(stream) if stream else nullcontext():
        on_host = {name: tensor.cpu() for name, tensor in checkpoint.state.items()}
    save_tensors(file, on_host, {"epoch": str(checkpoint.epoch)})


class CheckpointStore:
    def __init__(self, run: Place, device: Device) -> None:
        self._run, self._device = run, device
        self.room = 0
        self._parked: dict[int, tuple[Checkpoint, int]] = {}  # with its size; oldest first
        self._writer = side_thread("checkpoints")
        self._writes: dict[int, Future[None]] = {}
        self._removals: dict[int, Future[None]] = {}

    def measure_room(self) -> None:
        self.room = int(MEMORY_SHARE * self._device.free_bytes())

    def park(self, trial: int, checkpoint: Checkpoint) -> None:
        self._parked[trial] = checkpoint, checkpoint.size
        while sum(size for _, size in self._parked.values()) > self.room:
            oldest = next(iter(self._parked))
            evicted, _ = self._parked.pop(oldest)
            if sum(map(self.is_writing, self._writes)) < BACKLOG:
                self.write(oldest, evicted)

    def spill(self) -> None:
        """Move every parked trial to the run's storage, and wait until it is there."""
        for trial in list(self._parked):
            self.write(trial, self._parked.pop(trial)[0])
        wait([*self._writes.values(), *self._removals.values()])
        self.raise_write_errors()

    def write(self, trial: int, checkpoint: Checkpoint) -> None:
        self._writes[trial] = self._writer.submit(self._write_if_room, trial, checkpoint)

    def is_writing(self, trial: int) -> bool:
        return trial in self._writes and not self._writes[trial].done()

    def take(self, trial: int, latest: int) -> Checkpoint | None:
        """The trial's state at epoch `latest` or before; without one it replays from its seed."""
        if trial in self._parked:
            checkpoint: Checkpoint | None = self._parked.pop(trial)[0]
        else:
            checkpoint = self._read(trial) if latest else None
        # After a crash a checkpoint can be ahead of the journal, whose next epoch needs a score.
        return checkpoint if checkpoint and checkpoint.epoch <= latest else None

    def forget(self, trial: int) -> None:
        self._parked.pop(trial, None)
        if trial in self._writes and self._writes[trial].cancel():
            del self._writes[trial]
        file = checkpoint_file(self._run, trial)
        self._removals[trial] = self._writer.submit(file.unlink, missing_ok=True)

    def raise_write_errors(self) -> None:
        for pending in (self._writes, self._removals):
            for trial in [t for t, write in pending.items() if write.done()]:
                pending.pop(trial).result()

    def close(self) -> None:
        self._writer.shutdown()

    def _write_if_room(self, trial: int, checkpoint: Checkpoint) -> None:
        needed = (1 + SPARE_CHECKPOINTS) * checkpoint.size + SPARE_BYTES
        with suppress(FileNotFoundError):
            if isinstance(self._run, Path) and shutil.disk_usage(self._run).free < needed:
                return
        try:
            write_checkpoint(checkpoint_file(self._run, trial), checkpoint, self._device)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise

    def _read(self, trial: int) -> Checkpoint | None:
        for pending in (self._writes, self._removals):
            if trial in pending:
                pending[trial].result()
        try:
            state, metadata = load_tensors(checkpoint_file(self._run, trial))
        except (OSError, SafetensorError):
            return None
        return Checkpoint(int(metadata["epoch"]), state)
