"""Frozen ``scipy.stats`` distributions as the laws of root variables."""

from typing import Any

import numpy as np

from causal_rl.errors import ModelError
from causal_rl.scm.counts import NEGLIGIBLE_TAIL
from causal_rl.scm.distributions import Distribution, Listed, Normal, Uniform
from causal_rl.scm.outcomes import Outcomes

MOST_OUTCOMES = 2**20


class ScipyLaw(Distribution):
    """A law that SciPy alone can evaluate, a whole column at a time."""

    def __init__(self, frozen: Any) -> None:
        self.frozen = frozen
        self.continuous = hasattr(frozen.dist, "pdf")
        super().__init__()

    @property
    def inline(self) -> bool:
        return False

    def quantile(self, u: Any) -> Any:
        value = self.frozen.ppf(u)
        return value if self.continuous else value.astype(np.int64)

    def mean(self) -> Any:
        return self.frozen.mean()

    def density(self, value: Any) -> Any:
        return self.frozen.pdf(value) if self.continuous else self.frozen.pmf(value)

    def width(self) -> float:
        return np.inf

    def __repr__(self) -> str:
        settings = [*map(repr, self.frozen.args), *(f"{name}={item!r}" for name, item in self.frozen.kwds.items())]
        return f"{self.frozen.dist.name}({', '.join(settings)})"


def is_scipy_law(value: object) -> bool:
    return hasattr(value, "ppf") and hasattr(value, "support")


def from_scipy(law: Any) -> Distribution:
    """The fastest equal of ``law``: one of our own where there is one, and a table if it is discrete."""
    if not hasattr(law, "dist"):
        if law.numargs:
            raise ModelError(f"is scipy.stats.{law.name} without its parameters. Call it: {law.name}({law.shapes}).")
        law = law()
    low, high = law.support()
    if np.ndim(low) or np.isnan(low):
        raise ModelError(f"is {ScipyLaw(law)!r}, whose parameters are not valid single numbers.")
    if law.dist.name == "norm":
        return Normal(law.mean(), law.std())
    if law.dist.name == "uniform":
        return Uniform(low, high)
    if hasattr(law.dist, "pdf"):
        return ScipyLaw(law)
    if hasattr(law.dist, "xk"):
        return Listed(Outcomes.dense(law.dist.xk + (low - law.dist.xk[0]), law.dist.pk[None]))
    return _listed(law, low, high)


def _listed(law: Any, low: float, high: float) -> Distribution:
    centre, reach = law.median(), 64
    while reach <= MOST_OUTCOMES:
        values = np.arange(max(low, centre - reach), min(high, centre + reach) + 1)
        weights = law.pmf(values)
        open_ends = [weights[end] * reach for end, bound in ((0, low), (-1, high)) if values[end] != bound]
        if sum(open_ends) < NEGLIGIBLE_TAIL and abs(weights.sum() - 1) < 1e-9:
            if open_ends:
                tails = np.minimum(np.cumsum(weights), np.cumsum(weights[::-1])[::-1])
                weights = np.where(tails > NEGLIGIBLE_TAIL, weights, 0.0)
            values = values.astype(np.int64) if np.all(values % 1 == 0) else values
            return Listed(Outcomes.dense(values, weights[None], 3 * NEGLIGIBLE_TAIL if open_ends else 0.0))
        reach *= 4
    return ScipyLaw(law)
