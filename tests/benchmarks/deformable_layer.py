"""Milliseconds for a grouped deformable convolution, forward and backward, in each known form.

usage: python tests/benchmarks/deformable_layer.py [--size 224] [--threads N]

The layers are those of ResNeXt-50 at batch 8. On a GPU every form but torchvision's is captured.
"""

import argparse

import torch
from torch.nn import functional
from torchvision.ops import deform_conv2d
from training_step import seconds_per_step

from xraytune_trials.models.deformable import fused, portable
from xraytune_trials.training.device import best_device

GROUPS = 32


def torchvision(image, offsets, weight, stride):
    with torch.autocast(image.device.type, enabled=False):
        return deform_conv2d(image.float(), offsets.float(), weight, stride=stride, padding=1)


def grid_sample(image, offsets, weight, stride):
    count, channels, side, _ = image.shape
    tap = torch.arange(9, device=image.device)[:, None, None]
    line = torch.arange(0, side, stride, device=image.device)
    y, x = line[:, None] + tap // 3 - 1 + offsets[:, ::2], line + tap % 3 - 1 + offsets[:, 1::2]
    grid = (2 * torch.stack([x, y], -1).float().flatten(2, 3) + 1) / side - 1
    taps = functional.grid_sample(image.float().contiguous(), grid, align_corners=False)
    rows = weight.reshape(GROUPS, channels // GROUPS, -1)
    return (rows @ taps.view(count, GROUPS, -1, len(line) ** 2)).view(count, -1, *y.shape[2:])


def plain(image, offsets, weight, stride):
    return functional.conv2d(image, weight, None, stride, 1, groups=GROUPS)


def milliseconds(form, device, channels, side, stride):
    out = (side - 1) // stride + 1
    shapes = ((8, channels, side, side), (8, 18, out, out), (8, channels, out, out))
    image, offsets, grad = (torch.randn(shape).to(device.precision) for shape in shapes)
    *inputs, grad = (
        t.to(device.place, memory_format=torch.channels_last).requires_grad_()
        for t in (image, offsets, torch.randn(channels, channels // GROUPS, 3, 3), grad)
    )

    def step():
        with device.autocast():
            output = form(*inputs, stride)
        torch.autograd.grad(output, inputs, grad, allow_unused=True)

    if device.is_gpu and form is not torchvision:
        step()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            step()
        step = graph.replay
    return 1000 * seconds_per_step(step, 50 if device.is_gpu else 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=224, help="of the network's images")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.backends.cudnn.benchmark = True
    device = best_device(True, options.threads)
    ours = (fused if device.is_gpu else portable).deform_conv2d
    forms = {"torchvision": torchvision, "grid_sample": grid_sample, "ours": ours, "plain": plain}
    print(f"{device.name}, {device.precision}\nchannels side stride", *map("{:>12}".format, forms))
    for channels, shrink, stride in ((256, 4, 2), (256, 8, 1), (512, 16, 1), (1024, 32, 1)):
        side = options.size // shrink
        times = (milliseconds(form, device, channels, side, stride) for form in forms.values())
        print(f"{channels:8} {side:4} {stride:6}", *map("{:12.3f}".format, times), flush=True)


if __name__ == "__main__":
    main()
