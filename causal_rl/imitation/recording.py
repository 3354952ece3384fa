"""Demonstrations from an expert that can be run."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from causal_rl.bridges.features import environment_features, is_discrete, observation_features
from causal_rl.errors import QueryError
from causal_rl.exploration.loop import NO_LIMIT, Episode, Parts, Schedule, play
from causal_rl.imitation.columns import Origin
from causal_rl.imitation.demonstrations import NO_REGIONS, Demonstrations
from causal_rl.imitation.regions import Regions, frame_bytes, frames_of, is_image_space, region_map, require_size
from causal_rl.scm.domains import as_count


def record(
    env: gymnasium.Env,
    expert: Callable[[Any], Any],
    *,
    transitions: int | None = None,
    episodes: int | None = None,
    seed: int = 0,
    start: Callable[[np.random.Generator], dict[str, Any] | None] | None = None,
    regions: Regions | None = None,
) -> Demonstrations:
    """Run ``expert`` for so many ``transitions`` or ``episodes``, whichever comes first.

    ``start(rng)`` gives the options of each ``reset``. A `Box` of two or three dimensions is recorded as images, and
    ``regions`` cuts them up as in `Demonstrations`.
    """
    if transitions is None and episodes is None:
        raise QueryError("record does not know when to stop. Give it transitions= or episodes=.")
    most_rows = NO_LIMIT if transitions is None else as_count(transitions, "transitions", 1)
    most_episodes = NO_LIMIT if episodes is None else as_count(episodes, "episodes", 1)
    seed = as_count(seed, "seed", 0)
    names, copy = _observer(env, regions, most_rows if episodes is None else 1)
    action_vector = observation_features(env.action_space)[1]
    rng = np.random.default_rng(seed).spawn(1)[0]  # Gymnasium gives the environment the stream of the seed itself.
    observations: list[np.ndarray] = []
    actions, lengths = [], list[int]()

    def execute(observation: Any, elapsed: int) -> Any:
        observations.append(copy(observation, len(observations)))
        actions.append(action_vector(action := expert(observation)))
        return action

    while len(lengths) < most_episodes and len(observations) < most_rows:
        first = env.reset(seed=None if lengths else seed, options=start(rng) if start else None)[0]
        lengths.append(play(env, Parts(execute), Schedule(), Episode(first), most_rows - len(observations)).steps)
    taken = np.array(actions, np.int64 if is_discrete(env.action_space) else np.float64)
    return Demonstrations(observations, taken, np.repeat(np.arange(len(lengths)), lengths), names, regions=regions)


def _observer(
    env: gymnasium.Env, regions: Regions | None, least_rows: int
) -> tuple[tuple[str, ...] | None, Callable[[Any, int], np.ndarray]]:
    """The features' names, and a function that copies a row's observation. What cannot be stored is refused early."""
    space, origin = env.observation_space, Origin(subject="the environment's observations")
    if not is_image_space(space):
        names, flatten = environment_features(env)
        if regions is not None:
            raise Origin().error(NO_REGIONS)
        return names, lambda observation, row: flatten(observation)
    blank = np.zeros(space.shape or (), space.dtype)
    region_map(frames_of([blank], origin).shape[1:], regions, origin)
    require_size(least_rows, blank.shape, origin)

    def copy(observation: Any, row: int) -> np.ndarray:
        require_size(row + 1, blank.shape, origin)
        return frame_bytes(observation, blank.shape, origin, row)

    return None, copy
