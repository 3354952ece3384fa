"""The library's own kinds of policy: one with memory, one made of others, and tables."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, Space

from causal_rl.errors import ModelError, listing
from causal_rl.scm.capture import capture
from causal_rl.scm.domains import as_count
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.pickling import HoldsFunctions
from causal_rl.scm.variables import Uncovered

Known = Mapping[str, Any]
"""What a policy may read: each variable with its domain or None, and each param with its value."""


@dataclass(frozen=True, eq=False)
class Policy(HoldsFunctions):
    """A policy with finite memory: extra state variables, declared as a model's are.

    ``action`` is any other kind of policy, and may read the memory. ``initial`` starts each memory variable ``m``,
    and ``step`` gives its ``next_m``. Both may read the model's variables, and hold helpers of their own.
    """

    action: Any
    memory: Mapping[str, Space] = field(default_factory=dict)
    initial: Mapping[str, Any] = field(default_factory=dict)
    step: Mapping[str, Any] = field(default_factory=dict)


class Composite(HoldsFunctions):
    """A policy made of others."""

    def composed(self, convert: Callable[[Any], Policy], known: Known) -> Policy:
        """``convert`` gives any policy as a `Policy` with a declaration for each action variable."""
        raise NotImplementedError


class TablePolicy:
    """A deterministic policy, as a table with an axis for each variable that it reads.

    ``levels`` gives the values along each axis. A ``timed`` table has the step as its first axis, and its last row
    holds from then on. Call the policy with the variables' values, by name or in order, to get the action.
    A timed one also needs ``step``.
    If only some entries mean anything, ``solved`` marks them, and reading another is an error.
    A variable whose tail was ``cut`` is read, beyond the entries that were solved, at the nearest of them.
    """

    def __init__(
        self,
        levels: Mapping[str, Sequence[Any]],
        tables: Mapping[str, np.ndarray],
        timed: bool,
        solved: np.ndarray | None = None,
        cut: Collection[str] = (),
    ) -> None:
        self.levels, self.timed, self.cut = dict(levels), timed, tuple(cut)
        if solved is not None:
            tables, solved = extended(tables, solved, [timed + list(levels).index(name) for name in cut])
        self.solved = None if solved is None or solved.all() else capture(solved)
        self.tables = {action: capture(table) for action, table in tables.items()}

    def __call__(self, *values: Any, step: int | None = None, **named: Any) -> Any:
        if len(values) == 1 and isinstance(values[0], Mapping):
            named, values = {**values[0], **named}, ()
        elif len(values) == 1 and np.ndim(values[0]) == 1:
            values = tuple(values[0])
        seen = dict(zip(self.levels, values, strict=False)) | named
        if set(seen) != set(self.levels) or len(values) > len(self.levels):
            raise ModelError(f"This policy reads {listing(self.levels)}. Pass a value for each.")
        ordered = ([as_step(step)] if self.timed else []) + [np.asarray(seen[name]).item() for name in self.levels]
        actions = {action: self._reader(table)(*ordered).item() for action, table in self.tables.items()}
        return actions if len(actions) > 1 else actions.popitem()[1]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        tables = list(self.tables.values())
        return np.array(tables[0] if len(tables) == 1 else np.stack(tables, axis=-1), dtype=dtype)

    def declared(self) -> Policy:
        last = len(next(iter(self.tables.values()))) - 1
        clock = f"(clock to {last})"
        parents = [clock] * self.timed + list(self.levels)
        action = {name: Mechanism(self._reader(table), parents) for name, table in self.tables.items()}
        if not self.timed:
            return Policy(action)
        tick = Mechanism(lambda step: min(step + 1, last), [clock])
        return Policy(action, {clock: Discrete(last + 1)}, {clock: 0}, {f"next_{clock}": tick})

    def _reader(self, table: np.ndarray) -> Callable[..., Any]:
        levels, cut = list(self.levels.values()), [name in self.cut for name in self.levels]
        if not self.timed:
            return table_reader(table, levels, self.solved, cut)
        read, last = table_reader(table, [range(len(table)), *levels], self.solved, [False, *cut]), len(table) - 1
        return lambda step, *values: read(min(step, last), *values)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({', '.join(['step'] * self.timed + list(self.levels))} -> {', '.join(self.tables)})"
        )


class GridPolicy(TablePolicy):
    """A table over evenly spaced levels of real variables, which is read at the nearest."""

    def _reader(self, table: np.ndarray) -> Callable[..., Any]:
        axes = [
            (float(axis[0]), (len(axis) - 1) / float(axis[-1] - axis[0] or 1), len(axis) - 1)
            for axis in self.levels.values()
        ]

        def nearest(value: float, first: float, density: float, last: int) -> int:
            return min(max(round((value - first) * density), 0), last)

        return lambda *values: table[tuple(nearest(value, *axis) for value, axis in zip(values, axes, strict=True))]


def extended(
    tables: Mapping[str, np.ndarray], solved: np.ndarray, axes: Sequence[int]
) -> tuple[Mapping[str, np.ndarray], np.ndarray]:
    """With the first and the last solved entry of each line along these ``axes`` repeated out to its ends."""
    for axis in axes:
        size = solved.shape[axis]
        first, back = (marks.argmax(axis, keepdims=True) for marks in (solved, np.flip(solved, axis)))
        nearest = np.clip(np.arange(size).reshape(-1, *[1] * (solved.ndim - axis - 1)), first, size - 1 - back)
        tables = {action: np.take_along_axis(table, nearest, axis) for action, table in tables.items()}
        solved = np.take_along_axis(solved, nearest, axis)
    return tables, solved


def table_reader(
    table: np.ndarray, levels: list[Sequence[Any]], solved: np.ndarray | None = None, cut: Sequence[bool] = ()
) -> Callable[..., Any]:
    """A function that looks ``table`` up. It is plain Python, so that it compiles like any other mechanism."""
    axes = [
        (axis[0], axis[-1], None if isinstance(axis, range) else tuple(axis), clipped)
        for axis, clipped in zip(levels, cut or [False] * len(levels), strict=True)
    ]

    def place(value: Any, first: Any, last: Any, listed: tuple[Any, ...] | None, clipped: bool) -> Any:
        if clipped:
            value = min(max(value, first), last)
        if listed is None and (first <= value) & (value <= last) and value == int(value):
            return int(value) - first
        for index, level in enumerate(listed or ()):
            if value == level:
                return index
        raise Uncovered(
            f"The policy's table covers {'some of ' if listed else ''}{first}..{last}, and has no action for {value}. "
            "Solve or learn it under the same `do`, or call it from a function that maps this value to one it covers."
        )

    def read(*values: Any) -> Any:
        index = tuple(place(value, *axis) for value, axis in zip(values, axes, strict=True))
        if solved is not None and not solved[index]:
            raise Uncovered("This could not come up in the problem that was solved; solve it under the same `do`.")
        return table[index]

    return read


def as_step(step: int | None) -> int:
    """The step at which to read a timed table. There is no default, as a loop would then stay at it throughout."""
    if step is None:
        raise ModelError(
            "This table depends on the step, as it has a horizon or a timed `do`. Pass step=, counting from 0 in each "
            "episode, or let `to_agent(model, policy)` keep the count."
        )
    return as_count(step, "step")


def unwrap(policy: Any) -> Any:
    """The policy itself, if this is a solver's or a learner's result."""
    while hasattr(policy, "policy") and not callable(policy):
        policy = policy.policy
    return policy
