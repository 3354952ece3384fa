"""The declaration of a decision process as a structural causal model."""

import difflib
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn

from gymnasium.spaces import Space

from causal_rl.errors import ModelError, listing, suggestion
from causal_rl.scm import graphs
from causal_rl.scm.capture import capture
from causal_rl.scm.domains import Domain, as_count, as_discount, as_number
from causal_rl.scm.dynamics import Dynamics, declare_dynamics, in_causal_order
from causal_rl.scm.memo import Memo
from causal_rl.scm.overrides import Override, resolve
from causal_rl.scm.pickling import HoldsFunctions
from causal_rl.scm.timed import Do, DoLike
from causal_rl.scm.world import FREE, World

if TYPE_CHECKING:
    import networkx as nx
    from matplotlib.figure import Figure


class CausalMDP(HoldsFunctions):
    """A Markov decision process, declared as a structural causal model.

    ``state`` and ``action`` map names to `Discrete` or scalar `Box` spaces. ``initial`` has an entry for every state
    variable ``x``. ``step`` has every ``next_x``, ``reward`` and, if episodes can end, ``terminated``. Both may hold
    helper variables. An entry is a constant, a function whose argument names are its parents, or a distribution whose
    parameters are constants or such functions. Functions may also read ``params``.

    ``observe`` lists what an agent sees; the default is the state. A ``horizon`` is part of the objective, while a
    ``time_limit`` only cuts episodes in rollouts and environments. The globals that the functions read are copied now.
    """

    discount: float
    horizon: int | None
    time_limit: int | None
    observe: tuple[str, ...]
    dynamics: Dynamics
    action_domains: dict[str, Domain]
    overrides: tuple[Override, ...]
    _spaces: dict[str, Space]
    _params: dict[str, Any]

    def __init__(
        self,
        *,
        state: Mapping[str, Space],
        action: Mapping[str, Space],
        initial: Mapping[str, Any],
        step: Mapping[str, Any],
        params: Mapping[str, Any] | None = None,
        observe: Sequence[str] | None = None,
        discount: float = 1.0,
        horizon: int | None = None,
        time_limit: int | None = None,
    ) -> None:
        params = params or {}
        _check_sections(state=state, action=action, initial=initial, step=step, params=params)
        entries = {**step, "terminated": step.get("terminated", 0)}
        dynamics = declare_dynamics(
            state, initial, entries, at_start=params, in_step=[*action, *params], section="state"
        )
        vars(self).update(
            dynamics=dynamics,
            action_domains={name: Domain.of(space, f'action["{name}"]') for name, space in action.items()},
            observe=tuple(state if observe is None else [observe] if isinstance(observe, str) else observe),
            discount=as_discount(discount),
            horizon=None if horizon is None else as_count(horizon, "horizon", 1),
            time_limit=None if time_limit is None else as_count(time_limit, "time_limit", 1),
            overrides=(),
            _spaces={**state, **action},
            _params={name: _as_param(name, value) for name, value in params.items()},
        )
        in_causal_order(dynamics.initial.values())
        self._check_observed()
        self._check_for_strays()

    @property
    def state(self) -> Mapping[str, Space]:
        return MappingProxyType({name: self._spaces[name] for name in self.dynamics.state})

    @property
    def action(self) -> Mapping[str, Space]:
        return MappingProxyType({name: self._spaces[name] for name in self.action_domains})

    @property
    def params(self) -> Mapping[str, Any]:
        return MappingProxyType(self._params)

    @property
    def variables(self) -> tuple[str, ...]:
        """Every variable's name: those of the start, the actions, then those of a step."""
        return (*self.dynamics.initial, *self.action_domains, *self.dynamics.step)

    @property
    def hidden(self) -> tuple[str, ...]:
        """The state variables that an agent does not see."""
        return tuple(name for name in self.dynamics.state if name not in self.observe)

    @cached_property
    def memo(self) -> Memo:
        """What earlier queries worked out about this model."""
        return Memo(self)

    @property
    def graph(self) -> "nx.DiGraph":
        """The causal graph of step 0. Each node has a ``kind`` and says whether it is ``observed``."""
        return graphs.step_graph(World(self))

    def graph_under(self, policy: Any) -> "nx.DiGraph":
        """`graph`, with edges into each action from what ``policy`` reads, hidden or not, and with its memory."""
        return graphs.step_graph(World(self, policy))

    def unroll(self, steps: int, *, policy: Any = None) -> "nx.DiGraph":
        """The causal graph from the start through ``steps`` steps. Variable ``x`` at step 3 is the node ``"x_3"``."""
        return graphs.unrolled(World(self, FREE if policy is None else policy), as_count(steps, "steps"))

    def draw(self, steps: int | None = None, *, policy: Any = None) -> "Figure":
        """A picture of `graph`, or of the graph unrolled over ``steps``. With a ``policy``, of `graph_under` it."""
        from causal_rl.scm.drawing import draw_graph

        if steps is not None:
            return draw_graph(self.unroll(steps, policy=policy))
        return draw_graph(self.graph if policy is None else self.graph_under(policy))

    def do(self, intervention: DoLike = None, /, **values: Any) -> "CausalMDP":
        """This model under an intervention: a `Do`, a dict or keywords (for step 0), or a list of them."""
        model = self._replaced(overrides=resolve(self, Do.listed([intervention, values]), self.overrides))
        World(model).check()
        return model

    def with_params(self, params: Mapping[str, Any] | None = None, /, **values: Any) -> "CausalMDP":
        """This model with other values for some of its params."""
        changed = dict(self._params)
        for name, value in {**(params or {}), **values}.items():
            if name not in changed:
                hint = "It is a variable: use `do`." if name in self.variables else suggestion(name, changed)
                raise ModelError(f"`{name}` is not a param. {hint}")
            value = _as_param(name, value)
            # A real param stays real, so that a sweep through 4 and 4.5 needs one kernel.
            changed[name] = float(value) if type(changed[name]) is float and type(value) is int else value
        return self._replaced(_params=changed)

    def _replaced(self, **changes: Any) -> "CausalMDP":
        twin = object.__new__(type(self))
        vars(twin).update(self.__getstate__(), **changes)
        return twin

    def _check_observed(self) -> None:
        after_action = set(self.action_domains)
        for variable in in_causal_order(self.dynamics.step.values()):
            if after_action.intersection(variable.parents):
                after_action.add(variable.name)
        visible = [name for name in [*self.dynamics.state, *self.dynamics.step] if name not in after_action]
        for name in self.observe:
            if name in after_action:
                raise ModelError(
                    f"`observe` lists `{name}`, which is not known until the agent has acted. "
                    "To show it at the next step, keep it in a state variable."
                )
            if name not in visible:
                raise ModelError(
                    f"`observe` lists `{name}`, which is no state or step variable. {suggestion(name, visible)}"
                )
            if self.observe.count(name) > 1:
                raise ModelError(f"`observe` lists `{name}` twice. Remove one.")

    def _check_for_strays(self) -> None:
        """Refuse a variable that nothing reads, if its name looks like one that would have had a meaning."""
        step, state = self.dynamics.step, self.dynamics.state
        used = {"terminated", *self.observe, *(parent for variable in step.values() for parent in variable.parents)}
        for name in [name for name in step if name not in used]:
            if name.startswith("next_") and name[5:] not in state:
                raise ModelError(
                    f"`{name}` is in `step`, but `{name[5:]}` is not in `state`. Declare it, or rename `{name}`."
                )
            endless = step["terminated"].law.parameters == (0,)
            if endless and (name == "done" or difflib.get_close_matches(name.lower(), ["terminated"], cutoff=0.7)):
                raise ModelError(f"Nothing reads `{name}`. Did you mean `terminated`, which ends an episode?")

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("A CausalMDP is immutable. Use with_params or do to get a changed one.")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "memo"}

    def __repr__(self) -> str:
        dynamics = self.dynamics

        def laws(variables: Mapping[str, Any]) -> list[str]:
            ordered = in_causal_order(variables.values())
            return [f"{item.name} {'~' if item.random else '='} {item.law!r}" for item in ordered]

        sections = {
            "state": [", ".join(f"{name} in {domain}" for name, domain in dynamics.state.items())],
            "action": [", ".join(f"{name} in {domain}" for name, domain in self.action_domains.items())],
            "observe": [", ".join(self.observe)] * (self.observe != tuple(dynamics.state)),
            "params": [f"{name} = {value!r}" for name, value in self._params.items()],
            "initial": laws(dynamics.initial),
            "step": [line for line in laws(dynamics.step) if line != "terminated = 0"],
            "do": [repr(override.do) for override in self.overrides],
        }
        settings = {"discount": self.discount, "horizon": self.horizon, "time_limit": self.time_limit}
        lines = [f"CausalMDP({', '.join(f'{name}={value}' for name, value in settings.items() if value is not None)})"]
        for title, rows in sections.items():
            lines += [f"  {'' if index else title:<8} {row}" for index, row in enumerate(rows)]
        return "\n".join(lines)


def require_model(model: object) -> CausalMDP:
    if isinstance(model, CausalMDP):
        return model
    hint = "Call it to get the model." if callable(model) else "Declare one, or use from_arrays or from_gymnasium."
    raise ModelError(f"Expected a CausalMDP, not {model!r}. {hint}")


def _as_param(name: str, value: Any) -> Any:
    number = None if isinstance(value, bool) or getattr(value, "ndim", 0) > 0 else as_number(value)
    if number != number:
        raise ModelError(f"The param `{name}` is NaN. Give it a number.")
    try:
        return capture(value) if number is None else number
    except ModelError as error:
        raise ModelError(f"The param `{name}` {error}") from None


def _check_sections(**sections: Any) -> None:
    for title, section in sections.items():
        if not isinstance(section, Mapping) or not all(isinstance(name, str) for name in section):
            raise ModelError(f"`{title}` must be a dict whose keys are names, not {section!r}.")
    for title in ("state", "action"):
        if not sections[title]:
            raise ModelError(f"`{title}` is empty. Declare at least one variable; Discrete(1) serves if there is none.")
    if "reward" not in sections["step"]:
        close = difflib.get_close_matches("reward", [name.lower() for name in sections["step"]], n=1)
        hint = f"Is `{close[0]}` a misspelling of it?" if close else "Add one, even if it is 0."
        raise ModelError(f"`reward` has no entry in `step`. {hint}")
    if shared := sections["action"].keys() & sections["params"].keys():
        raise ModelError(f"{listing(sorted(shared))} is declared twice. Give the param another name.")
