import json

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Discrete, Text, Tuple

import causal_rl as crl
from causal_rl import envs
from causal_rl.cli import main
from causal_rl.exploration.tabular.bounds import coverage_bound

ROOM = envs.gridworld(2)


def lake(observe=None, space=None):
    env = gymnasium.make("FrozenLake-v1", disable_env_checker=True)
    return wrappers.TransformObservation(env, observe, space) if observe else env


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: envs.two_goals, "Call it first"),
        (lambda: "Nowhere-v0", "cannot make"),
        (lambda: gymnasium.make_vec("FrozenLake-v1", 2), "one copy"),
        (lambda: lake(lambda cell: (cell, "a"), Tuple([Discrete(16), Text(3)])), "`state_1`.*FlattenObservation"),
        (lambda: lake(lambda cell: cell + 1, Discrete(1)), "outside its Discrete"),
        (lambda: wrappers.TransformReward(lake(), lambda reward: np.nan), "paid nan"),
        (lambda: wrappers.TransformAction(lake(), round, gymnasium.spaces.Box(0, 3, ())), "DiscretizeAction"),
        (lambda: wrappers.TransformAction(lake(), round, Discrete(10**9)), "1,000,000,000 joint actions"),
    ],
)
def test_an_environment_that_has_no_table(make, message):
    with pytest.raises(crl.CausalRLError, match=message):
        crl.explore(make(), steps=10)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"steps": 0}, "steps"),
        ({"discount": 2}, "discount"),
        ({"time_limit": 0.5}, "time_limit"),
        ({"seed": "a"}, "seed"),
        ({"strategy": "targetting"}, "Did you mean `targeting`"),
        ({"epsilon": 0.1}, "no setting `epsilon`"),
        ({"reach": 1}, "`reach` must be"),
        ({"uncertainty": "none"}, "uncertainty must be"),
        ({"reference": crl.solve(ROOM), "discount": 0.5}, "solved at a discount of 0.99"),
        ({"reference": np.zeros(3)}, r"\(2, 2, 4\)"),
        ({"strategy": "optimistic", "initial": np.nan}, "`initial` must be"),
        ({"strategy": "model_free", "bonus": "none"}, "nothing to target"),
        ({"strategy": "model_free", "members": 10**6}, "at most 100 members"),
        ({"strategy": "delayed_q", "discount": 1}, "below 1"),
        ({"strategy": "bayesian", "optimal": True}, "`executor`"),
        ({"strategy": "bayesian", "executor": lambda row: 9}, "range"),
    ],
)
def test_a_bad_argument(arguments, message):
    with pytest.raises(crl.CausalRLError, match=message):
        crl.explore(ROOM, **{"steps": 50} | arguments)


def test_a_time_limit_that_the_environment_would_undercut():
    for env in (lake(), crl.to_gymnasium(ROOM)):
        with pytest.raises(crl.QueryError, match="cannot lift"):
            crl.explore(env, steps=10, time_limit=500)
    undeclared = crl.to_gymnasium(envs.gridworld())
    undeclared.endings = lambda ended, steps: (ended, steps >= 4)
    with pytest.raises(crl.QueryError, match="after 4 steps"):
        crl.explore(undeclared, steps=10, time_limit=9)


def test_rewards_without_end_need_a_discount(counter):
    with pytest.raises(crl.NeverEnds, match="discount below 1"):
        crl.explore(counter(discount=1.0), steps=100)


@pytest.mark.filterwarnings("ignore:Q is 0")
def test_an_unseen_observation_has_no_values():
    with pytest.raises(crl.QueryError, match="never came up"):
        crl.explore(envs.gridworld(), steps=1).values([4, 0])


def test_no_bound_where_a_choice_cannot_be_undone():
    with pytest.raises(crl.QueryError, match="time limit"):
        coverage_bound(crl.from_arrays(np.eye(3)[[[1, 2], [1, 1], [2, 2]]], np.zeros((3, 2)), initial=0, discount=0.5))


def test_the_command_saves_its_result_and_plots(tmp_path, capsys):
    main(
        ["explore", "CliffWalking-v1", "--steps", "400", "--set", "uncertainty=count", "--out", str(tmp_path), "--json"]
    )
    printed = json.loads(capsys.readouterr().out)
    assert (printed["tried"], printed["untried"], printed["error"]) == (148, 0, pytest.approx(0, abs=1e-6))
    assert {path.name for path in tmp_path.glob("*.png")} == {"states.png", "history.png"}
    assert crl.Exploration.load(tmp_path).steps == 400


def test_the_command_lists_untried_pairs_and_refuses_a_bad_setting(capsys):
    main(["explore", "two-goals", "--steps", "5"])
    assert "Never tried" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="name=value"):
        main(["explore", "two-goals", "--set", "reach"])
    with pytest.raises(SystemExit, match="Did you mean `two_goals`"):
        main(["explore", "two_goal"])
