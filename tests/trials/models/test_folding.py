import pytest
import torch
from torch import nn

from xraytune_trials.models.backbones import build_backbone
from xraytune_trials.models.folding import folded
from xraytune_trials.models.parts import Encoder


def with_learned_norms(encoder):
    torch.manual_seed(0)
    for layer in encoder.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for tensor in (layer.running_mean, layer.bias.data):
                tensor.normal_(0, 0.2)
            for tensor in (layer.running_var, layer.weight.data):
                tensor.uniform_(0.5, 1.5)
    return encoder.eval()


def norms(encoder):
    return sum(isinstance(layer, nn.BatchNorm2d) for layer in encoder.modules())


@pytest.mark.parametrize(("backbone", "left"), [("mobilenetv2", 0), ("test_resnet", 1)])
def test_a_folded_copy_gives_the_same_features(backbone, left):
    encoder = with_learned_norms(build_backbone(backbone, False, 32))
    before, twin = norms(encoder), folded(encoder)
    assert (norms(encoder), norms(twin)) == (before, left)  # the norm after a nested stem stays
    pixels = torch.randint(256, (4, 3, 32, 32))
    torch.testing.assert_close(twin(pixels), encoder(pixels), rtol=1e-4, atol=1e-4)


class Apart(nn.Module):
    """Its convolution and its norm are neighbours only as attributes."""

    def __init__(self, width):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(width)

    def forward(self, images):
        maps = self.convolution(images).relu()[:, : self.norm.num_features]
        return self.norm(maps).mean((2, 3))


class Activated(Apart):
    def forward(self, images):
        return self.norm(self.convolution(images).relu()).mean((2, 3))


@pytest.mark.parametrize("network", [Apart(2), Activated(4)])
def test_a_model_that_folding_would_change_is_left_alone(network):
    encoder = with_learned_norms(Encoder(network, 16, [0.5] * 3, [0.2] * 3))
    assert folded(encoder) is encoder
