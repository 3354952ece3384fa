"""What the demonstrations alone show: which groups of features help to predict the expert at all."""

import numpy as np
import torch

from causal_rl.imitation.network import MaskedNetwork
from causal_rl.imitation.training import Examples

WORST_SCORE = -4.0
"""No one row may count against a mask by more than this log likelihood."""

LEAST_GAIN, LEAST_SPREAD = 0.002, 0.004
"""In nats. Beside a nearly perfect clone, smaller gains than these are only training noise."""


def usefulness(network: MaskedNetwork, examples: Examples, masks: np.ndarray) -> np.ndarray:
    """How much each group, added to these masks, raises the held-out likelihood. It is in standard errors.

    It must do better than its absence, and than its own values out of order: the network has had more practice at some
    masks than at others.
    """
    layout, rows = network.layout, examples.held_out
    inputs, targets = layout.inputs(examples.observations[rows]), torch.tensor(examples.targets[rows])
    shuffled, found = inputs.flatten(0, 1).roll(rows.size * 3 // 8, 0).view_as(inputs), []

    def scores(inputs: torch.Tensor, masks: np.ndarray) -> np.ndarray:
        return network.scores(inputs, targets, masks).clip(WORST_SCORE).mean(axis=0).ravel()

    for group, own in enumerate(np.eye(layout.groups, dtype=bool)):
        kept, scrambled = scores(inputs, masks | own), shuffled.where(torch.tensor(layout.owners == group), inputs)
        rivals = scores(inputs, masks & ~own), scores(scrambled, masks | own)
        found.append(
            min(_in_standard_errors((kept - rival - LEAST_GAIN).reshape(-1, examples.block)) for rival in rivals)
        )
    return np.array(found)


def _in_standard_errors(gains: np.ndarray) -> float:
    """Neighbouring rows are alike, so the error comes from ``[block, row]``."""
    means = gains.mean(axis=1)
    return means.mean() / (means.std() + LEAST_SPREAD) * (len(means) - 1) ** 0.5


def strengths(network: MaskedNetwork) -> np.ndarray:
    """The size of each group's first-layer weights in the middling member, as a share of the largest."""
    norms = network.feature_weights.norm(dim=2)
    shares = (norms / norms.amax(dim=1, keepdim=True)).quantile(0.5, dim=0).numpy()
    return network.layout.by_group(shares)
