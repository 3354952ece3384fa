"""`solve` against QuantEcon's best method, at the same guaranteed error, and the time to get to the tables."""

import subprocess
import sys

import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse

import causal_rl as crl
from benchmarks import models
from benchmarks.timing import best_of, report, require_agreement, seconds
from causal_rl.engine.exact.decisions import all_transitions
from causal_rl.engine.exact.transitions import Budget
from causal_rl.scm.world import World

ERROR = 1e-6


def tables_of(model):
    return all_transitions(World(model).step(0), Budget(np.inf))


def quantecon_problem(model):
    """The same tables in its state-action form, with one more state for episodes that have ended."""
    tables = tables_of(model)
    pairs, states = tables.onward.shape
    actions = pairs // states
    ended = sparse.csr_array(([1.0], ([0], [states])), (1, states + 1))
    moves = sparse.csr_matrix(
        sparse.vstack([sparse.hstack([tables.onward, sparse.csr_array(tables.exits[:, None])]), ended])
    )
    moves.sum_duplicates()
    if not tables.exits.any():
        return DiscreteDP(tables.rewards, moves[:pairs, :states], model.discount, *np.divmod(np.arange(pairs), actions))
    return DiscreteDP(np.append(tables.rewards, 0), moves, model.discount, *np.divmod(np.arange(pairs + 1), actions))


def quantecon_methods(problem):
    """Its values are within half of epsilon. Its policy iteration factorises a matrix each round, and is far slower."""
    methods = {f"modified policy iteration, k={k}": {"method": "mpi", "k": k} for k in (2, 5, 10, 20, 50, 100)}
    methods["value iteration"] = {"method": "vi"}
    return {
        name: lambda how=how: problem.solve(epsilon=2 * ERROR, max_iter=10**6, **how).v for name, how in methods.items()
    }


def peak_megabytes(make, states):
    """Of a fresh process that declares the model and solves it."""
    script = (
        "import causal_rl, pathlib; from benchmarks import models;"
        f"causal_rl.solve(models.{make.__name__}({states}), tolerance={ERROR});"
        "print(pathlib.Path('/proc/self/status').read_text().split('VmHWM:')[1].split()[0])"
    )
    return int(subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True).stdout) / 1024


def compare(name, make, states, target, contenders=None):
    """Returns the peer's two fastest methods, which are the only ones worth trying at the next size."""
    model, work = make(states), f"{name}, 10^{len(str(states)) - 1} states"
    methods = quantecon_methods(quantecon_problem(model))
    ranked = sorted(contenders or methods, key=lambda label: seconds(methods[label]))
    answer = crl.solve(model, tolerance=ERROR).v.ravel()
    require_agreement(np.abs(answer - methods[ranked[0]]()[: len(answer)]).max(), 0, 2 * ERROR, work)
    mine, tables, theirs = best_of(
        lambda: crl.solve(model, tolerance=ERROR), lambda: tables_of(make(states)), methods[ranked[0]], repeats=2
    )
    large = states >= 10**6
    memory = f"; peak {peak_megabytes(make, states):,.0f} MB" if large and sys.platform == "linux" else ""
    report(f"Solve {work}", "QuantEcon", mine, theirs, target, ranked[0] + memory)
    if large:
        report(f"Declaration to tables, {work}", "QuantEcon's solve", tables, theirs, 5)
    return ranked[:2]


if __name__ == "__main__":
    for name, make in (("slippery grid", models.slippery_grid), ("fast mixing", models.fast_mixing)):
        next(iter(quantecon_methods(quantecon_problem(make(100))).values()))()
        compare(name, make, 10**6, 4, compare(name, make, 10**5, 2))
