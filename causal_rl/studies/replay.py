"""What the studies of level replay share: train with one sampler, and score the policy on held-out levels."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Literal, cast, get_args

import numpy as np
from gymnasium.vector import VectorEnv

from causal_rl.errors import QueryError
from causal_rl.exploration.encoders import EncoderName
from causal_rl.exploration.levels.sampler import PUBLISHED_PLR, PUBLISHED_TARGETING, LevelSampler, Mixture, Strategy
from causal_rl.exploration.ppo import PPO, PUBLISHED, Settings
from causal_rl.scm.domains import as_count
from causal_rl.studies.study import Config, Row

SWEEPS = {
    "exploration": (0.01, 0.05, 0.1, 0.2),
    "staleness": (0.01, 0.05, 0.1, 0.2),
    "temperature": (0.05, 0.08, 0.1, 0.2),
}
"""The values that each sweep takes, unless the config lists others."""


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(Config):
    """The defaults are the paper's. ``plr`` and ``targeting`` are the samplers' β, ρ and ε.

    Training is on levels 0 to ``train_levels`` − 1. At the start, and ``evaluations`` times after it, the policy plays
    one episode on each of ``held_out_levels`` others. ``sweep`` runs the samplers that explore once for each of
    ``values`` of that setting, as in Figures 9 to 11.
    """

    methods: tuple[str, ...] = get_args(Strategy)
    seeds: int = 10
    steps: int = 25_000_000
    copies: int = 64
    train_levels: int = 200
    held_out_levels: int = 200
    evaluations: int = 24
    encoder: EncoderName = "impala"
    device: str = "cpu"
    ppo: Settings = PUBLISHED
    plr: Mixture = PUBLISHED_PLR
    targeting: Mixture = PUBLISHED_TARGETING
    sweep: Literal["exploration", "staleness", "temperature"] | None = None
    values: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        for name in ("steps", "copies", "train_levels", "held_out_levels", "evaluations"):
            as_count(getattr(self, name), name, 1)
        if self.values and not self.sweep:
            raise QueryError("`values` are those of a sweep. Set `sweep` to exploration, staleness or temperature.")
        if len(set(self.values)) < len(self.values):
            raise QueryError("A sweep takes `values` that are each named once.")
        for method in get_args(Strategy):
            self.samplers(method, seed=0)

    def samplers(self, method: str, seed: int) -> dict[str, LevelSampler]:
        """One for each run that ``method`` has on a game, by its name in the results."""
        if method == "uniform":
            return {method: LevelSampler(range(self.train_levels), "uniform", seed=seed)}
        mixtures = {method: self.plr if method == "plr" else self.targeting}
        if self.sweep and method != "plr":
            mixtures = {
                f"{method}, {self.sweep} {value:g}": replace(self.targeting, **{self.sweep: value})
                for value in self.values or SWEEPS[self.sweep]
            }
        return {
            name: LevelSampler(range(self.train_levels), cast(Strategy, method), seed=seed, **asdict(mixture))
            for name, mixture in mixtures.items()
        }


@dataclass(frozen=True)
class Game:
    """``make`` takes a number of copies. ``testing_copies`` play the ``held_out`` levels."""

    name: str
    make: Callable[[int], VectorEnv]
    held_out: Sequence[int]
    testing_copies: int


def require_games(names: Sequence[str], require_game: Callable[[str], object]) -> None:
    if not 0 < len(names) == len(set(names)):
        raise QueryError("`games` takes one or more games, each named once.")
    for name in names:
        require_game(name)


def learning_curves(config: ReplayConfig, game: Game, method: str, seed: int, folder: Path | None) -> list[Row]:
    """``training`` is the mean return of the episodes since the last evaluation, on levels that the sampler picked."""
    rows: list[Row] = []
    for index, (name, sampler) in enumerate(config.samplers(method, seed).items()):
        checkpoints = folder and folder / f"{game.name.replace('/', '-')}-{index}"
        rows += [{"game": game.name, "sampler": name} | row for row in _curve(config, game, sampler, seed, checkpoints)]
    return rows


def _curve(config: ReplayConfig, game: Game, sampler: LevelSampler, seed: int, checkpoints: Path | None) -> list[Row]:
    updates = math.ceil(config.steps / (config.copies * config.ppo.rollout_steps))
    due = {math.ceil(updates * part / config.evaluations) for part in range(config.evaluations + 1)}
    with closing(game.make(config.copies)) as training, closing(game.make(game.testing_copies)) as testing:

        def measure(ppo: PPO) -> dict[str, float]:
            return (
                {"held_out": ppo.evaluate(testing, game.held_out, seed=seed).mean()} if len(ppo.history) in due else {}
            )

        ppo = PPO(training, sampler, config.ppo, encoder=config.encoder, device=config.device, seed=seed)
        rows: list[Row] = [{"steps": 0} | measure(ppo)]
        ppo.train(config.steps, checkpoints=checkpoints, measure=measure)
    for start, end in pairwise(sorted(due)):
        episodes, returns = np.array([(row["episodes"], row["return"]) for row in ppo.history[start:end]]).T
        training_return = np.nansum(episodes * returns) / episodes.sum() if episodes.any() else None
        rows.append(
            {name: ppo.history[end - 1][name] for name in ("steps", "held_out")} | {"training": training_return}
        )
    return rows
