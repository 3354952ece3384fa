"""Behavioural cloning under a fresh random mask for each sample."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from causal_rl.imitation.network import MaskedNetwork
from causal_rl.progress import progress

SHORTEST_BLOCK, LONGEST_BLOCK, BLOCKS_PER_FOLD = 8, 40, 12
MOST_HELD_OUT = 600
STEPS_AT_ONCE = 50


@dataclass(frozen=True)
class Schedule:
    """``batch`` is for each member. ``shrinkage`` pulls each feature's weights to zero, the weaker the harder."""

    steps: int
    batch: int = 96
    rate: float = 0.015
    decays: bool = True
    shrinkage: float = 0.0


@dataclass(frozen=True, eq=False)
class Examples:
    """Observations, and actions as `Actions.encode` gives them. Each of ``folds`` members has rows kept from it."""

    observations: np.ndarray
    targets: np.ndarray
    folds: int = 0

    @property
    def block(self) -> int:
        return int(np.clip(len(self.targets) // (self.folds * BLOCKS_PER_FOLD), SHORTEST_BLOCK, LONGEST_BLOCK))

    @cached_property
    def held_out(self) -> np.ndarray:
        """``[member, row]``, in blocks, since a row between two that were trained on is hardly new."""
        block = self.block
        rounds = np.arange(len(self.targets) - len(self.targets) % (block * self.folds)).reshape(-1, self.folds, block)
        chosen = np.linspace(0, len(rounds) - 1, min(len(rounds), MOST_HELD_OUT // block)).astype(int)
        return rounds[chosen].transpose(1, 0, 2).reshape(self.folds, -1)

    def trained_on(self, members: int) -> np.ndarray:
        rows = np.arange(len(self.targets))
        return np.array([np.delete(rows, held) for held in self.held_out] if self.folds else [rows] * members)


@contextmanager
def one_thread() -> Iterator[None]:
    """The networks are too small to gain from more, and the result then does not depend on the machine's cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@one_thread()
@torch.enable_grad()
def train(
    network: MaskedNetwork, examples: Examples, chances: np.ndarray, schedule: Schedule, generator: np.random.Generator
) -> None:
    """Each sample's mask keeps each group with its chance."""
    optimiser = torch.optim.Adam(network.parameters(), schedule.rate, fused=True)
    with progress("Cloning", schedule.steps) as advance:
        for step, (inputs, masks, targets) in enumerate(_batches(network, examples, chances, schedule, generator)):
            rate = optimiser.param_groups[0]["lr"] = schedule.rate * (1 - schedule.decays * step / schedule.steps)
            optimiser.zero_grad()
            network.log_likelihood(network(inputs, masks), targets).mean().neg().backward()
            optimiser.step()
            if schedule.shrinkage:
                _shrink(network.feature_weights, rate * schedule.shrinkage)
            advance(1)


def _batches(
    network: MaskedNetwork, examples: Examples, chances: np.ndarray, schedule: Schedule, generator: np.random.Generator
) -> Iterator[tuple[torch.Tensor, ...]]:
    usable, members = examples.trained_on(network.members), np.arange(network.members)[:, None]
    inputs, targets = network.layout.inputs(examples.observations), torch.tensor(examples.targets)
    for done in range(0, schedule.steps, STEPS_AT_ONCE):
        shape = min(STEPS_AT_ONCE, schedule.steps - done), network.members, schedule.batch
        rows = torch.from_numpy(usable[members, generator.integers(usable.shape[1], size=shape)])
        masks = torch.from_numpy(generator.random((*shape, len(chances)), np.float32) < chances).float()
        yield from zip(inputs[rows], masks, targets[rows], strict=True)


def _shrink(weights: torch.Tensor, pull: float) -> None:
    norms = weights.norm(dim=2, keepdim=True).clamp_min(1e-12)
    weakness = 1 - norms / norms.amax(dim=1, keepdim=True)
    weights *= (1 - pull * weights.shape[2] ** 0.5 * weakness / norms).clamp_min(0)
