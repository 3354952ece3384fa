"""The value of a policy under interventions and evidence, and the effect of an intervention."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, SupportsFloat

import numpy as np

from causal_rl.engine.exact.evaluation import exact_value
from causal_rl.engine.exact.transitions import Budget
from causal_rl.engine.noise import as_seed
from causal_rl.engine.simulation.estimates import Combination, mean_return
from causal_rl.engine.simulation.runner import Engine, as_engine
from causal_rl.interventions.questions import EPISODES, Method, Question, answer
from causal_rl.interventions.switching import per_switch, scored_from_switch
from causal_rl.scm.domains import as_count
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.timed import DoLike, GivenLike

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Value:
    """An expected return. An ``exact`` one is within ``error_bound`` of the truth; a simulated one has a ``stderr``."""

    mean: float
    stderr: float = 0.0
    exact: bool = True
    error_bound: float | None = None
    episodes: int | None = None

    @property
    def interval(self) -> tuple[float, float]:
        """The error bound around an exact value, or a 95% confidence interval around a simulated one."""
        reach = self.error_bound or 1.959964 * self.stderr
        return self.mean - reach, self.mean + reach

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame([asdict(self)])

    def __float__(self) -> float:
        return self.mean

    def __lt__(self, other: SupportsFloat) -> bool:
        return self.mean < float(other)

    def __gt__(self, other: SupportsFloat) -> bool:
        return self.mean > float(other)

    def __sub__(self, other: SupportsFloat) -> float:
        """The difference of the means. `effect` gives one with its error."""
        return self.mean - float(other)

    def __rsub__(self, other: SupportsFloat) -> float:
        return float(other) - self.mean

    def __format__(self, spec: str) -> str:
        return format(self.mean, spec) if spec else str(self)

    def __repr__(self) -> str:
        if self.exact:
            return f"Value({self.mean:.8g}, exact)"
        return f"Value({self.mean:.6g} ± {self.stderr:.2g}, from {self.episodes:,} episodes)"


def value(
    model: CausalMDP,
    policy: Any,
    *,
    do: DoLike = None,
    given: GivenLike = None,
    horizon: int | None = None,
    discount: float | None = None,
    from_switch: bool = False,
    method: Method = "auto",
    episodes: int = EPISODES,
    seed: int | None = 0,
    threads: int | None = None,
    engine: Engine = "auto",
    scheduler: Any = None,
) -> Value:
    """E[Σ γᵗ rₜ | do, given] under ``policy``, with the return counted from step 0.

    ``given`` is evidence in the intervened model. ``horizon`` and ``discount`` replace the model's own. ``"auto"`` is
    exact where the model is finite and small enough, and otherwise simulates ``episodes``: here, or on the Dask cluster
    whose address or client is ``scheduler``. None of ``threads``, ``engine`` and ``scheduler`` changes the answer.

    ``from_switch`` scores ``option.then(policy)`` as the paper does: among the episodes that switch, with the return,
    the discount and the horizon all counted from there.
    """
    question = Question.of(model, policy, do, given, horizon, discount)
    if from_switch:
        return combined(
            lambda exact: scored_from_switch(question, exact),
            per_switch,
            method,
            episodes,
            seed,
            threads,
            engine,
            scheduler,
        )
    return combined(lambda exact: [question], difference, method, episodes, seed, threads, engine, scheduler)


def effect(
    model: CausalMDP,
    policy: Any,
    *,
    do: DoLike,
    versus: DoLike = None,
    given: GivenLike = None,
    horizon: int | None = None,
    discount: float | None = None,
    method: Method = "auto",
    episodes: int = EPISODES,
    seed: int | None = 0,
    threads: int | None = None,
    engine: Engine = "auto",
    scheduler: Any = None,
) -> Value:
    """The `value` under ``do``, less that under ``versus``, which by default is no intervention.

    Simulated worlds share their noise, so the error is that of a paired difference. ``given`` holds in both worlds.
    """
    questions = [Question.of(model, policy, side, given, horizon, discount) for side in (do, versus)]
    return combined(lambda exact: questions, difference, method, episodes, seed, threads, engine, scheduler)


def difference(means: np.ndarray) -> tuple[float, np.ndarray]:
    """The first, less the second if there is one."""
    signs = np.array([1.0, -1.0])[: len(means)]
    return float(signs @ means), signs


def combined(
    questions: Callable[[bool], list[Question]],
    combine: Combination,
    method: Method,
    episodes: int,
    seed: int | None,
    threads: int | None,
    engine: Engine,
    scheduler: Any = None,
) -> Value:
    episodes, number, engine = as_count(episodes, "episodes", 2), as_seed(seed), as_engine(engine)

    def exactly(budget: Budget) -> Value:
        results = [
            exact_value(item.world, item.evidence, item.horizon, item.discount, budget) for item in questions(True)
        ]
        means, bounds = np.array(results).T
        mean, slopes = combine(means)
        return Value(mean, error_bound=float(np.abs(slopes) @ bounds))

    def by_simulation(threads: int) -> Value:
        plans = [item.plan(engine) for item in questions(False)]
        mean, stderr = mean_return(plans, combine, episodes, number, threads, scheduler)
        return Value(mean, stderr, exact=False, episodes=episodes)

    return answer(method, threads, exactly, by_simulation)
