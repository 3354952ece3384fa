"""One stretch of an episode as a flat list of variables: the description that every executor runs."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from causal_rl.scm.domains import Domain
from causal_rl.scm.variables import Variable

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Program:
    """Turns one state into the next. It draws the start, applies interventions on the state, or takes a step.

    ``inputs`` maps the program's own names to the state variables, or free actions, whose values they are given.
    ``outputs`` maps each state variable to the name that holds its new value. A step is ``scored``: it has ``reward``
    and ``terminated``. ``diffuse`` names the state variables that continuous noise spreads out.
    """

    variables: tuple[Variable, ...]
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    domains: Mapping[str, Domain]
    actions: tuple[str, ...]
    params: Mapping[str, Any]
    scored: bool
    diffuse: frozenset[str]
    cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def by_name(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.variables}

    @cached_property
    def results(self) -> tuple[str, ...]:
        """What running the program must compute. Actions are among them so that a bad one is always noticed."""
        return (*(("reward", "terminated", *self.actions) if self.scored else ()), *self.outputs.values())

    @cached_property
    def spread_out(self) -> frozenset[str]:
        """The names whose values continuous noise spreads out."""
        return spread_out(self.variables, {name for name, source in self.inputs.items() if source in self.diffuse})

    @cached_property
    def can_end(self) -> bool:
        return self.scored and (self.by_name["terminated"].random or self.by_name["terminated"].law.parameters != (0,))

    @property
    def state(self) -> dict[str, Domain]:
        return {name: self.domains[name] for name in self.outputs}

    def domain(self, name: str) -> Domain | None:
        return self.domains[self.inputs[name]] if name in self.inputs else self.by_name[name].domain

    def needed(self, targets: Iterable[str]) -> tuple[Variable, ...]:
        """The variables among ``targets`` and their ancestors, in order."""
        wanted = set(targets)
        for variable in reversed(self.variables):
            if variable.name in wanted:
                wanted.update(variable.parents)
        return tuple(variable for variable in self.variables if variable.name in wanted)

    def extended(self, extra: tuple[Variable, ...]) -> "Program":
        """This program with further variables that read it."""
        return self.recall(extra, lambda: replace(self, variables=self.variables + extra)) if extra else self

    def recall(self, key: Hashable, make: Callable[[], T]) -> T:
        """What an executor worked out for this program, kept for as long as the program is."""
        if key not in self.cache:
            self.cache[key] = make()
        return self.cache[key]

    @property
    def nbytes(self) -> int:
        return sum(getattr(item, "nbytes", 0) for item in list(self.cache.values()))


def spread_out(variables: Iterable[Variable], sources: Collection[str]) -> frozenset[str]:
    """``sources``, and the real-valued variables that they or a continuous draw reach."""
    names = set(sources)
    for variable in variables:
        discrete = (variable.domain and variable.domain.integer) or variable.random
        if variable.law.continuous or (not discrete and names.intersection(variable.parents)):
            names.add(variable.name)
    return frozenset(names)
