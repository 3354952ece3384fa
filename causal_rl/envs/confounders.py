"""Wrappers that add features which predict an expert's action, or might seem to, and do not cause it."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.utils import RecordConstructorArgs

from causal_rl.bridges.features import (
    bounds,
    checked_names,
    entry_names,
    environment_features,
    is_discrete,
    made_up_names,
    observation_features,
)
from causal_rl.errors import ModelError
from causal_rl.scm.domains import as_count


class _Features(gymnasium.ObservationWrapper, RecordConstructorArgs):
    """A float64 vector of the inner features and then the ``added`` ones, which lie between ``low`` and ``high``.

    Each wrapper has its own generator, seeded by ``reset``, so the inner environment draws what it would have drawn.
    """

    def __init__(self, env: gymnasium.Env, added: Sequence[str] = (), low: Any = (), high: Any = ()) -> None:
        super().__init__(env)
        names, self._flatten = environment_features(env)
        least, most = bounds(env.observation_space)
        self.feature_names = checked_names([*(names or made_up_names(len(least))), *added], len(least) + len(added))
        inherited = env.get_wrapper_attr("confounders") if env.has_wrapper_attr("confounders") else ()
        self.confounders: tuple[str, ...] = (*inherited, *added)
        self.observation_space = Box(np.append(least, low), np.append(most, high), dtype=np.float64)
        self._stream, self._rng = zlib.crc32(" ".join(added).encode()), np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[self._stream]))
        self._begin()
        return self.observation(observation), info

    def _begin(self) -> None:
        """Prepare for an episode."""


class _ActionFeatures(_Features):
    """Adds an action under each of ``names``."""

    def __init__(self, env: gymnasium.Env, names: Sequence[str]) -> None:
        low, high = bounds(env.action_space)
        added = [entry for name in names for entry in entry_names(name, len(low))]
        super().__init__(env, added, np.tile(low, len(names)), np.tile(high, len(names)))
        self._action_vector = observation_features(env.action_space)[1]
        self._discrete = is_discrete(env.action_space)
        self._least = np.where(np.isfinite(low), low, np.minimum(high, 1) - 2)
        self._span = np.where(np.isfinite(high), high - self._least, 2) + self._discrete

    def _random_action(self) -> np.ndarray:
        """Uniform over the actions. An unbounded range is cut to a width of 2."""
        action = self._least + self._span * self._rng.random(len(self._span))
        return np.floor(action) if self._discrete else action


class PreviousActions(_ActionFeatures):
    """Adds the last ``lags`` actions: ``action_1`` is the latest. Those from before the episode began are random."""

    def __init__(self, env: gymnasium.Env, lags: int = 1) -> None:
        RecordConstructorArgs.__init__(self, lags=lags)
        self.lags = as_count(lags, "lags", 0)
        super().__init__(env, [f"action_{lag + 1}" for lag in range(self.lags)])
        self._history: list[np.ndarray] = []

    def _begin(self) -> None:
        self._history = [self._random_action() for _ in range(self.lags)]

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._history = [self._action_vector(action), *self._history][: self.lags]
        return self.observation(observation), reward, terminated, truncated, info

    def observation(self, observation: Any) -> np.ndarray:
        return np.concatenate((self._flatten(observation), *self._history))


class LeakedAction(_ActionFeatures):
    """Adds ``leak``: what ``expert`` does on the inner observation, or with probability ``flip`` a random action.

    Set ``.expert`` to None after recording. The leak is then always random, as it is once the expert has gone.
    """

    def __init__(self, env: gymnasium.Env, expert: Callable[[Any], Any] | None = None, flip: float = 0.0) -> None:
        RecordConstructorArgs.__init__(self, expert=expert, flip=flip, _disable_deepcopy=True)
        if not 0 <= flip <= 1:
            raise ModelError(f"flip was {flip!r}. It is a probability, from 0 to 1.")
        super().__init__(env, ["leak"])
        self.expert, self.flip = expert, flip

    def observation(self, observation: Any) -> np.ndarray:
        if self.expert is None or self._rng.random() < self.flip:
            leak = self._random_action()
        else:
            leak = self._action_vector(self.expert(observation))
        return np.concatenate((self._flatten(observation), leak))


class NoiseFeatures(_Features):
    """Adds ``noise_0``, ``noise_1`` and so on: standard normal, and drawn afresh at each step."""

    def __init__(self, env: gymnasium.Env, count: int) -> None:
        RecordConstructorArgs.__init__(self, count=count)
        self.count = as_count(count, "count", 0)
        endless = np.full(self.count, np.inf)
        super().__init__(env, [f"noise_{place}" for place in range(self.count)], -endless, endless)

    def observation(self, observation: Any) -> np.ndarray:
        return np.concatenate((self._flatten(observation), self._rng.standard_normal(self.count)))


class SensorInput(NamedTuple):
    """What a `Sensor` may read: the inner features, and its own last ``reading``, which starts at zero.

    At the start of an episode, ``previous`` is ``observation`` and ``action`` is zero.
    """

    observation: np.ndarray
    previous: np.ndarray
    action: np.ndarray
    reading: np.ndarray
    elapsed: int
    rng: np.random.Generator


class Sensor(_Features):
    """Adds the features ``names``, which ``read`` computes from a `SensorInput` once at each step."""

    def __init__(self, env: gymnasium.Env, names: Sequence[str], read: Callable[[SensorInput], Any]) -> None:
        RecordConstructorArgs.__init__(self, names=names, read=read, _disable_deepcopy=True)
        endless = np.full(len(names), np.inf)
        super().__init__(env, names, -endless, endless)
        self.read, self._count = read, len(names)
        self._action_vector = observation_features(env.action_space)[1]
        self._no_action = np.zeros_like(bounds(env.action_space)[0])
        self._begin()

    def _begin(self) -> None:
        self._previous: np.ndarray | None = None
        self._action, self._reading, self._elapsed = self._no_action, np.zeros(self._count), 0

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        self._action, self._elapsed = self._action_vector(action), self._elapsed + 1
        return super().step(action)

    def observation(self, observation: Any) -> np.ndarray:
        features = self._flatten(observation)
        previous = features if self._previous is None else self._previous
        reading = self.read(SensorInput(features, previous, self._action, self._reading, self._elapsed, self._rng))
        self._previous, self._reading = features, np.array(reading, np.float64).reshape(self._count)
        return np.concatenate((features, self._reading))


class Shuffled(_Features):
    """The same features in an order fixed by ``seed``. With ``units``, each is scaled by 0.01 to 100 and shifted."""

    def __init__(self, env: gymnasium.Env, seed: int, units: bool = False) -> None:
        RecordConstructorArgs.__init__(self, seed=seed, units=units)
        super().__init__(env)
        rng, count = np.random.default_rng(as_count(seed, "seed", 0)), len(self.feature_names)
        self._order = rng.permutation(count)
        self._inverse = np.argsort(self._order)
        self._scale = 10 ** rng.uniform(-2, 2, count) if units else np.ones(count)
        self._offset = self._scale * rng.standard_normal(count) if units else np.zeros(count)
        self.feature_names = tuple(self.feature_names[place] for place in self._order)
        low, high = map(self._shuffle, bounds(env.observation_space))
        self.observation_space = Box(low, high, dtype=np.float64)

    def observation(self, observation: Any) -> np.ndarray:
        return self._shuffle(self._flatten(observation))

    def restore(self, observation: np.ndarray) -> np.ndarray:
        """The features in their inner order and units, for an expert that was written for those."""
        return ((observation - self._offset) / self._scale)[..., self._inverse]

    def _shuffle(self, features: np.ndarray) -> np.ndarray:
        return features[self._order] * self._scale + self._offset
