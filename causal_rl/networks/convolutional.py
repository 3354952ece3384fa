"""A small convolutional network for frames of any size."""

import torch
from torch import nn

MOST_CELLS = 12
"""A larger frame is first cut into patches, so that this many or fewer lie along each side."""


def convolutional(shape: tuple[int, ...], outputs: int) -> nn.Sequential:
    """For frames of ``shape`` (height, width, channels), which it takes as ``[row, channel, height, width]``."""
    height, width, channels = shape
    patch = tuple(-(-side // MOST_CELLS) for side in (height, width))
    layers: list[nn.Module] = []
    if patch != (1, 1):
        padding = nn.ZeroPad2d((0, -width % patch[1], 0, -height % patch[0]))
        layers, channels = [padding, nn.Conv2d(channels, 16, patch, patch), nn.SiLU()], 16
    cells = -(-height // patch[0]) * -(-width // patch[1])
    layers += [nn.Conv2d(channels, 16, 3, padding=1), nn.SiLU(), nn.Flatten(), nn.Linear(16 * cells, 128), nn.SiLU()]
    return nn.Sequential(*layers, nn.Linear(128, outputs)).to(torch.float32)
