"""Finds a setting of some parents among those that were logged, with no branches, so that the search compiles."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from causal_rl.errors import NotEnumerable
from causal_rl.scm.domains import LARGEST_INTEGER

MOST_DENSE = 2**20


def row_finder(name: str, settings: Sequence[np.ndarray]) -> Callable[..., int]:
    """A function from a value for each column to its row, or -1. The rows are distinct, and in rising order."""
    levels = [np.unique(column) for column in settings]
    sizes = tuple(map(len, levels))
    if math.prod(sizes) > LARGEST_INTEGER:
        raise NotEnumerable(
            f"`{name}` depends on {len(sizes)} variables with over 2^53 joint values, which is too many for a table. "
            "Give it fewer parents, or declare some as a Box in `spaces`."
        )
    keys = np.ravel_multi_index(
        [item.searchsorted(column) for item, column in zip(levels, settings, strict=True)], sizes
    )
    finders, find_key = tuple(map(_finder, levels)), _finder(keys)

    def find(*values: float) -> int:
        key, known = 0, 1
        for index, value in enumerate(values):
            place = finders[index](value)
            key, known = key * sizes[index] + max(place, 0), known * (place >= 0)
        return (find_key(key) + 1) * known - 1

    return find


def _finder(keys: np.ndarray) -> Callable[[float], int]:
    """A function from a number to its place among the sorted ``keys``, or -1."""
    low, span, last = keys[0].item(), (keys[-1] - keys[0]).item(), len(keys) - 1
    if keys.dtype.kind == "f" or span > MOST_DENSE:
        strides = tuple(2**power for power in reversed(range(last.bit_length())))

        def search(value: float) -> int:
            place = 0
            for stride in strides:
                probe = min(place + stride, last)
                place += (probe - place) * (keys[probe] <= value)
            return (place + 1) * (keys[place] == value) - 1

        return search

    places = np.full(span + 1, -1)
    places[keys - low] = np.arange(len(keys))

    def look_up(value: float) -> int:
        offset = int(min(max(value - low, 0), span))
        return ((offset if span == last else places[offset]) + 1) * (offset == value - low) - 1

    return look_up
