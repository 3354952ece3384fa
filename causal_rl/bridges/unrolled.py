"""A world written out over a number of steps, with a node for each variable at each step."""

import functools
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import cloudpickle
import numpy as np

from causal_rl.engine.columns import Columns, Evaluator, take
from causal_rl.engine.exact.enumeration import TRACE_FROM
from causal_rl.errors import MechanismError
from causal_rl.interventions.episodes import unused
from causal_rl.scm.distributions import Point
from causal_rl.scm.domains import FLAG, Number
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.outcomes import distinct_rows
from causal_rl.scm.programs import Program
from causal_rl.scm.variables import Variable
from causal_rl.scm.world import World

Choices = Mapping[str, Sequence[Any]]
"""For a parent that is not a number: the values that its column's entries pick from."""


@dataclass(frozen=True, eq=False)
class Node:
    """A variable at one step. ``sources`` maps the names that it reads to nodes, and ``program`` holds its params.

    Where the node ``running`` is 0 the episode is over, and this one takes its `rest` value without being evaluated.
    A ``carried`` node is a function of the step before: the state's copy, or the running flag.
    """

    variable: Variable
    step: int
    program: Program = field(repr=False)
    sources: Mapping[str, str]
    running: str | None = None
    carried: bool = False

    @property
    def name(self) -> str:
        return f"{self.variable.name}_{self.step}"

    @property
    def parents(self) -> list[str]:
        return [*self.sources.values(), *filter(None, [self.running])]

    @property
    def rest(self) -> Number:
        """The value after the end: 1 for ``terminated``, and otherwise 0 or the nearest that the domain holds."""
        if (domain := self.variable.domain) is None:
            return 0
        value = min(max(int(self.variable.name == "terminated"), domain.low), domain.high)
        return int(value) if domain.integer else float(value)

    @property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.program, trace_from=TRACE_FROM, warn=False)

    def inputs(self, columns: Columns, size: int) -> tuple[np.ndarray, Columns]:
        """From a column for each parent: the rows that are still running, and what the variable reads in them."""
        rows = np.flatnonzero(columns[self.running]) if self.running else np.arange(size)
        return rows, take({name: columns[source] for name, source in self.sources.items()}, rows)

    def accepts(self, values: np.ndarray) -> np.ndarray:
        if (domain := self.variable.domain) is None:
            return values == values
        low, high = domain.limits
        with np.errstate(invalid="ignore"):
            return (low <= values) & (values <= high) & (values % 1 == 0 if domain.integer else True)

    def parameters(self, inputs: Columns, size: int, choices: Choices) -> tuple[np.ndarray, list[Any]]:
        """The rows in which the variable has a law, and its parameters in those. The others are not yet errors."""
        if size and not choices:
            with suppress(MechanismError):
                return np.arange(size), self.evaluator.parameters(self.variable, inputs, size, self.step)
        chosen, groups = distinct_rows(list(inputs.values()), size)
        found, places = [], np.full(len(chosen), -1)
        for group, row in enumerate(chosen):
            with suppress(MechanismError):
                found.append(self.variable.parameters(self.row(inputs, row, choices), self.step))
                places[group] = len(found) - 1
        rows, law = np.flatnonzero(places[groups] >= 0), self.variable.law
        return rows, [
            _stacked([item[index] for item in found], law.vector)[places[groups[rows]]]
            if isinstance(declared, Mechanism)
            else declared
            for index, declared in enumerate(law.parameters)
        ]

    def row(self, inputs: Columns, row: int, choices: Choices) -> dict[str, Any]:
        picked = {name: options[inputs[name][row]] for name, options in choices.items()}
        return self.evaluator.row(self.variable, inputs, row) | picked

    def fail(self, inputs: Mapping[str, Any], value: Any) -> NoReturn:
        """Raise the error of ``inputs`` that give no law, or that gave a ``value`` outside the domain."""
        self.variable.parameters(inputs, self.step)
        self.variable.check(value, inputs, self.step)
        raise self.variable.error(f"failed at step {self.step}, but not again", inputs, "Make its function pure.")


class Packed(list[Node]):
    """Nodes that any pickler can store, lambdas included. What was compiled for them is left behind."""

    def __reduce__(self) -> tuple[Any, ...]:
        bare = {program: replace(program) for program in {node.program for node in self}}
        return _unpack, (cloudpickle.dumps([replace(node, program=bare[node.program]) for node in self]),)


def _unpack(nodes: bytes) -> Packed:
    return Packed(pickle.loads(nodes))


def unroll(world: World, steps: int) -> Packed:
    """The nodes from the start to the state after ``steps`` steps, parents first."""
    return Packed(node for step in range(steps + 1) for node in _nodes(world, step, steps))


def _nodes(world: World, step: int, steps: int) -> Iterator[Node]:
    arrival, running = world.arrival(step), None
    if any(world.step(earlier).can_end for earlier in range(step)):
        name = unused("running", [*world.dynamics.names, *world.model.action_domains])
        flag = _carried(world, Variable(name, _NOT_TERMINATED, FLAG, name), step)
        running = flag.name
        yield flag
    replaced = {}
    for name, source in arrival.inputs.items():
        if name == source:
            yield _carried(world, Variable(name, _copy_of(f"next_{name}"), arrival.domains[name], name), step)
        else:
            replaced[name] = f"next_{source}_{step - 1}"
    for program in [arrival, *[world.step(step)] * (step < steps)]:
        wanted = [name for name in program.by_name if name != "terminated" or program.can_end or running]
        for variable in program.needed(wanted):
            read = [name for name in variable.parents if name not in program.params]
            sources = {name: replaced.get(name, f"{name}_{step}") for name in read}
            yield Node(variable, step, program, sources, running)


def _carried(world: World, variable: Variable, step: int) -> Node:
    sources = {name: f"{name}_{step - 1}" for name in variable.parents}
    return Node(variable, step, world.step(step - 1), sources, carried=True)


@functools.cache
def _copy_of(name: str) -> Point:
    return Point(Mechanism(lambda value: value, [name]))


_NOT_TERMINATED = Point(Mechanism(lambda terminated: 1 - terminated, ["terminated"]))


def _stacked(results: list[Any], vector: bool) -> np.ndarray:
    if not vector:
        return np.array(results) if results else np.zeros(0, np.int64)
    longest = max(map(len, results), default=1)
    return np.array([(*result, *[0.0] * (longest - len(result))) for result in results]).reshape(-1, longest)
