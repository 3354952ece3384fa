"""The optimal policy of a finite model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

from causal_rl.engine.exact.control import optimal_control
from causal_rl.engine.exact.transitions import MOST_CASES, Budget
from causal_rl.engine.threads import thread_count
from causal_rl.errors import MechanismError, NotConverged, NotEnumerable, QueryError, listing, require_choice
from causal_rl.interventions.episodes import unused
from causal_rl.interventions.questions import Question
from causal_rl.interventions.values import Value
from causal_rl.scm.capture import freeze
from causal_rl.scm.domains import as_number
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.policies import TablePolicy
from causal_rl.scm.timed import DoLike, GivenLike
from causal_rl.scm.world import FREE

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Over = Literal["domain", "reachable"]


@dataclass(frozen=True, eq=False)
class Solution:
    """Optimal values, within ``error_bound``. ``value`` is the optimum from the model's start.

    ``v`` has the ``axes`` listed: the step if the solution depends on time, each state variable, then each observed
    step variable. ``q`` has a further axis for each action variable. Both are NaN where a decision cannot come up.
    """

    policy: TablePolicy
    v: np.ndarray
    q: np.ndarray
    value: Value
    error_bound: float
    discount: float
    axes: dict[str, Sequence[float]]
    _actions: dict[str, range] = field(repr=False)

    def to_frame(self, q: bool = False) -> "pd.DataFrame":
        """A row for each decision, with its best action and ``v``. With ``q``, a row for each action of each."""
        import pandas as pd

        axes = self.axes | (self._actions if q else {})
        grids = np.meshgrid(*map(np.asarray, axes.values()), indexing="ij", copy=False)
        table = self.q if q else self.v
        columns = dict(zip(axes, grids, strict=True)) | ({} if q else self.policy.tables)
        columns[unused("q" if q else "v", columns)] = table
        return pd.DataFrame({name: column[~np.isnan(table)] for name, column in columns.items()})

    def plot(self, *variables: str) -> "Figure":
        """The values and the best actions at step 0, over one or two ``variables``, with the others at their best."""
        from causal_rl.plots import plot_tables

        tables = {"value": self.v} | self.policy.tables
        tables = {name: table[0] if self.policy.timed else table for name, table in tables.items()}
        return plot_tables(tables, self.policy.levels, variables)

    def __repr__(self) -> str:
        shape = " × ".join(f"{len(levels):,} {name}" for name, levels in self.axes.items())
        return (
            f"Solution(value {self.value.mean:.8g} from the start, over {shape}, error at most {self.error_bound:.1e})"
        )


def solve(
    model: CausalMDP,
    *,
    tolerance: float | None = None,
    do: DoLike = None,
    given: GivenLike = None,
    horizon: int | None = None,
    discount: float | None = None,
    over: Over = "domain",
    full_state: bool = False,
    threads: int | None = None,
) -> Solution:
    """V* and Q* to within ``tolerance``, which by default is about 1e-9 of the largest value.

    It covers every declared state, since a `do` can lead to any, unless ``over="reachable"``. A horizon, or a ``do``
    at chosen steps, makes the solution depend on time. ``given`` is evidence on the start, and changes ``value`` only.
    """
    question = Question.of(model, FREE, do, given, horizon, discount)
    require_full_view(model, full_state, "solve")
    reachable = only_reachable(over)
    if tolerance is not None and not (as_number(tolerance) or 0) > 0:
        raise QueryError(f"tolerance must be a positive number, not {tolerance!r}.")
    question.require_start_evidence("solve")
    budget = Budget(MOST_CASES, thread_count(threads))
    with over_states(reachable):
        control = optimal_control(
            question.world, question.evidence, question.horizon, question.discount, tolerance, reachable, budget
        )
    if tolerance is not None and control.error_bound > tolerance:
        raise NotConverged(f"Rounding allows an error bound of {control.error_bound:.1e} at best. Raise `tolerance`.")

    timed = question.horizon is not None or len(control.v) > 1
    axes = ({unused("step", control.levels): range(len(control.v))} if timed else {}) | control.levels
    shape, actions = tuple(map(len, axes.values())), control.actions
    tables = {name: freeze(column) for name, column in actions.decode(control.policy.reshape(shape)).items()}
    return Solution(
        TablePolicy(control.levels, tables, timed, ~np.isnan(control.v).reshape(shape), control.cut),
        control.v.reshape(shape),
        control.q.reshape(shape + actions.shape),
        Value(control.start_value, error_bound=control.error_bound),
        control.error_bound,
        question.discount,
        axes,
        {name: range(int(domain.low), int(domain.high) + 1) for name, domain in actions.domains.items()},
    )


def require_full_view(model: CausalMDP, full_state: bool, caller: str) -> None:
    if model.hidden and not full_state:
        raise QueryError(
            f"{listing(model.hidden)} {'is' if len(model.hidden) == 1 else 'are'} hidden from the agent, but "
            f"`{caller}` works on the whole state. Pass full_state=True to let it see that, or add it to `observe`."
        )


def only_reachable(over: Over) -> bool:
    require_choice(over, "over", Over)
    return over == "reachable"


@contextmanager
def over_states(reachable: bool) -> Iterator[None]:
    """Adds the way out to what can go wrong in listing a model's states."""
    try:
        yield
    except NotEnumerable as reason:
        raise NotEnumerable(f"This needs a finite model that can be listed: {reason} Declare a coarser one.") from None
    except MechanismError as error:
        if not reachable:
            error.args = (f'{error} Or, if that state cannot occur, pass over="reachable".',)
        raise
