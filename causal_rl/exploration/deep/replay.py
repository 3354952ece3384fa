"""The replay buffer: offline transitions for good, and the latest online ones."""

import os
from pathlib import Path

import numpy as np

from causal_rl.errors import QueryError
from causal_rl.exploration.deep.interface import Interface

DEFAULT_ROWS = 100_000
DEFAULT_BYTES = 2**31
LATEST_ROWS, LATEST_SHARE = 16, 1 / 8
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Replay:
    """A transition is one record, written in one assignment, so that Ctrl-C cannot leave half of one.

    A record also holds each head's bootstrap weight and its prior's outputs, which change only with the unit of value.
    """

    def __init__(self, interface: Interface, heads: int, offline: int, capacity: int | None) -> None:
        observation = (interface.dtype, tuple(interface.shape))
        columns = [
            ("action", np.int64),
            ("reward", np.float32),
            ("terminated", np.float32),
            ("weight", np.float32, (heads,)),
            ("prior", np.float32, (heads, len(interface.actions))),
            ("next_prior", np.float32, (heads, len(interface.actions))),
            ("observation", *observation),
            ("next_observation", *observation),
        ]
        self.record = np.dtype(columns, align=True)
        size = self.record.itemsize
        self.capacity = capacity or max(min(DEFAULT_ROWS, DEFAULT_BYTES // size), 1)
        if (needed := (offline + self.capacity) * size) > (memory := _memory()):
            raise QueryError(
                f"A buffer of {offline + self.capacity:,} transitions takes {needed / 2**30:,.1f} GiB, at {size:,} "
                f"bytes each, and this machine has {memory / 2**30:,.1f} GiB. Lower `buffer`, or shrink observations."
            )
        self.rows = np.zeros(offline + self.capacity, self.record)
        self.offline, self.added = offline, 0

    @property
    def filled(self) -> np.ndarray:
        return self.rows[: self.offline + min(self.added, self.capacity)]

    def add(self, row: tuple) -> None:
        self.rows[self.offline + self.added % self.capacity] = row
        self.added += 1

    def sample(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Half offline and half online, where there are both, so that new evidence is not drowned in old.

        A share comes from the latest rows. Each row gets that turn whatever its outcome, so it biases no value.
        """
        online, places = min(self.added, self.capacity), random.random(count)
        old = count // 2 if self.offline and online else count if self.offline else 0
        places[:old] *= self.offline
        places[old:] *= online
        rows = places.astype(np.intp)
        if online and (latest := int(count * LATEST_SHARE)):
            ages = places[-latest:] * min(LATEST_ROWS / online, 1)
            rows[-latest:] = (self.added - 1 - ages.astype(np.intp)) % self.capacity
        rows[old:] += self.offline
        return self.rows.take(rows)


def _memory() -> float:
    """The machine's memory in bytes, or its container's if that is less. Windows refuses the allocation itself."""
    if not hasattr(os, "sysconf"):
        return np.inf
    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *map(int, filter(str.isdigit, limits))])
