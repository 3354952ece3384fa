"""Scores a policy on a list of levels."""

import numpy as np
from gymnasium.vector import VectorEnv

from causal_rl.exploration.levels.wrapper import require_manual_reset, start_levels
from causal_rl.exploration.ppo.network import ActorCritic, draw_actions
from causal_rl.progress import progress


def level_returns(network: ActorCritic, envs: VectorEnv, levels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The undiscounted return of one episode on each level. All are played out, so short ones are not favoured."""
    require_manual_reset(envs)
    returns = np.zeros(len(levels))
    playing, actions = np.zeros((2, envs.num_envs), np.int64)
    ended, started = np.ones(envs.num_envs, bool), 0
    with progress("evaluating", len(levels)) as advance:
        while len(levels):
            if ended.any():
                # A copy with no level left to play marks time on the last one, and is not counted.
                playing[ended] = started + np.arange(ended.sum())
                started += int(ended.sum())
                observations, _ = start_levels(envs, levels.take(playing, mode="clip"), ended)
            if not (counted := playing < len(levels)).any():
                break
            actions[counted] = draw_actions(network.predict(observations[counted])[0], random)
            observations, rewards, terminated, truncated, _ = envs.step(actions)
            returns[playing[counted]] += rewards[counted]
            ended = terminated | truncated
            advance(int((ended & counted).sum()))
    return returns
