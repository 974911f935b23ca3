"""How many trials a device trains at once."""

from collections.abc import Callable, Sequence

import torch

from xraytune_trials.settings import TrialSettings
from xraytune_trials.training.device import Device
from xraytune_trials.training.lanes import Lane, ThreadLane, new_lane
from xraytune_trials.training.learner import trains_aside
from xraytune_trials.training.residents import Residents
from xraytune_trials.training.trainer import Trainer, copy_of

MAX_LANES = 8  # a GPU has eight hardware queues; more trials would only blind the searcher
MAX_CPU_LANES = 4  # a trial keeps its cores, so more would leave most idle while the leaders end
HEAD_WORK_PER_CORE = 2048  # images x units; less takes longer to share out than to do
MEMORY_SHARE = 0.8  # of what is free; paused trials get most of the rest

# Only torch's CUDA allocator has an error class of its own.
OUT_OF_MEMORY = ("CUDA error: out of memory", "_STATUS_ALLOC_FAILED", "can't allocate memory")


def is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and any(text in str(error) for text in OUT_OF_MEMORY)


class Packing:
    """A device's lanes. There are fewer after it has run out of memory."""

    def __init__(self, device: Device, wake: Callable[[], None]) -> None:
        """`wake` is called from any thread when a lane on a CPU has done its work."""
        self.lanes, self._cores = 1, device.threads
        self._device, self._wake = device, wake
        self._has_threads = False
        self._spare: list[Lane] = []
        self._before: dict[int, int] = {}  # crowded trial -> the lanes before it was
        self._on_last_try: set[int] = set()

    def open(self, lanes: int) -> None:
        """On a CPU this fixes each trial's cores, since their number changes its rounding."""
        self.lanes = lanes
        if not self._device.is_gpu:
            self._cores = max(1, self._device.threads // lanes)
            self._has_threads = lanes > 1
            self._spare.clear()

    def cores_for(self, settings: TrialSettings) -> int:
        if not settings.caches_features:
            return self._cores
        work = settings.train.batch_size * settings.model.dense_units
        return max(1, min(self._cores, work // HEAD_WORK_PER_CORE))

    def take(self) -> Lane:
        if self._spare:
            return self._spare.pop()
        if self._has_threads:
            return ThreadLane(self._device, self._cores, self._wake)
        return new_lane(self._device)

    def give_back(self, lane: Lane) -> None:
        self._spare.append(lane)

    def make_room(self, trial: int, neighbours: int) -> bool:
        """For a trial that ran out of memory. False if it already had the device to itself.

        The fault is then the trial's own, so the lanes that were closed for it open again.
        """
        self._spare.clear()  # a spare lane holds memory too
        before = self._before.setdefault(trial, self.lanes)
        if trial in self._on_last_try and not neighbours:
            self.has_fitted(trial)
            self.lanes = max(self.lanes, before)
            return False
        if not neighbours:
            self._on_last_try.add(trial)
        self.lanes = max(1, min(self.lanes, neighbours))
        return True

    def has_fitted(self, trial: int) -> None:
        self._before.pop(trial, None)
        self._on_last_try.discard(trial)


def lanes_that_fit(residents: Residents, lane: Lane, heaviest: Sequence[TrialSettings]) -> int:
    """Rehearse each of the heaviest trials, and measure its memory."""
    measure = _lanes_on_gpu if residents.device.is_gpu else _lanes_on_cpu
    return max(1, measure(residents, lane, heaviest))


def _lanes_on_cpu(residents: Residents, lane: Lane, heaviest: Sequence[TrialSettings]) -> int:
    device = residents.device
    if device.threads == 1 or not (heaviest and all(map(trains_aside, heaviest))):
        return 1
    free = device.free_bytes()
    try:
        need = max(_bytes_on_cpu(residents, lane, settings) for settings in heaviest)
    except Exception:  # its own turn will report it, and lighter trials may still train
        return 1
    most = min(MAX_CPU_LANES, device.threads, int(MEMORY_SHARE * free / need))
    return max(range(1, most + 1), key=lambda n: (device.threads // n * n, n), default=1)


def _bytes_on_cpu(residents: Residents, lane: Lane, settings: TrialSettings) -> int:
    """Twice the state and what a step keeps for its gradients, to cover copies and gaps."""
    kept = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        kept[tensor.data_ptr()] = tensor.nbytes
        return tensor.detach()

    with lane, torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        supplies = residents.supplies(settings)
        trainer = Trainer(settings, supplies, residents.device, lane, seed=0, trial=0)
        next(trainer.train_epoch(1))
    return 2 * (sum(kept.values()) + sum(tensor.nbytes for tensor in trainer.state().values()))


def _lanes_on_gpu(residents: Residents, lane: Lane, heaviest: Sequence[TrialSettings]) -> int:
    device = residents.device
    try:
        torch.cuda.empty_cache()
        free, before = device.free_bytes(), torch.cuda.memory_reserved()
        for settings in heaviest:
            _rehearse(residents, lane, settings)  # cuDNN tries workspaces far larger than it keeps
            torch.cuda.empty_cache()
        for settings in heaviest:
            _rehearse(residents, lane, settings)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return 1  # lighter trials may still fit; those that do not will say so
    need = max(1, torch.cuda.memory_reserved() - before)
    return min(MAX_LANES, int(MEMORY_SHARE * free / need))


def _rehearse(residents: Residents, lane: Lane, settings: TrialSettings) -> None:
    supplies = residents.supplies(settings)
    with lane:
        trainer = Trainer(settings, supplies, residents.device, lane, seed=0, trial=0)
        trainer.capture()
        list(trainer.validate())
        copy_of(trainer.state())
        lane.synchronize()
