"""The time of a whole mask discovery, beside that of training plain clones, and as the features grow tenfold."""

import resource
from functools import partial
from statistics import median

import causal_rl as crl
from benchmarks.timing import report, seconds
from causal_rl.imitation.cloning import plain_clone
from causal_rl.studies.families import make_family, random_task

SEEDS, CLONES = range(1000, 1003), 10
TASKS = {
    "a random model": lambda seed: random_task("discrete", seed, features=30, steps=4000),
    "`cartpole`": partial(make_family, "cartpole"),
}


def discovering(task):
    return seconds(partial(crl.discover_mask, task.demonstrations, task.env))


def cloning(task):
    return seconds(partial(plain_clone, task.demonstrations, task.env.action_space, task.demonstrations.groups))


if __name__ == "__main__":
    cloning(TASKS["`cartpole`"](0))
    usual = {}
    for name, make in TASKS.items():
        tasks = list(map(make, SEEDS))
        usual[name], theirs = (median(map(timed, tasks)) for timed in (discovering, cloning))
        report(f"`discover_mask`: {name}, 30 features", "ten plain clones", usual[name], CLONES * theirs, 1)
    wide = discovering(random_task("discrete", SEEDS[0], features=300, steps=4000))
    peak = f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB at the peak"
    report("`discover_mask`: a random model, 300 features", "ten times 30", wide, 10 * usual["a random model"], 1, peak)
