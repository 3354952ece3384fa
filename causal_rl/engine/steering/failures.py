"""The nodes of a grid at which a model's mechanisms fail, as they may where the state cannot occur."""

import contextlib

import numpy as np

from causal_rl.engine import noise
from causal_rl.engine.columns import Columns, Evaluator, take
from causal_rl.errors import MechanismError
from causal_rl.scm.programs import Program
from causal_rl.scm.variables import Variable


def working_rows(program: Program, inputs: Columns, keys: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """The rows that are left once every node with a row that fails is taken out. ``nodes`` is sorted."""
    evaluator, rows = Evaluator(program, fast=True, warn=False), np.arange(len(keys))
    columns = {name: inputs[source] for name, source in program.inputs.items()}
    for variable in program.needed(program.results):
        for thorough in (False, True, True):  # One row a node usually finds them all, and is far quicker.
            if not len(rows):
                return rows
            u = noise.draw(keys[rows], variable.noise, 0) if variable.random else None
            try:
                columns[variable.name] = evaluator.draw(variable, columns, len(rows), u, 0)
                break
            except MechanismError:
                kept = ~np.isin(nodes[rows], _failing(evaluator, variable, columns, u, nodes[rows], thorough))
                columns, rows = take(columns, kept), rows[kept]
        else:  # It fails on the columns, and on no row by itself.
            return rows[:0]
    return rows


def _failing(
    evaluator: Evaluator, variable: Variable, columns: Columns, u: np.ndarray | None, nodes: np.ndarray, thorough: bool
) -> list[int]:
    rows = np.arange(len(nodes)) if thorough else np.flatnonzero(np.diff(nodes, prepend=-1))
    with contextlib.suppress(MechanismError):  # If there are values, only those out of range need a closer look.
        values = evaluator.unchecked(variable, columns, len(nodes), u, 0)
        domain = variable.domain
        low, high = domain.limits if domain else (-np.inf, np.inf)
        whole = values % 1 == 0 if domain and domain.integer else True
        rows = np.flatnonzero(~((low <= values) & (values <= high) & whole))
    failing: list[int] = []
    for row, node in zip(rows.tolist(), nodes[rows].tolist(), strict=True):
        if failing[-1:] != [node]:
            try:
                variable.evaluate(evaluator.row(variable, columns, row), 0.5 if u is None else float(u[row]), 0)
            except MechanismError:
                failing.append(node)
    return failing
