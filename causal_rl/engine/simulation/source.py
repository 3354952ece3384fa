"""Writes a lowered program as the Python source of a Numba kernel.

The kernel loops over blocks of episodes, then over time, then over the lanes of a block. A block lives on the stack
with one row for each value, so the innermost loop vectorises. The source holds numbers and generated names only:
nothing that a user wrote, and no value that a sweep would change.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from causal_rl.engine.simulation.lowering import Lowered
from causal_rl.engine.tracing.expressions import Node, ancestry
from causal_rl.engine.tracing.operators import OPERATORS
from causal_rl.scm.programs import Program

BLOCK = 512
STRIDE = BLOCK + 8  # Rows a power of two apart would compete for the same cache lines.
KEY, RETURN, STATUS, FIRST_VALUE = range(4)
RUNNING, ENDED, FAULTED = range(3)

_CALLS = {
    "binomial": "binomial({0}, {1}, {2})",
    "poisson": "poisson({0}, {1})",
    "search": "search({0}, {1}, {2}, {3}, {4}, {5}, {6}, {7})",
    "take": "fetch({0}, {1})",
}
_TEMPLATE = """\
def kernel(matrix, weights, ticks, ints, floats, streams{tables}):
    lanes = stack({size})
    for first in range(0, matrix.shape[1], {block}):
        count = load(matrix, first, lanes)
        for t in range(len(weights)):
            width = min((count + 7) & -8, {block})
            gone = count - width
{body}
            if 4 * gone > count:
                count = retire(matrix, lanes, count, False)
                if count == 0:
                    break
        retire(matrix, lanes, count, True)
"""


@dataclass(frozen=True)
class Source:
    """``inputs`` and ``outputs`` give each name's row of the matrix. ``arguments`` follow the kernel's first three.

    ``body`` is the part of ``text`` that takes one step, on ``lane_size`` values.
    """

    text: str
    arguments: tuple[np.ndarray, ...]
    inputs: dict[str, int]
    outputs: dict[str, tuple[int, type]]
    rows: int
    body: list[str]
    lane_size: int


def write(program: Program, lowered: Lowered, recorded: tuple[str, ...]) -> Source:
    """The kernel leaves each new state value in its old one's row, and each ``recorded`` variable in a further row."""
    g, values = lowered.graph, lowered.values
    sources = dict.fromkeys([*program.inputs.values(), *program.outputs])
    rows = {source: row for row, source in enumerate(sources, FIRST_VALUE)}
    placed = {name: row for row, name in enumerate(recorded, FIRST_VALUE + len(rows))}
    outputs = {name: (row, values[name].kind) for name, row in placed.items()}
    stores = {row: values[name] for name, row in placed.items()}
    for source, name in program.outputs.items():
        stores[rows[source]] = values[name]
        outputs.setdefault(name, (rows[source], values[name].kind))

    status, total = g.leaf("input", int, None, (0, 2)), g.leaf("input", float, None)
    running = g("eq", status, RUNNING)
    ended = values["terminated"] if program.scored else g.constant(RUNNING)
    stores[STATUS] = g("select", running, g("select", lowered.fault, FAULTED, ended), status)
    if program.scored:
        gained = g("add", total, g("mul", g.leaf("weight", float, None), values["reward"]))
        stores[RETURN] = g("select", running, gained, total) if program.can_end else gained

    homes = {lowered.inputs[name]: rows[source] for name, source in program.inputs.items()} | {
        status: STATUS,
        total: RETURN,
    }
    writer = _Writer(homes, FIRST_VALUE + len(rows) + len(placed))
    return Source(
        writer.kernel(stores),
        writer.arguments(),
        {name: rows[source] for name, source in program.inputs.items()},
        outputs,
        writer.matrix_rows,
        writer.body,
        writer.rows * STRIDE,
    )


class _Writer:
    """Sorts the nodes into loops: even ones vectorise, and odd ones hold what cannot."""

    def __init__(self, homes: dict[Node, int], matrix_rows: int) -> None:
        self.homes, self.matrix_rows = homes, matrix_rows
        self.rows = matrix_rows + 1  # The first row after the matrix's says which episode each lane holds.
        self.passed: dict[str, dict[Node, int]] = {name: {} for name in ("ints", "floats", "streams", "table")}
        self.names: dict[Node, str] = {}
        self.body: list[str] = []

    def kernel(self, stores: dict[int, Node]) -> str:
        loop_of: dict[Node, int] = {}
        loops: dict[int, list[Node]] = defaultdict(list)
        nodes = ancestry(stores.values())
        for node in nodes:
            if node.args or node.op == "noise":
                earliest = max((loop_of.get(arg, 0) for arg in node.args), default=0)
                loop_of[node] = earliest + (earliest % 2 != _is_scalar(node))
                loops[loop_of[node]].append(node)
        last = max((loop + loop % 2 for loop in loops), default=0)
        needs = [(arg, loop_of[node]) for node in nodes for arg in node.args] + [
            (node, last) for node in stores.values()
        ]
        for node, loop in needs:
            if loop_of.get(node, loop) != loop:
                self.home(node)
        for loop in range(last):
            self.body += self.loop(loops[loop], {}) if loops[loop] else []
        self.body += self.loop(loops[last], stores)
        tables = "".join(f", table{index}" for index in self.passed["table"].values())
        body = "\n".join(" " * 12 + line for line in self.body)
        return _TEMPLATE.format(tables=tables, size=self.rows * STRIDE, block=BLOCK, body=body)

    def loop(self, nodes: list[Node], stores: dict[int, Node]) -> list[str]:
        lines: list[str] = []
        self.names = {}

        def named(node: Node, text: str) -> str:
            self.names[node] = f"v{len(self.names)}"
            lines.append(f"{self.names[node]} = {text}")
            return self.names[node]

        def operand(node: Node) -> str:
            if node in self.names:
                return self.names[node]
            if node.op == "table":
                return self.read(node)
            return repr(node.value) if node.constant and node.kind is not float else named(node, self.read(node))

        for node in nodes:
            if node.op == "noise":
                stream = f"streams[{self.passed['streams'].setdefault(node, len(self.passed['streams']))}]"
                named(node, f"uniform(uint64(lanes[{KEY * STRIDE} + i]) + ({stream} + ticks[t]))")
            else:
                scalar = _CALLS.get(node.op) if _is_scalar(node) else None
                named(node, (scalar or OPERATORS[node.op].source).format(*map(operand, node.args)))
        kept = {self.homes[node]: node for node in nodes if node in self.homes} | stores
        results = {row: operand(node) for row, node in kept.items()}
        for row, node in kept.items():
            lines.append(
                f"lanes[{row * STRIDE} + i] = {f'to_bits({results[row]})' if node.kind is float else results[row]}"
            )
        if STATUS in stores:
            lines.append(f"gone += {results[STATUS]} != {RUNNING}")
        return ["for i in range(width):", *(f"    {line}" for line in lines)]

    def home(self, node: Node) -> int:
        if node not in self.homes:
            self.homes[node], self.rows = self.rows, self.rows + 1
        return self.homes[node]

    def read(self, node: Node) -> str:
        """A value that this loop does not compute."""
        if node in self.homes:
            stored = f"lanes[{self.homes[node] * STRIDE} + i]"
            return {int: stored, float: f"from_bits({stored})", bool: f"{stored} != 0"}[node.kind]
        if node.op == "weight":
            return "weights[t]"
        group = "table" if node.op == "table" else "floats" if node.kind is float else "ints"
        index = self.passed[group].setdefault(node, len(self.passed[group]))
        return f"table{index}" if node.op == "table" else f"{group}[{index}]"

    def arguments(self) -> tuple[np.ndarray, ...]:
        dtypes: dict[str, Any] = {"ints": np.int64, "floats": np.float64, "streams": np.uint64}
        numbers = [np.array([node.value for node in self.passed[group]], dtype) for group, dtype in dtypes.items()]
        tables = [node.value.view() for node in self.passed["table"]]
        for table in tables:
            table.flags.writeable = False  # Numba would compile again for a change in this alone.
        return *numbers, *tables


def _is_scalar(node: Node) -> bool:
    if node.op == "take":
        return not node.args[1].constant
    return bool(node.args) and (node.op in _CALLS or OPERATORS[node.op].scalar)
