"""Evaluates a user's function of named variables on columns, outside any model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from causal_rl.engine.columns import Columns, Evaluator
from causal_rl.engine.exact.enumeration import TRACE_FROM
from causal_rl.scm.programs import Program
from causal_rl.scm.variables import Variable

CHUNK = 2**16


def evaluate(variable: Variable, columns: Columns, domains: Mapping[str, Any], params: Mapping[str, Any]) -> np.ndarray:
    """The value of a variable with no noise in each row, or the row of numbers that a vector's function gives."""
    inputs = {name: name for name in columns}
    evaluator = Evaluator(
        Program((variable,), inputs, {}, domains, (), params, False, frozenset()), trace_from=TRACE_FROM
    )
    size, parts = len(next(iter(columns.values()))), []
    for first in range(0, size, CHUNK):
        chunk, rows = (
            {name: column[first : first + CHUNK] for name, column in columns.items()},
            min(CHUNK, size - first),
        )
        vector = variable.law.vector
        parts.append(
            evaluator.parameters(variable, chunk, rows, None)[0]
            if vector
            else evaluator.draw(variable, chunk, rows, None, None)
        )
    return np.concatenate(parts)
