"""What can be set in deep exploration, with the defaults."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from causal_rl.errors import QueryError, require_choice, suggestion
from causal_rl.exploration.inputs import within
from causal_rl.exploration.loop import Schedule
from causal_rl.scm.domains import as_count

Strategy = Literal["targeting", "posterior_sampling", "epsilon_greedy"]
_LEAST_COUNTS = {"members": 2, "batch": 1, "train_every": 1, "warm_up": 1, "pretrain": 0}
LONGEST_PHASE = 100
FIXED = ("discount", "members", "widths", "prior_scale", "buffer", "pretrain")
"""What a run cannot change once it has begun."""
_RANGES = {
    "discount": "[0, 1]",
    "epsilon": "[0, 1]",
    "targeting_discount": "[0, 1)",
    "target_rate": "(0, 1]",
    "learning_rate": "(0, inf)",
    "prior_scale": "[0, inf)",
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The manual's page on deep exploration describes each."""

    discount: float
    strategy: Strategy = "targeting"
    members: int = 10
    widths: tuple[int, ...] = (64, 64)
    prior_scale: float = 0.3
    learning_rate: float = 1e-3
    batch: int = 32
    train_every: int = 1
    target_rate: float = 0.05
    buffer: int | None = None
    warm_up: int = 500
    pretrain: int = 2000
    epsilon: float = 0.1
    targeting_discount: float = 0.9
    patience: int | None = None
    horizon: int | None = None

    def __post_init__(self) -> None:
        require_choice(self.strategy, "strategy", Strategy)
        if not isinstance(self.widths, tuple | list):
            raise QueryError(f"widths lists the hidden layers' sizes, such as (64, 64). It was {self.widths!r}.")
        checked = vars(self)
        checked |= {name: as_count(checked[name], name, least) for name, least in _LEAST_COUNTS.items()}
        checked |= {name: within(checked[name], name, interval) for name, interval in _RANGES.items()}
        checked["widths"] = tuple(as_count(width, "A width", 1) for width in self.widths)
        for name in ("buffer", "patience", "horizon"):
            checked[name] = None if checked[name] is None else as_count(checked[name], name, 1)

    @property
    def schedule(self) -> Schedule:
        """By default either phase gets the steps that the discount looks ahead, so the executor has at least half."""
        if self.strategy != "targeting":
            return Schedule()
        ahead = round(1 / max(1 - self.discount, 1 / LONGEST_PHASE))
        return Schedule(self.patience or ahead, self.horizon or ahead, retarget=True)


def as_settings(**given: Any) -> Settings:
    known = [field.name for field in fields(Settings)]
    for name in given.keys() - known:
        raise QueryError(f"Deep exploration has no setting `{name}`. {suggestion(name, known)}")
    return Settings(**given)
