"""Any kind of policy as an object that acts in a plain Gymnasium loop."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces

from causal_rl.bridges.spaces import action_space, packer
from causal_rl.engine import noise
from causal_rl.errors import ModelError, listing
from causal_rl.scm.dynamics import in_causal_order
from causal_rl.scm.model import CausalMDP, require_model
from causal_rl.scm.variables import Variable
from causal_rl.scm.world import World


class LoopAgent:
    """Call it with each observation to get the action, and call `reset` before each episode after the first."""

    def __init__(self, model: CausalMDP, policy: Any, seed: int | None) -> None:
        world = World(require_model(model), policy)
        assert world.agent
        self.model, self._memory, self._space = model, world.agent.memory, action_space(model)
        self._start = self._runnable(self._memory.initial.values(), self._memory.state, model.observe)
        step = [*world.agent.actions.values(), *self._memory.step.values()]
        wanted = [*model.action, *(f"next_{name}" for name in self._memory.state)]
        self._step = self._runnable(step, wanted, [*model.observe, *self._memory.state])
        self._seed, self._episode = noise.as_seed(seed), -1
        self.reset()

    def reset(self) -> None:
        self._episode, self._steps = self._episode + 1, 0
        self._held: dict[str, Any] = {}

    def __call__(self, observation: Any) -> Any:
        model, parts = self.model, np.ravel(observation).tolist()
        if model.observe and len(parts) != len(model.observe):
            raise ModelError(
                f"The observation {observation!r} does not fit. It holds {listing(model.observe)}, in order."
            )
        seen = dict(model.params)
        for name, part in zip(model.observe, parts, strict=False):
            domain = model.dynamics.state.get(name)
            seen[name] = int(part) if (domain.integer if domain else float(part).is_integer()) else part
        if not self._steps:
            started = self._run(self._start, seen)
            self._held = {name: started[name] for name in self._memory.state}
        values = self._run(self._step, seen | self._held)
        self._held, self._steps = {name: values[f"next_{name}"] for name in self._held}, self._steps + 1
        if isinstance(self._space, spaces.Dict):
            return {
                name: packer({name: domain}, self._space[name])(values) for name, domain in model.action_domains.items()
            }
        return packer(model.action_domains, self._space)(values)

    def _run(self, variables: Iterable[Variable], known: dict[str, Any]) -> dict[str, Any]:
        key, values = noise.episode_keys(self._seed, self._episode), dict(known)
        for variable in variables:
            values[variable.name] = variable.evaluate(values, noise.draw(key, variable.noise, self._steps), self._steps)
        return values

    def _runnable(self, variables: Iterable[Variable], wanted: Iterable[str], known: Iterable[str]) -> list[Variable]:
        ordered = in_causal_order(variables)
        needed, available = set(wanted), {*known, *self.model.params, *(item.name for item in ordered)}
        for variable in reversed(ordered):
            needed.update(variable.parents if variable.name in needed else ())
        if unseen := sorted(needed - available):
            raise ModelError(
                f"The policy reads {listing(unseen)}, which an observation does not hold. Add it to `observe`, or let "
                "the environment run the policy, as a `do` on the action at ALWAYS."
            )
        return [variable for variable in ordered if variable.name in needed]


def to_agent(model: CausalMDP, policy: Any, *, seed: int | None = 0) -> LoopAgent:
    """``policy``, memory and all, as a function from `to_gymnasium`'s observations to its actions."""
    return LoopAgent(model, policy, seed)
