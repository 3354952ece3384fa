"""The step variables that are observed before a decision, and the axes that they add to its tables.

A sensor is one whose noise reaches neither the reward, the termination nor the next state, directly or by way of
another that is observed. Given the state it tells nothing, so a problem is solved without it, and the solution is
repeated along its axis.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from causal_rl.engine.exact.transitions import Budget, Levels, joint_law, levels_of
from causal_rl.scm.programs import Program


class Places(NamedTuple):
    """Entries of a whole table. Each repeats the decision at ``source``, and has this ``chance`` given it."""

    entries: np.ndarray
    source: np.ndarray | slice
    chance: np.ndarray | float


@dataclass(frozen=True)
class Sight:
    """``levels`` has every axis, and ``telling`` those that are no sensors. ``cut`` names those that lost a tail."""

    levels: Levels
    telling: Levels
    cut: tuple[str, ...]

    @classmethod
    def of(
        cls, names: Sequence[str], programs: Sequence[Program], present: Sequence[np.ndarray], budget: Budget
    ) -> "Sight":
        """``present`` holds the states that each program runs from. A sensor with continuous noise has no axis."""
        sensors = _sensors(names, programs)
        levels, cut = {}, []
        for name in names:
            if name in sensors and any(item.law.continuous for part in programs for item in part.needed([name])):
                continue
            found = [levels_of(program, codes, name, budget) for program, codes in zip(programs, present, strict=True)]
            levels[name] = np.unique(np.concatenate([values for values, _ in found]))
            cut += [name] * any(lost for _, lost in found)
        return cls(levels, {name: values for name, values in levels.items() if name not in sensors}, tuple(cut))

    @property
    def size(self) -> int:
        return math.prod(map(len, self.levels.values()))

    def states(self, decisions: Any) -> Any:
        """The state in which each decision is made."""
        return decisions // math.prod(map(len, self.telling.values()))

    def places(self, program: Program, decisions: np.ndarray, budget: Budget) -> Places:
        """Where decisions, which are told apart by the state and ``telling``, lie in a table that has every axis."""
        sensors = {name: values for name, values in self.levels.items() if name not in self.telling}
        if not sensors:
            return Places(decisions, slice(None), 1.0)
        codes, rows = np.unique(self.states(decisions), return_inverse=True)
        chances = joint_law(program, codes, sensors, budget)[rows]
        source, reading = np.nonzero(chances)
        offsets = np.arange(self.size).reshape([len(values) for values in self.levels.values()])
        order = [list(self.levels).index(name) for name in [*self.telling, *sensors]]
        offsets = offsets.transpose(order).reshape(-1, chances.shape[1])
        state, told = np.divmod(decisions[source], len(offsets))
        return Places(state * self.size + offsets[told, reading], source, chances[source, reading])


def _sensors(names: Collection[str], programs: Sequence[Program]) -> set[str]:
    def draws(program: Program, targets: Collection[str]) -> set[str]:
        return {variable.name for variable in program.needed(targets) if variable.random}

    sensors = set(names)
    while telling := {
        name
        for program in programs
        for name in sensors
        if draws(program, [name]) & draws(program, [*program.results, *(set(names) - sensors)])
    }:
        sensors -= telling
    return sensors
