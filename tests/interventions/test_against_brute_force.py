"""Every question, on every engine, against the oracle. Set CAUSAL_RL_SEEDS=first:last for a longer hunt."""

import itertools
import math
import os

import numpy as np
import pytest

import causal_rl as crl
from tests.brute_force import Oracle
from tests.random_models import Trial

SEEDS = range(*map(int, os.environ.get("CAUSAL_RL_SEEDS", "0:12").split(":")))
SIMULATED = {"method": "simulate", "episodes": 3000}


def assert_close(simulated, truth):
    assert abs(simulated.mean - truth) <= 5 * simulated.stderr + 1e-7


@pytest.mark.parametrize("seed", SEEDS)
def test_value(seed):
    trial = Trial(seed)
    for round in range(2):  # The second question meets whatever the first left in the model's caches.
        objective, (forced, do) = trial.objective(), trial.interventions()
        seen, given = trial.evidence(forced)
        truth, question = Oracle(trial.process, forced, seen).value(**objective), {"do": do, "given": given} | objective
        exact = crl.value(trial.model, trial.policy, method="exact", **question)
        assert abs(exact.mean - truth) <= exact.error_bound + 1e-11 < 1e-7
        simulated = crl.value(trial.model, trial.policy, engine="numpy", **question, **SIMULATED)
        assert_close(simulated, truth)
        if round == 0:
            assert crl.value(trial.model, trial.policy, engine="python", **question, **SIMULATED) == simulated


@pytest.mark.parametrize("seed", SEEDS)
def test_effect(seed):
    trial = Trial(1000 + seed)
    objective, (forced, do), (others, versus) = trial.objective(), trial.interventions(), trial.interventions()
    seen, given = trial.evidence(forced)
    if Oracle(trial.process, others, seen).chance() < 0.05:
        seen, given = [], []
    first, second = (Oracle(trial.process, side, seen).value(**objective) for side in (forced, others))
    question = {"do": do, "versus": versus, "given": given} | objective
    assert crl.effect(trial.model, trial.policy, **question).mean == pytest.approx(first - second, abs=1e-8)
    assert_close(crl.effect(trial.model, trial.policy, engine="numpy", **question, **SIMULATED), first - second)


@pytest.mark.parametrize("seed", SEEDS)
def test_distribution(seed):
    trial = Trial(2000 + seed)
    forced, do = trial.interventions()
    seen, given = trial.evidence(forced)
    oracle = Oracle(trial.process, forced, seen)
    for name, at in [trial.moment() for _ in range(3)]:

        def ask(name=name, at=at, **how):
            return crl.distribution(trial.model, trial.policy, name, at=at, do=do, given=given, **how)

        if not (chance := oracle.chance((name, at))):
            for method in ("exact", "simulate"):
                with pytest.raises(crl.ImpossibleEvidence):
                    ask(method=method)
            continue
        truth, exact = oracle.law(name, at), ask(method="exact")
        assert [exact[value] for value in truth] == pytest.approx(list(truth.values()), abs=1e-9)
        if chance > 0.05:
            simulated = ask(engine="numpy", **SIMULATED)
            assert set(simulated.values.round(9)) <= set(truth)
            for value, p in truth.items():
                if 0.05 < p < 0.95:
                    assert_close(simulated.probability(value), p)


@pytest.mark.parametrize("seed", SEEDS)
def test_solve(seed):
    trial = Trial(3000 + seed)
    objective, (forced, do) = trial.objective(), trial.interventions()
    best, q = Oracle(trial.process, forced).optimum(objective["horizon"] or 48, objective["discount"])
    for over in ("reachable", "domain"):
        solution = crl.solve(trial.model, do=do, over=over, full_state=True, **objective)
        assert solution.value.mean == pytest.approx(best, abs=1e-7)
        assert crl.value(trial.model, solution, do=do, **objective).mean == pytest.approx(best, abs=1e-7)
    frame = solution.to_frame(q=True)
    frame = frame[frame.pop("step") == 0] if "step" in frame else frame
    found = {row[:-1]: row[-1] for row in frame.itertuples(index=False)}
    assert found == pytest.approx({sum(key, ()): value for key, value in q.items()}, abs=1e-7)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_undiscounted_episodes_that_end_by_chance(seed):
    for trial in map(Trial, itertools.count(10**6 + 100 * seed)):
        forced, do = trial.interventions()
        if trial.process.step["terminated"].kind == "bernoulli" and all(item.name != "terminated" for item in forced):
            break
    seen, given = trial.evidence(forced)
    truth, best = Oracle(trial.process, forced, seen).value(None, 1), Oracle(trial.process, forced).optimum(450, 1)[0]
    assert crl.value(trial.model, trial.policy, do=do, given=given).mean == pytest.approx(truth, abs=1e-7)
    assert_close(crl.value(trial.model, trial.policy, do=do, given=given, engine="numpy", **SIMULATED), truth)
    assert crl.solve(trial.model, do=do, full_state=True).value.mean == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_rollout(seed):
    trial = Trial(4000 + seed)
    forced, do = trial.interventions()
    seen, given = trial.evidence(forced)
    oracle, question = Oracle(trial.process, forced, seen), {"do": do, "given": given, "horizon": 5, "discount": 0.9}
    episodes = crl.rollout(trial.model, trial.policy, episodes=500, engine="numpy", **question)
    frame = episodes.to_frame()
    assert frame.equals(crl.rollout(trial.model, trial.policy, episodes=500, engine="python", **question).to_frame())
    # Resampling from eight times as many, of which a twentieth agree, can raise the variance 3.5 times.
    stderr = episodes.returns.std() * math.sqrt((3.5 if seen else 1) / 500)
    assert abs(episodes.returns.mean() - oracle.value(5, 0.9)) <= 5 * stderr + 1e-9
    assert np.allclose((frame.reward * 0.9**frame.step).groupby(frame.episode).sum(), episodes.returns)
    assert (frame.groupby("episode").terminated.last() | (episodes.lengths == 5)).all()
    for item in seen:
        assert frame[frame.step == item.step][item.name].isin(item.allowed).sum() == 500
    before = None
    for row in frame.head(60).to_dict("records"):  # Every recorded step is one that the oracle thinks possible.
        arrivals = oracle.arrivals(before and oracle.state_of(before, "next_"), row["step"])
        for cases in (arrivals, oracle.moves(oracle.state_of(row), row["step"])):
            assert any(case.items() <= row.items() for case, _ in cases)
        before = row


@pytest.mark.parametrize("seed", SEEDS[::6])
def test_compiled_kernels_agree_with_plain_python(seed):
    trial = Trial(5000 + seed)
    forced, do = (items[:1] for items in trial.interventions())
    question = {"do": do, "horizon": 6, "discount": 0.9, **SIMULATED}
    compiled = crl.value(trial.model, trial.policy, engine="compiled", **question)
    assert compiled == crl.value(trial.model, trial.policy, engine="python", **question)
    assert_close(compiled, Oracle(trial.process, forced).value(6, 0.9))
