"""An encoder for inference alone, with each batch norm folded into the convolution before it."""

import copy
from itertools import pairwise

import torch
from timm.layers.norm_act import BatchNormAct2d
from torch import nn

from xraytune_trials.models.parts import Encoder

TOLERANCE = 1e-4  # of the largest feature; rounding comes to about a hundredth of that


@torch.no_grad()
def folded(encoder: Encoder) -> Encoder:
    """A copy that gives the same features sooner, or else `encoder` itself.

    Neighbours in a module need not follow each other in its forward pass, so the copy is tried.
    """
    twin = copy.deepcopy(encoder).eval()
    example = encoder.example()
    pixels = torch.randint(256, example.shape, generator=torch.Generator().manual_seed(0))
    pixels = pixels.to(example.device)
    expected = encoder(pixels)
    try:
        for parent in list(twin.modules()):
            _fold_children(parent)
        error = (twin(pixels) - expected).abs().max()
    except Exception:  # neighbours of other widths, or a model that reads its norm's attributes
        return encoder
    return twin if error <= TOLERANCE * expected.abs().max() else encoder


def _fold_children(parent: nn.Module) -> None:
    for (first, layer), (second, norm) in pairwise(list(parent.named_children())):
        if isinstance(layer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            setattr(parent, first, nn.utils.fuse_conv_bn_eval(layer, norm))
            setattr(parent, second, norm.act if isinstance(norm, BatchNormAct2d) else nn.Identity())
