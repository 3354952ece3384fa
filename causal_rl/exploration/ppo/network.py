"""A policy and an ensemble of value heads, on one encoder."""

from contextlib import nullcontext

import numpy as np
import torch
from torch import nn

from causal_rl.exploration.encoders import Dense

POLICY_GAIN = 0.01
"""Small, so that the first policy is nearly uniform."""


class ActorCritic(nn.Module):
    def __init__(
        self, encoder: nn.Module, features: int, actions: int, heads: int, bfloat16: bool, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.encoder, self.bfloat16 = encoder, bfloat16
        self.policy = Dense(features, actions, generator, POLICY_GAIN)
        self.values = Dense(features, heads, generator, gain=1)

    @property
    def device(self) -> torch.device:
        return self.policy.weight.device

    def forward(self, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Log probabilities as ``[row, action]``, and values as ``[row, head]``."""
        with torch.autocast(self.device.type, torch.bfloat16) if self.bfloat16 else nullcontext():
            features = self.encoder(observations).float()
        # With rows last, a CPU takes many at a time. Along a few actions, the softmax is twenty times slower.
        weight, bias = (
            torch.cat([self.policy.weight, self.values.weight]),
            torch.cat([self.policy.bias, self.values.bias]),
        )
        outputs = torch.addmm(bias[:, None], weight, features.T)
        logits, values = outputs.split_with_sizes([self.policy.out_features, self.values.out_features])
        return logits.log_softmax(dim=0).T, values.T

    @torch.inference_mode()
    def predict(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`forward`, from arrays to arrays."""
        log_probabilities, values = self(torch.as_tensor(observations, device=self.device))
        return log_probabilities.cpu().numpy(), values.cpu().numpy()


def draw_actions(log_probabilities: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """One for each row, by inverting its cumulative probabilities."""
    cumulative = np.exp(log_probabilities.T).cumsum(axis=0)
    return (cumulative[:-1] <= random.random(len(log_probabilities)) * cumulative[-1]).sum(axis=0)
