"""A cloned policy as users call it: on an environment's own observations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from causal_rl.bridges.features import environment_features, member_of
from causal_rl.errors import ModelError, listing
from causal_rl.imitation.actors import Actor
from causal_rl.imitation.columns import Origin
from causal_rl.imitation.demonstrations import Demonstrations, observation_features
from causal_rl.imitation.regions import frame_bytes, frame_shape
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.policies import Composite, Known, Policy


@dataclass(frozen=True)
class View:
    """Turns an observation into the demonstrations' features.

    ``layout`` is its space's nesting and sizes, as JSON, and ``names`` are the environment's own, if it has any.
    A frame stays whole, and has no ``order``.
    """

    layout: Any
    order: tuple[int, ...]
    names: tuple[str, ...]

    @classmethod
    def of(cls, env: gymnasium.Env, demonstrations: Demonstrations) -> "View":
        """Features are matched by name where both sides have names, and otherwise by place."""
        space = env.observation_space
        if demonstrations.regions is not None:
            demonstrations.check_places(space)
            return cls(_layout(space), (), ())
        names, flatten = environment_features(env)
        count, shown = len(flatten(_space(_layout(space)).sample())), demonstrations.features
        source = f" in {demonstrations.source}" if demonstrations.source else ""
        if names and demonstrations.named and set(names) != set(shown):
            raise ModelError(
                f"The demonstrations{source} have the features {listing(shown)}, and the environment has "
                f"{listing(names)}. Rename or select them with `features`."
            )
        if count != len(shown):
            raise ModelError(
                f"The demonstrations{source} have {len(shown)} features ({listing(shown)}), and the environment's "
                f"observations have {count}. Select them with `features`, or wrap the environment as it was recorded."
            )
        if names and demonstrations.named:
            return cls(_layout(space), tuple(map(names.index, shown)), names)
        demonstrations.check_places(space)
        return cls(_layout(space), tuple(range(count)), names or ())

    @cached_property
    def _flatten(self) -> Any:
        return observation_features(_space(self.layout))[1], np.array(self.order)

    def __call__(self, observation: Any) -> np.ndarray:
        if not self.order:
            return self._frame(observation)
        flatten, order = self._flatten
        try:
            features = flatten(observation)
        except (TypeError, KeyError, IndexError, ValueError):
            raise ModelError(f"{observation!r:.80} is not an observation as the environment gives them.") from None
        if features.ndim > 1:
            raise ModelError(f"The observation has the shape {features.shape}. Call the policy on one at a time.")
        if len(features) != len(order):
            raise ModelError(f"The observation has {len(features)} features, and the environment gave {len(order)}.")
        return features[order]

    def observation(self, features: np.ndarray, space: spaces.Space) -> Any:
        """The member of the environment's ``space`` that has these features."""
        if not self.order:
            return features.reshape(self.layout["shape"]).astype(space.dtype)
        return member_of(space, features[np.argsort(self.order)])

    def _frame(self, observation: Any) -> np.ndarray:
        shape, origin = tuple(self.layout["shape"]), Origin(subject="the observation")
        return frame_bytes(observation, shape, origin, None).reshape(frame_shape(shape))

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self.layout, self.order, self.names)


def _layout(space: spaces.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {"dict": [[key, _layout(part)] for key, part in space.items()]}
    return (
        {"tuple": list(map(_layout, space))} if isinstance(space, spaces.Tuple) else {"shape": list(space.shape or ())}
    )


def _space(layout: Any) -> spaces.Space:
    if "dict" in layout:
        return spaces.Dict([(key, _space(part)) for key, part in layout["dict"]])
    return (
        spaces.Tuple(map(_space, layout["tuple"])) if "tuple" in layout else spaces.Box(-1, 1, tuple(layout["shape"]))
    )


@dataclass(frozen=True, eq=False)
class MaskedPolicy(Composite):
    """Call it with an observation to get an action. It reads only the features, or groups, in ``reads``.

    Where the features are a model's variables, it also goes wherever that model's policies do.
    """

    view: View
    actor: Actor
    reads: tuple[str, ...]

    def __call__(self, observation: Any) -> Any:
        return self.actor(self.view(observation))

    def composed(self, convert: Callable[[Any], Policy], known: Known) -> Policy:
        if not self.view.names or not set(self.view.names) <= set(known):
            raise ModelError(
                "This policy reads an environment's observations, not a model's variables. Call it on one."
            )
        actor, parents = self.actor, [self.view.names[place] for place in self.view.order]

        def act(*columns: np.ndarray) -> np.ndarray:
            chosen = np.array([np.ravel(actor(row)) for row in np.column_stack(columns)])
            return chosen[:, 0] if chosen.shape[1] == 1 else chosen

        return convert(Mechanism(act, parents, batched=True))

    def __repr__(self) -> str:
        return f"MaskedPolicy(on {listing(self.reads) or 'nothing'})"
