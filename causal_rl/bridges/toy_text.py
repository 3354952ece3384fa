"""A model from a Gymnasium environment: a MiniGrid one, or one that publishes its table as the toy-text ones do."""

import importlib
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.spaces import Discrete
from scipy import sparse

from causal_rl.bridges.arrays import as_laws, start_law
from causal_rl.bridges.time_limits import own_time_limit
from causal_rl.errors import ModelError
from causal_rl.scm.distributions import Listed
from causal_rl.scm.model import CausalMDP

_HARMLESS = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RenderCollection,
    wrappers.HumanRendering,
    wrappers.RecordVideo,
)


def from_gymnasium(
    env: gymnasium.Env | str, *, discount: float = 1.0, seed: int = 0, timed_reward: bool = False
) -> CausalMDP:
    """A model of ``env``, or of the environment with that id. The environment's time limit is kept.

    A toy-text model has the variables ``state`` and ``action``, and ``outcome`` picks an entry of ``env.P``. A MiniGrid
    model has the layout that ``seed`` gives. Success pays 1, or with ``timed_reward`` what MiniGrid pays.
    """
    if isinstance(env, str) and env.startswith(("MiniGrid-", "BabyAI-")):
        importlib.import_module("minigrid")  # Importing it registers its ids.
    try:
        env = gymnasium.make(env) if isinstance(env, str) else env
    except gymnasium.error.Error as error:
        raise ModelError(f"Gymnasium cannot make `{env}`. {error}") from None
    if any(kind.__name__ == "MiniGridEnv" for kind in type(getattr(env, "unwrapped", env)).__mro__):
        from causal_rl.bridges.minigrid_model import MiniGridModel

        _require_harmless_wrappers(env, gymnasium.ObservationWrapper)
        return MiniGridModel(env.unwrapped, seed, discount, own_time_limit(env), timed_reward)
    if timed_reward:
        raise ModelError("timed_reward is for MiniGrid, whose reward falls with the step count. Leave it out.")
    _require_harmless_wrappers(env)
    core: Any = env.unwrapped
    name = type(core).__name__
    if not all(hasattr(core, part) for part in ("P", "initial_state_distrib")):
        raise ModelError(f"{name} has no table `P` and `initial_state_distrib` to read. Declare it as a CausalMDP.")
    if getattr(core, "fickle_passenger", False):
        raise ModelError("Taxi's fickle passenger is not in its table `P`. Make it with fickle_passenger=False.")
    if not all(
        isinstance(space, Discrete) and space.start == 0 for space in (core.observation_space, core.action_space)
    ):
        raise ModelError(
            f"{name} must have Discrete observations and actions that start at 0. Declare it as a CausalMDP."
        )
    states, actions = int(core.observation_space.n), int(core.action_space.n)
    entries = [core.P[state][action] for state in range(states) for action in range(actions)]
    table = np.zeros((len(entries), max(map(len, entries)), 4))
    for row, outcomes in enumerate(entries):
        table[row, : len(outcomes)] = outcomes
    laws = as_laws(sparse.csr_array(table[:, :, 0]), lambda row: f"P[{row // actions}][{row % actions}]")
    _, successors, rewards, endings = np.moveaxis(table.reshape(states, actions, -1, 4), -1, 0)
    successors, endings = successors.astype(np.int64), endings.astype(bool)
    return CausalMDP(
        state={"state": Discrete(states)},
        action={"action": Discrete(actions)},
        initial={"state": start_law(core.initial_state_distrib, np.zeros(states, bool))},
        step={
            "outcome": Listed(laws, lambda state, action: state * actions + action),
            "next_state": lambda state, action, outcome: successors[state, action, outcome],
            "reward": lambda state, action, outcome: rewards[state, action, outcome],
            "terminated": lambda state, action, outcome: endings[state, action, outcome],
        },
        discount=discount,
        time_limit=own_time_limit(env),
    )


def _require_harmless_wrappers(env: gymnasium.Env, *also_harmless: type) -> None:
    if not isinstance(env, gymnasium.Env):
        raise ModelError(f"from_gymnasium takes one Gymnasium environment or its id, not {env!r}.")
    while isinstance(env, gymnasium.Wrapper):
        if not isinstance(env, _HARMLESS + also_harmless):
            raise ModelError(
                f"The wrapper {type(env).__name__} may change the process in ways that a model cannot read. "
                "Pass the environment without it."
            )
        env = env.env
