"""No faster path changes what is learned."""

import copy
import math
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from training_support import (
    EVERY_DEVICE,
    collect,
    default_device,
    full_precision,
    losses,
    open_worker,
    same,
    tiny,
    train,
)
from xraytune_trials.layout import checkpoint_file
from xraytune_trials.messages import Job, Order
from xraytune_trials.models.parts import Classifier
from xraytune_trials.models.registry import EncoderKey, build_encoder, build_head
from xraytune_trials.settings import TrialSettings
from xraytune_trials.shards import read_split
from xraytune_trials.training import seeds, trial
from xraytune_trials.training.residents import Residents

pytestmark = [pytest.mark.parametrize("kind", EVERY_DEVICE), pytest.mark.usefixtures("repeatable")]
NOISY = {"model__dropout": 0.3, "train__augment": True, "train__schedule": "cosine"}
RCONET = {"model__kind": "rconet", "model__queue": 4, "train__label_noise": 0.2}


def plain_loop(shards, settings):
    """Stock PyTorch on a CPU, from trial 0's start and in its order. Returns losses as `losses`."""
    with seeds.seeded(seeds.derive(seeds.ENCODER, 0)):
        encoder = build_encoder(EncoderKey.of(settings))
    with seeds.seeded(seeds.derive(seeds.HEAD, 0, 0)):
        head = build_head(settings.model, encoder, 3)
    model, frozen = Classifier(encoder, head), settings.model.freeze
    encoder.requires_grad_(not frozen)
    (x, y), (x_val, y_val) = (
        (torch.from_numpy(split.pixels).permute(0, 3, 1, 2).float(), torch.from_numpy(split.labels))
        for split in (read_split(shards, "train"), read_split(shards, "validation"))
    )
    weights = len(y) / (3 * y.bincount())
    optimizer = torch.optim.Adam(
        model.parameters(), settings.train.learning_rate, weight_decay=settings.train.weight_decay
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, settings.train.epochs)
    curve = []
    for epoch in range(1, settings.train.epochs + 1):
        model.train()
        encoder.train(not frozen)
        seen = []
        shuffle = seeds.derive(seeds.SHUFFLE, 0, 0, epoch)
        for batch in seeds.epoch_batches(len(y), settings.train.batch_size, shuffle):
            each = functional.cross_entropy(model(x[batch]), y[batch], reduction="none")
            loss = (weights[y[batch]] * each).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            seen.append(loss.item())
        if settings.train.schedule == "cosine":
            schedule.step()
        with torch.no_grad():
            validation = functional.cross_entropy(model.eval()(x_val), y_val)
        curve += [sum(seen) / len(seen), validation.item()]
    return curve


@pytest.mark.parametrize("freeze", [False, True])
def test_the_fast_path_follows_a_plain_loop(kind, freeze, shards, tmp_path):
    settings = tiny(
        model__freeze=freeze,
        model__activation="tanh",
        train__augment=False,
        train__schedule="cosine",
        train__weight_decay=0.01,
    )
    expected = plain_loop(shards, settings)
    with open_worker(shards, tmp_path, full_precision(kind)) as worker:
        assert losses(train(worker, 0, settings)) == pytest.approx(expected, rel=2e-3)
    unscheduled = replace(settings, train=replace(settings.train, schedule="constant"))
    if not freeze:  # the tolerance is tight enough to notice a wrong schedule
        assert plain_loop(shards, unscheduled) != pytest.approx(expected, rel=2e-3)


def test_mixed_precision_learns_as_much_as_a_plain_loop(kind, shards, tmp_path):
    settings = tiny(train__augment=False, train__epochs=10, train__patience=10)
    expected = plain_loop(shards, settings)[::2]
    assert expected[-1] < 0.3 * expected[0]
    for precision in [torch.bfloat16, torch.float16] if kind == "cuda" else [None]:
        device = default_device(kind)
        device = replace(device, precision=precision or device.precision)
        with open_worker(shards, tmp_path, device) as worker:
            found = losses(train(worker, 0, settings))[::2]
        assert found[:2] == pytest.approx(expected[:2], rel=0.05)
        assert found[-1] < 0.3 * expected[0]


def test_a_packed_trial_equals_the_same_trial_alone(kind, shards, tmp_path):
    trials = [
        tiny(**NOISY),
        tiny(**NOISY, train__batch_size=5, model__dense_layers=3),
        tiny(**NOISY, model__freeze=True),
        tiny(**RCONET, model__estimator="nce"),
        tiny(train__augment=True),  # on a CPU, a model without dropout runs beside the others
    ]
    with open_worker(shards, tmp_path, default_device(kind)) as worker:
        alone = [losses(train(worker, number, s)) for number, s in enumerate(trials)]
        assert losses(train(worker, 7, trials[0])) != same(kind)(alone[0])  # another seed shows
    with open_worker(shards, tmp_path, default_device(kind), lanes=4) as worker:
        for number, settings in reversed(list(enumerate(trials))):
            worker.submit(Order(number, settings, 3))
        for number, expected in enumerate(alone):
            assert losses(collect(worker, number)) == same(kind)(expected)


def test_cached_features_equal_computed_ones(kind, shards, tmp_path, monkeypatch):
    settings = tiny(model__freeze=True, model__dropout=0.2, train__learning_rate=0.01)
    with open_worker(shards, tmp_path, full_precision(kind)) as worker:
        cached = losses(train(worker, 0, settings))
    monkeypatch.setattr(TrialSettings, "caches_features", False)
    with open_worker(shards, tmp_path, full_precision(kind)) as worker:
        assert losses(train(worker, 0, settings)) == pytest.approx(cached, rel=1e-4)


def test_features_are_computed_once_and_only_where_valid(kind, shards, tmp_path):
    residents = Residents(Job(shards, tmp_path), default_device(kind))
    first = residents.supplies(tiny(model__freeze=True))
    before = copy.deepcopy(first.encoder.state_dict())
    second = residents.supplies(tiny(model__freeze=True, model__dense_layers=4))
    assert second.train_inputs is first.train_inputs
    assert first.train_inputs.dim() == 2
    assert residents.supplies(tiny(model__freeze=True, train__augment=True)).train_inputs.dim() == 4
    torch.testing.assert_close(first.encoder.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("kept_in", "changes"),
    [
        *[(place, {}) for place in ("memory", "storage", "periodic checkpoint", "nowhere")],
        ("memory", RCONET),
        ("storage", RCONET | {"train__folds": 2, "train__batch_size": 48}),
    ],
)
def test_a_resumed_trial_equals_an_unbroken_one(
    kind, kept_in, changes, shards, tmp_path, monkeypatch
):
    settings = tiny(**NOISY, **changes, train__epochs=4)
    with open_worker(shards, tmp_path / "whole", default_device(kind)) as worker:
        unbroken = losses(train(worker, 0, settings))
    if kept_in == "periodic checkpoint":
        monkeypatch.setattr(trial, "CHECKPOINT_SECONDS", 0)
    epochs_trained = []
    train_epoch = trial.Trainer.train_epoch

    def counted(self, epoch):
        epochs_trained.append((self.settings, epoch))
        return train_epoch(self, epoch)

    monkeypatch.setattr(trial.Trainer, "train_epoch", counted)

    def resume(worker):
        costs = tuple(report.metrics["val_balanced_loss"] for report in before)
        worker.submit(Order(0, settings, 4, costs))
        return collect(worker, 0)

    with open_worker(shards, tmp_path, default_device(kind)) as worker:
        worker._bench.checkpoints.room = 0 if kept_in == "storage" else math.inf
        worker.submit(Order(0, settings, 2))
        before = collect(worker, 0, until=2)
        worker.pause(0)
        train(worker, 1, tiny(**NOISY, train__epochs=1))  # another trial uses the lane meanwhile
        after = resume(worker) if kept_in == "memory" else None
    if after is None:
        assert checkpoint_file(tmp_path, 0).exists() == (kept_in != "nowhere")
        with open_worker(shards, tmp_path, default_device(kind)) as worker:
            after = resume(worker)

    assert [report.epoch for report in before + after] == [1, 2, 3, 4]
    assert losses(before + after) == same(kind)(unbroken)
    if kept_in != "periodic checkpoint":  # that one may be an epoch old
        replayed = sum(s == settings for s, _ in epochs_trained) - 4
        assert replayed == (2 if kept_in == "nowhere" else 0)
    assert not checkpoint_file(tmp_path, 0).exists()
