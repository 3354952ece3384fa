"""Demonstrations from an expert that can be run."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from causal_rl.bridges.features import environment_features, is_discrete, observation_features
from causal_rl.errors import QueryError
from causal_rl.exploration.loop import NO_LIMIT, Episode, Parts, Schedule, play
from causal_rl.imitation.demonstrations import Demonstrations
from causal_rl.scm.domains import as_count


def record(
    env: gymnasium.Env,
    expert: Callable[[Any], Any],
    *,
    transitions: int | None = None,
    episodes: int | None = None,
    seed: int = 0,
    start: Callable[[np.random.Generator], dict[str, Any] | None] | None = None,
) -> Demonstrations:
    """Run ``expert`` for so many ``transitions`` or ``episodes``, whichever comes first.

    ``start(rng)`` gives the options of each ``reset``.
    """
    if transitions is None and episodes is None:
        raise QueryError("record does not know when to stop. Give it transitions= or episodes=.")
    most_rows = NO_LIMIT if transitions is None else as_count(transitions, "transitions", 1)
    most_episodes = NO_LIMIT if episodes is None else as_count(episodes, "episodes", 1)
    seed = as_count(seed, "seed", 0)
    (names, flatten), action_vector = environment_features(env), observation_features(env.action_space)[1]
    rng = np.random.default_rng(seed).spawn(1)[0]  # Gymnasium gives the environment the stream of the seed itself.
    observations: list[np.ndarray] = []
    actions, lengths = [], list[int]()

    def execute(observation: Any, elapsed: int) -> Any:
        observations.append(flatten(observation))
        actions.append(action_vector(action := expert(observation)))
        return action

    while len(lengths) < most_episodes and len(observations) < most_rows:
        first = env.reset(seed=None if lengths else seed, options=start(rng) if start else None)[0]
        lengths.append(play(env, Parts(execute), Schedule(), Episode(first), most_rows - len(observations)).steps)
    taken = np.array(actions, np.int64 if is_discrete(env.action_space) else np.float64)
    return Demonstrations(observations, taken, np.repeat(np.arange(len(lengths)), lengths), names)
