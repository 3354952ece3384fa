"""Named variables as Gymnasium spaces, and back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import spaces

from causal_rl.engine.exact.codes import Codes
from causal_rl.engine.exact.transitions import Budget, levels_of
from causal_rl.errors import MechanismError, ModelError, NotEnumerable, listing
from causal_rl.scm.domains import REALS, Domain, Number, as_number
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.world import World


def joint_space(domains: Mapping[str, Domain], declared: Mapping[str, spaces.Space]) -> spaces.Space:
    """One integer is a `Discrete` and several are a `MultiDiscrete`. With any real among them, it is a `Box` vector.

    The discrete spaces count from 0, which stands for each variable's least value: Stable-Baselines3 takes no others.
    """
    lows, highs = [item.low for item in domains.values()], [item.high for item in domains.values()]
    if all(map(_is_discrete, domains.values())):
        sizes = [domain.size for domain in domains.values()] or [1]
        return spaces.Discrete(sizes[0]) if len(sizes) == 1 else spaces.MultiDiscrete(sizes)
    wide = any(name in declared and declared[name].dtype == np.float64 for name in domains)
    dtype = np.float64 if wide or any(item.integer and item.size > 2**24 for item in domains.values()) else np.float32
    return spaces.Box(np.array(lows, dtype), np.array(highs, dtype), dtype=dtype)


def origins(domains: Mapping[str, Domain]) -> list[int]:
    """The value of each variable that 0 stands for in their joint space."""
    discrete = all(map(_is_discrete, domains.values()))
    return [int(domain.low) if discrete else 0 for domain in domains.values()]


def _is_discrete(domain: Domain) -> bool:
    return domain.integer and domain.size < 2**31


def action_space(model: CausalMDP) -> spaces.Space:
    """A dict of actions holds the variables' own values, so the parts of a `Dict` keep their starts."""

    def part(name: str, domain: Domain) -> spaces.Space:
        own = _is_discrete(domain) and spaces.Discrete(domain.size, start=int(domain.low))
        return own or joint_space({name: domain}, model.action)

    domains = model.action_domains
    if len({domain.integer for domain in domains.values()}) > 1:
        return spaces.Dict([(name, part(name, domain)) for name, domain in domains.items()])
    return joint_space(domains, model.action)


def observed_domains(model: CausalMDP) -> dict[str, Domain]:
    """An observed step variable has no declared domain. It gets the integers that it spans, if they can be listed."""
    dynamics, domains = model.dynamics, {}
    for name in model.observe:
        domains[name] = dynamics.state.get(name) or dynamics.step[name].domain or _span(World(model), name)
    return domains


def _span(world: World, name: str) -> Domain:
    program, budget = world.step(0), Budget(2**24)
    read = {name, *(parent for variable in program.needed([name]) for parent in variable.parents)}
    inputs = {held: source for held, source in program.inputs.items() if held in read}
    program = replace(program, inputs=inputs, outputs={source: held for held, source in inputs.items()})
    try:
        states = Codes(program.state).size
        budget.require(states, "listing the states")
        values = levels_of(program, np.arange(states), [name], budget)[name]
    except (NotEnumerable, MechanismError):
        return REALS
    return Domain(True, int(values[0]), int(values[-1])) if values.dtype.kind == "i" else REALS


def packer(domains: Mapping[str, Domain], space: spaces.Space) -> Callable[[Mapping[str, Number]], Any]:
    """A function from the variables' values to a member of their joint space."""
    if not domains:
        return lambda values: 0
    read, dtype, shifts = itemgetter(*domains), space.dtype, origins(domains)
    if any(shifts):
        return lambda values: np.subtract(read(values), shifts).reshape(space.shape or ())[()]
    if isinstance(space, spaces.Discrete):
        return read
    return lambda values: np.array(read(values), dtype, ndmin=1)


def unpack(action: Any, domains: Mapping[str, Domain], shifts: Sequence[int]) -> dict[str, Number]:
    """The value of each action variable, from a dict of them or from a member of the space that has these `origins`."""
    if type(action) is int:
        parts: list[Any] = [action]
    elif isinstance(action, Mapping):
        parts = [action[name] for name in domains] if action.keys() == domains.keys() else []
        shifts = [0] * len(parts)
    else:
        parts = np.asarray(action).ravel().tolist()
    if len(parts) != len(domains):
        raise ModelError(f"The action {action!r} does not fit. It needs one value for each of {listing(domains)}.")
    values = {}
    for part, shift, (name, domain) in zip(parts, shifts, domains.items(), strict=True):
        number = as_number(part)
        if number is None or (accepted := domain.accept(number + shift if shift else number)) is None:
            accepted = _rounded_end(number, domain)
        if accepted is None:
            shown = f"{part if number is None else number!r}" + (f" (0 stands for {shift})" if shift else "")
            raise ModelError(
                f'The action `{name}` was {shown}, outside its range {domain}. Clip it, or widen action["{name}"].'
            )
        values[name] = accepted
    return values


def _rounded_end(number: Number | None, domain: Domain) -> Number | None:
    """The end of a real range that ``number`` misses by rounding alone, as when a trainer rescales in float32."""
    slack = 2.0**-22 * max(abs(domain.low), abs(domain.high))
    if number is None or domain.integer or not domain.low - slack <= number <= domain.high + slack < np.inf:
        return None
    return min(max(number, domain.low), domain.high)
