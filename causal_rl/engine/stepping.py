"""One episode, a step at a time, in plain Python, with the actions chosen from outside."""

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

from causal_rl.engine import noise
from causal_rl.errors import ModelError
from causal_rl.scm.domains import Number, as_number
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.programs import Program
from causal_rl.scm.variables import Variable
from causal_rl.scm.world import World

Values = dict[str, Any]
Rule = tuple[str, Callable[[Values, int, int], Number]]


class Stepper:
    """``values`` holds what is known at the present step before the action: the state, and what the agent observes."""

    def __init__(self, world: World, key: int) -> None:
        self.world, self.key, self.step, self._change = world, key, 0, 0
        start, values = world.start, dict(world.start.params)
        for name, rule in start.recall("rules", lambda: list(map(_rule, start.variables))):
            values[name] = rule(values, key, 0)
        self._arrive(start, values)

    def act(self, actions: Mapping[str, Number]) -> Values:
        """Finish this step and begin the next. Returns every variable of the finished step."""
        values, key, step = self.values, self.key, self.step
        for name, source in self._free:
            values[name] = actions[source]
        for name, rule in self._after:
            values[name] = rule(values, key, step)
        self.step = step + 1
        self._arrive(self._program, values, ended=values["terminated"])
        return values

    def resume(self, step: int, values: Values) -> None:
        """Go on from where another stepper was."""
        self.step, self.values = step, dict(values)
        self._follow(self.world.whole_step(step))

    def _follow(self, program: Program) -> None:
        self._program, self._change = program, self.world.next_change(self.step)
        self._carried, self._free, self._before, self._after = program.recall(
            "rules", lambda: _rules(program, self.world)
        )

    def _arrive(self, before: Program, finished: Values, ended: bool = False) -> None:
        if ended:  # It never comes to the next step's interventions on the state.
            self._follow(self.world.step(self.step))
        elif self.step >= self._change:
            self._follow(self.world.whole_step(self.step))
        values = self.values = dict(self._program.params)
        for name, source in self._carried:
            values[name] = finished[before.outputs[source]]
        for name, rule in self._before:
            values[name] = rule(values, self.key, self.step)


def _rules(
    program: Program, world: World
) -> tuple[list[tuple[str, str]], list[tuple[str, str]], list[Rule], list[Rule]]:
    """The state that a step is given, its free actions, and its variables before and after those."""
    free = [(name, source) for name, source in program.inputs.items() if source in program.actions]
    carried = [(name, source) for name, source in program.inputs.items() if source not in program.actions]
    before = before_the_action(program, world)
    return carried, free, list(map(_rule, before)), [_rule(item) for item in program.variables if item not in before]


def before_the_action(program: Program, world: World) -> tuple[Variable, ...]:
    before = program.needed([*world.model.observe, *program.outputs])
    for variable in before:
        if any(program.inputs.get(parent) in program.actions for parent in variable.parents):
            raise ModelError(f"`{variable.name}` is observed before the action, so a `do` cannot make it read one.")
    return before


def _rule(variable: Variable) -> Rule:
    """`Variable.evaluate`, with a short cut for a function whose result is already a number in range."""
    name, stream, mechanism = variable.name, variable.noise, variable.law.parameters[:1]

    def evaluate(values: Values, key: int, step: int) -> Number:
        return variable.evaluate(values, noise.draw(key, stream, step), step)

    if variable.random:
        return name, evaluate
    if not isinstance(mechanism[0], Mechanism):
        constant = variable.evaluate({}, 0.5, None)
        return name, lambda values, key, step: constant
    if mechanism[0].batched or not mechanism[0].reads:
        return name, evaluate
    function, reads, domain = mechanism[0].fn, mechanism[0].reads, variable.domain
    arguments = itemgetter(*reads) if len(reads) > 1 else lambda values: (values[reads[0]],)
    low, high = domain.limits if domain else (-float("inf"), float("inf"))
    kinds = (int, float) if domain is None else (int,) if domain.integer else (float,)

    def quickly(values: Values, key: int, step: int) -> Number:
        try:
            result = function(*arguments(values))
        except Exception:
            return evaluate(values, key, step)
        if type(result) not in kinds:
            result = as_number(result)
            return evaluate(values, key, step) if result is None else variable.check(result, values, step)
        return result if low <= result <= high else variable.check(result, values, step)

    return name, quickly
