"""Running a network over stored images, the same way in validation, test and prediction."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from xraytune_trials.description import read_info
from xraytune_trials.shards import pixel_chunks

# Pixels per batch. A CPU is fastest while a batch fits its cache, a GPU when it is kept full.
BATCH_PIXELS = {"cpu": 8 * 224**2, "cuda": 128 * 224**2}
CHUNK_PIXELS = BATCH_PIXELS["cuda"]


def resized(pixels: NDArray[np.uint8], size: int) -> Tensor:
    """Stored images as bytes of shape (images, channels, size, size).

    Always on the CPU, so that every device sees the same pixels.
    """
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    if images.shape[2:] == (size, size):
        return images
    return functional.interpolate(images, (size, size), mode="bicubic", antialias=True)


def resized_chunks(data: Path, split: str, size: int) -> Iterator[Tensor]:
    """A split's images, as `resized` gives them, in pieces of bounded memory."""
    rows = max(1, CHUNK_PIXELS // max(size, read_info(data).height) ** 2)
    return (resized(chunk, size) for chunk in pixel_chunks(data, split, rows))


@torch.no_grad()
def in_batches(
    network: Callable[[Tensor], Tensor],
    inputs: Tensor,
    device: torch.device,
    rows: Tensor | None = None,
) -> Tensor:
    """Apply `network` to images or features, or to some `rows` of them, a batch at a time."""
    size = inputs[0, 0].numel() if inputs.dim() == 4 else inputs[0].numel()
    batch = max(1, BATCH_PIXELS[device.type] // size)
    parts = inputs.split(batch) if rows is None else (inputs[some] for some in rows.split(batch))
    return torch.cat([network(part.to(device)) for part in parts])
