"""Where the loop meets Numba. The port and the learners are named tuples whose methods compile as they stand."""

import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic, models, overload, overload_method, register_jitable, register_model, typeof_impl

from causal_rl.engine import noise
from causal_rl.engine.jit import njit
from causal_rl.engine.simulation.lanes import VOCABULARY
from causal_rl.exploration import loop
from causal_rl.exploration.tabular import chance, port
from causal_rl.exploration.tabular.delayed import DelayedQ
from causal_rl.exploration.tabular.learned import LearnedModel
from causal_rl.exploration.tabular.model_free import Ensemble
from causal_rl.exploration.tabular.planning import Planner
from causal_rl.exploration.tabular.routes import Router

PARTS = (port.Port, chance.Chance, LearnedModel, Router, Planner, Ensemble, DelayedQ)

# Nothing here allocates, and without Numba's runtime no call counts references to the arrays that it is passed.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "forceinline": True, "no_cfunc_wrapper": True}


class Part(types.NamedTuple):  # type: ignore[name-defined]
    """The type of our named tuples alone, so that other people's gain no methods."""


register_model(Part)(models.TupleModel)


def _expose(name: str, signature_of: Callable[..., Any]) -> None:
    """Methods that share a name must take the same number of arguments."""

    @overload_method(Part, name, jit_options=_OPTIONS | {"no_cpython_wrapper": True}, strict=False)
    @functools.wraps(signature_of)
    def method(self: Part, *_: Any) -> Any:
        return getattr(self.instance_class, name, None)


for _part in PARTS:
    typeof_impl.register(_part)(
        lambda value, context: Part([typeof_impl(item, context) for item in value], type(value))
    )
for _name, _method in {name: item for part in PARTS for name, item in vars(part).items()}.items():
    if inspect.isfunction(_method) and not _name.startswith("_"):
        _expose(_name, _method)
for _function in (loop.play, loop.run):
    register_jitable(**_OPTIONS, no_cpython_wrapper=True)(_function)


@intrinsic
def _call_python(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        python = context.get_python_api(builder)
        result = python.call_function_objargs(builder.inttoptr(values[0], python.pyobj), [])
        with builder.if_then(builder.icmp_unsigned("==", result, python.get_null_object()), likely=False):
            context.call_conv.return_exc(builder)
        python.decref(result)
        return context.get_dummy_value()

    return types.none(types.int64), generate


@intrinsic
def _call_kernel(_: Any, address: Any, slots: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(slots)(context, builder, values[1]).data
        kind = ir.FunctionType(ir.IntType(64), [data.type])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), [data])

    return types.int64(types.int64, slots), generate


_uniform, _GOLDEN = VOCABULARY["uniform"], np.uint64(noise.GOLDEN)
_TWINS: dict[Any, Any] = {
    port.call_python: lambda address: _call_python(address),
    port.call_kernel: lambda address, slots: _call_kernel(address, slots) != 0,
    chance.uniform_at: lambda position: _uniform(np.uint64(position) * _GOLDEN),
}


def _stand_in(function: Callable[..., Any], twin: Callable[..., Any]) -> None:
    overload(function, jit_options=_OPTIONS, strict=False)(functools.wraps(twin)(lambda *_: twin))


for _plain, _twin in _TWINS.items():
    _stand_in(_plain, _twin)


@functools.cache
def compiled_run(kind: str) -> Callable[..., loop.Episode]:
    """`loop.run` for one kind of explorer. Each has cache files of its own, so that processes can compile at once.

    Numba's cache watches this file alone. It does tell closures apart, so this one holds a digest of the other files.
    """
    files = sorted({inspect.getfile(item) for item in (*PARTS, loop, noise)})
    digest = int(hashlib.sha256(b"".join(Path(file).read_bytes() for file in files)).hexdigest()[:15], 16)

    def run(env: Any, explorer: Any, schedule: Any, episode: Any, budget: int) -> loop.Episode:
        _ = digest
        return loop.run(env, explorer, schedule, episode, budget)

    run.__qualname__ = f"run_{kind}"
    return njit(run, cache=True, _nrt=False, no_cfunc_wrapper=True)
