"""The 16 ProcGen games, through envpool, with the level of every episode chosen by the caller."""

from typing import Any, Literal

import numpy as np
from gymnasium.spaces import Box, Discrete

from causal_rl.envs.level_family import LevelFamily, Outcome
from causal_rl.errors import QueryError, require_choice, suggestion

GAMES = (
    *("bigfish", "bossfight", "caveflyer", "chaser", "climber", "coinrun", "dodgeball", "fruitbot"),
    *("heist", "jumper", "leaper", "maze", "miner", "ninja", "plunder", "starpilot"),
)
Difficulty = Literal["easy", "hard"]
LAST_LEVEL = 2**31 - 2


class ProcGenLevels(LevelFamily):
    """``copies`` of one game. Observations are 64 × 64 × 3 bytes, and there are 15 actions.

    envpool takes a level only when a pool is made, so each episode on a new level gets a new pool of one.
    """

    def __init__(self, game: str, copies: int = 64, difficulty: Difficulty = "easy") -> None:
        require_game(game)
        require_choice(difficulty, "difficulty", Difficulty)
        super().__init__(copies, Box(0, 255, (64, 64, 3), np.uint8), Discrete(15))
        self._envpool, self._task = load_envpool(), f"{game.title()}{difficulty.title()}-v0"
        self._pools: dict[int, Any] = {}

    def close_extras(self, **_: Any) -> None:
        self._pools.clear()
        self._ended[:] = True

    def _start(self, copy: int, level: int) -> int:
        if level > LAST_LEVEL:
            raise QueryError(f"ProcGen's levels run from 0 to {LAST_LEVEL:,}, so there is no level {level:,}.")
        if level != self._levels[copy] or copy not in self._pools:
            self._pools[copy] = self._envpool.make_gymnasium(
                self._task, num_envs=1, num_threads=1, start_level=level, num_levels=1, channel_first=False
            )
        (self._observations[copy],), info = self._pools[copy].reset()
        return info["level_seed"].item()

    def _advance(self, actions: np.ndarray) -> Outcome:
        """Each pool has a thread, so all are sent their action before any is waited for."""
        for copy, pool in self._pools.items():
            pool.send(actions[copy : copy + 1])
        rewards, (terminated, truncated) = np.zeros(self.num_envs), np.zeros((2, self.num_envs), bool)
        for copy, pool in self._pools.items():
            (self._observations[copy],), (rewards[copy],), (terminated[copy],), (truncated[copy],), _ = pool.recv()
        return rewards, terminated, truncated


def require_game(game: str) -> None:
    if game not in GAMES:
        raise QueryError(f"ProcGen has no game `{game}`. {suggestion(game, GAMES)}")


def load_envpool() -> Any:
    """The envpool package, once it is known that its ProcGen can run."""
    try:
        import envpool.procgen
    except ImportError as error:
        raise QueryError(
            f"ProcGen needs the `procgen` extra ({error}). "
            'Install it from the clone of causal_rl: pip install ".[procgen]"'
        ) from None
    try:
        _ = envpool.procgen.ProcgenEnvSpec
    except ImportError:
        raise QueryError("ProcGen needs the system's Qt 5. On Debian or Ubuntu: apt-get install libqt5gui5") from None
    return envpool
