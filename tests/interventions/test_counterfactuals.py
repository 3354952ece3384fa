"""Counterfactuals in finite models, against brute force over cells of noise."""

import os
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Discrete

import causal_rl as crl
from causal_rl.errors import ImpossibleEvidence, QueryError
from tests.brute_force import Forced
from tests.random_models import FOREVER, Trial, declared, random_law
from tests.twin_oracle import TwinOracle

SEEDS = int(os.environ.get("CAUSAL_RL_SEEDS", 0))
LOG = pd.DataFrame({"stock": [2, 1, 0, 0, 2], "season": [0, 0, 1, 1, 1], "order": [1, 2, 5, 5, None]})
restock = crl.envs.restock


def _remembering(trial, law):
    """A policy for `a` with a memory `m`, which the oracle holds as one more state variable."""
    rng, process = trial.rng, trial.process
    first, update = random_law(rng, [], range(2)), random_law(rng, ["m", "x"], range(2), also=["a"])
    trial.process = replace(
        process,
        state=process.state | {"m": range(2)},
        initial=process.initial | {"m": first},
        step=process.step | {"next_m": update},
    )
    return crl.Policy(declared(law), {"m": Discrete(2)}, {"m": declared(first)}, {"next_m": declared(update)})


def _question(seed):
    trial = Trial(seed)
    rng, model, policy = trial.rng, trial.model, trial.policy
    pairs = list(zip(*trial.interventions(), strict=True)) or list(zip(*trial.interventions(), strict=True))
    own = [pairs.pop()] if len(pairs) > 1 and rng.random() < 0.5 else []
    if own:
        model = model.do(own[0][1])
    law, role = random_law(rng, ["x", "sensor"], trial.process.action["a"], also=["m"]), rng.randrange(4)
    if role == 0:
        policy = policy | {"a": _remembering(trial, law)}
        trial.process.step["a"] = law
    elif role == 1 and all(item.name != "a" for item, _ in pairs + own):
        pairs.append((Forced("a", law, FOREVER), crl.Do({"a": _remembering(trial, law)}, crl.ALWAYS)))
    oracle = TwinOracle(trial.process, [item for item, _ in own], [item for item, _ in pairs])
    rows, last = oracle.sample(rng, rng.randint(1, 4))
    names = {"reward" if rng.random() < 0.3 else "a", *rng.sample(trial.names, rng.randint(1, len(trial.names)))}
    rows = [{name: x for name, x in row.items() if name in names and rng.random() < 0.85} for row in rows]
    rows[-1] |= {} if set(rows[-1]) & set(trial.process.step) else {"sensor": None}
    moved = {item.name for item, _ in own}
    last = {name: x for name, x in last.items() if name in names - moved and rng.random() < 0.6}
    if rows[-1].get("sensor", 0) is None:  # A last row with only state would not be a step.
        return _question(seed + 10_000)
    horizon = rng.choice([None, None, 1, 2, 3, 6])
    discount = rng.choice([1.0, 0.9]) if horizon else 0.4
    arguments = {"do": [do for _, do in pairs], "horizon": horizon, "discount": discount}
    frame = pd.DataFrame(rows + [last] * bool(last))
    expected = oracle.value(rows, last, horizon, discount)
    factual = TwinOracle(oracle.process, oracle.own).value(rows, last, len(rows), discount)
    return (model, policy, frame), arguments, rows, expected, factual


@pytest.mark.parametrize("seed", range(SEEDS or 25))
def test_random_models_match_brute_force(seed):
    question, arguments, rows, expected, factual = _question(seed)
    result = crl.counterfactual(*question, **arguments, method="exact")
    assert result.value.mean == pytest.approx(expected, abs=1e-7)
    assert result.factual_value.mean == pytest.approx(factual, abs=1e-7)

    draws = result.to_frame(1500)
    real, other = (draws[draws.world == world] for world in ("factual", "counterfactual"))
    assert len(real) == 1500 * len(rows)
    for step, row in enumerate(rows):
        for name in row.keys() - {"cause"}:
            assert np.allclose(real[real.step == step][name], row[name])
    returns = (other.reward * arguments["discount"] ** other.step).groupby(other.episode).sum()
    assert abs(returns.mean() - expected) <= 4.5 * returns.sem() + 10 / len(returns)


@pytest.mark.parametrize("seed", range(SEEDS // 3 or 5))
def test_particles_match_brute_force(seed):
    question, arguments, _, expected, _ = _question(seed)
    result = crl.counterfactual(*question, **arguments, method="simulate", episodes=20_000).value
    assert not result.exact
    assert abs(result.mean - expected) <= 4.5 * result.stderr + 1e-3


def test_the_shop(shop):
    before = LOG.copy()
    result = crl.counterfactual(shop, restock, LOG, do=crl.Do({"order": 5}, at=1), discount=1)
    assert result.value.mean == pytest.approx(25.602820, abs=1e-6)
    assert result.factual_value.mean == pytest.approx(25.7)
    assert "25.60282" in repr(result)
    assert [axes.get_ylabel() for axes in result.plot().axes] == ["stock", "season", "order", "reward"]
    pd.testing.assert_frame_equal(LOG, before)


def test_a_result_pickles(shop):
    result = crl.counterfactual(shop, restock, LOG, do=crl.Do({"order": lambda order: min(order + 1, 5)}, at=1))
    copy = pickle.loads(pickle.dumps(result))
    assert (copy.value, copy.factual_value) == (result.value, result.factual_value)
    pd.testing.assert_frame_equal(copy.trajectories, result.trajectories)


@pytest.mark.parametrize("noise", ["inverse_cdf", "gumbel_max"])
def test_forcing_what_happened_gives_the_log(shop, noise):
    log = crl.rollout(shop, restock, horizon=20, seed=4)
    frame = log.to_frame()
    do = [crl.Do({"order": order}, at=step) for step, order in enumerate(frame.order)]
    result = crl.counterfactual(shop, restock, frame[["stock", "season", "order", "reward"]], do=do, noise=noise)
    assert result.value.mean == pytest.approx(log.returns[0], abs=1e-9)
    draws = result.to_frame(5).query("world == 'counterfactual'")
    assert draws.stock.tolist() == frame.stock.tolist() * 5


@pytest.mark.parametrize("chances", [[10**-0.65] * 20, [0.9] * 9 + [1e-13] + [0.9] * 10])
def test_a_very_unlikely_log(counter, chances):
    """Each step was a hit. At half the chance, half of them would still have been."""
    hit = crl.Bernoulli(lambda x, a: chances[x] / (1 + a))
    model = counter(state={"x": Discrete(21)}, hit=hit, next_x=lambda x: min(x + 1, 19), reward=lambda hit: hit)
    result = crl.counterfactual(model, 0, {"reward": [1] * 20}, do=crl.Do({"a": 1}, crl.ALWAYS), discount=1)
    assert result.value.exact
    assert result.value.mean == pytest.approx(10, abs=1e-6)
    assert result.trajectories.query("world == 'factual'").hit.all()


def test_a_thousand_steps(shop):
    """With every draw logged, the answer is a replay."""
    log = crl.rollout(shop, restock, horizon=1000, seed=1).to_frame()
    stock, total = log.stock[0], 0.0
    for demand in log.regulars + 2 * log.rush:
        sold = min(shelf := min(stock + 3, 20), demand)
        stock = shelf - sold
        total += 4 * sold - 6 - 0.1 * stock
    result = crl.counterfactual(shop, restock, log, do=crl.Do({"order": 3}, crl.ALWAYS), discount=1)
    assert result.value.mean == pytest.approx(total, abs=1e-6)


@pytest.mark.parametrize("seed", range(SEEDS // 3 or 6))
def test_gumbel_max_matches_real_gumbels(counter, seed):
    rng = np.random.default_rng(seed)
    odds = rng.choice([0.0, 1, 1, 2, 5], (2, 5)) + np.eye(5)[rng.integers(5, size=2)]
    odds /= odds.sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore"):
        real, other = (np.log(odds)[:, None] + rng.gumbel(size=(200_000, 5))).argmax(axis=2)
    seen, prizes = real[0], rng.normal(size=5)
    draws = prizes[other[real == seen]]
    declaration = counter(next_x=crl.Categorical(lambda a: odds[a]), reward=lambda next_x: prizes[next_x])
    arrays = crl.from_arrays(np.tile(odds, (5, 1, 1)), np.tile(prizes, (5, 2, 1)), initial=np.eye(5)[0], discount=0.9)
    for model, state, action in ((declaration, "x", "a"), (arrays, "state", "action")):
        result = crl.counterfactual(model, 0, {state: [0, seen]}, do={action: 1}, noise="gumbel_max")
        assert abs(result.value.mean - draws.mean()) <= 4.5 * draws.std() / len(draws) ** 0.5 + 1e-9


@pytest.mark.parametrize("method", ["exact", "simulate"])
@pytest.mark.parametrize(
    ("name", "row", "value", "message"),
    [
        ("order", 1, 4, "`order` = 4 at step 1"),
        ("stock", 2, 9, "`stock` = 9 at step 2"),
        ("stock", 0, 9, "`stock` = 9 at step 0"),
        ("stock", 4, 19, "`stock` = 19 at step 4"),
        ("season", 3, 2, "`season` is 2 at step 3"),
        ("reward", 2, 0.123, "`reward` = 0.123 at step 2"),
    ],
)
def test_an_impossible_log_is_named(shop, method, name, row, value, message):
    log = LOG.assign(reward=np.nan)
    log.loc[row, name] = value
    with pytest.raises(ImpossibleEvidence, match=message) as caught:
        crl.counterfactual(shop, restock, log, do={"order": 0}, method=method, episodes=2000)
    assert "lambda" not in str(caught.value)


def test_a_count_past_the_cut_tail_says_so(counter):
    model = counter(n=crl.Poisson(3), reward=lambda n: n)
    with pytest.raises(ImpossibleEvidence, match=r"`reward` = 40 at step 1.*far tail"):
        crl.counterfactual(model, 0, {"reward": [3, 40]})
    assert crl.counterfactual(model, 0, {"n": [3, 40]}, do={"a": 1}).value.mean == pytest.approx(23)


def test_a_log_longer_than_the_models_horizon(counter):
    with pytest.raises(ImpossibleEvidence, match="horizon is 3"):
        crl.counterfactual(counter(horizon=3), 1, {"a": [1] * 5})
    assert (
        crl.counterfactual(counter(horizon=3), 1, {"a": [1] * 5}, do={"a": 2}, horizon=5, discount=1).value.mean == 14
    )


def test_a_log_that_goes_on_after_its_end(counter):
    model = counter(terminated=lambda next_x: next_x >= 2)
    with pytest.raises(ImpossibleEvidence, match="after step 1"):
        crl.counterfactual(model, 1, {"a": [1, 1, 1]})
    with pytest.raises(ImpossibleEvidence, match="`terminated` = 1 at step 0"):
        crl.counterfactual(model, 1, {"a": [1, 1], "terminated": [True, True]})


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (LOG.rename(columns={"stock": "stok"}), "Did you mean `stock`"),
        (LOG.assign(order="five"), "'five' in row 0"),
        (LOG.assign(episode=[0, 0, 1, 1, 1]), "2 episodes"),
        (LOG.assign(step=[0, 0, 1, 2, 3]), "at most once"),
        (LOG.iloc[:0], "empty"),
        (LOG.iloc[4:], "no step"),
        (pd.concat([LOG, LOG.stock], axis=1), "two columns"),
        ("log.csv", "DataFrame"),
        (None, "empty"),
        (LOG.to_numpy(), "not a variable"),
    ],
)
def test_a_malformed_log(shop, log, message):
    with pytest.raises(QueryError, match=message):
        crl.counterfactual(shop, restock, log)


def test_other_shapes_of_log(shop):
    shuffled = LOG.assign(step=range(5), episode="monday").iloc[::-1]
    indexed = shuffled.set_index(["episode", "step"])
    for log in (shuffled, indexed, LOG.astype("Int64"), LOG.to_dict("records"), LOG.set_index(np.arange(5) + 70)):
        result = crl.counterfactual(shop, restock, log, do=crl.Do({"order": 5}, at=1), discount=1)
        assert result.value.mean == pytest.approx(25.602820, abs=1e-6)


def test_rollouts_under_rare_evidence(counter):
    """Nine climbs in twelve steps, at 1 in 100 each, are equally likely to have been any nine."""
    model = counter(state={"x": Discrete(13)}, up=crl.Bernoulli(0.01), next_x=lambda x, up: min(x + up, 12))
    episodes = crl.rollout(model, 0, given=crl.Given({"x": 9}, at=12), horizon=13, episodes=2000)
    assert (episodes["x"][12::13] == 9).all()
    assert np.abs(episodes["up"].reshape(-1, 13)[:, :12].mean(axis=0) - 0.75).max() < 4.5 * (0.1875 / 2000) ** 0.5
    assert episodes.returns == pytest.approx(episodes["x"].reshape(-1, 13) @ 0.5 ** np.arange(13))


@pytest.mark.parametrize("limit", ["FEW_STATES", "FEW_MOVES", "MOST_KEPT"])
def test_carrying_only_the_states_held_changes_no_answer(monkeypatch, limit):
    def answers():
        grid = crl.envs.gridworld(3, slip=0.3, step_reward=-0.1)
        policy = crl.solve(grid)
        logs = [crl.rollout(grid, policy, seed=seed).to_frame()[["row", "terminated"]] for seed in range(3)]
        return [crl.counterfactual(grid, policy, log, do={"move": 0}).value.mean for log in logs]

    expected = answers()
    monkeypatch.setattr(f"causal_rl.engine.exact.reachable.{limit}", int(limit == "MOST_KEPT"))
    assert answers() == pytest.approx(expected, abs=1e-12)
