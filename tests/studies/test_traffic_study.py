from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from causal_rl.envs.crossing import FORWARD, LINE, WAIT
from causal_rl.envs.traffic import TrafficEnv
from causal_rl.studies import traffic, traffic_figures
from causal_rl.studies.runner import run_study


def test_the_study_runs(tmp_path):
    config = replace(traffic.QUICK, methods=("offline", "targeting"), transitions=300, pretrain=20, marks=(10, 20))
    tables = run_study(replace(traffic.STUDY, figures=lambda results: {}), tmp_path, config)
    assert set(tables) == {"offline", "encounters", "online", "cure"}
    assert tables["encounters"]["steps"].unique().tolist() == [10, 20]


def test_a_policy_that_never_stops_runs_one_light_in_ten():
    score = traffic.Judge(post=False).score(SimpleNamespace(policy=lambda views: np.full(len(views), FORWARD)))
    assert score["runs_light"] == pytest.approx(0.1)
    assert score["return"] == pytest.approx(0.9 * 0.9**7 - 0.1 * 0.9)


def test_an_episode_counts_at_most_one_encounter():
    env = traffic.Encounters(TrafficEnv("validation", switch=0))
    for red in (1, 0):
        env.reset(options={"do": {"position": LINE, "red": red}})
        for action in (WAIT, WAIT, FORWARD):
            env.step(action)
    assert (env.met, env.lights_run) == ([True, False], 1)


def test_a_cure_must_last_and_the_animation_shows_it(tmp_path):
    careless, careful = "f" * 22, "f" * 7 + "w" + "f" * 14
    steps = {1: [(0, 0.1), (10, 0), (30, 0.1), (45, 0), (500, 0)], 2: [(0, 0), (500, 0.1)], 3: [(0, 0), (500, 0)]}
    results = pd.DataFrame(
        {
            "method": "targeting",
            "seed": seed,
            "steps": step,
            "runs_light": risk,
            "policy": careless if risk else careful,
        }
        for seed, rows in steps.items()
        for step, risk in rows
    )
    cures = traffic.cures(results)
    assert cures[["steps_to_cure", "cured"]].to_numpy().tolist() == [[45, True], [500, False], [0, True]]
    film = traffic_figures.driving(results)
    assert [episode[-1][1] for episode in film.episodes.values()] == [-1, 1]
    film.savefig(tmp_path / "driving.png")
    with Image.open(tmp_path / "driving.gif") as animation:
        assert animation.n_frames > 7
