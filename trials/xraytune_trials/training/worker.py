"""The long-lived owner of a device, which advances several trials in turn."""

import queue
import threading
import time
import traceback
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

import torch

from xraytune_trials.evaluation.winner import crown
from xraytune_trials.messages import (
    DeviceFacts,
    EncoderFacts,
    Job,
    News,
    Order,
    Report,
    WorkerBroken,
)
from xraytune_trials.models.registry import EncoderKey
from xraytune_trials.settings import TrialSettings
from xraytune_trials.training.checkpoints import CheckpointStore
from xraytune_trials.training.device import Device
from xraytune_trials.training.lanes import Lane, new_lane
from xraytune_trials.training.outbox import Outbox
from xraytune_trials.training.pace import seconds_per_epoch
from xraytune_trials.training.packing import Packing, is_out_of_memory, lanes_that_fit
from xraytune_trials.training.residents import Residents
from xraytune_trials.training.threads import prepare_thread, use_cores
from xraytune_trials.training.trial import Trial, Workbench

T = TypeVar("T")
# While every trial waits: for the GPU, or for a write. A CPU's lanes say when they are done.
POLL_SECONDS = {"cuda": 0.0005, "cpu": 0.01}


class DeviceWorker:
    """Any thread may call the public methods; one thread of its own does all the work."""

    def __init__(self, job: Job, device: Device, residents: Residents | None = None) -> None:
        self._device = device
        self._residents = residents or Residents(job, device)
        self._bench = Workbench(
            job, device, self._residents, CheckpointStore(job.run, device), Outbox(job.run, device)
        )
        self._waiting: dict[int, Order] = {}
        self._active: dict[int, tuple[Trial, Generator[bool, None, None]]] = {}
        self._commands: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        # Not a method: the cycle would keep a closed worker's memory from its successor.
        self._wake = partial(self._commands.put, lambda: None)
        self._packing = Packing(device, self._wake)
        self._clock = time.perf_counter()
        self._open = True
        self._thread = threading.Thread(target=self._serve, name="training", daemon=True)
        self._thread.start()

    def inspect(self, trials: Sequence[TrialSettings]) -> list[EncoderFacts]:
        """Load the encoders of these trials, or raise InputError. Needs no data."""

        def facts(settings: TrialSettings) -> EncoderFacts:
            encoder = self._residents.encoder(EncoderKey.of(settings))
            return EncoderFacts(encoder.size, encoder.weights_digest)

        return self._call(lambda: [facts(settings) for settings in trials])

    def paces(self, trials: Sequence[TrialSettings]) -> list[float | None]:
        """The seconds of an epoch of each. Raises InputError if the data do not suit one."""

        def measure() -> list[float | None]:
            lane = new_lane(self._device)
            return [seconds_per_epoch(self._residents, lane, settings) for settings in trials]

        return self._call(measure)

    def successor(self, job: Job) -> "DeviceWorker":
        """Close, and hand the images and encoders on to a worker for another run."""
        self.close()
        before, self._residents.job = self._residents.job, job
        is_alike = (before.shards, before.seed) == (job.shards, job.seed)
        return DeviceWorker(job, self._device, self._residents if is_alike else None)

    def prepare(self, heaviest: Sequence[TrialSettings], lanes: int | None = None) -> DeviceFacts:
        """Load the data, and open `lanes` lanes, or as many as the heaviest trials allow."""

        def open_lanes() -> DeviceFacts:
            device = self._device
            _ = self._residents.splits
            for settings in heaviest:
                self._residents.supplies(settings)
            torch.cuda.empty_cache()  # of an earlier run's trials
            self._bench.checkpoints.measure_room()
            lane = self._packing.take()
            count = lanes or lanes_that_fit(self._residents, lane, heaviest)
            self._packing.give_back(lane)
            self._packing.open(count)
            heads_only = heaviest and all(settings.caches_features for settings in heaviest)
            precision = "float32" if heads_only else str(device.precision).removeprefix("torch.")
            return DeviceFacts(device.name, device.is_gpu, precision, count)

        return self._call(open_lanes)

    def submit(self, order: Order) -> None:
        """Start or resume a trial, or let one that is held go on."""
        self._commands.put(lambda: self._accept(order))

    def pause(self, trial: int) -> None:
        """Free a trial's lane. If it is held between epochs, keep its state until `forget`."""
        self._commands.put(lambda: self._park(trial))

    def forget(self, trial: int) -> None:
        """Drop a paused trial's state. If it resumes after all, it replays from its seed."""
        self._commands.put(lambda: self._bench.checkpoints.forget(trial))

    def spill(self) -> None:
        """Move the paused trials' state to the run's storage, where any worker finds it."""
        self._call(self._bench.checkpoints.spill)

    def set_bar(self, cost: float) -> None:
        self._bench.bar = cost

    def next_report(self, trial: int | None, timeout: float | None = None) -> Report | None:
        """The oldest report of a trial, or of any.

        Raises WorkerBroken if the device is lost, and OSError if the run's storage fails.
        """
        return self._bench.outbox.receive(trial, timeout)

    def news(self) -> News:
        """Waits for a report or for `close`, and raises, as `next_report` does."""
        first = self.next_report(None)
        return News([first, *self._bench.outbox.take_all()] if first else [], self._packing.lanes)

    def crown(self, settings: TrialSettings, trial: int, epoch: int) -> dict[str, Any]:
        return self._call(lambda: crown(self._residents, settings, trial, epoch))

    def close(self) -> None:
        """Abandon running trials and finish the writes under way."""
        self._open = False
        self._wake()
        self._thread.join()
        self._bench.outbox.close()
        self._bench.checkpoints.close()

    def _call(self, function: Callable[[], T]) -> T:
        answer: Future[T] = Future()

        def command() -> None:
            use_cores(self._device.threads)
            try:
                answer.set_result(function())
            except Exception as error:
                answer.set_exception(error)

        self._commands.put(command)
        return answer.result()

    def _serve(self) -> None:
        prepare_thread(self._device.threads)
        busy = False
        while self._open:
            try:
                self._obey(busy)
                self._admit()
                busy = any([self._turn(trial) for trial in list(self._active)])  # noqa: C419
            except Exception as error:
                broken = WorkerBroken(f"{type(error).__name__}: {error}")
                self._bench.outbox.fail(error if isinstance(error, OSError) else broken)
                self._active.clear()
                self._waiting.clear()

    def _obey(self, busy: bool) -> None:
        """Carry out the queued commands; with nothing else to do, wait for one."""
        if not busy and not self._can_admit:
            idle = all(trial.held for trial, _ in self._active.values())
            timeout = None if idle else POLL_SECONDS[self._device.place.type]
            try:
                self._commands.get(timeout=timeout)()
            except queue.Empty:
                return
            if idle:
                self._clock = time.perf_counter()
        while not self._commands.empty():
            self._commands.get()()

    def _accept(self, order: Order) -> None:
        self._bench.checkpoints.raise_write_errors()
        if order.trial in self._active:
            self._active[order.trial][0].until = order.until
        else:
            self._waiting[order.trial] = order

    @property
    def _can_admit(self) -> bool:
        return bool(self._waiting) and len(self._active) < self._packing.lanes

    def _admit(self) -> None:
        """Seat one waiting trial, so that the others are fed between two set-ups."""
        if not self._can_admit:
            return
        order = self._waiting.pop(next(iter(self._waiting)))
        lane = self._packing.take()
        try:
            use_cores(self._device.threads)
            began = time.perf_counter()
            supplies = self._residents.supplies(order.settings)
            self._clock += time.perf_counter() - began  # shared work is no trial's training time
            use_cores(self._packing.cores_for(order.settings))
            with lane:
                trial = Trial(order, supplies, lane, self._bench)
        except Exception as error:
            self._handle(error, order, lane)
        else:
            self._active[order.trial] = trial, trial.turns()

    def _turn(self, number: int) -> bool:
        trial, turns = self._active[number]
        self._share_time()
        use_cores(self._packing.cores_for(trial.settings))
        try:
            with trial.lane:
                worked = next(turns, None)
        except OSError:
            raise  # the run's storage, not the trial
        except Exception as error:
            del self._active[number]
            self._handle(error, trial.order(), trial.lane)
            return True
        if worked is None:
            self._unseat(number)
            self._bench.checkpoints.forget(number)
        return worked is not False

    def _share_time(self) -> None:
        now = time.perf_counter()
        for trial, _ in self._active.values():
            trial.seconds += (now - self._clock) / len(self._active)
        self._clock = now

    def _park(self, number: int) -> None:
        self._waiting.pop(number, None)
        if number not in self._active:
            return
        trial, _ = self._active[number]
        self._unseat(number)
        if trial.held:
            self._bench.checkpoints.park(number, trial.leave())

    def _unseat(self, number: int) -> None:
        trial, turns = self._active.pop(number)
        turns.close()
        trial.lane.synchronize()  # its graph must outlive the replays still queued
        self._packing.give_back(trial.lane)
        self._packing.has_fitted(number)

    def _handle(self, error: Exception, order: Order, lane: Lane) -> None:
        """Report a trial's error. One crowded out of memory instead waits, with fewer lanes."""
        self._device.synchronize()  # raises if the error has ruined the device
        reason = f"{type(error).__name__}: {error}"
        if not is_out_of_memory(error):
            self._packing.give_back(lane)
        else:
            self._commands.put(torch.cuda.empty_cache)  # once the error has let go of the trial
            if self._packing.make_room(order.trial, neighbours=len(self._active)):
                if not self._active:  # its last try, so the paused trials make room too
                    self._bench.checkpoints.spill()
                self._waiting = {order.trial: order} | self._waiting
                return
            reason = "out of memory, even alone on its device"
        self._bench.checkpoints.forget(order.trial)
        trace = "".join(traceback.format_exception(error))
        self._bench.outbox.send(
            Report(order.trial, ending="failed", reason=reason, traceback=trace)
        )
