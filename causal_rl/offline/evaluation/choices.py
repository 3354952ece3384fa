"""What a policy, in any of the library's forms, would do in logged states."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causal_rl.engine.columns import Columns, Evaluator, take
from causal_rl.engine.exact.codes import Codes
from causal_rl.engine.exact.enumeration import TRACE_FROM, Enumerator
from causal_rl.errors import ModelError, NotEnumerable, QueryError, suggestion
from causal_rl.offline.evaluation.coding import Coded
from causal_rl.scm.distributions import Distribution
from causal_rl.scm.domains import REALS, Domain
from causal_rl.scm.dynamics import declare_dynamics, in_causal_order
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.policies import unwrap
from causal_rl.scm.policy_forms import as_policy
from causal_rl.scm.programs import Program
from causal_rl.scm.variables import declare

ROWS_AT_ONCE = 2**15
DRAWS = 8
"""How many draws stand for a continuous law of the action, in each state."""


@dataclass(frozen=True, eq=False)
class Choices:
    """In row ``origin[i]`` of the inputs, the policy gives row ``i`` of ``columns`` with ``probability[i]``."""

    origin: np.ndarray
    probability: np.ndarray
    columns: Columns


class Chooser:
    """A policy for the columns ``actions``. Tables and networks take ``observed``, and functions any of ``names``.

    The policy's memory is numbered from 0 to ``memories``. With no memory, there is one such number.
    """

    def __init__(
        self,
        policy: Any,
        coded: Coded,
        actions: Sequence[str],
        observed: Sequence[str],
        names: Collection[str],
        model: CausalMDP | None,
        seed: int,
    ) -> None:
        if policy is None:
            raise ModelError("There is no policy. Pass a function, a distribution, a constant, a table or a solution.")
        self.actions, self._generator = tuple(actions), np.random.default_rng(seed)
        self._params = dict(model.params) if model else {}
        self._domains = {name: _logged_domain(column) for name, column in coded.columns.items()}
        declared = {**model.dynamics.state, **model.action_domains} if model else {}
        known = {**dict.fromkeys(names), **self._domains, **declared, **self._params}
        policy = _by_label(unwrap(policy), actions, observed, coded)
        choosable = {name: declared.get(name) or self._choosable(name, policy, len(observed)) for name in actions}
        own = as_policy(policy, choosable, {name: declared.get(name) for name in observed}, known)
        self.memory = declare_dynamics(
            own.memory, own.initial, own.step, at_start=known, in_step=known, section="memory"
        )
        known |= dict.fromkeys([*self.memory.state, *self.memory.step])
        try:
            entries = {name: _in_codes(own.action[name], name, coded, known) for name in actions}
            variables = [declare(name, entry, declared.get(name), known) for name, entry in entries.items()]
        except ModelError as error:
            raise ModelError(f"In the policy, {error}") from None
        try:
            self._codes = Codes(self.memory.state)
        except NotEnumerable as error:
            raise QueryError(f"The policy's memory must be finite, and {error} Make it Discrete.") from None
        self.memories, self._domains = self._codes.size, self._domains | self.memory.state
        self._acting = self._program([*variables, *self.memory.step.values()], self.actions)
        self._starting = self._program(self.memory.initial.values(), self.memory.state)
        following = [f"next_{name}" for name in self.memory.state]
        self._moving = self._program([*variables, *self.memory.step.values()], [*actions, *following])

    @property
    def reads(self) -> set[str]:
        """The variables that it reads before it acts."""
        return {*self._acting.inputs, *self._starting.inputs} - self.memory.state.keys()

    @property
    def remembers(self) -> set[str]:
        """The further variables that its memory reads once it has acted."""
        return self._moving.inputs.keys() - self.reads - self.memory.state.keys()

    def choices(self, columns: Columns, rows: np.ndarray, memory: np.ndarray | None = None) -> Choices:
        """The law of the actions in each of ``rows``."""
        return self._law(self._acting, columns, rows, memory)

    def first_memories(self, start: Columns, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The law of the memory at each start, as its origins, values and probabilities."""
        if not self.memory.state:
            return np.arange(len(rows)), np.zeros(len(rows), np.int64), np.ones(len(rows))
        law = self._law(self._starting, start, rows, None)
        return law.origin, self._codes.encode(law.columns), law.probability

    def next_memories(
        self, columns: Columns, rows: np.ndarray, memory: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The same after each logged step, given its action. Steps that the policy would not take may be left out."""
        if not self.memory.state:
            return np.arange(len(rows)), memory, np.ones(len(rows))
        law = self._law(self._moving, columns, rows, memory)
        alike = [np.isclose(law.columns[name], columns[name][rows[law.origin]], 1e-7, 0) for name in self.actions]
        kept = np.flatnonzero(np.all(alike, axis=0))
        origin, probability = law.origin[kept], law.probability[kept]
        following = self._codes.encode({name: law.columns[f"next_{name}"][kept] for name in self.memory.state})
        return origin, following, probability / np.bincount(origin, probability)[origin]

    def _choosable(self, name: str, policy: Any, axes: int) -> Domain:
        """With no model, a table of probabilities says how many actions there are. Otherwise the logs do."""
        logged = self._domains[name]
        shape = np.shape(policy) if isinstance(policy, list | np.ndarray) and len(self.actions) == 1 else ()
        if not logged.integer:
            return logged
        return Domain(True, 0, shape[-1] - 1 if len(shape) == axes + 1 else max(logged.high, 0))

    def _program(self, variables: Any, wanted: Collection[str]) -> Program:
        outputs = {name: name for name in wanted}
        whole = Program(in_causal_order(variables), {}, outputs, self._domains, (), self._params, False, frozenset())
        needed = whole.needed(wanted)
        read = {parent for item in needed for parent in item.parents} - whole.by_name.keys() - self._params.keys()
        return replace(whole, variables=needed, inputs={name: name for name in sorted(read)})

    def _law(self, program: Program, columns: Columns, rows: np.ndarray, memory: np.ndarray | None) -> Choices:
        inputs = take({name: columns[name] for name in program.inputs if name not in self.memory.state}, rows)
        inputs |= {} if memory is None else self._codes.decode(memory)
        evaluator = Evaluator(program, trace_from=TRACE_FROM, warn=False)
        if any(variable.law.continuous for variable in program.variables):
            origin = np.arange(len(rows)).repeat(DRAWS)
            drawn = take(inputs, origin)
            for variable in program.variables:
                drawn[variable.name] = evaluator.draw(variable, drawn, len(origin), self._strata(len(rows)), None)
            return Choices(origin, np.full(len(origin), 1 / DRAWS), {name: drawn[name] for name in program.outputs})
        enumerator = Enumerator(program, program.outputs, scored=False)
        enumerator.evaluator = evaluator
        blocks = np.array_split(np.arange(len(rows)), len(rows) // ROWS_AT_ONCE + 1)
        parts = [enumerator(take(inputs, block), len(block)) for block in blocks]
        return Choices(
            np.concatenate([block[part.origin] for block, part in zip(blocks, parts, strict=True)]),
            np.concatenate([part.probability for part in parts]),
            {name: np.concatenate([part.columns[name] for part in parts]) for name in program.outputs},
        )

    def _strata(self, size: int) -> np.ndarray:
        """Uniform noise, with one draw from each of `DRAWS` equal slices for every row."""
        slices = self._generator.permuted(np.tile(np.arange(DRAWS), (size, 1)), axis=1).ravel()
        return (slices + self._generator.random(len(slices))) / DRAWS


def _logged_domain(column: np.ndarray) -> Domain:
    return Domain(True, int(column.min()), int(column.max())) if column.dtype.kind == "i" else REALS


def _by_label(policy: Any, actions: Collection[str], observed: Sequence[str], coded: Coded) -> Any:
    """A dict whose keys are the labels of a state would otherwise be taken for one whose keys name actions."""
    labelled = len(observed) == 1 and observed[0] in coded.labels
    if labelled and isinstance(policy, Mapping) and policy.keys().isdisjoint(actions):
        table = dict(policy)
        return Mechanism(lambda label: table[label], observed)
    return policy


def _in_codes(entry: Any, action: str, coded: Coded, known: Collection[str]) -> Any:
    """A declaration that reads or gives text, as one that reads and gives its codes."""
    codes = {label: code for code, label in enumerate(coded.labels.get(action, ()))}

    def code(label: Any) -> int:
        if label not in codes:
            raise ModelError(f"`{action}` is never {label!r} in the logs. {suggestion(label, map(str, codes))}")
        return codes[label]

    def translated(mechanism: Mechanism, gives_text: bool = False) -> Mechanism:
        mechanism = mechanism.captured(known)
        fn, labels = mechanism.fn, [coded.labels.get(name) for name in mechanism.reads]
        if not gives_text and not any(labels):
            return mechanism

        def call(*values: Any) -> Any:
            read = [
                np.array(text, object)[value] if text else value for text, value in zip(labels, values, strict=True)
            ]
            return np.vectorize(code)(fn(*read)) if gives_text else fn(*read)

        return Mechanism(call, mechanism.reads, mechanism.batched)

    if isinstance(entry, Distribution):
        return entry.mapped(translated)
    if isinstance(entry, Mechanism):
        return translated(entry, bool(codes))
    return code(entry) if codes else entry
