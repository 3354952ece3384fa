"""What every posterior over Q-values reports, as ``[state, action]`` tables."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_rl.exploration.inputs import as_level, generator_from
from causal_rl.exploration.posterior.laws import Belief, Returns
from causal_rl.scm.domains import as_count

if TYPE_CHECKING:
    import pandas as pd


class QTables(ABC):
    _returns: Returns

    @property
    def counts(self) -> np.ndarray:
        return self._returns.count.copy()

    @property
    def unobserved(self) -> np.ndarray:
        """True for each pair that has no return."""
        return self._returns.count == 0

    @property
    def mean(self) -> np.ndarray:
        return self._belief().centre

    @property
    def sd(self) -> np.ndarray:
        return self._belief().sd

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The ends of each pair's central credible interval."""
        belief = self._belief()
        centre, reach = np.nan_to_num(belief.centre), belief.reach(as_level(level))
        return centre - reach, centre + reach

    def sample(self, draws: int = 1, *, seed: int | None = 0) -> np.ndarray:
        """Whole tables drawn from the posterior, as ``[draw, state, action]``."""
        return self._draw(as_count(draws, "draws"), generator_from(seed))

    def entropy(self) -> np.ndarray:
        """Each pair's differential entropy, in nats. Target-then-execute goes where it is greatest."""
        return self._belief().entropy()

    def information_gain(self) -> np.ndarray:
        """Expected entropy drop, in nats, from one more return: ½ log(1 + σ² / σ_r²) if the noise σ_r is known.

        It ranks pairs as `entropy` does only while every pair has the same noise.
        """
        return self._belief().information_gain()

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """A row for each pair."""
        import pandas as pd

        (state, action), (low, high) = np.indices(self.counts.shape), self.interval(level)
        columns: dict[str, Any] = {"state": state, "action": action, "returns": self.counts}
        columns |= {
            "mean": self.mean,
            "sd": self.sd,
            "low": low,
            "high": high,
            "information_gain": self.information_gain(),
        }
        return pd.DataFrame({name: column.ravel() for name, column in columns.items()})

    @abstractmethod
    def _belief(self) -> Belief: ...

    def _draw(self, draws: int, generator: np.random.Generator) -> np.ndarray:
        return self._belief().sample(draws, generator)
