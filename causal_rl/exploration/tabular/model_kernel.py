"""A model's start and step as one C function that answers a port. It is the simulator's own code, on a single lane."""

import functools
import math
import re
from typing import Any

import numpy as np

from causal_rl.engine import noise
from causal_rl.engine.exact.codes import Codes
from causal_rl.engine.simulation.lowering import lower
from causal_rl.engine.simulation.source import FAULTED, KEY, STATUS, STRIDE, write
from causal_rl.exploration.tabular.port import RESET, SLOTS
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.programs import Program
from causal_rl.scm.world import World

MOST_STATES = 2**27

_HEAD = f"""\
def answer(slots):
    starting = slots["action"] == {RESET}
    key = mix(slots["stream"] + uint64(slots["episodes"] - (not starting)) * GOLDEN)
    ticks, t, width, gone = (uint64(slots["elapsed"]) * GOLDEN,), 0, 1, 0
"""


def kernel_for(model: CausalMDP) -> Any:
    """A Numba ``cfunc``, or None if the state is not what is observed or some function has to run in Python."""
    world, state = World(model), model.dynamics.state
    if model.observe != tuple(state) or math.prod(domain.size for domain in state.values()) > MOST_STATES:
        return None
    step = world.step(0)
    return step.recall(("port", world.start), functools.partial(_compiled, world.start, step, model))


def _compiled(start: Program, step: Program, model: CausalMDP) -> Any:
    import numba

    from causal_rl.engine.simulation.lanes import VOCABULARY

    scope = VOCABULARY | {"mix": noise.mix, "GOLDEN": np.uint64(noise.GOLDEN), "weights": (1.0,)}
    text = _HEAD
    for opening, program in (("if starting:", start), ("else:", step)):
        if (lines := _branch(program, model, scope)) is None:
            return None
        text += f"    {opening}\n" + "".join(f"        {line}\n" for line in lines)
    exec(text + "    return 1\n", scope)
    return numba.cfunc(numba.int64(numba.from_dtype(SLOTS)), error_model="numpy", _nrt=False)(scope["answer"])


def _branch(program: Program, model: CausalMDP, scope: dict[str, Any]) -> list[str] | None:
    """Decode the slots into the lane, run the program, and encode what comes of it. Its tables go in ``scope``."""
    recorded = ("reward",) * program.scored
    if (lowered := lower(program, program.needed(program.results), fast=False)) is None:
        return None
    source, states = write(program, lowered, recorded), Codes(program.state)
    prefix = "step" if program.scored else "start"
    names = ["ints", "floats", "streams", *(f"table{index}" for index in range(len(source.arguments) - 3))]
    scope |= {f"{prefix}_{name}": array for name, array in zip(names, source.arguments, strict=True)}
    digits = _digits(states, 'slots["code"]') | _digits(Codes(model.action_domains), 'slots["action"]')
    code = "0"
    for name, domain in states.domains.items():
        code = f"({code}) * {domain.size} + {_lane(source.outputs[program.outputs[name]][0])} - {int(domain.low)}"
    lines = [
        f"lanes = stack({source.lane_size})",
        f"{_lane(KEY)}, {_lane(STATUS)} = int64(key), 0",
        *(f"{_lane(row)} = {digits[program.inputs[name]]}" for name, row in source.inputs.items()),
        *(re.sub(rf"\b({'|'.join(names)})\b", rf"{prefix}_\1", line) for line in source.body),
        f"if {_lane(STATUS)} == {FAULTED}:",
        "    return 0",
        f'slots["code"], slots["terminated"] = {code}, {_lane(STATUS)}',
    ]
    for row, kind in [source.outputs[name] for name in recorded]:
        lines.append(f'slots["reward"] = {f"from_bits({_lane(row)})" if kind is float else _lane(row)}')
    return lines


def _lane(row: int) -> str:
    return f"lanes[{row * STRIDE}]"


def _digits(codes: Codes, code: str) -> dict[str, str]:
    """The text of each variable's value within a joint code."""
    return {
        name: f"{code} // {math.prod(codes.shape[axis + 1 :])} % {domain.size} + {int(domain.low)}"
        for axis, (name, domain) in enumerate(codes.domains.items())
    }
