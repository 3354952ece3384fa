"""A member of a Gymnasium space as a vector of named numbers. A discrete value is one number, and is not one-hot."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from operator import getitem
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from causal_rl.errors import ModelError, listing

Flatten = Callable[[Any], np.ndarray]
Keys = tuple[Any, ...]


def observation_features(
    space: spaces.Space, names: Iterable[str] | None = None
) -> tuple[tuple[str, ...] | None, Flatten]:
    """The names of the features, and a function from an observation to a new float64 vector of them.

    Without ``names``, only a `Dict` has any: ``speed``, ``goal[0]`` in a vector, and ``arm.angle`` in an inner `Dict`.
    """
    leaves = list(_leaves(space))
    own = [entry for _, name, leaf in leaves for entry in entry_names(name, int(np.prod(leaf.shape)))]
    paths = [keys for keys, _, _ in leaves]
    flatten = _vector if paths == [()] else partial(_joined, paths)
    if names is not None:
        return checked_names(names, len(own)), flatten
    return (checked_names(own, len(own)) if isinstance(space, spaces.Dict) else None), flatten


def environment_features(env: gymnasium.Env) -> tuple[tuple[str, ...] | None, Flatten]:
    """`observation_features`, named by the environment's ``feature_names`` or by its model's ``observe``.

    Names from inside a wrapper that changed the number of features no longer apply.
    """
    space, names = env.observation_space, getattr(env, "feature_names", None)
    if names is None:
        observe = getattr(getattr(env.unwrapped, "model", None), "observe", ())
        inner = env.get_wrapper_attr("feature_names") if env.has_wrapper_attr("feature_names") else observe
        names = inner if len(inner) == len(bounds(space)[0]) else None
    return observation_features(space, names)


def member_of(space: spaces.Space, features: np.ndarray) -> Any:
    """The observation that has these features: the inverse of the function that `observation_features` gives."""
    entries = iter(features)

    def built(part: Any) -> Any:
        if isinstance(part, spaces.Dict):
            return {key: built(inner) for key, inner in part.items()}
        if isinstance(part, spaces.Tuple):
            return tuple(map(built, part))
        values = np.fromiter(entries, float, int(np.prod(part.shape))).astype(part.dtype).reshape(part.shape)
        return int(values) if isinstance(part, spaces.Discrete) else values

    return built(space)


def bounds(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each feature."""
    lows, highs = zip(*(_ends(leaf) for _, _, leaf in _leaves(space)), strict=True)
    return np.hstack(lows, dtype=float), np.hstack(highs, dtype=float)


def is_discrete(space: spaces.Space) -> bool:
    return all(leaf.dtype.kind != "f" for _, _, leaf in _leaves(space))


def key_name(name: str, key: object) -> str:
    return f"{name}.{key}" if name else str(key)


def entry_names(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}[{place}]" for place in range(count)]


def made_up_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{place}" for place in range(count))


def checked_names(names: Iterable[str], count: int) -> tuple[str, ...]:
    given: Sequence[str] = [names] if isinstance(names, str) else list(map(str, names))
    if len(given) != count:
        raise ModelError(f"There are {count} features and {len(given)} names: {listing(given)}. Give one name to each.")
    if repeated := [name for name, times in Counter(given).items() if times > 1]:
        raise ModelError(f"More than one feature is called {listing(repeated)}. Give each its own name.")
    return tuple(given)


def _leaves(space: spaces.Space, keys: Keys = (), name: str = "") -> Iterator[tuple[Keys, str, Any]]:
    if isinstance(space, spaces.Dict) and len(space):
        for key, part in space.items():
            yield from _leaves(part, (*keys, key), key_name(name, key))
    elif isinstance(space, spaces.Tuple) and len(space):
        for place, entry in enumerate(entry_names(name, len(space))):
            yield from _leaves(space[place], (*keys, place), entry)
    else:
        subject = f"The part `{name}` of the space" if name else "The space"
        if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            raise ModelError(f"{subject} is a {type(space).__name__}, which holds no numbers. Wrap it to leave it out.")
        if len(space.shape or ()) > 1:
            raise ModelError(
                f"{subject} has the shape {space.shape}, and images are not taken. Wrap the environment to give a "
                "vector: an encoder's output or, for a small table, FlattenObservation."
            )
        yield keys, name, space


def _ends(leaf: Any) -> tuple[Any, Any]:
    if isinstance(leaf, spaces.Box):
        return leaf.low, leaf.high
    if isinstance(leaf, spaces.MultiBinary):
        return np.zeros(leaf.shape), np.ones(leaf.shape)
    return leaf.start, leaf.start + (leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec) - 1


def _vector(observation: Any) -> np.ndarray:
    return np.array(observation, np.float64, ndmin=1)


def _joined(paths: list[Keys], observation: Any) -> np.ndarray:
    return np.concatenate([reduce(getitem, keys, observation) for keys in paths], axis=None, dtype=np.float64)
