"""Policies and Q-functions, in the forms that users have them, as functions that name a joint action by its number."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from causal_rl.bridges.agents import to_agent
from causal_rl.errors import ModelError
from causal_rl.exploration.observations import Layout
from causal_rl.scm.distributions import SUM_TOLERANCE
from causal_rl.scm.mechanisms import is_torch_module
from causal_rl.scm.policies import TablePolicy, unwrap
from causal_rl.scm.world import World

Candidate = Callable[[], int]
"""The action for wherever the environment now stands."""


class Watched(gymnasium.Wrapper):
    """Keeps the latest observation as it came, since the learner is only told its number."""

    def __init__(self, env: gymnasium.Env, layout: Layout) -> None:
        super().__init__(env)
        self.layout, self.elapsed = layout, 0
        self.model: Any = getattr(env.unwrapped, "model", None) if layout.named else None
        self.latest: Any = None

    def reset(self, **settings: Any) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(**settings)
        self.latest, self.elapsed = result[0], 0
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.latest, self.elapsed = result[0], self.elapsed + 1
        return result

    def place(self) -> int:
        return int(self.layout.places(np.array(self.layout.key(self.latest, self.elapsed))))


def following(policy: Any, name: str, env: Watched, seed: int) -> Candidate:
    policy, layout = unwrap(policy), env.layout
    numbers = {tuple(choice): number for number, choice in enumerate(layout.choices.tolist())}
    timed_table = isinstance(policy, TablePolicy) and policy.timed
    if env.model and not timed_table:
        if (agent := World(env.model, policy).agent) and agent.memory.state:
            raise ModelError(
                f"`{name}` has memory, so it has no one value at a state. Make the memory part of the model's state."
            )
        policy = to_agent(env.model, policy, seed=seed)
    elif timed_table or not callable(policy):
        policy = _table_policy(np.asarray(policy), name, env, np.random.default_rng(seed))

    def act() -> int:
        action = policy(env.latest)
        if (number := numbers.get(tuple(np.ravel(action).tolist()))) is None:
            raise ModelError(f"`{name}` chose {action!r} at {env.latest!r}. Return an action in {env.action_space}.")
        return number

    return act


def greedy_on(q: Any, name: str, env: Watched) -> Candidate:
    """Ties go to the first action."""
    q, count = getattr(q, "q", q) if not callable(q) else q, math.prod(env.layout.action_shape)
    row = _called(q, env) if callable(q) and not hasattr(q, "__array__") else _looked_up(np.asarray(q), name, env)

    def act() -> int:
        values = np.ravel(row())
        if len(values) != count or values.dtype.kind not in "biuf" or np.isnan(values).any():
            raise ModelError(f"`{name}` gave {values} at {env.latest!r}. Give a number for each of {count} actions.")
        return int(values.argmax())

    return act


def _called(q: Any, env: Watched) -> Callable[[], Any]:
    """A model's Q-function names the variables that it reads, actions too if it likes. Others read observations."""
    if is_torch_module(q):
        import torch

        return lambda: q(torch.tensor(env.layout.key(env.latest)[env.layout.timed :]).float()[None]).detach().numpy()
    if not env.model:
        return lambda: q(env.latest)
    names = list(inspect.signature(q).parameters)
    choices = [dict(zip(env.model.action, choice, strict=True)) for choice in env.layout.choices.tolist()]
    if unknown := [name for name in names if name not in {*env.model.observe, *env.model.params, *choices[0]}]:
        raise ModelError(f"A Q-function reads `{unknown[0]}`. It may read what is observed, params and the actions.")

    def row() -> list[Any]:
        seen = dict(env.model.params) | dict(zip(env.model.observe, np.ravel(env.latest).tolist(), strict=True))
        asked = choices if choices[0].keys() & names else [{}]
        return [q(*((seen | choice)[name] for name in names)) for choice in asked]

    return row


def _looked_up(table: np.ndarray, name: str, env: Watched) -> Callable[[], np.ndarray]:
    layout = env.layout
    full, flat = layout.shape + layout.action_shape, (math.prod(layout.shape), math.prod(layout.action_shape))
    if not layout.levels or table.shape not in (full, flat):
        wanted = f"It must be {full}, with the actions last" if layout.levels else "Use a function of the observation"
        raise ModelError(f"`{name}` is a table of shape {table.shape}. {wanted}.")
    rows = table.reshape(flat)
    return lambda: rows[env.place()]


def _table_policy(table: np.ndarray, name: str, env: Watched, generator: np.random.Generator) -> Callable[[Any], Any]:
    """A table holds an action for each observation, or the probability of each action."""
    layout, choices = env.layout, env.layout.choices
    if not table.shape:
        return lambda _: table
    if layout.levels and table.shape == layout.shape + (env.action_space.shape or ()):
        actions = table.reshape(math.prod(layout.shape), -1)
        return lambda _: actions[env.place()]
    row = _looked_up(table, name, env)

    def draw(observation: Any) -> np.ndarray:
        if not ((odds := row().astype(float)).min() >= 0 and abs(odds.sum() - 1) <= SUM_TOLERANCE):
            raise ModelError(
                f"`{name}` holds {odds} at {observation!r}, which are not probabilities. If they are Q-values, pass "
                "the table in `q_functions`."
            )
        return choices[generator.choice(len(odds), p=odds / odds.sum())]

    return draw
