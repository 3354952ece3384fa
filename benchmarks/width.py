"""Every public call and command, cold and warm, at a usual size and at ten times that.

`python -m benchmarks.width [WORD ...]` prints the rows whose names hold one of the words, or all of them.
"""

import functools
import json
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import causal_rl as crl
from benchmarks import reservoir as models
from benchmarks.__main__ import duration
from benchmarks.reservoir import GRAPH, TABLE_GRAPH, keeper, lake, reservoir
from causal_rl.workers.jobs import THREAD_SETTINGS

SCALES = (1, 10)
LOW, FULL = {"level": 0}, {"level": 10}


@functools.cache
def table(name, scale):
    import pandas as pd

    return pd.read_csv(f"{name}-{scale}.csv")


def step_often(env, steps):
    env.reset(seed=0)
    for _ in range(steps):
        if any(env.step(1)[2:4]):
            env.reset()


def step_together(envs, steps):
    envs.reset(seed=0)
    for _ in range(steps):
        envs.step(np.ones(envs.num_envs, int))


def act_often(agent, steps):
    for step in range(steps):
        agent(np.array([step % 9, step % 3]))


def random_arrays(states):
    from scipy import sparse

    generator, rows = np.random.default_rng(0), np.arange(4 * states).repeat(5)
    moves = sparse.csr_array((np.full(len(rows), 0.2), (rows, generator.integers(states, size=len(rows)))))
    return crl.from_arrays(moves, generator.random((states, 4)), discount=0.95)


@functools.cache
def frozen_lake(cells):
    import gymnasium
    from gymnasium.envs.toy_text.frozen_lake import generate_random_map

    return gymnasium.make("FrozenLake-v1", desc=generate_random_map(round(cells**0.5), 0.9, seed=0))


def update_posterior(scale):
    posterior, generator, count = crl.QPosterior(1000 * scale, 4), np.random.default_rng(0), 100_000 * scale
    posterior.update(generator.integers(1000 * scale, size=count), np.arange(count) % 4, generator.normal(size=count))
    return posterior.interval()


def sample_levels(scale):
    sampler = crl.LevelSampler(range(1000 * scale), seed=0)
    for draw in range(3000 * scale):
        sampler.update(sampler.sample(), score=draw % 97 / 97, disagreement=draw % 89 / 89)


def shown(scale):
    return crl.read_demonstrations(f"shown-{scale}.csv", actions="release")


# Each call declares its model anew, so that a warm one finds no answer in the model's cache.
CALLS = {
    "`CausalMDP`|900 states": lambda x: reservoir(300 * x),
    "`value`, exact|900 states": lambda x: crl.value(reservoir(300 * x), 1, do=LOW),
    "`value`, simulated|10^5 episodes": lambda x: crl.value(lake(), 1, episodes=100_000 * x),
    "`value`, with later evidence|10^4 episodes": lambda x: crl.value(
        lake(), 1, given=crl.Given({"level": lambda level: level > 6}, at=3), episodes=10_000 * x
    ),
    "`effect`|900 states": lambda x: crl.effect(reservoir(300 * x), 1, do=LOW, versus=FULL),
    "`distribution`|step 20": lambda x: crl.distribution(reservoir(), keeper, "level", at=20 * x),
    "`solve`|900 states": lambda x: crl.solve(reservoir(300 * x)),
    "`rollout`, to a frame|1,000 episodes": lambda x: crl.rollout(reservoir(), keeper, episodes=1000 * x).to_frame(),
    "`target`|900 states": lambda x: crl.target(reservoir(300 * x), FULL),
    "`realize`|900 states": lambda x: crl.realize(reservoir(300 * x), FULL),
    "`causal_error`|900 states": lambda x: crl.causal_error(reservoir(300 * x), np.zeros((300 * x, 3, 4))),
    "`counterfactual`|20 steps": lambda x: crl.counterfactual(
        reservoir(), keeper, table("episode", x), do=crl.Do({"release": 0}, at=1)
    ),
    "`from_arrays`, `solve`|2,000 states": lambda x: crl.solve(random_arrays(2000 * x)),
    "`from_gymnasium`|400 states": lambda x: crl.from_gymnasium(frozen_lake(400 * x)),
    "`to_gymnasium`|10^4 steps": lambda x: step_often(crl.to_gymnasium(reservoir()), 10_000 * x),
    "`to_vector_env`|256 copies, 500 steps": lambda x: step_together(crl.to_vector_env(reservoir(), 256 * x), 500),
    "`to_agent`|10^4 actions": lambda x: act_often(crl.to_agent(reservoir(), keeper), 10_000 * x),
    "`to_pyro`, 1,000 episodes|5 steps": lambda x: crl.to_pyro(reservoir(), keeper, steps=5 * x)(episodes=1000),
    "`to_pgmpy`|5 steps": lambda x: crl.to_pgmpy(reservoir(12), keeper, steps=5 * x),
    "`to_dowhy`|5 steps": lambda x: crl.to_dowhy(reservoir(), keeper, steps=5 * x),
    "`read_demonstrations`|2,000 rows": shown,
    "`discover_mask`|2,000 rows": lambda x: crl.discover_mask(shown(x), reservoir(), episodes=10),
    "`explore`, tabular|10^4 steps": lambda x: crl.explore(reservoir(30), steps=10_000 * x),
    "`explore`, with networks|1,000 steps": lambda x: crl.explore(lake(), steps=1000 * x),
    "`QPosterior`|10^5 returns": update_posterior,
    "`LevelSampler`|1,000 levels, 3,000 draws": sample_levels,
    "`estimate`|20,000 rows": lambda x: crl.estimate(
        table("logs", x), graph=TABLE_GRAPH, do={"release": 1}, outcome="reward"
    ),
    "`value_from_logs`|20,000 rows": lambda x: crl.value_from_logs(
        table("logs", x), keeper, graph=GRAPH, actions="release", horizon=20
    ),
    "`bounds`|20,000 rows": lambda x: crl.bounds(
        table("logs", x), keeper, graph=GRAPH, actions="release", horizon=20, strength=1.5
    ),
    "`fit`|20,000 rows": lambda x: crl.fit(table("logs", x), GRAPH, actions="release", discount=0.95),
    "`discover_graph`|20,000 rows": lambda x: crl.discover_graph(
        table("logs", x), actions="release", state=["level", "weather"]
    ),
    "`check_graph`|20,000 rows": lambda x: crl.check_graph(table("logs", x), GRAPH, actions="release"),
}
COMMANDS = {
    "`causal-rl --help`|": "--help",
    "`causal-rl demo`|": "demo",
    "`causal-rl graph`|": "graph {usual}",
    "`causal-rl value`|900 states": "value {model} --policy 1 --do level=0",
    "`causal-rl solve`|900 states": "solve {model}",
    "`causal-rl target`|900 states": "target {model} --to level=10",
    "`causal-rl counterfactual`|20 steps": "counterfactual {usual} episode-{x}.csv --policy keeper --do release=0@1",
    "`causal-rl discover`|2,000 rows": "discover shown-{x}.csv --env {usual} --action release --episodes 10",
    "`causal-rl explore`|10^3 steps": "explore {usual} --steps {x}000",
    "`causal-rl estimate`|20,000 rows": f"estimate logs-{{x}}.csv --graph '{TABLE_GRAPH}' "
    "--do release=1 --outcome reward",
    "`causal-rl evaluate`|20,000 rows": f"evaluate logs-{{x}}.csv --graph '{GRAPH}' "
    "--policy 2 --action release --horizon 20",
    "`causal-rl study`|1 seed of `linear-coverage`": "study linear-coverage --quick --set seeds={x} --out study-{run}",
    "`causal-rl report`|": "report study-0",
}


def time_call(name):
    """In a process of its own: the first call, the better of two more, and then the better of two large ones."""

    def seconds(scale):
        started = time.process_time()
        CALLS[name](scale)
        return time.process_time() - started

    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    def warm(scale):
        return first if (first := seconds(scale)) > 5 else min(first, seconds(scale))

    print(json.dumps([seconds(1), warm(1), peak(), warm(10), peak()]))


def time_command(name, run):
    """The first time has no kernels on disk yet. Each size is run twice, and the second time is the warm one."""
    usual, found = f"{models.__file__}:reservoir", []
    with tempfile.TemporaryDirectory() as kernels:
        for index, scale in enumerate((1, 1, 10, 10) if name[-1] != "|" else (1, 1)):
            model = usual if scale == 1 else f"{models.__file__}:large"
            words = shlex.split(COMMANDS[name].format(usual=usual, model=model, x=scale, run=index))
            _, usage = run(["causal_rl", *words], NUMBA_CACHE_DIR=kernels)
            found += [usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024][: (1, 2, 0, 2)[index]]
    return found


def row(name, cold, warm, peak, large=None, large_peak=None):
    grown = ["", "", f"{peak:.0f}"]
    if large:
        grown = [duration(large), f"{large / warm:.1f}×", f"{peak:.0f}, {large_peak:.0f}"]
    return f"| {' | '.join([*name.split('|'), duration(cold), duration(warm), *grown])} |"


def main(words):
    settings = os.environ | dict.fromkeys(THREAD_SETTINGS, "1") | {"PYTHONPATH": str(Path(__file__).parents[1])}

    def run(arguments, **more):
        command = [sys.executable, "-m", *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=folder, env=settings | more) as process:
            printed, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
        if status:
            raise ChildProcessError(shlex.join(command))
        return printed, usage

    with tempfile.TemporaryDirectory() as folder:
        run(["benchmarks.width", "--write-files"])
        print("| Work | Usual size | Cold | Warm | Ten times the size | Growth | Peak MB |\n" + "|---" * 7 + "|")
        for name in CALLS | COMMANDS:
            if not words or any(word in name for word in words):
                found = (
                    time_command(name, run)
                    if name in COMMANDS
                    else json.loads(run(["benchmarks.width", "--call", name])[0])
                )
                print(row(name, *found), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        time_call(sys.argv[2])
    elif sys.argv[1:] == ["--write-files"]:
        for scale in SCALES:
            models.write_files(".", scale)
    else:
        main(sys.argv[1:])
