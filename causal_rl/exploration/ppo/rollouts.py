"""Plays the levels that the sampler picks, and records what happens."""

import os
from dataclasses import dataclass

import numpy as np

from causal_rl.errors import FileError, QueryError
from causal_rl.exploration.levels.wrapper import LevelReplay, start_levels
from causal_rl.exploration.ppo.network import ActorCritic, draw_actions


@dataclass(frozen=True)
class Rollout:
    """Arrays are ``[step, copy]``. Observations keep their type, so images are bytes.

    ``values`` is the mean of the value heads and ``disagreements`` their standard deviation. ``returns`` lists the
    undiscounted returns of the episodes that ended.
    """

    observations: np.ndarray
    actions: np.ndarray
    log_probabilities: np.ndarray
    values: np.ndarray
    next_values: np.ndarray
    disagreements: np.ndarray
    rewards: np.ndarray
    ended: np.ndarray
    levels: np.ndarray
    returns: np.ndarray


class Player:
    """Carries episodes on from one rollout to the next."""

    def __init__(self, envs: LevelReplay, steps: int) -> None:
        self.envs = envs
        self.observations: np.ndarray = envs.reset()[0]
        _require_memory(steps * self.observations.nbytes)
        self._seen = np.empty((steps, *self.observations.shape), self.observations.dtype)
        self._earned, self._ages = np.zeros(envs.num_envs), np.zeros(envs.num_envs, np.int64)
        self._past_actions = np.zeros((0, envs.num_envs), np.int64)

    def play(self, network: ActorCritic, random: np.random.Generator) -> Rollout:
        """The rollout's observations are written over by the next one's."""
        copies, records, returns, last_seen = np.arange(self.envs.num_envs), [], [], []
        for step in range(len(self._seen)):
            self._seen[step] = self.observations
            log_probabilities, values = network.predict(self._seen[step])
            actions = draw_actions(log_probabilities, random)
            self.observations, rewards, terminated, truncated, info = self.envs.step(actions)
            ended, timed_out = terminated | truncated, truncated & ~terminated
            if timed_out.any():
                last_seen.extend(info["final_obs"][timed_out])
            self._earned, self._ages = self._earned + rewards, (self._ages + 1) * ~ended
            returns.append(self._earned[ended])
            self._earned[ended] = 0
            chosen = log_probabilities[copies, actions]
            records.append((actions, chosen, values.T, rewards.copy(), ended, timed_out, info["level"]))
        actions, chosen, values, rewards, ended, timed_out, levels = map(np.array, zip(*records, strict=True))
        past = np.concatenate([self._past_actions, actions])
        self._past_actions = past[len(past) - self._ages.max() :]
        means = np.concatenate([values, [network.predict(self.observations)[1].T]]).mean(axis=1)
        next_values = np.where(ended, 0.0, means[1:])
        if last_seen:
            batches = (
                np.stack(last_seen[first : first + len(copies)]) for first in range(0, len(last_seen), len(copies))
            )
            next_values[timed_out] = np.concatenate([network.predict(batch)[1].mean(axis=1) for batch in batches])
        return Rollout(
            observations=self._seen,
            actions=actions,
            log_probabilities=chosen,
            values=means[:-1],
            next_values=next_values,
            disagreements=values.std(axis=1),
            rewards=rewards,
            ended=ended,
            levels=levels,
            returns=np.concatenate(returns),
        )

    def state(self) -> dict[str, np.ndarray]:
        """An environment cannot be saved, but an episode's level and actions say where it has got to."""
        state = {"levels": self.envs.levels, "ages": self._ages, "actions": self._past_actions}
        return state | {"earned": self._earned, "observations": self.observations}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        """Replay the episodes that were in progress. Until a copy's episode is due to start, it marks time."""
        env, levels, ages, past = self.envs.env, state["levels"], state["ages"], state["actions"]
        observations, _ = start_levels(env, levels, np.ones(len(levels), bool))
        for step, actions in enumerate(past, 1):
            observations, _, terminated, truncated, _ = env.step(actions)
            if (starting := terminated | truncated | (ages == len(past) - step)).any():
                observations, _ = start_levels(env, levels, starting)
        if not np.array_equal(observations, state["observations"]):
            raise FileError(
                "Replaying the checkpoint's episodes gave other observations than it holds. Resume with the same "
                "environment, in the same version, and have it draw all its randomness from the level's seed."
            )
        self.envs.levels, self.observations = levels, observations
        self._earned, self._ages, self._past_actions = state["earned"], ages, past


def _require_memory(size: int) -> None:
    known = "SC_PHYS_PAGES" in getattr(os, "sysconf_names", ())
    if known and size > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise QueryError(
            f"A rollout's observations would take {size / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB. "
            "Use fewer copies, or fewer rollout_steps."
        )
