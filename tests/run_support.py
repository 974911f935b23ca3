"""Runs for tests of what reads them, made without Ray."""

import json
from dataclasses import asdict

import numpy as np

from search_support import settings
from xraytune.config.config import Config, read_given, with_defaults
from xraytune.run.steering import space_of
from xraytune_trials.description import read_info
from xraytune_trials.evaluation.intervals import scorecard
from xraytune_trials.evaluation.metrics import Predictions
from xraytune_trials.shards import read_cases

COSTS = {"parameters": 1000, "macs": 1e6, "flops": 2e6, "size_mb": 0.1, "inference_ms": 1.0}


def write_journal(run, events):
    (run / "journal").mkdir(parents=True, exist_ok=True)
    lines = (json.dumps(event | {"time": float(time)}) for time, event in enumerate(events))
    (run / "journal" / "00000000.jsonl").write_text("".join(f"{line}\n" for line in lines))
    return run


def opening(shards, run, **changes):
    """A configuration, and the events that begin its run."""
    config = Config(with_defaults(read_given([settings(shards, run, **changes)], {}), False))
    plain, data = config.as_plain(), asdict(read_info(shards))
    created = {
        "event": "created",
        "format_version": 1,
        "id": "0" * 32,
        "config": plain,
        "data": data,
    }
    return config, [created, {"event": "opened", "config": plain, "versions": {"torch": "2.0.1"}}]


def trained_run(shards, run, **changes):
    """One trial that is really trained and tested, in this process."""
    from training_support import full_precision, open_worker, train

    config, events = opening(shards, run, train__learning_rate=3e-3, **changes)
    trial = config.trial({})
    with open_worker(shards, run, full_precision("cpu")) as worker:
        reports = train(worker, 0, trial)
        epoch = max(report.epoch for report in reports if report.has_weights)
        tested = worker.crown(trial, 0, epoch)
    events += [
        {"event": "started", "trial": 0, "params": {}},
        *(
            {"event": "report", "trial": 0} | {k: v for k, v in asdict(r).items() if v}
            for r in reports
        ),
        {"event": "tested", "trial": 0, "epoch": epoch, **tested},
        {"event": "closed", "status": "finished", "reason": ""},
    ]
    return write_journal(run, events)


def invented_search(shards, run, trials, **changes):
    """The events of a finished search whose loss depends on the learning rate alone.

    It is least at 1e-3. The second trial diverges and the third fails.
    """
    config, events = opening(shards, run, **changes)
    space, rng, best = space_of(config), np.random.default_rng(0), (np.inf,)
    for number in range(trials):
        params = space.params(rng.random(len(space.ranges)))
        events.append({"event": "started", "trial": number, "params": params})
        report = {"event": "report", "trial": number}
        if number in (1, 2):
            ending = {"ending": "diverged", "epoch": 1} if number == 1 else {"ending": "failed"}
            events.append(report | ending | {"reason": "<b>bad</b> luck"})
            continue
        floor = 0.1 + (np.log10(params["train.learning_rate"]) + 3) ** 2
        for epoch in range(1, 2 + 3 * (floor < 0.5)):
            loss = floor + rng.uniform(0.1, 0.11) / epoch
            metrics = dict.fromkeys(["train_loss", "val_loss", "val_balanced_loss"], loss)
            metrics |= dict.fromkeys(["train_accuracy", "val_accuracy"], 1 / (1 + loss))
            costs = COSTS | {"flops": 2e4 * params.get("model.dense_units", 100)}
            facts = {"epoch": epoch, "metrics": metrics, "seconds": 1, "complexity": costs}
            events.append(report | facts | {"has_weights": bool(loss < best[0])})
            best = min(best, (loss, number, epoch))
        events.append({"event": "paused", "trial": number, "reason": "it lagged"})
    info, test = read_info(shards), read_cases(shards, "test")
    truth = np.eye(len(info.classes))[test.labels]
    found = Predictions(3 * truth + 2 * rng.normal(size=truth.shape), test.labels)
    cases = vars(test) | {"labels": test.labels.tolist()}
    tested = {
        "scores": scorecard(found, info.counts["train"], test.patients, test.groups),
        "cases": cases | {"probabilities": found.probabilities.tolist()},
    }
    return [
        *events,
        {"event": "tested", "trial": best[1], "epoch": best[2], **tested},
        {"event": "closed", "status": "finished", "reason": ""},
    ]


def probabilities(rows):
    """From the rows of `predict`."""
    return np.array([[p for key, p in row.items() if key.startswith("p_")] for row in rows])
