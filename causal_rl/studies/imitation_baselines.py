"""Two cures for causal confusion that find no mask. They train the same networks as mask discovery does."""

from dataclasses import replace

import numpy as np

from causal_rl.imitation.actors import Actor
from causal_rl.imitation.encoding import Examples
from causal_rl.imitation.finalists import finalists
from causal_rl.imitation.policies import View
from causal_rl.imitation.training import one_thread
from causal_rl.imitation.trials import RolloutRunner
from causal_rl.studies.tasks import Task

COPIED_ACTIONS = 3


@one_thread()
def dagger(task: Task, queries: int, seed: int, *, rounds: int = 3, episodes: int = 6) -> Actor:
    """DAgger (Ross, Gordon and Bagnell, 2011): the expert labels random steps of the clone's own ``episodes``, and
    the clone is trained again, in each of ``rounds``."""
    examples = Examples.of(task.demonstrations, task.env.action_space)
    runner = RolloutRunner(task.env, View.of(task.env, task.demonstrations), seed, task.expert)
    actor = _clone(examples, seed)
    for left in range(rounds, 0, -1):
        trials = [runner.run(actor, runner.generator) for _ in range(episodes)]
        steps = [step for trial in trials for step in zip(trial.features, trial.observations, strict=True)]
        asked = [steps[row] for row in runner.generator.permutation(len(steps))[: (queries - runner.queries) // left]]
        if asked:
            answers = [(features, runner.ask(observation)) for features, observation in asked]
            examples = examples.with_answers(*map(np.array, zip(*answers, strict=True)))
            actor = _clone(examples, seed)
    return actor


@one_thread()
def keyframes(task: Task, seed: int, *, share: float = 0.1, weight: float = 5.0) -> Actor:
    """Keyframe-focused imitation (Wen et al., 2021), a remedy for copycat agents.

    The ``share`` of steps whose action is worst predicted by the actions before it get ``weight`` times the others'.
    """
    examples = Examples.of(task.demonstrations, task.env.action_space)
    targets, episode = examples.targets, examples.episode
    past = [
        np.roll(targets, lag, 0) * (np.roll(episode, lag) == episode)[:, None] for lag in range(1, 1 + COPIED_ACTIONS)
    ]
    terms = np.column_stack([*past, np.ones(len(targets))])
    surprise = np.square(targets - terms @ np.linalg.lstsq(terms, targets)[0]).sum(axis=1)
    weights = np.ones(len(targets))
    weights[np.argsort(-surprise, kind="stable")[: round(share * len(targets))]] = weight
    return _clone(replace(examples, weights=weights), seed)


def _clone(examples: Examples, seed: int) -> Actor:
    return finalists(examples, [np.ones(examples.groups, bool)], None, seed)[0]
