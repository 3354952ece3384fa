"""Puts a `LevelSampler` in charge of a Gymnasium vector environment."""

from copy import deepcopy
from itertools import compress
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from causal_rl.errors import ModelError, QueryError
from causal_rl.exploration.levels.sampler import LevelSampler


class LevelReplay(VectorWrapper):
    """Starts each episode on a level from ``sampler``, by passing it to ``reset`` as the seed.

    A copy starts afresh in the step that ends its episode, so that no step is a false transition, and the true last
    observation is in ``info["final_obs"]``. ``info["level"]`` holds the level in which each step was taken, and
    ``levels`` those that are being played now. Scores come from the trainer, which passes them to the sampler.
    """

    def __init__(self, env: VectorEnv, sampler: LevelSampler) -> None:
        require_manual_reset(env)
        super().__init__(env)
        self.sampler = sampler
        self.levels = np.zeros(self.num_envs, np.int64)
        self.metadata = env.metadata | {"autoreset_mode": AutoresetMode.SAME_STEP}

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """``seed`` has no effect: the levels are the seeds, and the sampler has a seed of its own."""
        options = dict(options or {})
        observations, info = self._start(options.pop("reset_mask", np.ones(self.num_envs, bool)), options)
        return observations, info | {"level": self.levels}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        ended, played = terminated | truncated, self.levels
        if ended.any():
            final = {"final_obs": self._picked(observations, ended), "final_info": info}
            terminated, truncated = terminated.copy(), truncated.copy()
            observations, fresh = self._start(ended, {})
            info = _merged(info, fresh, ended) | final | {"_final_obs": ended, "_final_info": ended}
        return observations, rewards, terminated, truncated, info | {"level": played}

    def _start(self, chosen: np.ndarray, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        self.levels = self.levels.copy()
        self.levels[chosen] = self.sampler.sample_many(int(np.count_nonzero(chosen)))
        return start_levels(self.env, self.levels, chosen, options)

    def _picked(self, observations: Any, chosen: np.ndarray) -> np.ndarray:
        """Copies, since the environment may write its next observations over these."""
        if isinstance(observations, np.ndarray):
            copies = observations[chosen]
        else:
            copies = deepcopy(list(compress(iterate(self.observation_space, observations), chosen)))
        picked = np.empty(self.num_envs, object)
        picked[chosen] = np.fromiter(copies, object)
        return picked


def require_manual_reset(env: VectorEnv) -> None:
    """Refuse an environment that would pick its own levels."""
    if not isinstance(env, VectorEnv):
        raise QueryError(f"Levels are played in a Gymnasium vector environment, not a {type(env).__name__}.")
    # Gymnasium's own keep the mode as an attribute, and may share their metadata with one another.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    if isinstance(env, LevelReplay) or mode != AutoresetMode.DISABLED:
        raise QueryError(
            "The vector environment resets itself, so it would pick its own levels. "
            'Make it with autoreset_mode="Disabled", and pass it without a LevelReplay around it.'
        )


def start_levels(
    env: VectorEnv, levels: np.ndarray, chosen: np.ndarray, options: dict[str, Any] | None = None
) -> tuple[Any, dict[str, Any]]:
    """Reset the ``chosen`` copies to their ``levels``. An environment that reports its level is held to it."""
    options = options if chosen.all() else (options or {}) | {"reset_mask": chosen}
    observations, info = env.reset(seed=levels.tolist(), options=options or None)
    if "level_seed" in info and (ignored := chosen & (info["level_seed"] != levels)).any():
        raise ModelError(
            f"The environment was asked for level {levels[ignored][0]} and started {info['level_seed'][ignored][0]}. "
            "It must take its level from the seed passed to `reset`."
        )
    return observations, info


def _merged(info: dict[str, Any], fresh: dict[str, Any], chosen: np.ndarray) -> dict[str, Any]:
    """``info``, with what the ``chosen`` copies reported as they were reset."""
    merged = info | fresh
    for key in info.keys() & fresh.keys():
        if isinstance(info[key], dict):
            merged[key] = _merged(info[key], fresh[key], chosen)
        else:
            merged[key] = info[key].copy()
            merged[key][chosen] = fresh[key][chosen]
    return merged
