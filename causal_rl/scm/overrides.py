"""Interventions, checked against a model and captured as the variables that they put in place."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from causal_rl.errors import ModelError
from causal_rl.scm.agents import declare_agent
from causal_rl.scm.domains import as_number
from causal_rl.scm.dynamics import Dynamics, misnamed
from causal_rl.scm.fingerprint import Fingerprint
from causal_rl.scm.timed import ALWAYS, Do, alike
from causal_rl.scm.variables import Variable, declare

if TYPE_CHECKING:
    from causal_rl.scm.model import CausalMDP


@dataclass(frozen=True, eq=False)
class Override:
    """One target of a `Do`. ``memory`` is that of a policy which is forced on an action."""

    do: Do
    variable: Variable
    memory: Dynamics = field(default_factory=Dynamics)

    @property
    def name(self) -> str:
        return self.variable.name


def natural(name: str) -> str:
    """What a variable is called, beside its replacement, for the value that it would have had."""
    return f"{name} (natural)"


def resolve(model: "CausalMDP", dos: Iterable[Do], earlier: tuple[Override, ...]) -> tuple[Override, ...]:
    """``earlier``, with an override for each target of ``dos``."""
    overrides = list(earlier)
    for do in dos:
        for name, value in do.items:
            # One object for each mechanism, whatever its timing, lets queries share what was worked out for it.
            variable, memory = model.memo.recall(("do", name, Fingerprint(value)), _declare, model, name, value)
            override = Override(Do({name: value}, do.at), variable, memory)
            _check_timing(model, override)
            for other in overrides:
                _check_agreement(other, override)
            overrides.append(override)
    return tuple(overrides)


def own_memory(override: Override, present: Dynamics) -> tuple[Variable, Dynamics]:
    """A forced policy and its memory, renamed if another policy keeps something else under one of the same names."""
    memory, taken = override.memory, present.names

    def differs(ours: Mapping[str, Variable], theirs: Mapping[str, Variable]) -> bool:
        return any(
            name not in theirs or item.domain != theirs[name].domain or not alike(item.law, theirs[name].law)
            for name, item in ours.items()
            if name in taken
        )

    if not differs(memory.initial, present.initial) and not differs(memory.step, present.step):
        return override.variable, memory
    suffix = " (do)"
    while any(name + suffix in taken for name in memory.names):
        suffix += " (do)"
    names = {name: name + suffix for name in memory.names}

    def renamed(item: Variable) -> Variable:
        law = item.law.mapped(lambda mechanism: mechanism.renamed(names))
        return replace(item, name=names.get(item.name, item.name), law=law, noise=names.get(item.noise, item.noise))

    initial, step = (
        {names[name]: renamed(item) for name, item in part.items()} for part in (memory.initial, memory.step)
    )
    state = {names[name]: domain for name, domain in memory.state.items()}
    return renamed(override.variable), Dynamics(state, initial, step)


def _declare(model: "CausalMDP", name: str, value: Any) -> tuple[Variable, Dynamics]:
    if name in model.params:
        raise ModelError(f"`{name}` is a param, not a variable. Use model.with_params({name}=...).")
    if name not in model.variables:
        raise ModelError(f"`do` names `{name}`, which is not a variable. {misnamed(name, model.variables)}")
    own = model.dynamics.initial.get(name) or model.dynamics.step.get(name)
    domain = own.domain if own else model.action_domains[name]
    if domain and (number := as_number(value)) is not None and domain.accept(number) is None:
        raise ModelError(f"`do` sets `{name}` to {value}, outside its range {domain}. Pick a value in it, or widen it.")
    if own:
        variable, memory = declare(name, value, domain, [*model.variables, *model.params]), Dynamics()
    else:
        agent = declare_agent(model, value, [name])
        variable, memory = agent.actions[name], agent.memory
    variable = replace(variable, remedy="Clip it in the `do`.")
    if name in variable.parents:
        # The natural value has used this variable's noise, and a draw around it must be independent of that.
        law = variable.law.mapped(lambda mechanism: mechanism.renamed({name: natural(name)}))
        variable = replace(variable, law=law, noise=f"{name} (do)")
    return variable, memory


def _check_timing(model: "CausalMDP", override: Override) -> None:
    name, do, dynamics = override.name, override.do, model.dynamics
    later = do.steps[-1] > 0
    if name not in dynamics.initial:
        readable, rule = [*dynamics.state, *model.action_domains, *dynamics.step], "exists only in `initial`"
    elif name in dynamics.state and later:
        readable, rule = list(dynamics.state), f"is not part of the state. To use a step's variables, set `next_{name}`"
    elif later and do.at is not ALWAYS:
        raise ModelError(f"{do!r} comes too late: `{name}` exists only in `initial`. Set it at step 0.")
    else:
        readable, rule = list(dynamics.initial), "does not exist until the start is drawn"
    for parent in override.variable.parents:
        if parent in model.variables and parent not in readable:
            raise ModelError(f"The `do` on `{name}` reads `{parent}`, which {rule}.")


def _check_agreement(first: Override, second: Override) -> None:
    if first.name != second.name or (step := _first_shared(first.do.steps, second.do.steps)) is None:
        return
    if not alike(first.do.items[0][1], second.do.items[0][1]):
        raise ModelError(f"{first.do!r} and {second.do!r} both set `{first.name}` at step {step}. Keep one of them.")


def _first_shared(first: range, second: range) -> int | None:
    first, second = sorted((first, second), key=lambda steps: -steps.step)
    overlap = first[max(0, -((first.start - second.start) // first.step)) :]
    return next((step for step in overlap[: second.step // math.gcd(first.step, second.step)] if step in second), None)
