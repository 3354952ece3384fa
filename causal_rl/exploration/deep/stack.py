"""Many perceptrons of one shape as one network: a batched product for each layer, and one vector of weights."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

Layers = list[tuple[Tensor, Tensor]]
Trace = list[tuple[Tensor, tuple]]
_through_norm = torch.ops.aten.native_layer_norm_backward.default
_through_relu = torch.ops.aten.threshold_backward.default


class Stack(nn.Module):
    """``members`` ReLU networks that read the same inputs.

    At these sizes most of an update's cost is in its calls. So the gradient is written out, with no autograd, and all
    the weights are views of one vector, which the optimiser and the target network each move in one call.
    """

    weights: Tensor

    def __init__(self, members: int, sizes: Sequence[int], device: torch.device) -> None:
        super().__init__()
        self.members = members
        self._shapes = [(members, rows, width) for inputs, width in itertools.pairwise(sizes) for rows in (inputs, 1)]
        self.register_buffer("weights", torch.zeros(sum(map(math.prod, self._shapes)), device=device))
        self.layers = self.layers_of(self.weights)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle would turn the views into copies, so they are left out and made again."""
        return super().__getstate__() | {"layers": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.layers = self.layers_of(self.weights)

    def layers_of(self, vector: Tensor) -> Layers:
        """Each layer's matrix and bias, as views of ``vector``."""
        parts = vector.split(list(map(math.prod, self._shapes)))
        views = [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]
        return list(zip(views[::2], views[1::2], strict=True))

    def draw(self, generator: torch.Generator, gain: float, bias_sd: float) -> None:
        """Normal weights of variance gain² / inputs. They are drawn on the CPU, to be the same on any device."""
        for matrix, bias in self.layers:
            matrix.copy_(torch.randn(matrix.shape, generator=generator) * gain / matrix.shape[1] ** 0.5)
            bias.copy_(torch.randn(bias.shape, generator=generator) * bias_sd)

    def forward(self, inputs: Tensor, trace: Trace | None = None) -> Tensor:
        """From ``[row, feature]`` to ``[member, row, output]``. A ``trace`` is filled with what `backward` needs."""
        hidden, normalising = inputs.expand(self.members, -1, -1), ()
        for depth, (matrix, bias) in enumerate(self.layers):
            if depth:
                normal, *moments = torch.native_layer_norm(hidden, hidden.shape[2:], None, None, 1e-5)
                hidden, normalising = normal.relu_(), (hidden, hidden.shape[2:], *moments)
            if trace is not None:
                trace.append((hidden, normalising))
            hidden = torch.baddbmm(bias, hidden, matrix)
        return hidden

    def backward(self, trace: Trace, slope: Tensor, into: Layers) -> Tensor:
        """Write the gradient ``into`` these layers, given the loss's ``slope`` at the outputs.

        Returns the slope at the first layer's outputs, for `slope_at_inputs`.
        """
        for (read, normalising), (matrix, _), gradient in reversed(list(zip(trace, self.layers, into, strict=True))):
            torch.bmm(read.mT, slope, out=gradient[0])
            torch.sum(slope, 1, keepdim=True, out=gradient[1])
            if normalising:
                slope = _through_relu(torch.bmm(slope, matrix.mT), read, 0)
                slope = _through_norm(slope, *normalising, None, None, (True, False, False))[0]
        return slope

    def slope_at_inputs(self, slope: Tensor) -> Tensor:
        return torch.bmm(slope, self.layers[0][0].mT).sum(0)
