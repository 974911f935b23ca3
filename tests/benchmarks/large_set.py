"""Time and memory of loading a generated data set, resident and mapped, and of cutting folds.

usage: python tests/benchmarks/large_set.py [--images 20000] [--size 224]
"""

import argparse
import json
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import torch

from xraytune_trials.description import DatasetInfo
from xraytune_trials.evaluation.inference import resized_chunks
from xraytune_trials.shards import read_cases
from xraytune_trials.training import stockroom
from xraytune_trials.training.device import best_device
from xraytune_trials.training.portions import assign_folds
from xraytune_trials.training.seeds import epoch_batches

CLASSES = ["a", "b", "c"]
SHARD_BYTES = 64 << 20


def generate(folder, images, size):
    rng, per_shard = np.random.default_rng(0), SHARD_BYTES // size**2
    for start in range(0, images, per_shard):
        rows = range(start, min(images, start + per_shard))
        table = {
            "path": [f"{row}.png" for row in rows],
            "label": [CLASSES[row // 2 % 3] for row in rows],
            "patient": [str(row // 2) for row in rows],
            "split": ["train"] * len(rows),
            "pixels": [rng.bytes(size**2) for _ in rows],
        }
        pyarrow.parquet.write_table(pyarrow.table(table), folder / f"{start:09}.parquet")
    counts = np.bincount(np.arange(images) // 2 % 3).tolist()
    info = DatasetInfo(
        classes=CLASSES,
        height=size,
        width=size,
        channels=1,
        counts={"train": dict(zip(CLASSES, counts, strict=True))},
        fingerprint="",
        preprocessing={},
    )
    (folder / "dataset.json").write_text(json.dumps(vars(info)))


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--size", type=int, default=224)
    options = parser.parse_args()
    images, size = options.images, options.size
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch)
        with ProcessPoolExecutor(1) as elsewhere:  # so that its memory is not counted
            elsewhere.submit(generate, data, images, size).result()
        print(f"{images * size**2 / 1e6:.0f} MB of pixels; peak memory so far {peak_mb()} MB")
        began = time.process_time()
        assign_folds(read_cases(data, "train"), CLASSES, 5)
        print(f"labels and five folds: {time.process_time() - began:.2f} s of CPU")
        for way, share in (("mapped", 0), ("resident", 1)):  # the peak can only rise
            stockroom.MEMORY_SHARE = share
            room, began = stockroom.Stockroom(best_device(False, 1)), time.process_time()
            pixels = room.store(resized_chunks(data, "train", size), images)
            loaded, peak = time.process_time(), peak_mb()
            for batch in epoch_batches(images, 8, 0):
                pixels.index_select(0, batch)
            print(
                f"{way}: loading {loaded - began:.2f} s of CPU, peak memory {peak} MB, "
                f"gathering an epoch {time.process_time() - loaded:.2f} s"
            )
            del pixels


if __name__ == "__main__":
    main()
