"""What makes a kernel compile again, what its source may hold, and how accurate its polynomials are."""

import math
from collections import OrderedDict

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import causal_rl as crl
from causal_rl.engine.simulation import lanes, runner
from causal_rl.engine.tracing import Graph, trace
from causal_rl.engine.tracing.expressions import Formula, ancestry


@pytest.fixture
def sources(monkeypatch):
    """The source of each kernel that is compiled, starting from none."""
    texts, compile_kernel = [], lanes.compile_kernel
    monkeypatch.setattr(runner, "_kernels", OrderedDict())
    monkeypatch.setattr(
        lanes, "compile_kernel", lambda text, example: texts.append(text) or compile_kernel(text, example)
    )
    return texts


STORE = crl.CausalMDP(
    state={"stock": Discrete(120)},
    action={"order": Discrete(120)},
    initial={"stock": 5},
    step={
        "demand": crl.Poisson(lambda rate: rate),
        "sold": lambda stock, demand: min(stock, demand),
        "next_stock": lambda stock, sold, order, room: min(stock - sold + order, room),
        "reward": lambda sold, order, price: price * sold - order,
    },
    params={"rate": 2.0, "price": 3.0, "room": 119},
)
SWEEPS = {
    "do values": lambda k: (STORE, 2, crl.Do({"order": k}, at=1)),
    "do timings": lambda k: (STORE, 2, crl.Do({"order": 9}, at=k)),
    "params": lambda k: (STORE.with_params(rate=0.5 + k, price=k / 4, room=10 + k), 2, None),
    "tables": lambda k: (STORE, np.random.default_rng(k).integers(0, k + 1, 120), None),
}


@pytest.mark.parametrize("sweep", SWEEPS)
def test_a_sweep_compiles_once(sweep, sources):
    def mean(k, engine):
        model, policy, do = SWEEPS[sweep](k)
        return crl.value(model, policy, do=do, horizon=102, method="simulate", episodes=8, engine=engine).mean

    mean(50, "compiled")
    first = len(sources)
    means = [mean(k, "compiled") for k in range(100)]
    assert 1 <= first == len(sources) <= 3
    assert means[::33] == [mean(k, "numpy") for k in range(0, 100, 33)]
    assert len(set(means)) > 10


def test_no_name_reaches_a_kernels_source(sources):
    state, helper = "it's a {zebra}", 'zebra"\n# lanes'
    model = crl.CausalMDP(
        state={state: Discrete(4)},
        action={"lanes": Discrete(2)},
        initial={state: 1},
        step={
            helper: crl.Bernoulli(1.0),
            f"next_{state}": crl.Mechanism(lambda zebra, coin: (zebra + coin) % 4, [state, helper]),
            "reward": crl.Mechanism(lambda zebra, action: zebra + action, [state, "lanes"]),
        },
    )
    assert crl.value(model, 1, horizon=4, method="simulate", episodes=2, engine="compiled").mean == 10
    assert sources
    assert not any("zebra" in text for text in sources)


RNG = np.random.default_rng(0)
ANGLES = np.concatenate([RNG.uniform(-7, 7, 20_000), RNG.uniform(-9e5, 9e5, 20_000), np.arange(5000) * math.pi / 2])


@pytest.mark.parametrize(
    ("function", "points", "beyond"),
    [
        (math.sin, ANGLES, 1e7),
        (math.cos, ANGLES, -1e7),
        (math.exp, np.concatenate([RNG.uniform(-699, 699, 20_000), RNG.normal(0, 1, 20_000)]), 710.0),
        (math.log, np.concatenate([np.exp(RNG.uniform(-690, 700, 20_000)), RNG.uniform(0.5, 2, 20_000), [1.0]]), 0.0),
    ],
    ids=["sin", "cos", "exp", "log"],
)
def test_fast_functions_are_within_two_units_in_the_last_place_or_flagged(function, points, beyond):
    graph = Graph(fast=True)
    x = graph.leaf("input", float, "x", diffuse=True)
    traced = trace(graph, lambda x: function(x), [x])
    assert function.__name__ not in {node.op for node in ancestry(traced.values)}
    formula = Formula([*traced.values, traced.fault])
    values, flags = formula({x: points})
    expected = np.array(list(map(function, points)))
    assert not flags.any()
    assert np.max(np.abs(values - expected) / np.spacing(np.abs(expected))) <= 2
    assert formula({x: np.array([beyond, math.nan, math.inf])})[1].all()
