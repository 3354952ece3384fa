"""The law of one variable at one step."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_rl.engine.exact.evaluation import exact_law
from causal_rl.engine.exact.transitions import Budget
from causal_rl.engine.noise import as_seed
from causal_rl.engine.simulation.recording import Sample, sample_variable
from causal_rl.engine.simulation.runner import Engine
from causal_rl.errors import QueryError
from causal_rl.interventions.questions import EPISODES, Method, Question, answer
from causal_rl.interventions.values import Value
from causal_rl.scm.domains import as_count, as_number
from causal_rl.scm.evidence import Condition, locate, require_variable
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.timed import DoLike, GivenLike

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Marginal:
    """The distinct ``values`` of a variable, rising, with their ``probabilities``. ``law[x]`` is the chance of x.

    A simulated law is that of its weighted draws, so a continuous variable has a value for each.
    """

    variable: str
    step: int
    values: np.ndarray
    probabilities: np.ndarray
    episodes: int | None = None
    _sample: Sample | None = field(default=None, repr=False)

    @property
    def exact(self) -> bool:
        return self._sample is None

    @property
    def mean(self) -> float:
        return float(self.values @ self.probabilities)

    @property
    def sd(self) -> float:
        return math.sqrt(np.square(self.values - self.mean) @ self.probabilities)

    @property
    def stderr(self) -> float:
        """The standard error of `mean`."""
        return self._expect(lambda values: values).stderr

    def probability(self, event: float | Callable[[Any], Any]) -> Value:
        """The chance of a value, or that a predicate holds, with its standard error."""
        if callable(event):
            return self._expect(np.vectorize(lambda value: bool(event(value)), otypes=[float]))
        if as_number(event) is None:
            raise QueryError(f"An event on `{self.variable}` is a number or a predicate, not {event!r}.")
        return self._expect(Condition(self.variable, event, "").holds)

    def quantile(self, level: float) -> float:
        if not 0 <= level <= 1:
            raise QueryError(f"A quantile's level must be from 0 to 1, not {level!r}.")
        place = np.cumsum(self.probabilities)[:-1].searchsorted(level - 1e-12)
        return self.values[place].item()

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame({"value": self.values, "probability": self.probabilities})

    def plot(self) -> "Figure":
        from causal_rl.plots import plot_law

        return plot_law(self.values, self.probabilities, f"{self.variable} at step {self.step}")

    def _expect(self, function: Callable[[np.ndarray], np.ndarray]) -> Value:
        if self._sample is None:
            return Value(float(function(self.values) @ self.probabilities))
        outcomes, weights = function(self._sample.values), self._sample.weights
        mean = float(outcomes @ weights)
        variance = np.square(np.bincount(self._sample.founders, weights * (outcomes - mean))).sum()
        return Value(mean, math.sqrt(variance), exact=False, episodes=self.episodes)

    def __getitem__(self, value: float) -> float:
        return self.probability(value).mean

    __iter__ = None  # Indexing by value would otherwise make it look like an endless sequence.

    def __repr__(self) -> str:
        source = "exact" if self.exact else f"from {self.episodes:,} episodes"
        lines = [f"{self.variable} at step {self.step} ({source}): mean {self.mean:.6g}, sd {self.sd:.4g}"]
        if len(self.values) <= 24:
            return "\n".join(
                lines + [f"  {x:>10.6g}  {p:.6f}" for x, p in zip(self.values, self.probabilities, strict=True)]
            )
        return "\n".join(
            lines + [f"  {level:>4.0%}  {self.quantile(level):.6g}" for level in (0.05, 0.25, 0.5, 0.75, 0.95)]
        )


def distribution(
    model: CausalMDP,
    policy: Any,
    variable: str,
    *,
    at: int = 0,
    do: DoLike = None,
    given: GivenLike = None,
    horizon: int | None = None,
    method: Method = "auto",
    episodes: int = EPISODES,
    seed: int | None = 0,
    threads: int | None = None,
    engine: Engine = "auto",
) -> Marginal:
    """The law of ``variable`` at step ``at``, among the episodes that reach it. Evidence may be earlier or later."""
    question = Question.of(model, policy, do, given, horizon, None)
    require_variable(question.world, variable, "`distribution`")
    moment = locate(question.world, [variable], as_count(at, "at"), question.horizon)
    episodes, number, plan = as_count(episodes, "episodes", 2), as_seed(seed), question.plan(engine)

    def exactly(budget: Budget) -> Marginal:
        return Marginal(
            variable, at, *_grouped(*exact_law(question.world, question.evidence, variable, moment, budget))
        )

    def by_simulation(threads: int) -> Marginal:
        sample = sample_variable(plan, variable, moment, episodes, number, threads)
        return Marginal(variable, at, *_grouped(sample.values, sample.weights), episodes, sample)

    return answer(method, threads, exactly, by_simulation)


def _grouped(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distinct values and their total weights. Reals that differ by rounding alone are one value."""
    distinct, groups = np.unique(values, return_inverse=True)
    weights = np.bincount(groups, weights)
    if distinct.dtype.kind != "f":
        return distinct, weights
    firsts = np.flatnonzero(np.append(True, ~np.isclose(distinct[1:], distinct[:-1], rtol=1e-13, atol=0)))
    return distinct[firsts], np.add.reduceat(weights, firsts)
