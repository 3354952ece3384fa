"""One network for every mask: it reads the features that a mask keeps, and the mask itself."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from causal_rl.imitation.actors import Actions, Actor

ERROR_SD = 0.5
"""In standard deviations of the action. A learned spread would let the network give up on the hard states."""


class MaskedNetwork(nn.Module):
    """A mask has an entry for each group of features, and 1 keeps it. ``owners`` gives each feature's group."""

    centre: torch.Tensor
    scale: torch.Tensor
    owners: torch.Tensor

    def __init__(
        self,
        actions: Actions,
        centre: np.ndarray,
        scale: np.ndarray,
        owners: np.ndarray,
        widths: Sequence[int],
        seed: int,
    ) -> None:
        super().__init__()
        self.actions, self.groups = actions, int(owners.max()) + 1
        for name, array in (("centre", centre), ("scale", scale), ("owners", owners)):
            self.register_buffer(name, torch.tensor(array))
        sizes, generator = [len(owners) + self.groups, *widths, actions.outputs], torch.Generator().manual_seed(seed)

        def drawn(shape: tuple[int, ...], inputs: int) -> nn.Parameter:
            return nn.Parameter((2 * torch.rand(shape, generator=generator) - 1) / inputs**0.5)

        self.weights = nn.ParameterList(drawn(shape, shape[0]) for shape in itertools.pairwise(sizes))
        self.biases = nn.ParameterList(drawn((outputs,), inputs) for inputs, outputs in itertools.pairwise(sizes))

    def inputs(self, observations: np.ndarray) -> torch.Tensor:
        return ((torch.tensor(observations) - self.centre) / self.scale).float()

    def forward(self, inputs: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
        hidden = torch.cat([inputs * masks[:, self.owners], masks], dim=1)
        *layers, last = zip(self.biases, self.weights, strict=True)
        for bias, weight in layers:
            hidden = torch.addmm(bias, hidden, weight).relu()
        return torch.addmm(last[0], hidden, last[1])

    def log_likelihood(self, inputs: torch.Tensor, masks: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Of each row's action, which `Actions.encode` has prepared. Real actions have Gaussian errors."""
        outputs = self(inputs, masks)
        if self.actions.counts:
            parts = zip(outputs.split(self.actions.counts, dim=1), targets.T, strict=True)
            return -sum(nn.functional.cross_entropy(logits, target, reduction="none") for logits, target in parts)
        return -((targets - outputs) / ERROR_SD).square().sum(dim=1) / 2

    @torch.no_grad()
    def scores(self, inputs: torch.Tensor, targets: torch.Tensor, masks: np.ndarray) -> np.ndarray:
        """The log likelihood of every row under each of ``masks``, as ``[mask, row]``."""
        parts = []
        for chunk in torch.tensor(masks, dtype=torch.float32).split(max(1, 8192 // len(inputs))):
            repeated = (
                inputs.repeat(len(chunk), 1),
                chunk.repeat_interleave(len(inputs), 0),
                targets.repeat(len(chunk), 1),
            )
            parts.append(self.log_likelihood(*repeated).view(len(chunk), -1))
        return torch.cat(parts).numpy()

    def actor(self, mask: np.ndarray) -> Actor:
        """The network under one mask, with the mask and the scaling folded into its first layer."""
        weights, biases = ([item.detach().double().numpy() for item in part] for part in (self.weights, self.biases))
        features = len(self.owners)
        kept = np.flatnonzero(mask[self.owners.numpy()])
        first = weights[0][kept] / self.scale.numpy()[kept, None]
        biases[0] = biases[0] + mask @ weights[0][features:] - self.centre.numpy()[kept] @ first
        return Actor(self.actions, kept, (first, *weights[1:]), tuple(biases))
