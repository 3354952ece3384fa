"""Chooses the level that an agent trains on next. It knows nothing of the trainer, or of what a level is."""

import math
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from causal_rl.engine.noise import as_seed
from causal_rl.errors import QueryError, listing, require_choice
from causal_rl.scm.domains import as_count, as_number

Strategy = Literal["uniform", "plr", "target_then_execute", "plr_epsilon"]
MOST_LEVELS = 10_000_000
STATE_VERSION = 1


@dataclass(frozen=True)
class Mixture:
    """β, ρ and ε: how sharply high ranks are favoured, and the shares of draws by staleness and for exploration."""

    temperature: float
    staleness: float
    exploration: float = 0.0

    def __post_init__(self) -> None:
        if not 0 < (as_number(self.temperature) or 0) < math.inf:
            raise QueryError(f"temperature must be a number above 0, not {self.temperature!r}.")
        for name in ("staleness", "exploration"):
            share = as_number(getattr(self, name))
            if share is None or not 0 <= share <= 1:
                raise QueryError(f"{name} must be a number from 0 to 1, not {getattr(self, name)!r}.")


PUBLISHED_PLR = Mixture(temperature=0.1, staleness=0.1)
PUBLISHED_TARGETING = Mixture(temperature=0.08, staleness=0.05, exploration=0.05)
MILD_PLR = Mixture(temperature=3.0, staleness=0.3)
MILD_TARGETING = replace(MILD_PLR, exploration=0.05)
"""The defaults. The published temperatures give nearly all of a rollout to one level, which can stop the learning."""


class LevelSampler:
    """Level replay for any trainer: `sample` a level, play it, and say how it went with `update` or `update_rollout`.

    ``levels`` are whole numbers, usually seeds. All but ``"uniform"`` first draw each level once, in a random order.
    From then on ``"plr"``, Prioritized Level Replay, draws from (1 − ρ) P_S + ρ P_C, where P_S ∝ rank^(−1/β) ranks the
    levels by their latest score and P_C ∝ the draws since a level was last drawn. ``"target_then_execute"`` does the
    same, except that with probability ε it ranks them by the disagreement of an ensemble. ``"plr_epsilon"`` spends
    those draws uniformly. β, ρ and ε are ``temperature``, ``staleness`` and ``exploration``, and default to
    mild values. ``held_out`` names the test levels, so that an overlap is refused.
    """

    def __init__(
        self,
        levels: Collection[int],
        strategy: Strategy = "target_then_execute",
        *,
        held_out: Collection[int] = (),
        temperature: float | None = None,
        staleness: float | None = None,
        exploration: float | None = None,
        seed: int | None = None,
    ) -> None:
        # These load Numba, which importing the package does not.
        from causal_rl.exploration.levels.episodes import Episodes
        from causal_rl.exploration.levels.laws import Laws

        require_choice(strategy, "strategy", Strategy)
        self.levels, self.strategy = as_levels(levels, "levels"), strategy
        if not len(self.levels):
            raise QueryError("levels is empty. Give those to train on, such as range(200).")
        self.require_unseen(held_out)
        self.mixture = _mixture(strategy, temperature=temperature, staleness=staleness, exploration=exploration)
        shares = _shares(strategy, self.mixture)
        self._laws = Laws(self.levels, self.mixture.temperature, shares, as_seed(seed))
        self._episodes = Episodes(self.levels)

    def __repr__(self) -> str:
        return f"LevelSampler({len(self.levels):,} levels, {self.strategy!r}, {self._laws.draws:,} draws)"

    def sample(self) -> int:
        """The level to play next."""
        return self.sample_many(1)[0]

    def sample_many(self, count: int) -> list[int]:
        """What ``count`` calls of `sample` would give."""
        count = count if type(count) is int and count > 0 else as_count(count, "count")  # Most calls skip the check.
        return self._laws.draw(count)

    def update(self, level: int, score: float, disagreement: float = 0.0) -> None:
        """Take in one finished episode. PLR's ``score`` is its mean |GAE advantage|."""
        try:
            finite = math.isfinite(score) and math.isfinite(disagreement)
        except (TypeError, ValueError):
            finite = False
        if not finite:
            raise QueryError(
                f"Level {level} has score {score!r} and disagreement {disagreement!r}. Both must be finite numbers."
            )
        self._laws.assign(np.array([self._episodes.place(level)]), *np.array([[score], [disagreement]], float))

    def update_rollout(self, levels: Any, advantages: Any, ended: Any, disagreements: Any = None) -> None:
        """Take in a rollout, as ``[step, copy]`` arrays. ``ended`` marks the last step of each episode.

        A level gets the mean |advantage| and the mean disagreement of its latest finished episode. An episode that
        runs on is scored when a later rollout finishes it.
        """
        disagreements = np.zeros(np.shape(levels)) if disagreements is None else disagreements
        levels, ended = np.asarray(levels), np.ascontiguousarray(ended, bool)
        advantages, disagreements = np.ascontiguousarray(advantages, float), np.ascontiguousarray(disagreements, float)
        shapes = [levels.shape, ended.shape, advantages.shape, disagreements.shape]
        if len(set(shapes)) > 1 or levels.ndim != 2 or not levels.size:
            raise QueryError(f"A rollout's arrays must all be [step, copy], and these have shapes {listing(shapes)}.")
        if levels.dtype.kind not in "iu":
            raise QueryError(f"A rollout's levels must be whole numbers, and these are {levels.dtype}.")
        self._laws.assign(
            *self._episodes.finish(np.ascontiguousarray(levels, np.int64), advantages, ended, disagreements)
        )

    def probabilities(self) -> np.ndarray:
        """The chance that the next draw is each of ``levels``."""
        return self._laws.probabilities()

    def require_unseen(self, held_out: Collection[int]) -> None:
        """Refuse test levels that are also trained on."""
        shared = np.intersect1d(self.levels, as_levels(held_out, "held_out"), assume_unique=True)
        if len(shared):
            raise QueryError(
                f"{len(shared):,} of the held-out levels, from {shared[0]} to {shared[-1]}, are also training levels, "
                f"so they would not test generalisation. Start the held-out levels at {self.levels.max() + 1}."
            )

    def state_dict(self) -> dict[str, Any]:
        """Everything that later draws depend on, as JSON-ready lists and numbers."""
        laws = self._laws
        return self._settings() | {
            "version": STATE_VERSION,
            "scores": laws.by_score.scores.tolist(),
            "disagreements": laws.by_disagreement.scores.tolist(),
            "drawn_at": laws.drawn_at.tolist(),
            "first_pass": laws.first_pass.tolist(),
            "unfinished": self._episodes.unfinished.tolist(),
            "random": list(laws.entropy),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on exactly as the sampler that gave ``state`` would. It must have had the same levels and settings."""
        if (version := state.get("version", 1)) not in range(1, STATE_VERSION + 1):
            raise QueryError(f"The state has version {version!r}. Upgrade causal_rl to read it.")
        if missing := [name for name in self.state_dict() if name not in {*state, "version"}]:
            raise QueryError(f"The state lacks {listing(missing)}. Pass what `state_dict` returned.")
        if changed := [name for name, value in self._settings().items() if state[name] != value]:
            raise QueryError(f"The state is of a sampler with other {listing(changed)}. Make this one with the same.")
        try:
            shape = (2, len(self.levels))
            measures = np.array([state["scores"], state["disagreements"]], float).reshape(shape)
            first_pass, drawn_at = np.array([state["first_pass"], state["drawn_at"]], np.int64).reshape(shape)
            unfinished, entropy = np.array(state["unfinished"], float).reshape(-1, 4), list(map(int, state["random"]))
            sound = np.isfinite(measures).all() and np.array_equal(np.sort(first_pass), np.arange(len(self.levels)))
        except (TypeError, ValueError, OverflowError):
            sound = False
        if not sound or drawn_at.min() < 0:
            raise QueryError("The state is damaged: its lists do not fit its levels. Pass what `state_dict` returned.")
        self._laws.by_score.load(measures[0])
        self._laws.by_disagreement.load(measures[1])
        self._laws.load(entropy, first_pass, drawn_at)
        self._episodes.unfinished = unfinished

    def _settings(self) -> dict[str, Any]:
        return {"levels": self.levels.tolist(), "strategy": self.strategy} | asdict(self.mixture)


def as_levels(levels: Collection[int], name: str) -> np.ndarray:
    """``levels`` as an array of distinct whole numbers, none negative."""
    if not isinstance(levels, Collection):
        raise QueryError(f"{name} must be a range or a list of levels, such as range(200), not {levels!r}.")
    if len(levels) > MOST_LEVELS:
        raise QueryError(f"{name} has {len(levels):,} levels, and the most is {MOST_LEVELS:,}. Give fewer.")
    array = np.array(list(levels))
    if array.size and (array.ndim != 1 or array.dtype.kind not in "iu" or array.astype(np.int64).min() < 0):
        raise QueryError(f"{name} must be whole numbers from 0. To use other things as levels, number them.")
    if (repeated := np.diff(ordered := np.sort(array)) == 0).any():
        raise QueryError(f"{name} lists level {ordered[1:][repeated][0]} more than once. List each once.")
    return array.astype(np.int64)


def _mixture(strategy: Strategy, **asked: float | None) -> Mixture:
    changes = {name: value for name, value in asked.items() if value is not None}
    unused = {"uniform": list(changes), "plr": ["exploration"] if changes.get("exploration") else []}.get(strategy)
    if unused:
        raise QueryError(f'"{strategy}" has no use for {listing(unused)}. Leave it out, or pick another strategy.')
    mixture = replace(MILD_PLR if strategy == "plr" else MILD_TARGETING, **changes)
    return Mixture(*map(float, asdict(mixture).values()))


def _shares(strategy: Strategy, mixture: Mixture) -> tuple[float, float, float, float]:
    """Of draws by score, by disagreement, by staleness, and uniformly."""
    exploration = 1.0 if strategy == "uniform" else mixture.exploration
    targeted = exploration * (strategy == "target_then_execute")
    stale = (1 - exploration) * mixture.staleness
    return (1 - exploration) * (1 - mixture.staleness), targeted, stale, exploration - targeted
