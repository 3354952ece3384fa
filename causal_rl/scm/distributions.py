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
from causal_rl.scm.outcomes import Floats, Integers, Outcomes, distinct_rows

SUM_TOLERANCE = 1e-6
"""How far from one probabilities may sum: enough for float32. They are then scaled to sum to one."""

NEGLIGIBLE_TAIL = 1e-16
LARGEST_COUNT = 10**9

MARGIN, LARGEST_STEADY_MEAN = 1e-9, 1e5
"""Up to this mean, SciPy's distribution functions of counts err by far less than this margin."""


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


class Count(Distribution):
    """A law on 0, 1, 2, … with one peak, listed over a window around its mean."""

    @property
    def inline(self) -> bool:
        return False

    def window(self, *parameters: Any) -> tuple[Any, Any]:
        """The first and the last count worth listing."""
        raise NotImplementedError

    def width(self, *parameters: Any) -> float:
        first, last = self.window(*parameters)
        return float(np.max(last - first)) + 1

    def outcomes(self, size: int, *parameters: Any) -> tuple[Outcomes, Integers]:
        chosen, laws = distinct_rows(list(parameters), size)
        columns = [np.broadcast_to(parameter, size)[chosen, None] for parameter in parameters]
        first, _ = self.window(*columns)
        values = first.astype(np.int64) + np.arange(int(self.width(*columns)))
        weights, cut = self.trim(self.density(values, *columns), *columns)
        return Outcomes.dense(values, weights, cut), laws

    def at_most(self, count: Any, *parameters: Any) -> Floats:
        """The distribution function, at counts that can occur."""
        raise NotImplementedError

    def spread_and_skew(self, *parameters: Any) -> tuple[Any, Any]:
        """The variance, and the third central moment over the variance."""
        raise NotImplementedError

    def guessed(self, u: Floats, *parameters: Any) -> tuple[Integers, np.ndarray]:
        """Quantiles found without listing the laws, by a few steps from a Cornish-Fisher guess, and which are sure.

        This is for rows that each have a law of their own. A sure one is well inside its count's share of the noise.
        """
        from scipy.special import ndtri

        columns = [np.broadcast_to(item, len(u)) for item in parameters]
        mean, (variance, skew), z = (
            self.mean(*columns),
            self.spread_and_skew(*columns),
            ndtri(u.clip(MARGIN, 1 - MARGIN)),
        )
        first, last = self.window(*columns)
        counts = np.clip(np.rint(mean + z * np.sqrt(variance) + skew * (z * z - 1) / 6), first, last)
        sure, rows = np.zeros(len(u), bool), np.flatnonzero(mean <= LARGEST_STEADY_MEAN)
        for _ in range(3):
            laws = [column[rows] for column in columns]
            above = self.at_most(counts[rows], *laws) - u[rows]
            below = self.density(counts[rows], *laws) - above
            sure[rows] = (above > MARGIN) & (below > MARGIN)
            counts[rows] += (above < -MARGIN) * 1.0 - (below < -MARGIN)
            rows = rows[np.minimum(above, below) < -MARGIN]
        return counts.astype(np.int64), sure

    def trim(self, weights: Floats, *parameters: Any) -> tuple[Floats, float]:
        """Drop the upper tail where it is negligible, and say how much probability may be gone."""
        tail = np.cumsum(weights[:, ::-1], axis=1)[:, ::-1]
        return np.where(tail > NEGLIGIBLE_TAIL, weights, 0.0), 2 * NEGLIGIBLE_TAIL


class Binomial(Count):
    """The number of successes in ``n`` trials, each with probability ``p``."""

    names, requirement = ("n", "p"), "n must be a whole number from 0 to 10^9, and p must lie between 0 and 1"
    LISTED_WHOLE = 256

    def __init__(self, n: Any, p: Any) -> None:
        super().__init__(n, p)

    @property
    def inline(self) -> bool:
        return isinstance(self.parameters[0], int) and self.parameters[0] <= 12

    def valid(self, n: Any, p: Any) -> Any:
        return (n >= 0) & (n <= LARGEST_COUNT) & (n % 1 == 0) & (p >= 0) & (p <= 1)

    def quantile(self, u: float, n: int, p: float) -> int:
        return quantiles.few_trials(u, n, p) if self.inline else quantiles.binomial(u, n, p)

    def mean(self, n: Any, p: Any) -> Any:
        return n * p

    def density(self, value: Any, n: Any, p: Any) -> Any:
        k = np.clip(value, 0, n)
        logs = _log_poisson(n - k, n * (1 - p)) - _log_poisson(n, n) + _log_poisson(k, n * p)
        return np.exp(logs) * (k == value) * (k % 1 == 0)

    def at_most(self, count: Any, n: Any, p: Any) -> Floats:
        from scipy.special import betaincc

        return np.where(count < n, betaincc(count + 1, np.maximum(n - count, 1), p), 1.0)

    def spread_and_skew(self, n: Any, p: Any) -> tuple[Any, Any]:
        return n * p * (1 - p), 1 - 2 * p

    def window(self, n: Any, p: Any) -> tuple[Any, Any]:
        reach = np.where(n <= self.LISTED_WHOLE, n, 9 * np.sqrt(n * p * (1 - p)) + quantiles.REACH)
        return np.maximum(0, np.floor(n * p - reach)), np.minimum(n, np.ceil(n * p + reach))

    def trim(self, weights: Floats, n: Any, p: Any) -> tuple[Floats, float]:
        return (weights, 0.0) if np.max(n) <= self.LISTED_WHOLE else super().trim(weights)


class Poisson(Count):
    """The number of arrivals, when ``rate`` are expected."""

    names, requirement = ("rate",), "rate must lie between 0 and 10^9"

    def __init__(self, rate: Any) -> None:
        super().__init__(rate)

    def valid(self, rate: Any) -> Any:
        return (rate >= 0) & (rate <= LARGEST_COUNT)

    def quantile(self, u: float, rate: float) -> int:
        return quantiles.poisson(u, rate)

    def mean(self, rate: Any) -> Any:
        return rate

    def density(self, value: Any, rate: Any) -> Any:
        k = np.maximum(value, 0)
        return np.exp(_log_poisson(k, rate)) * (k == value) * (k % 1 == 0)

    def at_most(self, count: Any, rate: Any) -> Floats:
        from scipy.special import pdtr

        return pdtr(count, rate)

    def spread_and_skew(self, rate: Any) -> tuple[Any, Any]:
        return rate, 1.0

    def window(self, rate: Any) -> tuple[Any, Any]:
        reach = 9 * np.sqrt(rate) + quantiles.REACH
        return np.maximum(0, np.floor(rate - reach)), np.ceil(rate + reach)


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


def _log_poisson(count: Any, rate: Any) -> Any:
    """log(rateᵏ exp(−rate) / k!). For a large count, Stirling's series avoids subtracting huge terms."""
    from scipy.special import gammaln, xlogy

    k = np.asarray(count, dtype=float)
    plain = xlogy(k, rate) - rate - gammaln(k + 1)
    if k.max(initial=0) < quantiles.STIRLING_FROM:
        return plain
    with np.errstate(all="ignore"):
        series = k**-3 / 360 - 1 / (12 * k) - 0.5 * np.log(math.tau * k)
        near = (k >= quantiles.STIRLING_FROM) & (rate > k / 2)
        return np.where(near, k * np.log1p((rate - k) / k) - (rate - k) + series, plain)


def _row_by_row(values: np.ndarray, weights: Floats, size: int) -> tuple[Outcomes, Integers]:
    return Outcomes.dense(values, weights), np.arange(size) if len(weights) == size else np.zeros(size, np.int64)
