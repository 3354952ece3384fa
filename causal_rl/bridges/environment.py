"""A model as a Gymnasium environment."""

from collections.abc import Mapping
from typing import Any

import gymnasium

from causal_rl.bridges.spaces import (
    action_space,
    counting_from_zero,
    joint_space,
    observed_domains,
    packer,
    require_within,
    unpack,
)
from causal_rl.engine.noise import episode_keys
from causal_rl.engine.stepping import Stepper
from causal_rl.errors import ModelError, listing
from causal_rl.scm.domains import Number, as_count
from causal_rl.scm.model import CausalMDP, require_model
from causal_rl.scm.timed import FOREVER, DoLike
from causal_rl.scm.world import World


class CausalEnv(gymnasium.Env):
    """Observations hold the model's ``observe`` in order, and ``info`` holds nothing, so what is hidden stays hidden.

    After ``reset(seed=s)``, the n-th episode has the noise of episode n of ``rollout(..., seed=s)``. A horizon
    terminates an episode and a time limit truncates it.
    """

    def __init__(self, model: CausalMDP, time_limit: int | None = None, render_mode: str | None = None) -> None:
        self.model = require_model(model)
        self.metadata = {"render_modes": ["rgb_array"] * hasattr(model, "render"), "render_fps": 10}
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ModelError(f'render_mode was {render_mode!r}. Leave it out, or use "rgb_array" on a MiniGrid model.')
        self.render_mode = render_mode
        self.time_limit = model.time_limit if time_limit is None else as_count(time_limit, "time_limit", 1)
        self.observed = observed_domains(World(model))
        self.observation_space = joint_space(self.observed, model.state)
        self.action_space = action_space(model)
        self._observation = packer(self.observed, self.observation_space)
        self._stepper: Stepper | None = None
        self._seed, self._episode, self._running = 0, -1, False
        self._finished: dict[str, Any] = {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """``options={"do": ...}`` intervenes on this episode alone."""
        super().reset(seed=seed)
        options = as_options(options, "do")
        if seed is not None or self._episode < 0:
            self._seed, self._episode = int(self.np_random.integers(2**63)) if seed is None else seed, -1
        world, self._running = World(self.model, do=options.get("do")), False
        require_within(world, self.observed)
        self._stepper = Stepper(world, episode_keys(self._seed, self._episode + 1))
        self._episode, self._running, self._finished = self._episode + 1, True, {}
        return self._observation(self._stepper.values), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        stepper = self._stepper
        if stepper is None or not self._running:
            raise gymnasium.error.ResetNeeded("There is no episode running. Call reset() first.")
        finished = self._finished = stepper.act(unpack(action, self.model.action_domains))
        terminated, truncated = self.endings(finished["terminated"] == 1, stepper.step)
        self._running = not terminated
        return self._observation(stepper.values), finished["reward"], terminated, truncated, {}

    def endings(self, ended: Any, steps: Any) -> tuple[Any, Any]:
        """``terminated`` and ``truncated`` after so many steps, for one episode or for arrays of them."""
        return ended | (steps == (self.model.horizon or FOREVER)), steps >= (self.time_limit or FOREVER)

    def render(self) -> Any:
        return self.picture(self.state)

    def picture(self, state: Mapping[str, Number]) -> Any:
        """What `render` would give in ``state``."""
        model: Any = self.model
        return model.render(state) if self.render_mode else None

    @property
    def state(self) -> dict[str, Number]:
        """The present value of every state variable, hidden ones too."""
        return {name: self._stepper.values[name] for name in self.model.state} if self._stepper else {}

    @property
    def last_step(self) -> dict[str, Number]:
        """Every variable of the step just taken."""
        return {name: self._finished[name] for name in self.model.variables if name in self._finished}

    def __getstate__(self) -> dict[str, Any]:
        stepper = self._stepper
        position = stepper and (stepper.world.do, stepper.key, stepper.step, stepper.values)
        return vars(self) | {"_observation": None, "_stepper": position}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields, _observation=packer(fields["observed"], fields["observation_space"]))
        if position := fields["_stepper"]:
            self._stepper = Stepper(World(self.model, do=position[0]), position[1])
            self._stepper.resume(*position[2:])


def as_options(options: dict[str, Any] | None, *known: str) -> dict[str, Any]:
    if unknown := set(options or ()).difference(known):
        raise ModelError(f"reset does not know the option {listing(sorted(unknown))}. It takes {listing(known)}.")
    return options or {}


def to_gymnasium(
    model: CausalMDP,
    *,
    do: DoLike = None,
    time_limit: int | None = None,
    render_mode: str | None = None,
    from_zero: bool = False,
) -> gymnasium.Env:
    """An environment that steps through ``model``. ``do`` holds in every episode.

    ``from_zero`` shifts a `Discrete` that has another ``start``, which Stable-Baselines3 does not take.
    """
    env = CausalEnv(require_model(model).do(do) if do else model, time_limit, render_mode)
    return counting_from_zero(env) if from_zero else env
