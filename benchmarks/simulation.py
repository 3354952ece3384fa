"""The mean return of many episodes: our kernel against a JAX scan, a Pyro plate and gymnax."""

import json
import os
import subprocess
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pyro
import torch

import causal_rl as crl
from benchmarks import models
from benchmarks.timing import best_of, report, require_agreement

EPISODES, HORIZON = 2**18, 100
SHARED = ("where", "clip", "minimum", "asarray", "cos")
JAX = SimpleNamespace(integer=lambda x: x.astype(jnp.int32), **{name: getattr(jnp, name) for name in SHARED})
TORCH = SimpleNamespace(integer=torch.Tensor.int, **{name: getattr(torch, name) for name in SHARED})


def ours(case, threads=1, episodes=EPISODES):
    return lambda: crl.value(
        case.model, case.policy, method="simulate", episodes=episodes, horizon=HORIZON, threads=threads
    )


def jax_scan(case, batch, generator):
    def mean_return(key):
        def step(carry, inputs):
            state, reward = case.step(JAX, carry[0], jax.random.uniform(inputs[0], (case.draws, batch)))
            return (state, carry[1] + inputs[1] * reward), None

        keys = jax.random.split(key, HORIZON + 1)
        start = case.start(JAX, jax.random.uniform(keys[0], (case.draws, batch))), jnp.zeros(batch)
        return jax.lax.scan(step, start, (keys[1:], case.model.discount ** jnp.arange(HORIZON)))[0][1].mean()

    run = jax.jit(lambda key: jax.lax.map(mean_return, jax.random.split(key, EPISODES // batch)).mean())
    return lambda: float(run(jax.random.key(0, impl=generator)))


def pyro_plate(case, batch):
    noise = pyro.distributions.Uniform(0.0, 1.0).expand([case.draws, batch])

    def mean_return():
        with pyro.plate("episodes", batch, dim=-1), pyro.plate("draws", case.draws, dim=-2):
            state, total = case.start(TORCH, pyro.sample("start", noise)), 0.0
            for step in range(HORIZON):
                state, reward = case.step(TORCH, state, pyro.sample(f"noise_{step}", noise))
                total = total + case.model.discount**step * reward
        return float(total.mean())

    return torch.inference_mode()(lambda: sum(mean_return() for _ in range(EPISODES // batch)) / (EPISODES // batch))


def compare(case, peer, versions, target):
    """Against whichever of the peer's ``versions`` is fastest here."""
    times = best_of(*versions.values(), repeats=1)
    label = list(versions)[times.index(min(times))]
    answer = ours(case)()
    require_agreement(answer.mean, versions[label](), 6 * answer.stderr + 1e-4 * abs(answer.mean), case.name)
    mine, theirs = best_of(ours(case), versions[label])
    report(
        f"Simulate {case.name}", peer, mine, theirs, target, f"{EPISODES * HORIZON / mine / 1e6:,.0f}M steps/s; {label}"
    )


def against_jax(case, target):
    settings = [(batch, generator) for batch in (512, 4096, 32768) for generator in ("threefry2x32", "unsafe_rbg")]
    compare(
        case, "JAX scan", {f"{name}, batch {batch}": jax_scan(case, batch, name) for batch, name in settings}, target
    )


def against_gymnax(case):
    command = [
        os.environ.get("GYMNAX_PYTHON", ".venv-gymnax/bin/python"),
        "-m",
        "benchmarks.gymnax_car",
        str(EPISODES),
        str(HORIZON),
    ]
    mean, theirs, batch = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    require_agreement(ours(case)().mean, mean, 1e-2, "gymnax")
    report(f"Simulate {case.name}", "gymnax", best_of(ours(case))[0], theirs, 4, f"batch {batch}")


if __name__ == "__main__":
    pyro.enable_validation(False)
    for make in (models.shop, models.queue, models.machines, models.maze):
        case = make()
        against_jax(case, 3)
        compare(case, "Pyro plate", {f"batch {batch}": pyro_plate(case, batch) for batch in (16384, 65536)}, 10)
    against_gymnax(models.car())
    against_jax(models.car(), 2)
