"""Policy iteration, and the linear solves inside it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np
from scipy.sparse import csr_array, eye_array

from causal_rl.engine.solvers.problem import Floats, Goal, Integers, Problem, size
from causal_rl.progress import progress

Inverse = Callable[[Floats, float], Floats]  # b ↦ (I − γP)⁻¹ b, with the relative residual to aim for.

DENSE = 200  # Up to this many states, a dense solve beats a sparse one.
SCATTERED_FACTORS = 15_000  # Up to this many states, even dense factors fit in memory.
LOOSE_ROUNDS = 25
PATIENCE = 5  # Rounds in which the values fail to rise before the gains are put down to rounding.


def iterate_policies(
    problem: Problem, rows: Integers, values: Floats, goal: Goal, check: Callable[[Problem], None] = lambda chain: None
) -> tuple[Floats, Integers]:
    """Improve the policy ``rows`` until no state gains more than half the goal. ``check`` sees each new chain.

    A state changes its row only for a strict gain. Each improvement looks some sweeps ahead, since otherwise news of
    a distant reward would travel one state for each linear solve.
    """
    evaluate, stalls = Evaluator(), 0
    chain = problem.following(rows)
    values = evaluate(chain, values, goal)
    with progress("Improving the policy") as advance:
        for done in count():
            least_gain = goal(values) / 2
            if stalls == PATIENCE or not (problem.greedy(values)[0] - chain.backup(values) > least_gain).any():
                break
            ahead = _look_ahead(problem, values, goal, sweeps=2 * done)
            highest, greedy = problem.greedy(ahead, tie=least_gain / 2)
            rows = np.where(highest - chain.backup(ahead) > least_gain, greedy, rows)
            chain = problem.following(rows)
            check(chain)
            before, values = values, evaluate(chain, ahead, goal)
            stalls += not (values - before).sum() > 0
            advance(1)
    return values, rows


def iterate_loosely(problem: Problem, goal: Goal) -> Floats:
    """Policy iteration with rough Krylov solves, for scattered successors, where one slow mode holds up sweeps."""
    values = np.zeros(problem.states)
    with progress("Improving the policy") as advance:
        for done in range(LOOSE_ROUNDS):
            for _ in range(2 if done else 8):
                before, (values, rows) = values, problem.greedy(values)
            residual = size(values - before)
            if not goal(values) < residual < np.inf:
                break
            chain = problem.following(rows)
            values += _by_krylov(chain)(chain.backup(values) - values, 1e-2)
            advance(1)
    return values


def _look_ahead(problem: Problem, values: Floats, goal: Goal, sweeps: int) -> Floats:
    if problem.large and problem.local:
        from causal_rl.engine.solvers.sweeps import settle

        untried = problem.discount == 1 and not sweeps  # With a discount, full batches have already been tried.
        settle(problem, values := values.copy(), goal, batch=0 if untried else 2 + sweeps)
        return values
    for _ in range(min(sweeps, 3) if problem.large else sweeps):
        values = problem.greedy(values)[0]
    return values


class Evaluator:
    """Solves V = r + γ P V by iterative refinement, and remembers which methods have failed on earlier chains."""

    def __init__(self) -> None:
        self.methods: list[Callable[[Problem], Inverse]] = []

    def __call__(self, chain: Problem, values: Floats, goal: Goal) -> Floats:
        inverse = None
        residual = chain.backup(values) - values
        with progress("Evaluating the policy") as advance:
            while (error := size(residual)) > (enough := goal(values) / 2):
                if not self.methods or chain.factorable:
                    self.methods = _methods(chain)
                inverse = inverse or self.methods[0](chain)
                refined = values + error * inverse(residual / error, max(enough / error / 2, 1e-10))
                left = chain.backup(refined) - refined
                if size(left) < error:
                    values, residual = refined, left
                if not size(left) <= max(error / 10, enough):
                    if len(self.methods) == 1 or error < 1e-15 * size(values):  # Only rounding is left.
                        break
                    self.methods, inverse = self.methods[1:], None
                advance(1)
        return values


def _methods(chain: Problem) -> list[Callable[[Problem], Inverse]]:
    """In the order to try them. Where successors are scattered, LU factors are nearly dense."""
    if chain.factorable:
        return [_by_factors]
    if not chain.large:
        return [_by_krylov, _by_factors]
    if chain.local:
        return [_by_sweeps, _by_krylov, _by_factors]
    return [_by_krylov, _by_sweeps, _by_factors] if chain.states <= SCATTERED_FACTORS else [_by_krylov, _by_sweeps]


def _by_sweeps(chain: Problem) -> Inverse:
    from causal_rl.engine.solvers.sweeps import settle

    def inverse(right: Floats, precision: float) -> Floats:
        settle(replace(chain, rewards=right), solution := np.zeros(chain.states), lambda _: precision)
        return solution

    return inverse


def _by_krylov(chain: Problem) -> Inverse:
    """BiCGSTAB, preconditioned by one Gauss-Seidel sweep in each direction if that is worth loading Numba."""
    from scipy.sparse.linalg import LinearOperator, bicgstab

    matrix, preconditioner = _matrix(chain), None
    if chain.large:
        from causal_rl.engine.solvers.sweeps import there_and_back

        preconditioner = LinearOperator(matrix.shape, partial(there_and_back, chain), dtype=float)

    def inverse(right: Floats, precision: float) -> Floats:
        with np.errstate(all="ignore"):  # A breakdown shows in the residual.
            return bicgstab(matrix, right, rtol=precision, maxiter=150, M=preconditioner)[0]

    return inverse


def _by_factors(chain: Problem) -> Inverse:
    """LU factors. A matrix that is singular to float64 gives no correction, and so fails to be certified."""
    try:
        if chain.states <= DENSE:
            dense = np.linalg.inv(np.eye(chain.states) - chain.discount * chain.transitions.toarray())
            return lambda right, _: dense @ right
        from scipy.sparse.linalg import splu

        factors = splu(_matrix(chain).tocsc(), diag_pivot_thresh=0.0)  # An M-matrix needs no pivoting.
        return lambda right, _: factors.solve(right)
    except (np.linalg.LinAlgError, RuntimeError):
        return lambda right, _: 0 * right


def _matrix(chain: Problem) -> csr_array:
    return eye_array(chain.states, format="csr") - chain.discount * chain.transitions
