"""Targeting options, against linear programs, linear solves and plain rollouts."""

import itertools
import math
import os
import pickle

import gymnasium
import numpy as np
import pytest
import scipy.sparse
from gymnasium.spaces import Box, Discrete
from scipy.optimize import linprog
from scipy.sparse.linalg import spsolve

import causal_rl as crl
from causal_rl.errors import QueryError, Unreachable
from tests.brute_force import Forced, Oracle
from tests.random_models import FOREVER, Trial, declared, random_law

SEEDS = int(os.environ.get("CAUSAL_RL_SEEDS", 0))


class Programs:
    """The best chance of arriving from each (state, sensor), and then the least E[steps; arrival]."""

    def __init__(self, oracle, goal, sensed):
        self.oracle, self.goal, self.sensed = oracle, goal, sensed
        self.actions = list(itertools.product(*oracle.process.action.values()))
        self.odds = {state: {} for state in oracle.states}
        for state in oracle.states:
            for case, p in oracle.moves(state, 1, self.actions[0]):
                self.odds[state][self.seen(case)] = self.odds[state].get(self.seen(case), 0) + p
        self.places = [(state, seen) for state in oracle.states for seen in self.odds[state]]
        size, count = len(self.places), len(self.actions)
        self.moves, self.ends = np.zeros((size, count, size)), np.zeros((size, count, len(goal)))
        for (i, (state, seen)), (k, actions) in itertools.product(enumerate(self.places), enumerate(self.actions)):
            for case, p in oracle.moves(state, 1, actions) if state not in goal else ():
                ahead, p = oracle.state_of(case, "next_"), p * (self.seen(case) == seen) / self.odds[state][seen]
                if ahead in goal:
                    self.ends[i, k, goal.index(ahead)] += p
                elif not case["terminated"]:
                    self.moves[i, k] += p * self.spread(ahead)
        self.there = np.array([state in goal for state, _ in self.places])
        excess = (self.moves - np.eye(size)[:, None]).reshape(-1, size)
        prizes = (self.ends.sum(axis=2) + self.there[:, None]).ravel()
        self.chances = linprog(np.ones(size), excess, -prizes).x
        best = excess @ self.chances + prizes > -1e-9
        limits = [(0, None if chance > 1e-9 else 0) for chance in self.chances]
        self.costs = linprog(
            -np.ones(size), -excess[best], (self.chances * ~self.there).repeat(count)[best], bounds=limits
        ).x

    def seen(self, case):
        return (case["sensor"],) * self.sensed

    def spread(self, state):
        return np.array([self.odds[state][seen] if other == state else 0 for other, seen in self.places])

    def arrivals(self, policy, start):
        """The chance of arriving in each goal state under ``policy``."""
        rows = np.zeros(len(self.places), int)
        reached = (start > 0) @ np.linalg.matrix_power(self.moves.sum(axis=1) + np.eye(len(start)) > 0, len(start))
        for i, (state, seen) in enumerate(self.places):
            if reached[i]:
                chosen = policy(*state, *seen)
                rows[i] = self.actions.index(tuple(chosen.values()) if isinstance(chosen, dict) else (chosen,))
        moves, ends = (part[np.arange(len(rows)), rows] for part in (self.moves, self.ends))
        visits = np.linalg.solve(np.eye(len(rows)) - moves.T * (self.chances > 1e-9), start)
        return visits @ ends + [start @ [state == end for state, _ in self.places] for end in self.goal]


@pytest.mark.parametrize("seed", range(SEEDS or 40))
def test_random_models_match_linear_programs(seed):
    trial = Trial(seed)
    rng, process = trial.rng, trial.process
    sensed = "sensor" in process.observe
    forced, do, given = [], [], None
    if rng.random() < 0.3:
        forced.append(Forced("x", random_law(rng, [], process.state["x"]), range(1)))
        do.append({"x": declared(forced[-1].law)})
    if rng.random() < 0.3:
        forced.append(Forced("shock", random_law(rng, ["a", "x"]), FOREVER))
        do.append(crl.Do({"shock": declared(forced[-1].law)}, crl.ALWAYS))
    oracle = Oracle(process, forced)
    starts = oracle.arrivals((), 0)
    if rng.random() < 0.3:
        given = {"cause": rng.choice(starts)[0]["cause"]}
        starts = [(case, p) for case, p in starts if case["cause"] == given["cause"]]
    goal = rng.sample(oracle.states, rng.randint(1, max(1, len(oracle.states) // 3)))
    best = Programs(oracle, goal, sensed)
    start = sum(p * best.spread(oracle.state_of(case)) for case, p in starts) / sum(p for _, p in starts)

    def aim():
        test = crl.Mechanism(lambda *state: state in goal, list(process.state))
        over = rng.choice(["domain", "reachable"])
        return crl.target(trial.model, test, do=do, given=given, full_state=True, over=over)

    if (chance := start @ best.chances) < 1e-9:
        with pytest.raises(Unreachable, match="No policy reaches"):
            aim()
        return
    option = aim()
    assert option.success_probability == pytest.approx(chance, abs=1e-7)
    assert option.expected_steps == pytest.approx(start @ best.costs / chance, rel=1e-6, abs=1e-7)
    law = [option.termination.get(state if state[1:] else state[0], 0) for state in goal]
    assert law == pytest.approx(best.arrivals(option.policy, start) / chance, abs=1e-7)
    assert len(option.route(seed)) >= 1


def test_the_shop(shop):
    option = crl.target(shop, {"stock": 15, "season": 1})
    assert option.expected_steps == pytest.approx(15.862008, abs=1e-6)
    assert repr(option) == "TargetingOption(to stock=15, season=1: 15.862008 steps, arriving with probability 1)"
    assert option.route().iloc[-1].tolist() == [15, 1]
    assert len(option.to_frame()) == 42
    assert option.plot().axes[0].get_title() == "expected steps"


def _successors(kind, size, rng):
    """For each state and action, three next states, and the states that are holes."""
    here = np.arange(size)[:, None, None]
    if kind == "scattered":
        return rng.integers(size, size=(size, 2, 3)), rng.random(size) < 0.002
    if kind == "chain":
        return np.clip(here + np.array([[1, 1, -1], [-1, 0, 2]]), 0, size - 1), np.zeros(size, bool)
    side, heading = round(size**0.5), (np.arange(4)[:, None] + [0, 1, 3]) % 4
    row = np.clip(here // side + np.array([-1, 0, 1, 0])[heading], 0, side - 1)
    col = np.clip(here % side + np.array([0, 1, 0, -1])[heading], 0, side - 1)
    return row * side + col, rng.random(size) < {"lake": 0.1, "pond": 0.01}[kind]


@pytest.mark.parametrize("seed", range(SEEDS // 60 or 1))
@pytest.mark.parametrize("kind", ["scattered", "chain", "lake", "pond"])
def test_large_models_meet_the_optimality_equations(kind, seed):
    size, rng = 2500, np.random.default_rng(seed)
    ahead, holes = _successors(kind, size, rng)
    holes[[0, 1, -2, -1]], count = False, ahead.shape[1]
    model = crl.CausalMDP(
        state={"x": Discrete(size)},
        action={"a": Discrete(count)},
        initial={"x": 0},
        step={
            "slip": crl.Categorical([0.8, 0.1, 0.1]),
            "next_x": lambda x, a, slip: ahead[x, a, slip],
            "terminated": lambda next_x: holes[next_x],
            "reward": 0,
        },
    )
    option = crl.target(model, {"x": (size - 2, size - 1)})
    goal = np.arange(size) >= size - 2
    weights = (np.array([0.8, 0.1, 0.1]) * ~holes[ahead] * ~goal[:, None, None]).ravel()
    moves = scipy.sparse.csr_array((weights, (np.arange(size * count).repeat(3), ahead.ravel())), (size * count, size))
    live = ~np.isnan(option.steps)
    own = moves[np.arange(size) * count + np.asarray(option.policy)] * live[:, None]
    system = (scipy.sparse.eye_array(size) - own).tocsc()
    chances = spsolve(system, goal.astype(float))
    costs = spsolve(system, chances * ~goal)
    assert option.success_probability == pytest.approx(chances[0], rel=1e-6)
    assert option.expected_steps == pytest.approx(costs[0] / chances[0], rel=1e-5)
    gains = (moves @ chances).reshape(size, count) - chances[:, None]
    assert gains.max() < 1e-7
    savings = costs[:, None] - (moves @ costs).reshape(size, count) - chances[:, None]
    assert savings[gains > -1e-14].max() < 1e-5 * costs.max()


def test_door_key_is_solved_in_the_real_environment():
    pytest.importorskip("minigrid")
    env = gymnasium.make("MiniGrid-DoorKey-6x6-v0")
    model = crl.from_gymnasium(env)
    option = crl.target(model, {"x": 4, "y": 4})
    (action,) = model.action
    episode = crl.rollout(model, option.policy)
    assert (option.success_probability, option.expected_steps) == pytest.approx((1, episode.lengths[0]))
    env.reset(seed=0)
    assert [env.step(int(move))[2] for move in episode[action]] == [False] * (episode.lengths[0] - 1) + [True]


@pytest.mark.parametrize(
    ("goal", "error", "message"),
    [
        ({"x": 2}, Unreachable, "No policy reaches x=2"),
        ({"x": 12}, Unreachable, r"range is 0\.\.9"),
        (lambda x: x > 9, Unreachable, "No declared state"),
        ({"xx": 1}, QueryError, "Did you mean `x`"),
        ({"a": 1}, QueryError, "set of states"),
        ({"x": "top"}, QueryError, "a number, a pair"),
        (5, QueryError, "dict of state"),
    ],
)
def test_a_bad_target_is_refused(counter, goal, error, message):
    with pytest.raises(error, match=message):
        crl.target(counter(initial={"x": 3}), goal)


def test_options_pickle(shop):
    option = crl.target(shop, lambda stock: stock <= 1)
    copy = pickle.loads(pickle.dumps(option))
    assert copy.termination.equals(option.termination)
    assert copy.route().equals(option.route())
    steered = option.then(lambda stock: min(stock, 5))
    assert crl.value(shop, pickle.loads(pickle.dumps(steered))) == crl.value(shop, steered)


@pytest.mark.parametrize(
    "goal",
    [
        {"position": (-1.0, -0.9), "velocity": (-0.01, 0.01)},
        {"position": (0.5, 0.6), "velocity": (0, 0.07)},
        {"position": (-0.2, 0.0), "velocity": (-0.07, -0.02)},
    ],
)
def test_the_real_mountain_car_is_steered(goal):
    option, env = crl.target(crl.envs.mountain_car(), goal), gymnasium.make("MountainCar-v0").unwrapped
    low, high = np.array(list(goal.values())).T
    steps = []
    for seed in range(20):
        observation = env.reset(seed=seed)[0]
        for step in itertools.count(1):
            observation, _, ended, *_ = env.step(option.policy(observation))
            if np.all((low <= observation) & (observation <= high)):
                break
            assert not ended and step < 500
        steps.append(step)
    assert option.success_probability > 0.97
    assert abs(np.mean(steps) - option.expected_steps) <= 4.5 * np.std(steps) / 20**0.5 + 4.5 * option.stderr


def _drifter(**changes):
    """A real position with no bounds, a real action, noise, and a gear that flips when the push is hard."""
    arguments = {
        "state": {"x": Box(-np.inf, np.inf, ()), "gear": Discrete(2, start=1)},
        "action": {"push": Box(-1, 1, ())},
        "initial": {"x": crl.Normal(0, 0.2), "gear": 1},
        "step": {
            "next_x": crl.Normal(lambda x, gear, push: x + 0.25 * gear * push, 0.1),
            "next_gear": lambda gear, push: 3 - gear if push < -0.9 else gear,
            "reward": 0,
        },
    }
    return crl.CausalMDP(**arguments | changes)


def test_a_noisy_mixed_model_with_a_real_action():
    with pytest.raises(QueryError, match="bounds="):
        crl.target(_drifter(), {"x": (4, 4.5)})
    option = crl.target(_drifter(), {"x": (4, 4.5)}, bounds={"x": (-2, 6)})
    rng, steps = np.random.default_rng(0), []
    for _ in range(150):
        x, gear, count = rng.normal(0, 0.2), 1, 0
        while not 4 <= x <= 4.5:
            push, count = option.policy(x, gear), count + 1
            x, gear = rng.normal(x + 0.25 * gear * push, 0.1), 3 - gear if push < -0.9 else gear
        steps.append(count)
    assert abs(np.mean(steps) - option.expected_steps) < 4.5 * np.hypot(np.std(steps) / 150**0.5, option.stderr)
    assert option.expected_steps < 12  # Staying in first gear takes 16.
    assert option.termination.sum() == pytest.approx(1)
    assert pickle.loads(pickle.dumps(option)).policy(0.0, 2) == 1


def test_bounds_on_a_whole_variable_and_an_unreachable_region():
    model = _drifter(
        state={"x": Box(-np.inf, np.inf, ()), "gear": Discrete(2, start=1)}, action={"push": Box(0, 1, ())}
    )
    with pytest.raises(Unreachable, match="No policy was found"):
        crl.target(model, {"gear": 2}, bounds={"x": (-2, 6)}, resolution=11)
    tally = crl.CausalMDP(
        state={"x": Box(0, 10, ()), "count": Discrete(10**6)},
        action={"a": Discrete(2)},
        initial={"x": 0.0, "count": 0},
        step={"next_x": lambda x, a: min(x + a, 10), "next_count": lambda count: count + 1, "reward": 0},
    )
    assert crl.target(tally, {"x": (4.5, 10)}, bounds={"count": (0, 20)}).expected_steps == 5


def test_a_real_sensor_does_not_stop_steering(counter):
    model = counter(reading=crl.Normal(lambda x: x, 1), observe=["x", "reading"])
    assert crl.target(model, {"x": 8}).expected_steps == 4


def test_a_reward_with_continuous_parts_leaves_steering_exact(counter):
    option = crl.target(counter(luck=crl.Normal(0, 1), reward=lambda x, luck: x + luck), {"x": 8})
    assert (option.expected_steps, option.exact) == (4, True)


def test_a_model_whose_own_do_has_memory(counter):
    alternate = crl.Policy(lambda odd: odd, {"odd": Discrete(2)}, {"odd": 1}, {"next_odd": lambda odd: 1 - odd})
    model = counter(action={"a": Discrete(3), "b": Discrete(2)}, next_x=lambda x, a, b: min(x + a + b, 9))
    model = model.do(crl.Do({"b": alternate}, crl.ALWAYS))
    option = crl.target(model, {"x": 9})
    assert option.expected_steps == len(option.route()) - 1 == 4
    assert crl.value(model, option.then({"a": 0, "b": 0}), from_switch=True).mean == pytest.approx(18)


def test_noise_does_not_scramble_a_plain_policy():
    """Pushing as hard as possible is best everywhere, though a push is small beside the noise."""
    model = crl.CausalMDP(
        state={"x": Box(-1, 1, ())},
        action={"push": Box(-0.1, 0.1, ())},
        initial={"x": 0.0},
        step={
            "wind": crl.Normal(0, 0.5),
            "next_x": lambda x, push, wind: min(max(x + push + wind, -1), 1),
            "reward": 0,
        },
    )
    table = crl.target(model, {"x": (0.9, 1)}).to_frame()
    assert table.push.tolist() == pytest.approx([0.1] * 201)
    assert ((table.steps == 0) == (table.x >= 0.9)).all()


def pouring(pour):
    """Two tanks that never hold more than 1 between them."""
    step = {"flow": pour, "next_left": lambda left, flow: left - flow, "next_right": lambda right, flow: right + flow}
    return crl.CausalMDP(
        state={"left": Box(0, 1, (), np.float64), "right": Box(0, 1, (), np.float64)},
        action={"tap": Discrete(2)},
        initial={"left": 0.8, "right": 0.2},
        step=step | {"reward": 0},
    )


@pytest.mark.parametrize(
    "pour",
    [
        lambda left, tap: 0.25 * left * tap,
        lambda left, right, tap: 0.25 * left * tap + 0 * math.sqrt(1.001 - left - right),
        lambda left, right, tap: 0.25 * left * tap + 0 * math.sqrt(1.001 - tap * (left + right)),
    ],
)
def test_a_grid_leaves_out_states_that_cannot_occur(pour):
    option = crl.target(pouring(pour), {"right": (0.6, 0.7)}, resolution=21)
    assert (option.success_probability, option.expected_steps) == (1, 3)  # 1 − 0.8 × 0.75³ = 0.6625


@pytest.mark.parametrize("pour", [lambda tap: 2, lambda tap: 0.45 * tap])
def test_a_mechanism_that_fails_on_the_way_is_still_named(pour):
    with pytest.raises(crl.MechanismError, match="left its range"):
        crl.target(pouring(pour), {"right": (0.9, 1)}, resolution=21)
