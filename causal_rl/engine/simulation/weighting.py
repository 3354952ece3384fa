"""Runs one step so that it agrees with the evidence, and says how much each episode then weighs.

Evidence on a draw fixes it, and the weight is its probability or density. Evidence on a function of continuous noise
is solved for that noise, and the weight is the density over the slope; at a bound that clips it, the noise is drawn
from the tail beyond. Anything else keeps the episodes that agree.
"""

import contextlib
from collections.abc import Callable, Iterable

import numpy as np

from causal_rl.engine import noise
from causal_rl.engine.columns import Columns, Evaluator, take
from causal_rl.errors import MechanismError, Unsolvable
from causal_rl.scm.evidence import Condition, with_predicates
from causal_rl.scm.programs import Program
from causal_rl.scm.variables import Variable

SLIVER = 1e-20
"""A density counts as the probability of an interval this wide, so that any point mass at the value outweighs it."""

_TAILS = np.array([1e-10, 1e-6, 1e-3, 0.02, 0.1, 0.2, 0.3, 0.4])
_GRID = np.concatenate([_TAILS, [0.5], 1 - _TAILS[::-1]])
MOST_POINT_MASSES = 32

Gap = Callable[[np.ndarray], np.ndarray]
"""How far a variable is from its observed value, in each episode, as a function of one draw."""


class Weighing:
    """After `run`, ``rows`` are the episodes that can agree, and ``columns`` and ``log_weights`` go with them."""

    def __init__(self, program: Program, conditions: tuple[Condition, ...], trace_from: float, step: int) -> None:
        self.program, self.conditions, self.step = with_predicates(program, conditions), conditions, step
        self.evaluator = Evaluator(self.program, trace_from=trace_from, warn=False)
        self.unmet: Condition | None = None

    def run(self, inputs: Columns, keys: np.ndarray, wanted: Iterable[str]) -> None:
        program = self.program
        self.columns = {name: inputs[source] for name, source in program.inputs.items()}
        self.keys, self.rows, self.log_weights = keys, np.arange(len(keys)), np.zeros(len(keys))
        order = {name: place for place, name in enumerate([*program.inputs, *program.by_name])}

        def freedom(condition: Condition) -> tuple[int, int]:
            """Evidence that few draws can meet chooses first. That also puts causes before their effects."""
            return sum(item.law.continuous for item in program.needed([condition.name])), order[condition.name]

        for condition in sorted(self.conditions, key=freedom):
            with np.errstate(all="ignore"):
                weights = np.broadcast_to(self._weigh(condition), len(self.rows))
            kept = np.flatnonzero(weights > 0)
            self.columns, self.keys, self.rows = take(self.columns, kept), self.keys[kept], self.rows[kept]
            self.log_weights = self.log_weights[kept] + np.log(weights[kept])
            if not len(kept):
                self.unmet = condition
                return
        self._compute(self._pending(wanted), self.columns)
        for condition in self.conditions:  # Going on from the logged value keeps its rounding from adding up.
            if condition.slack and self.columns[condition.name].dtype.kind == "f":
                self.columns[condition.name] = np.full(len(self.rows), float(condition.value))

    def _pending(self, targets: Iterable[str]) -> list[Variable]:
        return [variable for variable in self.program.needed(targets) if variable.name not in self.columns]

    def _noise(self, variable: Variable) -> np.ndarray | None:
        return noise.draw(self.keys, variable.noise, self.step) if variable.random else None

    def _compute(self, variables: Iterable[Variable], columns: Columns) -> Columns:
        for variable in variables:
            columns[variable.name] = self.evaluator.draw(
                variable, columns, len(self.keys), self._noise(variable), self.step
            )
        return columns

    def _weigh(self, condition: Condition) -> np.ndarray:
        name, size = condition.name, len(self.keys)
        if name in self.columns:
            return condition.holds(self.columns[name]).astype(float)
        *ancestors, variable = self._pending([name])
        if variable.random:
            self._compute(ancestors, self.columns)
            density = variable.law.density(
                condition.value, *self.evaluator.parameters(variable, self.columns, size, self.step)
            )
            whole = not variable.law.continuous and condition.value % 1 == 0 and not variable.domain
            self.columns[name] = np.full(size, int(condition.value) if whole else condition.value)
            return np.where(np.isinf(density), 1.0, density * SLIVER) if variable.law.continuous else density
        natural = self._compute([*ancestors, variable], dict(self.columns))
        pivots = [item for item in reversed(ancestors) if item.law.continuous]
        values, pending = natural[name], [*ancestors, variable]
        if pivots and values.dtype.kind == "f" and len(np.unique(values)) > min(MOST_POINT_MASSES, size // 2):
            if len(pivots) > 1:  # Solving for the draw that matters most gives the most even weights.
                pivots.sort(key=lambda pivot: -self._influence(condition, pivot, pending, natural))
            for pivot in pivots:
                if (weights := self._invert(condition, pivot, pending, natural)) is not None:
                    return weights
            if not condition.holds(values).any():  # Otherwise it is a point mass, as a rounded value is.
                raise Unsolvable(
                    f"The evidence {condition.label} at step {self.step} cannot be solved for its noise: "
                    f"`{condition.name}` must rise or fall steadily with one continuous draw of its step. Give a range "
                    f"instead, as in lambda x: abs(x - {condition.value:g}) < 0.01.",
                    condition.label,
                )
        self.columns = natural
        return condition.holds(values).astype(float)

    def _gap(self, condition: Condition, pivot: Variable, pending: list[Variable], natural: Columns) -> Gap:
        *between, target = moved = _descendants(pivot, pending)
        read = {parent for variable in moved for parent in variable.parents} - {item.name for item in [pivot, *moved]}
        fixed = {name: natural[name] for name in read if name in natural}
        # Where a log has pinned everything else down, all the episodes are one, and one of them does for all.
        alike = not any(item.random for item in between) and all(np.ptp(column) == 0 for column in fixed.values())

        def gap(value: np.ndarray) -> np.ndarray:
            size = 1 if alike and np.ptp(value) == 0 else len(value)
            columns = {name: column[:size] for name, column in (fixed | {pivot.name: value}).items()}
            for variable in between:
                columns[variable.name] = self.evaluator.draw(variable, columns, size, self._noise(variable), self.step)
            found = self.evaluator.unchecked(target, columns, size, None, self.step) - condition.value
            return np.broadcast_to(found, len(value))

        return gap

    def _quantiles(self, pivot: Variable, natural: Columns, levels: Iterable[float]) -> np.ndarray:
        size = len(self.keys) if natural.keys() & {*pivot.parents} else 1
        found = [self.evaluator.unchecked(pivot, natural, size, np.full(size, u), self.step) for u in levels]
        return np.repeat(found, len(self.keys) // size, axis=1)

    def _influence(self, condition: Condition, pivot: Variable, pending: list[Variable], natural: Columns) -> float:
        low, high = map(self._gap(condition, pivot, pending, natural), self._quantiles(pivot, natural, (0.2, 0.8)))
        return float(np.abs(high - low).mean())

    def _invert(
        self, condition: Condition, pivot: Variable, pending: list[Variable], natural: Columns
    ) -> np.ndarray | None:
        """Move ``pivot`` until the last of ``pending`` has the observed value. None if that could miss a root."""
        size, gap = len(self.keys), self._gap(condition, pivot, pending, natural)
        *between, target = _descendants(pivot, pending)
        parameters = self.evaluator.parameters(pivot, natural, size, self.step)
        grid = self._quantiles(pivot, natural, _GRID)
        gaps = np.array([gap(value) for value in grid])
        _widen(grid, gaps, gap, lambda value: pivot.law.density(value, *parameters) > 0)
        rises = np.diff(gaps, axis=0)
        nudge = 1e-5 * (grid[-5] - grid[4])
        drawn = natural[pivot.name]
        flat = gap(drawn + nudge) == gap(drawn - nudge)
        steady = (rises >= 0).all(axis=0) | (rises <= 0).all(axis=0)
        if not steady.all() or len(np.unique(natural[target.name][flat])) > MOST_POINT_MASSES:
            return None
        root = _bisect(gap, grid[0], grid[-1], np.sign(gaps[-1] - gaps[0]))
        left, right = np.abs(gap(root - nudge)) / nudge, np.abs(gap(root + nudge)) / nudge
        smooth = (
            (gaps[0] * gaps[-1] < 0)
            & (left < 100 * right)
            & (right < 100 * left)
            & (np.abs(gap(root)) < 1e-3 * nudge * left)
        )
        density = pivot.law.density(root, *parameters) * 2 / (left + right)
        point_mass = flat & condition.holds(natural[target.name])
        solved = smooth & ~point_mass
        values, weights = np.where(solved, root, drawn), np.where(solved, density * SLIVER, point_mass)
        for end, inner in ((0, 1), (-1, -2)):
            clipped = (gaps[end] == gaps[inner]) & (np.abs(gaps[end]) <= condition.tolerance)
            if clipped.any():
                inside, mass = self._in_tail(pivot, natural, gap, gaps[end], upper=end == -1)
                values, weights = np.where(clipped, inside, values), np.where(clipped, mass, weights)
        self.columns = self._compute(between, natural | {pivot.name: values})
        self.columns[target.name] = np.full(size, float(condition.value))
        return weights

    def _in_tail(
        self, pivot: Variable, natural: Columns, gap: Gap, level: np.ndarray, upper: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """A draw from the tail in which the gap is flat at ``level``, and that tail's probability.

        Waiting for episodes to land there by chance would thin them out at every step that meets a bound.
        """
        size = len(self.keys)

        def quantile(share: np.ndarray) -> np.ndarray:
            share = np.clip(share, _TAILS[0], 1 - _TAILS[0])
            return self.evaluator.unchecked(pivot, natural, size, 1 - share if upper else share, self.step)

        mass = _bisect(
            lambda share: np.where(gap(quantile(share)) == level, -1, 1), np.zeros(size), np.ones(size), np.ones(size)
        )
        return quantile(mass * noise.draw(self.keys, pivot.noise, self.step)), mass


def _descendants(pivot: Variable, pending: list[Variable]) -> list[Variable]:
    moved = {pivot.name}
    for variable in pending:
        if moved.intersection(variable.parents):
            moved.add(variable.name)
    return [variable for variable in pending if variable.name in moved and variable is not pivot]


def _widen(grid: np.ndarray, gaps: np.ndarray, gap: Gap, possible: Callable[[np.ndarray], np.ndarray]) -> None:
    """Push the ends of ``grid`` out where the root lies beyond them, as it does when the evidence is an outlier."""
    median = grid[len(grid) // 2]
    for end, other in [(0, -1), (-1, 0)] * 3:
        further = median + 1.8 * (grid[end] - median)
        short = (gaps[end] * gaps[other] > 0) & (np.abs(gaps[end]) < np.abs(gaps[other])) & possible(further)
        if short.any():
            further = np.where(short, further, grid[end])
            with contextlib.suppress(MechanismError):  # A mechanism need not work where no draw would ever take it.
                gaps[end], grid[end] = gap(further), further


def _bisect(gap: Gap, low: np.ndarray, high: np.ndarray, sign: np.ndarray) -> np.ndarray:
    for _ in range(56):
        middle = (low + high) / 2
        below = sign * gap(middle) < 0
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return (low + high) / 2
