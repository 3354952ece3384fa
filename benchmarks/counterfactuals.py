"""The shop's exact counterfactual against a twin network built by hand in pyAgrum, and its cost by the log's length."""

import itertools

import numpy as np
import pandas as pd
import pyagrum as gum
from scipy import stats

import causal_rl as crl
from benchmarks.timing import best_of, report, require_agreement

SHOP, FORCED_AT, FORCED = crl.envs.shop(), 1, 5
LOG = pd.DataFrame({"stock": [2, 1, 0, 0, 2], "season": [0, 0, 1, 1, 1], "order": [1, 2, 5, 5, None]})


def ours(log):
    do = crl.Do({"order": FORCED}, at=FORCED_AT)
    return crl.counterfactual(SHOP, crl.envs.restock, log, do=do, discount=1).value.mean


def shop_tables(forced):
    """The next stock and the reward, by season, demand and stock. Demand is all that the two worlds share."""
    moves, rewards = np.zeros((2, 7, 21, 21)), np.zeros((2, 7, 21))
    for season, demand, stock in itertools.product(range(2), range(7), range(21)):
        order = FORCED if forced else crl.envs.restock(stock, season)
        shelf = min(stock + order, 20)
        left = max(shelf - demand, 0)
        moves[season, demand, stock, left] = 1
        rewards[season, demand, stock] = 4 * (shelf - left) - 2 * order - 0.1 * left
    return moves, rewards


def twin_network(steps):
    """Built once, with the orders folded into the tables. A query changes the evidence and reads each step's joint."""
    network, rewards = gum.BayesNet(), [shop_tables(step == FORCED_AT)[1] for step in range(steps)]
    demands = [np.convolve(stats.binom.pmf(range(5), 4, p), [0.7, 0, 0.3]) for p in (0.25, 0.7)]

    def add(name, size, parents, table):
        network.add(name, size)
        for parent in reversed(parents):
            network.addArc(parent, name)
        network.cpt(name)[:] = np.array(table)

    def twin(step):
        return f"twin{step}" if step > FORCED_AT else f"stock{step}"

    add("season0", 2, [], [0.5, 0.5])
    add("stock0", 21, ["season0"], [stats.binom.pmf(range(21), 6, p) for p in (0.2, 0.6)])
    for step in range(steps):
        shared = [f"season{step}", f"demand{step}"]
        add(shared[1], 7, shared[:1], demands)
        add(f"season{step + 1}", 2, shared[:1], [[0.9, 0.1], [0.1, 0.9]])
        add(f"stock{step + 1}", 21, [*shared, f"stock{step}"], shop_tables(False)[0])
        if FORCED_AT <= step < steps - 1:
            add(twin(step + 1), 21, [*shared, twin(step)], shop_tables(step == FORCED_AT)[0])
    inference = gum.LazyPropagation(network)
    inference.setNumberOfThreads(1)
    families = [[f"season{step}", f"demand{step}", twin(step)] for step in range(steps)]
    for family in families:
        inference.addJointTarget(set(family))

    def query(log):
        inference.setEvidence(
            {f"{name}{step}": value for name in ("stock", "season") for step, value in enumerate(log[name])}
        )
        joints = (inference.jointPosterior(set(family)).reorganize(family[::-1]).toarray() for family in families)
        return sum(np.vdot(joint, reward) for joint, reward in zip(joints, rewards, strict=True))

    return query


def logged(steps, seed):
    frame = (
        crl.rollout(SHOP, crl.envs.restock, horizon=steps + 1, seed=seed).to_frame()[list(LOG)].astype({"order": float})
    )
    frame.loc[steps, "order"] = None
    return frame


if __name__ == "__main__":
    theirs = twin_network(4)
    require_agreement(ours(LOG), theirs(LOG), 1e-9, "the twin network")
    times = best_of(lambda: ours(LOG), lambda: theirs(LOG), repeats=200)
    report("The shop's exact counterfactual, warm", "pyAgrum twin network", *times, 5, "theirs built beforehand")
    times = best_of(lambda: ours(LOG), lambda: twin_network(4)(LOG), repeats=20)
    report("The same", "pyAgrum twin network", *times, 5, "theirs built for the question")
    logs = {steps: logged(steps, steps) for steps in (10, 100, 1000)}
    times = best_of(*(lambda log=log: ours(log) for log in logs.values()))
    for steps, time in list(zip(logs, times, strict=True))[1:]:
        report(f"A log of {steps:,} steps, per step", "10 steps", time / steps, times[0] / 10, 0.9, "linear or better")
