"""A model as the graph, when the logging policy read more than its agents observe."""

import pickle
import warnings

import pytest
from gymnasium.spaces import Discrete

import causal_rl as crl

ALWAYS_TREATING = (0.7 - 0.5 * 0.5) * (1 + 0.5 + 0.25)


@pytest.fixture(scope="module")
def model():
    step = {"frail": crl.Bernoulli(0.5), "next_x": crl.Bernoulli(0.5)}
    step["reward"] = crl.Bernoulli(lambda frail, dose: 0.6 + 0.1 * dose - 0.5 * frail)
    spaces = {"state": {"x": Discrete(2)}, "action": {"dose": Discrete(2)}}
    return crl.CausalMDP(**spaces, initial={"x": 0}, step=step, discount=0.5, horizon=3)


@pytest.fixture
def logs(model):
    """As if from a file, which says nothing of its policy."""
    doctor = crl.Bernoulli(lambda frail: 0.2 + 0.6 * frail)
    frame = crl.rollout(model, doctor, episodes=4000, seed=1000, engine="numpy").to_frame()
    frame.attrs.clear()
    return frame


def test_a_graph_with_an_added_edge_keeps_the_objective(model, logs):
    graph = model.graph
    graph.add_edge("frail", "dose")
    answers = [
        crl.value_from_logs(logs, 1, graph=graph).mean,
        crl.bounds(logs, 1, graph=graph, strength=1).low,
        crl.value(crl.fit(logs, graph), 1).mean,
    ]
    assert answers == pytest.approx([ALWAYS_TREATING] * 3, abs=0.04)
    assert crl.value_from_logs(logs, 1, graph=graph, discount=1, horizon=2).mean == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(
    "ask",
    [
        lambda logs, graph: crl.value_from_logs(logs, 1, graph=graph),
        lambda logs, graph: crl.fit(logs, graph),
        lambda logs, graph: crl.estimate(logs.query("step == 0"), graph=graph, do={"dose": 1}, outcome="reward"),
    ],
)
def test_a_hidden_cause_is_never_taken_for_harmless_in_silence(model, logs, ask):
    logs = logs.drop(columns="frail")
    with pytest.warns(UserWarning, match="wrong if the logging policy read `frail`") as caught:
        ask(logs, model)
    assert __file__ in [warning.filename for warning in caught]
    logs.attrs["policy_reads"] = ["frail"]
    with pytest.raises(crl.NotIdentifiable, match="dose ← frail → reward") as refusal:
        ask(logs, model)
    assert "Did you mean" not in str(refusal.value)
    logs.attrs["policy_reads"] = ["x"]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The answer is wrong")
        ask(logs, model)


def test_estimate_takes_a_model_and_adjusts_for_what_came_before(model, logs):
    asked = {"graph": model, "do": {"dose": 1}, "outcome": "reward"}
    first = logs.query("step == 0")
    assert crl.estimate(first, **asked).mean == pytest.approx(0.45, abs=0.04)
    with pytest.raises(crl.QueryError, match="several steps of one episode"):
        crl.estimate(logs, **asked)
    asked["graph"] = "frail -> dose, reward; dose -> reward"
    with pytest.raises(crl.NotIdentifiable, match=r"no column `frail`\. Log"):
        crl.estimate(first.rename(columns={"frail": "next_frail"}), **asked)


def test_discovery_does_not_claim_that_a_confounder_came_late(logs):
    with pytest.warns(UserWarning, match="assumes that `frail` came after `dose`"):
        assert crl.discover_graph(logs, actions="dose").edges["dose", "frail"]["oriented_by"] == "assumption"
    assert crl.discover_graph(logs, actions="dose", order=["frail"]).edges["dose", "frail"]["oriented_by"] == "time"
    logs.attrs["policy_reads"] = ["frail"]
    found = crl.value_from_logs(logs, 1, graph=crl.discover_graph(logs, actions="dose"), discount=0.5, horizon=3)
    assert found.mean == pytest.approx(ALWAYS_TREATING, abs=0.04)


def test_a_rollout_says_what_its_policy_read(model):
    episodes = crl.rollout(model, crl.Bernoulli(lambda frail: 0.2 + 0.6 * frail), episodes=50, engine="numpy")
    with pytest.raises(crl.NotIdentifiable, match="dose ← frail → reward"):
        crl.value_from_logs(episodes.to_frame(hidden=False), 1, graph=model)


def test_bounds_pickle_with_a_lambda_for_a_policy(shop):
    logs = crl.rollout(shop, crl.Binomial(5, 0.3), episodes=50, horizon=3, engine="numpy")
    found = crl.bounds(logs, lambda stock: int(stock < 3), graph=shop, horizon=3, strength=2)
    assert pickle.loads(pickle.dumps(found)).at(3).low == found.at(3).low


@pytest.mark.parametrize(("reads", "with_model"), [(["Frail"], True), (["frail"], False)])
def test_a_policy_that_read_something_unknown_is_refused(model, logs, reads, with_model):
    logs = logs[["episode", "step", "x", "dose", "reward", "next_x"]]
    logs.attrs["policy_reads"] = reads
    with pytest.raises(crl.NotIdentifiable, match=f"read `{reads[0]}`, which neither"):
        crl.value_from_logs(logs, 1, graph=model if with_model else None, actions="dose", horizon=3)


def test_a_mechanism_under_a_do_is_not_kept(model, logs):
    with pytest.raises(crl.QueryError, match="has a `do` on it"):
        crl.fit(logs, model.do(crl.Do({"frail": 1}, at=crl.ALWAYS)), keep=["frail"])
