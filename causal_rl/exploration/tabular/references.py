"""A true Q* to measure a run against. The learner never sees it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from causal_rl.errors import QueryError
from causal_rl.exploration.observations import Layout
from causal_rl.exploration.tabular.runs import Run
from causal_rl.interventions.solutions import Solution, solve
from causal_rl.scm.model import CausalMDP


@dataclass(frozen=True, eq=False)
class Reference:
    """``q`` is ``[state, action]`` over the whole table, and NaN in the states that do not count."""

    layout: Layout
    q: np.ndarray

    @classmethod
    def of(cls, truth: Any, layout: Layout, discount: float) -> "Reference":
        """From a table, a solution, or a model to solve over its reachable states."""
        if not layout.listed:
            raise QueryError("A reference needs a table over all observations. Explore `from_gymnasium(env)` instead.")
        if isinstance(truth, CausalMDP):
            truth = solve(truth, over="reachable", discount=discount)
        if isinstance(truth, Solution) and truth.discount != discount:
            raise QueryError(
                f"`reference` was solved at a discount of {truth.discount}, and this run has {discount}. Solve it at "
                "the same one, or pass the model."
            )
        full = layout.shape + layout.action_shape
        flat = layout.size, len(layout.choices)
        try:
            table = np.asarray(truth.q if isinstance(truth, Solution) else truth, float)
        except (TypeError, ValueError):
            raise QueryError(f"`reference` must be a model, a solution or a table, not {truth!r}.") from None
        if table.shape not in (full, flat) or np.isnan(table).all():
            raise QueryError(f"`reference` must hold Q* in the shape {full}, and it has the shape {table.shape}.")
        return cls(layout, table.reshape(flat))

    def errors(self, run: Run, q: np.ndarray) -> np.ndarray:
        """max_a |Q − Q*| in every state, from the rows of those that were seen.

        A solution does not say at which steps a state can come up. So in a timed task, only what was seen counts.
        """
        errors = np.abs(self.layout.spread(keys := run.keys(), q) - self.q).max(axis=1)
        return np.where(self.layout.spread(keys, run.live()), errors, np.nan) if self.layout.timed else errors
