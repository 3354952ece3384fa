"""Fitted models against the models that made their logs."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from gymnasium.spaces import Box, Discrete
from pgmpy.inference import VariableElimination
from sklearn.ensemble import RandomForestRegressor

import causal_rl as crl
from causal_rl.engine.simulation.lowering import lower
from causal_rl.envs.inventory import restock
from causal_rl.offline.learning import frequencies
from causal_rl.offline.learning.lookups import row_finder
from causal_rl.scm.world import World
from tests.random_models import Trial

ANY_ORDER, COIN = crl.Categorical([1 / 6] * 6), crl.Bernoulli(0.5)


@pytest.fixture(scope="module")
def episodes(shop):
    return crl.rollout(shop, ANY_ORDER, episodes=5000, horizon=20, engine="numpy")


@pytest.fixture(scope="module")
def fitted(shop, episodes):
    return crl.fit(episodes, shop)


def logs_of(model, policy, episodes=20_000, horizon=3, hidden=True, **options):
    return crl.rollout(model, policy, episodes=episodes, horizon=horizon, engine="numpy", **options).to_frame(hidden)


def bits(observe=None, initial=None, **step):
    """A model of binary variables, with the action `a`."""
    state = {name[5:]: Discrete(2) for name in step if name.startswith("next_")}
    initial = initial or dict.fromkeys(state, COIN)
    return crl.CausalMDP(state=state, action={"a": Discrete(2)}, initial=initial, step=step, observe=observe, horizon=3)


def agree(model, fitted, policy, within, **question):
    theirs, ours = (crl.value(item, policy, **question) for item in (model, fitted))
    return ours.exact and abs(ours - theirs) < within


@pytest.mark.parametrize("question", [{}, {"do": {"stock": 0}}, {"given": {"stock": 0}}, {"do": {"season": 1}}])
def test_values_match_the_shops(shop, episodes, fitted, question):
    assert agree(shop, fitted, restock, 1.5, **question)
    assert agree(shop, crl.fit(episodes.to_frame(hidden=False), shop), restock, 2.5, **question)


def test_a_bare_graph_keeps_the_dependence_at_the_start(shop, episodes):
    model, logs = crl.fit(episodes, shop.graph, discount=0.95), episodes.to_frame()
    empty = logs[(logs["step"] == 0) & (logs["stock"] == 0)]
    assert crl.distribution(model, restock, "season", given={"stock": 0}).mean == pytest.approx(empty["season"].mean())
    assert agree(shop, model, restock, 1.5, do={"stock": 0})


def test_every_call_takes_a_fitted_model(shop, episodes, fitted):
    assert abs(crl.solve(fitted).value - crl.solve(shop).value) < 1.5
    assert crl.target(fitted, {"stock": 15}).expected_steps == pytest.approx(7.656, abs=0.1)
    log = episodes.to_frame().head(4)
    theirs, ours = (crl.counterfactual(item, ANY_ORDER, log, do={"order": 0}).value for item in (shop, fitted))
    assert ours.mean == pytest.approx(theirs.mean)
    assert crl.value(pickle.loads(pickle.dumps(fitted)), restock) == crl.value(fitted, restock)
    assert set(crl.rollout(fitted, restock, horizon=2).to_frame()) == set(log)
    env = crl.to_gymnasium(fitted)
    env.reset(seed=0)
    assert env.step(2)[0] in env.observation_space
    rush = VariableElimination(crl.to_pgmpy(fitted, restock, 1)).query(["rush_0"], show_progress=False)
    assert rush.values[1] == pytest.approx(episodes["rush"].mean())


@pytest.mark.parametrize("unseen", [None, -10])
def test_a_finite_model_compiles(shop, episodes, unseen):
    program = World(crl.fit(episodes.to_frame(hidden=False), shop, unseen=unseen), restock).step(0)
    assert lower(program, program.variables, False) is not None


@pytest.mark.parametrize("seed", range(6))
def test_random_models(seed):
    model = Trial(seed).model
    explorer = {name: crl.Categorical([1 / space.n] * space.n, space.start) for name, space in model.action.items()}
    policy = {name: int(space.start) for name, space in model.action.items()}
    assert agree(model, crl.fit(logs_of(model, explorer), model), policy, 0.1, horizon=3)


def test_only_a_query_that_needs_unseen_values_is_refused(counter):
    model = counter(horizon=4)
    logs = logs_of(model, COIN, 200, 4)
    fitted = crl.fit(logs, model)
    assert agree(model, fitted, 1, 1e-12)
    for method in ("exact", "simulate"):
        with pytest.raises(crl.NotIdentifiable, match=r"`next_x` was never logged with such causes.*from x=0, a=2"):
            crl.value(fitted, 2, method=method, episodes=10)
    with pytest.raises(crl.NotIdentifiable, match="unseen="):
        crl.solve(fitted)

    halting = crl.fit(logs, model, unseen=-7)
    assert crl.value(halting, 1, do=crl.Do({"a": 2}, at=2)).mean == pytest.approx(0.5 - 7 / 4)
    assert crl.value(halting.with_params(unseen=3), 2).mean == pytest.approx(3)
    assert crl.solve(halting).value.mean == pytest.approx(crl.value(model, 1).mean)


@pytest.mark.parametrize("values", [[3, 4, 5], [-2, 0, 7], [0.5, 1.0, 2.25], [0, 5, 10**9]])
def test_rows_are_found_by_their_exact_values(values):
    rows = [(one, other) for one in values for other in (0, 1) if (one, other) != (values[1], 0)]
    find = row_finder("x", list(map(np.array, zip(*rows, strict=True))))
    for one in [*values, -9, 1.5, 6, 2 * 10**9]:
        for other in (0, 1, 2):
            assert find(one, other) == (rows.index((one, other)) if (one, other) in rows else -1)


def test_hidden_state_and_confounded_actions_are_refused():
    lasting = bits(["x"], next_h=lambda h: h, next_x=lambda a: a, reward=lambda h, a: h * a)
    with pytest.raises(crl.NotIdentifiable, match=r"`h` is hidden and lasts.*h → reward"):
        crl.fit(logs_of(lasting, COIN, 50, hidden=False), lasting)
    fresh = bits(["x", "u"], u=COIN, next_x=lambda a: a, reward=lambda u, a: u - a)
    with pytest.raises(crl.NotIdentifiable, match="a ← u → reward"):
        crl.fit(logs_of(fresh, lambda u: u, 50).drop(columns="u"), fresh)


def test_a_front_door_between_effects_is_right_under_do():
    model = bits(
        u=COIN,
        w=crl.Bernoulli(lambda u, a: 0.1 + 0.6 * u + 0.2 * a),
        m=crl.Bernoulli(lambda w: 0.2 + 0.6 * w),
        reward=crl.Bernoulli(lambda m, u: 0.1 + 0.2 * m + 0.7 * u),
        next_x=COIN,
    )
    fitted = crl.fit(logs_of(model, COIN).drop(columns="u"), model)
    for name in "wm":
        assert agree(model, fitted, 0, 0.02, do={name: 1}, horizon=1)
        assert agree(model, fitted, 0, 0.02, given={name: 1}, horizon=1)


def test_a_do_on_a_confounded_cause_is_refused(shop, episodes):
    fitted = crl.fit(episodes.to_frame(hidden=False), shop)
    with pytest.raises(crl.NotIdentifiable, match="how `reward` responds to a `do` on `next_stock`"):
        crl.value(fitted, restock, do={"next_stock": 3})


def test_logs_without_next_columns():
    moves = crl.Bernoulli(lambda x, a: 0.2 + 0.3 * x + 0.4 * a)
    model = bits(next_x=moves, terminated=crl.Bernoulli(lambda x, a: 1.0 * x * a), reward=lambda x: x)
    fitted = crl.fit(logs_of(model, COIN).drop(columns="next_x"), model)
    assert agree(model, fitted, 1, 0.02) and agree(model, fitted, 0, 0.02)
    model = bits(next_x=moves, terminated=lambda next_x: next_x, reward=lambda x: x)
    with pytest.raises(crl.NotIdentifiable, match="`terminated` depends on `next_x`, which the logs lack"):
        crl.fit(logs_of(model, COIN, 100).drop(columns="next_x"), model)


def test_forced_rows_teach_nothing_about_their_own_variable():
    model = bits(w=crl.Bernoulli(0.2), next_x=lambda w: w, reward=lambda w, x: w + x)
    logs = logs_of(model, COIN, horizon=4, do=crl.Do({"w": 1, "x": 1}, at=1)).drop(columns="next_x")
    fitted = crl.fit(logs.assign(set=logs["step"] == 1), model, intervened={"w": "set", "x": "set"})
    assert agree(model, fitted, 0, 0.04)
    with pytest.raises(crl.QueryError, match="`w` would be drawn afresh"):
        crl.fit(logs, model)


def test_a_trait_stays_with_its_episode():
    model = bits(next_x=COIN, next_age=lambda age: age, reward=lambda age: age)
    fitted = crl.fit(logs_of(model, COIN, 100).drop(columns="next_age"), "x -> next_x; age -> reward; a", actions="a")
    assert crl.value(fitted, 0, given={"age": 1}, horizon=3).mean == pytest.approx(3)


def test_a_noisy_reward_is_still_solved_exactly():
    model = bits(next_x=lambda a: a, reward=crl.Normal(lambda x, a: 2 * x - a, 1))
    assert abs(crl.solve(crl.fit(logs_of(model, COIN), model)).value - crl.solve(model).value) < 0.05


@pytest.fixture(scope="module")
def tank():
    return crl.CausalMDP(
        state={"level": Box(0, 20, ()), "heat": Box(-50, 50, ())},
        action={"pump": Box(0, 1, ())},
        initial={"level": crl.Uniform(3, 7), "heat": crl.Normal(lambda level: level - 5, 0.5)},
        step={
            "rain": scipy.stats.expon(scale=0.2),
            "next_level": lambda level, pump, rain: level + pump + rain - 0.3 * math.sqrt(level),
            "next_heat": crl.Normal(lambda heat, pump: 0.7 * heat + math.sin(3 * pump), lambda pump: 0.2 + 0.3 * pump),
            "terminated": crl.Bernoulli(lambda heat: 0.3 / (1 + math.exp(1 - heat))),
            "reward": lambda level, heat: -((level - 5) ** 2) + level * heat,
        },
        horizon=4,
    )


def test_continuous_mechanisms(tank):
    logs = logs_of(tank, crl.Uniform(0, 1), 1500, 4, hidden=False)
    fitted = pickle.loads(pickle.dumps(crl.fit(logs, tank)))
    theirs, ours = (crl.rollout(item, 0.8, episodes=4000, engine="numpy") for item in (tank, fitted))
    assert abs(ours.returns.mean() - theirs.returns.mean()) < 4 * theirs.returns.std() / math.sqrt(len(logs) / 4)
    start = ours.to_frame().query("step == 0")
    assert start["level"].corr(start["heat"]) == pytest.approx(0.918, abs=0.02)
    assert scipy.stats.skew(ours["next_level"] - ours["level"] + 0.3 * np.sqrt(ours["level"])) > 1.2
    log = logs.head(1)
    theirs, ours = (
        crl.counterfactual(item, crl.Uniform(0, 1), log, do={"pump": 0.1}, episodes=50).to_frame(1).iloc[-1]
        for item in (tank, fitted)
    )
    assert ours["next_level"] == pytest.approx(theirs["next_level"], abs=0.1)
    with pytest.raises(crl.NotIdentifiable, match="No logged row is near heat=30"):
        crl.value(fitted, 0.5, do={"heat": 30.0}, episodes=10)


def test_an_action_that_only_followed_the_state_is_not_extrapolated():
    model = crl.CausalMDP(
        state={"x": Box(0, 1, ())},
        action={"a": Box(0, 1, ())},
        initial={"x": crl.Uniform(0, 1)},
        step={"next_x": crl.Uniform(0, 1), "reward": lambda a, x: a - x},
        horizon=1,
    )
    before = np.random.get_state()[1].copy()
    fitted = crl.fit(logs_of(model, lambda x: x, 300), model, regressor=RandomForestRegressor(3))
    assert np.array_equal(before, np.random.get_state()[1])
    assert crl.value(fitted, lambda x: x, episodes=100).mean == 0
    with pytest.raises(crl.NotIdentifiable, match="No logged row is near"):
        crl.value(fitted, 0.5, episodes=100)


def test_row_order_does_not_matter_and_the_table_is_left_alone(shop, episodes, fitted):
    logs = episodes.to_frame().sample(frac=1, random_state=0)
    copy = logs.copy()
    assert crl.value(crl.fit(logs, shop), restock) == crl.value(fitted, restock)
    pd.testing.assert_frame_equal(logs, copy)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"stock": 30}, {}, "to 30 for `stock`, whose range is 0..20"),
        ({"sold": np.nan}, {}, "Row 0, column `sold`"),
        ({"terminated": lambda logs: logs["step"] == 19}, {}, "the graph has no `terminated`"),
        ({}, {"spaces": {"stok": Discrete(3)}}, "Did you mean `stock`"),
        ({}, {"intervened": {"shelv": "rush"}}, "Did you mean `shelf`"),
        ({"set": True}, {"intervened": {"shelf": "set"}}, "No logged step shows what `shelf` does"),
        ({}, {"unseen": math.inf}, "finite reward"),
        ({}, {"regressor": "trees"}, "scikit-learn model"),
    ],
)
def test_bad_input(shop, episodes, changes, options, message):
    with pytest.raises(crl.CausalRLError, match=message):
        crl.fit(episodes.to_frame().head(100).assign(**changes), shop, **options)


def test_laws_of_any_width_are_counted_together_and_in_blocks(monkeypatch):
    monkeypatch.setattr(frequencies, "MOST_CELLS", 200)
    generator = np.random.default_rng(1000)
    groups = generator.integers(4, size=2000)
    samples = [(groups, generator.integers(1 + spread * groups)) for spread in (1, 30)]
    for (groups, values), law in zip(samples, frequencies.frequencies(samples), strict=True):
        expected = pd.Series(values).groupby(groups).value_counts(normalize=True).sort_index()
        assert law.values.tolist() == expected.index.get_level_values(1).tolist()
        assert law.probabilities == pytest.approx(expected.to_numpy())


def test_kept_mechanisms_answer_beyond_the_logs():
    step = {"n": crl.Poisson(1), "next_x": lambda x, n, a: min(x + n * a, 9), "reward": lambda x, price: price * x}
    spaces = {"state": {"x": Discrete(10)}, "action": {"a": Discrete(2)}}
    model = crl.CausalMDP(**spaces, initial={"x": 0}, step=step, params={"price": 2.0}, horizon=3)
    logs = logs_of(model, crl.Bernoulli(0.1), 200)
    with pytest.raises(crl.NotIdentifiable, match="keep="):
        crl.value(crl.fit(logs, model), 1)
    fitted = crl.fit(logs, model, keep=["next_x", "reward"])
    assert crl.value(fitted, 1).mean == pytest.approx(2 * 3 * logs["n"].mean(), abs=1e-3)
    assert repr(fitted.do(x=1)).splitlines()[-5:] == [
        "  initial  x ~ table()",
        "  step     n ~ table()",
        "           reward is kept: f(x, price)",
        "           next_x is kept: f(x, n, a)",
        "  do       Do({'x': 1}, at=0)",
    ]
    for table, graph, options, message in [
        (logs, model, {"keep": "nxt_x"}, "Did you mean `next_x`"),
        (logs, model.graph, {"keep": "next_x"}, "Pass the CausalMDP"),
        (logs.drop(columns="n"), model, {"keep": "next_x"}, "as it reads `n`"),
        (logs, model, {"regressor": RandomForestRegressor()}, "would go unused"),
    ]:
        with pytest.raises(crl.QueryError, match=message):
            crl.fit(table, graph, **options)


def test_the_share_of_episodes_that_meet_a_gap():
    """Only x = 1 was logged with a = 1, and a placeholder for `out` would take the kept `next_x` below 0."""
    model = bits(out=lambda x, a: x * a, next_x=lambda x, out: x - out, reward=lambda a: a, initial={"x": COIN})
    logs = logs_of(model, lambda x: x, 100).query("step == 0 and x == 1")
    fitted = crl.fit(logs, model, keep=["next_x", "reward"], unseen=-5)
    assert fitted.unseen_share(1, horizon=1, do={"x": crl.Bernoulli(0.7)}) == pytest.approx(0.3)
    assert crl.value(fitted, 1).mean == pytest.approx(1 - 5)
