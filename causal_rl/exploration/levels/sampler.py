"""Chooses the level that an agent trains on next. It knows nothing of the trainer, or of what a level is."""

import math
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from random import Random
from typing import Any, Literal

import numpy as np

from causal_rl.engine.noise import as_seed
from causal_rl.errors import QueryError, listing, require_choice
from causal_rl.exploration.levels.laws import Ranking, Staleness
from causal_rl.scm.domains import as_number

Strategy = Literal["uniform", "plr", "target_then_execute", "plr_epsilon"]
MOST_LEVELS = 10_000_000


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


PLR = Mixture(temperature=0.1, staleness=0.1)
TARGET_THEN_EXECUTE = Mixture(temperature=0.08, staleness=0.05, exploration=0.05)


class LevelSampler:
    """Level replay for any trainer: `sample` a level, play it, and say how it went with `update` or `update_rollout`.

    ``levels`` are whole numbers, usually seeds. All but ``"uniform"`` first draw each level once, in a random order.
    From then on ``"plr"``, Prioritized Level Replay, draws from (1 − ρ) P_S + ρ P_C, where P_S ∝ rank^(−1/β) ranks the
    levels by their latest score and P_C ∝ the draws since a level was last drawn. ``"target_then_execute"`` does the
    same, except that with probability ε it ranks them by the disagreement of an ensemble. ``"plr_epsilon"`` spends
    those draws uniformly. β, ρ and ε are ``temperature``, ``staleness`` and ``exploration``, and default to the
    published values. ``held_out`` names the test levels, so that an overlap is refused.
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
        require_choice(strategy, "strategy", Strategy)
        self.levels, self.strategy = as_levels(levels, "levels"), strategy
        if not len(self.levels):
            raise QueryError("levels is empty. Give those to train on, such as range(200).")
        self.require_unseen(held_out)
        self.mixture = _mixture(strategy, temperature=temperature, staleness=staleness, exploration=exploration)
        self._sorter = np.argsort(self.levels)
        self._sorted = self.levels[self._sorter]
        self._random = Random(str(as_seed(seed)))
        self._first_pass = np.random.default_rng(self._random.getrandbits(63)).permutation(len(self.levels))
        self._by_score, self._by_disagreement = (Ranking(len(self.levels), self.mixture.temperature) for _ in range(2))
        self._by_staleness = Staleness(np.zeros(len(self.levels), np.int64))
        self._unfinished = np.empty((0, 4))
        """For each copy's episode in progress: its level's place, its steps, and the sums of its two measures."""

    def __repr__(self) -> str:
        return f"LevelSampler({len(self.levels):,} levels, {self.strategy!r}, {self._by_staleness.draws:,} draws)"

    def sample(self) -> int:
        """The level to play next."""
        return self.sample_many(1)[0]

    def sample_many(self, count: int) -> list[int]:
        """What ``count`` calls of `sample` would give."""
        random, size, stale = self._random, len(self.levels), self._by_staleness
        exploration, staleness, levels = self.mixture.exploration, self.mixture.staleness, []
        for _ in range(count):
            if self.strategy == "uniform":
                place = random.randrange(size)
            elif stale.draws < size:
                place = self._first_pass.item(stale.draws)
            elif random.random() < exploration:
                place = random.randrange(size) if self.strategy == "plr_epsilon" else self._by_disagreement.draw(random)
            else:
                place = (stale if random.random() < staleness else self._by_score).draw(random)
            stale.mark(place)
            levels.append(self.levels.item(place))
        return levels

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
        place = self._places(np.array([level]))
        self._by_score.assign(place, score)
        self._by_disagreement.assign(place, disagreement)

    def update_rollout(self, levels: Any, advantages: Any, ended: Any, disagreements: Any = None) -> None:
        """Take in a rollout, as ``[step, copy]`` arrays. ``ended`` marks the last step of each episode.

        A level gets the mean |advantage| and the mean disagreement of its latest finished episode. An episode that
        runs on is scored when a later rollout finishes it.
        """
        disagreements = np.zeros(np.shape(levels)) if disagreements is None else disagreements
        levels, ended, *measures = map(np.asarray, (levels, ended, np.abs(advantages), disagreements))
        shapes = [array.shape for array in (levels, ended, *measures)]
        if len(set(shapes)) > 1 or levels.ndim != 2 or not levels.size:
            raise QueryError(f"A rollout's arrays must all be [step, copy], and these have shapes {listing(shapes)}.")
        steps, copies = levels.shape
        ended = ended.astype(bool)
        if ((levels[1:] != levels[:-1]) & ~ended[:-1]).any():
            raise QueryError("A copy changes level within an episode. `ended` must mark each episode's last step.")

        # Copy by copy, the rollout falls into pieces of episodes.
        cuts = ended.T.copy()
        cuts[:, -1] = True
        (lasts,) = cuts.ravel().nonzero()
        starts = np.concatenate([[0], lasts[:-1] + 1])
        copy, last_step = np.divmod(lasts, steps)
        sums = [np.add.reduceat(measure.T.ravel(), starts, dtype=float) for measure in measures]
        pieces = np.array([self._places(levels[last_step, copy]), lasts + 1 - starts, *sums]).T
        if not np.isfinite(pieces).all():
            raise QueryError("The rollout's advantages and disagreements must be finite, and some are not.")
        if len(self._unfinished) == copies:
            (first,) = (starts % steps == 0).nonzero()
            carried = self._unfinished[:, 0] == pieces[first, 0]
            pieces[first[carried], 1:] += self._unfinished[carried, 1:]
        finished = ended[last_step, copy]
        self._unfinished = np.where(finished[:, None], 0, pieces)[last_step == steps - 1]

        newest_first = pieces[finished][np.argsort(-last_step[finished], kind="stable")]
        places, latest = np.unique(newest_first[:, 0].astype(int), return_index=True)
        _, length, error, disagreement = newest_first[latest].T
        self._by_score.assign(places, error / length)
        self._by_disagreement.assign(places, disagreement / length)

    def probabilities(self) -> np.ndarray:
        """The chance that the next draw is each of ``levels``."""
        count, draws = len(self.levels), self._by_staleness.draws
        uniform = np.full(count, 1 / count)
        if self.strategy == "uniform":
            return uniform
        if draws < count:
            return (self._by_staleness.drawn_at == 0) / (count - draws)
        staleness, exploration = self.mixture.staleness, self.mixture.exploration
        replay = (1 - staleness) * self._by_score.probabilities() + staleness * self._by_staleness.probabilities()
        explore = uniform if self.strategy == "plr_epsilon" else self._by_disagreement.probabilities()
        return (1 - exploration) * replay + exploration * explore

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
        return self._settings() | {
            "scores": self._by_score.scores.tolist(),
            "disagreements": self._by_disagreement.scores.tolist(),
            "drawn_at": self._by_staleness.drawn_at.tolist(),
            "first_pass": self._first_pass.tolist(),
            "unfinished": self._unfinished.tolist(),
            "random": list(self._random.getstate()[1]),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on exactly as the sampler that gave ``state`` would. It must have had the same levels and settings."""
        if missing := [name for name in self.state_dict() if name not in state]:
            raise QueryError(f"The state lacks {listing(missing)}. Pass what `state_dict` returned.")
        if changed := [name for name, value in self._settings().items() if state[name] != value]:
            raise QueryError(f"The state is of a sampler with other {listing(changed)}. Make this one with the same.")
        self._by_score.assign(np.arange(len(self.levels)), state["scores"])
        self._by_disagreement.assign(np.arange(len(self.levels)), state["disagreements"])
        self._by_staleness = Staleness(np.array(state["drawn_at"], np.int64))
        self._first_pass = np.array(state["first_pass"])
        self._unfinished = np.array(state["unfinished"]).reshape(-1, 4)
        self._random.setstate((Random.VERSION, tuple(state["random"]), None))

    def _settings(self) -> dict[str, Any]:
        return {"levels": self.levels.tolist(), "strategy": self.strategy} | asdict(self.mixture)

    def _places(self, levels: np.ndarray) -> np.ndarray:
        places = self._sorter.take(self._sorted.searchsorted(levels), mode="clip")
        if (unknown := self.levels[places] != levels).any():
            raise QueryError(f"Level {levels[unknown][0]} is not a training level. Report only those that are.")
        return places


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
    mixture = replace(PLR if strategy == "plr" else TARGET_THEN_EXECUTE, **changes)
    return Mixture(*map(float, asdict(mixture).values()))
