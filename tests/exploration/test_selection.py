"""Model selection against exact values."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete

import causal_rl as crl
from causal_rl.exploration.selection import select

ROOM = crl.envs.gridworld(4, goals=[(0, 3)], discount=0.9)
NOISY = crl.CausalMDP(
    state={"place": Discrete(2)},
    action={"stake": Discrete(2)},
    initial={"place": 0},
    step={"next_place": crl.Bernoulli(0.5), "reward": crl.Normal(lambda place: place, lambda stake: 1 + stake)},
    discount=0.5,
)


def homing(row, col):
    return 1 if col < 3 else 0


def rightwards(row, col):
    return 1


def exact(model, policy, result):
    states = result.by_state()[list(model.state)].to_dict("records")
    return np.array([crl.value(model, policy, do=state).mean for state in states])


def assert_covers(model, policies, result):
    for name, _, _, low, high in result.to_frame().itertuples(index=False):
        assert low - 1e-7 <= exact(model, policies[name], result).mean() <= high + 1e-7


def test_policies_that_earn_the_same_from_the_start_are_told_apart():
    assert crl.value(ROOM, homing).mean == pytest.approx(crl.value(ROOM, rightwards).mean)
    result = select(ROOM, {"rightwards": rightwards, "homing": homing}, steps=600)
    assert (result.best, result.unmeasured, result.untried) == ("homing", 0, 0)
    assert result.by_state()[["row", "col"]].values.tolist() == [[1, 3], [2, 3], [3, 3]]
    np.testing.assert_allclose(result.by_state()["homing"], exact(ROOM, homing, result))
    assert result.to_frame()[["candidate", "rank"]].values.tolist() == [["homing", 1], ["rightwards", 2]]


def test_time_outs_do_not_bias_the_values():
    """The limit is too short for any one run to get from the far corner to the goal."""
    model = crl.envs.gridworld(3, goals=[(0, 2)], slip=0.2, discount=0.9, time_limit=5)
    policies = {"homing": lambda row, col: 1 if col < 2 else 0, "random": crl.Categorical([0.25] * 4)}
    result = select(model, policies, steps=3000, level=0.999)
    assert result.best == "homing" and len(result.by_state()) == 8
    assert_covers(model, policies, result)


@pytest.mark.parametrize("discount", [0.9, 1])
def test_what_lies_past_the_time_limit_is_not_guessed(discount):
    moves = np.eye(4)[[[1, 1], [2, 2], [3, 3], [3, 3]]]
    model = crl.from_arrays(moves, [[0, 1], [0, 0], [1, 1], [0, 0]], initial=0, terminal=[3], time_limit=2)
    result = select(model, [0, lambda state: state == 0], steps=1000, discount=discount)
    assert result.best == "undecided" and result.by_state()["policy_0"].isna().tolist() == [True]
    assert result.to_frame()["high"].min() > discount**2


def test_a_gymnasium_environment_with_each_kind_of_candidate():
    lake = gymnasium.make("FrozenLake-v1", desc=["SFF", "FHF", "FFG"])
    model = crl.from_gymnasium(lake, discount=0.9)
    best, odds = crl.solve(model), np.full((9, 4), 0.25)
    policies = {"left": lambda observation: 0, "down": np.ones(9, int), "random": odds}
    result = select(lake, policies, q_functions={"best": best}, steps=3000, discount=0.9, level=0.999)
    assert_covers(model, policies | {"left": 0, "best": best}, result)
    assert result.compare("left", "best").better == "best"


def test_equal_scores_and_short_runs_are_undecided():
    upwards = lambda row, col: 0 if row else 1
    tied = select(ROOM, [homing, upwards], steps=800)
    assert (tied.best, len(tied.by_state()), tied.to_frame()["rank"].tolist()) == ("undecided", 9, [1, 1])
    assert repr(select(ROOM, [homing, homing], steps=300)) == "Selection(undecided over 0 disputed states)"
    short = select(ROOM, [homing, rightwards], steps=20)
    assert short.best == "undecided" and short.untried > 0 and short.to_frame()["score"].isna().all()


def test_noise_far_beyond_the_dispute_is_sampled_in_every_round():
    model = crl.CausalMDP(
        state={"place": Discrete(30)},
        action={"hurry": Discrete(2)},
        initial={"place": 0},
        step={
            "next_place": lambda place: min(place + 1, 29),
            "terminated": lambda place: place == 29,
            "luck": crl.Normal(0, 1),
            "reward": lambda place, hurry, luck: hurry + luck * (place == 29),
        },
    )
    gap = select(model, [0, lambda place: place == 0], steps=1800).compare("policy_1", "policy_0")
    assert gap.low < 1 < gap.high and 0.3 < gap.high - gap.difference < 1


def test_intervals_hold_their_level():
    gaps = [
        select(NOISY, [0, 1], steps=100, level=0.5, seed=seed).compare("policy_0", "policy_1") for seed in range(60)
    ]
    assert np.mean([gap.better == "undecided" for gap in gaps]) == pytest.approx(0.5, abs=3 * (0.25 / 60) ** 0.5)


def test_q_functions_in_each_form_act_greedily():
    network = torch.nn.Linear(2, 4)
    network.load_state_dict({"weight": torch.zeros(4, 2), "bias": torch.tensor([0.0, 1, 0, 0])})
    forms = [np.eye(4)[np.ones(16, int)], lambda move: -abs(move - 1), lambda row: [0, 1, 0, -row], network]
    agreed = select(ROOM, [rightwards], q_functions=forms, steps=100)
    assert len(agreed.by_state()) == agreed.unmeasured == 0
    assert select(ROOM, [0], q_functions=[network], steps=10).unmeasured > 0


def test_a_horizon_is_part_of_the_state():
    moves = [[[1, 0], [0, 1]], [[0, 1], [0, 1]]]
    model = crl.from_arrays(moves, [[1, 0], [3, 3]], initial=0, horizon=2)
    result = select(model, {"best": crl.solve(model), "greedy": 0}, steps=100)
    assert result.by_state().values.tolist() == [[0, 0, 3, 2]]


def test_without_a_discount_a_loop_is_worth_nothing_or_refused():
    assert select(ROOM, [homing, rightwards], steps=500, discount=1).to_frame()["score"].tolist() == [1, 0]
    with pytest.raises(crl.NeverEnds, match="`policy_1` was never seen to end"):
        select(ROOM.with_params(step_reward=-1.0), [homing, rightwards], steps=500, discount=1)


def test_the_seed_settles_the_result():
    first, again, other = (select(NOISY, [0, 1], steps=100, seed=seed).to_frame() for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


HIDDEN = crl.CausalMDP(
    state={"seen": Discrete(2), "mood": Discrete(2)},
    action={"act": Discrete(2)},
    initial={"seen": 0, "mood": 0},
    step={"next_seen": 0, "next_mood": 0, "reward": 0},
    observe=["seen"],
)
COUNTING = crl.Policy(lambda count: count, {"count": Discrete(2)}, {"count": 0}, {"next_count": 1})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: select(ROOM, [homing]), "two or more"),
        (lambda: select(ROOM, homing), "dict by name"),
        (lambda: select(ROOM, [homing, COUNTING]), "`policy_1` has memory"),
        (lambda: select(HIDDEN, [0, 1]), "`mood` is hidden"),
        (lambda: select(ROOM, [homing], q_functions=[lambda rows: [0] * 4]), "`rows`"),
        (lambda: select(ROOM, [homing], q_functions=[np.zeros((3, 4))]), r"must be \(4, 4, 4\)"),
        (lambda: select(ROOM, [homing], q_functions=[np.full((16, 4), np.nan)]), "a number for each of 4"),
        (lambda: select("FrozenLake-v1", [0, lambda observation: 7]), "`policy_1` chose 7"),
        (lambda: select("FrozenLake-v1", [0, np.ones((16, 4))]), "`q_functions`"),
        (lambda: select("CartPole-v1", [0, 1]), "cannot tabulate"),
        (lambda: select(ROOM, [0, 1], steps=5).compare("policy_0", "policy1"), "Did you mean `policy_1`"),
    ],
)
def test_bad_input(mistake, message):
    with pytest.raises(crl.CausalRLError, match=message):
        mistake()
