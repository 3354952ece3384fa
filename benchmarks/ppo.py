"""PPO against Stable-Baselines3's with the same encoder and settings, and the level sampler's share of training."""

import time
from dataclasses import replace
from functools import partial

import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from benchmarks.timing import best_of, report, seconds
from causal_rl.envs.minigrid_levels import MiniGridLevels, stock_minigrid_levels
from causal_rl.envs.procgen import ProcGenLevels
from causal_rl.exploration.encoders import make_encoder
from causal_rl.exploration.levels import LevelReplay, LevelSampler
from causal_rl.exploration.ppo import PPO, PUBLISHED
from causal_rl.studies.levels import CONFIG

LEVELS, MANY_LEVELS = 200, 100_000
ROOMS = "rooms-1-4"
PROCGEN = replace(PUBLISHED, rollout_steps=32, minibatches=1)
"""An eighth of the published rollout, with the published minibatch of 2,048."""


class AsVecEnv(VecEnv):
    """The very environment that we train on, in SB3's interface."""

    def __init__(self, envs):
        self.envs = LevelReplay(envs, LevelSampler(range(LEVELS), "uniform", seed=0))
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self):
        return self.envs.reset()[0]

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        observations, rewards, terminated, truncated, info = self.envs.step(self.actions)
        ended, infos = terminated | truncated, [{} for _ in rewards]
        for copy in np.flatnonzero(ended):
            infos[copy] = {"terminal_observation": info["final_obs"][copy], "TimeLimit.truncated": not terminated[copy]}
        return observations, rewards, ended, infos

    def get_attr(self, *_, **__):
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


class OurEncoder(BaseFeaturesExtractor):
    """SB3 gets our module, with its channels-last weights. It hands over floats, and images with channels first."""

    def __init__(self, their_space, name, space):
        encoder, features = make_encoder(name, space, seed=0)
        super().__init__(their_space, features)
        self.encoder, self.transposed = encoder, their_space.shape != space.shape

    def forward(self, observations):
        return self.encoder(observations.permute(0, 2, 3, 1) if self.transposed else observations.long())


def ours(envs, settings, encoder, sampler=None):
    """Each call takes one rollout and its update, with five value heads and target-then-execute."""
    ppo = PPO(envs, sampler or LevelSampler(range(LEVELS), seed=0), settings, encoder=encoder, seed=0)
    return lambda: ppo.train(ppo.steps + 1)


def theirs(envs, settings, encoder):
    size = settings.rollout_steps * envs.num_envs
    policy = {
        "features_extractor_class": OurEncoder,
        "features_extractor_kwargs": {"name": encoder, "space": envs.single_observation_space},
        "net_arch": [],
        "normalize_images": False,
        "ortho_init": False,
        "optimizer_kwargs": {"eps": settings.adam_epsilon},
    }
    model = sb3.PPO(
        "MlpPolicy",
        VecNormalize(AsVecEnv(envs), norm_obs=False, gamma=settings.discount),
        learning_rate=settings.learning_rate,
        n_steps=settings.rollout_steps,
        batch_size=size // settings.minibatches,
        n_epochs=settings.epochs,
        gamma=settings.discount,
        gae_lambda=settings.gae_lambda,
        clip_range=settings.clip,
        ent_coef=settings.entropy_weight,
        vf_coef=settings.value_weight,
        max_grad_norm=settings.gradient_norm,
        policy_kwargs=policy,
        device="cpu",
    )
    return partial(model.learn, size, reset_num_timesteps=False)


def compare(work, steps, mine, peer, target, note):
    report(
        f"PPO step, {work}",
        "Stable-Baselines3",
        mine / steps,
        peer / steps,
        target,
        f"{steps / mine:,.0f} steps/s; {note}",
    )


def on_minigrid():
    families = (MiniGridLevels, stock_minigrid_levels)
    works = [side(family(ROOMS, CONFIG.copies), CONFIG.ppo, "small") for side in (ours, theirs) for family in families]
    compiled, stock, their_compiled, their_stock = best_of(*works, repeats=8)
    steps = CONFIG.ppo.rollout_steps * CONFIG.copies
    compare("MiniGrid", steps, compiled, their_stock, 2, "our compiled environment against their stock MiniGrid")
    compare("MiniGrid", steps, stock, their_stock, 2, "both on stock MiniGrid")
    compare("MiniGrid", steps, compiled, their_compiled, 2, "both on our compiled environment")


def on_procgen():
    sides = (ours, PROCGEN), (ours, replace(PROCGEN, bfloat16=True)), (theirs, PROCGEN)
    single, half, peer = best_of(
        *(side(ProcGenLevels("bigfish"), settings, "impala") for side, settings in sides), repeats=1
    )
    steps = PROCGEN.rollout_steps * 64
    compare("ProcGen", steps, single, peer, 1.5, "IMPALA, both in float32 on the same envpool pools")
    compare("ProcGen", steps, half, peer, None, "ours with bfloat16")


class TimedSampler(LevelSampler):
    spent = 0.0

    def sample_many(self, count):
        return self.timed(super().sample_many, count)

    def update_rollout(self, *rollout):
        return self.timed(super().update_rollout, *rollout)

    def timed(self, work, *arguments):
        started = time.perf_counter()
        result = work(*arguments)
        self.spent += time.perf_counter() - started
        return result


class FewLayouts(MiniGridLevels):
    """Levels share layouts, so that no time spent laying them out hides the sampler's."""

    def _start(self, copy, level):
        super()._start(copy, level % LEVELS)
        return level


def sampler_share(updates=100):
    """In our fastest training, once every level has a score and the agent has learned to end episodes quickly."""
    sampler, random = TimedSampler(range(MANY_LEVELS), seed=0), np.random.default_rng(0)
    levels = np.array([sampler.sample_many(MANY_LEVELS)])
    sampler.update_rollout(levels, random.random(levels.shape), np.ones(levels.shape), random.random(levels.shape))
    update = ours(FewLayouts(ROOMS, CONFIG.copies), CONFIG.ppo, "small", sampler)
    for _ in range(updates):
        update()
    sampler.spent = 0
    total = sum(seconds(update) for _ in range(updates))
    note = f"{sampler.spent / total:.2%} of the training; under 2% is 50×"
    report(
        f"LevelSampler at {MANY_LEVELS:,} levels, per update",
        "The update",
        sampler.spent / updates,
        total / updates,
        50,
        note,
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    on_minigrid()
    sampler_share()
    on_procgen()
