"""The baseline of de Haan, Jayaraman and Levine: one network for every mask, and a linear model of return on masks."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from causal_rl.imitation.actors import Actor, Perceptron
from causal_rl.imitation.encoding import Examples
from causal_rl.imitation.trials import RolloutRunner, Trial
from causal_rl.progress import progress

WIDTHS, STEPS, BATCH, RATE, STEPS_AT_ONCE = (50, 50, 50), 10_000, 64, 0.001, 50
RIDGE, DRAWS, COMPARED_MASKS = 1.0, 256, 8

TEMPERATURE, STANDARD_TEMPERATURE = 10.0, 0.1
"""As published, which suits the returns of MountainCar, and in standard deviations of the returns, for any task."""


class MaskedNetwork(nn.Module):
    """A ReLU perceptron on the features that a mask keeps, and on the mask itself."""

    def __init__(self, examples: Examples, standardise: bool, seed: int) -> None:
        super().__init__()
        table = examples.observations
        self.actions, self.owners, self.groups = examples.actions, examples.encoder.owners, examples.groups
        self.standardise = standardise
        self.centre = table.mean(axis=0) * standardise
        self.scale = np.where(standardise & (np.ptp(table, axis=0) > 0), table.std(axis=0), 1)
        sizes = itertools.pairwise([len(self.owners) + self.groups, *WIDTHS, self.actions.outputs])
        generator = torch.Generator().manual_seed(seed)

        def drawn(rows: int, inputs: int, outputs: int) -> nn.Parameter:
            uniform = torch.rand(1, rows, outputs, generator=generator, dtype=torch.float32)
            return nn.Parameter((2 * uniform - 1) / inputs**0.5)

        self.layers = [(drawn(inputs, inputs, outputs), drawn(1, inputs, outputs)) for inputs, outputs in sizes]
        self._all = nn.ParameterList(itertools.chain(*self.layers))

    def forward(self, inputs: Tensor, masks: Tensor) -> Tensor:
        hidden = torch.cat([inputs * masks[..., self.owners], masks], dim=-1)
        for weight, bias in self.layers[:-1]:
            hidden = torch.baddbmm(bias, hidden, weight).relu_()
        return torch.baddbmm(self.layers[-1][1], hidden, self.layers[-1][0])

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if not self.actions.counts:
            return (targets - outputs).square().sum(dim=-1).mean()
        chances = torch.cat([part.log_softmax(dim=1) for part in outputs.mT.split(self.actions.counts, dim=1)], dim=1)
        return (chances * targets.mT).sum(dim=1).mean().neg()

    def actor(self, mask: np.ndarray) -> Perceptron:
        """The network under one mask, with the mask and the scaling folded into its first layer."""
        weights, biases = ([item.detach().double().numpy() for item in part] for part in zip(*self.layers, strict=True))
        kept = np.flatnonzero(mask[self.owners])
        first = weights[0][:, kept] / self.scale[kept, None]
        biases[0] = biases[0] + (mask @ weights[0][:, len(self.owners) :] - self.centre[kept] @ first)[:, None]
        return Perceptron(self.actions, kept, (first, *weights[1:]), tuple(biases))


@torch.enable_grad()
def masked_network(examples: Examples, standardise: bool, seed: int) -> MaskedNetwork:
    """Trained as they publish it: each sample gets a mask of its own, which keeps each group half of the time."""
    network, generator = MaskedNetwork(examples, standardise, seed), np.random.default_rng([seed, 1])
    inputs = torch.tensor((examples.observations - network.centre) / network.scale, dtype=torch.float32)
    targets, optimiser = torch.tensor(examples.targets), torch.optim.Adam(network.parameters(), RATE, fused=True)
    with progress("Cloning", STEPS) as advance:
        for _ in range(STEPS // STEPS_AT_ONCE):
            rows = torch.from_numpy(generator.integers(len(examples), size=(STEPS_AT_ONCE, 1, BATCH)))
            masks = torch.from_numpy(generator.random((*rows.shape, examples.groups), np.float32) < 0.5).float()
            for batch, kept, wanted in zip(inputs[rows], masks, targets[rows], strict=True):
                optimiser.zero_grad()
                network.loss(network(batch, kept), wanted).backward()
                optimiser.step()
            advance(STEPS_AT_ONCE)
    return network


class LinearEnergy:
    """Their policy execution: masks are drawn from a sigmoid of their weights in a ridge regression of the return."""

    def __init__(self, network: MaskedNetwork, runner: RolloutRunner) -> None:
        self._network, self._runner, self._generator = network, runner, runner.generator
        self._masks: list[np.ndarray] = []
        self._returns: list[float] = []
        self.inclusion = np.full(network.groups, 0.5)

    def prepare(self) -> None:
        """There is nothing to do before the episodes."""

    def rivals(self) -> Sequence[Actor]:
        return list(map(self._network.actor, self._generator.random((COMPARED_MASKS, self._network.groups)) < 0.5))

    def episode(self) -> tuple[np.ndarray, Trial]:
        self._mask = self._generator.random(len(self.inclusion)) < self.inclusion
        return self._mask, self._runner.run(self._network.actor(self._mask), self._generator)

    def learn(self, trial: Trial) -> None:
        """Ridge regression with an intercept. A group is kept where its weight is positive."""
        self._masks.append(self._mask)
        self._returns.append(trial.total)
        masks, returns = (table - np.mean(table, axis=0) for table in (self._masks, self._returns))
        weights = np.linalg.solve(masks.T @ masks + RIDGE * np.eye(len(self._mask)), masks.T @ returns)
        temperature = STANDARD_TEMPERATURE * (returns.std() or 1) if self._network.standardise else TEMPERATURE
        self.inclusion = (1 + np.tanh(weights / temperature / 2)) / 2

    def conclude(self) -> tuple[Actor, np.ndarray, None]:
        return self._network.actor(self.inclusion > 0.5), self.inclusion > 0.5, None

    def draws(self) -> np.ndarray:
        return self._generator.random((DRAWS, len(self.inclusion))) < self.inclusion

    def remarks(self) -> list[str]:
        return []
