"""Runs a function down every path, and joins the results into one expression."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from causal_rl.engine.tracing.arrays import ArrayTable, LocalArray
from causal_rl.engine.tracing.expressions import Graph, Node, Untraceable, ancestry, loose_bounds
from causal_rl.engine.tracing.rebinding import Rebinder
from causal_rl.engine.tracing.symbols import MOST_PATHS, Path, Symbol, as_symbol
from causal_rl.scm.domains import LARGEST_INTEGER

MOST_OPERATIONS = 4000

# Errors that a number would have met as well. Any other may come from the stand-ins, and ends the attempt.
_GENUINE = (ArithmeticError, LookupError, ValueError, AssertionError, RuntimeError, NameError)


@dataclass(frozen=True)
class Traced:
    """A function's results. Where ``fault`` is true they mean nothing, and Python must be asked."""

    values: list[Node]
    fault: Node


def trace(graph: Graph, function: Callable[..., Any], arguments: Sequence[Any], vector: bool = False) -> Traced:
    """``function`` of nodes, tuples of nodes and params. It returns one number or, if ``vector``, a sequence.

    Numeric params are left open at first, so that the expression serves all of their values. If the function needs
    to know one, or the range of a table's entries, it is traced again with them.
    """
    try:
        return _Exploration(graph, function, arguments, vector, specific=False).finish()
    except Untraceable:
        return _Exploration(graph, function, arguments, vector, specific=True).finish()


class _Exploration:
    def __init__(
        self, graph: Graph, function: Callable[..., Any], arguments: Sequence[Any], vector: bool, specific: bool
    ) -> None:
        self.graph, self.vector, self.specific = graph, vector, specific
        self.rebinder = Rebinder(function)
        self.function = self.rebinder.copy(function)
        self.arguments = [self._argument(argument) for argument in arguments]
        self.paths, self.last_error = 0, ""

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Node):
            return value.value if value.constant else Symbol(value, value.kind)
        if isinstance(value, tuple) and value and isinstance(value[0], Node):
            return tuple(map(self._argument, value))
        if self.specific or not (type(value) is float or (type(value) is int and abs(value) <= LARGEST_INTEGER)):
            return self.rebinder.copy(value)
        return Symbol(self.graph.leaf("setting", type(value), value, loose_bounds(value)), type(value))

    def finish(self) -> Traced:
        traced = self._explore([])
        if not traced.values:
            raise Untraceable(f"every way through it ends in {self.last_error}")
        if len(ancestry([*traced.values, traced.fault])) > MOST_OPERATIONS:
            raise Untraceable("it does too much arithmetic to unroll")
        return traced

    def _explore(self, script: list[bool]) -> Traced:
        """All the paths that begin with the decisions in ``script``."""
        self.paths += 1
        if self.paths > MOST_PATHS:
            raise Untraceable(f"it has more than {MOST_PATHS} ways through its branches and loops")
        path = Path(self.graph, script, self.specific)
        traced = self._run(path)
        conditions, choices = list(path.taken), list(path.taken.values())
        for depth in reversed(range(len(script), len(choices))):
            traced = self._joined(conditions[depth], traced, self._explore([*choices[:depth], False]))
        return traced

    def _run(self, path: Path) -> Traced:
        token = Path.current.set(path)
        try:
            with np.errstate(all="raise", under="ignore"):
                result = self.function(*self.arguments)
            if result is None:
                raise ValueError("no result")
            if self.vector and not isinstance(result, Sequence | np.ndarray | ArrayTable | LocalArray):
                raise Untraceable("it returns no list, tuple or array of probabilities")
            return Traced([as_symbol(item).node for item in (result if self.vector else [result])], path.fault)
        except Exception as error:
            detail = error.args[0] if error.args and type(error.args[0]) is str else ""
            self.last_error = f"{type(error).__name__} ({detail})"
            if not isinstance(error, _GENUINE) and type(error) is not Exception:
                raise Untraceable(f"it does something that only a plain number allows: {self.last_error}") from None
            return Traced([], self.graph.constant(True))
        finally:
            Path.current.reset(token)

    def _joined(self, condition: Node, yes: Traced, no: Traced) -> Traced:
        g = self.graph
        fault = g("select", condition, yes.fault, no.fault)
        if not yes.values or not no.values:
            return Traced(yes.values or no.values, fault)
        if len(yes.values) != len(no.values):
            raise Untraceable("it returns sequences of different lengths")
        return Traced(
            [g("select", condition, *g.common(*pair)) for pair in zip(yes.values, no.values, strict=True)], fault
        )
