"""An episode cut into stretches that each repeat one program."""

import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from causal_rl.scm.evidence import Moment
from causal_rl.scm.programs import Program
from causal_rl.scm.timed import FOREVER
from causal_rl.scm.world import World


@dataclass(frozen=True)
class Stage:
    program: Program
    step: int
    length: int = 1

    @property
    def moment(self) -> Moment:
        return self.step, self.program.scored

    @property
    def endless(self) -> bool:
        return self.step + self.length >= FOREVER


def timeline(world: World, marked: Iterable[Moment], horizon: int | None) -> Iterator[Stage]:
    """The stages up to the horizon, where each ``marked`` moment is a stage to itself."""
    marks = set(marked)
    stops = sorted({step for step, _ in marks} | {FOREVER if horizon is None else horizon})
    step = 0
    while step < stops[-1]:
        end = min(world.next_change(step), stops[bisect.bisect_right(stops, step)])
        if step == 0 or end == step + 1 or (step, False) in marks or (step, True) in marks:
            if step == 0 or world.sets_state(step) or (step, False) in marks:
                yield Stage(world.arrival(step), step)
            if (step, True) in marks or world.sets_state(step):
                end = step + 1
            yield Stage(world.step(step), step, end - step)
        else:
            yield Stage(world.whole_step(step), step, end - step)
        step = end
    if step == 0 or (step, False) in marks:
        yield Stage(world.arrival(step), step)
