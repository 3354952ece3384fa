"""Policies: the mechanisms of the action variables, in each of the forms that users have them."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, Space

from causal_rl.errors import ModelError, listing, suggestion
from causal_rl.scm.capture import capture
from causal_rl.scm.distributions import SUM_TOLERANCE, Categorical, Distribution
from causal_rl.scm.domains import Domain, as_count
from causal_rl.scm.mechanisms import Mechanism, is_torch_module
from causal_rl.scm.pickling import HoldsFunctions
from causal_rl.scm.scipy_laws import is_scipy_law
from causal_rl.scm.variables import as_batch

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
    """

    def __init__(
        self,
        levels: Mapping[str, Sequence[Any]],
        tables: Mapping[str, np.ndarray],
        timed: bool,
        solved: np.ndarray | None = None,
    ) -> None:
        self.levels, self.timed = dict(levels), timed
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
        if not self.timed:
            return _reader(table, list(self.levels.values()), self.solved)
        read, last = _reader(table, [range(len(table)), *self.levels.values()], self.solved), len(table) - 1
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


def _reader(table: np.ndarray, levels: list[Sequence[Any]], solved: np.ndarray | None = None) -> Callable[..., Any]:
    """A function that looks ``table`` up. It is plain Python, so that it compiles like any other mechanism."""
    axes = [(axis[0], axis[-1], None if isinstance(axis, range) else tuple(axis)) for axis in levels]

    def place(value: Any, first: Any, last: Any, listed: tuple[Any, ...] | None) -> Any:
        if not (first <= value) & (value <= last) or (listed is None and value != int(value)):
            raise IndexError(f"the policy's table covers {first}..{last}")
        return int(value) - first if listed is None else listed.index(value)

    def read(*values: Any) -> Any:
        index = tuple(place(value, *axis) for value, axis in zip(values, axes, strict=True))
        if solved is not None and not solved[index]:
            raise LookupError("this could not come up in the problem that was solved; solve it under the same `do`")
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


def as_policy(
    policy: Any, actions: Mapping[str, Domain], observed: Mapping[str, Domain | None], known: Known
) -> Policy:
    """Any kind of policy as a `Policy` whose ``action`` holds a declaration for each action variable."""
    policy = unwrap(policy)
    if isinstance(policy, Composite):
        return policy.composed(lambda part: as_policy(part, actions, observed, known), known)
    if isinstance(policy, TablePolicy):
        policy = policy.declared()
    if isinstance(policy, Policy):
        own = policy
        inner = as_policy(own.action, actions, observed, {**known, **dict.fromkeys([*own.memory, *own.step])})
        parts = ({**getattr(own, part), **getattr(inner, part)} for part in ("memory", "initial", "step"))
        return Policy(inner.action, *parts)
    if isinstance(policy, Mapping) and policy and all(isinstance(key, str) for key in policy):
        return _action_by_action(policy, actions, observed, known)
    if isinstance(policy, Mapping):
        policy = Mechanism(_dictionary_reader(dict(policy)), list(observed))
    elif is_torch_module(policy):
        policy = Mechanism(policy, list(observed))
    elif isinstance(policy, list | tuple) or (hasattr(policy, "shape") and policy.shape):
        return _from_array(policy, actions, observed)
    elif isinstance(policy, Distribution) or is_scipy_law(policy) or not callable(policy):
        if not isinstance(policy, Mechanism):
            if len(actions) > 1:
                raise ModelError(
                    f"The actions are {listing(actions)}. Give the policy as a dict, with an entry for each."
                )
            return Policy(dict.fromkeys(actions, policy))
    return Policy(_from_function(policy, actions, known))


def _dictionary_reader(table: dict[Any, Any]) -> Callable[..., Any]:
    tuples = isinstance(next(iter(table), None), tuple)
    return lambda *values: table[values if tuples else values[0]]


def _action_by_action(
    policy: Mapping[str, Any], actions: Mapping[str, Domain], observed: Mapping[str, Any], known: Known
) -> Policy:
    for name in policy.keys() - actions.keys():
        raise ModelError(f"The policy sets `{name}`, which is not an action. {suggestion(name, actions)}")
    if missing := [name for name in actions if name not in policy]:
        raise ModelError(f"The policy does not set {listing(missing)}. Give it an entry for each action.")
    parts = [as_policy(policy[name], {name: domain}, observed, known) for name, domain in actions.items()]
    fields = ("action", "memory", "initial", "step")
    return Policy(*({key: item for part in parts for key, item in getattr(part, name).items()} for name in fields))


def _from_array(policy: Any, actions: Mapping[str, Domain], observed: Mapping[str, Domain | None]) -> Policy:
    """Actions with an axis for each observed variable, or probabilities with a further axis for the action."""
    try:
        table = np.asarray(policy.detach().cpu() if hasattr(policy, "detach") else policy)
    except ValueError:
        raise ModelError("The rows of the policy's table differ in length. Make it rectangular.") from None
    if table.dtype.kind not in "biuf":
        raise ModelError(f"A policy table holds numbers, not {table.dtype}.")
    if continuous := [name for name, domain in observed.items() if domain and not domain.integer]:
        raise ModelError(f"A table cannot be the policy, because {listing(continuous)} is continuous. Use a function.")
    sizes = [*table.shape, *[0] * len(observed)]
    levels: list[Sequence[Any]] = [
        range(int(domain.low), int(domain.high) + 1) if domain else range(size)
        for domain, size in zip(observed.values(), sizes, strict=False)
    ]
    shape, (name, domain) = tuple(map(len, levels)), next(iter(actions.items()))
    read = Mechanism(_reader(table, levels), list(observed)) if table.shape[: len(shape)] == shape else None
    if read and len(actions) == 1 and table.shape == shape:
        return Policy({name: read})
    if read and len(actions) == 1 and domain.integer and table.shape == (*shape, domain.size):
        # A row of zeros is the custom for a terminal state. It is an error only if an episode has to act there.
        if not table.any() or not _are_probabilities(table[table.any(axis=-1)]):
            raise ModelError(
                f"The policy's table has a column for each value of `{name}`, so its rows must be probabilities that "
                "sum to 1. If it holds Q-values, pass table.argmax(-1)."
            )
        return Policy({name: Categorical(read, int(domain.low))})
    if read and len(actions) > 1 and table.shape == (*shape, len(actions)):
        columns = zip(actions, np.moveaxis(table, -1, 0), strict=True)
        return Policy({name: Mechanism(_reader(column, levels), list(observed)) for name, column in columns})
    wider = f"{(*shape, len(actions))}" if len(actions) > 1 else f"{shape}"
    mixed = f", or {(*shape, domain.size)} for probabilities" if len(actions) == 1 and domain.integer else ""
    raise ModelError(
        f"The policy's table has shape {table.shape}. With an axis for each of {listing(observed)}, "
        f"it must be {wider}{mixed}."
    )


def _are_probabilities(rows: np.ndarray) -> bool:
    return bool(rows.min() >= 0 and np.abs(rows.sum(axis=-1, dtype=float) - 1).max() <= SUM_TOLERANCE)


def _from_function(policy: Any, actions: Mapping[str, Domain], known: Known) -> dict[str, Any]:
    mechanism = policy if isinstance(policy, Mechanism) else Mechanism(policy)
    name, domain = next(iter(actions.items()))
    if len(actions) == 1 and not (mechanism.batched and domain.integer):
        return {name: mechanism}
    try:
        mechanism = mechanism.captured(known)
    except ModelError as error:
        raise ModelError(f"The policy {error}") from None
    if len(actions) > 1:
        return _split(mechanism, actions)
    scores = _probe(mechanism, known)
    if scores is None or scores.ndim < 2 or scores.shape[1] == 1:
        return {name: mechanism}
    if scores.shape[1:] != (domain.size,):
        raise ModelError(f"The policy gives {scores.shape[1]} scores, but `{name}` has {domain.size} values.")
    if _are_probabilities(scores):
        return {name: Categorical(mechanism, int(domain.low))}
    score, low = mechanism.fn, domain.low
    return {name: Mechanism(lambda *columns: low + _best(np.asarray(score(*columns))), mechanism.reads, True)}


def _best(scores: np.ndarray) -> np.ndarray:
    unusable = np.isnan(scores).any(axis=1)
    return np.where(unusable, math.nan, scores.argmax(axis=1)) if unusable.any() else scores.argmax(axis=1)


def _probe(mechanism: Mechanism, known: Known) -> np.ndarray | None:
    """A batched policy's output on a few inputs, to see what form it has. If it fails, running it will say why."""

    def column(source: Any) -> Any:
        if source is not None and not isinstance(source, Domain):
            return as_batch(source, 7)
        domain = source or Domain(True, 0, 1)
        middle = min(max(0, domain.low), domain.high)
        return np.linspace(max(domain.low, middle - 9), min(domain.high, middle + 9), 7).astype(domain.dtype)

    try:
        return np.asarray(mechanism.fn(*(column(known.get(parent)) for parent in mechanism.reads)))
    except Exception:
        return None


def _split(mechanism: Mechanism, actions: Collection[str]) -> dict[str, Any]:
    """One mechanism for each action, from a function that returns them all: in order, or as a dict."""
    fn, batched, count = mechanism.fn, mechanism.batched, len(actions)

    def part(index: int, name: str) -> Callable[..., Any]:
        def action(*values: Any) -> Any:
            chosen = fn(*values)
            if type(chosen) is dict:
                return chosen[name]
            if batched and not isinstance(chosen, list | tuple):
                chosen = np.asarray(chosen).T
            if len(chosen) != count:
                raise ValueError(f"the policy must return {count} actions")
            return chosen[index]

        return action

    return {name: Mechanism(part(index, name), mechanism.reads, batched) for index, name in enumerate(actions)}
