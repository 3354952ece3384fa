"""The tasks of `make_task`, with as many demonstrations as the other families have."""

from dataclasses import replace

from causal_rl.studies.families.assembly import STEPS
from causal_rl.studies.tasks import Task, make_task

LONG_EPISODES = {"cartpole": 4000}


def classic(name: str, seed: int, *, features: int = 30) -> Task:
    """A feature of the environment's own that the expert ignores counts as a confounder here."""
    task = make_task(name, features, seed, transitions=LONG_EPISODES.get(name, STEPS))
    return replace(task, confounders=tuple(own for own in task.features if own not in task.causes + task.noise))
