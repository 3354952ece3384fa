"""Identification and estimation against DoWhy, and how `estimate` grows with the rows."""

import logging
import tracemalloc
import warnings

import networkx as nx
import numpy as np
import pandas as pd
from dowhy import CausalModel, EstimandType, identify_effect_auto
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

import causal_rl as crl
from benchmarks.timing import best_of, report, require_agreement, seconds
from causal_rl.offline.estimation.identification import identify

ROWS = 10**6
GRAPH = nx.DiGraph([("X", "Y"), *((cause, effect) for cause in ("W0", "W1", "W2") for effect in "XY")])
RESAMPLES, RESAMPLES_TIMED = 399, 2
"""DoWhy's default bootstrap takes minutes, so a few of its resamples are timed."""
ESTIMATORS = {
    "g_formula": ("linear_regression", {"outcome_model": LinearRegression()}),
    "inverse_weighting": ("propensity_score_weighting", {}),
    "doubly_robust": ("doubly_robust", {"outcome_model": LinearRegression()}),
}


def process(steps):
    """Three state variables, each of which bears on the action and on the next state."""
    graph = nx.DiGraph((f"{name}{steps}", "Y") for name in "xyz")
    for step in range(steps):
        state = [f"{name}{step}" for name in "xyz"]
        graph.add_edges_from((cause, f"a{step}") for cause in state)
        graph.add_edges_from((cause, f"{name}{step + 1}") for cause in [*state, f"a{step}"] for name in "xyz")
    return graph, {f"a{step}": [f"x{step}"] for step in range(steps)}


def identification():
    graph, reads = process(20)
    ours = best_of(lambda: identify(graph, reads, "Y", graph))[0]
    report("Identification, three state variables over 20 steps", "one second", ours, 1.0, 1)
    graph, reads = process(4)
    ours = best_of(lambda: identify(graph, reads, "Y", graph))[0]
    theirs = seconds(lambda: identify_effect_auto(graph, list(reads), "Y", list(graph), EstimandType.NONPARAMETRIC_ATE))
    report("Identification over 4 steps", "DoWhy", ours, theirs, None, "DoWhy finds no formula")


def logs(rows, discrete=False):
    rng = np.random.default_rng(1000)
    causes = rng.integers(-1, 2, (3, rows)) if discrete else rng.normal(size=(3, rows))
    treated = rng.random(rows) < expit(causes.sum(axis=0) / 2)
    outcome = 2 * treated + causes.sum(axis=0) + rng.normal(size=rows)
    return pd.DataFrame({"W0": causes[0], "W1": causes[1], "W2": causes[2], "X": treated, "Y": outcome})


def effect(table, **settings):
    return crl.estimate(table, graph=GRAPH, do={"X": 1}, versus={"X": 0}, outcome="Y", **settings)


def beside_dowhy(table, method, name, settings):
    model = CausalModel(table.copy(), "X", "Y", graph=GRAPH)
    estimand, found = model.identify_effect(), []
    ours = seconds(lambda: found.append(effect(table, method=method, treatment_model=LogisticRegression(), **settings)))
    point = seconds(lambda: found.append(model.estimate_effect(estimand, f"backdoor.{name}", effect_modifiers=[])))
    require_agreement(found[0].mean, found[1].value, 3 * found[0].stderr, method)
    some = seconds(lambda: found[1].get_confidence_intervals(method="bootstrap", num_simulations=RESAMPLES_TIMED))
    theirs = point + some * RESAMPLES / RESAMPLES_TIMED
    note = f"scaled from {RESAMPLES_TIMED} of {RESAMPLES} resamples; {point:.1f} s without an interval"
    report(f"`estimate`, {method}, linear models, 10^6 rows", f"DoWhy's {name}", ours, theirs, 10, note)


def growth(work, discrete):
    """With the default models. Memory is traced in a second run, since tracing slows the first."""
    times, peaks = [], []
    for table in (logs(ROWS // 10, discrete), logs(ROWS, discrete)):
        times.append(seconds(lambda table=table: effect(table)))
        tracemalloc.start()
        effect(table)
        peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
        tracemalloc.stop()
    note = f"peak memory {peaks[1]:.0f} MiB, against {peaks[0]:.0f} MiB"
    report(f"`estimate`, {work}, 10^6 rows", "ten times 10^5 rows", times[1], 10 * times[0], None, note)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.filterwarnings("ignore", module="dowhy")
    identification()
    effect(logs(1000))
    table = logs(ROWS)
    for method, (name, settings) in ESTIMATORS.items():
        beside_dowhy(table, method, name, settings)
    growth("discrete columns", discrete=True)
    growth("default models", discrete=False)
