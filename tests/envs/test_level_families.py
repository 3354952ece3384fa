import sys

import gymnasium
import numpy as np
import pytest
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Ball, Box, Door, Floor, Goal, Key, Lava, Wall
from minigrid.minigrid_env import MiniGridEnv
from minigrid.wrappers import FullyObsWrapper

from causal_rl.envs.minigrid_levels import MiniGridLevels, stock_minigrid_levels
from causal_rl.envs.procgen import GAMES, ProcGenLevels, load_envpool
from causal_rl.errors import CausalRLError, QueryError
from causal_rl.exploration.levels import LevelReplay, LevelSampler

CLUTTER = [
    *(Wall, Floor, Goal, Lava, Ball),
    *(lambda: Box("red"), lambda: Key("red"), lambda: Key("red"), lambda: Key("blue")),
    *(lambda: Door("red"), lambda: Door("blue", is_open=True), lambda: Door("red", is_locked=True)),
]


class Clutter(MiniGridEnv):
    """A room that is not square, strewn with everything, so that random actions meet every rule."""

    def __init__(self, things=CLUTTER * 2, **settings):
        super().__init__(MissionSpace(lambda: "wander"), width=9, height=7, max_steps=30, **settings)
        self.things = things

    def _gen_grid(self, width, height):
        self.grid = Grid(width, height)
        self.grid.wall_rect(0, 0, width, height)
        for make in self.things:
            self.place_obj(make())
        self.place_agent()


@pytest.mark.parametrize(
    ("source", "steps"),
    [
        (Clutter, 400),
        (lambda: Clutter([lambda: Key("red"), lambda: Door("red", is_locked=True)] * 12), 60),
        (lambda: Clutter(agent_view_size=5, see_through_walls=True), 40),
        ("rooms-1-4", 90),
        ("MiniGrid-LavaCrossingS9N2-v0", 40),
    ],
)
def test_the_kernel_matches_minigrid_step_for_step(source, steps):
    ours, theirs = (
        LevelReplay(family(source, 6), LevelSampler(range(40), "uniform", seed=0))
        for family in (MiniGridLevels, stock_minigrid_levels)
    )
    np.testing.assert_array_equal(ours.reset()[0], theirs.reset()[0])
    for actions in np.random.default_rng(0).choice([0, 1, 2, 2, 2, 3, 4, 5, 5, 6], size=(steps, 6)):
        (*mine, my_info), (*real, info) = ours.step(actions), theirs.step(actions)
        assert all(map(np.array_equal, mine, real)) and mine[0] in ours.observation_space
        assert all(map(np.array_equal, my_info.get("final_obs", ()), info.get("final_obs", ())))


def test_held_out_levels_do_not_repeat_a_training_layout():
    """With one wall in a square room, many levels are turns of one another."""

    def pictures(level):
        env.reset(seed=level)
        cells = env.grid.encode()[..., 0]
        return {tuple(tuple(np.rot90(cells, turns).ravel()) + ahead(turns)) for turns in range(4)}

    def ahead(turns):
        marks = np.zeros((5, 5), int)
        marks[tuple(env.agent_pos)], marks[tuple(env.front_pos)] = 1, 2
        return tuple(np.rot90(marks, turns).ravel())

    env = Clutter([Wall])
    env.width = env.height = 5
    unseen = MiniGridLevels(lambda: env, 1).unseen(range(40), 20)
    seen = set().union(*map(pictures, range(40)))
    assert unseen == [level for level in range(40, unseen[-1] + 1) if not pictures(level) & seen]
    assert len(unseen) == 20 and unseen[-1] > 60


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: MiniGridLevels("rooms-1-5"), "Did you mean `rooms-1-4`"),
        (lambda: MiniGridLevels("CartPole-v1"), "not a MiniGrid"),
        (lambda: MiniGridLevels("MiniGrid-Fetch-5x5-N2-v0"), "its own `step`.*stock_minigrid_levels"),
        (lambda: MiniGridLevels(lambda: FullyObsWrapper(Clutter())), "FullyObsWrapper"),
        (lambda: MiniGridLevels(lambda: Clutter([lambda: Box("red", Key())])).reset(seed=0), "something in it"),
        (lambda: MiniGridLevels("MiniGrid-Empty-5x5-v0").unseen(range(2), 1), "Only 0 of the next"),
        (lambda: MiniGridLevels(Clutter).reset(), "seed picks the levels"),
        (lambda: ProcGenLevels("bigfishes"), "Did you mean `bigfish`"),
    ],
)
def test_bad_input_is_refused(act, message):
    with pytest.raises(CausalRLError, match=message):
        act()


def test_a_step_needs_an_episode_and_a_known_action():
    envs = MiniGridLevels(Clutter, 2)
    with pytest.raises(gymnasium.error.ResetNeeded):
        envs.step([0, 0])
    assert envs.reset(seed=7)[1]["level_seed"].tolist() == [7, 8]
    with pytest.raises(QueryError, match="2 whole numbers below 7"):
        envs.step([0, 7])


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "envpool.procgen", None)
    with pytest.raises(QueryError, match=r'pip install "\.\[procgen\]"'):
        ProcGenLevels("maze")


@pytest.fixture(scope="module")
def envpool():
    try:
        return load_envpool()
    except QueryError as error:
        pytest.skip(str(error))


def test_every_procgen_game_starts_the_level_that_is_asked_for(envpool):
    pictures = set()
    for game in GAMES:
        observations, info = ProcGenLevels(game, 1).reset(seed=7)
        assert info["level_seed"].tolist() == [7]
        pictures.add(observations.tobytes())
    assert len(pictures) == 16


def test_procgen_matches_a_fresh_pool_in_every_episode(envpool):
    envs, random = (
        LevelReplay(ProcGenLevels("starpilot", 2), LevelSampler([3, 4], "uniform", seed=0)),
        np.random.default_rng(0),
    )
    observations, episodes = envs.reset()[0], []
    while len(episodes) < 4:
        episodes.append(level := int(envs.levels[1]))
        pool = envpool.make_gymnasium("StarpilotEasy-v0", start_level=level, num_levels=1)
        assert np.array_equal(observations[1], pool.reset()[0][0].transpose(1, 2, 0))
        over = False
        while not over:
            actions = random.integers(15, size=2)
            observations, rewards, terminated, _, info = envs.step(actions)
            (picture,), (reward,), (over,), _, _ = pool.step(actions[1:])
            assert (rewards[1], terminated[1]) == (reward, over)
            assert np.array_equal((info["final_obs"] if over else observations)[1], picture.transpose(1, 2, 0))
    assert set(episodes) == {3, 4} and 0 in np.diff(episodes)
