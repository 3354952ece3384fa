"""Named variables as Gymnasium spaces, and back."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from causal_rl.engine.exact.codes import Codes
from causal_rl.engine.exact.transitions import Budget, levels_of
from causal_rl.errors import MechanismError, ModelError, NotEnumerable, listing
from causal_rl.scm.domains import REALS, Domain, Number, as_number
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.programs import Program
from causal_rl.scm.world import World


def joint_space(domains: Mapping[str, Domain], declared: Mapping[str, spaces.Space]) -> spaces.Space:
    """One integer is a `Discrete` and several are a `MultiDiscrete`. With any real among them, it is a `Box` vector."""
    lows, highs = [item.low for item in domains.values()], [item.high for item in domains.values()]
    if all(domain.integer and domain.size < 2**31 for domain in domains.values()):
        sizes, starts = [domain.size for domain in domains.values()] or [1], list(map(int, lows)) or [0]
        return (
            spaces.Discrete(sizes[0], start=starts[0]) if len(sizes) == 1 else spaces.MultiDiscrete(sizes, start=starts)
        )
    wide = any(name in declared and declared[name].dtype == np.float64 for name in domains)
    dtype = np.float64 if wide or any(item.integer and item.size > 2**24 for item in domains.values()) else np.float32
    return spaces.Box(np.array(lows, dtype), np.array(highs, dtype), dtype=dtype)


def action_space(model: CausalMDP) -> spaces.Space:
    domains = model.action_domains
    if len({domain.integer for domain in domains.values()}) > 1:
        return spaces.Dict([(name, joint_space({name: domain}, model.action)) for name, domain in domains.items()])
    return joint_space(domains, model.action)


def observed_domains(world: World) -> dict[str, Domain]:
    """An observed step variable has no declared domain. It gets the integers that it spans, if they can be listed."""
    dynamics, programs = world.dynamics, dict.fromkeys(map(world.step, world.turning_points))
    domains = {}
    for name in world.model.observe:
        declared = dynamics.state.get(name) or dynamics.step[name].domain
        spans = (
            [declared]
            if declared
            else [program.recall(("span", name), partial(_span, program, name)) for program in programs]
        )
        whole = Domain(True, min(span.low for span in spans), max(span.high for span in spans))
        domains[name] = declared or (whole if all(span.integer for span in spans) else REALS)
    return domains


def require_within(world: World, observed: Mapping[str, Domain]) -> None:
    """Refuse a `do` for one episode that would take an observation out of its space."""
    for name, wanted in observed_domains(world).items() if world.do else ():
        have = observed[name]
        if have.integer and not (wanted.integer and have.low <= wanted.low and wanted.high <= have.high):
            raise ModelError(
                f"Under this `do`, `{name}` can leave the range {have} of the observation space. "
                "Give the `do` when the environment is made, so that its space allows for it."
            )


def _span(program: Program, name: str) -> Domain:
    budget = Budget(2**24)
    read = {name, *(parent for variable in program.needed([name]) for parent in variable.parents)}
    inputs = {held: source for held, source in program.inputs.items() if held in read}
    program = replace(program, inputs=inputs, outputs={source: held for held, source in inputs.items()})
    try:
        states = Codes(program.state).size
        budget.require(states, "listing the states")
        values = levels_of(program, np.arange(states), name, budget)[0]
    except (NotEnumerable, MechanismError):
        return REALS
    return Domain(True, int(values[0]), int(values[-1])) if values.dtype.kind == "i" else REALS


def packer(domains: Mapping[str, Domain], space: spaces.Space) -> Callable[[Mapping[str, Number]], Any]:
    """A function from the variables' values to a member of their joint space."""
    if not domains:
        return lambda values: 0
    read, dtype = itemgetter(*domains), space.dtype
    if isinstance(space, spaces.Discrete):
        return read
    return lambda values: np.array(read(values), dtype, ndmin=1)


def unpack(action: Any, domains: Mapping[str, Domain]) -> dict[str, Number]:
    """The value of each action variable, from a member of the action space or from a dict of them."""
    if type(action) is int:
        parts: list[Any] = [action]
    elif isinstance(action, Mapping):
        parts = [action[name] for name in domains] if action.keys() == domains.keys() else []
    else:
        parts = np.asarray(action).ravel().tolist()
    if len(parts) != len(domains):
        raise ModelError(f"The action {action!r} does not fit. It needs one value for each of {listing(domains)}.")
    values = {}
    for part, (name, domain) in zip(parts, domains.items(), strict=True):
        number = as_number(part)
        if number is None or (accepted := domain.accept(number)) is None:
            accepted = _rounded_end(number, domain)
        if accepted is None:
            shown = repr(part if number is None else number)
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


def counting_from_zero(env: gymnasium.Env) -> gymnasium.Env:
    """``env`` with its discrete spaces shifted to start at 0."""

    def shifted(space: spaces.Space) -> tuple[Any, spaces.Space]:
        if isinstance(space, spaces.Discrete):
            return space.start, spaces.Discrete(space.n)
        return (
            (space.start, spaces.MultiDiscrete(space.nvec)) if isinstance(space, spaces.MultiDiscrete) else (0, space)
        )

    (lowest_seen, observations), (lowest_action, actions) = shifted(env.observation_space), shifted(env.action_space)
    if np.any(lowest_seen):
        env = gymnasium.wrappers.TransformObservation(env, lambda seen: seen - lowest_seen, observations)
    if np.any(lowest_action):
        env = gymnasium.wrappers.TransformAction(env, lambda action: action + lowest_action, actions)
    return env
