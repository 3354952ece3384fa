"""Scratch arrays on the stack, for Numba code. LLVM can tell them apart from every other array, and so vectorise."""

from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array


def _on_stack(element: Any) -> Any:
    def allocate(_: Any, size: Any) -> Any:
        if not isinstance(size, types.IntegerLiteral):
            return None

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            data = cgutils.alloca_once(builder, context.get_data_type(element), size=size.literal_value)
            data.align = 64
            array = context.make_array(element[::1])(context, builder)
            shape, step = context.get_constant(types.intp, size.literal_value), context.get_constant(types.intp, 8)
            populate_array(array, data=data, shape=[shape], strides=[step], itemsize=step, meminfo=None)
            return array._getvalue()

        return element[::1](size), generate

    return intrinsic(prefer_literal=True)(allocate)


integers_on_stack, floats_on_stack = _on_stack(types.int64), _on_stack(types.float64)
