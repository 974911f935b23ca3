"""Scoring on the test split, which nothing else reads: a winner, or a study's training."""

import copy
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xraytune_trials.evaluation.examples import explained_examples
from xraytune_trials.evaluation.inference import in_batches, resized_chunks
from xraytune_trials.evaluation.intervals import scorecard
from xraytune_trials.evaluation.metrics import Predictions
from xraytune_trials.layout import weights_file, winner_file
from xraytune_trials.models.folding import folded
from xraytune_trials.models.parts import Classifier, Head
from xraytune_trials.models.registry import EncoderKey, build_head
from xraytune_trials.models.saved import load_tensors, save_model
from xraytune_trials.settings import TrialSettings
from xraytune_trials.shards import pixel_chunks, read_cases
from xraytune_trials.training.device import Device
from xraytune_trials.training.residents import Residents
from xraytune_trials.training.stockroom import Stockroom

COMPONENTS = 50  # as many as t-SNE is usually given


def crown(residents: Residents, settings: TrialSettings, trial: int, epoch: int) -> dict[str, Any]:
    """Save an epoch's weights as the run's winner; return its test scores and predictions."""
    job, info = residents.job, residents.info
    encoder = copy.deepcopy(residents.encoder(EncoderKey.of(settings)))
    model = Classifier(encoder, build_head(settings.model, encoder, len(info.classes)))
    trained, _ = load_tensors(weights_file(job.run, trial, epoch))
    (model.head if settings.model.freeze else model).load_state_dict(trained)
    save_model(winner_file(job.run), model, settings, info)
    return score_on_test(residents, model)


def score_on_test(residents: Residents, model: Classifier) -> dict[str, Any]:
    data, info, device = residents.job.data, residents.info, residents.device.place
    encoder = folded(model.to(device).eval().encoder)

    def answer(pixels: Tensor) -> Tensor:
        return _answer(model.head, encoder(pixels))

    test, chunks = read_cases(data, "test"), resized_chunks(data, "test", model.encoder.size)
    answers = torch.cat([in_batches(answer, chunk, device) for chunk in chunks]).cpu().numpy()
    predictions = Predictions(answers[:, :-1], test.labels)
    trained_on = {name: info.counts["train"][name] for name in info.classes}
    cases = {
        "paths": test.paths,
        "patients": test.patients,
        "groups": test.groups,
        "labels": test.labels.tolist(),
        **_by_case(predictions, answers[:, -1]),
    }
    return {
        "scores": scorecard(predictions, trained_on, test.patients, test.groups),
        "cases": cases,
        "examples": _examples(residents, model, predictions),
    }


def examine(
    residents: Residents, settings: TrialSettings, model: Classifier, keep: Collection[str]
) -> dict[str, Any] | None:
    """For one of many trainings: no intervals, and of each case only what differs among them.

    None if the model's answers are not finite.
    """
    classes, head = residents.info.classes, model.eval().head

    def answer(inputs: Tensor) -> Tensor:
        features = inputs if settings.caches_features else model.encoder(inputs)
        bottleneck = [head.embedding(features)] if "features" in keep else []
        return torch.column_stack([_answer(head, features), *bottleneck])

    found = in_batches(answer, residents.inputs(settings, "test"), residents.device.place).cpu()
    if not found.isfinite().all():
        return None
    logits, uncertainty, bottleneck = found.tensor_split([len(classes), len(classes) + 1], 1)
    predictions = Predictions(logits.numpy(), read_cases(residents.job.data, "test").labels)
    test: dict[str, Any] = {
        "scores": predictions.scores(classes),
        "cases": _by_case(predictions, uncertainty[:, 0].numpy()),
    }
    if "examples" in keep:
        test["examples"] = _examples(residents, model, predictions)
    if "features" in keep:
        test["features"] = _principal_components(bottleneck)
    return test


def _answer(head: Head, features: Tensor) -> Tensor:
    return torch.column_stack([head(features), head.uncertainty(features)])


def _by_case(predictions: Predictions, uncertainty: np.ndarray) -> dict[str, Any]:
    return {
        "probabilities": predictions.probabilities.round(7).tolist(),
        "uncertainty": uncertainty.astype(float).round(7).tolist(),
    }


def _examples(
    residents: Residents, model: Classifier, predictions: Predictions
) -> list[dict[str, Any]]:
    on_host = Stockroom(Device(torch.device("cpu"), torch.float32))
    chunks = map(torch.from_numpy, pixel_chunks(residents.job.data, "test", 64))
    pixels = on_host.store(chunks, len(predictions.labels))
    return explained_examples(model, pixels.numpy(), predictions)


def _principal_components(vectors: Tensor) -> list[list[float]]:
    """Scaled so that the largest value is 1, which makes four decimals enough."""
    centred = vectors.double() - vectors.double().mean(0)
    directions, lengths, _ = torch.svd_lowrank(centred, min(COMPONENTS, *centred.shape), niter=4)
    components = directions * lengths
    return (components / (components.abs().max() or 1)).round(decimals=4).tolist()
