"""`value_from_logs` against exact values, and against sums worked out by hand."""

import math

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete
from scipy.stats import binomtest

import causal_rl as crl
from causal_rl.envs import restock
from causal_rl.errors import NotIdentifiable
from causal_rl.studies.logged_tasks import DOCTOR, random_task, ward, weighted_importance_sampling
from tests.random_models import Trial

ORDERS = crl.Binomial(5, lambda stock: 0.5 if stock < 4 else 0.2)


def logged(model, policy, episodes, horizon=None, seed=1000):
    frame = crl.rollout(model, policy, episodes=episodes, horizon=horizon, seed=seed, engine="numpy").to_frame()
    frame.attrs.clear()  # As if from a file, which does not say what its policy read.
    return frame


def assert_near(found, exact):
    low, high = found.interval
    assert low - 2 * found.stderr - 1e-9 <= float(exact) <= high + 2 * found.stderr + 1e-9


def by_hand(*rows):
    return pd.DataFrame(rows, columns=["episode", "step", "x", "action", "reward", "next_x", "terminated"])


@pytest.fixture(scope="module")
def shop_logs(shop):
    return logged(shop, ORDERS, 2000, 10)


@pytest.mark.parametrize("settings", [{}, {"horizon": 20, "discount": 1}, {"do": {"stock": 0}}])
def test_the_shop_from_episodes_far_shorter_than_its_return(shop, shop_logs, settings):
    found = crl.value_from_logs(shop_logs, restock, graph=shop, **settings)
    assert_near(found, crl.value(shop, restock, **settings))
    assert found.stderr < 3 and found.adjustment == {"order": ("stock", "season")}


def test_the_mean_is_the_value_of_the_counted_model():
    task = random_task(1000, 0.9)
    logs, shape = logged(task.model, task.logging, 200, 10), task.logging.shape
    counts, paid = np.zeros((*shape, shape[0])), np.zeros(shape)
    np.add.at(counts, (logs.state, logs.action, logs.next_state), 1)
    np.add.at(paid, (logs.state, logs.action), logs.reward)
    weights = task.target / counts.sum(axis=2)
    values = np.linalg.solve(np.eye(shape[0]) - 0.9 * np.einsum("sa,san->sn", weights, counts), (weights * paid).sum(1))
    expected = values[logs.state[logs.step == 0]].mean()
    assert crl.value_from_logs(logs, task.target, discount=0.9).mean == pytest.approx(expected)
    assert crl.value_from_logs(logs, task.target, discount=0.9, horizon=250).mean == pytest.approx(expected)


def test_intervals_are_as_wide_as_the_spread_over_repeats():
    task, repeats = random_task(1001, departure=0.8), 60
    logs, exact = logged(task.model, task.logging, 200 * repeats, 20), crl.value(task.model, task.target, horizon=20)
    parts = [part for _, part in logs.groupby(logs.episode % repeats)]
    found = [crl.value_from_logs(part, task.target, horizon=20) for part in parts]
    assert np.mean([((item.mean - exact) / item.stderr) ** 2 for item in found]) == pytest.approx(1, abs=0.5)
    sampled = [weighted_importance_sampling(part, task, 20) - exact for part in parts]
    assert np.linalg.norm([item.mean - exact for item in found]) < np.linalg.norm(sampled) / 2


@pytest.mark.parametrize("seed", range(1000, 1008))
def test_random_models_with_sensors_several_actions_and_termination(seed):
    trial = Trial(seed)
    evenly = {name: crl.Categorical([1 / int(s.n)] * s.n, int(s.start)) for name, s in trial.model.action.items()}
    logs = logged(trial.model, evenly, 2000, 4)
    found = crl.value_from_logs(logs, trial.policy, graph=trial.model, horizon=4)
    assert_near(found, crl.value(trial.model, trial.policy, horizon=4))


def test_policies_with_memory(shop, shop_logs):
    timed, switching = crl.solve(shop, horizon=4), crl.target(shop, {"stock": 5}).then(restock)
    turns = crl.Policy(lambda m: 2 * m, {"m": Discrete(2)}, {"m": crl.Bernoulli(0.5)}, {"next_m": lambda m: 1 - m})
    for policy in (timed, switching, turns):
        assert_near(crl.value_from_logs(shop_logs, policy, graph=shop, horizon=4), crl.value(shop, policy, horizon=4))
    by_step = crl.value_from_logs(shop_logs, lambda step: 3 if step == 0 else 1, graph=shop, horizon=2)
    assert_near(by_step, crl.value(shop, 1, do={"order": 3}, horizon=2))


def test_row_order_does_not_matter_and_the_table_is_untouched(shop, shop_logs):
    shuffled = shop_logs.sample(frac=1, random_state=0)
    before = shuffled.copy()
    one, other = (crl.value_from_logs(logs, restock, graph=shop) for logs in (shop_logs, shuffled))
    assert one.interval == other.interval
    pd.testing.assert_frame_equal(shuffled, before)


def test_a_time_out_is_not_terminal_even_if_its_next_state_is_not_logged():
    logs = by_hand((0, 0, 0, 0, 1, 0, 0), (0, 1, 0, 0, 1, 0, 0), (1, 0, 0, 0, 1, 0, 0), (1, 1, 0, 0, 1, 0, 1))
    graph = "x, action -> reward, next_x, terminated"
    for table in (logs, logs.drop(columns="next_x")):
        assert crl.value_from_logs(table, 0, graph=graph).mean == pytest.approx(4)
    with pytest.raises(crl.NeverEnds, match="horizon=2"):
        crl.value_from_logs(logs.assign(terminated=0), 0)


def test_a_column_that_may_come_after_the_action_is_not_taken_for_state(shop_logs):
    alone = shop_logs[["episode", "step", "order", "sold", "reward"]]
    for call in (lambda logs, **settings: crl.value_from_logs(logs, 1, horizon=3, **settings), crl.discover_graph):
        with pytest.raises(crl.QueryError, match=r"`sold`.*state="):
            call(alone, actions="order")
    logs = shop_logs[["episode", "step", "stock", "order", "sold", "reward"]]
    with pytest.raises(crl.QueryError, match=r"`sold` came before the action or after.*state="):
        crl.value_from_logs(logs, 1, actions="order", horizon=3)
    assert crl.value_from_logs(logs, 1, actions="order", state="stock", horizon=3).adjustment == {"order": ("stock",)}


@pytest.mark.parametrize("call", [crl.fit, lambda logs, **settings: crl.value_from_logs(logs, 1, **settings)])
@pytest.mark.parametrize(
    ("effects", "extra", "message"),
    [
        *((f"reward, {slip}", [], f"`{slip}` is not logged") for slip in ("next_stok", "stock_next", "Next_stock")),
        ("reward", ["next_stock"], "a column `next_stock` and the graph has no such node"),
        ("reward", [], "depends on `stock` of the step before"),
    ],
)
def test_state_whose_next_is_misspelt_or_missing(shop_logs, call, effects, extra, message):
    logs = shop_logs[["episode", "step", "stock", "season", "order", "reward", *extra]].head(2000)
    with pytest.raises(crl.QueryError, match=message):
        call(logs, graph=f"season -> next_season; stock, season, order -> {effects}", actions="order", horizon=3)


def test_an_action_never_taken_is_reported_and_widens_the_interval_by_its_worst_case():
    rows = [(n, 0, int(n < 4), int(n >= 4), n % 2, 0, 1) for n in range(100)]
    found = crl.value_from_logs(by_hand(*rows), 1, reward_range=(-10, 10), return_range=(-10, 10))
    assert found.overlap.unsupported.to_dict("records") == [{"x": 1, "action": 1, "share": pytest.approx(0.04)}]
    assert found.interval[0] < 0.48 - 0.4 and found.interval[1] > 0.48 + 0.4 and found.mean == pytest.approx(0.5)
    with pytest.raises(NotIdentifiable, match=r"4.0% .* x=1, action=1.*`bounds`"):
        crl.value_from_logs(by_hand(*rows), 1, most_unsupported=0.03)


@pytest.mark.parametrize("paid", [0, 1, 3])
def test_rare_rewards_get_wilsons_interval(paid):
    logs = by_hand(*((n, 0, 0, n % 2, int(n == 0 or (n % 2 and n < 2 * paid)), 0, 1) for n in range(1000)))
    wilson = binomtest(paid, 500).proportion_ci(method="wilson").high
    for found in (crl.value_from_logs(logs, 1), crl.bounds(logs, 1, strength=1)):
        assert found.interval[1] == pytest.approx(wilson, rel=0.02)


def test_rewards_that_never_varied():
    logs = by_hand(*((n, 0, 0, 1, 0, 0, 1) for n in range(500)))
    assert "Every reward is 0" in crl.value_from_logs(logs, 1).summary()
    found = crl.value_from_logs(logs, 1, reward_range=(0, 1))
    assert found.interval == pytest.approx((0, 0.0076), abs=1e-4) and "Every reward" not in found.summary()


def test_a_hidden_confounder_is_named_and_a_logged_one_is_adjusted_for():
    model = ward()
    logs, graph = logged(model, DOCTOR, 1500), model.graph
    found = crl.value_from_logs(logs, 1, graph=model)  # Its graph does not say that the doctor reads `frail`.
    assert_near(found, crl.value(model, 1))
    assert found.adjustment["treat"] == ("health", "frail")
    graph.add_edge("frail", "treat")
    with pytest.raises(NotIdentifiable, match=r"treat ← frail → next_health.*`bounds`"):
        crl.value_from_logs(logs.drop(columns="frail"), 1, graph=graph, horizon=10)


@pytest.mark.filterwarnings("ignore:The answer is wrong if the logging policy read")
def test_hidden_state_is_not_taken_for_markov():
    """One wrong action spoils the hidden `kind` for good, which no logged column shows."""
    model = crl.CausalMDP(
        state={"kind": Discrete(2), "x": Discrete(2)},
        action={"a": Discrete(2)},
        initial={"kind": crl.Bernoulli(0.5), "x": 0},
        step={"next_kind": lambda kind, a: kind * a, "next_x": crl.Bernoulli(0.5), "reward": lambda kind, x: kind + x},
        observe=["x"],
        horizon=3,
    )
    logs = logged(model, crl.Bernoulli(0.5), 4000).drop(columns=["kind", "next_kind"])
    found, exact = crl.value_from_logs(logs, 1, graph=model), crl.value(model, 1)
    assert_near(found, exact)
    assert abs(crl.value_from_logs(logs, 1, actions="a", horizon=3).mean - exact) > 5 * found.stderr
    with pytest.raises(NotIdentifiable, match="go on long enough"):
        crl.value_from_logs(logs, 1, graph=model, horizon=6)
    peeking = logged(model, crl.Bernoulli(lambda kind: 0.9 if kind else 0.2), 1000).drop(columns=["kind", "next_kind"])
    with pytest.raises(NotIdentifiable, match=r"`a` of the step before.*hidden `kind`"):
        crl.value_from_logs(peeking, 1, graph=model)


def test_a_table_with_text_a_lasting_covariate_and_two_stages_that_differ():
    generator, size = np.random.default_rng(1000), 4000
    old = generator.random(size) < 0.5
    drugs = generator.random((2, size)) < np.where(old, 0.7, 0.3)
    better = generator.random(size) < 0.2 + 0.6 * drugs[0] * old
    stages = [
        {"week": 0, "mood": "low", "reward": 0},
        {"week": 1, "mood": np.where(better, "fair", "low"), "reward": better * old + drugs[1] * 2.0},
    ]
    shared = {"patient": np.arange(size), "age": np.where(old, "old", "young")}
    logs = pd.concat(
        pd.DataFrame(shared | stage | {"care": np.where(drug, "drug", "talk")})
        for stage, drug in zip(stages, drugs, strict=True)
    )
    graph = "age -> care; week, age, mood, care -> next_mood, reward"
    settings = {"graph": graph, "actions": "care", "episode": "patient", "step": "week", "horizon": 2}
    assert_near(crl.value_from_logs(logs, "drug", **settings), 0.4 + 2)
    assert_near(crl.value_from_logs(logs, lambda mood: "drug" if mood == "low" else "talk", **settings), 0.4 + 1)
    assert_near(crl.value_from_logs(logs, {"low": "drug", "fair": "talk"}, **settings), 0.4 + 1)
    with pytest.raises(crl.ModelError, match="Did you mean `drug`"):
        crl.value_from_logs(logs, "drugs", **settings)


@pytest.mark.parametrize(
    ("action", "logging", "policy", "settings"),
    [
        (Discrete(2), crl.Bernoulli(lambda x: 0.7 if x > 0 else 0.4), lambda x: int(x < 0), {"horizon": 8}),
        (Box(-np.inf, np.inf, ()), crl.Normal(0.5, 1), crl.Normal(lambda x: 0.5 - 0.3 * x, 0.3), {"discount": 0.7}),
    ],
)
def test_continuous_states_and_actions(action, logging, policy, settings):
    model = crl.CausalMDP(
        state={"x": Box(-np.inf, np.inf, ())},
        action={"a": action},
        initial={"x": crl.Normal(0, 1)},
        step={"next_x": crl.Normal(lambda x, a: 0.7 * x + a - 0.5, 0.4), "reward": lambda x: math.cos(x)},
        **settings,
    )
    found = crl.value_from_logs(logged(model, logging, 1000, 5), policy, graph=model)
    exact, as_logged = (crl.value(model, item, episodes=8000, engine="numpy") for item in (policy, logging))
    assert_near(found, exact)
    assert found.method == "fitted Q" and as_logged.mean < found.interval[0]


@pytest.mark.parametrize("case", ["long tail", "kink"])
def test_fitted_values_with_a_long_tail_or_a_kink(case):
    generator, shape = np.random.default_rng(1000), (1000, 10)
    actions = generator.integers(2, size=shape) if case == "long tail" else generator.normal(size=shape)
    x = generator.normal(size=(1000, 11))
    for step in range(10):
        x[:, step + 1] = 0.8 * x[:, step] + 0.6 * actions[:, step] + 0.8 * x[:, step + 1]
    seen, rewards = (np.exp(x), x[:, :-1]) if case == "long tail" else (x, x[:, :-1] - abs(actions))
    columns = [*np.indices(shape), seen[:, :-1], actions, rewards, seen[:, 1:], np.zeros(shape)]
    found = crl.value_from_logs(by_hand(*np.column_stack([part.ravel() for part in columns])), 0, horizon=5)
    assert found.interval[0] < 0 < found.interval[1] and abs(found.mean) < 0.5


def test_continuous_states_where_an_action_was_never_taken():
    x = np.random.default_rng(1000).normal(size=2000)
    logs = pd.DataFrame({"episode": range(2000), "step": 0, "x": x, "action": x > 0, "reward": np.sin(x)})
    with pytest.raises(NotIdentifiable, match="action=1"):
        crl.value_from_logs(logs, 1, state="x", horizon=1)


def test_icu_sepsis(data):
    stored = np.load(data / "icu_sepsis" / "dynamics.npz")
    model = crl.from_arrays(stored["tx_mat"], stored["r_mat"], initial=stored["d_0"], terminal=[713, 714, 715])
    clinicians = stored["expert_policy"]
    logs = logged(model, clinicians, 10**5)
    usual = np.eye(25)[clinicians.argmax(axis=1)] * clinicians.any(axis=1, keepdims=True)
    for policy in (clinicians, 0.9 * clinicians + 0.1 * usual):
        low, high = crl.value_from_logs(logs, policy, graph=model).interval
        assert low < crl.value(model, policy).mean < high < low + 0.02


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"policy": lambda stok: 1}, crl.ModelError, "Did you mean `stock`"),
        ({"policy": lambda sold: 1}, crl.QueryError, "`sold`, which comes after the action"),
        ({"policy": lambda stock: 9}, crl.MechanismError, "left its range"),
        ({"policy": None}, crl.ModelError, "no policy"),
        ({"graph": None}, crl.QueryError, "actions="),
        ({"graph": None, "actions": "order"}, crl.QueryError, "`rush`.* before the action or after"),
        ({"graph": "stok, order -> reward, next_stok", "actions": "order"}, crl.QueryError, "`stok` has no column"),
        ({"do": {"season": 0}}, crl.QueryError, "`season` causes `stock`"),
        ({"do": {"order": 0}}, crl.QueryError, "only logged state at step 0"),
        ({"do": {"stock": 99}}, NotIdentifiable, "no such value"),
        ({"reward_range": (0, 1)}, crl.QueryError, "Widen it"),
        ({"horizon": 10**9}, crl.QueryError, "too long"),
        ({"confidence": 95}, crl.QueryError, "between 0 and 1"),
    ],
)
def test_bad_input(shop, shop_logs, change, error, message):
    with pytest.raises(error, match=message):
        crl.value_from_logs(shop_logs.head(500), **{"policy": restock, "graph": shop} | change)


def test_a_growing_direction_that_the_policy_never_takes_does_not_stop_a_fit():
    """An epidemic under a lockdown rule. With these logs, the fitted step has an eigenvalue of 1.02."""
    step = {
        "shock": crl.Normal(0, 0.2),
        "cases": crl.Poisson(lambda i: 500 * i),
        "new": lambda s, i, lockdown, shock: s * (1 - np.exp(-0.5 * (1 - 0.7 * lockdown) * np.exp(shock) * i)),
        "next_s": lambda s, new: s - new,
        "next_i": lambda i, new: i + new - 0.2 * i,
        "reward": lambda new, lockdown: -100 * new - 0.5 * lockdown,
    }
    model = crl.CausalMDP(
        state={"s": Box(0, 1, ()), "i": Box(0, 1, ())},
        action={"lockdown": Discrete(2)},
        initial={"i": crl.Uniform(0.005, 0.02), "s": lambda i: 1 - i},
        step=step,
        observe=["cases"],
        horizon=40,
    )
    logs, rule = (
        logged(model, crl.Bernoulli(lambda cases: 0.2 + 0.6 * (cases > 20)), 150, seed=1026),
        lambda cases: cases > 20,
    )
    low, high = crl.value_from_logs(logs, rule, graph=model).interval
    assert low < crl.value(model, rule, episodes=2000, engine="numpy").mean < high < low + 2
