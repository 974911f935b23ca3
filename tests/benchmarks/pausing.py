"""Real searches with and without pausing: epochs to equal quality, and the cost of an epoch.

usage: python tests/benchmarks/pausing.py DATA [--seeds N] [--epochs N] [KEY=VALUE]...
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import xraytune
from xraytune.run.cluster import connected
from xraytune.run.journal import JournalReader


def search(data, settings, seed, epochs, pause):
    """The best objective after each epoch spent, two test scores, and seconds per epoch."""
    with tempfile.TemporaryDirectory() as scratch:
        run, budget = Path(scratch, "run"), {"pause": pause, "epochs": epochs}
        summary = xraytune.search(
            *settings, data=data, out=run, seed=seed, tracking=False, search=budget
        )
        reports = [event for event in JournalReader(run).all_events() if "metrics" in event]
    best = np.minimum.accumulate([report["metrics"]["val_balanced_loss"] for report in reports])
    pace = (reports[-1]["time"] - reports[0]["time"]) / (len(reports) - 1)
    scores = summary["test"]["macro_recall"], summary["test"]["balanced_loss"]
    return np.pad(best, (0, epochs - len(best)), "edge"), *scores, pace


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=400)
    given = parser.parse_intermixed_args()
    found = {}
    with connected():
        for pause, epochs in ((False, given.epochs), (True, given.epochs // 2)):
            runs = [
                search(given.data, given.settings, s, epochs, pause) for s in range(given.seeds)
            ]
            found[pause] = [np.array(column) for column in zip(*runs, strict=True)]
    for pause, (curves, recalls, losses, paces) in found.items():
        print(
            f"pause={pause}, {curves.shape[1]} epochs: objective {curves[:, -1].mean():.4f} "
            f"± {curves[:, -1].std():.4f}, test macro recall {recalls.mean():.3f} "
            f"± {recalls.std():.3f}, test loss {losses.mean():.4f} ± {losses.std():.4f}, "
            f"{paces.mean():.3f} s per epoch"
        )
    reached = np.flatnonzero(found[True][0].mean(0) <= found[False][0][:, -1].mean())
    print(f"with pausing, equal after {reached[0] + 1} epochs" if len(reached) else "not reached")


if __name__ == "__main__":
    main()
