"""A lane is one trial's seat on a device: its random state, and its stream or its cores.

One thread enters the lanes in turn. A thread per trial would break graph capture on a GPU, and
mix the trials' random numbers on a CPU.
"""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

import torch

from xraytune_trials.garbage import collection_paused
from xraytune_trials.training.device import Device
from xraytune_trials.training.threads import side_thread

T = TypeVar("T")


class CaptureError(Exception):
    """The step does something that a CUDA graph cannot hold, such as reading a value back."""


class Lane:
    """The CPU's lane. Inside `with lane:`, torch draws from the lane's random state."""

    def __init__(self) -> None:
        self._random = torch.get_rng_state()

    def __enter__(self) -> None:
        self._outer = torch.get_rng_state()
        torch.set_rng_state(self._random)

    def __exit__(self, *error: object) -> None:
        self._random = torch.get_rng_state()
        torch.set_rng_state(self._outer)

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)

    def drain(self) -> Iterator[bool]:
        """Yield False, for "nothing to do yet", until the lane's queued work is done."""
        yield from ()

    def synchronize(self) -> None:
        """Block until the lane's queued work is done."""


class ThreadLane(Lane):
    """One of several on a CPU. Trials side by side get more from the cores than one on them all."""

    def __init__(self, device: Device, cores: int, wake: Callable[[], None]) -> None:
        super().__init__()
        self._under_way = device.under_way
        self._thread, self._wake = side_thread("lane", cores), wake
        self._work: Future[Any] | None = None

    def perform(self, work: Callable[[], T]) -> Generator[bool, None, T]:
        """Yield False until the lane's thread has done `work`, which must draw no random number."""
        self._work = outcome = self._thread.submit(work)
        self._under_way.add(outcome)
        outcome.add_done_callback(self._finish)
        while not outcome.done():
            yield False
        self._work = None
        try:
            return outcome.result()
        finally:
            del outcome  # an error would refer to itself, and keep its trial's memory

    def synchronize(self) -> None:
        if self._work:
            wait([self._work])
            self._work = None

    def _finish(self, outcome: Future[Any]) -> None:
        self._under_way.discard(outcome)
        self._wake()


class CudaLane(Lane):
    """Lanes outlive trials, so that a new trial reuses its forerunner's stream and memory."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device.place)
        self._home = torch.cuda.default_stream(device.place)
        self._default = torch.cuda.default_generators[device.place.index]
        self._shared = self._default.graphsafe_get_state()
        self._renew()

    def _renew(self) -> None:
        self._generator = self._shared.clone_state()
        self._pool = torch.cuda.graph_pool_handle()
        self._last_graph: torch.cuda.CUDAGraph | None = None  # a pool ends with its last graph

    def __enter__(self) -> None:
        torch.cuda.set_stream(self._stream)
        # Dropout takes no generator, so the default one is pointed at this lane's state.
        self._default.graphsafe_set_state(self._generator)

    def __exit__(self, *error: object) -> None:
        self._default.graphsafe_set_state(self._shared)
        torch.cuda.set_stream(self._home)

    def seed(self, seed: int) -> None:
        self._generator.manual_seed(seed)

    def drain(self) -> Iterator[bool]:
        while not self._stream.query():
            yield False

    def synchronize(self) -> None:
        self._stream.synchronize()

    def capture(self, step: Callable[[], None]) -> Callable[[], None]:
        """Record `step` without running it, and return what replays it.

        `torch.cuda.graph` is avoided because it makes every other lane wait.
        """
        graph = torch.cuda.CUDAGraph()
        try:
            # Collecting an old graph in the middle of a capture would break it.
            with self._device.exclusive, collection_paused():
                # cuBLAS keeps one workspace per stream, and torch frees it along with any graph of
                # that stream. Cleared on both sides, each graph has its own, inside its pool.
                torch._C._cuda_clearCublasWorkspaces()
                graph.capture_begin(self._pool, capture_error_mode="thread_local")
                try:
                    step()
                finally:
                    graph.capture_end()
        except RuntimeError as error:
            cause = error.__context__ or error
            self._recover()
            if isinstance(cause, torch.OutOfMemoryError):
                raise cause from None
            raise CaptureError(str(cause).splitlines()[0]) from error
        finally:
            torch._C._cuda_clearCublasWorkspaces()
        self._last_graph = graph
        return graph.replay

    def _recover(self) -> None:
        """A broken capture leaves the allocator and the generator believing that it goes on."""
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(self._device.place.index, self._pool)
        self._renew()
        self._default.graphsafe_set_state(self._generator)


def new_lane(device: Device) -> Lane:
    return CudaLane(device) if device.is_gpu else Lane()
