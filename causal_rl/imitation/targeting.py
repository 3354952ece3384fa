"""The paper's targeting phase for mask discovery: a policy that heads for where the masks disagree."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from causal_rl.exploration.loop import Episode, Parts, Schedule, Transition, play
from causal_rl.imitation.actors import Actor
from causal_rl.imitation.network import Layout
from causal_rl.imitation.trials import Arena, Targeting

ROUNDS, TRIED, BEST = 5, 20, 5
SCORED_EVERY, ARRIVAL = 5, 0.9


def train_targeting(arena: Arena, actors: Sequence[Actor], layout: Layout) -> Targeting:
    """A linear policy rewarded by the disagreement of ``actors``, found by the cross-entropy method.

    It has 100 episodes, as in the paper, and has arrived where the disagreement is in the top tenth of what they met.
    """
    actions, met, endings = actors[0].actions, list[float](), list[tuple[int, bool]]()

    def disagreement(observation: Any) -> float:
        features = arena.view(observation)
        return float(np.var([actions.expected(actor.outputs(features)) for actor in actors], axis=0).sum())

    def steering(weights: np.ndarray) -> Callable[[Any], Any]:
        return lambda observation: actions.decode(np.append(layout.standard(arena.view(observation)), 1) @ weights)

    def score(weights: np.ndarray) -> float:
        steps, steer = list[Transition](), steering(weights)
        parts = Parts(lambda observation, _: steer(observation), learn=steps.append)
        arena.steps += play(arena.env, parts, Schedule(horizon=arena.horizon), Episode(arena.reset())).steps
        endings.append((len(steps), steps[-1].truncated))
        found = [disagreement(step.observation) for step in steps[::SCORED_EVERY]]
        met.extend(found)
        return sum(found)

    mean, spread = np.zeros((len(layout.places) + 1, actions.outputs)), 1.0
    for _ in range(ROUNDS):
        tried = mean + spread * arena.generator.standard_normal((TRIED, *mean.shape))
        best = tried[np.argsort([score(weights) for weights in tried])[-BEST:]]
        mean, spread = best.mean(axis=0), best.std(axis=0) + 0.05
    longest, cut = max(endings)
    if cut:  # An environment that keeps its own time limit has shown it only now.
        arena.horizon = longest
    threshold = float(np.quantile(met, ARRIVAL))
    return Targeting(steering(mean), lambda observation: disagreement(observation) >= threshold)
