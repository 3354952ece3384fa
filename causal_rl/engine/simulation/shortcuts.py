"""Replaces a step's chain of lookups by one lookup, in a table over the state and the draws.

Arithmetic vectorises and lookups do not, so this pays in small models that are mostly tables, such as mazes.
"""

import math

import numpy as np

from causal_rl.engine.simulation.lowering import Lowered, Lowering
from causal_rl.engine.tracing import Graph, Node, Untraceable
from causal_rl.engine.tracing.expressions import Formula, ancestry
from causal_rl.scm.programs import Program
from causal_rl.scm.variables import Variable

MOST_ENTRIES = 2**16


def shortened(program: Program, variables: tuple[Variable, ...], lowered: Lowered) -> Lowered:
    """``lowered``, or an equal with fewer lookups that has only the program's results."""
    draws = [variable.name for variable in variables if variable.random]
    causes = {name: lowered.values[name] for name in [*program.inputs, *draws]}
    sizes = [node.bounds[1] - node.bounds[0] + 1 for node in causes.values()]
    if not program.scored or any(node.kind is not int for node in causes.values()) or math.prod(sizes) > MOST_ENTRIES:
        return lowered
    if _lookups([*lowered.values.values(), lowered.fault]) - _lookups(list(causes.values())) < 3:
        return lowered

    grid = np.indices(sizes).reshape(len(sizes), -1)
    rest = Lowering(program, Graph(lowered.graph.fast))
    rest.values = {name: rest.graph.leaf("input", int, name, node.bounds) for name, node in causes.items()}
    inputs = {node: column + node.bounds[0] for node, column in zip(rest.values.values(), grid, strict=True)}
    try:
        rest.add_all(tuple(variable for variable in variables if not variable.random))
    except Untraceable:
        return lowered
    whole = [*program.outputs.values(), "terminated"]
    fault, reward, *columns = Formula([rest.fault, *(rest.values[name] for name in ["reward", *whole])])(inputs)

    g, place = lowered.graph, lowered.graph.constant(0)
    for node, size in zip(causes.values(), sizes, strict=True):
        place = g("add", g("mul", place, size), g("sub", node, node.bounds[0]))
    packed, shift, fields = np.zeros(grid.shape[1], np.int64) + fault, 1, {}
    for name, column in zip(whole, columns, strict=True):
        low, high = rest.values[name].bounds
        packed += (column - low) << shift
        fields[name], shift = (shift, (1 << (high - low).bit_length()) - 1, low), shift + (high - low).bit_length()
    entry = g("take", g.leaf("table", int, packed), place, bounds=(0, 2**shift - 1))
    values = {name: g("add", g("and", g("rshift", entry, at), mask), low) for name, (at, mask, low) in fields.items()}
    values["reward"] = g("take", g.leaf("table", float, np.broadcast_to(reward, packed.shape).copy()), place)
    flagged = g.cast(g("and", entry, 1), bool)
    for name in draws:
        flagged = g("or", flagged, lowered.faults[name])
    return Lowered(g, causes | values, {}, flagged, lowered.inputs)


def _lookups(roots: list[Node]) -> int:
    return sum(node.op == "take" and not node.args[1].constant for node in ancestry(roots))
