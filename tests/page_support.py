"""Made-up results of studies, for tests of their pages. Nothing is trained."""

import base64
import io
from dataclasses import asdict, replace
from itertools import count, product

import numpy as np
from PIL import Image

from run_support import COSTS, invented_search
from xraytune.run.state import RunState
from xraytune.studies.results import Group, Results, Search, Training
from xraytune_trials.description import read_info
from xraytune_trials.evaluation.metrics import Predictions
from xraytune_trials.settings import TrialSettings
from xraytune_trials.shards import read_cases

BASELINES = {
    name: {"model.kind": name.replace("-", "").lower()}
    for name in ("PbCNN", "COVID-Net", "DenseNet-121", "CoroNet", "ReCoNet")
}
SPACE = {
    "model__dense_layers": {"int": [1, 5]},
    "model__dense_units": {"int": [5, 128]},
    "model__activation": {"choice": ["relu", "tanh", "sigmoid"]},
}


def rconets(*orders):
    return {f"RCoNet-k{k}": {"model.k": k} for k in orders}


class Inventor:
    """A model does better with a higher `model.k`, and worse with label noise."""

    def __init__(self, shards):
        self.shards, self.info, self.test = shards, read_info(shards), read_cases(shards, "test")
        self.cases = vars(self.test) | {"labels": self.test.labels.tolist()}
        self.rng, self.numbers = np.random.default_rng(0), count()
        self.truth = np.eye(len(self.info.classes))[self.test.labels]
        self.hard = self.rng.normal(size=self.truth.shape)  # what misleads every model

    def results(self, status="finished", **fields):
        config = {"seed": 0}
        header = {"data": asdict(self.info), "cases": self.cases, "config": config}
        events = [
            {"event": "created", **header},
            {"event": "opened", "config": config, "versions": {"torch": "2.0.1"}},
            {"event": "closed", "status": status, "reason": ""},
        ]
        return Results(
            **{"title": "Mine"} | fields, state=RunState(e | {"time": 0} for e in events)
        )

    def examples(self):
        picture = io.BytesIO()
        Image.new("L", (64, 64), 128).save(picture, "JPEG")
        text = base64.b64encode(picture.getvalue()).decode()
        return [{"case": c, "picture": text, "map": [[0, 1], [0.5, 0]]} for c in range(4)]

    def training(self, model="", varied=None, changes=None, keep=False, winner_of=None):
        flat = (changes or {}) | (varied or {})
        skill = 2 + 0.25 * flat.get("model.k", 0) - 4 * flat.get("train.label_noise", 0)
        luck = 0.4 * self.rng.normal(size=self.truth.shape) + 0.1 * self.rng.normal() * self.truth
        found = Predictions(logits := skill * self.truth + self.hard + luck, self.test.labels)
        answers = {
            "probabilities": found.probabilities.tolist(),
            "uncertainty": (1 - found.probabilities.max(1)).tolist(),
        }
        test = {"scores": found.scores(self.info.classes), "cases": self.cases | answers}
        if keep:
            test |= {"features": logits.tolist(), "examples": self.examples()}
        epochs = [
            {"train_loss": x, "val_loss": x + 0.1, "train_accuracy": 1 - x, "val_accuracy": 0.9 - x}
            for x in self.rng.uniform(0.3, 0.6) / np.arange(1, self.rng.integers(6, 12))
        ]
        return Training(
            model=model,
            varied=varied or {},
            winner_of=winner_of,
            settings=TrialSettings.from_flat(flat),
            status="finished",
            trial=next(self.numbers),
            epochs=epochs,
            best_epoch=len(epochs) - 1,
            seconds=12.0,
            complexity=COSTS,
            test=test,
        )

    def group(self, models=None, vary=None, base=None, **options):
        vary = vary or {}
        return Group(
            [
                self.training(name, dict(zip(vary, at, strict=True)), (base or {}) | own, **options)
                for name, own in (models or {"": {}}).items()
                for at in product(*vary.values())
            ]
        )

    def search(self, name, trials=8):
        events = invented_search(self.shards, self.shards.parent / name, trials, **SPACE)
        state = RunState(event | {"time": time} for time, event in enumerate(events))
        test = state.test | {"examples": self.examples()}
        return Search(state, replace(self.training(name, winner_of=name), test=test))

    def covidxception(self, trials=8):
        names = ("vgg16", "mobilenetv2", "inceptionv3", "xception", "xception_random")
        search, seeds = self.search("any", trials), {"train.seed": [0, 1, 2]}
        again = [t for n in names for t in self.group({n: {}}, seeds, winner_of=n).trainings]
        weights = {"train.class_weights": ["balanced", "equal"]}
        others = {name: {"model.kind": name.lower()} for name in ("CheXNet", "VGG19")}
        groups = {
            "winners": Group(again),
            "weighting": self.group(None, seeds | weights, winner_of="xception"),
            "baselines": self.group(others, seeds),
        }
        searches = dict.fromkeys(names, search)
        return self.results(paper="covidxception", searches=searches, groups=groups)

    def rconet(self, folds=2, variants=2):
        base = {"model.kind": "rconet", "train.folds": 5}
        repeats = {"train.fold": range(1, folds + 1)}
        noise = {"train.label_noise": [0.0, 0.1, 0.2, 0.3]}
        grid = {"model.k": range(1, 7), "model.s": range(1, 8)}
        groups = {
            "methods": self.group(BASELINES | rconets(1, 2, 3, 4, 5), repeats, base),
            "ablation": self.group(rconets(*range(4, 4 + variants)), None, base, keep=True),
            "noise": self.group(BASELINES | rconets(3, 4, 5), noise | repeats, base),
            "grid": self.group(None, grid | repeats, base),
            "lambda": self.group(None, noise | {"model.lambda": [0.0, 0.2, 0.4]} | repeats, base),
        }
        return self.results(paper="rconet", groups=groups)
