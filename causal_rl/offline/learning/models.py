"""The model that `fit` returns."""

from collections.abc import Mapping, Sequence
from itertools import dropwhile, takewhile
from typing import Any

from causal_rl.errors import QueryError
from causal_rl.interventions.values import value
from causal_rl.scm.model import CausalMDP


class FittedMDP(CausalMDP):
    """A `CausalMDP` whose ``summary`` has a line for each logged variable, under ``initial`` and ``step``."""

    _summary: Mapping[str, Sequence[str]]

    def __init__(self, summary: Mapping[str, Sequence[str]], **declaration: Any) -> None:
        super().__init__(**declaration)
        vars(self).update(_summary=summary)

    def unseen_share(self, policy: Any, **question: Any) -> float:
        """E[γᵗ], where t is the first step that the logs do not cover. ``question`` has the keywords of `value`.

        With no discount, that is the share of episodes which come to such a step.
        """
        if "unseen" not in self.params:
            raise QueryError("This model refuses the steps that its logs do not cover. Fit it with unseen=0.")
        paid, unpaid = (value(self.with_params(unseen=reward), policy, **question) for reward in (1, 0))
        return min(max(paid - unpaid, 0.0), 1.0)

    def __repr__(self) -> str:
        """The summary stands in for the mechanisms, which are lookups and bookkeeping."""
        lines = super().__repr__().splitlines()
        head = takewhile(lambda line: not line.startswith("  initial "), lines)
        tail = dropwhile(lambda line: not line.startswith("  do "), lines)
        laws = [
            f"  {'' if index else title:<8} {row}"
            for title, rows in self._summary.items()
            for index, row in enumerate(rows)
        ]
        return "\n".join([*head, *laws, *tail])
