"""One policy until a goal is first reached, and another from then on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gymnasium.spaces import Discrete

from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.policies import Composite, Policy

SWITCHED = "switched"
"""The variable that is 1 from the step at which the last policy takes over."""


@dataclass(frozen=True, eq=False)
class Handover(Composite):
    """``arrived`` reads the state and the steering's memory. The executor's own memory waits for the switch."""

    steering: Any
    arrived: Mechanism
    executor: Any
    expected_steps: float

    def composed(self, convert: Callable[[Any], Policy]) -> Policy:
        first, second = convert(self.steering), convert(self.executor)
        depth = sum(name.startswith("(handed over") for name in second.memory)
        before, here, now = (f"({word} {depth})" for word in ("handed over", "there", "arrived"))
        step = {**first.step, **second.step, here: self.arrived}
        step |= {now: Mechanism(lambda a, b: a | b, [before, here]), f"next_{before}": Mechanism(lambda a: a, [now])}
        step[SWITCHED] = Mechanism(lambda *stages: min(stages), [f"(arrived {level})" for level in range(depth + 1)])

        def chosen(name: str, waiting: Any, running: Any) -> Mechanism:
            names = [f"({name} {phase} {depth})" for phase in ("before", "after")]
            step.update(zip(names, (waiting, running), strict=True))
            return Mechanism(lambda arrived, early, late: late if arrived else early, [now, *names])

        for name in second.memory:
            step[f"next_{name}"] = chosen(name, Mechanism(lambda held: held, [name]), second.step[f"next_{name}"])
        action = {name: chosen(name, entry, second.action[name]) for name, entry in first.action.items()}
        memory = {**first.memory, **second.memory, before: Discrete(2)}
        return Policy(action, memory, {**first.initial, **second.initial, before: 0}, step)

    def __repr__(self) -> str:
        executor = Mechanism(self.executor) if hasattr(self.executor, "__code__") else self.executor
        return f"{self.steering!r}.then({executor!r})"
