"""Prints a line of answers from this process, and then one from each of two workers started after it."""

import multiprocessing
import sys

import numpy as np

import causal_rl as crl


def answers(shop, policy):
    simulated = crl.value(shop, policy, method="simulate", engine="compiled", horizon=20, episodes=100_000, threads=2)
    grid = crl.envs.two_goals()
    explored = crl.explore(grid, steps=300)
    deep = crl.explore("CartPole-v1", steps=100)
    return simulated, crl.solve(shop), explored, deep.q([0.0, 0.0, 0.0, 0.0])


def show(simulated, solution, explored, deep):
    print(simulated.mean, solution.value.mean, solution.policy(stock=0, season=1), np.nansum(explored.q), deep.round(3))


if __name__ == "__main__":
    question = crl.envs.shop(), crl.Policy(lambda stock: max(4 - stock, 0))
    show(*answers(*question))
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        for result in pool.starmap_async(answers, [question] * 2).get(timeout=300):
            show(*result)
