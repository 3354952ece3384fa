"""One network for every mask: it reads the features that a mask keeps, and the mask itself."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from causal_rl.imitation.actors import Actions, Actor

ERROR_SD = 0.5
"""In standard deviations of the action. A learned spread would let the network give up on the hard states."""

ROWS_AT_ONCE = 2048


@dataclass(frozen=True, eq=False)
class Layout:
    """The features that a network reads: their ``places`` in an observation, their units, and each one's group."""

    places: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    owners: np.ndarray

    @property
    def groups(self) -> int:
        return int(self.owners.max()) + 1

    def standard(self, observations: np.ndarray) -> np.ndarray:
        return (observations[..., self.places] - self.centre) / self.scale

    def inputs(self, observations: np.ndarray) -> torch.Tensor:
        return torch.tensor(self.standard(observations), dtype=torch.float32)

    def by_group(self, values: np.ndarray) -> np.ndarray:
        """The largest of each group's values, which have an entry for each feature. NaN counts only if all are."""
        order = np.argsort(self.owners, kind="stable")
        return np.fmax.reduceat(values[..., order], np.searchsorted(self.owners[order], range(self.groups)), axis=-1)

    def scaled_to(self, observations: np.ndarray) -> "Layout":
        """In units that give these observations mean 0 and variance 1."""
        table = observations[:, self.places]
        return replace(self, centre=table.mean(axis=0), scale=np.where(np.ptp(table, axis=0) > 0, table.std(axis=0), 1))

    def only(self, mask: np.ndarray) -> "Layout":
        """The groups that ``mask`` keeps, numbered afresh."""
        kept = mask[self.owners]
        return Layout(self.places[kept], self.centre[kept], self.scale[kept], (mask.cumsum() - 1)[self.owners[kept]])


class MaskedNetwork(nn.Module):
    """Several perceptrons, stacked so that they train as one. Tensors are ``[member, row, ...]``.

    A mask has an entry for each group of features, and 1 keeps it.
    """

    def __init__(self, actions: Actions, layout: Layout, widths: Sequence[int], members: int, seed: int) -> None:
        super().__init__()
        self.actions, self.layout, self.members = actions, layout, members
        self._owners = None if np.array_equal(layout.owners, range(len(layout.owners))) else torch.tensor(layout.owners)
        sizes = list(itertools.pairwise([len(layout.owners) + layout.groups, *widths, actions.outputs]))
        generator = torch.Generator().manual_seed(seed)

        def drawn(rows: int, inputs: int, outputs: int) -> nn.Parameter:
            return nn.Parameter((2 * torch.rand(members, rows, outputs, generator=generator) - 1) / inputs**0.5)

        self.layers = [(drawn(inputs, inputs, outputs), drawn(1, inputs, outputs)) for inputs, outputs in sizes]
        self._all = nn.ParameterList(itertools.chain(*self.layers))

    @property
    def feature_weights(self) -> torch.Tensor:
        """A view of the first layer's weights on the features, without those on the mask."""
        return self.layers[0][0].data[:, : len(self.layout.owners)]

    def forward(self, inputs: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
        hidden = torch.cat([inputs * (masks if self._owners is None else masks[..., self._owners]), masks], dim=-1)
        for weight, bias in self.layers[:-1]:
            hidden = torch.baddbmm(bias, hidden, weight).relu_()
        return torch.baddbmm(self.layers[-1][1], hidden, self.layers[-1][0])

    def log_likelihood(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Of each row's action, which `Actions.encode` has prepared. Real actions have Gaussian errors."""
        if not self.actions.counts:
            return ((targets - outputs) / ERROR_SD).square().sum(dim=-1) / -2
        # Torch's softmax is several times slower along a short last dimension than along another.
        parts = zip(outputs.mT.split(self.actions.counts, dim=1), targets.unbind(dim=-1), strict=True)
        return sum(logits.log_softmax(dim=1).gather(1, target[:, None])[:, 0] for logits, target in parts)

    @torch.no_grad()
    def scores(self, inputs: torch.Tensor, targets: torch.Tensor, masks: np.ndarray) -> np.ndarray:
        """The log likelihood that each member gives its own rows under each of ``masks``: ``[mask, member, row]``."""
        parts, rows = [], inputs.shape[1]
        for chunk in torch.tensor(masks, dtype=torch.float32).split(max(1, ROWS_AT_ONCE // (self.members * rows))):
            spread = chunk.repeat_interleave(rows, 0).expand(self.members, -1, -1)
            scores = self.log_likelihood(
                self(inputs.repeat(1, len(chunk), 1), spread), targets.repeat(1, len(chunk), 1)
            )
            parts.append(scores.view(self.members, len(chunk), rows))
        return torch.cat(parts, dim=1).transpose(0, 1).numpy()

    @torch.no_grad()
    def spread(self, observations: np.ndarray, mask: np.ndarray) -> float:
        """The members' mean variance on these rows: in a choice's probability, or in a real action's own units."""
        inputs = self.layout.inputs(observations).expand(self.members, -1, -1)
        outputs = self(inputs, torch.tensor(mask, dtype=torch.float32).expand(*inputs.shape[:2], -1))
        if self.actions.counts:
            outputs = torch.cat([part.softmax(dim=-1) for part in outputs.split(self.actions.counts, dim=-1)], dim=-1)
        return outputs.var(dim=0, correction=0).mean().item()

    def actor(self, mask: np.ndarray) -> Actor:
        """The network under one mask, with the mask and the scaling folded into its first layer."""
        weights, biases = ([item.detach().double().numpy() for item in part] for part in zip(*self.layers, strict=True))
        layout, kept = self.layout, np.flatnonzero(mask[self.layout.owners])
        first = weights[0][:, kept] / layout.scale[kept, None]
        biases[0] = biases[0] + (mask @ weights[0][:, len(layout.owners) :] - layout.centre[kept] @ first)[:, None]
        return Actor(self.actions, layout.places[kept], (first, *weights[1:]), tuple(biases))
