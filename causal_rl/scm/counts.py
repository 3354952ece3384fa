"""The laws of counts, which are too wide to list whole: their windows, cut tails and quantile searches."""

import math
from typing import Any

import numpy as np

from causal_rl.scm import quantiles
from causal_rl.scm.distributions import Distribution
from causal_rl.scm.outcomes import Floats, Integers, Outcomes, distinct_rows

NEGLIGIBLE_TAIL = 1e-16
LARGEST_COUNT = 10**9

MARGIN, LARGEST_STEADY_MEAN = 1e-9, 1e5
"""Up to this mean, SciPy's distribution functions of counts err by far less than this margin."""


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
