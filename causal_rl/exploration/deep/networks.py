"""Q-networks with random priors (Osband, Aslanides and Cassirer): a trained network plus a fixed random one."""

import copy
import math
from typing import TypeAlias

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from causal_rl.errors import NotConverged, QueryError
from causal_rl.exploration.deep.interface import Interface
from causal_rl.exploration.deep.settings import Settings
from causal_rl.exploration.deep.stack import Stack
from causal_rl.exploration.encoders import SMALLEST_PICTURE, Dense, EncoderName, OneHot, make_encoder

Encoder: TypeAlias = nn.Module | EncoderName | None
STEADYING = "Lower `learning_rate`, or check the encoder."
CHUNK = 1024
"""The most rows that go through a network at once, and the most that calibrate it."""
SHARED_WIDTH = 64
"""More inputs than this go through one linear layer of this width, which the members share."""
INPUT_LENGTH = 4.0
"""The most for the inputs' typical length, since the step that Adam takes in a layer's outputs grows with it."""


class Standardised(nn.Module):
    """Centres features and evens their ranges. A standard deviation would blow up a feature that is seldom on."""

    centre: Tensor
    gain: Tensor

    def __init__(self, width: int, length: float) -> None:
        super().__init__()
        self.length = length
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("gain", torch.ones(width))

    def fit(self, features: Tensor) -> None:
        """Afterwards the root mean square length of these rows is ``length``."""
        features = features.reshape(len(features), -1).float()
        ranges = features.amax(0) - features.amin(0)
        self.centre.copy_(features.mean(0))
        self.gain.copy_(1 / torch.where(ranges > 0, ranges, 1))
        if (typical := self(features).square().sum(1).mean().sqrt()) > 0:
            self.gain *= self.length / typical

    def forward(self, features: Tensor) -> Tensor:
        return (features.reshape(len(features), -1) - self.centre).mul_(self.gain)


class Network(nn.Module):
    """An encoder, and a stack of heads that read it. The members come first, and the targeting head is last."""

    def __init__(self, encoder: nn.Module, sizes: list[int], heads: int, device: torch.device) -> None:
        super().__init__()
        self.encoder, self.stack = copy.deepcopy(encoder).to(device).eval(), Stack(heads, sizes, device)

    def forward(self, observations: Tensor) -> Tensor:
        """``[head, row, action]``."""
        return self.stack.forward(self.encoder(observations))


class Networks(nn.Module):
    """``online`` is trained and acts. ``target`` trails it, and so does ``average``, which results read.

    ``prior`` is added to each.
    """

    def __init__(
        self, interface: Interface, settings: Settings, encoder: Encoder, seed: int, device: torch.device
    ) -> None:
        super().__init__()
        self.heads, self.device = settings.members + 1, device
        self.encoder_name = "own" if isinstance(encoder, nn.Module) else encoder
        generator = torch.Generator().manual_seed(seed)
        self.inputs, trained = _encoder(interface, encoder, generator)
        self.inputs.to(device)
        width = self._width(interface, trained)
        sizes = [width, *settings.widths, len(interface.actions)]
        self.online = Network(trained, sizes, self.heads, device)
        self.prior = Network(nn.Sequential(trained, Standardised(width, width**0.5)), sizes, self.heads, device)
        self.online.stack.draw(generator, gain=1, bias_sd=0.1)
        self.online.stack.layers[-1][0].mul_(0.1)
        self.online.stack.layers[-1][1].zero_()
        self.prior.stack.draw(generator, gain=2**0.5, bias_sd=0.5)
        self.target, self.average = copy.deepcopy(self.online), copy.deepcopy(self.online)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    @torch.no_grad()
    def calibrate(self, observations: np.ndarray, prior_scale: float) -> None:
        """Standardise the inputs on these, and scale the priors to disagree on them by ``prior_scale``."""
        inputs = self.tensor(observations)
        for layer in self.inputs:
            if isinstance(layer, Standardised):
                layer.fit(inputs)
            inputs = layer(inputs)
        frozen, standardised = self.prior.encoder
        standardised.fit(frozen(inputs))
        spread = self.prior(inputs).var(0).mean().sqrt()
        for part in self.prior.stack.layers[-1]:
            part.mul_(prior_scale / spread)
            part[-1] = 0

    def rescale(self, factor: float) -> None:
        """Multiply the members' outputs. The targeting head's are in bonuses, which have no unit."""
        for network in (self.online, self.target, self.average, self.prior):
            for part in network.stack.layers[-1]:
                part[:-1] *= factor

    def priors(self, observations: np.ndarray) -> np.ndarray:
        return self._through(self.prior, observations)

    def learned(self, observations: np.ndarray) -> np.ndarray:
        return self._through(self.online, observations)

    def averaged(self, observations: np.ndarray) -> np.ndarray:
        return self._through(self.average, observations)

    @torch.no_grad()
    def _through(self, network: Network, observations: np.ndarray) -> np.ndarray:
        """``[row, head, action]``."""
        chunks = (
            self.tensor(observations[first : first + CHUNK].copy()) for first in range(0, len(observations), CHUNK)
        )
        values = np.concatenate([network(self.inputs(chunk)).cpu().numpy() for chunk in chunks], axis=1)
        if not np.isfinite(values).all():
            raise NotConverged(f"The networks' values are not finite. {STEADYING}")
        return values.swapaxes(0, 1)

    @torch.no_grad()
    def _width(self, interface: Interface, encoder: nn.Module) -> int:
        batch = self.tensor(np.zeros((2, *interface.shape), interface.dtype))
        wanted = (
            f"The encoder must turn a {batch.dtype} batch, {['rows', *interface.shape]}, into float32 [rows, width]"
        )
        try:
            features = copy.deepcopy(encoder).to(self.device).eval()(self.inputs(batch))
        except RuntimeError as error:
            raise QueryError(f"{wanted}. It failed with: {error}") from error
        if not isinstance(features, Tensor) or features.shape[:-1] != (2,) or features.dtype != torch.float32:
            gave = f"{features.dtype} {list(features.shape)}" if isinstance(features, Tensor) else type(features)
            raise QueryError(f"{wanted}. For 2 rows it gave {gave}.")
        return features.shape[1]


def _encoder(interface: Interface, encoder: Encoder, generator: torch.Generator) -> tuple[nn.Sequential, nn.Module]:
    """The fixed layers that prepare observations, and the trained ones that follow."""
    if isinstance(encoder, nn.Module):
        if any(map(nn.parameter.is_lazy, [*encoder.parameters(), *encoder.buffers()])):
            raise QueryError("The encoder has lazy layers, with no weights yet. Call it once on a batch first.")
        return nn.Sequential(), encoder
    space, width = _space(interface), math.prod(interface.shape)
    picture = interface.dtype == "uint8" and len(space.shape) == 3 and sorted(space.shape)[1] >= SMALLEST_PICTURE
    if encoder is not None or (picture and not interface.cells):
        seed = int(torch.randint(2**62, (), generator=generator))
        return nn.Sequential(), make_encoder(encoder or "small", space, seed)[0]
    inputs = nn.Sequential()
    if interface.cells:
        inputs.append(OneHot(space))
        width = inputs[0].width
    inputs.append(Standardised(width, min(width**0.5, INPUT_LENGTH)))
    return inputs, Dense(width, SHARED_WIDTH, generator, gain=4) if width > SHARED_WIDTH else nn.Identity()


def _space(interface: Interface) -> Box:
    if interface.cells:
        from minigrid.core.constants import COLOR_TO_IDX, DIR_TO_VEC, OBJECT_TO_IDX

        codes = [len(OBJECT_TO_IDX), len(COLOR_TO_IDX), len(DIR_TO_VEC)]  # The agent's cell has its direction as state.
        return Box(0, np.broadcast_to(codes, interface.shape) - 1, dtype=np.uint8)
    low, high = (0, 255) if interface.dtype == "uint8" else (-np.inf, np.inf)
    return Box(low, high, interface.shape, np.dtype(interface.dtype).type)
