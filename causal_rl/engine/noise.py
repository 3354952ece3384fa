"""Noise as a hash of (seed, episode, variable name, step).

Two worlds therefore share their noise under any intervention, and no result depends on how episodes are divided
among blocks, threads or machines. Each (episode, variable) is a SplitMix64 stream that starts at a hashed position.
The functions here serve Python integers, NumPy arrays of uint64 and Numba alike.
"""

import functools
import hashlib
import secrets
from typing import Any

import numpy as np

from causal_rl.errors import QueryError

MASK = 0xFFFFFFFFFFFFFFFF
GOLDEN = 0x9E3779B97F4A7C15


def mix(bits: Any) -> Any:
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9 & MASK
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB & MASK
    return bits ^ (bits >> 31)


def uniform(position: Any) -> Any:
    """A draw strictly between 0 and 1, on a grid of 2^52 points."""
    return ((mix(position & MASK) >> 12) + 0.5) * 2.0**-52


@functools.lru_cache(maxsize=4096)
def stream(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(errors="replace"), digest_size=8).digest(), "little")


def tick(step: Any) -> Any:
    return step * GOLDEN & MASK


def episode_keys(seed: int, episodes: Any) -> Any:
    return mix((stream(f"seed {seed}") + tick(episodes)) & MASK)


def draw(keys: Any, name: str, step: int) -> Any:
    """The noise of one variable at one step, in the episodes that have these keys."""
    return uniform(keys + ((stream(name) + tick(step)) & MASK))


def as_seed(seed: int | None) -> int:
    """None asks for fresh entropy."""
    if seed is None:
        return secrets.randbits(63)
    if not isinstance(seed, int | np.integer):
        raise QueryError(f"seed must be a whole number or None, not {seed!r}.")
    return int(seed)
