"""Networks that turn a batch of observations, as the environment gives them, into features.

Images stay bytes, with their channels last, until they are inside the network. On a CPU that layout is the fastest.
"""

import math
from typing import Literal

import numpy as np
import torch
from gymnasium.spaces import Box, Space
from torch import nn

from causal_rl.errors import QueryError, require_choice
from causal_rl.exploration.row_sums import row_sums

EncoderName = Literal["small", "impala"]
MOST_CODES = 16
"""Whole numbers with no more values than this are taken to be categories, as MiniGrid's objects and colours are."""
SMALLEST_PICTURE = 36
MOST_CHANNELS = 16
RELU_GAIN = math.sqrt(2)


def make_encoder(name: EncoderName, space: Space, seed: int) -> tuple[nn.Module, int]:
    """An encoder for observations from ``space``, and how many features it gives.

    ``"impala"`` is the residual network of Espeholt et al., at ProcGen's size. ``"small"`` is three strided
    convolutions for an image of at least 36 pixels a side, and two dense layers for anything else.
    """
    require_choice(name, "encoder", EncoderName)
    if not isinstance(space, Box):
        raise QueryError(f"An encoder reads a Box, not {space}. Wrap the environment in FlattenObservation.")
    is_image = space.dtype == np.uint8 and len(space.shape) == 3
    if is_image and space.shape[0] <= MOST_CHANNELS < min(space.shape[1:]):
        raise QueryError(f"Images must be [height, width, channels], and these are {space.shape}. Transpose them.")
    if name == "impala" and not is_image:
        raise QueryError(f'"impala" reads images of bytes, [height, width, channels], not {space}. Use "small".')
    generator = torch.Generator().manual_seed(seed)
    if name == "impala":
        return _picture_encoder(_impala(space.shape[2], generator), space, generator)
    if is_image and min(space.shape[:2]) >= SMALLEST_PICTURE:
        return _picture_encoder(_strided(space.shape[2], generator), space, generator)
    return _perceptron(space, generator)


class Dense(nn.Linear):
    """Starts orthogonal, from a generator of its own."""

    def __init__(self, inputs: int, outputs: int, generator: torch.Generator, gain: float = RELU_GAIN) -> None:
        super().__init__(inputs, outputs)
        nn.init.orthogonal_(self.weight, gain, generator)
        nn.init.zeros_(self.bias)

    def reset_parameters(self) -> None:
        """Torch's own would draw from the global generator."""


class Convolution(nn.Conv2d):
    """Starts orthogonal, from a generator of its own. With a stride of 1 it keeps the picture's size."""

    def __init__(
        self, inputs: int, outputs: int, generator: torch.Generator, size: int = 3, stride: int = 1, gain: float = 1
    ) -> None:
        super().__init__(inputs, outputs, size, stride, padding=size // 2 if stride == 1 else 0)
        nn.init.orthogonal_(self.weight, gain, generator)
        nn.init.zeros_(self.bias)
        self.to(memory_format=torch.channels_last)

    def reset_parameters(self) -> None:
        """Torch's own would draw from the global generator."""


class Pixels(nn.Module):
    """From bytes to numbers between 0 and 1, in torch's order of axes. The memory keeps its order."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.to(_precision(images)).mul_(1 / 255).permute(0, 3, 1, 2)


class Flat(nn.Module):
    """Flattens pictures in the order in which they lie in memory, which takes no copy."""

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        return pictures.permute(0, 2, 3, 1).flatten(1)


class Residual(nn.Module):
    def __init__(self, channels: int, generator: torch.Generator) -> None:
        super().__init__()
        self.first = Convolution(channels, channels, generator)
        self.second = Convolution(channels, channels, generator)

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(pictures.relu()).relu_()).add_(pictures)


class OneHot(nn.Module):
    """An input for each value that each entry of the observation can take."""

    offsets: torch.Tensor

    def __init__(self, space: Box) -> None:
        super().__init__()
        low, high = (bound.ravel().astype(np.int64) for bound in (space.low, space.high))
        ends = (high - low + 1).cumsum()
        self.width = int(ends[-1])
        self.register_buffer("offsets", torch.tensor(ends - 1 - high), persistent=False)

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        places = codes.reshape(len(codes), -1) + self.offsets
        return codes.new_zeros(len(codes), self.width, dtype=_precision(codes)).scatter_(1, places, 1.0)


class CodeLayer(nn.Module):
    """A dense layer with an input for each value of each entry but its lowest, for which the bias stands.

    The lowest is often the commonest, as "unseen" is in MiniGrid, so few inputs are on and a CPU skips the rest.
    """

    def __init__(self, space: Box, outputs: int, generator: torch.Generator) -> None:
        super().__init__()
        self.one_hot, self.lows = OneHot(space), space.low.ravel().astype(np.int64)
        self.starts = np.append(0, np.cumsum(space.high.ravel().astype(np.int64) - self.lows))
        self.kept = np.delete(np.arange(self.one_hot.width), self.one_hot.offsets.numpy() + self.lows)
        self.weight = nn.Parameter(torch.randn(len(self.kept), outputs, generator=generator) / len(self.lows) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        if codes.is_cpu:
            return row_sums(self.weight, codes.reshape(len(codes), -1), self.lows, self.starts).add_(self.bias)
        return self.densely(codes)

    def densely(self, codes: torch.Tensor) -> torch.Tensor:
        return torch.addmm(self.bias, self.one_hot(codes)[:, self.kept], self.weight)


class Scaled(nn.Module):
    """Divides bytes by 255, and leaves other numbers as they are."""

    def __init__(self, space: Box) -> None:
        super().__init__()
        self.scale = 255 if space.dtype == np.uint8 else 1

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return observations.reshape(len(observations), -1).float() / self.scale


def _precision(inputs: torch.Tensor) -> torch.dtype:
    """The type that the next layer computes in. Starting in it saves a pass over the inputs."""
    device = inputs.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32


def _perceptron(space: Box, generator: torch.Generator, width: int = 64) -> tuple[nn.Module, int]:
    if space.dtype.kind in "iu" and np.all(space.high.astype(float) - space.low < MOST_CODES):
        first = [CodeLayer(space, width, generator)]
    else:
        first = [Scaled(space), Dense(math.prod(space.shape), width, generator)]
    return nn.Sequential(*first, nn.ReLU(inplace=True), Dense(width, width, generator), nn.ReLU(inplace=True)), width


def _strided(channels: int, generator: torch.Generator) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for outputs, size, stride in ((16, 4, 4), (32, 4, 2), (32, 3, 2)):
        layers += [Convolution(channels, outputs, generator, size, stride, RELU_GAIN), nn.ReLU(inplace=True)]
        channels = outputs
    return layers


def _impala(channels: int, generator: torch.Generator) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for outputs in (16, 32, 32):
        layers += [Convolution(channels, outputs, generator), nn.MaxPool2d(3, stride=2, padding=1)]
        layers += [Residual(outputs, generator), Residual(outputs, generator)]
        channels = outputs
    return [*layers, nn.ReLU()]


def _picture_encoder(
    layers: list[nn.Module], space: Box, generator: torch.Generator, width: int = 256
) -> tuple[nn.Module, int]:
    trunk = nn.Sequential(Pixels(), *layers, Flat())
    with torch.no_grad():
        inputs = trunk(torch.zeros(1, *space.shape, dtype=torch.uint8)).shape[1]
    return trunk.extend([Dense(inputs, width, generator), nn.ReLU(inplace=True)]), width
