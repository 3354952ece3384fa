"""Each figure, table and theorem of Lyle et al., and what would have to be measured for it to hold."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causal_rl.report.findings import Claim, Measurement, by_seed, measured
from causal_rl.studies.replay_summary import phase_means

Measurements = Iterator[Measurement]

MATCH = 0.05
"""One sampler matches another if it trails by less than this share of uniform sampling's late return."""
ROBUST = 0.2
"""A setting matters little if no value of it moves the late return by this share."""


def _errors_under_options(results: pd.DataFrame) -> Measurements:
    error = partial(by_seed, results, method="errors")
    gap = (error("steered") - error("intervened")).abs()
    yield measured("Gap between the worst error over options and over interventions", gap, below=1e-6)
    yield measured("The worst error itself", error("intervened"))


def _returns_after_options(results: pd.DataFrame) -> Measurements:
    earned = partial(by_seed, results, method="returns")
    gap = earned("steered") - earned("intervened")
    yield measured("Simulated return from the switch, less the exact value under do", gap, above=-0.05, below=0.05)
    yield measured("The exact value itself", earned("intervened"))


def _regret(results: pd.DataFrame) -> Measurements:
    regret = partial(by_seed, results, "regret", depth=max)
    yield measured("Delayed Q-learning's regret in the deepest tree", regret(method="delayed_q"), above=0.4)
    yield measured("Target-then-execute's", regret(method="targeting"))


def _missed_direction(results: pd.DataFrame) -> Measurements:
    error = partial(by_seed, results, method="on_policy", steps=max)
    yield measured("Causal error, with 100 added along the missed direction", error("shifted_error"), above=100)
    yield measured("Error of the same weights on the data", error("shifted_error_on_data"), below=1)


def _lstd(cases: dict[str, str], results: pd.DataFrame) -> Measurements:
    for method, label in cases.items():
        errors = by_seed(results, "causal_error", method=method, steps=max)
        yield measured(f"Last causal error, {label}", errors, geometric=True, below=1)


def _best_picks(results: pd.DataFrame) -> Measurements:
    share = partial(by_seed, results, "best_picks", method="entropy", steps=max)
    yield measured("Share of targets with the greatest gain, under equal noise", share(case="as assumed"), above=0.99)
    yield measured("Under uneven noise", share(case="uneven noise"))


def _confusion(results: pd.DataFrame) -> Measurements:
    def loss(regime: str) -> pd.Series:
        earned = partial(by_seed, results, "return", regime=f"mountain-car, {regime}")
        return earned(policy="state alone") - earned(policy="with previous action")

    yield measured("Return lost to the previous action, with 300 raw transitions", loss("300 raw"), above=0)
    yield measured("With 5,000 standardised ones", loss("5000 standardised"))


def _starts(results: pd.DataFrame) -> Measurements:
    def gain(task: str) -> pd.Series:
        right = partial(by_seed, results, "right", method="de_haan_map", map=task)
        return 100 * (right(start="targeted") - right(start="direct"))

    yield measured("Points of right masks that targeting gains", gain("mountain-car, 200 steps"), above=5)
    yield measured("With a leaked action and a limit of 100 steps", gain("mountain-car-leak, 100 steps"))


def _on_the_grid(measure: str, methods: dict[str, str], results: pd.DataFrame, **need: Any) -> Measurements:
    title = {"error": "Causal error", "optimal": "Share of cells with an optimal action"}[measure]
    for method, label in methods.items():
        found = by_seed(results, measure, kind="episodes", method=method, episodes=max)
        yield measured(f"{title}, {label}", found, **need)


def _best(baselines: list[pd.Series]) -> pd.Series:
    """Nothing, unless all of them have been run."""
    return max(baselines, key=lambda scores: scores.mean() if scores.count() else math.inf)


def _encounters(results: pd.DataFrame) -> Measurements:
    met = partial(by_seed, results, "encounters", steps=max)
    best = _best([met(method=name) for name in ("posterior_sampling", "epsilon_0.01", "epsilon_0.2")])
    yield measured(
        "Encounters more than the best baseline's, at the last count", met(method="targeting") - best, above=0
    )
    yield measured("The best baseline's encounters", best)


def _test_returns(results: pd.DataFrame) -> Measurements:
    reached = partial(by_seed, results, "test", kind="episodes", episodes=max)
    best = _best([reached(method=name) for name in ("epsilon_greedy", "posterior_sampling")])
    for method, label in (("targeting", "our default"), ("algorithm_1", "Algorithm 1 as listed")):
        yield measured(f"Lead in test return over the better baseline, {label}", reached(method=method) - best, above=0)


def _leads(pairs: list[tuple[str, str, str]], matching: bool, results: pd.DataFrame) -> Measurements:
    """With more than two games, each seed's leads are averaged, as shares of uniform sampling's late return."""
    means = phase_means(results)
    scale = means[means["sampler"] == "uniform"].groupby("game")["late"].mean().abs()
    if pooled := len(scale) > 2:
        means[["early", "late"]] = means[["early", "late"]].div(means["game"].map(scale), axis=0)
    for game, part in [("all games", means)] if pooled else means.groupby("game", sort=False):
        margin = MATCH * (1.0 if pooled else scale.get(game, 0.0)) if matching else 0.0
        for phase, one, other in pairs:
            lead = by_seed(part, phase, sampler=one) - by_seed(part, phase, sampler=other)
            yield measured(f"{phase.title()} lead of {one} over {other}, {game}", lead, above=0 - margin)


def _sweep(results: pd.DataFrame) -> Measurements:
    late = phase_means(results[results["method"] == "target_then_execute"]).groupby(["seed", "game"])["late"]
    reach = np.maximum(late.max() - late.mean(), late.mean() - late.min())
    robust = (reach <= ROBUST * late.mean().abs())[late.count() > 1]
    label = f"Share of games in which every value's late return is within {ROBUST:.0%} of their mean"
    yield measured(label, robust.groupby("seed").mean(), above=0.5)


def _replay_claims(source: str, study: str, note: str) -> Iterator[Claim]:
    baselines = partial(_leads, [("early", "uniform", "plr"), ("late", "plr", "uniform")], False)
    ours = partial(_leads, [("early", "target_then_execute", "uniform"), ("late", "target_then_execute", "plr")], True)
    yield Claim(source, "Uniform sampling leads early, and PLR late.", study, baselines, note, {"sweep": None})
    yield Claim(
        source, "Target-then-execute matches uniform sampling early and PLR late.", study, ours, "", {"sweep": None}
    )


PAPER = (
    Claim("Figure 1", "An MDP is a structural causal model.", note="A diagram. `model.draw()` makes it for any model."),
    Claim(
        "Theorem 1",
        "For a fixed Q, the worst error over interventions on the start equals that over targeting options.",
        "options",
        _errors_under_options,
        "Both minima over Q are zero, so the identity is checked for each Q.",
    ),
    Claim(
        "Observation 1",
        "Delayed Q-learning can keep a regret of half the largest reward from a new start.",
        "hard-mdp",
        _regret,
        "The reward comes one step later, so half of it is worth 0.45.",
    ),
    Claim(
        "Observation 2",
        "If the data misses a direction of the features, weights can fit it and be wrong by any amount elsewhere.",
        "linear-coverage",
        _missed_direction,
    ),
    Claim(
        "Observation 3",
        "The return after a targeting option is unbiased for the value of starting at its target.",
        "options",
        _returns_after_options,
    ),
    Claim(
        "Theorem 2",
        "LSTD converges whenever the sampled features have full rank.",
        "linear-coverage",
        partial(_lstd, {"singular_starts": "on two states with full rank and a singular matrix"}),
        "One counterexample is enough. Lemma 1 has the condition that the theorem lacks.",
    ),
    Claim(
        "Lemma 1",
        "LSTD converges if its matrix is invertible.",
        "linear-coverage",
        partial(_lstd, {"even_starts": "on the same two states", "one_target": "in a room, with one target"}),
    ),
    Claim("Figure 2", "Target an uncertain state, and then execute.", note="A diagram of `explore`'s loop."),
    Claim("Theorem 3", "The pair of greatest entropy is the most informative.", "information-gain", _best_picks),
    Claim("Section 6.1", "The previous action confuses a cloned policy.", "mountain-car", _confusion),
    Claim("Figure 3", "Targeting finds the right mask from more starts.", "mountain-car", _starts),
    Claim(
        "Figure 4",
        "On two goals, ε-greedy is wrong on much of the grid after 200 episodes.",
        "two-goals",
        partial(
            _on_the_grid,
            "optimal",
            {"epsilon_greedy": "from random values", "optimistic": "from optimistic ones"},
            below=0.9,
        ),
    ),
    Claim(
        "Figure 4",
        "Target-then-execute learns the whole grid.",
        "two-goals",
        partial(
            _on_the_grid, "error", {"targeting": "our default", "algorithm_1": "Algorithm 1 as listed"}, below=0.001
        ),
    ),
    Claim(
        "Figure 4",
        "No other strategy does.",
        "two-goals",
        partial(_on_the_grid, "error", {"count_planning": "planning with counts"}, above=0.001),
        "The paper did not try counts.",
    ),
    Claim(
        "Figure 5",
        "Targeting meets the red light most often.",
        "traffic",
        _encounters,
        "The paper has 23.3 against 9.0 at 5,000 steps, on a layout that it does not give.",
    ),
    *_replay_claims("Figures 6 and 8", "procgen", "The paper has 16 games, 10 seeds and 25 million steps a run."),
    *_replay_claims("Figure 6, on MiniGrid", "levels", "A small stand-in for ProcGen."),
    Claim("Figure 7", "The MDP of Observation 1.", note="A diagram of `envs.hard_mdp()`."),
    Claim("Table 1", "ε = 0.05, β = 0.08 and ρ = 0.05.", note="The settings of the `procgen` study."),
    *(
        Claim(
            f"Figure {number}",
            f"Most games are robust to {letter}.",
            "procgen",
            _sweep,
            f"Run `causal-rl study procgen --set sweep={name}` into another folder beside the others.",
            {"sweep": name},
        )
        for number, letter, name in ((9, "ε", "exploration"), (10, "ρ", "staleness"), (11, "β", "temperature"))
    ),
    Claim("Figure 12", "With one far goal, target-then-execute finds it most reliably.", "one-goal", _test_returns),
)
