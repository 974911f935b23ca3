"""Depthwise convolutions whose bf16 gradients are slow on a CPU.

oneDNN has no depthwise kernel for them, and its general one takes up to 200 times as long as
float32 does: over a third of MobileNetV2's step.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn


def train_in_float32(network: nn.Module) -> None:
    """Change `network`'s layers of that kind in place. Inference stays as it is."""
    for layer in network.modules():
        if _is_slow(layer):
            layer.forward = partial(_forward, type(layer).forward, layer)


def _is_slow(layer: nn.Module) -> bool:
    if not (isinstance(layer, nn.Conv2d) and 1 < layer.groups == layer.in_channels):
        return False
    return max(layer.stride) > 1 or max(layer.kernel_size) > 3


def _forward(usual: Callable[..., Tensor], layer: nn.Module, inputs: Tensor) -> Tensor:
    if not torch.is_grad_enabled():
        return usual(layer, inputs)
    with torch.autocast("cpu", enabled=False):
        return usual(layer, inputs.float()).to(inputs.dtype)
