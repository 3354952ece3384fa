"""The population against a sum over every case, with the likelihood written again in SciPy."""

import itertools

import numpy as np
from scipy import stats

from causal_rl.imitation import posterior

MASKS = np.array(list(itertools.product([False, True], repeat=3)))


def lookup(table):
    return lambda masks: table[masks @ [4, 2, 1]]


def return_likelihood(departures, returns, weights):
    ceiling, floor, tolerance, noise = posterior.CURVES.double().numpy().T[..., None]
    ceiling, floor, noise = 1.1 - 0.7 * ceiling**2, 0.4 * floor**2 - 0.05, 0.08 * 4**noise
    worth = 1 / (1 + ((departures - departures.min()) / (0.02 * 25**tolerance)) ** 2)
    scaled, gap = (returns - returns.min()) / np.ptp(returns), (ceiling - floor) * worth
    usual = stats.norm.pdf(scaled, floor + gap, noise * (0.6 + 0.6 * worth))
    mishap = stats.norm.pdf(scaled, floor + gap / 3, noise + 0.15)
    return ((0.75 * usual + 0.25 * mishap + 0.02) ** weights).prod(axis=1).mean()


def test_the_population_agrees_with_enumeration():
    random = np.random.default_rng(0)
    prior = random.dirichlet(np.ones(4), 3).reshape(3, 2, 2)
    shortfall, answers, departures = 0.4 * random.random(8), random.normal(size=8), 0.3 * random.random((8, 6))
    returns, weights = -departures[5] + random.normal(0, 0.02, 6), np.array([1, 1, 1, 1, 0.7, 0.7])
    joint = np.array(
        [
            [
                prior[range(3), 1 * causes, 1 * best].prod() * return_likelihood(row, returns, weights)
                for best, row in zip(MASKS, departures, strict=True)
            ]
            for causes in MASKS
        ]
    )
    chances = joint.sum(axis=1) * np.exp(answers - posterior.SHORTFALL_COST * shortfall**2)
    exact = chances @ MASKS / chances.sum()
    assert np.abs(exact - prior[:, 1].sum(axis=1)).max() > 0.2

    evidence = posterior.Evidence(prior, lookup(shortfall), lookup(answers), lookup(departures), returns, weights)
    estimates = [posterior.Population(prior, random).update(evidence) for _ in range(20)]
    assert np.all(np.abs(np.mean(estimates, axis=0) - exact) < 4 * stats.sem(estimates) + 0.003)
