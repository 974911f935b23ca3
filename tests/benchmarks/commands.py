"""Every command on drawn images, from a shell and from Python, and a search's memory as it goes.

usage: python tests/benchmarks/commands.py [--classes N] [--images N] [--size N] [KEY=VALUE]...

The settings go to the search. A call from Python is timed once its libraries are loaded.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr, suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

import xraytune
from xraytune.run.journal import JournalReader

PROGRAM = [sys.executable, "-m", "xraytune"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
SIDE = 16  # of the noise from which an image is enlarged


def draw(folder, classes, images, size, seed):
    """Blotches, with a class's own pattern faintly in them."""
    patterns = np.random.default_rng(0).normal(size=(classes, SIDE, SIDE))
    rng = np.random.default_rng(seed)
    for number in range(images):
        label = number % classes
        coarse = 128 + 30 * rng.normal(size=(SIDE, SIDE)) + 15 * patterns[label]
        image = Image.fromarray(coarse.clip(0, 255).astype(np.uint8)).resize((size, size))
        (folder / f"class{label}").mkdir(parents=True, exist_ok=True)
        image.save(folder / f"class{label}" / f"{seed}-{number}.jpg", quality=90)


def from_shell(*words, status=0):
    began = time.perf_counter()
    assert subprocess.run([*PROGRAM, *map(str, words)], **QUIET).returncode == status, words
    return time.perf_counter() - began


def from_python(function, *arguments, **options):
    began = time.perf_counter()
    with open(os.devnull, "w") as nowhere, redirect_stderr(nowhere):
        function(*arguments, **options)
    return time.perf_counter() - began


def megabytes(processes):
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e6


def search(run, words):
    began, samples = time.time(), []
    driver = psutil.Popen([*PROGRAM, "search", f"out={run}", *words], **QUIET)
    while driver.poll() is None:
        samples.append((time.time(), megabytes([driver]), megabytes(driver.children(True))))
        with suppress(psutil.TimeoutExpired):
            driver.wait(2)
    assert driver.returncode == 0
    whole, events = time.time() - began, JournalReader(run).all_events()
    starts = [event["time"] for event in events if event["event"] == "started"]
    epochs = [event["time"] for event in events if "metrics" in event]
    print(
        f"search: {whole:.1f} s; {starts[0] - began:.1f} s to the first trial, "
        f"{epochs[-1] - starts[0]:.1f} s for {len(starts)} trials and {len(epochs)} epochs"
    )
    times, *memories = zip(*samples, strict=True)
    for fifth in range(1, 6):
        trials = max(1, len(starts) * fifth // 5)
        own, others = (np.interp(starts[trials - 1], times, memory) for memory in memories)
        print(f"  at trial {trials}: {own:.0f} MB in the driver, {others:.0f} MB in the rest")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--classes", type=int, default=2)
    parser.add_argument("--images", type=int, default=300)
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--only-search", action="store_true")
    given = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for seed, name in enumerate(("images", "outside"), 1):
            draw(Path(name), given.classes, given.images, given.size, seed)
        size, side = f"train.image_size={given.size}", ["--size", given.size]
        print(f"--help: {from_shell('--help'):.2f} s")
        print(f"a refusal: {from_shell('search', 'data=images', 'out=x', 'sed=1', status=2):.2f} s")
        shell = from_shell("ingest", "images", "--out", "data", *side)
        python = from_python(xraytune.ingest, "images", "again", size=given.size)
        print(f"ingest: {shell:.2f} s, from Python {python:.2f} s")
        search(Path("run"), ["data=data", size, *given.settings])
        if given.only_search:
            return
        from_python(xraytune.complexity)  # loads torch
        for name, *arguments in (
            ("status", "run"),
            ("report", "run"),
            ("predict", "run", "outside"),
            ("evaluate", "run", "outside"),
            ("export", "run", "--out", "model"),
            ("complexity", size),
        ):
            shell = from_shell(name, *arguments)
            python = from_python(getattr(xraytune, name), *(a for a in arguments if a != "--out"))
            print(f"{name}: {shell:.2f} s, from Python {python:.2f} s", flush=True)


if __name__ == "__main__":
    main()
