"""A named variable, and what it means to evaluate one in plain Python. Every faster path defers to this one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from causal_rl.errors import MechanismError, ModelError, NotLogged, QueryError, suggestion
from causal_rl.scm.distributions import Distribution, Point
from causal_rl.scm.domains import Domain, Number, as_number
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.scipy_laws import from_scipy, is_scipy_law

CLOCK = (
    "Nothing reads the step itself. For a schedule, force the variable with do=Do({...}, at=range(...)). Or keep a "
    "clock, as a state variable or in a Policy's memory, with `next_clock` = min(clock + 1, last)."
)


class Uncovered(QueryError):
    """A policy's table has no entry for its inputs. The message holds the way out."""


@dataclass(frozen=True, eq=False)
class Variable:
    """``noise`` names the stream that the variable draws from. ``remedy`` is the way out when it leaves its domain."""

    name: str
    law: Distribution
    domain: Domain | None
    noise: str
    remedy: str = ""

    @cached_property
    def parents(self) -> tuple[str, ...]:
        return self.law.parents

    @cached_property
    def random(self) -> bool:
        return not isinstance(self.law, Point)

    def evaluate(self, values: Mapping[str, Any], u: float, step: int | None) -> Number:
        """The variable's value, given its parents' ``values`` and its noise."""
        return self.check(self.law.quantile(u, *self.parameters(values, step)), values, step)

    def parameters(self, values: Mapping[str, Any], step: int | None) -> list[Any]:
        law = self.law
        found = [self.call(item, values, step) if isinstance(item, Mechanism) else item for item in law.parameters]
        if not law.valid(*found):
            raise self.lawless(found, values, step)
        return found

    def call(self, mechanism: Mechanism, values: Mapping[str, Any], step: int | None) -> Any:
        """One parameter of the law, in plain numbers."""
        try:
            if mechanism.batched:
                result = mechanism.fn(*(as_batch(values[parent], 1) for parent in mechanism.reads))
                result = np.asarray(result)[0] if np.ndim(result) > self.law.vector else result
            else:
                result = mechanism.fn(*[values[parent] for parent in mechanism.reads])
        except Exception as error:
            raise self.failure(error, values, step) from error
        if (converted := self.law.convert(result)) is None:
            hint = " To draw from it, make it the variable's whole entry, with functions as its parameters."
            remedy = f"Its function must return {self.law.form}." + (hint if isinstance(result, Distribution) else "")
            raise self.error(f"got {_short(result)}{_at(step)}", values, remedy)
        return converted

    def check(self, value: Any, values: Mapping[str, Any], step: int | None) -> Number:
        if type(value) not in (int, float):
            value = as_number(value)
        if value != value:
            raise self.error(f"was NaN{_at(step)}", values, "Guard the arithmetic in its mechanism.")
        if self.domain is None:
            return value
        if (accepted := self.domain.accept(value)) is None:
            if self.domain.low < value < self.domain.high:
                raise self.error(
                    f"is not a whole number{_at(step)}: it was {value}", values, "Round it, or declare a Box."
                )
            raise self.error(f"left its range {self.domain}{_at(step)}: it was {value}", values, self.remedy)
        return accepted

    def lawless(self, parameters: list[Any], values: Mapping[str, Any], step: int | None) -> MechanismError:
        law = self.law
        shown = ", ".join(f"{name}={_short(item)}" for name, item in zip(law.names, parameters, strict=True))
        remedy = f"In a {type(law).__name__}, {law.complaint(*parameters)}."
        return self.error(f"has no distribution{_at(step)}: it had {shown}", values, remedy)

    def failure(self, error: Exception, values: Mapping[str, Any], step: int | None) -> MechanismError:
        if isinstance(error, NotLogged):
            return NotLogged(f"{error.args[0]}{_at(step)}{self._from(values)}.", *error.args[1:])
        if isinstance(error, Uncovered):
            return self.error(f"has no action{_at(step)}", values, str(error))
        problem = f"raised {type(error).__name__} ({error}){_at(step)}"
        return self.error(problem, values, "Make the mechanism handle these inputs.")

    def error(self, problem: str, values: Mapping[str, Any], remedy: str) -> MechanismError:
        return MechanismError(f"`{self.name}` {problem}{self._from(values)}. {remedy}".strip())

    def _from(self, values: Mapping[str, Any]) -> str:
        inputs = ", ".join(f"{parent}={_short(values[parent])}" for parent in self.parents if parent in values)
        return f", from {inputs}" if inputs else ""


def declare(name: str, entry: Any, domain: Domain | None, known: Collection[str], remedy: str = "") -> Variable:
    """Capture what a user wrote for ``name``: a constant, a function or a distribution. It may read ``known``."""
    try:
        law = _as_law(entry).captured(known)
    except ModelError as error:
        raise ModelError(f"`{name}` {error}") from None
    if unknown := [parent for parent in law.parents if parent not in known]:
        others = [other for other in known if other != name]
        hints = {item: CLOCK if item in ("step", "t", "time") else suggestion(item, others) for item in unknown}
        raise ModelError("\n".join(f"`{name}` reads `{item}`, which is not defined. {hints[item]}" for item in unknown))
    variable = Variable(name, law, domain, name, remedy)
    if not variable.random and not any(law.mechanisms):
        variable.evaluate({}, 0.5, None)
    return variable


def as_batch(value: Any, size: int) -> Any:
    """What a batched function gets for one parent: a column for a number, and any other param as it is."""
    return np.full(size, value) if isinstance(value, int | float) else value


def _as_law(entry: Any) -> Distribution:
    if isinstance(entry, Distribution):
        return entry
    if isinstance(entry, type) and issubclass(entry, Distribution):
        raise ModelError(f"is the class {entry.__name__}. Call it: {entry.__name__}({', '.join(entry.names)}).")
    if is_scipy_law(entry):
        return from_scipy(entry)
    if isinstance(entry, Mechanism) or callable(entry) or as_number(entry) is not None:
        return Point(entry)
    raise ModelError(f"is {_short(entry)}. A variable is a number, a function of its parents, or a distribution.")


def _at(step: int | None) -> str:
    return "" if step is None else f" at step {step}"


def _short(value: Any) -> str:
    text = " ".join(repr(value).split())
    return text if len(text) <= 80 else text[:77] + "..."
