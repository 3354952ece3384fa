"""Observation 2 and Theorem 2: what linear values need of the data, and a case where full rank is not enough."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from causal_rl.bridges.arrays import from_arrays
from causal_rl.exploration.loop import Transition
from causal_rl.exploration.lstd import NotCovered, lstd
from causal_rl.interventions.correctness import causal_error
from causal_rl.plots import Figure
from causal_rl.studies.decay import CASE, error_figure, last_rows, typical_errors
from causal_rl.studies.intervals import over_seeds
from causal_rl.studies.rooms import MOVES, Room, Visit, room
from causal_rl.studies.study import Config, Row, Study

ROOM = (10, 10), (0, 0), (0, 9)
EPSILON, SHIFT = 0.1, 100.0
DISCOUNT = 0.9
STARTS = {"singular_starts": (1 / 3, 2 / 3), "even_starts": (1 / 2, 1 / 2)}


@dataclass(frozen=True, kw_only=True)
class CoverageConfig(Config):
    methods: tuple[str, ...] = ("on_policy", "epsilon_greedy", "one_target", "random_targets", *STARTS)
    steps: tuple[int, ...] = (100, 200, 500, 1000, 2000, 5000, 10_000)


class Collector:
    """Keeps the steps that were executed. Those of targeting are counted as a cost, and are not learned from."""

    def __init__(self, place: Room, method: str, generator: np.random.Generator) -> None:
        self.place, self.method, self.generator = place, method, generator
        self.executed: list[tuple[int, int, float, int]] = []
        self._choose()

    def steer(self, cell: int) -> int:
        return self.place.routes[self.goal, cell]

    def arrived(self, cell: int) -> bool:
        return cell == self.goal

    def execute(self, cell: int, elapsed: int) -> int:
        strays = self.method == "epsilon_greedy" and self.generator.random() < EPSILON
        return int(self.generator.integers(MOVES)) if strays else self.place.policy[cell]

    def learn(self, step: Transition) -> None:
        if not step.targeting:
            self.executed.append((step.observation, step.action, step.reward, step.next_observation))
        if step.terminated:
            self._choose()

    def _choose(self) -> None:
        cells = np.delete(np.arange(len(self.place.cells)), self.place.exit)
        far_corner = cells[self.place.q[cells].max(axis=1).argmin()]
        goals = {"one_target": far_corner, "random_targets": self.generator.choice(cells)}
        self.goal = goals.get(self.method, self.place.start)


def run(config: CoverageConfig, method: str, seed: int) -> list[Row]:
    generator = np.random.default_rng(seed)
    if method in STARTS:
        return _counterexample(STARTS[method], config.steps, generator)
    place = room(*ROOM)
    visit, collector = Visit(place, np.ones(place.q.shape), generator), Collector(place, method, generator)
    rows = []
    for steps in config.steps:
        visit.go_on(collector, steps)
        rows.append(
            {"case": "room", "steps": steps} | _fitted(place, *map(np.array, zip(*collector.executed, strict=True)))
        )
    return rows


def _fitted(place: Room, cells: np.ndarray, moves: np.ndarray, rewards: np.ndarray, following: np.ndarray) -> Row:
    """Where `lstd` refuses, the errors are those of the paper's equations, solved for the smallest weights."""
    distances = np.abs(place.cells[place.following] - place.cells[place.exit])
    features = np.dstack([np.ones(place.q.shape), distances])
    now, ended = features[cells, moves], following == place.exit
    then = features[following, place.policy[following]] * ~ended[:, None]
    weights, open_directions = _solved(now, rewards, then, 1.0)
    shifted = features @ (weights + SHIFT * open_directions.sum(axis=0))
    return {
        "refused": len(open_directions) > 0,
        "states": len(set(cells)),
        "causal_error": causal_error(place.model, features @ weights).epsilon,
        "shifted_error": causal_error(place.model, shifted).epsilon,
        "shifted_error_on_data": np.abs(shifted - place.q)[cells, moves].max(),
    }


def _counterexample(starts: tuple[float, ...], steps: tuple[int, ...], generator: np.random.Generator) -> list[Row]:
    """Two states, with features 1 and 2, both lead to the second. Their values are their features."""
    features = np.array([[1.0], [2.0]])
    means = features - DISCOUNT * features[1]
    model = from_arrays([[[0, 1]], [[0, 1]]], means, discount=DISCOUNT)
    states = generator.choice(2, max(steps), p=starts)
    rewards, rows = generator.normal(means[states, 0]), []
    for count in steps:
        now = features[states[:count]]
        weights, open_directions = _solved(now, rewards[:count], np.full_like(now, 2), DISCOUNT)
        error = causal_error(model, features * weights).epsilon
        rows.append({"case": "two states", "steps": count, "refused": len(open_directions) > 0, "causal_error": error})
    return rows


def _solved(now: np.ndarray, rewards: np.ndarray, then: np.ndarray, discount: float) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and the directions in which `lstd` finds them open."""
    try:
        return lstd(now, rewards, then, discount=discount).weights, np.zeros((0, now.shape[1]))
    except NotCovered as refusal:
        weights = np.linalg.lstsq(now.T @ (now - discount * then), now.T @ rewards)[0]
        return weights, np.concatenate([refusal.coverage.uncovered, refusal.coverage.singular])


def tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    measures = [name for name in ("refused", "states", "shifted_error", "shifted_error_on_data") if name in results]
    return {"coverage": over_seeds(last_rows(results), CASE, measures), "errors": last_rows(typical_errors(results))}


def figures(results: pd.DataFrame) -> dict[str, Figure]:
    return {"errors": error_figure(results)}


QUICK = CoverageConfig(seeds=2, steps=(100, 500, 2000))
STUDY = Study("linear-coverage", CoverageConfig(), QUICK, run, tables, figures)
