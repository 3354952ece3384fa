"""One policy until a goal is first reached, and another from then on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gymnasium.spaces import Discrete

from causal_rl.errors import ModelError
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.policies import Composite, Known, Policy

SWITCHED = "switched"
"""The variable that is 1 from the step at which the last policy takes over."""


@dataclass(frozen=True, eq=False)
class Handover(Composite):
    """``arrived`` reads the state and the steering's memory. The executor's own memory waits for the switch."""

    steering: Any
    arrived: Mechanism
    executor: Any
    expected_steps: float

    def __post_init__(self) -> None:
        if self.executor is None:
            raise ModelError("`.then` needs a policy to follow on arrival. For the steering alone, use `.policy`.")

    def composed(self, convert: Callable[[Any], Policy], known: Known) -> Policy:
        if SWITCHED in known:
            raise ModelError(
                f"`.then` adds a variable `{SWITCHED}`, and the model has one already. Rename the model's."
            )
        second = convert(self.executor)
        depth = sum(name.startswith("(handed over") for name in second.memory)
        first, arrived = _numbered(convert(self.steering), self.arrived, depth)
        before, here, now = (f"({word} {depth})" for word in ("handed over", "there", "arrived"))
        step = {**first.step, **second.step, here: arrived}
        step |= {now: Mechanism(lambda a, b: a | b, [before, here]), f"next_{before}": Mechanism(lambda a: a, [now])}
        step[SWITCHED] = Mechanism(lambda *stages: min(stages), [f"(arrived {level})" for level in range(depth + 1)])

        def chosen(name: str, waiting: Any, running: Any) -> Mechanism:
            """A plain function is only called after the switch, so it need not cover the states on the way."""
            early, late = (f"({name} {phase} {depth})" for phase in ("before", "after"))
            step[early] = waiting
            if isinstance(running, Mechanism) and not running.batched:
                try:
                    running = running.captured([*known, *second.memory, *second.step])
                except ModelError as error:
                    raise ModelError(f"The policy after the switch {error}") from None
                act = running.fn
                return Mechanism(lambda on, held, *seen: act(*seen) if on else held, [now, early, *running.reads])
            step[late] = running
            return Mechanism(lambda on, held, value: value if on else held, [now, early, late])

        for name in second.memory:
            step[f"next_{name}"] = chosen(name, Mechanism(lambda held: held, [name]), second.step[f"next_{name}"])
        action = {name: chosen(name, entry, second.action[name]) for name, entry in first.action.items()}
        memory = {**first.memory, **second.memory, before: Discrete(2)}
        return Policy(action, memory, {**first.initial, **second.initial, before: 0}, step)

    def __repr__(self) -> str:
        executor = Mechanism(self.executor) if hasattr(self.executor, "__code__") else self.executor
        steering = self.steering.action if isinstance(self.steering, Policy) else self.steering
        return f"{steering!r}.then({executor!r})"


def _numbered(steering: Policy, arrived: Mechanism, depth: int) -> tuple[Policy, Mechanism]:
    """Each stage of a chain keeps its own memory, so that two mixtures draw their options apart."""
    names = {name: f"{name} {depth}" for name in [*steering.memory, *steering.step]}

    def renamed(part: Mapping[str, Any]) -> dict[str, Any]:
        return {
            names.get(name, name): item.renamed(names) if isinstance(item, Mechanism) else item
            for name, item in part.items()
        }

    parts = steering.action, steering.memory, steering.initial, steering.step
    return Policy(*map(renamed, parts)), arrived.renamed(names)
