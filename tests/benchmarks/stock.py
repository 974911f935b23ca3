"""The peers' training: a plain PyTorch loop with a DataLoader, on the product's networks.

The peers get what a careful user would give them. A process decodes the images and loads the
pretrained weights once, and bytes go to the device to be normalised there.
"""

import copy
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import transforms
from torchvision.ops import deform_conv2d

from xraytune_trials.description import read_info
from xraytune_trials.evaluation.inference import in_batches, resized
from xraytune_trials.evaluation.metrics import Predictions
from xraytune_trials.models.deformable.layer import DeformableConv2d
from xraytune_trials.models.parts import Classifier
from xraytune_trials.models.registry import EncoderKey, build_encoder, build_head
from xraytune_trials.shards import read_split


@dataclass(frozen=True)
class Skill:
    expert: bool = False  # mixed precision, channels-last, fused Adam and a tuned DataLoader
    caches: bool = False  # a frozen backbone's features are computed once


class TorchvisionLayer(DeformableConv2d):
    def forward(self, image):
        offsets = self.offsets(image)
        with torch.autocast(image.device.type, enabled=False):  # it has no bf16
            return deform_conv2d(
                image.float(), offsets.float(), self.weight, self.bias, self.stride, 1
            )


class Augmented(Dataset):
    def __init__(self, pixels, labels, train):
        self.pixels, self.labels = pixels.permute(0, 2, 3, 1).squeeze(3).numpy(), labels
        flip = transforms.RandomHorizontalFlip(0.5 * train.flip)
        move = transforms.RandomAffine(train.rotation, (train.shift, train.shift))
        self.transform = transforms.Compose([flip, move, transforms.PILToTensor()])

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.pixels[index])), self.labels[index]


@cache
def images_of(data, split, size):
    rows = read_split(data, split)
    return resized(rows.pixels, size).contiguous(), torch.from_numpy(rows.labels)


@cache
def encoder_of(key):
    encoder = build_encoder(key)
    for layer in encoder.modules():
        if isinstance(layer, DeformableConv2d):
            layer.__class__ = TorchvisionLayer
    return encoder


FEATURES = {}


class Training:
    def __init__(self, data, settings, skill, loaders=0):
        """`loaders` is the number of the DataLoader's processes."""
        self.data, self.settings, self.classes = data, settings, read_info(data).classes
        self.place = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        on_gpu, train = self.place.type == "cuda", settings.train
        self.halves = skill.expert and (on_gpu or torch.cpu._is_avx512_bf16_supported())
        self.caches = skill.caches and settings.caches_features
        torch.backends.cudnn.benchmark = True

        encoder = encoder_of(EncoderKey.of(settings))
        if not settings.model.freeze:
            encoder = copy.deepcopy(encoder)
        if not skill.expert:
            encoder.normalised = lambda pixels: (pixels - encoder.mean) / encoder.std
        self.model = Classifier(encoder, build_head(settings.model, encoder, len(self.classes)))
        layout = torch.channels_last if skill.expert else torch.contiguous_format
        self.model.to(self.place, memory_format=layout).eval()
        self.trained = self.model.head if settings.model.freeze else self.model
        factors, groups = encoder.rate_factors(), {}
        for weight in self.trained.parameters():
            groups.setdefault(factors.get(weight, 1), []).append(weight)
        self.optimizer = torch.optim.Adam(
            [{"params": group, "lr": f * train.learning_rate} for f, group in groups.items()],
            weight_decay=train.weight_decay,
            fused=skill.expert or None,
        )

        counts = images_of(data, "train", encoder.size)[1].bincount()
        self.weights = (counts.sum() / len(counts) / counts).to(self.place)
        self.loaders, self.tuned = 0 if self.caches else loaders, skill.expert and on_gpu

    @cached_property
    def batches(self):
        rows, train = self.inputs("train"), self.settings.train
        return DataLoader(
            Augmented(*rows, train) if self.settings.augments else TensorDataset(*rows),
            train.batch_size,
            shuffle=True,
            drop_last=True,
            num_workers=self.loaders,
            pin_memory=self.tuned,
            persistent_workers=self.tuned and self.loaders > 0,
        )

    def inputs(self, split):
        pixels, labels = images_of(self.data, split, self.model.encoder.size)
        if not self.caches:
            return pixels, labels
        key = EncoderKey.of(self.settings), split
        if key not in FEATURES:
            FEATURES[key] = in_batches(self.encode, pixels, self.place).cpu()
        return FEATURES[key], labels

    def encode(self, pixels):
        with torch.autocast(self.place.type, torch.bfloat16, enabled=self.halves):
            return self.model.encoder(pixels)

    def features(self, inputs):
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.settings.model.freeze):
            return inputs if self.caches else self.encode(inputs)

    def step(self, inputs, labels):
        inputs, labels = (part.to(self.place, non_blocking=True) for part in (inputs, labels))
        self.optimizer.zero_grad()
        self.model.head.loss(self.features(inputs), labels, self.weights)[0].backward()
        self.optimizer.step()

    def epoch(self):
        """Returns the validation scores."""
        self.trained.train()
        for inputs, labels in self.batches:
            self.step(inputs, labels)
        return self.scores("validation")

    def scores(self, split):
        """None if the model has diverged."""
        self.model.eval()
        inputs, labels = self.inputs(split)
        logits = in_batches(lambda part: self.model.head(self.features(part)), inputs, self.place)
        logits = logits.cpu().numpy()
        if not np.isfinite(logits).all():
            return None
        return Predictions(logits, labels.numpy()).scores(self.classes)
