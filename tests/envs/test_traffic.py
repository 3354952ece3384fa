import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX
from minigrid.minigrid_env import MiniGridEnv
from minigrid.wrappers import FullyObsWrapper

import causal_rl as crl
from causal_rl.envs.crossing import CROSSING, FORWARD, GOAL, LINE, WAIT, is_encounter, traffic
from causal_rl.envs.traffic import TrafficEnv
from causal_rl.errors import QueryError


def at_the_line(env, **do):
    return env.reset(seed=0, options={"do": {"position": LINE, "leading": 1} | do})[0]


def test_it_is_a_minigrid_environment_that_passes_the_checker_and_renders():
    env = gymnasium.make("causal_rl/Traffic-v0", render_mode="rgb_array").unwrapped
    assert isinstance(env, MiniGridEnv)
    check_env(env, skip_render_check=True)
    at_the_line(env, red=1)
    red, green, _ = env.render()[48, 32 * (CROSSING + 1) + 16]
    assert red > 100 > green


@pytest.mark.parametrize(
    ("do", "action", "reward", "flags"),
    [
        ({"red": 1}, FORWARD, -1, ["ran_light"]),
        ({"red": 1}, WAIT, 0, []),
        ({}, FORWARD, 0, []),
        ({"leading": 0, "braking": 1}, FORWARD, -1, ["crashed"]),
        ({"leading": 0, "braking": 0}, FORWARD, 0, []),
        ({"position": CROSSING, "red": 1, "leading": 0}, FORWARD, 0, []),
        ({"position": GOAL - 1}, FORWARD, 1, []),
    ],
)
def test_rules(do, action, reward, flags):
    at_the_line(env := TrafficEnv(), **do)
    _, earned, terminated, truncated, info = env.step(action)
    assert (earned, terminated, truncated) == (reward, reward != 0, False)
    assert [name for name, happened in info.items() if happened] == flags


@pytest.mark.parametrize(("start", "agent", "cars"), [("training", 1, [2, 3]), ("validation", 3, [1, 2])])
def test_the_starts(start, agent, cars):
    lane = FullyObsWrapper(TrafficEnv(start)).reset(seed=0)[0]["image"][:, 1]
    assert np.flatnonzero(lane[:, 0] == OBJECT_TO_IDX["agent"]).tolist() == [agent]
    assert np.flatnonzero(lane[:, 0] == OBJECT_TO_IDX["ball"]).tolist() == cars
    assert lane[CROSSING + 1, 1] == COLOR_TO_IDX["green"]


def test_the_light_switches_one_step_in_ten_until_the_time_limit():
    env, lights, truncated = TrafficEnv(max_steps=1500), [], False
    env.reset(seed=0)
    while not truncated:
        lights.append(env.state["red"])
        truncated = env.step(WAIT)[3]
    assert len(lights) == 1500
    assert np.abs(np.diff(lights)).mean() == pytest.approx(0.1, abs=4 * (0.09 / 1500) ** 0.5)


def test_the_optimal_value_matches_a_calculation_by_hand():
    green = 0.9 ** (GOAL - LINE - 1)
    red = 0.9 * 0.1 * green / (1 - 0.9 * 0.9)
    assert crl.solve(traffic("validation")).value.mean == pytest.approx(0.9 * (0.9 * green + 0.1 * red))


@pytest.mark.parametrize("post", [False, True])
def test_a_car_on_the_crossing_hides_the_light_unless_there_is_a_post(post):
    env = TrafficEnv(post=post)
    green, red = (at_the_line(env, leading=0, braking=1, red=light)["image"] for light in (0, 1))
    assert (green != red).any() == post
    assert not is_encounter(**env.state)
    assert is_encounter(**env.state | {"gap": 1})


def test_looking_at_another_state_leaves_the_episode_alone():
    env = TrafficEnv()
    elsewhere, state = at_the_line(env, red=1)["image"], env.state
    start = env.reset(seed=0)[0]["image"]
    assert (env.observation_at(state)["image"] == elsewhere).all()
    assert (env.gen_obs()["image"] == start).all()


def test_an_unknown_start_is_refused():
    with pytest.raises(QueryError, match="'training', 'validation'"):
        TrafficEnv("test")


def test_the_model_needs_no_minigrid():
    code = "import sys, causal_rl.envs.crossing as rules; rules.traffic(); sys.exit('minigrid' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
