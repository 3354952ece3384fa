"""From an environment with named features and a policy on some of them to a `Task`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from gymnasium.wrappers import TimeLimit

from causal_rl.envs.confounders import Shuffled
from causal_rl.imitation.demonstrations import vector_name
from causal_rl.imitation.recording import record
from causal_rl.studies.tasks import Task

STEPS = 3000
LEAST_EPISODES = 10


class Named(gymnasium.Wrapper, RecordConstructorArgs):
    """An environment whose features are called ``names``."""

    def __init__(self, env: gymnasium.Env, names: Sequence[str]) -> None:
        RecordConstructorArgs.__init__(self, names=names)
        super().__init__(env)
        self.feature_names = tuple(names)


@dataclass(frozen=True)
class Expert:
    """A policy that is shown only the features at ``places``, so that no other can be a cause."""

    policy: Callable[[np.ndarray], Any]
    places: list[int]

    def __call__(self, observation: np.ndarray) -> Any:
        return self.policy(np.asarray(observation)[self.places])


def expert_generator(seed: int) -> np.random.Generator:
    """A stream for a stochastic expert, apart from those that ``seed`` gives the environment and the shuffle."""
    return np.random.default_rng([seed, 1])


def assemble(
    env: gymnasium.Env,
    policy: Callable[[np.ndarray], Any],
    reads: Sequence[str],
    seed: int,
    *,
    steps: int = STEPS,
    demonstrated_in: gymnasium.Env | None = None,
    noise: Sequence[str] = (),
    twins: Sequence[str] = (),
) -> Task:
    """Shuffle the features of ``env``, and record ``policy``, which is given the features ``reads`` in that order.

    The recording is made in ``demonstrated_in``, if that differs from ``env``, and its episodes are cut short where
    there would be fewer than ten. Every group that is neither read nor ``noise`` is a confounder.
    """
    deployed = Shuffled(env, seed)
    expert = Expert(policy, [deployed.feature_names.index(name) for name in reads])
    recorded = TimeLimit(Shuffled(demonstrated_in or env, seed), max(steps // LEAST_EPISODES, 1))
    demonstrations = record(recorded, expert, transitions=steps, seed=seed)
    causes = tuple(dict.fromkeys(map(vector_name, reads)))
    return Task(
        deployed,
        demonstrations,
        expert,
        features=tuple(demonstrations.groups),
        causes=causes,
        needed=causes,
        confounders=tuple(group for group in demonstrations.groups if group not in {*causes, *noise}),
        noise=tuple(noise),
        twins=tuple(twins),
    )
