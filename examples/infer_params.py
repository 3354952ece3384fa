"""Infer a shop's demand from its till. Demand itself is never logged, and sales understate it when stock runs out."""

import pyro
import pyro.distributions as dist
import torch
from gymnasium.spaces import Discrete
from pyro.infer import SVI, TraceEnum_ELBO, config_enumerate
from pyro.infer.autoguide import AutoMultivariateNormal

import causal_rl as crl

shop = crl.CausalMDP(
    state={"stock": Discrete(9)},
    action={"order": Discrete(4)},
    initial={"stock": 2},
    step={
        "weekend": crl.Bernoulli(2 / 7),
        "demand": crl.Poisson(lambda weekend, rate, boost: rate * boost if weekend else rate),
        "sold": lambda stock, order, demand: min(stock + order, demand),
        "next_stock": lambda stock, order, sold: min(stock + order - sold, 8),
        "reward": lambda sold, order: 4 * sold - 2 * order,
    },
    params={"rate": 2.0, "boost": 1.8},
    horizon=3,
)
policy = crl.Binomial(3, lambda stock: 0.8 if stock < 2 else 0.3)
logs = crl.rollout(shop, policy, episodes=400, seed=1).to_frame().drop(columns="demand")

program = crl.to_pyro(shop, policy)


@config_enumerate  # Sums out the demand.
def model() -> None:
    program({name: pyro.sample(name, dist.LogNormal(0.0, 1.0)) for name in shop.params}, logs=logs)


with pyro.get_param_store().scope(), torch.random.fork_rng():
    torch.manual_seed(0)
    guide = AutoMultivariateNormal(pyro.poutine.block(model, expose=list(shop.params)), init_scale=0.05)
    optimizer = pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.975, "betas": (0.7, 0.9)})
    svi = SVI(model, guide, optimizer, TraceEnum_ELBO(max_plate_nesting=1))
    for _ in range(100):
        svi.step()
    posterior = guide.quantiles([0.025, 0.5, 0.975])

print(f"Weekday sales average {logs.query('weekend == 0')['sold'].mean():.2f}.")
for name, (low, median, high) in posterior.items():
    print(f"{name}: {median:.2f}, 95% within {low:.2f} to {high:.2f}. The truth is {shop.params[name]}.")

fitted = shop.with_params({name: quantiles[1].item() for name, quantiles in posterior.items()})
print(
    f"Planning on the estimates earns {crl.value(shop, crl.solve(fitted)):.2f}, up from {crl.value(shop, policy):.2f}."
)
