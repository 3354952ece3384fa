"""Level replay on procedurally generated MiniGrid, at a size where agents learn in seconds."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from causal_rl.envs.minigrid_levels import ROOMS, MiniGridLevels
from causal_rl.exploration.encoders import EncoderName
from causal_rl.exploration.levels.sampler import MILD_PLR, MILD_TARGETING, Mixture
from causal_rl.exploration.ppo import Settings
from causal_rl.studies.replay import Game, ReplayConfig, learning_curves, require_games
from causal_rl.studies.replay_summary import figures, tables
from causal_rl.studies.study import Row, Study

TUNED = Settings(rollout_steps=32, minibatches=4, learning_rate=4e-3, discount=0.99)


@dataclass(frozen=True, kw_only=True)
class LevelsConfig(ReplayConfig):
    """A game is a name in `ROOMS`, or the id of a MiniGrid environment.

    The samplers have their defaults. At the published temperatures, a rollout's many episodes all go to one level.
    """

    seeds: int = 16
    games: tuple[str, ...] = tuple(ROOMS)
    steps: int = 393_216
    copies: int = 128
    evaluations: int = 12
    encoder: EncoderName = "small"
    ppo: Settings = TUNED
    plr: Mixture = MILD_PLR
    targeting: Mixture = MILD_TARGETING

    def __post_init__(self) -> None:
        super().__post_init__()
        require_games(self.games, partial(MiniGridLevels, copies=1))


def run(config: LevelsConfig, method: str, seed: int, folder: Path | None = None) -> list[Row]:
    rows: list[Row] = []
    for name in config.games:
        held_out = MiniGridLevels(name, 1).unseen(range(config.train_levels), config.held_out_levels)
        game = Game(name, partial(MiniGridLevels, name), held_out, testing_copies=len(held_out))
        rows += learning_curves(config, game, method, seed, folder)
    return rows


CONFIG = LevelsConfig()
QUICK = replace(CONFIG, seeds=2, steps=24_576, train_levels=50, held_out_levels=50, evaluations=3)
STUDY = Study("levels", CONFIG, QUICK, run, tables, figures, resumable=run)
