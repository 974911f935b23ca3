"""Depthwise convolutions whose bf16 gradients are slow on a CPU.

oneDNN has no depthwise kernel for those with a stride, a wide window or a map smaller than the
window. Its general one takes up to 200 times as long as float32: a third of MobileNetV2's step.
"""

from functools import partial

import torch
from torch import Tensor, nn


def use_float32_where_faster(network: nn.Module) -> None:
    """Changes `network` in place. Inference stays as it is."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and 1 < layer.groups == layer.in_channels:
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def _forward(layer: nn.Conv2d, inputs: Tensor) -> Tensor:
    usual, window = type(layer).forward, max(layer.kernel_size)
    is_slow = max(layer.stride) > 1 or window > 3 or min(inputs.shape[-2:]) < window
    if not (is_slow and torch.is_grad_enabled()):
        return usual(layer, inputs)
    with torch.autocast("cpu", enabled=False):
        return usual(layer, inputs.float()).to(inputs.dtype)
