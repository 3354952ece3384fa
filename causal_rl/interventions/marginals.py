"""The law of one variable at one step, or of a function of several."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_rl.engine.exact.endings import exact_last_law
from causal_rl.engine.exact.evaluation import exact_law
from causal_rl.engine.exact.transitions import Budget
from causal_rl.engine.noise import as_seed
from causal_rl.engine.simulation.recording import Sample, sample_variable
from causal_rl.engine.simulation.runner import Engine
from causal_rl.errors import NeverEnds, QueryError
from causal_rl.interventions.questions import EPISODES, Method, Question, answer
from causal_rl.interventions.values import Value
from causal_rl.scm.domains import as_count, as_number
from causal_rl.scm.evidence import Condition, locate, require_variable
from causal_rl.scm.fingerprint import Fingerprint
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.timed import DoLike, GivenLike
from causal_rl.scm.variables import Variable, declare
from causal_rl.scm.world import World

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

LAST = -1


@dataclass(frozen=True, eq=False)
class Marginal:
    """The distinct ``values`` of a variable, rising, with their ``probabilities``. ``law[x]`` is the chance of x.

    A simulated law is that of its weighted draws, so a continuous variable has a value for each. The law is among
    the episodes that reach ``step``, and ``reach_probability`` is their share, given any evidence.
    """

    variable: str
    step: int
    values: np.ndarray
    probabilities: np.ndarray
    episodes: int | None = None
    reach_probability: float = 1.0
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

        return plot_law(self.values, self.probabilities, f"{self._title}{self._among}")

    @property
    def _title(self) -> str:
        return f"{self.variable} at {'the end' if self.step == LAST else f'step {self.step}'}"

    @property
    def _among(self) -> str:
        share = f"{100 * self.reach_probability:.4g}"
        return "" if share == "100" else f", in the {share}% of episodes that reach it"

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
        lines = [f"{self._title} ({source}){self._among}: mean {self.mean:.6g}, sd {self.sd:.4g}"]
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
    variable: str | Callable[..., Any] | Mechanism,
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
    """The law of ``variable`` at step ``at``, among the episodes that reach it. Evidence may be earlier or later.

    ``variable`` is a name, or a function whose arguments are names. ``at=-1`` is the end of each episode: its final
    state, or its last step for anything that reads more than the state.
    """
    question = Question.of(model, policy, do, given, horizon, 1.0 if as_number(at) == LAST else None)
    world, evidence, horizon = question.world, question.evidence, question.horizon
    if isinstance(at, range | list | tuple):
        raise QueryError(
            f"`distribution` is at one step, not {at!r}. For a curve, use [distribution(..., at=step) for step in ...]."
        )
    step = LAST if as_number(at) == LAST else as_count(at, "`at`, unless it is -1 for the end of the episode,")
    asked = _asked(world, variable, step == LAST)
    moment = None if step == LAST else locate(world, asked.parents, step, horizon)
    if moment is None:
        if horizon is None and not any(world.step(point).can_end for point in world.turning_points):
            raise NeverEnds("The episodes have no last step, because there is no `terminated`. Give a horizon.")
        if any(item.do.steps[0] == horizon for item in world.overrides):
            raise QueryError(f"The episodes end before a `do` at step {horizon}. To see its effect, use at={horizon}.")
        if horizon and (evidence.last or (0, False)) >= (horizon - 1, True):
            moment = horizon - 1, True
    episodes, number, plan = as_count(episodes, "episodes", 2), as_seed(seed), question.plan(engine)
    label = variable if isinstance(variable, str) else repr(_asked(world, variable, False).law)

    def exactly(budget: Budget) -> Marginal:
        if moment is None:
            return Marginal(label, step, *_grouped(*exact_last_law(world, evidence, asked, horizon, budget)))
        subject = variable if isinstance(variable, str) and step != LAST else asked
        values, probabilities, reach = exact_law(world, evidence, subject, moment, budget)
        return Marginal(label, step, *_grouped(values, probabilities), None, reach)

    def by_simulation(threads: int) -> Marginal:
        sample, reach = sample_variable(plan, asked, moment, episodes, number, threads)
        return Marginal(label, step, *_grouped(sample.values, sample.weights), episodes, reach, sample)

    return answer(method, threads, exactly, by_simulation)


def _asked(world: World, variable: Any, at_end: bool) -> Variable:
    """What is asked about, as one more variable. The final state is read from the last step's ``next_x``."""
    model, state = world.model, world.dynamics.state
    known = tuple(dict.fromkeys([*model.variables, *world.dynamics.names, *model.params]))
    if isinstance(variable, list | tuple):
        raise QueryError(
            f"`distribution` gives the law of one number, not of {variable!r}. Pass a function of them, such as "
            "lambda x, y: x + y, or put the others in given=. For a joint law, count the rows of a `rollout`."
        )
    if not (is_function := callable(variable) or isinstance(variable, Mechanism)):
        require_variable(world, variable, "`distribution`")

    def make() -> Variable:
        entry = variable if is_function else Mechanism(lambda value: value, [variable])
        asked = declare("the function" if is_function else f"({variable})", entry, None, known)
        if not (names := set(asked.parents) - set(model.params)):
            raise QueryError("The function given to `distribution` reads no variable. Name its arguments after them.")
        if at_end and (early := sorted(names.intersection(world.dynamics.initial) - set(state))):
            raise QueryError(f"`{early[0]}` exists only in `initial`. Ask about it at step 0.")
        if at_end and names <= set(state):
            final = {name: f"next_{name}" for name in state}
            return replace(asked, law=asked.law.mapped(lambda mechanism: mechanism.renamed(final)))
        return asked

    return model.memo.recall(("asked", Fingerprint(variable), at_end, known), make)


def _grouped(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distinct values and their total weights. Reals that differ by rounding alone are one value."""
    distinct, groups = np.unique(values, return_inverse=True)
    weights = np.bincount(groups, weights)
    if distinct.dtype.kind != "f":
        return distinct, weights
    firsts = np.flatnonzero(np.append(True, ~np.isclose(distinct[1:], distinct[:-1], rtol=1e-13, atol=0)))
    return distinct[firsts], np.add.reduceat(weights, firsts)
