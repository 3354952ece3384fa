"""Theorem 3: the pair of greatest entropy is the most informative, if noise is equal and travel is free."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from causal_rl.exploration.loop import Transition
from causal_rl.exploration.posterior import QPosterior
from causal_rl.interventions.correctness import causal_error
from causal_rl.plots import Figure
from causal_rl.studies.decay import CASE, error_figure, last_rows, typical_errors
from causal_rl.studies.intervals import over_seeds
from causal_rl.studies.rooms import MOVES, Room, Visit, room
from causal_rl.studies.study import Config, Row, Study

PRIOR_SD = 20.0
SQUARE, CORRIDOR = ((6, 6), (0, 0), (5, 5)), ((2, 18), (0, 1), (0, 0))
CASES = {"as assumed": (SQUARE, 1.0, 1.0), "uneven noise": (SQUARE, 2.0, 0.2), "uneven travel": (CORRIDOR, 1.0, 1.0)}
"""A room, and the sd of the last reward for an exit entered from the side, and from above or below."""


@dataclass(frozen=True, kw_only=True)
class InformationConfig(Config):
    methods: tuple[str, ...] = ("entropy", "information", "information_per_step", "uniform")
    steps: tuple[int, ...] = (1000, 1500, 2000, 3000, 4500, 7000, 10_000, 15_000)


class Learner:
    """Section 5.2's learner. Each episode it goes to one pair, acts optimally from there, and keeps that one return."""

    def __init__(self, place: Room, noise: np.ndarray, rule: str, generator: np.random.Generator) -> None:
        self.place, self.rule, self.generator = place, rule, generator
        self.live = np.flatnonzero(np.arange(place.q.size) // MOVES != place.exit)
        noise_sd, self.lengths = _foreseen(place, noise)
        self.posterior = QPosterior(*place.q.shape, prior_sd=PRIOR_SD, noise_sd=noise_sd, optimal=True)
        self.nats, self.best_picks = 0.0, list[bool]()
        self._choose()

    def steer(self, cell: int) -> int:
        return self.place.routes[self.pair[0], cell]

    def arrived(self, cell: int) -> bool:
        return cell == self.pair[0]

    def execute(self, cell: int, elapsed: int) -> int:
        return self.place.policy[cell] if elapsed else self.pair[1]

    def learn(self, step: Transition) -> None:
        self.trail.append((step.observation, step.action, step.reward))
        if step.terminated:
            cells, moves, rewards = zip(*self.trail, strict=True)
            self.posterior.add_episode(cells, moves, rewards, discount=1, terminated=True, target=self.pair)
            self.nats += self.gain
            self._choose()

    def _choose(self) -> None:
        gains = self.posterior.information_gain()
        scores = {
            "entropy": self.posterior.entropy(),
            "information": gains,
            "information_per_step": gains / self.lengths,
            "uniform": np.zeros(gains.shape),
        }[self.rule].flat[self.live]
        self.pair = divmod(int(self.generator.choice(self.live[scores == scores.max()])), MOVES)
        self.gain, self.trail = gains[self.pair], list[tuple[int, int, float]]()
        self.best_picks.append(self.gain == gains.flat[self.live].max())


def _foreseen(place: Room, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pair, the sd of its return, which is that of its last step, and the length of an episode through it."""
    sds = noise
    for _ in range(len(place.q)):
        sds = np.where(place.q < -1, sds[place.following, place.policy[place.following]], noise)
    travel = np.abs(place.cells - place.cells[place.start]).sum(axis=1, keepdims=True)
    return np.where(sds > 0, sds, 1), travel - place.q


def run(config: InformationConfig, method: str, seed: int) -> list[Row]:
    rows, generator = [], np.random.default_rng(seed)
    for case, (plan, sideways, upright) in CASES.items():
        place = room(*plan)
        noise = np.where(place.q == -1, [upright, sideways, upright, sideways], 0)
        visit, learner = Visit(place, noise, generator), Learner(place, noise, method, generator)
        for steps in config.steps:
            visit.go_on(learner, steps)
            low, high = learner.posterior.interval()
            measures = {
                "causal_error": causal_error(place.model, learner.posterior.mean).epsilon,
                "best_picks": np.mean(learner.best_picks),
                "nats": learner.nats,
                "episodes": learner.posterior.counts.sum(),
                "coverage": ((low < place.q) & (place.q < high)).flat[learner.live].mean(),
            }
            rows.append({"case": case, "steps": steps} | measures)
    return rows


def tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {
        "information": over_seeds(last_rows(results), CASE, ["best_picks", "nats", "episodes", "coverage"]),
        "errors": last_rows(typical_errors(results)),
    }


def figures(results: pd.DataFrame) -> dict[str, Figure]:
    return {"errors": error_figure(results)}


QUICK = InformationConfig(seeds=2, steps=(1000, 2000, 4000))
STUDY = Study("information-gain", InformationConfig(), QUICK, run, tables, figures)
