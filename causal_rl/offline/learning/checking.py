"""A test of a two-step graph against logs."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_rl.engine.columns import Columns, take
from causal_rl.engine.noise import as_seed
from causal_rl.errors import NotIdentifiable, listing
from causal_rl.exploration.inputs import as_level
from causal_rl.offline.learning.families import read_layout
from causal_rl.offline.learning.records import binned, coded, is_continuous
from causal_rl.offline.learning.regression import Learner
from causal_rl.scm.outcomes import distinct_rows

if TYPE_CHECKING:
    import pandas as pd

MOST_REGRESSED = 20_000
EXPLAINED = 1e-4
"""A regression that leaves less than this share of the variance leaves mostly its own error, and no noise to test."""


@dataclass(frozen=True)
class Claim:
    """The graph says that ``variable`` is independent of ``other``, once ``given`` is known."""

    variable: str
    other: str
    given: tuple[str, ...]
    p_value: float

    def __str__(self) -> str:
        return f"{self.variable} is related to {self.other}" + f", given {', '.join(self.given)}" * bool(self.given)


@dataclass(frozen=True)
class GraphCheck:
    """The ``claims`` that the logs could test, least likely first. A graph that passes may still be wrong."""

    claims: tuple[Claim, ...]
    level: float

    @property
    def p_value(self) -> float:
        """For the graph as a whole, by Bonferroni's bound."""
        return min([1.0, *(claim.p_value * len(self.claims) for claim in self.claims)])

    @property
    def violations(self) -> tuple[Claim, ...]:
        return tuple(claim for claim in self.claims if claim.p_value * len(self.claims) < self.level)

    @property
    def rejected(self) -> bool:
        return bool(self.violations)

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        rows = [(*vars(claim).values(), claim in self.violations) for claim in self.claims]
        return pd.DataFrame(rows, columns=["variable", "other", "given", "p_value", "violated"])

    def __repr__(self) -> str:
        verdict = f"rejected by {len(self.violations)}" if self.rejected else "rejected by none"
        lines = [f"GraphCheck({verdict} of {len(self.claims)} tests, p = {self.p_value:.2g})"]
        return "\n  ".join([*lines, *map(str, self.violations[:10])])


def check_graph(
    logs: Any,
    graph: Any,
    *,
    actions: str | Collection[str] | None = None,
    level: float = 0.05,
    intervened: Mapping[str, str] | None = None,
    episode: str | None = None,
    step: str | None = None,
    seed: int | None = 0,
) -> GraphCheck:
    """Test the independences that ``graph`` implies, so that a right graph is rejected with a chance of ``level``.

    Given its parents, each variable must be independent of what comes before it in its step, and of the state, the
    actions and the reward of the step before. The second kind is what shows hidden state.
    """
    level = as_level(level)
    layout = read_layout(logs, graph, actions, intervened, episode, step)
    records, names = layout.records, list(layout.families)
    lagged = {f"previous {name}": name for name in (*layout.state, *layout.roles.actions, "reward")}
    real = {name for name in names if is_continuous(records.columns[name])}
    real |= {label for label, name in lagged.items() if name in real}
    columns = {name: records.columns[name] for name in names}
    columns |= {label: np.roll(columns[name], 1) for label, name in lagged.items()}
    tester = _Tester(columns, real, Learner(seed=as_seed(seed) % 2**32))

    claims: list[Claim] = []
    for place, (name, family) in enumerate(layout.families.items()):
        if name in layout.state or layout.lasting(family):
            continue
        rows = records.rows([name, *family.linked], names[:place])
        earlier = [item for item in names[:place] if item not in family.given]
        claims += tester.claims(name, earlier, family.given, rows)
        if not {name, *family.linked}.intersection(layout.roles.actions):  # A policy may have a memory.
            claims += tester.claims(name, list(lagged), family.given, rows & (records.step > 0))
    tested = [claim for claim in claims if not np.isnan(claim.p_value)]
    if not tested:
        lasting = dict.fromkeys(name for family in layout.families.values() for name in layout.lasting(family))
        cause = f"{listing(lasting)} is hidden and lasts" if lasting else "it rules out nothing that they could show"
        raise NotIdentifiable(f"These logs cannot test the graph, since {cause}. Log more variables or more steps.")
    return GraphCheck(tuple(sorted(tested, key=lambda claim: claim.p_value)), level)


class _Tester:
    def __init__(self, columns: Columns, real: Collection[str], learner: Learner) -> None:
        self.columns, self.real, self.learner = columns, real, learner
        self.codes = {name: binned(column) if name in real else coded(column) for name, column in columns.items()}

    def claims(self, name: str, others: list[str], given: tuple[str, ...], rows: np.ndarray) -> Iterator[Claim]:
        if others and rows.any():
            test = self._regressed if any(item in self.real for item in given) else self._counted
            for other, p_value in zip(others, test(name, others, given, np.flatnonzero(rows)), strict=False):
                yield Claim(name, other, given, p_value)

    def _counted(self, name: str, others: list[str], given: tuple[str, ...], rows: np.ndarray) -> Iterator[float]:
        from causal_rl.offline.learning.independence import stratified_chi_square

        strata = distinct_rows([self.codes[item][rows] for item in given], len(rows))[1]
        own = self.codes[name][rows]
        seen, pairs = distinct_rows([strata, own], len(rows))
        for other in others if len(seen) > strata.max() + 1 else ():
            theirs = self.codes[other][rows]
            chosen, cells = distinct_rows([pairs, theirs], len(rows))
            yield stratified_chi_square(own[chosen], theirs[chosen], strata[chosen], np.bincount(cells))

    def _regressed(self, name: str, others: list[str], given: tuple[str, ...], rows: np.ndarray) -> Iterator[float]:
        """Regressions on half the rows leave residuals on the other half, which must not go together."""
        from causal_rl.offline.learning.independence import residual_covariance

        rows = np.random.default_rng(self.learner.seed).permutation(rows)[:MOST_REGRESSED]
        columns = take({item: self.columns[item] for item in (name, *others, *given)}, rows)
        inputs = np.column_stack([columns[item] for item in given]).astype(float)
        train, test = np.array_split(np.arange(len(rows)), 2)

        def residuals(values: np.ndarray) -> list[np.ndarray]:
            left = self.learner.best_mean(inputs, values, train, test)[1] if np.ptp(values) else np.zeros(1)
            return [left] if np.mean(left**2) > EXPLAINED * values.var() else []

        own = residuals(columns[name].astype(float)) if len(test) >= 50 else []
        for other in others if own else ():
            values = columns[other].astype(float)
            bent = residuals((values - values.mean()) ** 2) if other in self.real else []
            yield residual_covariance(own, residuals(values) + bent)
