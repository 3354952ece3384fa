"""Trains the mask-conditioned network, and says what the demonstrations alone show about each group of features."""

import copy
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from gymnasium.spaces import Space

from causal_rl.errors import QueryError, suggestion
from causal_rl.imitation.actors import Actions, Actor
from causal_rl.imitation.demonstrations import Demonstrations
from causal_rl.imitation.echoes import echoes
from causal_rl.imitation.network import MaskedNetwork
from causal_rl.progress import progress

Method = Literal["posterior", "de_haan"]

BLOCK, MOST_HELD_OUT = 10, 2000
SELECTING_STEPS, FITTING_STEPS, FINAL_STEPS = 300, 600, 500
KEPT, ECHO_KEPT = 0.7, 0.15
SHRINKAGE, OVERFIT = 0.25, 0.4


@dataclass(frozen=True)
class Schedule:
    """``shrinkage`` pulls each feature's first-layer weights to zero together, the weaker the harder."""

    steps: int
    batch: int = 256
    rate: float = 0.01
    decays: bool = True
    shrinkage: float = 0.0


DE_HAAN = Schedule(10_000, 64, 0.001, decays=False)


@dataclass(frozen=True, eq=False)
class Clone:
    """A trained network. It has no use for groups outside ``in_play``, and has not seen the rows ``held_out``."""

    network: MaskedNetwork
    inputs: torch.Tensor
    targets: torch.Tensor
    held_out: np.ndarray
    in_play: np.ndarray
    echoes: np.ndarray

    def usefulness(self, masks: np.ndarray) -> np.ndarray:
        """How much adding each group in play to these masks helps to predict the expert, in standard errors.

        Neighbouring rows are alike, so the errors come from blocks of them. The held-out rows are too few to show a
        cause that matters only now and then, so the training rows count as well, less an allowance for overfitting.
        """
        masks, counts = np.unique(masks, axis=0, return_counts=True)
        places, pairs = np.flatnonzero(self.in_play), []
        for place in places:
            for value in (True, False):
                pairs.append(np.where(np.arange(masks.shape[1]) == place, value, masks))
        distinct, which = np.unique(np.concatenate(pairs), axis=0, return_inverse=True)
        found: list[np.ndarray] = []
        trained = np.setdiff1d(np.arange(len(self.inputs)), self.held_out)
        for rows in (self.held_out, trained[np.arange(len(trained)) // BLOCK % -(-len(trained) // MOST_HELD_OUT) == 0]):
            scores = np.maximum(self.network.scores(self.inputs[rows], self.targets[rows], distinct), -4)
            scores = scores[which.ravel()].reshape(len(places), 2, len(masks), -1)
            gains = np.einsum("gmr,m->gr", scores[:, 0] - scores[:, 1], counts / counts.sum())
            blocks = np.add.reduceat(gains, np.arange(0, len(rows), BLOCK // 2), axis=1)
            found.append(blocks.mean(axis=1) / (blocks.std(axis=1) + 0.05) * (blocks.shape[1] - 1) ** 0.5)
        return np.maximum(found[0], found[1] - OVERFIT)

    def refined(self, inclusion: np.ndarray, seed: int) -> Actor:
        """The policy of the likeliest mask, after more training on every row.

        Masks are drawn by ``inclusion`` meanwhile, so that it does not come to lean on a feature that is in doubt.
        """
        network, sharpened = copy.deepcopy(self.network), np.clip(1.2 * inclusion - 0.1, 0, 1)
        _train(network, self.inputs, self.targets, np.arange(len(self.inputs)), sharpened, Schedule(FINAL_STEPS), seed)
        return network.actor(inclusion > 0.5)


def clone(demonstrations: Demonstrations, action_space: Space, *, seed: int = 0, method: Method = "posterior") -> Clone:
    """Behavioural cloning under a fresh random mask for each sample.

    Ours standardises the features, and first finds the groups that help under some masks, which keeps hundreds of
    idle ones from hiding a weak cause. De Haan's takes the features as they come, and keeps them all.
    """
    ours = method == "posterior"
    network, inputs, targets = _untrained(demonstrations, action_space, ours, (64, 64) if ours else (50, 50, 50), seed)
    rows, in_play = np.arange(len(inputs)), np.ones(network.groups, bool)
    if not ours:
        _train(network, inputs, targets, rows, 0.5 * in_play, DE_HAAN, seed)
        return Clone(network, inputs, targets, rows[:0], in_play, ~in_play)
    if len(rows) < 10 * BLOCK:
        raise QueryError(
            f"There are {len(rows)} demonstrated steps, too few to test features on. Record {10 * BLOCK} or more."
        )
    echoing = echoes(demonstrations)
    chances = np.where(echoing, ECHO_KEPT, KEPT)
    held = rows // BLOCK % max(4, len(rows) // MOST_HELD_OUT) == 1
    _train(
        network,
        inputs,
        targets,
        rows[~held],
        chances,
        Schedule(SELECTING_STEPS, shrinkage=SHRINKAGE, decays=False),
        seed,
    )
    strengths = network.weights[0].detach()[: len(network.owners)].norm(dim=1).numpy()
    strengths = np.array([strengths[network.owners.numpy() == group].max() for group in range(network.groups)])
    in_play = (strengths > 0.05 * strengths.max()) | (strengths >= np.sort(strengths)[-min(6, network.groups)])
    _train(network, inputs, targets, rows[~held], chances * in_play, Schedule(FITTING_STEPS), seed + 1)
    return Clone(network, inputs, targets, rows[held], in_play, echoing)


def plain_clone(
    demonstrations: Demonstrations,
    action_space: Space,
    features: Collection[str],
    *,
    seed: int = 0,
    standardise: bool = True,
) -> Actor:
    """Ordinary behavioural cloning on the named groups. The policy is called with all of the features."""
    for name in set(features) - set(demonstrations.groups):
        raise QueryError(f"`{name}` is not a feature. {suggestion(name, demonstrations.groups)}")
    network, inputs, targets = _untrained(demonstrations, action_space, standardise, (64, 64), seed)
    mask = np.array([name in features for name in demonstrations.groups])
    schedule = Schedule(SELECTING_STEPS + FITTING_STEPS + FINAL_STEPS)
    _train(network, inputs, targets, np.arange(len(inputs)), mask, schedule, seed)
    return network.actor(mask)


def _untrained(
    demonstrations: Demonstrations, action_space: Space, standardise: bool, widths: tuple[int, ...], seed: int
) -> tuple[MaskedNetwork, torch.Tensor, torch.Tensor]:
    table, shown = demonstrations.observations, demonstrations.check_actions(action_space)
    actions = Actions.of(action_space, shown)
    owner = {feature: group for group, members in enumerate(demonstrations.groups.values()) for feature in members}
    spread = np.where(np.ptp(table, axis=0) > 0, table.std(axis=0), 1.0)
    centre, scale = (table.mean(axis=0), spread) if standardise else (0 * spread, 0 * spread + 1)
    network = MaskedNetwork(
        actions, centre, scale, np.array([owner[name] for name in demonstrations.features]), widths, seed
    )
    return network, network.inputs(table), torch.tensor(actions.encode(shown))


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
def _train(
    network: MaskedNetwork,
    inputs: torch.Tensor,
    targets: torch.Tensor,
    rows: np.ndarray,
    chances: np.ndarray,
    schedule: Schedule,
    seed: int,
) -> None:
    """Each sample's mask keeps each group with its chance."""
    generator, usable = torch.Generator().manual_seed(seed), torch.tensor(rows)
    kept = torch.tensor(chances, dtype=torch.float32)
    optimiser = torch.optim.Adam(network.parameters(), schedule.rate, fused=True)
    with progress("Cloning", schedule.steps) as advance:
        for step in range(schedule.steps):
            rate = optimiser.param_groups[0]["lr"] = schedule.rate * (1 - schedule.decays * step / schedule.steps)
            batch = usable[torch.randint(len(usable), (schedule.batch,), generator=generator)]
            masks = (torch.rand(schedule.batch, network.groups, generator=generator) < kept).float()
            optimiser.zero_grad()
            network.log_likelihood(inputs[batch], masks, targets[batch]).mean().neg().backward()
            optimiser.step()
            if schedule.shrinkage:
                first = network.weights[0].data[: len(network.owners)]
                norms = first.norm(dim=1, keepdim=True).clamp_min(1e-12)
                pull = rate * schedule.shrinkage * first.shape[1] ** 0.5 * (1 - norms / norms.max())
                first *= (1 - pull / norms).clamp_min(0)
            advance(1)
