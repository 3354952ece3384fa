"""The compiled parts that every kernel shares, and the one place where a kernel's source meets Numba."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, register_jitable
from numba.np.arrayobj import populate_array

from causal_rl.engine import noise
from causal_rl.engine.simulation.source import BLOCK, ENDED, RUNNING, STATUS, STRIDE
from causal_rl.scm import quantiles

_jit = functools.partial(numba.njit, nogil=True, error_model="numpy")


@intrinsic(prefer_literal=True)
def stack(_: Any, size: Any) -> Any:
    """An int64 array on the stack, which LLVM can tell apart from every table, as it must to vectorise lookups."""
    if not isinstance(size, types.IntegerLiteral):
        return None
    kind = types.int64[::1]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = cgutils.alloca_once(builder, ir.IntType(64), size=size.literal_value)
        data.align = 64
        array = context.make_array(kind)(context, builder)
        shape, step = context.get_constant(types.intp, size.literal_value), context.get_constant(types.intp, 8)
        populate_array(array, data=data, shape=[shape], strides=[step], itemsize=step, meminfo=None)
        return array._getvalue()

    return kind(size), generate


@intrinsic
def select(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    kind = types.misc.unliteral(yes)
    return kind(types.boolean, kind, kind), lambda context, builder, signature, values: builder.select(*values)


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


@_jit(cache=True)
def search(
    lanes: np.ndarray,
    width: int,
    row: int,
    u: int,
    out: int,
    starts: np.ndarray,
    totals: np.ndarray,
    values: np.ndarray,
) -> None:
    """`Outcomes.quantiles` for a block. ``row``, ``u`` and ``out`` are where rows of the block begin."""
    laws, draws, found = lanes[row:], lanes[u:], lanes[out:]
    if len(totals) <= 96:  # Counting the totals below a draw needs no lookups, so for a small table it is faster.
        for i in range(width):
            found[i] = 0
        for law in range(len(starts) - 1):
            for place in range(starts[law], starts[law + 1], 4):
                a, b, c, d = _four(totals, place, starts[law + 1] - 1)
                skipped = starts[law] if place == starts[law] else 0
                for i in range(width):
                    draw = from_bits(draws[i])
                    found[i] += select(laws[i] == law, skipped + (a < draw) + (b < draw) + (c < draw) + (d < draw), 0)
        for i in range(width):
            found[i] = values[np.uint64(found[i])]
        return
    for i in range(width):
        draw, low = from_bits(draws[i]), starts[np.uint64(laws[i])]
        size = starts[np.uint64(laws[i] + 1)] - low
        while size > 1:
            half = size >> 1
            low += half * (totals[np.uint64(low + half - 1)] < draw)
            size -= half
        found[i] = values[np.uint64(low)]


@_jit(inline="always")
def _four(totals: np.ndarray, place: int, last: int) -> tuple[float, float, float, float]:
    return (
        totals[place] if place < last else 2.0,
        totals[place + 1] if place + 1 < last else 2.0,
        totals[place + 2] if place + 2 < last else 2.0,
        totals[place + 3] if place + 3 < last else 2.0,
    )


_VOCABULARY = {
    **{name: _instruction(name) for name in ("floor", "rint", "sqrt")},
    **{name: getattr(np, name) for name in ("int64", "uint64", "float32", "float64")},
    "math": math,
    "stack": stack,
    "select": select,
    "load": load,
    "retire": retire,
    "search": search,
    "from_bits": from_bits,
    "to_bits": _reinterpreting(types.float64, types.int64),
    "uniform": _jit(noise.uniform, forceinline=True, cache=True),
    "binomial": _jit(quantiles.binomial, cache=True),
    "poisson": _jit(quantiles.poisson, cache=True),
}


def compile_kernel(text: str, example: tuple[np.ndarray, ...]) -> Callable[..., None]:
    scope = dict(_VOCABULARY)
    exec(text, scope)
    return _jit(tuple(map(numba.typeof, example)), no_cfunc_wrapper=True)(scope["kernel"])
