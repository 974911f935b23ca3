"""One model's training step, and what it learns, beside stock PyTorch with torchvision.

usage: python tests/benchmarks/training_step.py DATA [--kind head] [--seeds 3] [--size 224] ...

DATA is an ingested data set; only xraytune_trials is imported. Stock trains the same network and
loss, at the same rates, in a process of its own. Its timed step finds a ready batch on the device,
while the product's also gathers and augments one.
"""

import argparse
import math
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path

import torch
from stock import Skill, Training

from xraytune_trials.allocator import keep_freed_memory
from xraytune_trials.messages import Job, Order
from xraytune_trials.settings import TrialSettings
from xraytune_trials.training.device import best_device
from xraytune_trials.training.lanes import new_lane
from xraytune_trials.training.residents import Residents
from xraytune_trials.training.trainer import Trainer
from xraytune_trials.training.worker import DeviceWorker

ROUNDS = 3


def seconds_per_step(step, steps):
    """The median of a few rounds. One CPU thread is timed by its CPU time, which is steadier."""
    on_gpu = torch.cuda.is_available()
    clock = time.perf_counter if on_gpu or torch.get_num_threads() > 1 else time.process_time
    seconds = []
    for _ in range(1 + ROUNDS):
        start = clock()
        for _ in range(steps):
            step()
        if on_gpu:
            torch.cuda.synchronize()
        seconds.append((clock() - start) / steps)
    return statistics.median(seconds[1:])  # the first warms up


def stock_seconds(data, settings, expert, steps):
    stock = Training(data, settings, Skill(expert))
    images, labels = (part.to(stock.place) for part in next(iter(stock.batches)))
    stock.model.train()
    return seconds_per_step(lambda: stock.step(images, labels), steps)


def stock_scores(data, settings, seed):
    torch.manual_seed(seed)
    stock = Training(data, settings, Skill())
    return [stock.epoch() for _ in range(settings.train.epochs)]


def product_seconds(job, device, settings, packed, steps):
    """Per trial, with `packed` trials taking turns as they do in a worker."""
    supplies, running = Residents(job, device).supplies(settings), []

    def endless(trainer):
        for epoch in count(1):
            yield from trainer.train_epoch(epoch)

    for trial in range(packed):
        lane = new_lane(device)
        with lane:
            trainer = Trainer(settings, supplies, device, lane, seed=0, trial=trial)
            if reason := trainer.capture():
                raise SystemExit(f"The step does not fit a CUDA graph: {reason}")
        running.append((lane, endless(trainer)))

    def step_each():
        for lane, turns in running:
            with lane:
                while not next(turns):  # False is a turn spent waiting
                    pass

    return seconds_per_step(step_each, steps) / packed


def product_scores(job, device, settings, seeds):
    with closing(DeviceWorker(job, device)) as worker:
        worker.prepare([settings])
        worker.set_bar(-math.inf)  # no weights are wanted
        for seed in seeds:
            seeded = replace(settings, train=replace(settings.train, seed=seed))
            worker.submit(Order(seed, seeded, settings.train.epochs))
        for seed in seeds:
            epochs = []
            while len(epochs) < settings.train.epochs:
                report = worker.next_report(seed)
                if not report.metrics:
                    raise SystemExit(f"Seed {seed} {report.ending}: {report.reason}")
                epochs.append({k.removeprefix("val_"): v for k, v in report.metrics.items()})
            yield epochs


def show_learning(name, runs):
    best = [min(epochs, key=lambda scores: scores["balanced_loss"]) for epochs in runs]
    for score in ("macro_recall", "balanced_loss"):
        values = [scores[score] for scores in best]
        each = " ".join(f"{value:.3f}" for value in values)
        print(
            f"{name:<9} validation {score:<14}{statistics.fmean(values):.3f} "
            f"± {statistics.pstdev(values):.3f} ({each})",
            flush=True,
        )


def read_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--kind", default="rconet")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--backbone", help="default: the kind's own")
    parser.add_argument("--weights", help="a file, or `random`; default: the published ones")
    parser.add_argument("--steps", type=int, default=50, help="per timed round; 0 times nothing")
    parser.add_argument("--packed", type=int, nargs="*", default=[4, 8], help="on a GPU")
    parser.add_argument("--seeds", type=int, default=3, help="0 compares no learning")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    return parser.parse_args()


def main():
    options = read_arguments()
    data, seeds = options.data, range(options.seeds)
    settings = TrialSettings.from_flat(
        {
            "model.kind": options.kind,
            "model.backbone": options.backbone,
            "model.pretrained": False if options.weights == "random" else options.weights,
            "train.image_size": options.size,
            "train.batch_size": options.batch,
            "train.epochs": options.epochs,
            "train.patience": options.epochs,
        }
    )
    torch.set_num_threads(options.threads)
    device = best_device(True, options.threads)
    keep_freed_memory()  # as a worker does; the peer has a process of its own
    print(f"{device.name}, torch {torch.__version__}: {settings.model.backbone}, {options.size} px")
    context = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, context, torch.set_num_threads, (options.threads,)) as peer,
        tempfile.TemporaryDirectory() as run,
    ):
        job, times = Job(data, Path(run)), []

        def show_speed(name, seconds):
            times.append(seconds)
            rate, gain = options.batch / seconds, times[0] / seconds
            print(f"{name:<40}{rate:8.1f} images/s {gain:5.1f}x", flush=True)

        if options.steps:
            for expert, name in enumerate(("float32", "bf16, channels-last, fused Adam")):
                timed = peer.submit(stock_seconds, data, settings, bool(expert), options.steps)
                show_speed(f"stock, {name}", timed.result())
            for packed in [1, *options.packed] if device.is_gpu else [1]:
                seconds = product_seconds(job, device, settings, packed, options.steps)
                show_speed(f"xraytune, {packed} at once", seconds)
                torch.cuda.empty_cache()
        if seeds:
            show_learning("xraytune", product_scores(job, device, settings, seeds))
            show_learning(
                "stock", (peer.submit(stock_scores, data, settings, s).result() for s in seeds)
            )


if __name__ == "__main__":
    main()
