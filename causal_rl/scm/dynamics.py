"""State variables, with the variables that start them and move them. A model has these, and so has a memory."""

import difflib
import graphlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gymnasium.spaces import Space

from causal_rl.errors import ModelError, listing, suggestion
from causal_rl.scm.domains import FLAG, REALS, Domain
from causal_rl.scm.variables import Variable, declare

OUTCOMES = {
    "reward": (REALS, "Keep it finite."),
    "terminated": (FLAG, "It must be true or false."),
}


@dataclass(frozen=True)
class Dynamics:
    state: dict[str, Domain] = field(default_factory=dict)
    initial: dict[str, Variable] = field(default_factory=dict)
    step: dict[str, Variable] = field(default_factory=dict)

    def __or__(self, other: "Dynamics") -> "Dynamics":
        return Dynamics(self.state | other.state, self.initial | other.initial, self.step | other.step)

    @property
    def names(self) -> list[str]:
        return [*self.initial, *self.step]


def is_internal(name: str) -> bool:
    """Whether this is bookkeeping of the library's own, such as a policy's clock. Such names are in brackets."""
    return name.removeprefix("next_").startswith("(")


def misnamed(name: str, variables: Collection[str]) -> str:
    """The way out for a question that names something other than a variable."""
    stem, _, step = str(name).rpartition("_")
    if stem in variables and step.isdigit():
        return f"Name `{stem}`, with at={step}."
    return "Returns are in rollout(...).returns." if name == "return" else suggestion(name, variables)


def declare_dynamics(
    state: Mapping[str, Space],
    initial: Mapping[str, Any],
    step: Mapping[str, Any],
    *,
    at_start: Collection[str],
    in_step: Collection[str],
    section: str,
) -> Dynamics:
    """Check and capture a declaration. Its entries may also read the names ``at_start`` and ``in_step``."""
    domains = {name: Domain.of(space, f'{section}["{name}"]') for name, space in state.items()}
    helpers = [name for name in initial if name not in state]
    uses = Counter([*state, *helpers, *step, *{*at_start, *in_step}])
    problems = [f"`{name}` is declared twice. Give one of them another name." for name in uses if uses[name] > 1]
    problems += [_missing(name, "initial", initial, state) for name in state if name not in initial]
    moved = [f"next_{name}" for name in state]
    problems += [_missing(name, "step", step, moved) for name in moved if name not in step]
    if problems:
        raise ModelError("\n".join(problems))

    limits: dict[str, tuple[Domain | None, str]] = dict(OUTCOMES)
    for name in domains:
        limits[name] = limits[f"next_{name}"] = (
            domains[name],
            f'Clip it in the mechanism, or widen {section}["{name}"].',
        )
    starting, stepping = {*initial, *at_start}, {*state, *step, *in_step}
    known = sorted(starting | stepping)
    parts: list[dict[str, Variable]] = [{}, {}]
    for part, entries, readable, rule in (
        (parts[0], initial, starting, "does not exist before step 0. `initial` reads only its own entries and params"),
        (parts[1], step, stepping, "exists only in `initial`. Make it a state variable to keep it"),
    ):
        for name, entry in entries.items():
            domain, remedy = limits.get(name, (None, ""))
            try:
                part[name] = declare(name, entry, domain, known, remedy)
            except ModelError as error:
                problems.append(str(error))
            else:
                problems += [
                    f"`{name}` reads `{item}`, which {rule}." for item in part[name].parents if item not in readable
                ]
    if problems:
        raise ModelError("\n".join(problems))
    return Dynamics(domains, *parts)


def _missing(name: str, section: str, entries: Collection[str], expected: Collection[str]) -> str:
    close = difflib.get_close_matches(name, [entry for entry in entries if entry not in expected], n=1, cutoff=0.75)
    hint = f"Is `{close[0]}` a misspelling of it?" if close else "Add one: every state variable needs it."
    return f"`{name}` has no entry in `{section}`. {hint}"


def in_causal_order(variables: Iterable[Variable]) -> tuple[Variable, ...]:
    """Parents before their children."""
    by_name = {variable.name: variable for variable in variables}
    sorter = graphlib.TopologicalSorter({name: variable.parents for name, variable in by_name.items()})
    try:
        return tuple(by_name[name] for name in sorter.static_order() if name in by_name)
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise ModelError(
            f"There is a cycle: {' → '.join(f'`{name}`' for name in cycle)}. Make one of {listing(cycle[:-1])} "
            "read something else. To use a value from the step before, keep it in a state variable."
        ) from None
