"""A device worker as a Ray actor. Only the actor's process imports torch."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import psutil
import ray

from xraytune.run.capacity import live_nodes
from xraytune.storage.probe import check_from_worker
from xraytune_trials.allocator import keep_freed_memory
from xraytune_trials.messages import DeviceFacts, EncoderFacts, Job, News, Order
from xraytune_trials.settings import TrialSettings

if TYPE_CHECKING:
    from xraytune_trials.training.worker import DeviceWorker


class WorkerActor:
    """Commands run one by one, in order. Waiting for news has a thread of its own."""

    def __init__(self, job: Job, use_gpu: bool, cpus: int) -> None:
        self._job, self._use_gpu, self._cpus = job, use_gpu, cpus

    @cached_property
    def _worker(self) -> "DeviceWorker":
        """Made late, so that the driver knows the node of a worker that fails to start."""
        from xraytune_trials.training.device import best_device
        from xraytune_trials.training.worker import DeviceWorker

        # A container or a batch job sees all of the machine's cores, but may use only some.
        declared = int(live_nodes()[self.node()].get("CPU", 0)) or 1
        allowed = min(declared, len(os.sched_getaffinity(0)))
        threads = min(self._cpus, allowed, psutil.cpu_count(logical=False) or allowed)
        device = best_device(self._use_gpu, threads)
        if not device.is_gpu:
            keep_freed_memory()
        return DeviceWorker(self._job, device)

    def node(self) -> str:
        return ray.get_runtime_context().get_node_id()

    def inspect(self, trials: Sequence[TrialSettings]) -> list[EncoderFacts]:
        return self._worker.inspect(trials)

    def paces(self, trials: Sequence[TrialSettings]) -> list[float | None]:
        check_from_worker(self._job)
        return self._worker.paces(trials)

    def switch(self, job: Job) -> None:
        self._job = job
        if "_worker" in vars(self):
            self._worker = self._worker.successor(job)

    def prepare(self, heaviest: Sequence[TrialSettings], lanes: int | None) -> DeviceFacts:
        check_from_worker(self._job)
        return self._worker.prepare(heaviest, lanes)

    def submit(self, order: Order) -> None:
        self._worker.submit(order)

    def pause(self, trial: int) -> None:
        self._worker.pause(trial)

    def forget(self, trial: int) -> None:
        self._worker.forget(trial)

    def spill(self) -> None:
        self._worker.spill()

    def set_bar(self, cost: float) -> None:
        self._worker.set_bar(cost)

    def crown(self, settings: TrialSettings, trial: int, epoch: int) -> dict[str, Any]:
        return self._worker.crown(settings, trial, epoch)

    @ray.method(concurrency_group="news")
    def news(self, job: str) -> News | None:
        """`job` is a job's probe: a question from before a switch must not take later news."""
        worker = self._worker
        return worker.news() if job == self._job.probe else None


def as_actor(worker: type[WorkerActor]) -> Any:
    return ray.remote(concurrency_groups={"news": 1})(worker)  # type: ignore[call-overload]


RemoteWorker = as_actor(WorkerActor)
