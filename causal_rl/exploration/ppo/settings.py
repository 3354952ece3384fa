"""PPO's settings."""

import math
from dataclasses import dataclass

from causal_rl.errors import QueryError
from causal_rl.scm.domains import as_count, as_number


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The defaults are those published for ProcGen, with 64 copies of the environment.

    Each copy takes ``rollout_steps`` steps between updates. ``value_heads`` is the size of the ensemble, and 1 gives
    plain PPO. ``bfloat16`` runs the encoder in half precision, which is quicker on hardware that has it.
    """

    rollout_steps: int = 256
    epochs: int = 3
    minibatches: int = 8
    learning_rate: float = 5e-4
    adam_epsilon: float = 1e-5
    discount: float = 0.999
    gae_lambda: float = 0.95
    clip: float = 0.2
    entropy_weight: float = 0.01
    value_weight: float = 0.5
    gradient_norm: float = 0.5
    normalise_returns: bool = True
    value_heads: int = 5
    bfloat16: bool = False

    def __post_init__(self) -> None:
        for name in ("rollout_steps", "epochs", "minibatches", "value_heads"):
            object.__setattr__(self, name, as_count(getattr(self, name), name, 1))
        for name in ("learning_rate", "adam_epsilon", "clip", "gradient_norm"):
            self._require(name, math.ulp(0), math.inf, "above 0")
        for name in ("entropy_weight", "value_weight"):
            self._require(name, 0, math.inf, "of at least 0")
        for name in ("discount", "gae_lambda"):
            self._require(name, 0, 1, "from 0 to 1")
        for name in ("normalise_returns", "bfloat16"):
            if (flag := getattr(self, name)) not in (True, False):
                raise QueryError(f"{name} must be True or False, not {flag!r}.")
            object.__setattr__(self, name, bool(flag))

    def _require(self, name: str, least: float, most: float, wording: str) -> None:
        number = as_number(getattr(self, name))
        if number is None or not least <= number <= most:
            raise QueryError(f"{name} must be a number {wording}, not {getattr(self, name)!r}.")
        object.__setattr__(self, name, float(number))


PUBLISHED = Settings()
