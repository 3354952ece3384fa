"""Many episodes, a step at a time, in the compiled kernel, with the actions chosen from outside."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from causal_rl.engine import noise
from causal_rl.engine.columns import Columns, take
from causal_rl.engine.simulation.runner import Advanced, Engine, Runner
from causal_rl.engine.stepping import before_the_action
from causal_rl.errors import MechanismError
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.outcomes import distinct_rows
from causal_rl.scm.programs import Program
from causal_rl.scm.world import World

Lanes = np.ndarray | slice
EVERY = slice(None)
_ONE_STEP = np.ones(1)


class Fleet:
    """A `Stepper` for each lane. ``values`` has a column for each state variable and each observed one.

    Lanes may be at different steps and under different interventions. Those that run the same program share a call.
    """

    def __init__(self, model: CausalMDP, size: int, engine: Engine) -> None:
        self.model, self.engine = model, engine
        self.values: Columns = {}
        self.steps, self._keys = np.zeros(size, np.int64), np.zeros(size, np.uint64)
        self._sensors = tuple(name for name in model.observe if name not in model.state)
        self._plain = World(model)
        self._members = {self._plain: np.ones(size, bool)}

    def start(self, lanes: np.ndarray, keys: np.ndarray, world: World | None = None) -> None:
        """Begin an episode in each of ``lanes``, by default under the model's own interventions alone."""
        world = world or self._plain
        self.steps[lanes], self._keys[lanes] = 0, keys
        self._run(world.start, lanes)
        self._enrol(lanes, self._plain if _only_starts(world) else world)
        self._sense(lanes)

    def act(self, lanes: Lanes, actions: Columns) -> tuple[np.ndarray, np.ndarray]:
        """Finish the step in ``lanes`` and begin the next. Returns every lane's reward, and whether it terminated."""
        rewards, ended = np.zeros(len(self.steps)), np.zeros(len(self.steps), bool)
        self.values |= actions
        for world, group, step in self._groups(lanes):
            result = self._run(world.step(step), group)
            rewards[group], ended[group] = result.returns, result.ended
        self.steps[lanes] += 1
        if any(world.settles for world in self._members):
            going = np.arange(len(ended))[lanes][~ended[lanes]]
            for world, group, step in self._groups(going):
                if world.sets_state(step):
                    self._run(world.arrival(step), group)
        self._sense(lanes)
        return rewards, ended

    def _sense(self, lanes: Lanes) -> None:
        for world, group, step in self._groups(lanes) if self._sensors else ():
            self._run(_sensing(world, step), group, self._sensors)

    def _enrol(self, lanes: np.ndarray, world: World) -> None:
        if list(self._members) != [world]:
            self._members.setdefault(world, np.zeros(len(self.steps), bool))
            for other, members in self._members.items():
                members[lanes] = other is world
            self._members = {other: members for other, members in self._members.items() if members.any()}

    def _groups(self, lanes: Lanes) -> Iterator[tuple[World, Lanes, int]]:
        """``lanes``, divided by the interventions that hold in them now, each with a step at which those hold."""
        if isinstance(lanes, np.ndarray) and not len(lanes):
            return
        for world, members in self._members.items():
            settles = world.settles
            if len(self._members) == 1 and (not settles or self.steps.min() >= settles):
                yield world, lanes, settles
            elif len(own := np.arange(len(members))[lanes][members[lanes]]):
                steps = self.steps[own]
                firsts, kinds = distinct_rows([_among(steps, item.do.steps) for item in world.overrides], len(own))
                for kind, first in enumerate(firsts):
                    yield world, own[kinds == kind], int(steps[first])

    def _run(self, program: Program, lanes: Lanes, kept: tuple[str, ...] = ()) -> Advanced:
        """Run ``program`` once. Its new state, and the variables ``kept``, go into ``values``."""
        recorded = kept or program.results[:1]  # Whatever it records, a runner that does gives Python's own bits.
        runner = program.recall(("runner", self.engine, recorded), lambda: Runner(program, self.engine, recorded))
        inputs: Columns = {
            name: self.values[name][lanes].astype(program.domains[name].dtype, copy=False)
            for name in program.inputs.values()
        }
        result = _advance(runner, inputs, self._keys[lanes], self.steps[lanes])
        for name, source in (*program.outputs.items(), *zip(kept, kept, strict=True)):
            self._store(name, lanes, result.values[source])
        return result

    def _store(self, name: str, lanes: Lanes, column: np.ndarray) -> None:
        if lanes is EVERY:
            self.values[name] = column.copy()  # Two variables may have been given one array.
            return
        held = self.values[name] if name in self.values else np.zeros(len(self.steps), column.dtype)
        self.values[name] = held.astype(np.promote_types(held.dtype, column.dtype), copy=False)
        self.values[name][lanes] = column

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_plain": None, "_members": [(world.do, mask) for world, mask in self._members.items()]}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields, _plain=World(fields["model"]))
        self._members = {World(self.model, do=do) if do else self._plain: mask for do, mask in fields["_members"]}


def _advance(runner: Runner, inputs: Columns, keys: np.ndarray, steps: np.ndarray) -> Advanced:
    """Noise depends on the sum of a key and a step's tick, so every lane can pass for being at step 0."""
    try:
        return runner.advance(inputs, keys + noise.tick(steps.view(np.uint64)), np.zeros(len(keys)), 0, _ONE_STEP)
    except MechanismError as error:
        failure = error
    for step in np.unique(steps).tolist():  # Fail again, this time naming the true step.
        rows = steps == step
        runner.advance(take(inputs, rows), keys[rows], np.zeros(rows.sum()), step, _ONE_STEP)
    raise failure


def _sensing(world: World, step: int) -> Program:
    """The part of a step that comes before the action."""
    program = world.step(step)

    def make() -> Program:
        inputs = {name: source for name, source in program.inputs.items() if source not in program.actions}
        return replace(program, variables=before_the_action(program, world), inputs=inputs, outputs={}, scored=False)

    return program.recall("sensing", make)


def _only_starts(world: World) -> bool:
    """Whether the world's own interventions are over once the start is drawn."""
    return all(do.steps == range(1) and do.values.keys() <= world.dynamics.initial.keys() for do in world.do)


def _among(steps: np.ndarray, span: range) -> np.ndarray:
    return ((span.start <= steps) & (steps < span.stop) & ((steps - span.start) % span.step == 0)).astype(np.int64)
