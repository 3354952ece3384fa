"""What an estimate from logs reports: the number, its interval, and what it rests on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from causal_rl.engine.noise import as_seed
from causal_rl.errors import QueryError
from causal_rl.scm.domains import as_count

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Overlap:
    """How well the logs cover what the policy does.

    ``effective_rows`` is (Σw)² / Σw² for the inverse-probability weights w, and ``largest_weight`` is the greatest of
    them; both are NaN where there are no weights. ``unsupported`` lists the actions that the policy needs and the logs
    never took, with their states, and ``unsupported_share`` is the share of the policy's visits that they make up.
    """

    effective_rows: float
    largest_weight: float
    unsupported_share: float = 0.0
    unsupported: "pd.DataFrame | None" = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Estimate:
    """A mean under an intervention, estimated from ``rows`` independent rows or episodes.

    ``interval`` holds the truth with probability ``confidence`` if the ``assumptions`` do. It is wider than ``stderr``
    implies where some actions are unsupported, and on the long side of a rare or skewed outcome. ``adjustment`` gives
    the columns adjusted for, by treatment.
    """

    mean: float
    interval: tuple[float, float]
    stderr: float
    method: str
    rows: int
    assumptions: tuple[str, ...] = ()
    adjustment: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    overlap: Overlap | None = None
    identification: str = "back-door"
    confidence: float = 0.95
    refuter: "Callable[[int, int], pd.DataFrame] | None" = None

    def refute(self, simulations: int = 20, seed: int | None = 0) -> "pd.DataFrame":
        """Run DoWhy's refuters, each of which estimates again on ``simulations`` altered tables. A row for each."""
        if self.refuter is None:
            raise QueryError(
                "Only a result of `estimate` can be refuted. Use `bounds` to see how much this one rests on."
            )
        return self.refuter(as_count(simulations, "simulations", 5), as_seed(seed))

    def summary(self) -> str:
        """The estimate, its overlap and its assumptions, in words."""
        low, high = self.interval
        lines = [
            f"{self.mean:.6g} ({100 * self.confidence:g}% interval {low:.6g} to {high:.6g})",
            f"Identified by the {self.identification} formula; {self.method} estimate from {self.rows:,} rows.",
        ]
        if self.overlap and self.overlap.effective_rows > 0:
            effective, largest = self.overlap.effective_rows, self.overlap.largest_weight
            lines.append(f"Overlap: {effective:,.0f} effective rows; the largest weight is {largest:.3g}.")
        if self.overlap and self.overlap.unsupported_share:
            share = self.overlap.unsupported_share
            lines.append(f"The logs never took the wanted action at {share:.2%} of visits.")
        return "\n".join([*lines, "Assumptions:", *(f"- {assumption}" for assumption in self.assumptions)])

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        low, high = self.interval
        row = {"mean": self.mean, "low": low, "high": high, "stderr": self.stderr, "rows": self.rows}
        return pd.DataFrame([row | {"method": self.method, "identification": self.identification}])

    def __float__(self) -> float:
        return self.mean

    def __format__(self, spec: str) -> str:
        return format(self.mean, spec) if spec else str(self)

    def __repr__(self) -> str:
        low, high = self.interval
        return f"Estimate({self.mean:.4g}, {100 * self.confidence:g}% interval {low:.4g} to {high:.4g}, {self.method})"
