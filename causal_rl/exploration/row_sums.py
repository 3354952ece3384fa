"""Multiplies one-hot codes by a matrix without making them: it adds up the few rows that they pick. For the CPU."""

from typing import Any

import numpy as np
import torch

from causal_rl.engine.jit import njit
from causal_rl.errors import QueryError


def row_sums(weight: torch.Tensor, codes: torch.Tensor, lows: np.ndarray, starts: np.ndarray) -> torch.Tensor:
    """Entry i of ``codes`` owns the rows from ``starts[i]`` to the next start, one for each value above ``lows[i]``."""
    if codes.shape[1] != len(lows):
        raise QueryError(f"An observation has {codes.shape[1]} entries, and its space has {len(lows)}.")
    picks, ends, stray = _picks(codes.contiguous().numpy(), lows, starts)
    if stray:
        raise QueryError("An observation lies outside its space. Correct the bounds of `observation_space`.")
    bags = torch.from_numpy(picks), torch.from_numpy(ends)
    return _RowSums.apply(weight, *bags) if torch.is_grad_enabled() else _sums(weight, *bags)


def _sums(weight: torch.Tensor, picks: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    """Observation i picks the rows ``picks[ends[i]:ends[i + 1]]``. Torch's quick kernel takes only detached weights."""
    return torch.embedding_bag(weight.detach(), picks, ends, False, 0, False, None, True)[0]


class _RowSums(torch.autograd.Function):
    """Torch's own gradient of `embedding_bag` sorts the picks, which takes far longer than adding them."""

    @staticmethod
    def forward(context: Any, weight: torch.Tensor, picks: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        context.picks, context.ends, context.shape = picks.numpy(), ends.numpy(), weight.shape
        return _sums(weight, picks, ends)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        by_weight = gradient.new_zeros(context.shape)
        _add_to_rows(by_weight.numpy(), gradient.contiguous().numpy(), context.picks.view(np.uint64), context.ends)
        return by_weight, None, None


@njit(cache=True)
def _picks(codes: np.ndarray, lows: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Also says whether any code was out of bounds, in which case the picks must not be used."""
    picks, ends = np.empty(codes.size, np.int64), np.zeros(len(codes) + 1, np.int64)
    ranks, sizes = np.empty(len(lows), np.int64), np.diff(starts)
    count, stray = np.uint64(0), False  # An unsigned index is not tested for being negative.
    for observation in range(len(codes)):
        for entry in range(len(lows)):  # Apart from the next loop, this one takes many entries at a time.
            ranks[entry] = codes[observation, entry] - lows[entry]
            stray |= (ranks[entry] < 0) | (ranks[entry] > sizes[entry])
        for entry in range(len(lows)):
            picks[count] = starts[entry] + ranks[entry] - 1
            count += np.uint64(ranks[entry] > 0)
        ends[observation + 1] = count
    return picks[:count], ends, stray


@njit(cache=True)
def _add_to_rows(table: np.ndarray, slopes: np.ndarray, picks: np.ndarray, ends: np.ndarray) -> None:
    """Add each observation's slope into the rows of ``table`` that it picks."""
    for observation in range(len(slopes)):
        for pick in picks[ends[observation] : ends[observation + 1]]:
            for column in range(table.shape[1]):
                table[pick, column] += slopes[observation, column]
