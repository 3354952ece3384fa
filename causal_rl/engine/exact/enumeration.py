"""Lists every way that a program can go from some inputs, with its probability.

A draw multiplies the rows by its outcomes. A column is dropped after its last use, and rows that no longer differ
are merged before the next draw, so noise is summed out as early as the graph allows.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from causal_rl.engine.columns import Columns, Evaluator, take
from causal_rl.errors import MechanismError, NotEnumerable, TooWide
from causal_rl.scm.evidence import Condition, with_predicates
from causal_rl.scm.outcomes import distinct_rows, spread
from causal_rl.scm.programs import Program
from causal_rl.scm.variables import Variable

MOST_ROWS = 2**23
TRACE_FROM = 400


@dataclass
class Cases:
    """Row i follows from input ``origin[i]``, which never falls. ``rewards`` is each input's expected reward.

    Where rewards are tracked, ``gain`` is a row's probability times its reward. ``peak`` is the most rows there were.
    """

    columns: Columns
    origin: np.ndarray
    probability: np.ndarray
    rewards: np.ndarray
    gain: np.ndarray | None = None
    cut: float = 0.0
    largest_reward: float = 0.0
    peak: int = 0
    drawn: set[str] = field(default_factory=set)

    def select(self, rows: np.ndarray, factor: np.ndarray | None = None) -> None:
        self.columns, self.origin = take(self.columns, rows), self.origin.take(rows)
        self.probability = self.probability.take(rows) if factor is None else self.probability.take(rows) * factor
        if self.gain is not None:
            self.gain = self.gain.take(rows) if factor is None else self.gain.take(rows) * factor

    def merge(self) -> None:
        differing = [column for name, column in self.columns.items() if name in self.drawn]
        chosen, groups = distinct_rows([self.origin, *differing], len(self.origin))
        self.probability = np.bincount(groups, self.probability)
        self.gain = None if self.gain is None else np.bincount(groups, self.gain)
        self.columns, self.origin = take(self.columns, chosen), self.origin.take(chosen)


class Enumerator:
    """Keeps the columns in ``wanted``, and only the cases that meet ``conditions``."""

    def __init__(
        self,
        program: Program,
        wanted: Iterable[str],
        conditions: tuple[Condition, ...] = (),
        *,
        scored: bool,
        tracked: bool = False,
    ) -> None:
        self.program, self.scored, self.tracked = with_predicates(program, conditions), scored, tracked
        self.wanted, self.conditions = set(wanted), {condition.name: condition for condition in conditions}
        self.evaluator = Evaluator(self.program, trace_from=TRACE_FROM)
        self.early = _elimination_order(self.program, list(self.conditions), [])
        self.order = _elimination_order(self.program, [*(program.results if scored else ()), *wanted], self.early)
        read = {*self.conditions, *(parent for variable in self.early for parent in variable.parents)}
        self.early_inputs = [name for name in program.inputs if name in read]
        self.last_use = {parent: variable for variable in self.order for parent in variable.parents}
        for variable in self.order:
            if variable.law.continuous and not (
                variable.name in self.conditions or self._only_its_mean_matters(variable)
            ):
                raise NotEnumerable(f"`{variable.name}` is continuous.")

    def _only_its_mean_matters(self, variable: Variable) -> bool:
        name = variable.name
        return name == "reward" and not (name in self.last_use or name in self.wanted or name in self.conditions)

    def __call__(self, inputs: Columns, size: int) -> Cases:
        columns = {name: inputs[source] for name, source in self.program.inputs.items()}
        if self.conditions:
            cases = self._meeting_conditions(columns, size)
        else:
            cases = Cases(columns, np.arange(size), np.ones(size), np.zeros(size), peak=size)
        self._extend(cases, self.order[len(self.early) :], size)
        if not len(cases.origin):
            cases.columns = {name: np.zeros(0, np.int64) for name in self.wanted}
        if self.tracked and cases.gain is None:
            cases.gain = np.zeros(len(cases.origin))
        return cases

    def _meeting_conditions(self, columns: Columns, size: int) -> Cases:
        """The evidence is worked through once for each setting of the inputs that bear on it, and then shared."""
        chosen, groups = distinct_rows([columns[name] for name in self.early_inputs], size)
        shared, count = {name: columns[name][chosen] for name in self.early_inputs}, len(chosen)
        cases = Cases(shared, np.arange(count), np.ones(count), np.zeros(count), peak=size)
        for name in self.conditions.keys() & shared.keys():
            cases.select(np.flatnonzero(self.conditions[name].holds(cases.columns[name])))
        self._extend(cases, self.early, count)
        if len(cases.origin) > count:
            cases.merge()
        starts = cases.origin.searchsorted(np.arange(count + 1))
        _require_room(np.diff(starts)[groups].sum(), "meeting the evidence")
        origin, places = spread(starts, groups)
        cases.select(places)
        cases.columns |= {name: column[origin] for name, column in columns.items() if name not in self.early_inputs}
        cases.origin, cases.rewards, cases.peak = origin, np.zeros(size), max(cases.peak, len(origin))
        return cases

    def _extend(self, cases: Cases, variables: list[Variable], size: int) -> None:
        mergeable = False
        for variable in variables:
            if not len(cases.origin):
                break
            if variable.random and mergeable and len(cases.origin) > 3 * size:
                cases.merge()
                mergeable = False
            self._add(variable, cases)
            if variable.random or cases.drawn.intersection(variable.parents):
                cases.drawn.add(variable.name)
            if variable.name == "reward" and self.scored and len(cases.origin):
                gain = cases.probability * cases.columns["reward"]
                cases.largest_reward = float(np.abs(cases.columns["reward"]).max())
                cases.gain, cases.rewards = (
                    (gain, cases.rewards) if self.tracked else (None, np.bincount(cases.origin, gain, size))
                )
            for name in [*variable.parents, variable.name]:
                if self.last_use.get(name, variable) is variable and name not in self.wanted and name in cases.columns:
                    mergeable |= name in cases.drawn
                    del cases.columns[name]

    def _add(self, variable: Variable, cases: Cases) -> None:
        evaluator, law, name, size = self.evaluator, variable.law, variable.name, len(cases.origin)
        condition = self.conditions.get(name)
        if not variable.random:
            cases.columns[name] = evaluator.draw(variable, cases.columns, size, None, None)
            if condition:
                cases.select(np.flatnonzero(condition.holds(cases.columns[name])))
            return
        parameters = evaluator.parameters(variable, cases.columns, size, None)
        if self._only_its_mean_matters(variable):
            values = np.broadcast_to(law.mean(*parameters), size)
            if not np.isfinite(values).all():
                raise MechanismError(
                    f"`reward` is drawn from {law!r}, which has no mean. Pick a law with lighter tails."
                )
        elif condition:
            density = np.broadcast_to(law.density(condition.value, *parameters), size)
            if np.isinf(density).any():
                raise NotEnumerable(f"`{name}` is continuous in some states, and has no spread in others.")
            cases.select(rows := np.flatnonzero(density), density[rows])
            values = np.full(
                len(rows), condition.value if law.continuous or condition.value % 1 else int(condition.value)
            )
        else:
            _require_room(law.width(*parameters) * size, f"drawing `{name}`")
            table, laws = law.outcomes(size, *parameters)
            source, places = table.spread(laws)
            cases.select(source, table.probabilities.take(places))
            values, cases.cut, cases.peak = (
                table.values.take(places),
                cases.cut + table.cut,
                max(cases.peak, len(source)),
            )
        cases.columns[name] = evaluator.checked(variable, values, cases.columns, None)


def _require_room(rows: float, what: str) -> None:
    if rows > MOST_ROWS:
        raise TooWide(f"{what} gives {rows:,.0f} cases at once, and the limit is {MOST_ROWS:,}.")


def _elimination_order(program: Program, targets: list[str], first: list[Variable]) -> list[Variable]:
    """``first``, then depth first from the targets, with functions as soon and draws as late as can be."""
    needed = {variable.name: variable for variable in program.needed(targets)}
    order = {variable.name: variable for variable in first}

    def add_functions() -> None:
        for name, variable in needed.items():
            if (
                name not in order
                and not variable.random
                and all(item in order or item not in needed for item in variable.parents)
            ):
                order[name] = variable

    add_functions()
    depth: dict[str, int] = {}
    for name, variable in needed.items():
        depth[name] = 1 + max((depth.get(parent, 0) for parent in variable.parents), default=0)
    pending = targets[::-1]
    while pending:
        name = pending[-1]
        if name in order or name not in needed:
            pending.pop()
        elif waiting := [parent for parent in needed[name].parents if parent in needed and parent not in order]:
            pending.append(max(waiting, key=depth.__getitem__))
        else:
            order[name] = needed[name]
            add_functions()
    return list(order.values())
