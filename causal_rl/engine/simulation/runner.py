"""Advances episodes through one program, in a kernel or on NumPy columns. Both give the same bits.

Compiling takes about a second, so small jobs stay on columns until they have cost a good part of that.
"""

import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from causal_rl.engine import noise
from causal_rl.engine.columns import Columns, Evaluator, take
from causal_rl.engine.simulation import source as layout
from causal_rl.engine.simulation.lowering import lower
from causal_rl.engine.simulation.shortcuts import shortened
from causal_rl.errors import require_choice
from causal_rl.forks import fork_safe_lock
from causal_rl.scm.programs import Program

Engine = Literal["auto", "compiled", "numpy", "python"]

PATIENCE_SECONDS = 0.3
MOST_KERNELS = 256


@dataclass
class _Kernel:
    function: Callable[..., None] | None = None
    seconds_without: float = 0.0


_kernels: OrderedDict[str, _Kernel] = OrderedDict()
_lock = fork_safe_lock()


@dataclass(frozen=True)
class Advanced:
    """``values`` holds the program's outputs and what was recorded. An ended episode's hold after one step only."""

    values: Columns
    returns: np.ndarray
    ended: np.ndarray


def as_engine(engine: str) -> Engine:
    require_choice(engine, "engine", Engine)
    return engine  # type: ignore[return-value]


class Runner:
    """A runner that records variables gives Python's own bits. One that does not may round sines differently."""

    def __init__(self, program: Program, engine: Engine, recorded: tuple[str, ...] = ()) -> None:
        self.program, self.engine, self.recorded = program, engine, recorded
        self.variables = program.needed([*program.results, *recorded])
        fast = not recorded and engine != "python"

        def write() -> layout.Source | None:
            lowered = lower(program, self.variables, fast)
            if lowered and not recorded:
                lowered = shortened(program, self.variables, lowered)
            return layout.write(program, lowered, recorded) if lowered else None

        self.source = None if engine == "python" else program.recall(("source", recorded), write)
        self.evaluator = Evaluator(
            program, fast=fast, trace_from=np.inf if engine == "python" else 0, warn=not self.source
        )
        self.kernel = _Kernel()
        if self.source and engine != "numpy":
            with _lock:
                self.kernel = _kernels[self.source.text] = _kernels.pop(self.source.text, self.kernel)
                if len(_kernels) > MOST_KERNELS:
                    _kernels.popitem(last=False)

    def advance(
        self, inputs: Columns, keys: np.ndarray, returns: np.ndarray, step: int, weights: np.ndarray
    ) -> Advanced:
        """Run from ``step``, once for each of ``weights``, which multiply the rewards."""
        if not self._compiled():
            return self._on_columns(
                inputs, keys, returns, step, weights, patient=self.engine != "auto" or not self.source
            )
        source = self.source
        assert source and self.kernel.function
        matrix = np.zeros((source.rows, len(keys)), np.int64)
        matrix[layout.KEY], matrix[layout.RETURN] = keys.view(np.int64), returns.view(np.int64)
        for name, row in source.inputs.items():
            matrix[row] = inputs[self.program.inputs[name]].view(np.int64)
        self.kernel.function(matrix, weights, _ticks(step, len(weights)), *source.arguments)
        values = {
            name: matrix[row].view(np.float64 if kind is float else np.int64)
            for name, (row, kind) in source.outputs.items()
        }
        status = matrix[layout.STATUS]
        result = Advanced(values, matrix[layout.RETURN].view(np.float64), status == layout.ENDED)
        if len(flagged := (status == layout.FAULTED).nonzero()[0]):
            # Python either has an answer for these episodes, or raises an error that names the variable.
            _patch(
                result, flagged, self._on_columns(take(inputs, flagged), keys[flagged], returns[flagged], step, weights)
            )
        return result

    def _compiled(self) -> bool:
        kernel = self.kernel
        due = self.engine == "compiled" or (self.engine == "auto" and kernel.seconds_without > PATIENCE_SECONDS)
        if self.source and due and not kernel.function:
            with _lock:
                if not kernel.function:
                    from causal_rl.engine.simulation.lanes import compile_kernel

                    example = np.empty((1, 1), np.int64), np.empty(1), np.empty(1, np.uint64), *self.source.arguments
                    kernel.function = compile_kernel(self.source.text, example)
        return kernel.function is not None

    def _on_columns(
        self,
        inputs: Columns,
        keys: np.ndarray,
        returns: np.ndarray,
        step: int,
        weights: np.ndarray,
        patient: bool = True,
    ) -> Advanced:
        program, rows = self.program, np.arange(len(keys))
        result = Advanced({}, returns.copy(), np.zeros(len(keys), bool))
        for done, weight in enumerate(weights, 1):
            started = time.perf_counter()
            columns = {name: inputs[source] for name, source in program.inputs.items()}
            for variable in self.variables:
                u = noise.draw(keys, variable.noise, step) if variable.random else None
                columns[variable.name] = self.evaluator.draw(variable, columns, len(keys), u, step)
            returns = returns + weight * columns["reward"] if program.scored else returns
            ended = columns["terminated"] != 0 if program.can_end else np.zeros(len(keys), bool)
            if done in (1, len(weights)) or ended.any():
                values = {name: columns[name] for name in (*program.outputs.values(), *self.recorded)}
                _patch(result, rows, Advanced(values, returns, ended))
            inputs, step = inputs | {source: columns[name] for source, name in program.outputs.items()}, step + 1
            if ended.any():
                inputs, keys, returns, rows = take(inputs, ~ended), keys[~ended], returns[~ended], rows[~ended]
            self.kernel.seconds_without += time.perf_counter() - started
            if not len(rows):
                break
            if not patient and done < len(weights) and self._compiled():
                _patch(result, rows, self.advance(inputs, keys, returns, step, weights[done:]))
                break
        return result


def _ticks(step: int, count: int) -> np.ndarray:
    if count == 1:  # An environment asks for one at every step, and Python's arithmetic is quicker for that.
        return np.array([noise.tick(int(step))], np.uint64)
    return noise.tick(np.arange(step, step + count, dtype=np.uint64))


def _patch(whole: Advanced, rows: np.ndarray, part: Advanced) -> None:
    whole.returns[rows], whole.ended[rows] = part.returns, part.ended
    for name, column in part.values.items():
        if len(rows) == len(whole.returns):
            whole.values[name] = column
        else:
            whole.values[name] = whole.values[name].astype(np.result_type(whole.values[name], column))
            whole.values[name][rows] = column
