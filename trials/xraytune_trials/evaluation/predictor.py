"""A saved model at work on images that have been decoded."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from xraytune_trials.evaluation.gradcam import GradCam
from xraytune_trials.evaluation.inference import BATCH_PIXELS, in_batches, resized
from xraytune_trials.models.folding import folded
from xraytune_trials.models.parts import Encoder
from xraytune_trials.models.saved import load_model
from xraytune_trials.training.device import best_device

BATCHES_AT_ONCE = {"cpu": 8, "cuda": 1}


@dataclass(frozen=True)
class Outputs:
    logits: Tensor
    uncertainty: Tensor
    maps: Tensor  # Grad-CAM, of shape (images, side, side); the side is 0 unless asked for


class Predictor:
    """Runs in full precision, on a GPU if there is one."""

    def __init__(self, file: Path) -> None:
        saved, device = load_model(file), best_device(True, torch.get_num_threads())
        self.classes, self.stored_size, self.channels = (
            saved.classes,
            saved.stored_size,
            saved.channels,
        )
        self.model, self._place = device.hold(saved.model), device.place
        area, kind = max(self.stored_size, self.model.encoder.size) ** 2, self._place.type
        # As many images as are worth decoding for one call.
        self.chunk = max(1, BATCH_PIXELS[kind] // area) * BATCHES_AT_ONCE[kind]

    def __call__(self, pixels: NDArray[np.uint8], explain: bool = False) -> Outputs:
        """`pixels` are as in a data set: (images, stored size, stored size, channels)."""

        def answer(batch: Tensor) -> Tensor:
            if explain:
                features, maps = self._gradcam(batch)
            else:
                features, maps = self._encoder(batch), batch.new_empty(len(batch), 0)
            head = self.model.head
            return torch.column_stack([head(features), head.uncertainty(features), maps.flatten(1)])

        found = in_batches(answer, resized(pixels, self.model.encoder.size), self._place).cpu()
        logits, uncertainty, maps = found.tensor_split(
            [len(self.classes), len(self.classes) + 1], 1
        )
        side = math.isqrt(maps.shape[1])
        return Outputs(logits, uncertainty[:, 0], maps.reshape(len(maps), side, side))

    def rows(self, outputs: Outputs) -> list[dict[str, Any]]:
        """For each image its `label`, `uncertainty` and `p_<class>`."""
        columns = [f"p_{name}" for name in self.classes]
        probabilities = outputs.logits.double().softmax(1).tolist()
        return [
            {"label": self.classes[row.index(max(row))], "uncertainty": doubt}
            | dict(zip(columns, row, strict=True))
            for row, doubt in zip(probabilities, outputs.uncertainty.tolist(), strict=True)
        ]

    @cached_property
    def _encoder(self) -> Encoder:
        return folded(self.model.encoder)

    @cached_property
    def _gradcam(self) -> GradCam:
        return GradCam(self.model)
