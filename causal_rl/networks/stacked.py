"""Many small perceptrons that train as one network, each on inputs of its own."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn


class StackedMLP(nn.Module):
    """A SiLU perceptron for each of ``folds`` and each count in ``inputs``. Every parameter is ``[fold, member, ...]``.

    The members of a fold start from the same weights, so that they differ by their inputs alone.
    """

    def __init__(self, inputs: Sequence[int], sizes: Sequence[int], folds: int, seed: int) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        fan_in = torch.tensor(inputs, dtype=torch.float32).clamp_min(1)[:, None, None]

        def drawn(rows: int, columns: int, fan_in: int | Tensor) -> nn.Parameter:
            uniform = 2 * torch.rand(columns, folds, 1, rows, generator=generator, dtype=torch.float32) - 1
            return nn.Parameter(uniform.permute(1, 2, 3, 0).repeat(1, len(inputs), 1, 1).contiguous() / fan_in**0.5)

        self.biases = nn.ParameterList(map(drawn, sizes, itertools.repeat(1), [1, *sizes[:-1]]))
        later = [drawn(outputs, width, width) for width, outputs in itertools.pairwise(sizes)]
        self.weights = nn.ParameterList([drawn(sizes[0], max(1, *inputs), fan_in), *later])
        self.layers = list(zip(self.weights, self.biases, strict=True))

    def forward(self, inputs: Tensor) -> Tensor:
        """From ``[fold, row, member, input]``, padded with zeros, to ``[fold, member, output, row]``.

        The rows come last because torch is slow along a short last dimension.
        """
        hidden = inputs.permute(0, 2, 1, 3).flatten(0, 1).mT
        for depth, (weight, bias) in enumerate(self.layers):
            hidden = nn.functional.silu(hidden) if depth else hidden
            hidden = torch.baddbmm(bias.flatten(0, 1), weight.flatten(0, 1), hidden)
        return hidden.unflatten(0, (len(inputs), -1))

    def member(self, place: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """One member's weights ``[fold, input, output]`` and biases ``[fold, 1, output]``."""
        weights, biases = (
            [item.detach()[:, place].mT.double().numpy() for item in part] for part in (self.weights, self.biases)
        )
        return weights, biases
