"""Evidence, checked against a model and sorted by the program that it bears on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from causal_rl.errors import ImpossibleEvidence, ModelError, QueryError
from causal_rl.scm.domains import FLAG, Number, as_number
from causal_rl.scm.dynamics import misnamed
from causal_rl.scm.fingerprint import Fingerprint
from causal_rl.scm.mechanisms import Mechanism, as_test_of, within
from causal_rl.scm.programs import Program
from causal_rl.scm.timed import ALWAYS, Given, GivenLike
from causal_rl.scm.variables import Variable, declare
from causal_rl.scm.world import World

Moment = tuple[int, bool]
"""A step, and whether this is its scored part rather than its arrival. Moments sort in the order they happen."""

CLOSE = 1e-9
"""Real values match evidence to this relative tolerance, so that 0.3 matches 0.1 + 0.2."""

FAR_TAIL = " If it needs a count from the far tail, which is cut, give the value of the count itself."


@dataclass(frozen=True)
class Condition:
    """The variable ``name`` took ``value``. Under a predicate, that variable is the predicate's truth.

    A real value that was rounded before it was logged has ``slack``.
    """

    name: str
    value: Number
    label: str = field(compare=False)
    predicate: Variable | None = None
    slack: float = 0.0

    def holds(self, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind != "f":
            return values == self.value
        return (values == self.value) | (np.abs(values - self.value) <= self.tolerance)

    @property
    def tolerance(self) -> float:
        return 0.0 if math.isinf(self.value) else max(CLOSE * abs(self.value), self.slack) or CLOSE**1.5


class Evidence:
    """The conditions at each moment. An episode must reach the ``last`` of them to count."""

    def __init__(self, world: World, given: GivenLike, horizon: int | None) -> None:
        self.conditions: dict[Moment, tuple[Condition, ...]] = {}
        for item in Given.listed(given):
            if item.at is ALWAYS:
                raise QueryError(f"{item!r} never ends. Give evidence at a step, or a range of steps.")
            for name, value in item.items:
                condition = world.model.memo.recall(("given", name, Fingerprint(value)), _condition, world, name, value)
                reads = condition.predicate.parents if condition.predicate else [name]
                locate(world, reads, item.steps[-1], horizon)
                for step in item.steps:
                    _require_unforced(world, condition, step)
                    self.add(locate(world, reads, step, horizon), condition)

    def add(self, moment: Moment, condition: Condition) -> None:
        present = self.conditions.get(moment, ())
        for other in present:
            if other.name == condition.name and other.value != condition.value:
                raise ImpossibleEvidence(f"{other.label} and {condition.label} cannot both hold. Keep one of them.")
        self.conditions[moment] = present if condition in present else (*present, condition)

    def __bool__(self) -> bool:
        return bool(self.conditions)

    def __iter__(self) -> Iterator[Moment]:
        return iter(sorted(self.conditions))

    def at(self, moment: Moment) -> tuple[Condition, ...]:
        return self.conditions.get(moment, ())

    @property
    def last(self) -> Moment | None:
        return max(self.conditions, default=None)

    def impossible(self, moment: Moment, cut: bool = False) -> ImpossibleEvidence:
        """``cut`` says that the tail of a count was left out."""
        labels = " and ".join(condition.label for condition in self.at(moment))
        if not labels:
            return ImpossibleEvidence(f"No episode outlasts step {moment[0]}. Ask about an earlier step.")
        error = ImpossibleEvidence(
            f"The evidence {labels} at step {moment[0]} has probability zero, under this policy and with all that came "
            "before. To force a value rather than observe it, use `do`." + FAR_TAIL * cut
        )
        error.moment = moment
        return error


def with_predicates(program: Program, conditions: tuple[Condition, ...]) -> Program:
    return program.extended(tuple(condition.predicate for condition in conditions if condition.predicate))


def locate(world: World, names: list[str] | tuple[str, ...], step: int, horizon: int | None) -> Moment:
    """The moment of ``step`` at which all of these variables have values."""
    dynamics = world.dynamics
    names = [name for name in names if name not in world.model.params]
    scored = [name for name in names if name not in dynamics.initial]
    for name in names:
        if name in dynamics.initial and name not in dynamics.state and (step or scored):
            raise QueryError(
                f"`{name}` exists only in `initial`. Ask about it at step 0, beside start variables alone."
            )
    if horizon is not None and step + bool(scored) > horizon:
        raise QueryError(
            f"`{(scored or names)[0]}` has no value at step {step}, which is past the horizon of {horizon} steps. "
            "Ask about an earlier step, or lengthen the horizon."
        )
    return step, bool(scored)


def require_variable(world: World, name: str, role: str) -> None:
    names = [*world.model.variables, *world.dynamics.names]
    if isinstance(name, str) and name in world.model.params:
        raise QueryError(f"`{name}` is a param, not a variable. Use model.with_params({name}=...).")
    if name not in names:
        raise QueryError(f"{role} names `{name}`, which is not a variable. {misnamed(name, dict.fromkeys(names))}")


def _require_unforced(world: World, condition: Condition, step: int) -> None:
    for override in world.overrides:
        if override.name == condition.name and step in override.do.steps:
            forced = as_number(override.do.items[0][1])
            if forced is not None and not condition.holds(np.array(forced)):
                raise ImpossibleEvidence(
                    f"The evidence {condition.label} at step {step} has probability zero under {override.do!r}, since "
                    "`given` holds in the intervened model. For the effect on those who would have had that value, "
                    "put it in the log of counterfactual(model, policy, log, do=..., horizon=...)."
                )


def _condition(world: World, name: str, value: Any) -> Condition:
    require_variable(world, name, "`given`")
    if (number := as_number(value)) is not None:
        domain = world.domain(name)
        accepted = domain.accept(number) if domain else number if number == number else None
        if accepted is None:
            raise ImpossibleEvidence(
                f"`{name}` cannot be {value}: its range is {domain or 'the numbers'}. Pick a value in it."
            )
        return Condition(name, accepted, f"`{name}` = {value}")
    if isinstance(value, tuple) and len(value) == 2 and None not in map(as_number, value):
        value = within(name, *value)
    if not callable(value) and not isinstance(value, Mechanism):
        raise ModelError(
            f"The evidence on `{name}` must be a number or a predicate, or a pair (low, high), not {value!r}."
        )
    known = [*world.model.variables, *world.dynamics.names, *world.model.params]
    predicate = declare(f"given {name}", as_test_of(name, value, known), FLAG, known, "It must be true or false.")
    predicate = replace(predicate, name=f"given {name} ({id(predicate.law):x})")
    return Condition(predicate.name, 1, f"on `{name}`", predicate)
