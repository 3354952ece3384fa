"""Proximal policy optimisation over a family of levels, with an ensemble of value heads. Start at `learner`."""

from causal_rl.exploration.ppo.learner import PPO
from causal_rl.exploration.ppo.settings import PUBLISHED, Settings

__all__ = ["PPO", "PUBLISHED", "Settings"]
