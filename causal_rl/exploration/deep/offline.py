"""Transitions to pretrain on: recording them, and checking those that users bring."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from causal_rl.engine.noise import as_seed
from causal_rl.errors import QueryError, listing
from causal_rl.exploration import loop
from causal_rl.exploration.deep.episodes import Episodes
from causal_rl.exploration.deep.interface import Interface, interface_of
from causal_rl.exploration.inputs import within
from causal_rl.exploration.observations import as_environment
from causal_rl.progress import progress
from causal_rl.scm.domains import as_count

COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminated")


def record_transitions(
    env: gymnasium.Env, policy: Callable[[Any], Any], *, steps: int, epsilon: float = 0.0, seed: int | None = 0
) -> dict[str, np.ndarray]:
    """Run ``policy``, with a share ``epsilon`` of random actions. Gives what ``offline=`` takes, and ``truncated``."""
    env = as_environment(env)
    interface, seed, epsilon = interface_of(env), as_seed(seed) % 2**64, within(epsilon, "epsilon", "[0, 1]")
    random, recorded = np.random.default_rng(seed), []
    episodes, over = Episodes(env, interface, seed, 0), loop.Episode(None, over=True)

    def execute(observation: np.ndarray, elapsed: int) -> int:
        if random.random() < epsilon:
            return int(random.integers(len(interface.actions)))
        return int(interface.numbers([policy(episodes.seen)])[0])

    def learn(step: loop.Transition) -> None:
        recorded.append(step._replace(action=interface.action(step.action)))
        advance(1)

    with progress("Recording", steps := as_count(steps, "steps", 1)) as advance:
        loop.run(episodes, loop.Parts(execute, learn=learn), loop.Schedule(), over, steps)
    return {name: np.array([step[place] for step in recorded]) for place, name in enumerate([*COLUMNS, "truncated"])}


def checked_columns(offline: Mapping[str, Any], interface: Interface) -> dict[str, np.ndarray]:
    """``offline`` as the columns of the replay buffer."""
    if missing := [name for name in COLUMNS if not isinstance(offline, Mapping) or name not in offline]:
        raise QueryError(f"`offline` is a dict with a row for each transition, and it lacks {listing(missing)}.")
    lengths = {name: len(offline[name]) if hasattr(offline[name], "__len__") else 0 for name in COLUMNS}
    if len(set(lengths.values())) > 1 or not (rows := lengths["actions"]):
        raise QueryError(f"The columns of `offline` need the same number of rows, at least 1. They have {lengths}.")
    rewards, terminated = np.ravel(offline["rewards"]), np.ravel(offline["terminated"])
    if rewards.dtype.kind not in "biuf" or len(rewards) != rows or not np.isfinite(rewards).all():
        raise QueryError("`offline` needs one finite reward for each row. Correct the others, or drop their rows.")
    if len(terminated) != rows or not np.isin(terminated, (0, 1)).all():
        raise QueryError("`terminated` needs True or False in each row. Give False where an episode only timed out.")
    observations, following = interface.read(offline["observations"]), interface.read(offline["next_observations"])
    if observations.shape != following.shape or observations.shape != (rows, *interface.shape):
        raise QueryError(f"`offline` needs an observation of shape {tuple(interface.shape)} in each row.")
    columns = {"observation": observations, "action": interface.numbers(offline["actions"]), "reward": rewards}
    return columns | {"next_observation": following, "terminated": terminated}
