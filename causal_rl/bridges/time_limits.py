"""When a Gymnasium environment cuts its episodes."""

import gymnasium

from causal_rl.bridges.environment import CausalEnv


def own_time_limit(env: gymnasium.Env) -> int | None:
    """The tightest limit that the environment declares, in a wrapper or as a model's."""
    limits = [env.unwrapped.time_limit] if isinstance(env.unwrapped, CausalEnv) else []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(filter(None, limits), default=None)
