"""PPO's loss, and the gradient steps on one rollout."""

import math
from typing import NamedTuple

import numpy as np
import torch

from causal_rl.errors import NotConverged
from causal_rl.exploration.ppo.network import ActorCritic
from causal_rl.exploration.ppo.optimiser import ClippedAdam
from causal_rl.exploration.ppo.rollouts import Rollout
from causal_rl.exploration.ppo.settings import Settings

CHUNK_BYTES = 400_000
"""A CPU takes a minibatch in chunks with this many bytes of observations, so that its activations stay in the cache."""
LEAST_CHUNK = 64
TERMS = ("policy_loss", "value_loss", "entropy")


class Batch(NamedTuple):
    """``weights`` is ``[row, head]``: how much each value head learns from each row."""

    observations: torch.Tensor
    actions: torch.Tensor
    log_probabilities: torch.Tensor
    advantages: torch.Tensor
    returns: torch.Tensor
    weights: torch.Tensor


def loss_terms(log_probabilities: torch.Tensor, values: torch.Tensor, batch: Batch, clip: float) -> torch.Tensor:
    """Summed over rows: −min(ratio × A, clipped ratio × A), the heads' mean squared error, and the entropy."""
    ratio = (log_probabilities.T.gather(0, batch.actions[None]).squeeze(0) - batch.log_probabilities).exp()
    surrogate = torch.minimum(ratio * batch.advantages, ratio.clamp(1 - clip, 1 + clip) * batch.advantages)
    misses = values - batch.returns[:, None]
    error = misses * misses * batch.weights
    entropy = -(log_probabilities.exp() * log_probabilities).sum()
    return torch.stack([-surrogate.sum(), error.sum() / values.shape[1], entropy])


def as_batch(
    rollout: Rollout, advantages: np.ndarray, heads: int, random: np.random.Generator, device: torch.device
) -> Batch:
    """Advantages are standardised over the rollout. Each head gets its own Bayesian bootstrap of the rows."""
    shape = (*advantages.shape, heads)
    weights = random.standard_exponential(shape, np.float32) if heads > 1 else np.ones(shape)
    standard = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    numbers = (rollout.log_probabilities, standard, advantages + rollout.values, weights)
    arrays = (rollout.observations, rollout.actions, *(array.astype(np.float32) for array in numbers))
    return Batch(*(torch.as_tensor(array, device=device).flatten(0, 1) for array in arrays))


def improve(
    network: ActorCritic,
    optimiser: ClippedAdam,
    batch: Batch,
    settings: Settings,
    random: np.random.Generator,
) -> dict[str, float]:
    """Take every epoch's steps, and return the mean of each term. No step is taken on a loss that is not finite."""
    device, size = network.device, len(batch.actions)
    chunk = max(LEAST_CHUNK, CHUNK_BYTES // batch.observations[0].nbytes) if device.type == "cpu" else size
    weights = torch.tensor([1, settings.value_weight, -settings.entropy_weight], device=device)
    totals = torch.zeros(len(TERMS), device=device)
    for _ in range(settings.epochs):
        for rows in torch.as_tensor(random.permutation(size), device=device).tensor_split(settings.minibatches):
            for some in rows.split(chunk):
                part = Batch(*(column.index_select(0, some) for column in batch))
                log_probabilities, values = network(part.observations)
                terms = loss_terms(log_probabilities, values, part, settings.clip) / len(rows)
                (weights @ terms).backward()
                totals += terms.detach()
            if not math.isfinite(totals.sum()):
                network.zero_grad()
                raise NotConverged("The loss is not finite.")
            optimiser.step()
    return dict(zip(TERMS, (totals / (settings.epochs * settings.minibatches)).tolist(), strict=True))
