"""PPO's settings."""

from dataclasses import dataclass

from causal_rl.errors import QueryError
from causal_rl.exploration.inputs import within
from causal_rl.scm.domains import as_count

_RANGES = {
    "(0, inf)": ("learning_rate", "adam_epsilon", "clip", "gradient_norm"),
    "[0, inf)": ("entropy_weight", "value_weight"),
    "[0, 1]": ("discount", "gae_lambda"),
}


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
        for interval, names in _RANGES.items():
            for name in names:
                object.__setattr__(self, name, within(getattr(self, name), name, interval))
        for name in ("normalise_returns", "bfloat16"):
            if (flag := getattr(self, name)) not in (True, False):
                raise QueryError(f"{name} must be True or False, not {flag!r}.")
            object.__setattr__(self, name, bool(flag))


PUBLISHED = Settings()
