"""How near each model's training step comes to the device's arithmetic and memory limits.

usage: python tests/benchmarks/device_limits.py DATA [--size N] [--models NAME...]

The limits are measured: a large matrix product, and a copy of more than any cache holds. A step's
arithmetic is taken as three forward passes, and its traffic as what its operators read and write.
On a CPU all of it is for one core, as a trial among others has. Only xraytune_trials is imported.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from training_step import product_seconds, seconds_per_step

from xraytune_trials.allocator import keep_freed_memory
from xraytune_trials.messages import Job
from xraytune_trials.settings import TrialSettings
from xraytune_trials.training.device import best_device
from xraytune_trials.training.lanes import Lane
from xraytune_trials.training.residents import Residents
from xraytune_trials.training.trainer import Trainer

MODELS = ("mobilenetv2", "inceptionv3", "xception", "vgg16", "rconet")


class Traffic(TorchDispatchMode):
    moved = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if not (func.is_view or "empty" in func.__name__):
            tensors = filter(torch.is_tensor, tree_leaves((args, result)))
            self.moved += sum(tensor.nbytes for tensor in tensors)
        return result


def limits(device):
    """FLOPs and bytes a second."""
    side, steps = (8192, 20) if device.is_gpu else (2048, 2)
    matrix = torch.randn(side, side, device=device.place, dtype=device.precision)
    source, target = torch.ones(2, 64 << 20, device=device.place)
    flops = 2 * side**3 / seconds_per_step(lambda: matrix @ matrix, steps)
    return flops, 2 * source.nbytes / seconds_per_step(lambda: target.copy_(source), steps)


def work_of_a_step(job, device, settings):
    """FLOPs and bytes."""
    supplies = Residents(job, device).supplies(settings)
    trainer = Trainer(settings, supplies, replace(device, graphs=False), Lane(), seed=0, trial=0)
    steps = trainer.train_epoch(1)
    next(steps)
    with Traffic() as traffic:
        next(steps)
    return 3 * 2 * trainer.complexity().macs * settings.train.batch_size, traffic.moved


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--size", type=int, help="default: each model's own")
    parser.add_argument("--models", nargs="+", default=MODELS)
    given, device = parser.parse_args(), best_device(True, 1)
    torch.set_num_threads(1)
    keep_freed_memory()
    most = limits(device)
    print(
        f"{device.name}, {device.precision}: {most[0] / 1e9:.0f} GFLOP/s, {most[1] / 1e9:.0f} GB/s"
    )
    for model in given.models:
        choice = {"model.kind" if model == "rconet" else "model.backbone": model}
        untrained = {"model.pretrained": False, "train.image_size": given.size}
        settings = TrialSettings.from_flat(choice | untrained)
        with tempfile.TemporaryDirectory() as run:
            job = Job(given.data, Path(run))
            seconds = product_seconds(
                job, device, settings, *((4, 50) if device.is_gpu else (1, 1))
            )
            work = work_of_a_step(job, device, settings)
        arithmetic, memory = (w / seconds / limit for w, limit in zip(work, most, strict=True))
        print(
            f"{model:<12}{settings.train.batch_size / seconds:7.1f} images/s: "
            f"{arithmetic:.0%} of the arithmetic limit, {memory:.0%} of the memory limit",
            flush=True,
        )


if __name__ == "__main__":
    main()
