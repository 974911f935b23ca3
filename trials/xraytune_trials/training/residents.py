"""What a worker keeps for the whole search: images, encoders and frozen features."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from xraytune_trials.description import DatasetInfo, read_info
from xraytune_trials.evaluation.complexity import Complexity, measure_encoder
from xraytune_trials.evaluation.inference import in_batches, resized_chunks
from xraytune_trials.evaluation.metrics import Labels
from xraytune_trials.messages import Job
from xraytune_trials.models.folding import folded
from xraytune_trials.models.parts import Encoder
from xraytune_trials.models.registry import EncoderKey, build_encoder
from xraytune_trials.settings import TrialSettings
from xraytune_trials.shards import Cases, read_cases
from xraytune_trials.training import seeds
from xraytune_trials.training.device import Device
from xraytune_trials.training.portions import Portion, assign_folds, portions
from xraytune_trials.training.stockroom import Stockroom


@dataclass(frozen=True)
class Supplies:
    """All that one trial borrows. It must change none of it."""

    encoder: Encoder
    encoder_complexity: Complexity
    train_inputs: Tensor  # pixels, or features where they are cached; mapped ones are on the host
    validation_inputs: Tensor
    portions: list[Portion]
    validation_labels: Labels  # of the portions' scored rows, in their order
    classes: list[str]


class Residents:
    def __init__(self, job: Job, device: Device) -> None:
        self.job = job
        self.device = device
        self._stockroom = Stockroom(device)
        self._complexities: dict[EncoderKey, Complexity] = {}
        self._folds = cache(lambda folds: assign_folds(self.splits[0], self.info.classes, folds))
        # Bounded, since a search over image sizes makes a new entry for nearly every trial.
        self.encoder = lru_cache(8)(self._encoder)
        self._pixels = lru_cache(8)(self._resize)
        self._features = lru_cache(64)(self._encode)

    @cached_property
    def info(self) -> DatasetInfo:
        return read_info(self.job.data)

    @cached_property
    def splits(self) -> tuple[Cases, Cases]:
        return read_cases(self.job.data, "train"), read_cases(self.job.data, "validation")

    def supplies(self, settings: TrialSettings) -> Supplies:
        key, train = EncoderKey.of(settings), settings.train
        training, scored = self.splits[0], self.splits[0 if train.folds else 1]
        shares = portions(
            train,
            training.labels,
            self.info.classes,
            self._folds(train.folds) if train.folds else None,
            len(scored.labels),
            seeds.derive(seeds.NOISE, self._seed(train.seed)),  # the same for every model
        )
        encoder = self.encoder(key)
        train_inputs, validation_inputs = (
            self.inputs(settings, split)
            for split in ("train", "train" if train.folds else "validation")
        )
        supplies = Supplies(
            encoder=encoder,
            encoder_complexity=self._complexity(key),
            train_inputs=train_inputs,
            validation_inputs=validation_inputs,
            portions=shares,
            validation_labels=scored.labels[np.concatenate([share.scored for share in shares])],
            classes=self.info.classes,
        )
        if self.device.is_gpu:  # other streams will read what this one has just made
            torch.cuda.current_stream().synchronize()
        return supplies

    def inputs(self, settings: TrialSettings, split: str) -> Tensor:
        """A split's pixels, or its features where they are cached."""
        key = EncoderKey.of(settings)
        if settings.caches_features:
            return self._features(key, split)
        return self._pixels(self.encoder(key).size, split)

    def _seed(self, own: int | None) -> int:
        return self.job.seed if own is None else own

    def _encoder(self, key: EncoderKey) -> Encoder:
        with seeds.seeded(seeds.derive(seeds.ENCODER, self._seed(key.seed))):
            encoder = build_encoder(replace(key, pretrained=self.job.pretrained(key.pretrained)))
        return self.device.hold(encoder).eval()

    def _complexity(self, key: EncoderKey) -> Complexity:
        shape = replace(key, seed=None)
        if shape not in self._complexities:
            self.device.synchronize()  # latency is measured on an idle device
            self._complexities[shape] = measure_encoder(self.encoder(key))
        return self._complexities[shape]

    def _resize(self, size: int, split: str) -> Tensor:
        chunks = resized_chunks(self.job.data, split, size)
        return self._stockroom.store(chunks, self.info.size(split))

    def _encode(self, key: EncoderKey, split: str) -> Tensor:
        """In full precision: the head then trains on the very features that it will be served."""
        encoder = folded(self.encoder(key))
        chunks = resized_chunks(self.job.data, split, encoder.size)
        features = (in_batches(encoder, chunk, self.device.place) for chunk in chunks)
        return self._stockroom.store(features, self.info.size(split))
