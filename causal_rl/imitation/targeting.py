"""The paper's targeting phase for mask discovery: a policy that heads for where the rival masks disagree."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from causal_rl.exploration.loop import Episode, Parts, Schedule, Transition, play
from causal_rl.imitation.actors import Actor
from causal_rl.imitation.encoding import Examples
from causal_rl.imitation.trials import RolloutRunner, Targeting

ROUNDS, TRIED, BEST = 5, 20, 5
SCORED_EVERY, ARRIVAL = 5, 0.9


def train_targeting(runner: RolloutRunner, actors: Sequence[Actor], examples: Examples) -> Targeting:
    """A linear policy rewarded by the disagreement of ``actors``, found by the cross-entropy method.

    It has 100 episodes, as in the paper, and has arrived where the disagreement is in the top tenth of what they met.
    """
    actions, met, endings = actors[0].actions, list[float](), list[tuple[int, bool]]()

    encode = _standardiser(examples)

    def disagreement(observation: Any) -> float:
        features = runner.view(observation)
        return float(np.var([actions.expected(actor.outputs(features)) for actor in actors], axis=0).sum())

    def steering(weights: np.ndarray) -> Callable[[Any], Any]:
        return lambda observation: actions.decode(np.append(encode(runner.view(observation)), 1) @ weights)

    def score(weights: np.ndarray) -> float:
        steps, steer = list[Transition](), steering(weights)
        parts = Parts(lambda observation, _: steer(observation), learn=steps.append)
        runner.steps += play(
            runner.env, parts, Schedule(horizon=runner.horizon), Episode(runner.reset(runner.generator))
        ).steps
        endings.append((len(steps), steps[-1].truncated))
        found = [disagreement(step.observation) for step in steps[::SCORED_EVERY]]
        met.extend(found)
        return sum(found)

    mean, spread = np.zeros((examples.columns.shape[1] + 1, actions.outputs)), 1.0
    for _ in range(ROUNDS):
        tried = mean + spread * runner.generator.standard_normal((TRIED, *mean.shape))
        best = tried[np.argsort([score(weights) for weights in tried])[-BEST:]]
        mean, spread = best.mean(axis=0), best.std(axis=0) + 0.05
    longest, cut = max(endings)
    if cut:  # An environment that keeps its own time limit has shown it only now.
        runner.horizon = longest
    threshold = float(np.quantile(met, ARRIVAL))
    return Targeting(steering(mean), lambda observation: disagreement(observation) >= threshold)


def _standardiser(examples: Examples) -> Callable[[np.ndarray], np.ndarray]:
    """For one observation's features, in units of their spread in the demonstrations."""
    if (table := examples.observations).ndim > 2:
        return lambda frame: examples.encoder(frame[None])[0]
    centre, scale = table.mean(axis=0), np.where(np.ptp(table, axis=0) > 0, table.std(axis=0), 1)
    return lambda features: (features - centre) / scale
