"""`estimate` against exact answers."""

import itertools
import random

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import causal_rl as crl
from benchmarks.estimation_coverage import CASES, CONFOUNDED, coverage, random_mdp
from causal_rl.offline.estimation.columns import Column
from causal_rl.offline.paths import open_path

LINEAR = {"outcome_model": LinearRegression(), "treatment_model": LogisticRegression()}


def population(graph, seed, do=None):
    """Every combination of three-valued noises, so that the table's frequencies are the model's exact law."""
    rng, do = random.Random(seed), do or {}
    order = list(nx.lexicographical_topological_sort(graph))
    noises = np.indices([3] * len(order)).reshape(len(order), -1)
    table = {}
    for name, noise in zip(order, noises, strict=True):
        parents = sorted(graph.pred[name])
        thresholds = np.array([rng.choice([1, 2]) for _ in range(2 ** len(parents))])
        table[name] = (noise < thresholds[sum(table[item] << bit for bit, item in enumerate(parents))]).astype(int)
        if name in do:
            table[name] = do[name].fn(*(table[item] for item in do[name].parents)) + 0 * noise
    return pd.DataFrame(table)


def random_question(seed):
    rng = random.Random(seed)
    names = list("ABCDEFY")
    graph = nx.DiGraph(pair for pair in itertools.combinations(names, 2) if rng.random() < 0.5)
    graph.add_nodes_from(names)
    treatments = rng.sample(names[1:-1], rng.randint(1, 3))
    hidden = [name for name in names[:-1] if name not in treatments and rng.random() < 0.4]
    do = {}
    for name in treatments:
        readable = [item for item in names[: names.index(name) + 1] if item not in hidden]
        reads, offset = rng.sample(readable, rng.randint(0, min(2, len(readable)))), rng.randrange(2)
        do[name] = crl.Mechanism(lambda *values, offset=offset: (offset + sum(values)) % 2, reads)
    return graph, hidden, do


def test_every_answer_on_random_graphs_is_exact_and_only_hidden_variables_block_one():
    kinds = []
    for seed in range(120):
        graph, hidden, do = random_question(seed)
        try:
            result = crl.estimate(population(graph, seed).drop(columns=hidden), graph=graph, do=do, outcome="Y")
        except crl.NotIdentifiable as error:
            assert any(f" {name} " in str(error) for name in hidden), seed
            kinds.append("refused")
        else:
            assert result.mean == pytest.approx(population(graph, seed, do).Y.mean(), abs=1e-12), seed
            kinds.append(result.identification)
    assert min(map(kinds.count, ["refused", "back-door", "sequential back-door", "no-effect"])) >= 5


@pytest.mark.parametrize(
    ("edges", "reads", "strata"),
    [
        ("UX UY XM MY", [], ()),
        ("UX UY XM XN MN MY NY", [], ()),
        ("UX UY XM MY CX CM CY", [], ("C",)),
        ("UX UY XM MY CX CY", ["C"], ("C",)),
    ],
)
def test_front_door_is_exact(edges, reads, strata):
    graph = nx.DiGraph(map(tuple, edges.split()))
    do = {"X": crl.Mechanism(lambda *values: (1 + sum(values)) % 2, reads)}
    for seed in range(4):
        result = crl.estimate(population(graph, seed).drop(columns="U"), graph=graph, do=do, outcome="Y")
        assert (result.identification, result.adjustment) == ("front-door", {"X": strata})
        assert result.mean == pytest.approx(population(graph, seed, do).Y.mean(), abs=1e-12)


def test_open_paths_agree_with_networkx():
    for seed in range(150):
        graph, given, _ = random_question(seed)
        given = set(given) - {"A"}
        path = open_path(graph, "A", ["Y"], given)
        assert (path is None) == nx.is_d_separator(graph, "A", "Y", given)
        assert path is None or nx.is_simple_path(graph.to_undirected(), path)


def test_the_depression_trial(data):
    trial = pd.read_csv(data / "codiacs" / "codiacs.csv")
    graph = "A1 -> O2, A2, Y; O2 -> A2, Y; A2 -> Y"
    means = [
        crl.estimate(trial, graph=graph, do={"A1": first, "A2": lambda O2, then=then: then[O2]}, outcome="Y").mean
        for first, *then in itertools.product([0, 1], repeat=3)
    ]
    assert np.round(means, 2).tolist() == [6.27, 3.33, 10.69, 7.76, 15.45, 9.46, 14.23, 8.24]


def test_one_target_may_be_the_parent_of_another_and_nothing_leaks_upstream():
    a, b = np.repeat([1, 0], [123, 877]), np.arange(1000) % 2
    table, graph = {"A": a, "B": b, "C": a & b}, "A -> B; A, B -> C"
    assert crl.estimate(table, graph=graph, do={"A": 1, "B": 1}, outcome="C").mean == pytest.approx(1)
    assert crl.estimate(table, graph=graph, do={"C": 1}, outcome="A").mean == pytest.approx(0.123)


def test_a_markov_plan_of_20_steps_adjusts_for_the_present_state_alone():
    arguments, truth = random_mdp(np.random.default_rng(0), 20)
    result = crl.estimate(**arguments, outcome="Y")
    assert result.adjustment == {f"a{step}": (f"s{step}",) for step in range(20)}
    assert abs(result.mean - truth) < 3 * result.stderr < 0.2
    assert result.overlap.effective_rows > 300


@pytest.mark.parametrize("case", ["two-steps", "rare", "rare-costs"])
def test_intervals_cover_on_random_models(case):
    covered, _, refused = coverage(case, range(100))
    assert covered >= 0.95 - 3 * np.sqrt(0.95 * 0.05 / 100) and not refused


@pytest.mark.parametrize("untreated_rate", [0, 0.02])
@pytest.mark.parametrize("method", [None, "doubly_robust", "g_formula", "inverse_weighting"])
def test_no_events_give_wilsons_interval(method, untreated_rate):
    x = np.arange(3000) % 2
    y = (np.random.default_rng(0).random(3000) < untreated_rate) & (x == 0)
    settings = {"method": method, "treatment_model": LogisticRegression()} if method else {}
    wilson = binomtest(0, 1500).proportion_ci(method="wilson").high
    for outcome, expected in [(y, (0, wilson)), (~y, (1 - wilson, 1))]:
        result = crl.estimate({"X": x, "Y": outcome}, graph="X -> Y", do={"X": 1}, outcome="Y", **settings)
        # The g-formula carries some of the untreated rows' noise over to the treated.
        assert result.interval == pytest.approx(expected, abs=wilson / (2 if method == "g_formula" else 10))


def test_a_contrast_allows_for_a_missed_event_on_either_side():
    table = {"X": np.repeat([0, 1], [200, 2000]), "Y": np.zeros(2200)}
    result = crl.estimate(table, graph="X -> Y", do={"X": 1}, versus={"X": 0}, outcome="Y")
    untreated, treated = (binomtest(0, rows).proportion_ci(method="wilson").high for rows in (200, 2000))
    assert result.interval == pytest.approx((-untreated, treated))


def test_the_standard_error_of_a_randomised_trial_is_the_textbook_one():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=4000)
    y = x + rng.normal(size=4000) * (1 + x)
    result = crl.estimate({"X": x, "Y": y}, graph="X -> Y", do={"X": 1}, versus={"X": 0}, outcome="Y")
    assert result.mean == pytest.approx(y[x == 1].mean() - y[x == 0].mean())
    textbook = np.sqrt(sum(y[x == arm].var(ddof=1) / np.sum(x == arm) for arm in (0, 1)))
    assert result.stderr == pytest.approx(textbook, rel=1e-3)
    assert np.diff(result.interval)[0] == pytest.approx(2 * 1.96 * textbook, rel=1e-2)


@pytest.mark.parametrize("case", ["nonlinear", "dose"])
def test_the_default_models_are_right_on_nonlinear_data(case):
    arguments, truth = CASES[case](np.random.default_rng(0))
    result = crl.estimate(**arguments, outcome="Y")
    assert abs(result.mean - truth) < 3 * result.stderr < 0.3
    line = crl.estimate(**arguments, outcome="Y", method="g_formula", **LINEAR)
    assert abs(line.mean - truth) > 3 * result.stderr


def test_a_small_dose_of_a_skewed_treatment():
    arguments, truth = CASES["skewed-dose"](np.random.default_rng(0))
    result = crl.estimate(**arguments, outcome="Y")
    assert abs(result.mean - truth) < 3 * result.stderr < 0.12


@pytest.mark.parametrize(("dose", "truth"), [(0, 0), (2, 5), (100, 5)])
def test_a_window_keeps_the_treated_and_the_untreated_apart(dose, truth):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 3000) * (rng.random(3000) < 0.6)
    table = {"X": x, "Y": 5 * (x > 0) + rng.normal(size=3000)}
    result = crl.estimate(table, graph="X -> Y", do={"X": dose}, outcome="Y", method="inverse_weighting")
    assert abs(result.mean - truth) < 3 * result.stderr < 1


def confounded(rows=1500, noise=1.0):
    rng = np.random.default_rng(0)
    w = rng.normal(size=rows)
    x = (rng.random(rows) < expit(w)).astype(int)
    return pd.DataFrame({"W": w, "X": x, "Y": 2 * x + w + noise * rng.normal(size=rows)})


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "g_formula", **LINEAR},
        {"method": "inverse_weighting", "treatment_model": LogisticRegression()},
        {"outcome_model": DummyRegressor(), "treatment_model": LogisticRegression()},
        {"outcome_model": LinearRegression(), "treatment_model": DummyClassifier()},
    ],
)
def test_one_right_model_is_enough(settings):
    table = confounded().assign(X=lambda table: np.where(table.X, "drug", "none"))
    result = crl.estimate(table, graph=CONFOUNDED, do={"X": "drug"}, outcome="Y", **settings)
    assert abs(result.mean - 2) < 3 * result.stderr < 0.25
    assert table.Y[table.X == "drug"].mean() > 2.3


def test_models_follow_a_sequential_plan():
    arguments, truth = random_mdp(np.random.default_rng(1), 2)
    arguments["table"] |= {name: np.array(list("pqrs"))[arguments["table"][name]] for name in ("s0", "s1")}
    arguments["do"] = {
        name: crl.Mechanism(lambda label, rule=rule.fn: rule("pqrs".index(label)), rule.parents)
        for name, rule in arguments["do"].items()
    }
    counted = crl.estimate(**arguments, outcome="Y")
    fitted = crl.estimate(**arguments, outcome="Y", **LINEAR | {"outcome_model": DummyRegressor()})
    assert (counted.method, fitted.method) == ("plug_in", "doubly_robust")
    assert abs(counted.mean - truth) < 3 * counted.stderr
    assert abs(fitted.mean - counted.mean) < counted.stderr / 2


def test_a_rule_may_shift_the_logged_dose():
    rng = np.random.default_rng(0)
    w = rng.normal(size=2000)
    x = w + rng.normal(size=2000)
    table = {"W": w, "X": x, "Y": 2 * x + w + rng.normal(size=2000)}
    do = {"X": crl.Mechanism(lambda X: X + 0.5, batched=True)}
    for settings in (LINEAR, {"method": "inverse_weighting", "treatment_model": LogisticRegression()}):
        result = crl.estimate(table, graph=CONFOUNDED, do=do, versus={}, outcome="Y", **settings)
        assert abs(result.mean - 1) < 3 * result.stderr < 0.3


def test_front_door_with_a_continuous_mediator():
    table = confounded()
    mediator = table.X + np.random.default_rng(1).normal(size=len(table))
    table = {"X": table.X, "M": mediator, "Y": 2 * mediator + 2 * table.W}
    result = crl.estimate(table, graph="W -> X, Y; X -> M -> Y", do={"X": 1}, outcome="Y", **LINEAR)
    assert abs(result.mean - 2) < 3 * result.stderr < 0.4


def test_a_classifier_may_model_a_binary_outcome():
    table = confounded().assign(Y=lambda table: table.Y > 2)
    models = LINEAR | {"outcome_model": LogisticRegression()}
    result = crl.estimate(table, graph=CONFOUNDED, do={"X": 1}, outcome="Y", **models)
    assert abs(result.mean - 0.5) < 3 * result.stderr < 0.07


def test_estimating_twice_and_refuting_leave_the_inputs_alone():
    table, graph = confounded(500, noise=0), nx.DiGraph([("W", "X"), ("W", "Y"), ("X", "Y")])
    before, state = table.copy(), np.random.get_state()[1].copy()
    for _ in range(2):
        result = crl.estimate(table, graph=graph, do={"X": 1}, versus={"X": 0}, outcome="Y", **LINEAR)
        assert result.mean == pytest.approx(2)
    refutations = result.refute(simulations=5)
    assert refutations.found.tolist() == pytest.approx([0, 2, 2], abs=0.15)
    assert refutations.passed.all()
    pd.testing.assert_frame_equal(table, before)
    assert graph.number_of_edges() == 3 and not hasattr(LINEAR["outcome_model"], "coef_")
    assert (np.random.get_state()[1] == state).all()


def test_a_placebo_exposes_a_model_that_invents_an_effect():
    invents = DummyRegressor(strategy="constant", constant=5)
    settings = LINEAR | {"method": "g_formula", "outcome_model": invents}
    result = crl.estimate(confounded(200), graph=CONFOUNDED, do={"X": 1}, outcome="Y", **settings)
    assert not result.refute(simulations=5).passed["placebo treatment"]


def test_the_seed_fixes_the_answer_whatever_the_order_of_rows():
    table, state = confounded(200), np.random.get_state()[2]
    models = LINEAR | {"outcome_model": RandomForestRegressor(3)}
    first, shuffled, reseeded = (
        crl.estimate(rows, graph=CONFOUNDED, do={"X": 1}, outcome="Y", seed=seed, **models)
        for rows, seed in [(table, 0), (table.sample(frac=1, random_state=1), 0), (table, 1)]
    )
    assert first.interval == shuffled.interval != reseeded.interval
    assert np.random.get_state()[2] == state


def test_site_codes_are_labels_and_an_age_is_a_number():
    random = np.random.default_rng(1000)
    site = random.integers(120, size=3000)
    quality = random.normal(size=120)[site]
    treated = (random.random(3000) < 1 / (1 + np.exp(-quality))).astype(int)
    table = {"site": site, "x": treated, "y": treated + 3 * quality + random.normal(size=3000)}
    found = crl.estimate(table, graph="site -> x, y; x -> y", do={"x": 1}, versus={"x": 0}, outcome="y")
    assert found.interval[0] < 1 < found.interval[1]
    assert len(Column.of(pd.Series(site)).as_read_for(table["y"]).levels) == 120
    for noise in 0, 0.1, 10:
        smooth = np.sin(site / 10) + noise * random.normal(size=3000)
        assert Column.of(pd.Series(site)).as_read_for(smooth).levels is None
