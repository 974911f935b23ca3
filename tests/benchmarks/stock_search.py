"""One whole search by a peer, as its user would write it. `headline.py` runs this.

usage: python tests/benchmarks/stock_search.py PEER AT_ONCE data=DATA out=FOLDER [KEY=VALUE]...

AT_ONCE is how many trials share each GPU, or the machine's cores. The result is FOLDER/result.json.
"""

import json
import math
import os
import sys
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import torch
from stock import Skill, Training

from xraytune.config.config import Config, read_given, with_defaults
from xraytune.searchers.ranges import Choice, Float

PEERS = {
    "paper": Skill(),
    "stock": Skill(),
    "expert": Skill(expert=True),
    "caching": Skill(expert=True, caches=True),
}
WORST = 100.0  # the cost of a diverged epoch, since the searchers need a number
STARTS = 5  # random trials before the first paper's GP


@dataclass(frozen=True)
class Search:
    config: Config
    skill: Skill
    cores: int  # for each trial

    def training(self, params):
        loaders = max(1, self.cores - 1) if torch.cuda.is_available() else 0
        return Training(Path(self.config["data"]), self.config.trial(params), self.skill, loaders)

    def weights_file(self, trial, epoch):
        return Path(self.config["out"], f"{trial}-{epoch}.pt")

    def train(self, trial, params):
        """Yields a report for each epoch, and keeps the weights of the best."""
        torch.set_num_threads(self.cores)
        training, costs = self.training(params), []
        train = training.settings.train
        for epoch in range(1, train.epochs + 1):
            scores = training.epoch()
            cost = min(scores["balanced_loss"], WORST) if scores else WORST
            if cost < min(costs, default=math.inf):
                torch.save(training.trained.state_dict(), self.weights_file(trial, epoch))
            costs.append(cost)
            yield {"trial": trial, "epoch": epoch, "cost": cost, "best": min(costs)}
            if not scores or epoch - 1 - costs.index(min(costs)) >= train.patience:
                return

    def test(self, report):
        training = self.training(report["params"])
        weights = torch.load(self.weights_file(report["trial"], report["epoch"]))
        training.trained.load_state_dict(weights)
        return training.scores("test")["macro_recall"]


def one_at_a_time(search, record):
    """Plain GP-EI, with every trial trained to its end."""
    from bayes_opt import BayesianOptimization
    from bayes_opt.acquisition import ExpectedImprovement

    from xraytune.searchers.space import Space

    ranges, seed = search.config.ranges, search.config["seed"]
    cube = dict.fromkeys(ranges, (0.0, 1.0))
    gp = BayesianOptimization(None, cube, ExpectedImprovement(0.01), random_state=seed, verbose=0)
    for trial in count():
        point = gp.random_sample()[0] if trial < STARTS else gp.suggest()
        params = Space(ranges).params([point[key] for key in ranges])
        for report in search.train(trial, params):
            if record(report, params):
                return
        gp.register(point, -report["best"])


def on_tune(search, record, at_once):
    """Optuna's default sampler under ASHA, with reused actors."""
    from optuna.samplers import TPESampler
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    from xraytune.run.cluster import connected

    def domain(span):
        if isinstance(span, Choice):
            return tune.choice(span.values)
        if isinstance(span, Float):
            return (tune.loguniform if span.log else tune.uniform)(span.low, span.high)
        return (tune.lograndint if span.log else tune.randint)(span.low, span.high + 1)

    def trainable(params):
        for report in search.train(tune.get_context().get_trial_id(), params):
            tune.report(report)

    class Budget(tune.Stopper):
        is_spent, seen = False, frozenset()

        def __reduce__(self):
            return dict, ()  # Tune pickles it into snapshots

        def __call__(self, trial_id, result):
            # A function's last result comes twice.
            if not self.is_spent and (key := (trial_id, result["epoch"])) not in self.seen:
                self.seen |= {key}
                report = {name: result[name] for name in ("trial", "epoch", "cost")}
                self.is_spent = record(report, result["config"])
            return self.is_spent

        def stop_all(self):
            return self.is_spent

    config, gpus = search.config, torch.cuda.device_count()
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # for the workers
    with connected():
        results = tune.Tuner(
            tune.with_resources(trainable, {"cpu": search.cores, "gpu": bool(gpus) / at_once}),
            param_space={key: domain(span) for key, span in config.ranges.items()},
            tune_config=tune.TuneConfig(
                metric="best",
                mode="min",
                search_alg=OptunaSearch(sampler=TPESampler(seed=config["seed"])),
                scheduler=ASHAScheduler(max_t=config["train.epochs"]),
                num_samples=-1,
                max_concurrent_trials=at_once * max(1, gpus),
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=config["out"],
                stop=Budget(),
                failure_config=tune.FailureConfig(fail_fast=True),
                verbose=0,
            ),
        ).fit()
    if results.errors:
        raise results.errors[0]


def main(peer, at_once, *words):
    gpus, at_once, reports = torch.cuda.device_count(), int(at_once), []
    config = Config(with_defaults(read_given(words, {}), gpus > 0))
    cores = max(1, len(os.sched_getaffinity(0)) // (at_once * max(1, gpus)))
    search = Search(config, PEERS[peer], cores)
    Path(config["out"]).mkdir(parents=True)

    def record(report, params):
        """Returns whether the budget is spent."""
        reports.append(report | {"params": params, "time": time.time()})
        return len(reports) >= config["search.epochs"]

    if peer == "paper":
        one_at_a_time(search, record)
    else:
        on_tune(search, record, at_once)
    result = {
        "times": [report["time"] for report in reports],
        "costs": [report["cost"] for report in reports],
        "at_once": 1 if peer == "paper" else at_once * max(1, gpus),
        "recall": search.test(min(reports, key=lambda report: report["cost"])),
    }
    Path(config["out"], "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
