"""The way in: choose a method by the discount, and refuse any answer that was not certified."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from causal_rl.engine.solvers.costs import solve_by_costs
from causal_rl.engine.solvers.discounted import solve_discounted
from causal_rl.engine.solvers.iteration import Evaluator
from causal_rl.engine.solvers.problem import Accuracy, Floats, Integers, Problem, size
from causal_rl.engine.solvers.tables import Tables
from causal_rl.engine.solvers.undiscounted import solve_undiscounted
from causal_rl.errors import NotConverged, QueryError

LOOSEST_UNDISCOUNTED = 1e-6
"""Near-ties that can dawdle widen the bound without harming the values, so by default this much of max|V| will do."""


@dataclass(frozen=True, eq=False)
class Optimum:
    """Both V* and the value of ``policy`` lie within ``error_bound`` of ``values``, in every state.

    So following the policy loses at most twice ``error_bound``. ``q`` is r + γ P V as ``[state, action]``, if wanted.
    """

    values: Floats
    policy: Integers
    error_bound: float
    q: Floats | None = None


def optimise(
    tables: Tables,
    discount: float,
    tolerance: float | None = None,
    describe: Callable[[int], str] = "state {}".format,
    with_q: bool = False,
) -> Optimum:
    """Solve V = max_a (r + γ P V). With one action, this evaluates a policy.

    ``tolerance`` is absolute. The default is 1e-9 max|V|, or more where rounding and truncation allow no less.
    ``describe`` names a state, by its index, in an error.
    """
    if not 0 <= discount <= 1:
        raise QueryError(f"The discount must be between 0 and 1, but it is {discount}.")
    if tolerance is not None and not tolerance > 0:
        raise QueryError(f"The tolerance must be positive, but it is {tolerance}. Leave it out for the default.")
    if tables.states == 0:
        return Optimum(np.zeros(0), np.zeros(0, dtype=np.intp), 0.0)
    if not (finite := np.isfinite(tables.rewards)).all():
        row = int(finite.argmin())
        raise QueryError(
            f"The expected reward in {describe(row // tables.actions)} is {tables.rewards[row]}. "
            "Rewards must be finite: to forbid an action, give it a large cost such as -1e9."
        )

    accuracy, q = Accuracy.of(tables, tolerance), np.empty(len(tables.rewards) * with_q)
    if discount < 1:
        values, rows, bound, horizon = solve_discounted(tables, float(discount), accuracy, q)
    else:
        values, rows, bound, horizon = solve_by_costs(tables, accuracy) or solve_undiscounted(
            tables, accuracy, describe
        )
        q = tables.backup(values, 1.0) if with_q else q
    if not np.isfinite(bound):
        raise NotConverged("No error bound can be certified: episodes are too long for float64. Lower the discount.")
    loosest = LOOSEST_UNDISCOUNTED * size(values) if tolerance is None and discount == 1 else 0
    if bound > (wanted := max(accuracy.wanted(size(values), horizon), loosest)):
        raise NotConverged(
            f"The values can be certified to within {bound:.3g}, but not to the tolerance of {wanted:.3g}: errors of "
            f"rounding and truncation add up over about {horizon:.3g} steps. Raise the tolerance or lower the discount."
        )
    policy = rows - np.arange(0, len(tables.rewards), tables.actions)
    return Optimum(values, policy, float(bound), q.reshape(-1, tables.actions) if with_q else None)


def expected_visits(chain: csr_array, start: Floats) -> Floats:
    """Solve x = start + Pᵀx for a chain that ends. Where it ends then has a law that errs by under 1e-9 in all."""
    flow = Problem(chain.T.tocsr(), start, np.zeros(len(start), bool), np.arange(len(start) + 1), 1.0)
    visits = Evaluator()(flow, np.zeros(len(start)), lambda _: 1e-10 / len(start))
    if not np.abs(flow.backup(visits) - visits).sum() <= 1e-9:
        raise NotConverged("Where the episodes end cannot be certified: they are too long for float64.")
    return np.maximum(visits, 0)


def step_error(tables: Tables, values: Floats) -> float:
    """The most that rounding and truncation add to one backup among values of this size.

    In backward induction, ``bound = discount * bound + step_error(tables, values)``, taken with the new values of
    each stage, bounds their error.
    """
    return Accuracy.of(tables).slack(size(values))
