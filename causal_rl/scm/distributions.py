"""The laws of variables. Each owns one uniform noise, and gives the value of its quantile function there."""

import copy
import math
from collections.abc import Callable, Collection, Iterator
from typing import Any, ClassVar, Self

import numpy as np

from causal_rl.errors import ModelError
from causal_rl.scm import quantiles
from causal_rl.scm.capture import capture
from causal_rl.scm.domains import as_number
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.outcomes import Floats, Integers, Outcomes

SUM_TOLERANCE = 1e-6
"""How far from one probabilities may sum: enough for float32. They are then scaled to sum to one."""


class Distribution:
    """A law whose ``parameters`` are constants or mechanisms.

    ``valid`` is written with operators alone, so that it serves numbers, arrays and the compiler. ``quantile`` is
    scalar. The other methods take an array, or one number for all rows, for each parameter.
    """

    names: ClassVar[tuple[str, ...]] = ()
    requirement: ClassVar[str] = ""
    continuous: bool = False
    vector: ClassVar[bool] = False
    """Whether the parameter is a sequence of numbers."""
    form: ClassVar[str] = "one real number"
    """What a parameter's function must return."""
    derive: Callable[..., list[Any]] | None = None
    """For a law with no parameters of its own: works them out from an evaluator and its columns."""
    shortcut: Callable[..., tuple[Integers, np.ndarray]] | None = None
    """For such a law: draws from an evaluator, its columns and the noise, with marks on those that are sure."""

    def __init__(self, *parameters: Any) -> None:
        self.parameters = tuple(map(self._parameter, self.names, parameters))
        if not any(self.mechanisms) and not self.valid(*self.parameters):
            raise ModelError(f"{self!r} is not a distribution: {self.complaint(*self.parameters)}.")

    def _parameter(self, name: str, value: Any) -> Any:
        if isinstance(value, Mechanism) or callable(value):
            return value if isinstance(value, Mechanism) else Mechanism(value)
        if (constant := self.convert(value)) is None:
            expected = "a sequence of numbers" if self.vector else "a number"
            hint = " Declare that as a variable of its own, and read it." * isinstance(value, Distribution)
            raise ModelError(f"{name} of {type(self).__name__} must be {expected} or a function, not {value!r}.{hint}")
        return constant

    def convert(self, value: Any) -> Any:
        """One parameter's value in plain numbers, or None if it has the wrong form."""
        return as_number(value)

    @property
    def mechanisms(self) -> Iterator[Mechanism]:
        return (parameter for parameter in self.parameters if isinstance(parameter, Mechanism))

    @property
    def parents(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(parent for mechanism in self.mechanisms for parent in mechanism.reads))

    def mapped(self, change: Callable[[Mechanism], Mechanism]) -> Self:
        twin = copy.copy(self)
        twin.parameters = tuple(change(item) if isinstance(item, Mechanism) else item for item in self.parameters)
        return twin

    def captured(self, known: Collection[str]) -> Self:
        return self.mapped(lambda mechanism: mechanism.captured(known))

    @property
    def inline(self) -> bool:
        """Whether ``quantile`` is a short formula, and not a search."""
        return True

    def complaint(self, *parameters: Any) -> str:
        return self.requirement

    def valid(self, *parameters: Any) -> Any:
        return True

    def quantile(self, u: float, *parameters: Any) -> Any:
        raise NotImplementedError

    def mean(self, *parameters: Any) -> Any:
        raise NotImplementedError

    def density(self, value: Any, *parameters: Any) -> Any:
        """The density of a continuous law, and the probability under a discrete one."""
        raise NotImplementedError

    def width(self, *parameters: Any) -> float:
        """The most outcomes that a discrete law has, found without listing them."""
        raise NotImplementedError

    def outcomes(self, size: int, *parameters: Any) -> tuple[Outcomes, Integers]:
        """A table of discrete laws, and which of them each of ``size`` rows follows."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.parameters))})"


class Point(Distribution):
    """A variable with no noise: a constant, or a function of its parents."""

    names = ("value",)

    def quantile(self, u: float, value: Any) -> Any:
        return value

    def __repr__(self) -> str:
        return repr(self.parameters[0])


class Bernoulli(Distribution):
    """1 with probability ``p``, and otherwise 0."""

    names, requirement = ("p",), "p must lie between 0 and 1"

    def __init__(self, p: Any) -> None:
        super().__init__(p)

    def valid(self, p: Any) -> Any:
        return (p >= 0) & (p <= 1)

    def quantile(self, u: float, p: float) -> int:
        return int(u > 1.0 - p)

    def mean(self, p: Any) -> Any:
        return p

    def density(self, value: Any, p: Any) -> Any:
        return p * (value == 1) + (1 - p) * (value == 0)

    def width(self, p: Any) -> float:
        return 2

    def outcomes(self, size: int, p: Any) -> tuple[Outcomes, Integers]:
        return _row_by_row(np.arange(2), np.column_stack([1.0 - p, p]), size)


class Categorical(Distribution):
    """``start + i`` with probability ``probs[i]``."""

    names, requirement, vector = ("probs",), "probabilities must not be negative, and must sum to 1", True
    form = "a sequence of probabilities"

    def __init__(self, probs: Any, start: int = 0) -> None:
        if not isinstance(first := as_number(start), int):
            raise ModelError(f"start of Categorical must be a whole number, not {start!r}.")
        self.start = first
        super().__init__(probs)

    def convert(self, value: Any) -> tuple[float, ...] | None:
        try:
            array = np.asarray(value, dtype=float)
        except (TypeError, ValueError):
            return None
        return tuple(array.tolist()) if array.ndim == 1 and len(array) else None

    @property
    def inline(self) -> bool:
        return False

    def complaint(self, probs: Any) -> str:
        return f"{self.requirement} (these sum to {sum(probs):.10g})"

    def valid(self, probs: Any) -> Any:
        if type(probs) is not tuple:
            return (abs(probs.sum(axis=-1) - 1) <= SUM_TOLERANCE) & (probs.min(axis=-1) >= 0)
        return (abs(sum(probs) - 1) <= SUM_TOLERANCE) & (min(probs) >= 0)

    def quantile(self, u: float, probs: tuple[float, ...]) -> int:
        totals = [probs[0]]
        for probability in probs[1:]:
            totals.append(totals[-1] + probability)
        return self.start + sum(u * totals[-1] > total for total in totals[:-1])

    def mean(self, probs: Any) -> Any:
        return self.start + np.asarray(probs) @ np.arange(np.shape(probs)[-1]) / np.sum(probs, axis=-1)

    def density(self, value: Any, probs: Any) -> Any:
        chosen = np.arange(np.shape(probs)[-1]) + self.start == np.asarray(value)[..., None]
        return np.sum(probs * chosen, axis=-1) / np.sum(probs, axis=-1)

    def width(self, probs: Any) -> float:
        return np.shape(probs)[-1]

    def outcomes(self, size: int, probs: Any) -> tuple[Outcomes, Integers]:
        return _row_by_row(self.start + np.arange(self.width(probs)), np.atleast_2d(probs), size)


class Uniform(Distribution):
    """A real number, evenly spread from ``low`` to ``high``."""

    names, requirement, continuous = ("low", "high"), "low must not exceed high, and both must be finite", True

    def __init__(self, low: Any, high: Any) -> None:
        super().__init__(low, high)

    def valid(self, low: Any, high: Any) -> Any:
        return (low <= high) & (high - low < math.inf)

    def quantile(self, u: float, low: float, high: float) -> float:
        return low + (high - low) * u

    def mean(self, low: Any, high: Any) -> Any:
        return (low + high) / 2

    def density(self, value: Any, low: Any, high: Any) -> Any:
        return np.where((low <= value) & (value <= high), 1.0 / np.subtract(high, low), 0.0)


class Normal(Distribution):
    """A Gaussian with this ``mean`` and standard deviation ``sd``."""

    names, requirement, continuous = ("mean", "sd"), "sd must not be negative, and both must be finite", True

    def __init__(self, mean: Any, sd: Any) -> None:
        super().__init__(mean, sd)

    def valid(self, mean: Any, sd: Any) -> Any:
        return (sd >= 0) & (abs(mean) + sd < math.inf)

    def quantile(self, u: float, mean: float, sd: float) -> float:
        return mean + sd * quantiles.standard_normal(u)

    def mean(self, mean: Any, sd: Any) -> Any:
        return mean

    def density(self, value: Any, mean: Any, sd: Any) -> Any:
        bell = np.exp(-0.5 * np.square(np.subtract(value, mean) / sd)) / (sd * math.sqrt(2 * math.pi))
        return np.where(sd > 0, bell, np.where(value == mean, math.inf, 0.0))


class Listed(Distribution):
    """One of a table of discrete laws, picked by ``row``. Sparse transition matrices are declared this way."""

    names, requirement = ("row",), "the row must be in the table"

    def __init__(self, table: Outcomes, row: Any = 0) -> None:
        self.table = Outcomes(capture(table.starts), capture(table.values), capture(table.probabilities), table.cut)
        super().__init__(row)

    @property
    def inline(self) -> bool:
        return False

    def valid(self, row: Any) -> Any:
        return (row >= 0) & (row < len(self.table.starts) - 1)

    def quantile(self, u: float, row: int) -> Any:
        first, last = self.table.starts[row], self.table.starts[row + 1] - 1
        return self.table.values[first + self.table.cumulative[first:last].searchsorted(u)].item()

    def mean(self, row: Any) -> Any:
        return self.table.expect(row, self.table.values)

    def density(self, value: Any, row: Any) -> Any:
        value, row = np.broadcast_arrays(np.atleast_1d(value), row)
        source, places = self.table.spread(row)
        matches = self.table.values[places] == value[source]
        return np.bincount(source, self.table.probabilities[places] * matches, len(row))

    def width(self, row: Any) -> float:
        return float(np.mean(self.table.counts[row]))

    def outcomes(self, size: int, row: Any) -> tuple[Outcomes, Integers]:
        return self.table, np.broadcast_to(row, size)


def _row_by_row(values: np.ndarray, weights: Floats, size: int) -> tuple[Outcomes, Integers]:
    return Outcomes.dense(values, weights), np.arange(size) if len(weights) == size else np.zeros(size, np.int64)
