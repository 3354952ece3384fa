"""The compiled parts that every kernel shares, and the one place where a kernel's source meets Numba."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic, register_jitable

from causal_rl.engine import noise
from causal_rl.engine.jit import njit
from causal_rl.engine.simulation.source import BLOCK, ENDED, RUNNING, STATUS, STRIDE
from causal_rl.engine.stack import integers_on_stack
from causal_rl.scm import quantiles

# Kernels allocate nothing, and without Numba's runtime they do not count references to the tables in every lane.
_jit = functools.partial(njit, nogil=True, error_model="numpy", _nrt=False)


@intrinsic
def select(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    kind = types.misc.unliteral(yes)
    return kind(types.boolean, kind, kind), lambda context, builder, signature, values: builder.select(*values)


@intrinsic
def fetch(_: Any, table: Any, place: Any) -> Any:
    """``table[place]``, as a load that LLVM leaves scalar. Some processors gather several times more slowly."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(table)(context, builder, values[0]).data
        return builder.load_atomic(builder.gep(data, [values[1]]), "unordered", 8)

    return table.dtype(table, types.int64), generate


def _reinterpreting(source: Any, target: Any) -> Any:
    def typed(_: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.bitcast(values[0], context.get_value_type(target))

        return target(source), generate

    return intrinsic(typed)


def _instruction(name: str) -> Any:
    def typed(_: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.call(
                builder.module.declare_intrinsic(
                    f"llvm.{name}", [ir.DoubleType()], ir.FunctionType(ir.DoubleType(), [ir.DoubleType()])
                ),
                values,
            )

        return types.float64(types.float64), generate

    return intrinsic(typed)


from_bits = _reinterpreting(types.int64, types.float64)
register_jitable(forceinline=True)(noise.mix)


@_jit(cache=True)
def load(matrix: np.ndarray, first: int, lanes: np.ndarray) -> int:
    """Fill a block from the matrix. The lanes that round it up to whole vectors are copies, marked as ended."""
    rows, count = matrix.shape[0], min(BLOCK, matrix.shape[1] - first)
    for row in range(rows):
        source, target = matrix[row, first:], lanes[row * STRIDE :]
        for i in range(count):
            target[i] = source[i]
        for i in range(count, count + 8):
            target[i] = ENDED if row == STATUS else source[0]
    for i in range(count):
        lanes[rows * STRIDE + i] = first + i
    return count


@_jit(cache=True)
def retire(matrix: np.ndarray, lanes: np.ndarray, count: int, everyone: bool) -> int:
    """Write finished episodes back to the matrix, and close the gaps that they leave. Returns how many still run."""
    rows = matrix.shape[0]
    status, episode = lanes[STATUS * STRIDE :], lanes[rows * STRIDE :]
    if everyone:
        for row in range(rows):
            source, target = lanes[row * STRIDE :], matrix[row]
            for i in range(count):
                target[np.uint64(episode[i])] = source[i]
        return 0
    for i in range(count - 1, -1, -1):
        if status[i] != RUNNING:
            count -= 1
            for row in range(rows):
                matrix[row, np.uint64(episode[i])] = lanes[np.uint64(row * STRIDE + i)]
                lanes[np.uint64(row * STRIDE + i)] = lanes[np.uint64(row * STRIDE + count)]
            episode[i], status[count] = episode[count], ENDED
    return count


@_jit(cache=True, forceinline=True)
def search(
    bucket: int,
    u: float,
    guide: np.ndarray,
    shift: int,
    laws: np.ndarray,
    starts: np.ndarray,
    totals: np.ndarray,
    values: np.ndarray,
) -> Any:
    """`Outcomes.quantiles` for one draw, where the guide has not settled it already. -1 if there is no such law."""
    known = np.int64(guide[np.uint64(bucket)])
    if known >= 0:
        return known
    law = laws[np.uint64(bucket >> shift)]
    if law < 0:
        return -1
    low, high = starts[np.uint64(law)], starts[np.uint64(law + 1)] - 1
    while low < high:
        middle = (low + high) >> 1
        above = totals[np.uint64(middle)] < u
        low, high = select(above, middle + 1, low), select(above, high, middle)
    return values[np.uint64(low)]


VOCABULARY = {
    **{name: _instruction(name) for name in ("floor", "rint", "sqrt")},
    **{name: getattr(np, name) for name in ("int64", "uint64", "float32", "float64")},
    "math": math,
    "stack": integers_on_stack,
    "select": select,
    "load": load,
    "retire": retire,
    "search": search,
    "from_bits": from_bits,
    "fetch": fetch,
    "to_bits": _reinterpreting(types.float64, types.int64),
    "uniform": _jit(noise.uniform, forceinline=True, cache=True),
    "binomial": _jit(quantiles.binomial, cache=True),
    "poisson": _jit(quantiles.poisson, cache=True),
}


def compile_kernel(text: str, example: tuple[np.ndarray, ...]) -> Callable[..., None]:
    scope = dict(VOCABULARY)
    exec(text, scope)
    kernel = _jit(scope["kernel"], no_cfunc_wrapper=True)
    kernel.compile(tuple(map(numba.typeof, example)))
    kernel.disable_compile()
    return kernel
