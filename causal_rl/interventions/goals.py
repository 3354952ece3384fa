"""A set of states to steer to, from the ways that users describe one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from causal_rl.engine.columns import Columns
from causal_rl.engine.functions import evaluate
from causal_rl.errors import QueryError, Unreachable, suggestion
from causal_rl.scm.domains import FLAG, as_number
from causal_rl.scm.mechanisms import Mechanism, as_test_of, within
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.variables import Variable, declare

GoalLike = Mapping[str, Any] | Callable[..., Any] | Mechanism


@dataclass(frozen=True, eq=False)
class Goal:
    model: CausalMDP
    test: Variable
    label: str

    @classmethod
    def of(cls, model: CausalMDP, goal: GoalLike) -> "Goal":
        if isinstance(goal, Mapping) and goal:
            parts = [_part(model, name, wanted) for name, wanted in goal.items()]
            label = ", ".join(
                f"{name}={wanted}" if not _is_test(wanted) else f"a test of {name}" for name, wanted in goal.items()
            )
        elif _is_test(goal):
            parts = [_captured(model, goal)]
            label = f"a test of {', '.join(parts[0].reads)}"
        else:
            raise QueryError(f"A target is a dict of state variables' values, or a predicate on them, not {goal!r}.")
        reads = list(dict.fromkeys(name for part in parts for name in part.reads))
        tests = [(part.fn, [reads.index(name) for name in part.reads]) for part in parts]

        def holds(*values: Any) -> Any:
            return min(test(*(values[place] for place in places)) for test, places in tests)

        joint = parts[0] if len(parts) == 1 else Mechanism(holds, reads)
        return cls(model, declare("the target", joint, FLAG, reads, "It must be true or false."), label)

    @property
    def mechanism(self) -> Mechanism:
        return self.test.law.parameters[0]

    def __call__(self, states: Columns) -> np.ndarray:
        return evaluate(self.test, states, self.model.dynamics.state, self.model.params) == 1


def _is_test(value: object) -> bool:
    return callable(value) or isinstance(value, Mechanism)


def _require_state(model: CausalMDP, name: str) -> None:
    if name not in model.state:
        hint = "A target is a set of states." if name in model.variables else suggestion(name, model.state)
        raise QueryError(f"The target names `{name}`, which is not a state variable. {hint}")


def _captured(model: CausalMDP, test: Any) -> Mechanism:
    mechanism = (test if isinstance(test, Mechanism) else Mechanism(test)).captured([*model.state, *model.params])
    for name in set(mechanism.reads) - set(model.params):
        _require_state(model, name)
    return mechanism


def _part(model: CausalMDP, name: str, wanted: Any) -> Mechanism:
    """A value, a pair (low, high) that includes its ends, or a predicate."""
    _require_state(model, name)
    domain = model.dynamics.state[name]
    if _is_test(wanted):
        return _captured(model, as_test_of(name, wanted, model.state))
    low, high = map(as_number, wanted if isinstance(wanted, tuple) and len(wanted) == 2 else (wanted, wanted))
    if low is None or high is None:
        raise QueryError(
            f"The target for `{name}` must be a number, a pair (low, high) or a predicate, not {wanted!r}."
        )
    if not (low <= high and low <= domain.high and high >= domain.low) or (low == high and domain.accept(low) is None):
        raise Unreachable(f"`{name}` cannot be {wanted}: its range is {domain}. Pick a value in it.", [{name: wanted}])
    if low == high and not domain.integer:
        raise QueryError(f"`{name}` is continuous, so no policy meets {wanted} exactly. Give a range: (low, high).")
    return within(name, low, high)
