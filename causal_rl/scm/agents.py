"""A policy as variables of the model: a mechanism for each action, and whatever memory it keeps."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from causal_rl.errors import ModelError
from causal_rl.scm.dynamics import Dynamics, declare_dynamics
from causal_rl.scm.policy_forms import as_policy
from causal_rl.scm.variables import Variable, declare

if TYPE_CHECKING:
    from causal_rl.scm.model import CausalMDP


@dataclass(frozen=True, eq=False)
class Agent:
    actions: dict[str, Variable]
    memory: Dynamics

    @cached_property
    def nbytes(self) -> int:
        """The size of the tables and weights that were copied with the policy."""
        return sum(item.key.nbytes for variable in self.actions.values() for item in variable.law.mechanisms)


def declare_agent(model: "CausalMDP", policy: Any, actions: Collection[str]) -> Agent:
    """Capture ``policy`` as the mechanism of the named actions."""
    dynamics = model.dynamics
    domains = {name: model.action_domains[name] for name in actions}
    observed = {name: dynamics.state.get(name) or dynamics.step[name].domain for name in model.observe}
    helpers = {name: variable.domain for name, variable in dynamics.step.items()}
    readable = {**dynamics.state, **model.action_domains, **helpers, **model.params}
    policy = as_policy(policy, domains, observed, readable)
    # A solution of a model whose own `do` has memory reads that memory, as it does the state.
    readable |= {
        name: domain
        for override in model.overrides
        for name, domain in override.memory.state.items()
        if name not in policy.memory
    }
    memory = declare_dynamics(
        policy.memory,
        policy.initial,
        policy.step,
        at_start=[*dynamics.initial, *model.params],
        in_step=readable,
        section="memory",
    )
    known = [*readable, *memory.state, *memory.step]
    variables = {}
    for name, domain in domains.items():
        remedy = f'Clip it in the policy, or widen action["{name}"].'
        try:
            variables[name] = declare(name, policy.action[name], domain, known, remedy)
        except ModelError as error:
            raise ModelError(f"In the policy, {error}") from None
    return Agent(variables, memory)
