"""The options that most subcommands share."""

from dataclasses import dataclass
from typing import Any

from cyclopts import Parameter

import causal_rl as crl
from causal_rl.cli.arguments import load_policy
from causal_rl.cli.clauses import evidence, interventions
from causal_rl.errors import QueryError


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Setting:
    """The world that a question is about.

    Parameters
    ----------
    do
        An intervention: `stock=0` at step 0, or `order=5@3`, `order=5@3:6`, `order=5@always`. May be repeated.
    given
        Evidence, in the same form. It may also compare: `'stock<2@3'`.
    param
        Another value for a param: `price=5`.
    horizon
        Count only this many steps.
    discount
        In place of the model's own.
    full_state
        Let the optimal policy see hidden state.
    """

    do: tuple[str, ...] = ()
    given: tuple[str, ...] = ()
    param: tuple[str, ...] = ()
    horizon: int | None = None
    discount: float | None = None
    full_state: bool = False

    @property
    def objective(self) -> dict[str, Any]:
        return {"horizon": self.horizon, "discount": self.discount}

    @property
    def keywords(self) -> dict[str, Any]:
        return {"do": interventions(self.do), "given": evidence(self.given), **self.objective}

    def policy(self, text: str, source: str, model: crl.CausalMDP) -> Any:
        def optimal() -> crl.Solution:
            try:
                return crl.solve(model, full_state=self.full_state, **self.objective)
            except QueryError as error:
                raise QueryError(f"No optimal policy was found, so name another with --policy. {error}") from None

        return load_policy(text, source, model, optimal)


USUAL = Setting()
