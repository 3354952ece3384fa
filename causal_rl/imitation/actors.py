"""A trained perceptron in plain NumPy, which is many times faster than torch on one observation at a time."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from gymnasium import spaces

from causal_rl.errors import ModelError


@dataclass(frozen=True)
class Actions:
    """An action space as a network sees it: ``counts`` of discrete choices from ``low``, or else reals in a box.

    Reals are learned in units of ``scale`` around ``centre``.
    """

    counts: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    centre: tuple[float, ...]
    scale: tuple[float, ...]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, space: spaces.Space, shown: np.ndarray) -> "Actions":
        shape = tuple(space.shape or ())
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
            return cls(tuple(np.ravel(counts).tolist()), tuple(np.ravel(space.start).tolist()), (), (), (), shape)
        if not isinstance(space, spaces.Box):
            raise ModelError(f"Actions must be Discrete, MultiDiscrete or Box, not {space}. Wrap the environment.")
        table = shown.reshape(len(shown), -1)
        # Actions are float32, so a bound that float32 would round outwards is moved in.
        low, high = space.low.astype(np.float32), space.high.astype(np.float32)
        low = np.where(low < space.low, np.nextafter(low, high), low)
        high = np.where(high > space.high, np.nextafter(high, low), high)
        parts = low, high, table.mean(axis=0), np.where(np.ptp(table, axis=0) > 0, table.std(axis=0), 1)
        least, most, centre, scale = (tuple(np.ravel(part).tolist()) for part in parts)
        return cls((), least, most, centre, scale, shape)

    @property
    def outputs(self) -> int:
        return sum(self.counts) or len(self.low)

    def encode(self, actions: np.ndarray) -> np.ndarray:
        table = np.reshape(actions, (len(actions), -1))
        return (
            (table - self.low).astype(np.int64)
            if self.counts
            else ((table - self.centre) / self.scale).astype(np.float32)
        )

    def targets(self, actions: np.ndarray) -> np.ndarray:
        """What a network should put out, as float32: an indicator of each choice, or the reals in their own units."""
        encoded = self.encode(actions)
        if not self.counts:
            return encoded
        return np.column_stack(
            [column[:, None] == range(count) for column, count in zip(encoded.T, self.counts, strict=True)]
        ).astype(np.float32)

    def decode(self, outputs: np.ndarray) -> Any:
        """The likeliest action."""
        if math.isnan(outputs[0]):
            raise ModelError("The policy has no action for this observation: a feature that it reads is not finite.")
        if self.counts and not self.shape:
            return int(outputs.argmax() + self.low[0])
        if self.counts:
            chosen = [part.argmax() for part in np.split(outputs, np.cumsum(self.counts)[:-1])]
            return np.add(chosen, self.low).reshape(self.shape)
        values = outputs * self.scale + self.centre
        return np.clip(values, self.low, self.high).astype(np.float32).reshape(self.shape)

    def expected(self, outputs: np.ndarray) -> np.ndarray:
        """What two policies are compared by: the probability of each choice, or the mean in its own units."""
        if not self.counts:
            return outputs
        parts = np.split(outputs, np.cumsum(self.counts)[:-1], axis=-1)
        odds = [np.exp(part - part.max(axis=-1, keepdims=True)) for part in parts]
        return np.concatenate([part / part.sum(axis=-1, keepdims=True) for part in odds], axis=-1)


class Actor(Protocol):
    """A trained policy on the demonstrations' features."""

    @property
    def actions(self) -> Actions: ...

    def outputs(self, features: np.ndarray) -> np.ndarray: ...

    def __call__(self, features: Any) -> Any: ...


@dataclass(frozen=True, eq=False)
class Perceptron:
    """The mean of some stacked perceptrons over the features at the places ``kept``. It never reads the others."""

    actions: Actions
    kept: np.ndarray
    weights: tuple[np.ndarray, ...]
    biases: tuple[np.ndarray, ...]
    activation: Literal["relu", "silu"] = "relu"

    def each(self, table: np.ndarray) -> np.ndarray:
        """Every member's outputs for every row: ``[member, row, output]``."""
        hidden = table[:, self.kept]
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            hidden = hidden @ weight + bias
            hidden = np.maximum(hidden, 0) if self.activation == "relu" else hidden * (0.5 + 0.5 * np.tanh(hidden / 2))
        return hidden @ self.weights[-1] + self.biases[-1]

    def outputs(self, features: np.ndarray) -> np.ndarray:
        return self.each(features[None]).sum(axis=(0, 1)) / len(self.biases[-1])

    def __call__(self, features: Any) -> Any:
        return self.actions.decode(self.outputs(np.asarray(features, float)))
