"""xraytune beside what its users would write instead: trial-epochs a second, and time to quality.

usage: python tests/benchmarks/headline.py DATA [KEY=VALUE]... [--models NAME...] [--seeds N]

DATA is an ingested data set. Every search is a command of its own, timed from its start, with the
same splits, space, augmentation, objective and budget of epochs. The settings go to all of them.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, geometric_mean, median, pstdev

import numpy as np
import torch

from xraytune.run.journal import JournalReader

BACKBONES = ("mobilenetv2", "inceptionv3", "xception", "vgg16")
MODELS = {name: [f"model.backbone={name}", "model.freeze=false"] for name in BACKBONES} | {
    "rconet": ["model.kind=rconet", "model.freeze=false"],
    "frozen": ["model.backbone=mobilenetv2", "model.freeze=true"],
}
PEERS = ("paper", "stock", "expert")


@dataclass(frozen=True)
class Outcome:
    times: list[float]  # of each epoch's result, since the command began
    costs: list[float]
    at_once: int
    recall: float  # the winner's, on the test split
    seconds: float

    @property
    def rate(self):
        return len(self.times) / self.seconds

    @property
    def steady_rate(self):
        """While every lane is busy: the median over rounds of one result from each."""
        rounds = zip(self.times, self.times[self.at_once :], strict=False)
        return self.at_once / median([end - start for start, end in rounds] or [np.nan])

    def best_by(self, times):
        bests = np.minimum.accumulate([np.inf, *self.costs])
        return bests[np.searchsorted(self.times, times, side="right")]


def timed(command):
    began = time.time()
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))}\n{done.stderr[-3000:]}")
    return began, time.time() - began, done.stdout


def by_product(words):
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        began, seconds, output = timed(["-m", "xraytune", "search", "--json", f"out={run}", *words])
        events = JournalReader(run).all_events()
    reports = [event for event in events if "metrics" in event]
    return Outcome(
        [report["time"] - began for report in reports],
        [report["metrics"]["val_balanced_loss"] for report in reports],
        sum(event["event"] == "started" for event in events[: events.index(reports[0])]),
        json.loads(output)["test"]["macro_recall"],
        seconds,
    )


def by_peer(peer, at_once, words):
    script = Path(__file__).with_name("stock_search.py")
    with tempfile.TemporaryDirectory() as scratch:
        began, seconds, _ = timed([script, peer, str(at_once), f"out={scratch}/run", *words])
        result = json.loads(Path(scratch, "run", "result.json").read_text())
    result["times"] = [moment - began for moment in result["times"]]
    return Outcome(**result, seconds=seconds)


def peers_searches(peer, packings, each_seed):
    """The first seed tries every packing, and the others use the fastest."""
    tried = {n: by_peer(peer, n, each_seed[0]) for n in ([1] if peer == "paper" else packings)}
    best = max(tried, key=lambda at_once: tried[at_once].steady_rate)
    return [tried[best], *(by_peer(peer, best, words) for words in each_seed[1:])]


def spread(values, digits):
    return f"{fmean(values):.{digits}f} ± {pstdev(values):.{digits}f}"


def show(name, outcomes):
    print(
        f"  {name:<9}{outcomes[0].at_once} at once, {fmean(o.seconds for o in outcomes):.0f} s: "
        f"{fmean(o.rate for o in outcomes):.4g} trial-epochs/s, "
        f"{fmean(o.steady_rate for o in outcomes):.4g} when steady; "
        f"objective {spread([min(o.costs) for o in outcomes], 4)}, "
        f"test macro recall {spread([o.recall for o in outcomes], 3)}",
        flush=True,
    )


def seconds_to(goal, outcomes):
    """Until the best objective so far, averaged over the seeds, is as good. Infinite for never."""
    times = np.sort(np.concatenate([o.times for o in outcomes]))
    bests = np.mean([o.best_by(times) for o in outcomes], 0)
    return times[bests <= goal + 1e-12].min(initial=np.inf)


def compare(ours, theirs, search_ratio):
    """Prints how far we are ahead, and returns it for the whole command and when steady."""
    whole = fmean(o.rate for o in ours) / fmean(o.rate for o in theirs)
    steady = fmean(o.steady_rate for o in ours) / fmean(o.steady_rate for o in theirs)
    print(f"    throughput: {whole:.2f}x, {steady:.2f}x when steady")
    if search_ratio:
        print(f"    time to equal quality, derived: {whole * search_ratio:.1f}x")
    goal = fmean(min(o.costs) for o in theirs)
    peer, product = seconds_to(goal, theirs), seconds_to(goal, ours)
    verdict = f"{product:.0f} s, {peer / product:.1f}x" if product < np.inf else "not reached"
    print(f"    time to its final objective: {peer:.0f} s; xraytune: {verdict}", flush=True)
    return whole, steady


def read_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--peers", nargs="*", choices=[*PEERS, "caching"], default=PEERS)
    parser.add_argument("--epochs", type=int, default=400, help="the budget of each search")
    parser.add_argument("--seeds", type=int, default=1)
    packings = [2, 4, 8] if torch.cuda.device_count() else [1, 2]
    parser.add_argument("--at-once", type=int, nargs="+", default=packings, help="peers' packings")
    parser.add_argument("--search-ratio", type=float, help="replay.py's, over the best peer")
    return parser.parse_intermixed_args()


def main():
    given, ratios = read_arguments(), {}
    for model in given.models:
        print(model, flush=True)
        words = [f"data={given.data}", f"search.epochs={given.epochs}", *MODELS[model]]
        each_seed = [[*words, *given.settings, f"seed={seed}"] for seed in range(given.seeds)]
        ours = [by_product(words) for words in each_seed]
        show("xraytune", ours)
        for peer in given.peers:
            theirs = peers_searches(peer, given.at_once, each_seed)
            show(peer, theirs)
            ratios[peer, model] = compare(ours, theirs, given.search_ratio)
    for peer in given.peers if set(BACKBONES) <= set(given.models) else ():
        each = [ratios[peer, backbone] for backbone in BACKBONES]
        whole, steady = map(geometric_mean, zip(*each, strict=True))
        print(f"Four backbones against {peer}: {whole:.2f}x, {steady:.2f}x when steady")


if __name__ == "__main__":
    main()
