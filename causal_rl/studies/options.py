"""Theorem 1 and Observation 3: an agent's own options can stand in for interventions on the start."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from causal_rl.bridges.arrays import from_arrays
from causal_rl.interventions.correctness import causal_error
from causal_rl.interventions.options import target
from causal_rl.interventions.solutions import solve
from causal_rl.interventions.values import value
from causal_rl.plots import ACCENT, INK, Figure
from causal_rl.scm.model import CausalMDP
from causal_rl.studies.intervals import over_seeds
from causal_rl.studies.study import Config, Row, Study

STATES, ACTIONS, DISCOUNT, ENDING = 8, 2, 0.9, 0.05


@dataclass(frozen=True, kw_only=True)
class OptionsConfig(Config):
    """Each seed draws a model. ``episodes`` are simulated for each of its states."""

    methods: tuple[str, ...] = ("errors", "returns")
    episodes: int = 2000


def random_model(generator: np.random.Generator) -> CausalMDP:
    """It starts in state 0, and every state leads to every other. Each step may also end it, in one more state."""
    moves = np.zeros((STATES + 1, ACTIONS, STATES + 1))
    moves[..., :STATES] = (1 - ENDING) * generator.dirichlet(np.ones(STATES), (STATES + 1, ACTIONS))
    moves[..., STATES] = ENDING
    rewards = generator.normal(size=(STATES + 1, ACTIONS))
    return from_arrays(moves, rewards, initial=np.eye(STATES + 1)[0], terminal=[STATES], discount=DISCOUNT)


def run(config: OptionsConfig, method: str, seed: int) -> list[Row]:
    generator = np.random.default_rng(seed)
    model = random_model(generator)
    best, options = solve(model), [target(model, {"state": state}) for state in range(STATES)]
    if method == "errors":
        noise = generator.normal(scale=generator.uniform(0.1, 1), size=(STATES + 1, ACTIONS))
        errors = np.abs(noise).max(axis=1)
        steered = max(sum(errors[end] * chance for end, chance in item.termination.items()) for item in options)
        intervened = causal_error(model, np.asarray(best.q) + noise).epsilon
        return [{"intervened": intervened, "steered": steered, "from_start": errors[0]}]
    rows = []
    for state, option in enumerate(options):
        found = value(
            model,
            option.then(best),
            from_switch=True,
            method="simulate",
            episodes=config.episodes,
            seed=seed * STATES + state,
            engine="numpy",
        )
        low, high = found.interval
        intervened = value(model, best, do={"state": state}).mean
        rows.append({"intervened": intervened, "steered": found.mean, "covers": low <= intervened <= high})
    return rows


def tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    gaps = results.assign(gap=results["steered"] - results["intervened"])
    measures = [name for name in ("intervened", "steered", "gap", "from_start", "covers") if name in gaps]
    return {"agreement": over_seeds(gaps, ["method"], measures)}


def figures(results: pd.DataFrame) -> dict[str, Figure]:
    parts = results.groupby("method", sort=False)
    figure = Figure(figsize=(3.8 * len(parts), 3.4), layout="constrained", dpi=120)
    for axes, (method, part) in zip(figure.subplots(1, len(parts), squeeze=False)[0], parts, strict=True):
        axes.axline((part["intervened"].mean(),) * 2, slope=1, color="0.8", zorder=0)
        axes.plot(part["intervened"], part["steered"], ".", color=INK, label="after an option")
        if method == "errors":
            axes.plot(part["intervened"], part["from_start"], "x", color=ACCENT, label="from the usual start")
        axes.set(title="Worst error of a Q" if method == "errors" else "Return", xlabel="under do(state)")
        axes.legend(frameon=False)
    return {"agreement": figure}


STUDY = Study("options", OptionsConfig(), OptionsConfig(seeds=2), run, tables, figures)
