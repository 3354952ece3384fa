"""Level replay on ProcGen: section 6.3 and appendix C.4 of Lyle et al."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from causal_rl.envs.procgen import GAMES, Difficulty, ProcGenLevels, load_envpool, require_game
from causal_rl.exploration.ppo import Settings
from causal_rl.studies.replay import Game, ReplayConfig, learning_curves, require_games
from causal_rl.studies.replay_summary import figures, tables
from causal_rl.studies.study import Row, Study

TESTING_COPIES = 8
"""Few, since those that have finished go on stepping until the last episode ends."""


@dataclass(frozen=True, kw_only=True)
class ProcGenConfig(ReplayConfig):
    games: tuple[str, ...] = GAMES
    difficulty: Difficulty = "easy"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_games(self.games, require_game)


def run(config: ProcGenConfig, method: str, seed: int, folder: Path | None = None) -> list[Row]:
    held_out = range(config.train_levels, config.train_levels + config.held_out_levels)
    rows: list[Row] = []
    for name in config.games:
        make = partial(ProcGenLevels, name, difficulty=config.difficulty)
        rows += learning_curves(config, Game(name, make, held_out, TESTING_COPIES), method, seed, folder)
    return rows


QUICK = ProcGenConfig(
    seeds=1,
    games=("starpilot",),
    steps=192,
    copies=4,
    train_levels=4,
    held_out_levels=2,
    evaluations=3,
    ppo=Settings(rollout_steps=16, minibatches=2, epochs=1),
)
DESKTOP = ProcGenConfig(
    methods=("uniform", "plr", "target_then_execute"),
    seeds=3,
    games=("starpilot",),
    steps=196_608,
    copies=32,
    held_out_levels=80,
    evaluations=6,
    encoder="small",
    ppo=Settings(rollout_steps=64, learning_rate=1e-3, bfloat16=True),
)
STUDY = Study(
    "procgen", ProcGenConfig(), QUICK, run, tables, figures, resumable=run, desktop=DESKTOP, require=load_envpool
)
