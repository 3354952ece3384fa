"""What answers a port's requests in Python: any Gymnasium environment, or a model where its kernel cannot."""

import math
from typing import Any

import gymnasium
import numpy as np

from causal_rl.engine.exact.codes import Codes
from causal_rl.engine.noise import episode_keys, stream
from causal_rl.engine.stepping import Stepper
from causal_rl.errors import MechanismError, QueryError
from causal_rl.exploration.candidates import Candidate, Watched, following
from causal_rl.exploration.observations import Layout, is_full_grid
from causal_rl.exploration.tabular.port import RESET, SLOTS
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.world import World


class EnvironmentHost:
    """An observation's code is the order in which it was first seen. ``time_limit`` is one that the user asked for."""

    kernel = 0

    def __init__(self, env: gymnasium.Env, layout: Layout, seed: int, time_limit: int | None = None) -> None:
        self.env, self.layout, self.slots = Watched(env, layout), layout, np.zeros(1, SLOTS)
        self._seed, self._time_limit = seed, time_limit or 0
        self._codes: dict[tuple[int, ...], int] = {}
        self._actions = [layout.action(choice) for choice in layout.choices]
        self._timed_success = getattr(env.unwrapped, "_reward", None) if is_full_grid(env) else None
        self._request, self._answer = self.slots["action"], self.slots[["reward", "code", "terminated", "truncated"]]

    def __call__(self) -> None:
        if (action := self._request[0]) == RESET:
            observation = self.env.reset(seed=None if self._codes else self._seed)[0]
            reward, terminated, truncated = 0.0, False, False
        else:
            observation, gained, terminated, truncated, _ = self.env.step(self._actions[action])
            if not math.isfinite(reward := float(gained)):
                raise MechanismError(f"The environment paid {reward} on reaching {observation!r}. Make it finite.")
            if truncated and not terminated and self.env.elapsed < self._time_limit:
                raise QueryError(
                    f"The environment cut an episode after {self.env.elapsed:,} steps, short of time_limit="
                    f"{self._time_limit:,}. Lift its own limit. To have both, wrap it in gymnasium.wrappers.TimeLimit."
                )
            if terminated and self._timed_success and reward == self._timed_success():
                reward = 1.0  # What MiniGrid pays falls with the step count, which the grid does not show.
        key = self.layout.key(observation, self.env.elapsed)
        if (code := self._codes.get(key)) is None:
            self._require_within(key, observation)
            code = self._codes[key] = len(self._codes)
        self._answer[0] = reward, code, terminated, truncated

    def table_size(self, states: int) -> int:
        """How many codes there can be among so many states."""
        return states

    def keys(self, codes: np.ndarray) -> np.ndarray:
        return np.array(list(self._codes), np.int64, ndmin=2)[codes]

    def agent(self, policy: Any) -> Candidate:
        return following(policy, "executor", self.env, self._seed)

    def _require_within(self, key: tuple[int, ...], observation: object) -> None:
        axes = self.layout.levels.values()
        if axes and not (len(key) == len(axes) and all(value in axis for value, axis in zip(key, axes, strict=True))):
            raise MechanismError(
                f"The environment gave the observation {observation!r}, which is outside its "
                f"{self.env.observation_space}. Correct its observation_space."
            )


class ModelHost:
    """A state's code is its place in the model's table. The noise is that of `to_gymnasium` under the same seed."""

    def __init__(self, model: CausalMDP, layout: Layout, seed: int, function: Any) -> None:
        self._function = function  # Its address holds only while it lives.
        self.kernel, self.slots = function.address, np.zeros(1, SLOTS)
        self._world, self._states, self._seed = World(model), Codes(model.dynamics.state), seed
        self.slots["stream"] = stream(f"seed {self._seed}")
        self._actions = [dict(zip(model.action, choice, strict=True)) for choice in layout.choices.tolist()]

    def __call__(self) -> None:
        """Python either has an answer where the kernel had none, or raises an error that names the variable."""
        slots, world = self.slots[0], self._world
        starting = slots["action"] == RESET
        stepper = Stepper(world, episode_keys(self._seed, int(slots["episodes"]) - (not starting)))
        slots["terminated"] = 0
        if not starting:
            state = {name: int(value) for name, value in self._states.decode(slots["code"]).items()}
            stepper.resume(int(slots["elapsed"]), stepper.values | state)
            finished = stepper.act(self._actions[slots["action"]])
            slots["reward"], slots["terminated"] = finished["reward"], finished["terminated"]
        slots["code"] = self._states.encode(stepper.values)

    def table_size(self, states: int) -> int:
        return self._states.size

    def keys(self, codes: np.ndarray) -> np.ndarray:
        return np.stack(list(self._states.decode(codes).values()), axis=1)
