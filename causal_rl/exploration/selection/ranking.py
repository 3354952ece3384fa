"""Choose among fixed policies by targeting the states where they disagree (Lyle et al., section 5.1).

Two policies can earn the same from the start and differ elsewhere. A candidate's score here is its value under the
intervention that puts the start evenly on those states, and the agent brings that about by going to them.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from causal_rl.errors import QueryError, listing, suggestion
from causal_rl.exploration.candidates import Watched, following, greedy_on
from causal_rl.exploration.inputs import as_level, generator_from
from causal_rl.exploration.observations import as_environment, layout_of
from causal_rl.exploration.selection.trials import Contest
from causal_rl.exploration.tabular.runs import Run
from causal_rl.interventions.episodes import unused
from causal_rl.progress import progress
from causal_rl.scm.domains import as_count, as_discount

if TYPE_CHECKING:
    import pandas as pd

    from causal_rl.exploration.selection.scores import Score

UNDECIDED = "undecided"
DEFAULT_DISCOUNT = 0.99
FEWEST_RUNS = 5
STEPS_AT_ONCE = 1000

Candidates = Mapping[str, Any] | Sequence[Any]


class Comparison(NamedTuple):
    """The first candidate's score less the second's. ``better`` is one of their names, or "undecided"."""

    difference: float
    low: float
    high: float
    better: str


@dataclass(frozen=True, eq=False)
class Selection:
    """Scores are over the disputed states where every candidate was run five times. ``unmeasured`` counts the rest.

    While pairs are ``untried``, there may be disputed states that were not found.
    """

    level: float
    steps: int
    unmeasured: int
    untried: int
    _scores: dict[str, "Score"] = field(repr=False)
    _states: dict[str, np.ndarray] = field(repr=False)
    _values: dict[str, np.ndarray] = field(repr=False)

    @property
    def best(self) -> str:
        """The candidate that beats every other, or "undecided"."""
        ranks = self._ranks()
        first = min(ranks, key=ranks.__getitem__)
        return first if all(self.compare(first, name).better == first for name in ranks if name != first) else UNDECIDED

    def compare(self, first: str, second: str) -> Comparison:
        """The intervals of all pairs of candidates hold together with probability ``level``."""
        for name in {first, second} - self._scores.keys():
            raise QueryError(f"There is no candidate `{name}`. {suggestion(name, self._scores)}")
        gap = self._scores[first].minus(self._scores[second])
        low, high = gap.interval(1 - (1 - self.level) / math.comb(len(self._scores), 2))
        return Comparison(gap.mean, low, high, first if low > 0 else second if high < 0 else UNDECIDED)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each candidate, best first. Its rank is one more than the number of those shown to beat it."""
        import pandas as pd

        ranks = self._ranks()
        rows = [(name, ranks[name], score.mean, *score.interval(self.level)) for name, score in self._scores.items()]
        frame = pd.DataFrame(rows, columns=["candidate", "rank", "score", "low", "high"])
        return frame.sort_values("score", ascending=False, kind="stable", ignore_index=True)

    def by_state(self) -> "pd.DataFrame":
        """A row for each disputed state that was measured, with every candidate's value there."""
        import pandas as pd

        states = {unused(name, self._values): column for name, column in self._states.items()}
        return pd.DataFrame(states | self._values).sort_values(list(states), ignore_index=True)

    def __repr__(self) -> str:
        measured = len(next(iter(self._values.values())))
        verdict = UNDECIDED if self.best == UNDECIDED else f"`{self.best}` is best"
        scores = sorted(self._scores.items(), key=lambda item: -item[1].mean)
        parts = [f"{verdict} over {measured:,} disputed state{'s' * (measured != 1)}"]
        parts += [", ".join(f"{name} {_rounded(score, self.level)}" for name, score in scores)] * (measured > 0)
        parts += [f"{self.unmeasured:,} more had too few runs"] * (self.unmeasured > 0)
        parts += [f"{self.untried:,} pairs untried"] * (self.untried > 0)
        return f"Selection({'; '.join(parts)})"

    def _ranks(self) -> dict[str, int]:
        ranks = dict.fromkeys(self._scores, 1)
        for first, second in itertools.permutations(ranks, 2):
            ranks[second] += self.compare(first, second).better == first
        return ranks


def select(
    env: Any,
    policies: Candidates = (),
    *,
    q_functions: Candidates = (),
    steps: int = 20_000,
    discount: float | None = None,
    level: float = 0.95,
    seed: int | None = 0,
) -> Selection:
    """Rank ``policies``, and the greedy policies of ``q_functions``, where they disagree, from so many ``steps``.

    ``env`` is a `CausalMDP`, or a Gymnasium environment whose observations are discrete and show the whole state.
    Give the candidates in a dict by name, or in a list. ``discount`` is the model's, or else 0.99.
    """
    from causal_rl.exploration.selection.scores import evaluate

    steps, level, generator = as_count(steps, "steps", 1), as_level(level), generator_from(seed)
    env = as_environment(env)
    watched = Watched(env, layout_of(env))
    if watched.model and (hidden := [name for name in watched.model.state if name not in watched.model.observe]):
        raise QueryError(
            f"`select` needs to see the whole state, and {listing(hidden)} is hidden. Add it to `observe`."
        )
    own_discount = watched.model.discount if watched.model else DEFAULT_DISCOUNT
    discount = as_discount(own_discount if discount is None else discount)
    acting, valuing = _named(policies, "policy"), _named(q_functions, "q")
    names = [name for name, _ in acting + valuing]
    if not 2 <= len(names) == len(set(names) - {UNDECIDED}):
        raise QueryError(f"`select` needs two or more candidates with names of their own, and has {names}.")
    candidates = [following(policy, name, watched, int(generator.integers(2**63))) for name, policy in acting]
    candidates += [greedy_on(q, name, watched) for name, q in valuing]
    run = Run(watched, Contest(candidates=candidates), discount, int(generator.integers(2**63)))
    with progress("selecting", steps) as advance:
        while (before := run.steps) < steps:
            run.advance_to(min(before + STEPS_AT_ONCE, steps))
            advance(run.steps - before)
    runs, disputed = run.explorer.runs, run.explorer.disputed[: run.task.states]
    measured = disputed & (runs.pairs["visits"][: len(disputed)].min(axis=1) >= FEWEST_RUNS)
    scores, values = {}, {}
    for index, name in enumerate(names):
        scores[name], values[name] = evaluate(runs, index, name, measured, discount)
    keys = run.keys()[measured[1:]]
    states = dict(zip(run.layout.levels, keys.T, strict=False)) or {"state": np.flatnonzero(measured)}
    unmeasured, untried = int((disputed & ~measured).sum()), int((run.visits()[run.live()] == 0).sum())
    return Selection(level, steps, unmeasured, untried, scores, states, values)


def _named(candidates: Candidates, kind: str) -> list[tuple[str, Any]]:
    if isinstance(candidates, Mapping):
        return [(str(name), candidate) for name, candidate in candidates.items()]
    if not isinstance(candidates, list | tuple):
        raise QueryError(f"Give the candidates in a dict by name, or in a list, not as a {type(candidates).__name__}.")
    return [(f"{kind}_{index}", candidate) for index, candidate in enumerate(candidates)]


def _rounded(score: "Score", level: float) -> str:
    low, high = score.interval(level)
    return f"{score.mean:.4g}" + f" ± {(high - low) / 2:.2g}" * (not math.isclose(low, high, rel_tol=1e-6))
