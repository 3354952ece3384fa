"""Small jobs, where overhead is everything: a warm exact query, a sweep, a cold start and one environment step."""

import itertools
import subprocess
import sys

import gymnasium
import numpy as np
import pyagrum as gum
from numba.core import event
from scipy import stats

import causal_rl as crl
from benchmarks.timing import best_of, report, require_agreement, seconds

SHOP, STEPS = crl.envs.shop(), 20


def shop_tables():
    """The shop under `restock`, with its noise summed out by hand: next stock, mean reward and the start."""
    moves, rewards = np.zeros((2, 21, 21)), np.zeros((2, 21))
    for season, stock, regulars, rush in itertools.product(range(2), range(21), range(5), range(2)):
        chance = stats.binom.pmf(regulars, 4, (0.25, 0.7)[season]) * (0.7, 0.3)[rush]
        order = crl.envs.restock(stock, season)
        shelf = min(stock + order, 20)
        sold = min(shelf, regulars + 2 * rush)
        moves[season, stock, shelf - sold] += chance
        rewards[season, stock] += chance * (4 * sold - 2 * order - 0.1 * (shelf - sold))
    return moves, rewards


def agrum_query():
    """A network with only the state in each slice, its junction tree built once. The intervened stock is a root."""
    moves, rewards = shop_tables()
    network = gum.BayesNet()
    for step in range(STEPS):
        stock, season = f"stock{step}", f"season{step}"
        network.add(stock, 21), network.add(season, 2)
        if step:
            network.addArc(f"stock{step - 1}", stock), network.addArc(f"season{step - 1}", stock)
            network.addArc(f"season{step - 1}", season)
        network.cpt(stock)[:] = moves if step else np.full(21, 1 / 21)
        network.cpt(season)[:] = np.array([[0.9, 0.1], [0.1, 0.9]] if step else [0.5, 0.5])
    inference = gum.LazyPropagation(network)
    inference.setNumberOfThreads(1)
    pairs = [{f"stock{step}", f"season{step}"} for step in range(STEPS)]
    for pair in pairs:
        inference.addJointTarget(pair)
    inference.addEvidence("stock0", 1)

    def query(stock):
        inference.chgEvidence("stock0", stock)
        joints = (inference.jointPosterior(pair).toarray() for pair in pairs)
        return sum(np.vdot(joint if joint.shape == rewards.shape else joint.T, rewards) for joint in joints)

    return query


def exact_queries():
    def ours(stock):
        return crl.value(SHOP, crl.envs.restock, do={"stock": stock}, horizon=STEPS, discount=1).mean

    theirs = agrum_query()
    require_agreement(ours(0), theirs(0), 1e-9, "pyAgrum")
    times = best_of(*(lambda query=query: [query(stock) for stock in range(21)] for query in (ours, theirs)), repeats=9)
    report(
        "Exact 20-step query on the shop, warm",
        "pyAgrum",
        times[0] / 21,
        times[1] / 21,
        5,
        "each with another `do` value",
    )


def sweeps():
    car, settings = crl.envs.mountain_car(), {"method": "simulate", "engine": "compiled", "horizon": 100}
    questions = {
        "`do` values": lambda i: crl.value(car, crl.envs.swing, do={"velocity": i / 2000}, **settings),
        "params": lambda i: crl.value(SHOP.with_params(price=3 + i / 50), crl.envs.restock, **settings),
    }
    for name, ask in questions.items():
        first = seconds(lambda ask=ask: ask(0))
        with event.install_recorder("numba:compile") as compiles:
            rest = seconds(lambda ask=ask: [ask(i) for i in range(1, 100)])
        if compiles.buffer:
            raise SystemExit(f"the sweep over {name} compiled again")
        report(
            f"Each later query in a sweep over 100 {name}",
            "the first",
            rest / 99,
            first,
            None,
            "only the first compiles",
        )


def cold_start():
    scripts = "import causal_rl as crl; crl.value(crl.envs.shop(), crl.envs.restock, do={'stock': 0})", "import dowhy"
    times = best_of(
        *(lambda script=script: subprocess.run([sys.executable, "-c", script], check=True) for script in scripts),
        repeats=3,
    )
    report("From `python` to the shop's first answer", "`import dowhy`", *times, 1)


def environment_steps():
    def walk(env):
        for episode in range(50):
            env.reset(seed=episode)
            for step in range(200):
                env.step(step % 3)

    pair = crl.to_gymnasium(crl.envs.mountain_car()), gymnasium.make("MountainCar-v0").unwrapped
    times = best_of(*(lambda env=env: walk(env) for env in pair), repeats=9)
    report(
        "One step of MountainCar as an environment",
        "Gymnasium",
        times[0] / 1e4,
        times[1] / 1e4,
        1,
        "theirs without wrappers",
    )


if __name__ == "__main__":
    exact_queries(), sweeps(), cold_start(), environment_steps()
