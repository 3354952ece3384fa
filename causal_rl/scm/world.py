"""A model, a policy and interventions together: which program runs at which step."""

import copy
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from causal_rl.errors import ModelError
from causal_rl.scm.agents import Agent, declare_agent
from causal_rl.scm.domains import Domain
from causal_rl.scm.dynamics import Dynamics, in_causal_order
from causal_rl.scm.fingerprint import Fingerprint
from causal_rl.scm.overrides import Override, natural, own_memory, resolve
from causal_rl.scm.policies import unwrap
from causal_rl.scm.programs import Program, spread_out
from causal_rl.scm.timed import ALWAYS, FOREVER, Do, DoLike
from causal_rl.scm.variables import Variable

if TYPE_CHECKING:
    from causal_rl.scm.model import CausalMDP

FREE: Any = object()
"""In place of a policy: the actions are inputs, which the caller supplies."""


class World:
    """Step t is its `arrival`, which settles the state, followed by its `step`."""

    def __init__(self, model: "CausalMDP", policy: Any = FREE, do: DoLike = None) -> None:
        if policy is None:
            raise ModelError("There is no policy. Pass a function, a distribution, a constant, a table or a solution.")
        model.memo.refresh()
        self.model, self.policy, self.do = model, policy, Do.listed(do)
        self.agent: Agent | None = None
        self.dynamics = model.dynamics
        if policy is not FREE:
            policy = unwrap(policy)
            self.agent = model.memo.recall(Fingerprint(policy), declare_agent, model, policy, model.action_domains)
            if self.agent.memory.names:
                self.dynamics |= self.agent.memory
        self.overrides: tuple[Override, ...] = ()
        self._memories: tuple[Variable, ...] = ()
        for override in resolve(model, self.do, model.overrides):
            if override.memory.names:
                key = ("own memory", self.agent, self._memories, override.variable)
                variable, memory = model.memo.recall(key, own_memory, override, self.dynamics)
                override = Override(override.do, variable, memory)
                self.dynamics, self._memories = self.dynamics | memory, (*self._memories, variable)
            self.overrides += (override,)
        self._programs: dict[Hashable, Program] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Programs hold compiled kernels, and are built again when they are needed."""
        return vars(self) | {"_programs": {}}

    def domain(self, name: str) -> Domain | None:
        """That of any variable. A helper has none."""
        own = self.dynamics.initial.get(name) or self.dynamics.step.get(name)
        return own.domain if own else self.model.action_domains[name]

    @property
    def start(self) -> Program:
        return self._program("start", 0)

    def arrival(self, step: int) -> Program:
        """Draws the start at step 0. Later, it applies the interventions on the state."""
        return self._program("arrival" if step else "start", step)

    def step(self, step: int) -> Program:
        return self._program("step", step)

    def whole_step(self, step: int) -> Program:
        """The arrival, unless it is the start, and the step as one program."""
        return self._program("whole" if step and self.sets_state(step) else "step", step)

    def sets_state(self, step: int) -> bool:
        return any(step in item.do.steps and item.name in self.dynamics.state for item in self.overrides)

    @property
    def settles(self) -> int:
        """The step from which every step is the same."""
        ends = [
            int(item.name in self.dynamics.state) if item.do.at is ALWAYS else item.do.steps[-1] + 1
            for item in self.overrides
        ]
        return max(ends, default=0)

    def next_change(self, step: int) -> int:
        """The first step after this one that has other interventions, leaving aside those on the start alone."""
        changes = [FOREVER]
        for override in self.overrides:
            steps = override.do.steps
            if steps[-1] == 0 and override.name in self.dynamics.initial:
                continue
            if step in steps:
                starts_only = step == 0 and override.name in self.dynamics.initial
                changes.append(steps.stop if steps.step == 1 and not starts_only else step + 1)
            elif step < steps[-1]:
                changes.append(steps[max(0, (step - steps.start) // steps.step + 1)])
        return min(changes)

    def forcing(self, key: Hashable, make: Callable[[], tuple[tuple[Variable, ...], Dynamics]]) -> "World":
        """This world with bookkeeping added: variables that are replaced at every step, and memory that they read."""
        variables, memory = self.model.memo.recall((key, self.agent), make)
        world = copy.copy(self)
        world.overrides += tuple(Override(Do({item.name: item}, ALWAYS), item, memory) for item in variables)
        world.dynamics, world._memories = self.dynamics | memory, self._memories + variables
        return world

    @property
    def turning_points(self) -> list[int]:
        """The steps at which interventions begin and end."""
        return sorted({0, *(edge for item in self.overrides for edge in (item.do.steps[0], item.do.steps[-1] + 1, 1))})

    def check(self) -> None:
        """Build the programs that differ, so that a cycle is found now."""
        for step in self.turning_points:
            self.arrival(step), self.step(step)

    def _program(self, kind: str, step: int) -> Program:
        active = tuple(
            item.variable for item in self.overrides if step in item.do.steps and self._is_part_of(kind, item.name)
        )
        key = (kind, self.agent, self._memories, active)
        if key not in self._programs:
            self._programs[key] = self.model.memo.recall(key, self._build, kind, {item.name: item for item in active})
        return self._programs[key]

    def _is_part_of(self, kind: str, name: str) -> bool:
        if name in self.dynamics.state:
            return kind != "step"
        return kind == "start" if name in self.dynamics.initial else kind in ("step", "whole")

    def _build(self, kind: str, forced: Mapping[str, Variable]) -> Program:
        dynamics, actions = self.dynamics, self.model.action_domains
        scored = kind in ("step", "whole")
        own = self._natural_step() if scored else dynamics.initial.values() if kind == "start" else []
        given = [] if kind == "start" else [*dynamics.state, *(actions if scored and not self.agent else ())]
        read = {parent for variable in forced.values() for parent in variable.parents}
        variables = [variable for variable in own if variable.name not in forced]
        variables += [
            replace(variable, name=natural(variable.name)) for variable in own if natural(variable.name) in read
        ]
        return Program(
            variables=in_causal_order([*variables, *forced.values()]),
            inputs={natural(name) if name in forced else name: name for name in given},
            outputs={name: f"next_{name}" if scored else name for name in dynamics.state},
            domains=dynamics.state | actions,
            actions=tuple(actions),
            params=self.model.params,
            scored=scored,
            diffuse=self._diffuse(),
        )

    def _natural_step(self) -> Iterable[Variable]:
        return [*self.dynamics.step.values(), *(self.agent.actions.values() if self.agent else ())]

    def _diffuse(self) -> frozenset[str]:
        state = self.dynamics.state
        found = spread_out(in_causal_order(self.dynamics.initial.values()), ()).intersection(state)
        step = in_causal_order(self.dynamics.step.values())
        for _ in range(sum(not domain.integer for domain in state.values())):
            reached = spread_out(step, found)
            found |= {name for name in state if f"next_{name}" in reached}
        return found
