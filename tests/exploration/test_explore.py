"""`explore` against `solve`, and against answers worked out by hand."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import causal_rl as crl
from causal_rl import envs
from causal_rl.exploration.tabular.bounds import coverage_bound

SAVED = Path(__file__).parents[1] / "fixtures" / "exploration"
ROOM = envs.gridworld(3, 4, slip=0.3, discount=0.9)


class Corridor(gymnasium.Env):
    """Cells 5 to 8, with actions −1, 0 and 1. Each step pays the cell that it ends in, and it has no table to read."""

    observation_space, action_space = Discrete(4, start=5), Discrete(3, start=-1)

    def __init__(self, fault=None):
        self.fault, self.steps = fault, 0

    def reset(self, *, seed=None, options=None):
        self.cell = 5
        return self.cell, {}

    def step(self, action):
        self.steps += 1
        if self.fault and self.steps > 50:
            raise self.fault
        self.cell = min(max(self.cell + action, 5), 8)
        return self.cell, self.cell, False, False, {}


CORRIDOR_Q = np.array([[11.75, 11.75, 13.5], [11.75, 13.5, 15], [13.5, 15, 16], [15, 16, 16]])
"""At a discount of 0.5."""


def error(model, result):
    return crl.causal_error(model, result.q, over="reachable").epsilon


@pytest.mark.parametrize(("make", "bound"), [(envs.two_goals, 962), (envs.one_goal, 830), (envs.hard_mdp, 1283)])
def test_deterministic_tasks_are_exact_soon_after_the_lower_bound(make, bound):
    model = make()
    assert coverage_bound(model) == pytest.approx(bound)
    result = crl.explore(model, steps=round(1.3 * bound), reference=model)
    assert error(model, result) < 1e-9 and result.untried.empty
    assert result.history.query("steps < @bound")["error"].min() > 0.001


@pytest.mark.parametrize(("name", "steps", "states"), [("CliffWalking-v1", 400, 37), ("Taxi-v4", 4000, 400)])
def test_gymnasium_tasks_reach_q_star_on_every_reachable_pair(name, steps, states):
    result, model = crl.explore(gymnasium.make(name), steps=steps), crl.from_gymnasium(name, discount=0.99)
    assert error(model, result) < 1e-6 and result.history["states"].iloc[-1] == states
    assert crl.value(model, result).mean == pytest.approx(crl.solve(model).value.mean)


def test_an_undiscounted_cost_problem():
    assert crl.explore("CliffWalking-v1", steps=400, discount=1).q[36].max() == pytest.approx(-13)


@pytest.mark.parametrize("strategy", ["targeting", "model_free", "count", "count_planning", "bayesian"])
def test_time_outs_are_bootstrapped(strategy):
    result = crl.explore(Corridor(), steps=600, discount=0.5, strategy=strategy, time_limit=5)
    assert result.history["episodes"].iloc[-1] == 120
    np.testing.assert_allclose(result.q, CORRIDOR_Q, atol=1e-3)
    assert result.policy(5) == 1 and result.values(7).tolist() == result.q[2].tolist()


def test_a_step_that_both_terminates_and_times_out_is_terminal():
    assert crl.explore(envs.gridworld(1, 2, time_limit=1), steps=10).q[0, 0, 1] == 1


def test_pairs_past_the_time_limit_are_reported_and_do_not_stall_the_rest():
    model = envs.gridworld(1, 9, start=(0, 2), goals=[(0, 0)], goal_noise=1.0, time_limit=3)
    result = crl.explore(model, steps=3000)
    assert result.visits[0, 1, 3] > 500  # The noisy pair.
    assert result.untried.to_dict("list") == {"row": [0] * 4, "col": [5] * 4, "move": [0, 1, 2, 3]}


def test_a_trap_with_no_time_limit_is_left_in_the_end():
    moves = np.eye(3)[[[1, 2], [1, 1], [2, 2]]]
    model = crl.from_arrays(moves, [[0, 0], [1, 1], [2, 2]], initial=0, discount=0.5)
    assert error(model, crl.explore(model, steps=1100)) < 1e-9


def test_a_state_that_is_slow_to_reach_is_found():
    """The end is about 2,900 steps away."""
    moves, rewards = np.stack([np.eye(30), 0.99 * np.eye(30) + 0.01 * np.eye(30, k=1)], axis=1), np.zeros((30, 2))
    moves[29, 1, 29] = rewards[28, 1] = 1
    model = crl.from_arrays(moves, rewards, initial=0, terminal=[29], discount=0.9999)
    result = crl.explore(model, steps=60_000)
    assert result.q[0, 1] == pytest.approx(crl.solve(model).q[0, 1], rel=0.5) and result.untried.empty


def slow_chain(length, chance):
    """Action 1 goes on with this chance, and pays at the last link. At the start, action 0 falls into a trap."""
    stay = np.eye(length + 1)
    moves, rewards = np.stack([stay, stay], axis=1), np.zeros((length + 1, 2))
    moves[: length - 1, 1] += chance * (np.eye(length + 1, k=1) - stay)[: length - 1]
    moves[0, 0], rewards[length - 2, 1] = stay[length], 1
    return crl.from_arrays(moves, rewards, initial=0, terminal=[length - 1], discount=0.9999)


@pytest.mark.parametrize("time_limit", [None, 1000])
def test_a_trap_beside_the_start_does_not_hide_a_slow_chain(time_limit):
    model = slow_chain(4, 0.004)
    result = crl.explore(model, steps=25_000, time_limit=time_limit, seed=1000)
    low, high = result.posterior.interval(0.99)
    assert result.visits[4].sum() < result.steps / 2
    assert 0 < low[0, 1] < crl.solve(model).q[0, 1] < high[0, 1]


def test_a_run_that_was_never_paid_says_so_and_claims_no_interval():
    with pytest.warns(UserWarning, match="Q is 0 everywhere"):
        result = crl.explore(slow_chain(4, 1e-9), steps=200)
    assert result.untried.empty and np.isinf(result.posterior.interval()).all()


def test_longer_episodes_still_leave_a_trap():
    """Its moves are random, so the cuts come after 1, 2, 1, 4 and 1 thousand steps."""
    model = crl.from_arrays(np.full((2, 1, 2), 0.5), np.ones((2, 1)), initial=0, discount=0.5)
    episodes = [crl.explore(model, steps=steps).history["episodes"].iloc[-1] for steps in (3000, 8000, 8001)]
    assert episodes == [2, 4, 5]


@pytest.mark.parametrize(("own", "asked", "episodes"), [(None, None, 3), (None, 10**6, 1), (2000, None, 2)])
def test_a_time_limit_replaces_the_cut(own, asked, episodes):
    env = gymnasium.wrappers.TimeLimit(Corridor(), own) if own else Corridor()
    assert crl.explore(env, steps=3000, time_limit=asked).history["episodes"].iloc[-1] == episodes


def test_steps_go_where_the_noise_is():
    model = envs.gridworld(6, goal_noise=0.3)
    ours, counts = (crl.explore(model, steps=3000, strategy=name).visits for name in ("targeting", "count_planning"))
    assert min(ours[4, 5, 2], ours[5, 4, 1]) > 3 * counts[4, 5, 2]


@pytest.mark.parametrize("scale", [2.0**-30, 2.0**30])
def test_the_scale_of_the_rewards_changes_nothing(scale):
    costly = ROOM.with_params(goal_reward=-1.0, step_reward=-0.5)
    plain = crl.explore(costly, steps=300)
    scaled = crl.explore(costly.with_params(goal_reward=-scale, step_reward=-scale / 2), steps=300)
    assert np.array_equal(plain.visits, scaled.visits)
    np.testing.assert_allclose(scaled.q / scale, plain.q, atol=1e-7)


def test_the_learned_models_intervals_cover_q_star():
    best, covered = crl.solve(ROOM, over="reachable").q.reshape(-1, 4), []
    for seed in range(8):
        low, high = crl.explore(ROOM, steps=1500, seed=seed, strategy="count_planning").posterior.interval(0.9)
        covered.append(((low < best) & (best < high))[:-1].mean())
    assert 0.8 < np.mean(covered) < 0.98


def test_the_intervals_allow_for_slips_that_a_pair_has_yet_to_have():
    model, covered = envs.gridworld(6, slip=0.05, discount=0.9), []
    best = crl.solve(model, over="reachable").q.reshape(-1, 4)
    for seed in range(1000, 1005):
        low, high = crl.explore(model, steps=1000, seed=seed).posterior.interval(0.9)
        covered.append(((low < best) & (best < high))[:-1].mean())
    assert np.mean(covered) > 0.8


@pytest.mark.parametrize("optimal", [True, False])
def test_the_bayesian_posterior_is_of_the_executor(optimal):
    """The time limit cuts many returns short. Moving right alone never leaves the top rows but by slipping."""
    executor = crl.solve(ROOM) if optimal else 1
    result = crl.explore(ROOM, steps=4000, strategy="bayesian", executor=executor, optimal=optimal, time_limit=25)
    truth = [crl.value(ROOM, executor, do={"row": 0, "col": col, "move": 2}).mean for col in range(4)]
    assert np.all(np.abs(result.posterior.mean[:4, 2] - truth) < 3.5 * result.posterior.sd[:4, 2])
    assert result.posterior.sd[:-1].max() < 0.2 and (result.posterior.name == "Q*") == optimal


def test_with_known_noise_the_bayesian_variant_takes_each_pair_in_turn():
    model = envs.gridworld(3)
    settings = {"executor": crl.solve(model), "noise_sd": 1.0, "prior_sd": 1.0}
    counts = crl.explore(model, steps=700, strategy="bayesian", **settings).posterior.counts[:-1]
    assert counts.max() - counts.min() <= 1 < counts.min()


def test_a_horizon_gives_q_a_step_axis(counter):
    model = counter(horizon=3, discount=1.0)
    result, best = crl.explore(model, steps=200, reference=model), crl.solve(model).q
    assert result.history["error"].iloc[-1] < 1e-9
    assert result.q.shape == best.shape and len(result.to_frame()) == 3 * (1 + 3 + 5)
    np.testing.assert_allclose(result.q[result.visits > 0], best[result.visits > 0])
    assert crl.value(model, result.policy).mean == 6
    assert result.values(2, step=1).tolist() == result.q[1, 2].tolist()
    for read in (result.policy, result.values, crl.solve(model).policy):
        with pytest.raises(crl.ModelError, match="Pass step="):
            read(0)


def test_a_models_observation_by_name():
    result = crl.explore(envs.gridworld(2, 3), steps=60)
    assert result.values({"col": 1, "row": 0}).tolist() == result.q[0, 1].tolist() != result.q[1, 0].tolist()
    assert result.policy({"col": 2, "row": 0}) == 2
    with pytest.raises(crl.QueryError, match="holds `row`"):
        result.values({"x": 0, "col": 1})


def test_a_learner_sees_only_what_is_observed(counter):
    model = counter(observe=["odd"], odd=lambda x: x % 2)
    assert crl.explore(model, steps=50).q.shape == (2, 3)


def test_several_actions_and_a_state_too_large_to_list():
    model = crl.CausalMDP(
        state={"x": Discrete(10**9), "y": Discrete(10**9)},
        action={"step": Discrete(2), "spare": Discrete(2, start=3)},
        initial={"x": 0, "y": 7},
        step={"next_x": lambda x, step: (x + step) % 3, "next_y": lambda y: y, "reward": lambda x, spare: x * spare},
        discount=0.0,
    )
    result = crl.explore(model, steps=40_000, strategy="count")
    assert result.q.shape == (3, 4) and result.values([2, 7]).tolist() == [[6, 8], [6, 8]]
    assert result.policy([2, 7])[1] == 4


def test_nested_discrete_observations():
    space = Dict({"b": MultiDiscrete([2, 2]), "a": Discrete(4, start=5)})
    env = gymnasium.wrappers.TransformObservation(Corridor(), lambda cell: {"b": [0, 1], "a": cell}, space)
    np.testing.assert_allclose(crl.explore(env, steps=50, discount=0.5).q[:, 0, 1], CORRIDOR_Q)


@pytest.mark.parametrize(
    ("space", "observe"),
    [
        (Dict(a=Dict(p=Discrete(4, start=5)), b=Dict(p=Discrete(2))), lambda cell: {"b": {"p": 0}, "a": {"p": cell}}),
        (Dict(a=MultiDiscrete([9]), a_0=Discrete(2)), lambda cell: {"a": np.array([cell]), "a_0": 1}),
        (MultiBinary([2, 2]), lambda cell: np.eye(4, dtype=np.int8)[cell - 5].reshape(2, 2)),
        (Tuple([Tuple([Discrete(9), Discrete(2)]), Discrete(2)]), lambda cell: ((cell, 0), 1)),
    ],
)
@pytest.mark.parametrize("actions", [MultiDiscrete([3]), MultiDiscrete([[3, 1], [1, 2]])])
def test_the_policy_speaks_the_environments_spaces(space, observe, actions, tmp_path):
    env = gymnasium.wrappers.TransformObservation(Corridor(), observe, space)
    env = gymnasium.wrappers.TransformAction(env, lambda action: action.flat[0] - 1, actions)
    crl.explore(env, steps=90, discount=0.5).save(tmp_path)
    action = crl.Exploration.load(tmp_path).policy(observe(6))
    assert actions.contains(action) and action.flat[0] == 2


@pytest.mark.filterwarnings("ignore:Q is 0")
@pytest.mark.parametrize("name", ["MiniGrid-Empty-5x5-v0", "MiniGrid-LavaGapS7-v0"])
def test_minigrids_partial_view_is_refused(name):
    """The second grid is as large as the view."""
    result = crl.explore(name, steps=5, time_limit=500)
    with pytest.raises(crl.QueryError, match="FullyObsWrapper"):
        result.policy(gymnasium.make(name).reset(seed=0)[0])


def test_a_time_limit_replaces_a_minigrid_ids_own():
    assert crl.explore("MiniGrid-Empty-5x5-v0", steps=300, time_limit=200, strategy="count").steps == 300


def test_fully_observed_minigrid_has_its_models_values():
    from minigrid.wrappers import FullyObsWrapper

    env = FullyObsWrapper(gymnasium.make("MiniGrid-Empty-5x5-v0"))
    result, model = crl.explore(env, steps=400, discount=0.9), crl.from_gymnasium(env, discount=0.9)
    observation, _ = env.reset(seed=0)
    np.testing.assert_allclose(result.values(observation), crl.solve(model).q[1, 1, 0])
    for _ in range(5):
        observation, _, terminated, *_ = env.step(result.policy(observation))
    assert terminated


def test_box_observations_go_to_the_networks():
    result = crl.explore("CartPole-v1", steps=8, members=2, widths=(4,), time_limit=2)
    assert result.q(np.zeros(4)).shape == (2,) and len(result.history) == 4


def test_ctrl_c_keeps_what_was_learned():
    with pytest.warns(UserWarning, match="Interrupted after 50 steps"):
        result = crl.explore(Corridor(KeyboardInterrupt()), discount=0.5)
    assert result.interrupted and result.visits.sum() == result.steps == 50
    np.testing.assert_allclose(result.q, CORRIDOR_Q)


def test_an_environments_error_carries_what_was_learned():
    with pytest.raises(ConnectionError) as caught:
        crl.explore(Corridor(ConnectionError()), discount=0.5)
    np.testing.assert_allclose(caught.value.partial.q, CORRIDOR_Q)


@pytest.mark.parametrize("strategy", ["targeting", "bayesian", "count"])
def test_a_result_is_saved_whole(strategy, tmp_path):
    result = crl.explore(ROOM, steps=150, strategy=strategy, reference=ROOM)
    result.save(tmp_path)
    loaded = crl.Exploration.load(tmp_path)
    assert loaded.to_frame().equals(result.to_frame()) and loaded.history.equals(result.history)
    assert repr(loaded) == repr(result) and np.array_equal(loaded.policy, result.policy)
    assert result.history["error"].iloc[-1] == pytest.approx(error(ROOM, loaded))
    assert (loaded.posterior is None) == (strategy == "count")
    assert strategy == "count" or loaded.posterior.to_frame().equals(result.posterior.to_frame())


def test_the_first_version_of_the_format_still_opens():
    result = crl.Exploration.load(SAVED)
    assert result.q[0, 0].tolist() == pytest.approx([0.99**2, 0.99, 0.99**2, 0.99**2])
    assert result.posterior.counts.sum() == result.steps == 20


def test_the_first_version_of_the_format_still_opens_with_an_executors_posterior():
    posterior = crl.Exploration.load(SAVED.with_name("exploration-bayesian")).posterior
    assert posterior.name == "Q*" and posterior.mean[0].tolist() == pytest.approx([0.99**2, 0.99, 0.99**2, 0.99**2])
