"""Level replay, for any trainer."""

from causal_rl.exploration.levels.sampler import LevelSampler
from causal_rl.exploration.levels.wrapper import LevelReplay

__all__ = ["LevelReplay", "LevelSampler"]
