"""A cloned policy as users call it: on an environment's own observations."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from causal_rl.errors import ModelError, listing
from causal_rl.imitation.actors import Actor
from causal_rl.imitation.demonstrations import Demonstrations, observation_features


@dataclass(frozen=True)
class View:
    """Turns an observation into the demonstrations' features. ``layout`` is its space's nesting and sizes, as JSON."""

    layout: Any
    order: tuple[int, ...]

    @classmethod
    def of(cls, space: spaces.Space, names: Any, demonstrations: Demonstrations) -> "View":
        """Features are matched by name where both sides have names, and otherwise by place."""
        names, flatten = observation_features(space, names)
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
        return cls(
            _layout(space),
            tuple(map(list(names).index, shown)) if names and demonstrations.named else tuple(range(count)),
        )

    @cached_property
    def _flatten(self) -> Any:
        return observation_features(_space(self.layout))[1], np.array(self.order)

    def __call__(self, observation: Any) -> np.ndarray:
        flatten, order = self._flatten
        if len(features := flatten(observation)) != len(order):
            raise ModelError(f"The observation has {len(features)} features, and the policy reads {len(order)}.")
        return features[order]

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self.layout, self.order)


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
class MaskedPolicy:
    """Call it with an observation to get an action. It reads only the features of its mask."""

    view: View
    actor: Actor

    def __call__(self, observation: Any) -> Any:
        return self.actor(self.view(observation))

    def __repr__(self) -> str:
        return f"MaskedPolicy(on {len(self.actor.kept)} of {len(self.view.order)} features)"
