"""What a discounted Markov chain collects in all, for many columns of gains at once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array

MOST_FACTORED, WIDEST_BAND, MOST_TERMS = 1000, 16, 10_000


@dataclass(frozen=True, eq=False)
class Chain:
    """Each row of ``moves`` sums to less than 1."""

    moves: csr_array

    def total(self, gains: np.ndarray, backwards: bool = False) -> np.ndarray:
        """Σ movesᵗ gains, or the same with the transpose. Where factors would be dense, it is summed to two digits."""
        if self._scattered:
            moves, total, term = self.moves.T.tocsr() if backwards else self.moves, gains.copy(), gains
            for terms in range(1, MOST_TERMS):
                if terms * np.vdot(term, term) ** 0.5 <= 0.01 * np.vdot(total, total) ** 0.5:
                    return total
                term = moves @ term
                total += term
        return self._factors.solve(gains, "T" if backwards else "N")

    @cached_property
    def _scattered(self) -> bool:
        """Whether it is large, with moves far longer than a map's √states even in a good order of the states."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        if (states := self.moves.shape[0]) <= MOST_FACTORED:
            return False
        places, moves = np.argsort(reverse_cuthill_mckee(self.moves)), self.moves.tocoo()
        return int(np.abs(places[moves.row] - places[moves.col]).max(initial=0)) ** 2 > WIDEST_BAND * states

    @cached_property
    def _factors(self) -> Any:
        """The diagonal dominates, so no pivots are needed, and a symmetric order halves the fill."""
        from scipy.sparse.linalg import splu

        system = (eye_array(self.moves.shape[0]) - self.moves).tocsc()
        return splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
