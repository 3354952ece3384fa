"""Multiplies one-hot codes by a matrix without making them: it adds up the few rows that they pick. For the CPU."""

from typing import Any

import numpy as np
import torch
from numba import njit

from causal_rl.errors import QueryError


def row_sums(weight: torch.Tensor, codes: torch.Tensor, lows: np.ndarray, starts: np.ndarray) -> torch.Tensor:
    """Entry i of ``codes`` owns the rows from ``starts[i]`` to the next start, one for each value above ``lows[i]``."""
    if codes.shape[1] != len(lows):
        raise QueryError(f"An observation has {codes.shape[1]} entries, and its space has {len(lows)}.")
    picks, ends, stray = _picks(codes.contiguous().numpy(), lows, starts)
    if stray:
        raise QueryError("An observation lies outside its space. Correct the bounds of `observation_space`.")
    return _RowSums.apply(weight, picks, ends)


class _RowSums(torch.autograd.Function):
    """Observation i picks the rows ``picks[ends[i]:ends[i + 1]]``."""

    @staticmethod
    def forward(context: Any, weight: torch.Tensor, picks: np.ndarray, ends: np.ndarray) -> torch.Tensor:
        context.picks, context.ends, context.shape = picks, ends, weight.shape
        sums = weight.new_zeros(len(ends) - 1, weight.shape[1])
        _add_rows(weight.detach().numpy(), sums.numpy(), picks, ends, False)
        return sums

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        by_weight = gradient.new_zeros(context.shape)
        _add_rows(by_weight.numpy(), gradient.contiguous().numpy(), context.picks, context.ends, True)
        return by_weight, None, None


@njit(cache=True)
def _picks(codes: np.ndarray, lows: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Also says whether any code was out of bounds, in which case the picks must not be used."""
    picks, ends = np.empty(codes.size, np.uint32), np.zeros(len(codes) + 1, np.int64)
    count, stray = 0, False
    for observation in range(len(codes)):
        for entry in range(len(lows)):
            rank = codes[observation, entry] - lows[entry]
            stray |= (rank < 0) | (rank > starts[entry + 1] - starts[entry])
            picks[count] = starts[entry] + rank - 1
            count += rank > 0
        ends[observation + 1] = count
    return picks, ends, stray


@njit(cache=True)
def _add_rows(table: np.ndarray, sums: np.ndarray, picks: np.ndarray, ends: np.ndarray, backward: bool) -> None:
    """Add each observation's rows of ``table`` into its sum, or with ``backward`` its sum into those rows."""
    for observation in range(len(sums)):
        for pick in picks[ends[observation] : ends[observation + 1]]:
            if backward:
                for column in range(table.shape[1]):
                    table[pick, column] += sums[observation, column]
            else:
                for column in range(table.shape[1]):
                    sums[observation, column] += table[pick, column]
