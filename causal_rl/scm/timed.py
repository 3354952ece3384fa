"""Interventions and evidence: values for named variables at chosen steps."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from causal_rl.errors import ModelError
from causal_rl.scm.domains import as_count, as_number
from causal_rl.scm.fingerprint import Fingerprint
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.pickling import HoldsFunctions

FOREVER = 2**62


class Always(enum.Enum):
    ALWAYS = "ALWAYS"

    def __repr__(self) -> str:
        return "ALWAYS"


ALWAYS = Always.ALWAYS
"""As the ``at`` of a `Do`: every step."""


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Timed(HoldsFunctions):
    items: tuple[tuple[str, Any], ...]
    at: int | range | Always

    def __init__(self, values: Mapping[str, Any], at: int | range | Always = 0) -> None:
        kind = type(self).__name__
        if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
            raise ModelError(
                f'{kind} takes a dict from names to values, as in {kind}({{"x": 0}}, at=3), not {values!r}.'
            )
        if isinstance(at, range):
            if not at or min(at[0], at[-1]) < 0:
                raise ModelError(f"{kind} is at {at}, which must hold at least one step and none below 0.")
            at = at if at.step > 0 else at[::-1]
        elif isinstance(at, list | tuple | set):
            raise ModelError(
                f"The `at` of a {kind} is a step, a range or ALWAYS, not {at!r}. "
                f"For any other steps, pass a list: [{kind}(values, at=step) for step in {at!r}]."
            )
        elif at is not ALWAYS:
            at = as_count(at, f"The `at` of a {kind}, unless it is a range or ALWAYS,")
        vars(self).update(items=tuple(values.items()), at=at)

    @property
    def values(self) -> dict[str, Any]:
        return dict(self.items)

    @property
    def steps(self) -> range:
        if isinstance(self.at, int):
            return range(self.at, self.at + 1)
        return self.at if isinstance(self.at, range) else range(FOREVER)

    @classmethod
    def listed(cls, argument: "Self | Mapping[str, Any] | Sequence[Any] | None") -> tuple[Self, ...]:
        """What ``do=`` or ``given=`` takes, as a flat tuple. A dict means step 0."""
        if argument is None:
            return ()
        if isinstance(argument, cls):
            return (argument,)
        if isinstance(argument, Mapping):
            return (cls(argument),)
        if isinstance(argument, list | tuple):
            return tuple(item for part in argument for item in cls.listed(part))
        raise ModelError(f"{cls.__name__.lower()}= takes a dict, a {cls.__name__} or a list of them, not {argument!r}.")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)) or (self.values.keys(), self.steps) != (other.values.keys(), other.steps):
            return False
        return all(alike(value, other.values[name]) for name, value in self.items)

    def __hash__(self) -> int:
        return hash((frozenset(self.values), self.steps))

    def __repr__(self) -> str:
        shown = (f"{name!r}: {Mechanism(item) if hasattr(item, '__code__') else item!r}" for name, item in self.items)
        return f"{type(self).__name__}({{{', '.join(shown)}}}, at={self.at!r})"


def alike(one: Any, other: Any) -> bool:
    """Whether two numbers are equal, or two functions, distributions or tables behave in the same way."""
    if (number := as_number(one)) is not None:
        return number == as_number(other)
    return one is other or Fingerprint(one) == Fingerprint(other)


class Do(Timed):
    """An intervention: each named variable gets a new mechanism ``at`` a step, a range of steps, or `ALWAYS`.

    A value is a constant, a function or a distribution. A function that names its own target reads the value that
    the target would have had.
    """


class Given(Timed):
    """Evidence: each named variable was seen to take a value, or to satisfy a predicate, ``at`` a step or a range."""


DoLike = Do | Mapping[str, Any] | Sequence[Do | Mapping[str, Any] | None] | None
GivenLike = Given | Mapping[str, Any] | Sequence[Given | Mapping[str, Any] | None] | None
