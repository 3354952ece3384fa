"""Evaluates a program's variables on NumPy columns, with a row for each episode or each case.

A function runs as its traced formula where it has one. Flagged rows, and functions that do not trace, go to Python.
"""

import functools
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from causal_rl.engine.purity import without_noise
from causal_rl.engine.tracing import Graph, Node, Untraceable, trace
from causal_rl.engine.tracing.expressions import Formula
from causal_rl.errors import UncompiledWarning
from causal_rl.scm.counts import Count
from causal_rl.scm.distributions import Distribution
from causal_rl.scm.domains import LARGEST_INTEGER, as_number
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.outcomes import distinct_rows
from causal_rl.scm.programs import Program
from causal_rl.scm.scipy_laws import ScipyLaw
from causal_rl.scm.variables import Variable, as_batch

Columns = dict[str, np.ndarray]
MOST_LISTED = 2**22
FEWEST_GUESSED = 64
_warned: set[tuple[str, Any]] = set()


class Evaluator:
    """With ``fast`` it rounds as a fast kernel does. Fewer than ``trace_from`` rows go straight to Python."""

    def __init__(self, program: Program, *, fast: bool = False, trace_from: float = 0, warn: bool = True) -> None:
        self.program, self.fast, self.trace_from, self.warn = program, fast, trace_from, warn

    def draw(self, variable: Variable, columns: Columns, size: int, u: Any, step: int | None) -> np.ndarray:
        """The variable's column, given its parents' and its noise."""
        return self.checked(variable, self.unchecked(variable, columns, size, u, step), columns, step)

    def unchecked(self, variable: Variable, columns: Columns, size: int, u: Any, step: int | None) -> np.ndarray:
        law, guessing = variable.law, size >= FEWEST_GUESSED and self.program.spread_out.intersection(variable.parents)
        if guessing and law.shortcut:
            values, sure = law.shortcut(self, columns, u, step)
            if len(rows := np.flatnonzero(~sure)):
                rest = take({name: columns[name] for name in variable.parents if name in columns}, rows)
                values[rows] = _from_tables(law, u[rows], self.parameters(variable, rest, len(rows), step))
            return values
        parameters = self.parameters(variable, columns, size, step)
        if not variable.random:
            return parameters[0] if np.ndim(parameters[0]) else _column([parameters[0]]).repeat(size)
        if isinstance(law, ScipyLaw):
            return law.quantile(u)
        if law.inline:
            arguments = [u, *(item.astype(float) if isinstance(item, np.ndarray) else item for item in parameters)]
            formula = self._formula(law, law.quantile, arguments, [law.continuous] + [False] * len(parameters))
            assert not isinstance(formula, str), formula
            return formula(arguments, size)[0]
        if not (guessing and isinstance(law, Count)):
            return _from_tables(law, u, parameters)
        values, sure = law.guessed(u, *parameters)
        if len(rows := np.flatnonzero(~sure)):
            values[rows] = _from_tables(law, u[rows], _at_rows(parameters, rows))
        return values

    def parameters(self, variable: Variable, columns: Columns, size: int, step: int | None) -> list[Any]:
        """A column for each parameter of the variable's law that is a mechanism, and the constants as they are."""
        law = variable.law
        if law.derive:
            return law.derive(self, columns, size, step)
        found = [
            self._call(variable, item, columns, size, step) if isinstance(item, Mechanism) else item
            for item in law.parameters
        ]
        if variable.random and any(law.mechanisms):
            found = [item.astype(float) if getattr(item, "dtype", None) == np.object_ else item for item in found]
            with np.errstate(all="ignore"):
                valid = law.valid(*found)
            if not np.all(valid):
                row = int(np.argmin(valid))
                at_row = [item[row].tolist() if isinstance(item, np.ndarray) else item for item in found]
                raise variable.lawless(at_row, self.row(variable, columns, row), step)
        return found

    def checked(self, variable: Variable, values: np.ndarray, columns: Columns, step: int | None) -> np.ndarray:
        domain = variable.domain
        if not len(values) or (domain is None and values.dtype.kind == "i"):
            return values
        low, high = domain.limits if domain else (-np.inf, np.inf)
        fractional = domain is not None and domain.integer and values.dtype.kind != "i"
        # Only machine numbers pass a NaN on to their minimum.
        in_range = values.dtype != object and low <= values.min() and values.max() <= high
        if not in_range or (fractional and np.any(values % 1)):
            with np.errstate(invalid="ignore"):
                row = int(np.argmin((low <= values) & (values <= high) & (values % 1 == 0 if fractional else True)))
            variable.check(values[row], self.row(variable, columns, row), step)
        return values.astype(domain.dtype, copy=False) if domain else values

    def row(self, variable: Variable, columns: Columns, row: int) -> dict[str, Any]:
        known = {name: columns[name][row : row + 1].tolist()[0] for name in variable.parents if name in columns}
        return {**self.program.params, **known}

    def _call(
        self, variable: Variable, mechanism: Mechanism, columns: Columns, size: int, step: int | None
    ) -> np.ndarray:
        arguments = [
            columns[name] if name in columns else _Param(self.program.params[name]) for name in mechanism.reads
        ]
        if mechanism.batched:
            return without_noise(
                variable.name, lambda: self._call_batched(variable, mechanism, arguments, columns, size, step)
            )
        if size >= self.trace_from and not any(getattr(item, "dtype", None) == np.object_ for item in arguments):
            diffuse = [name in self.program.spread_out for name in mechanism.reads]
            formula = self._formula(mechanism, mechanism.fn, arguments, diffuse, mechanism.reads, variable.law.vector)
            if not isinstance(formula, str):
                values, fault = formula(arguments, size)
                if not fault.any():
                    return values
                rows = np.flatnonzero(np.broadcast_to(fault, size))
                subset = {name: columns[name][rows] for name in variable.parents if name in columns}
                exact = self._call_python(variable, mechanism, subset, len(rows), step)
                if exact.shape[1:] == values.shape[1:]:
                    values = values.astype(np.result_type(values, exact))
                    values[rows] = exact
                    return values
            elif self.warn:
                _warn_once(variable, mechanism, formula)
        return without_noise(variable.name, lambda: self._call_python(variable, mechanism, columns, size, step))

    def _call_python(
        self, variable: Variable, mechanism: Mechanism, columns: Columns, size: int, step: int | None
    ) -> np.ndarray:
        """One call for each distinct row of the parents."""
        chosen, groups = distinct_rows([columns[name] for name in mechanism.reads if name in columns], size)
        lists = [
            columns[name][chosen].tolist() if name in columns else [self.program.params[name]] * len(chosen)
            for name in mechanism.reads
        ]
        try:
            results = list(map(mechanism.fn, *lists))
            values = _column(results)
            plain = values.dtype != object and values.ndim == 1 + variable.law.vector and len(values) == len(chosen)
        except Exception:
            plain = False
        if not plain:  # Go again with care, which converts what can be converted and names the row that fails.
            results = [variable.call(mechanism, self.row(variable, columns, row), step) for row in chosen]
            if variable.law.vector:
                longest = max(map(len, results))
                results = [(*result, *[0.0] * (longest - len(result))) for result in results]
            values = _column(results)
        return values[groups]

    def _call_batched(
        self,
        variable: Variable,
        mechanism: Mechanism,
        arguments: list[Any],
        columns: Columns,
        size: int,
        step: int | None,
    ) -> np.ndarray:
        arrays = [as_batch(item.value, size) if isinstance(item, _Param) else item.copy() for item in arguments]
        try:
            values = _column(np.asarray(mechanism.fn(*arrays)))
        except Exception as error:
            raise variable.failure(error, {}, step) from error
        vector = variable.law.vector
        if not vector and values.shape[1:] == (1,):
            values = values[:, 0]
        if values.dtype != object and values.ndim == vector and not columns.keys() & set(mechanism.reads):
            values = np.broadcast_to(values, (size, *values.shape))
        if values.dtype == object or values.ndim != 1 + vector or len(values) != size:
            expected = f"({size}, outcomes)" if vector else f"({size},)"
            raise variable.error(
                f"got {values.dtype} of shape {values.shape} from its batched function",
                {},
                f"It must return numbers of shape {expected}: a row for each row of its inputs.",
            )
        return values

    def _formula(
        self,
        owner: Hashable,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        diffuse: Sequence[bool],
        names: Sequence[str] = (),
        vector: bool = False,
    ) -> "_Routine | str":
        """The function traced for columns like these, or the reason why it cannot be."""
        shapes = tuple(
            self._shape(item, names[index] if names else None) if isinstance(item, np.ndarray) else None
            for index, item in enumerate(arguments)
        )

        def make() -> _Routine | str:
            graph = Graph(self.fast)
            nodes = [
                graph.leaf("input", shape[0], None, shape[1], spread)
                if shape
                else item.value
                if names
                else graph.constant(item)
                for item, shape, spread in zip(arguments, shapes, diffuse, strict=True)
            ]
            try:
                traced = trace(graph, function, nodes, vector)
            except Untraceable as reason:
                return str(reason)
            return _Routine(nodes, Formula([*traced.values, traced.fault]), vector)

        return self.program.recall((owner, shapes, self.fast), make)

    def _shape(self, column: np.ndarray, name: str | None) -> tuple[type, tuple[int, int]]:
        if column.dtype.kind == "f":
            return float, (0, 0)
        if name and (domain := self.program.domain(name)) and domain.integer:
            return int, (int(domain.low), int(domain.high))
        low, high = int(column.min(initial=0)), int(column.max(initial=0))
        span = min(1 << max(-low, high, 3).bit_length(), LARGEST_INTEGER + 1)
        return int, (0 if low >= 0 else 1 - span, span - 1)


class _Param:
    """Keeps a param that is itself an array from being taken for a column."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Routine:
    def __init__(self, nodes: list[Any], formula: Formula, vector: bool) -> None:
        self.inputs = [
            (index, node) for index, node in enumerate(nodes) if isinstance(node, Node) and node.op == "input"
        ]
        self.formula, self.vector = formula, vector

    def __call__(self, arguments: Sequence[Any], size: int) -> tuple[np.ndarray, np.ndarray]:
        *values, fault = self.formula({node: arguments[index] for index, node in self.inputs})
        values = [item if np.ndim(item) else np.full(size, item) for item in values]
        if self.vector:
            return np.column_stack(values).astype(float, copy=False), fault
        return values[0].astype(np.int64) if values[0].dtype == bool else values[0], fault


def _from_tables(law: Distribution, u: np.ndarray, parameters: list[Any]) -> np.ndarray:
    """Draws of a discrete law, by listing its outcomes for each distinct row of parameters."""
    chunk, pieces = max(1, int(MOST_LISTED // law.width(*parameters))), []
    for first in range(0, len(u), chunk):
        rows = slice(first, first + chunk)
        table, laws = law.outcomes(len(u[rows]), *_at_rows(parameters, rows))
        pieces.append(table.quantiles(laws, u[rows]))
    return np.concatenate(pieces)


def _at_rows(parameters: list[Any], rows: Any) -> list[Any]:
    return [item[rows] if isinstance(item, np.ndarray) else item for item in parameters]


def _column(numbers: Any) -> np.ndarray:
    """Numbers as int64 or float64. Integers too large to be exact as floats stay Python's."""
    array = np.asarray(numbers)
    if array.dtype.kind == "f":
        if isinstance(numbers, list) and (np.abs(array) >= LARGEST_INTEGER).any():
            if any(isinstance(item, int | np.integer) and abs(int(item)) > LARGEST_INTEGER for item in numbers):
                return np.array([as_number(item) for item in numbers], object)
        return array.astype(float)
    if (
        array.dtype.kind in "biu"
        and -LARGEST_INTEGER <= int(array.min(initial=0)) <= int(array.max(initial=0)) <= LARGEST_INTEGER
    ):
        return array.astype(np.int64)
    return array.astype(object)


def _warn_once(variable: Variable, mechanism: Mechanism, reason: str) -> None:
    function: Any = mechanism.fn
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    if (key := (variable.name, code or type(function))) not in _warned:
        _warned.add(key)
        place = f" ({code.co_qualname}, {code.co_filename}:{code.co_firstlineno})" if code else ""
        message = (
            f"The function for `{variable.name}`{place} runs uncompiled, because {reason}. Its answers are the same."
        )
        warnings.warn(message, UncompiledWarning, stacklevel=2)


def take(columns: Mapping[Any, np.ndarray], rows: np.ndarray) -> dict[Any, np.ndarray]:
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows
    return {name: column.take(rows) for name, column in columns.items()}
