"""Pyro's own inference on an exported program gives our answers."""

import math
import pickle

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import scipy.stats
import torch
from gymnasium.spaces import Box, Discrete
from pyro import poutine
from pyro.infer import MCMC, NUTS, Importance, Predictive, TraceEnum_ELBO, config_enumerate, infer_discrete

import causal_rl as crl
from causal_rl.bridges.pyro_laws import _SCIPY
from causal_rl.envs import restock
from tests.random_models import Trial

N = 4000


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def agrees(samples, expected):
    samples = samples.double().reshape(-1)
    return abs(samples.mean() - float(expected)) <= 4.5 * samples.std() / len(samples) ** 0.5 + 1e-9


def no_guide(*arguments, **options):
    """With every discrete draw summed out, the loss is then the negative log probability of what is observed."""


def chance(program, **evidence):
    seen = pyro.condition(program, {name: torch.tensor(value) for name, value in evidence.items()})
    return math.exp(-TraceEnum_ELBO(max_plate_nesting=0).loss(config_enumerate(seen), no_guide))


def real(value):
    return torch.tensor(value, dtype=torch.float64, requires_grad=True)


def drift(params=None, **entries):
    step = {"next_x": crl.Normal(lambda x, pull: x + pull, 1.0), "reward": lambda x: x} | entries
    return crl.CausalMDP(
        state={"x": Box(-np.inf, np.inf, ())},
        action={"a": Discrete(2)},
        initial={"x": 0.0},
        step=step,
        params={"pull": 0.5} | (params or {}),
    )


def test_sites_are_the_unrolled_nodes(shop):
    trace = poutine.trace(crl.to_pyro(shop, restock, 2)).get_trace()
    assert {name for name, site in trace.nodes.items() if site["type"] == "sample"} == {*shop.unroll(2), "return"}
    assert isinstance(trace.nodes["regulars_1"]["fn"], dist.Binomial)
    assert trace.nodes["return"]["value"].shape == () and not pyro.get_param_store().keys() & set(trace.nodes)


@pytest.mark.parametrize("seed", range(12))
def test_random_models_by_sampling_and_by_enumeration(seed):
    trial = Trial(seed)
    model, policy, (_, do) = trial.model, trial.policy, trial.interventions()
    program = crl.to_pyro(model, policy, 3, do)
    assert agrees(program(episodes=N), crl.value(model, policy, do=do, horizon=3))
    running = {"running_2": 1} if any(node.name == "running_2" for node in program.nodes) else {}
    if reached := chance(program, **running) if running else 1:
        expected = crl.distribution(model, policy, "x", at=2, do=do)
        assert chance(program, x_2=expected.values[0], **running) / reached == pytest.approx(expected.probabilities[0])


def test_a_program_can_be_sent_to_another_process(shop):
    program = crl.to_pyro(shop, restock, 2)
    program(episodes=N)
    assert agrees(pickle.loads(pickle.dumps(program))(episodes=N), crl.value(shop, restock, horizon=2))


def test_every_kind_of_policy(shop):
    network = torch.nn.Sequential(torch.nn.Linear(2, 6), torch.nn.Softmax(-1))
    repeat = crl.Policy(lambda last: min(last, 5), {"last": Discrete(7)}, {"last": 2}, {"next_last": lambda sold: sold})
    steer = crl.target(shop, {"stock": 4}).then(restock)
    for policy in [network, repeat, np.full((21, 2, 6), 1 / 6), crl.solve(shop, horizon=3), steer]:
        assert agrees(crl.to_pyro(shop, policy, 3)(episodes=N), crl.value(shop, policy, horizon=3))


def test_a_sparse_table_with_terminal_states():
    rng = np.random.default_rng(0)
    transitions = rng.random((5, 2, 5)) * (rng.random((5, 2, 5)) < 0.5) + np.eye(5)[:, None]
    model = crl.from_arrays(transitions / transitions.sum(-1, keepdims=True), rng.random((5, 2)), terminal=[4])
    assert agrees(crl.to_pyro(model, 1, 4)(episodes=N), crl.value(model, 1, horizon=4))


def test_conditioning_on_a_function_is_evidence_even_far_into_an_episode(shop):
    program = crl.to_pyro(shop, restock, 30)
    found = chance(program, sold_28=1, season_27=1) / chance(program, sold_28=1)
    expected = crl.distribution(shop, restock, "season", at=27, given=crl.Given({"sold": 1}, at=28))
    assert found == pytest.approx(expected[1])


def test_importance_sampling_weighs_the_evidence(shop):
    program = pyro.condition(crl.to_pyro(shop, restock, 1), {"sold_0": torch.tensor(3.0)})
    posterior = Importance(program, num_samples=150).run()
    kept = [trace for trace, weight in zip(posterior.exec_traces, posterior.log_weights, strict=True) if weight > -9]
    seasons = torch.stack([trace.nodes["season_0"]["value"] for trace in kept])
    p = crl.distribution(shop, restock, "season", given={"sold": 3})[1]
    assert all(trace.nodes["shelf_0"]["value"] >= 3 for trace in kept) and len(kept) < 75
    assert abs(seasons.mean() - p) < 4.5 * (p * (1 - p) / len(kept)) ** 0.5


def test_hidden_draws_can_be_sampled_from_their_posterior(shop):
    program = pyro.condition(config_enumerate(crl.to_pyro(shop, restock, 3)), {"sold_2": torch.tensor(1)})
    trace = poutine.trace(infer_discrete(program, first_available_dim=-2)).get_trace(episodes=500)
    expected = crl.value(shop, restock, given=crl.Given({"sold": 1}, at=2), horizon=3)
    assert agrees(trace.nodes["return"]["value"], expected)


def test_predictive_runs_a_batch_of_params_at_once(shop):
    program = crl.to_pyro(shop, restock, 2)
    model = lambda: program({"price": pyro.sample("price", dist.Uniform(4.0, 8.0))}, episodes=2)
    samples = Predictive(model, num_samples=N, parallel=True)()
    assert samples["stock_1"].shape == (N, 2)
    assert agrees(samples["return"][:, 0], crl.value(shop.with_params(price=6), restock, horizon=2))


def test_the_likelihood_of_ragged_logs_with_gaps_is_that_of_our_filter(counter):
    model = counter(
        params={"p": 0.3},
        gain=crl.Binomial(2, lambda p: p),
        next_x=lambda x, gain: min(x + gain, 9),
        sensor=crl.Poisson(lambda x: x + 0.5),
        terminated=crl.Bernoulli(0.25),
    )
    logs = crl.rollout(model, 0, episodes=5, horizon=4).to_frame()[["episode", "step", "sensor", "x", "terminated"]]
    logs["x"] = logs["x"].where(logs.index % 3 == 1)

    def filtered(p):
        total = 0.0
        for _, episode in logs.groupby("episode"):
            belief, xs = np.eye(10)[0], np.arange(10)
            for row in episode.itertuples():
                belief = belief * scipy.stats.poisson.pmf(row.sensor, xs + 0.5) * ((xs == row.x) | np.isnan(row.x))
                belief = np.convolve(belief, scipy.stats.binom.pmf(range(3), 2, p))[:10]
                belief *= 0.25 if row.terminated else 0.75
            total += math.log(belief.sum())
        return total

    p = real(0.4)
    summed = config_enumerate(crl.to_pyro(model, 0, 4))
    found = -TraceEnum_ELBO(max_plate_nesting=1).differentiable_loss(summed, no_guide, {"p": p}, logs=logs)
    assert logs.groupby("episode").size().nunique() > 1 and found.item() == pytest.approx(filtered(0.4))
    assert torch.autograd.grad(found, p)[0] == pytest.approx((filtered(0.40001) - filtered(0.39999)) / 2e-5, 1e-5)


def test_nuts_finds_the_conjugate_posterior():
    model = drift()
    logs = crl.rollout(model, 0, episodes=12, horizon=1).to_frame()
    program = crl.to_pyro(model, 0, 1)
    kernel = NUTS(lambda: program({"pull": pyro.sample("pull", dist.Normal(0.0, 1.0))}, logs=logs))
    mcmc = MCMC(kernel, num_samples=80, warmup_steps=30, disable_progbar=True)
    mcmc.run()
    effective = mcmc.diagnostics()["pull"]["n_eff"]
    assert abs(mcmc.get_samples()["pull"].mean() - logs["next_x"].sum() / 13) < 4.5 / (13 * effective) ** 0.5


def test_a_logged_state_fixes_the_draw_that_it_copies():
    logs = pd.DataFrame({"episode": [0, 0, 0, 1, 1], "x": [0, 1.5, 1.0, 0, -1.0]})
    trace = poutine.trace(crl.to_pyro(drift(), 0, 3)).get_trace({"pull": real(0.5)}, logs=logs)
    trace.compute_log_prob()
    found = sum(trace.nodes[name]["log_prob_sum"] for name in trace.observation_nodes)
    assert found.item() == pytest.approx(scipy.stats.norm.logpdf([1.5, -0.5, -1.0], 0.5).sum())


@pytest.mark.parametrize(
    "reward",
    [
        lambda k, pull: math.log(k * pull) if k > 0 else pull**3,
        lambda k, pull: math.sqrt(pull - k) if pull > k else pull / k,
        lambda k, pull: [pull, 2 * pull, math.exp(pull)][k] % 1.1 + math.floor(pull),
        lambda k, pull, table: table[k, 1] * pull + table.sum() + np.tanh(table[0]) @ table[1],
    ],
)
def test_gradients_match_differences_whichever_branch_is_taken(reward):
    table = np.arange(6.0).reshape(3, 2) / 7
    program = crl.to_pyro(drift({"table": table}, k=crl.Binomial(2, 0.5), reward=reward), 0, 1)
    fixed = pyro.condition(program, {"k_0": torch.arange(3)})
    assert torch.autograd.gradcheck(lambda p, t: fixed({"pull": p, "table": t}, 3), (real(0.7), real(table)))


@pytest.mark.parametrize("name", _SCIPY)
def test_scipy_laws_keep_their_density_and_support(name):
    family = getattr(scipy.stats, name)
    law = family(*[2.5, 1.5][: family.numargs], 1, scale=2)
    site = poutine.trace(crl.to_pyro(drift(gust=law), 0, 1)).get_trace(episodes=5).nodes["gust_0"]
    assert site["fn"].log_prob(site["value"]).numpy() == pytest.approx(law.logpdf(site["value"]))
    assert site["fn"].support.check(torch.tensor(0.0)).all() == (law.pdf(0) > 0)


def test_what_pyro_cannot_express_is_refused_by_name(shop, counter):
    with pytest.raises(crl.ModelError, match=r"`gust` is rice\(1\), which has no equal"):
        crl.to_pyro(drift(gust=scipy.stats.rice(1)), 0, 1)
    opaque = crl.to_pyro(drift(reward=crl.Mechanism(lambda pull: np.sin(pull), batched=True)), 0, 1)
    assert opaque({"pull": torch.tensor(1.0)}).item() == pytest.approx(math.sin(1))
    with pytest.raises(crl.ModelError, match="No gradient can pass from `pull` through `reward`"):
        opaque({"pull": real(1.0)})
    with pytest.raises(crl.ModelError, match="Did you mean `pull`"):
        opaque({"pul": 1.0})
    with pytest.raises(crl.MechanismError, match=r"`next_x` left its range 0\.\.9 at step 4: it was 10, from x=8"):
        crl.to_pyro(counter(next_x=lambda x, a: x + a), 2, 5)()
    with pytest.raises(crl.QueryError, match="`return` cannot be conditioned on under enumeration"):
        chance(crl.to_pyro(shop, restock, 2), **{"return": 0.0})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda logs: logs.rename(columns={"sold": "solt"}), "Did you mean `sold`"),
        (lambda logs: logs.assign(stock=30), "`stock` is 30 at step 0 of episode 0"),
        (lambda logs: logs.assign(sold=logs["sold"] + logs["step"]), "`sold` cannot be . at step 1 of episode 0"),
        (lambda logs: logs.assign(step=logs["step"] + 1), "reaches step 2"),
        (lambda logs: logs.drop(columns="episode"), "two rows for one step"),
        (lambda logs: logs.assign(terminated=True), "goes on after `terminated` at step 0"),
    ],
)
def test_bad_logs_are_refused(shop, change, message):
    logs = crl.rollout(shop, restock, episodes=3, horizon=2).to_frame()
    with pytest.raises(crl.QueryError, match=message):
        crl.to_pyro(shop, restock, 2)(logs=change(logs))


def test_a_logged_function_of_an_inferred_real_is_refused(shop):
    logs = crl.rollout(shop, restock, episodes=3, horizon=2).to_frame()
    with pytest.raises(crl.QueryError, match=r"`reward` is logged at step 0, .* no density"):
        crl.to_pyro(shop, restock, 2)({"price": real(4.0)}, logs=logs)
