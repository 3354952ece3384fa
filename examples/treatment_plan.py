"""Compares two-stage treatment plans on simulated records, in which doctors favoured the drug for severe cases."""

import numpy as np
import pandas as pd

import causal_rl as crl

GRAPH = """
severe -> first, responded, second, score
first -> responded, second, score
responded -> second, score
second -> score
frailty -> responded, score
"""


def records(patients, seed, first=None, second=None):
    """What the clinic logs, which leaves out frailty. Given a plan's two stages, it simulates them instead."""
    rng = np.random.default_rng(seed)

    def coin(chance):
        return (rng.random(patients) < chance).astype(int)

    severe, frailty = coin(0.4), coin(0.3)
    first = np.where(coin(0.25 + 0.5 * severe), "drug", "therapy") if first is None else np.full(patients, first)
    responded = coin(0.55 + 0.2 * (first == "drug") - 0.2 * severe - 0.25 * frailty)
    usual = np.where(coin(0.6 - 0.35 * responded + 0.15 * severe), "switch", "stay")
    second = usual if second is None else np.array([second(0), second(1)])[responded]
    switching = (second == "switch") * np.where(responded, -3, 4)
    score = 10 + (first == "drug") + 6 * responded + switching - 6 * severe - 3 * frailty + rng.normal(0, 3, patients)
    return pd.DataFrame({"severe": severe, "first": first, "responded": responded, "second": second, "score": score})


def stay(responded):
    return "stay"


def switch_unless_responding(responded):
    return "stay" if responded else "switch"


if __name__ == "__main__":
    table = records(4000, seed=1000)
    for first in ("therapy", "drug"):
        for second in (stay, switch_unless_responding):
            result = crl.estimate(table, graph=GRAPH, do={"first": first, "second": second}, outcome="score")
            truth = records(200_000, 1001, first, second).score.mean()
            print(f"{first}, then {second.__name__}: {result}; simulated, {truth:.2f}")
