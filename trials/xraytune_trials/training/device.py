"""The processor that a worker trains on, and the fastest arithmetic that is safe there."""

import os
import sys
import threading
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch

Module = TypeVar("Module", bound=torch.nn.Module)


@dataclass(frozen=True)
class Device:
    place: torch.device
    precision: torch.dtype  # of the encoder's arithmetic; weights and heads stay float32
    graphs: bool = False
    threads: int = 1
    # Held during a graph capture, which a copy from another thread could break.
    exclusive: threading.Lock = field(default_factory=threading.Lock, compare=False)
    under_way: set[Future[Any]] = field(default_factory=set, compare=False)  # in a CPU's lanes

    @property
    def is_gpu(self) -> bool:
        return self.place.type == "cuda"

    @property
    def name(self) -> str:
        if self.is_gpu:
            return torch.cuda.get_device_name(self.place)
        return f"CPU, {self.threads} threads"

    def autocast(self) -> torch.autocast:
        enabled = self.precision != torch.float32
        # Cached casts would outlive a capture and go stale.
        return torch.autocast(
            self.place.type, self.precision if enabled else None, enabled, cache_enabled=False
        )

    def hold(self, module: Module) -> Module:
        """Move a model here, in the memory layout that convolutions are fastest in."""
        if not any(getattr(part, "keeps_layout", False) for part in module.modules()):
            module.to(memory_format=torch.channels_last)
        return module.to(self.place)

    def synchronize(self) -> None:
        if self.is_gpu:
            torch.cuda.synchronize(self.place)
        wait(self.under_way.copy())

    def free_bytes(self) -> int:
        if self.is_gpu:
            return torch.cuda.mem_get_info(self.place)[0]
        return min(int(psutil.virtual_memory().available), _free_in_container())


def _free_in_container(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """psutil sees the whole host, of which a container may use only a part."""
    try:
        use = dict(map(str.split, (cgroup / "memory.stat").read_text().splitlines()))
        return int((cgroup / "memory.max").read_text()) - int(use["anon"]) - int(use["shmem"])
    except (OSError, ValueError, KeyError):  # no container, or its limit is "max"
        return sys.maxsize


def best_device(use_gpu: bool, threads: int) -> Device:
    """The first visible GPU if one is wanted and usable, or else the CPU."""
    # Slurm and taskset grant fewer cores than Ray counts, and threads that share one spin.
    if hasattr(os, "sched_getaffinity"):
        threads = min(threads, len(os.sched_getaffinity(0)))
    if use_gpu and torch.cuda.is_available():
        torch.backends.cudnn.allow_tf32 = False  # cached features and test scores match a CPU's
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        precision = torch.bfloat16 if has_bf16 else torch.float16
        return Device(torch.device("cuda", 0), precision, graphs=True, threads=threads)
    # Without these instructions bf16 is emulated, a dozen times slower than float32.
    has_bf16 = torch.cpu._is_avx512_bf16_supported()
    precision = torch.bfloat16 if has_bf16 else torch.float32
    return Device(torch.device("cpu"), precision, threads=threads)
