"""Level replay inside Stable-Baselines3: a wrapper asks for each level, and a callback scores each rollout.

SB3's PPO has one value head, so there is no disagreement to report, and the strategy is Prioritized Level Replay.
"""

import gymnasium
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from causal_rl.envs.minigrid_levels import stock_minigrid
from causal_rl.exploration.levels import LevelSampler

STEPS = 1024  # Enough to show the parts working. Learning takes some hundreds of thousands.


class SampledLevels(gymnasium.Wrapper):
    def __init__(self, env, sampler):
        super().__init__(env)
        self.sampler = sampler

    def reset(self, *, seed=None, options=None):
        self.level = self.sampler.sample()
        return self.env.reset(seed=self.level, options=options)

    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, info | {"level": self.level}


class ScoreLevels(BaseCallback):
    def __init__(self, sampler):
        super().__init__()
        self.sampler = sampler

    def _on_rollout_start(self):
        self.levels, self.ended = [], []

    def _on_step(self):
        self.levels.append([info["level"] for info in self.locals["infos"]])
        self.ended.append(self.locals["dones"])
        return True

    def _on_rollout_end(self):
        self.sampler.update_rollout(self.levels, self.model.rollout_buffer.advantages, self.ended)


def make():
    return SampledLevels(gymnasium.wrappers.FlattenObservation(stock_minigrid("MiniGrid-MultiRoom-N2-S4-v0")), sampler)


sampler = LevelSampler(range(10), "plr", held_out=range(10, 110), seed=0)
# The copies must share one sampler, so they stay in this process. Under SubprocVecEnv each would have its own.
envs = DummyVecEnv([make] * 8)
PPO("MlpPolicy", envs, n_steps=64, batch_size=256, n_epochs=3).learn(STEPS, ScoreLevels(sampler))

chances = sampler.probabilities()
print(sampler)
print(f"Level {sampler.levels[np.argmax(chances)]} is the likeliest to come next, at {chances.max():.0%}.")
