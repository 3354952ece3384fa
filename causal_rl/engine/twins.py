"""A logged world and a counterfactual one, side by side as a single world on shared noise.

Abduction, action and prediction then need no machinery of their own: the log is evidence on the factual half, and
the reward is the other half's. A variable that the intervention cannot reach is held once. A counterfactual draw is
declared by its law given the factual draw, so the noise itself is never enumerated or searched for.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causal_rl.engine.columns import Columns, Evaluator
from causal_rl.scm.counts import LARGEST_STEADY_MEAN, Count
from causal_rl.scm.couplings import Noise, given_draw, noise_interval
from causal_rl.scm.distributions import Categorical, Distribution, Listed, Normal, Point, Uniform
from causal_rl.scm.domains import FLAG, REALS
from causal_rl.scm.dynamics import in_causal_order
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.outcomes import Integers, Outcomes
from causal_rl.scm.overrides import natural
from causal_rl.scm.programs import Program
from causal_rl.scm.variables import Variable
from causal_rl.scm.world import World

OVER = "(over)"
"""1 once the counterfactual episode has ended, while the log goes on."""


def factual(name: str) -> str:
    return f"{name} (factual)"


@dataclass(frozen=True)
class Span:
    """The log has ``steps`` steps, of which the first ``scored`` count, and holds the reward at ``rewarded``.

    With ``outlives_only``, the counterfactual goes past the log only where the logged episode had terminated.
    """

    steps: int
    scored: int | None
    rewarded: Collection[int]
    outlives_only: bool


class Twin(World):
    """``averaged`` puts an unlogged continuous reward at its mean, which leaves a finite model finite."""

    def __init__(self, real: World, other: World, span: Span, noise: Noise, averaged: bool) -> None:
        vars(self).update(vars(other), _programs={})
        self.real, self.changed, self.span, self.noise, self.averaged = real, other, span, noise, averaged
        self.apart = _reached(real, other)
        self.logged = {*real.dynamics.state, *real.model.action, *real.dynamics.step}

    def other(self, name: str) -> str:
        """What a variable of the counterfactual half is called."""
        return f"{name} (counterfactual)" if name in self.apart else factual(name)

    def whole_step(self, step: int) -> Program:
        return self._program("whole_step", step)

    def arrival(self, step: int) -> Program:
        return self._program("arrival", step)

    def step(self, step: int) -> Program:
        return self._program("step", step)

    @property
    def settles(self) -> int:
        return max(self.span.steps, self.changed.settles)

    def next_change(self, step: int) -> int:
        return step + 1 if step < self.span.steps else self.changed.next_change(step)

    def _program(self, kind: str, step: int) -> Program:
        span, other = self.span, getattr(self.changed, kind)(step)
        real = getattr(self.real, kind)(step) if step < span.steps else None
        closing = step == span.steps - 1
        role = (
            span.scored is None or step < span.scored,
            self.averaged and step not in span.rewarded,
            closing,
            closing and span.outlives_only,
        )
        key = (real, other, self.apart, self.noise, role if other.scored else None)
        return other.recall(key, lambda: self._joined(real, other, *role))

    def _joined(
        self, real: Program | None, other: Program, counts: bool, averaged: bool, closing: bool, cut: bool
    ) -> Program:
        state, params = self.dynamics.state, self.model.params
        own = [_renamed(item, self.other, params) for item in other.variables if not real or item.name in self.apart]
        logged = [_renamed(item, factual, params) for item in real.variables] if real else []
        if averaged:
            rewards = factual("reward"), self.other("reward")
            read = {parent for item in own + logged for parent in item.parents}
            own, logged = (
                [_mean_of(item) if item.name in rewards and item.name not in read else item for item in part]
                for part in (own, logged)
            )
        draws = {item.noise: item for item in logged if item.random}
        variables = logged + [part for item in own for part in _sharing(item, draws.get(item.noise), self.noise)]

        halves = {factual(name): name for name in self.real.dynamics.state} | {self.other(name): name for name in state}
        domains = {held: state[name] for held, name in halves.items()} | {OVER: FLAG}
        inputs = {factual(name): factual(source) for name, source in real.inputs.items()} if real else {}
        inputs |= {self.other(name): self.other(source) for name, source in other.inputs.items()}
        outputs = {factual(name): factual(held) for name, held in real.outputs.items()} if real else {}
        outputs |= {self.other(name): self.other(held) for name, held in other.outputs.items()}
        if real and other.inputs:
            inputs[OVER], outputs[OVER] = OVER, OVER
        for name in [name for name in domains if name not in outputs]:  # The log is over, or nothing has begun.
            variables.append(
                Variable(name, Point(min(max(0, domains[name].low), domains[name].high)), domains[name], name)
            )
            outputs[name] = name
        if other.scored and not real:  # Every step has the same columns, whether or not they mean anything.
            absent = sorted((self.logged & self.apart) - state.keys())
            variables += [Variable(factual(name), Point(0), None, name) for name in absent]
        if other.scored:
            variables += self._scoring(outputs, domains, bool(real), counts, closing, cut)
        diffuse = frozenset(held for held, name in halves.items() if name in other.diffuse)
        outputs = {name: outputs[name] for name in domains}
        return Program(in_causal_order(variables), inputs, outputs, domains, (), params, other.scored, diffuse)

    def _scoring(
        self, outputs: dict[str, str], domains: Mapping[str, Any], logged: bool, counts: bool, closing: bool, cut: bool
    ) -> Iterable[Variable]:
        def variable(name: str, function: Callable[..., Any], parents: list[str], domain: Any) -> Variable:
            return Variable(name, Point(Mechanism(function, parents)), domain, name)

        reward, ended, over = self.other("reward"), self.other("terminated"), f"next_{OVER}"
        yield variable("reward", lambda over, value: (1 - over) * counts * value, [OVER, reward], REALS)
        yield variable(over, max, [OVER, ended], FLAG)
        if logged and not closing:
            yield Variable("terminated", Point(0), FLAG, "terminated")
            outputs[OVER] = over
            # An ended half follows the log from there on, so that its mechanisms only see states that can occur.
            for name in self.real.dynamics.state:
                if name in self.apart:
                    held, parents = f"({name} carried)", [over, outputs[factual(name)], outputs[self.other(name)]]
                    yield variable(held, lambda over, real, own: real if over else own, parents, domains[factual(name)])
                    outputs[self.other(name)] = held
        elif cut:
            yield variable("terminated", lambda over, real: over | (1 - real), [over, factual("terminated")], FLAG)
        else:
            yield variable("terminated", lambda over: over, [over], FLAG)


def _reached(real: World, other: World) -> frozenset[str]:
    """The names whose values may differ between the two worlds, at any step."""
    added = other.overrides[len(real.overrides) :]

    def find() -> frozenset[str]:
        dynamics, agent = other.dynamics, other.agent
        variables = [*dynamics.initial.values(), *dynamics.step.values(), *(agent.actions.values() if agent else ())]
        variables += [override.variable for override in other.overrides]
        found = {override.name for override in added} | (set(dynamics.names) - set(real.dynamics.names))
        while (
            more := (
                {item.name for item in variables if found.intersection(item.parents)}
                | {name for name in dynamics.state if f"next_{name}" in found}
            )
            - found
        ):
            found |= more
        return frozenset(found | set(map(natural, found)))

    return other.model.memo.recall(("apart", other.agent, *(override.variable for override in added)), find)


def _renamed(variable: Variable, rename: Callable[[str], str], params: Collection[str]) -> Variable:
    names = {parent: rename(parent) for parent in variable.parents if parent not in params}
    return replace(variable, name=rename(variable.name), law=variable.law.mapped(lambda item: item.renamed(names)))


class _Derived(Distribution):
    """A law whose parameters are worked out, a column at a time, from other variables' laws and values."""

    def __init__(
        self, derive: Callable[[Evaluator, Columns, int, int | None], list[Any]], reads: Iterable[str]
    ) -> None:
        self.parameters, self.derive, self._reads = (), derive, tuple(dict.fromkeys(reads))

    @property
    def parents(self) -> tuple[str, ...]:
        return self._reads


class _Carried(_Derived, Point):
    """A value that is fixed by the noise, once that is known."""


class _Within(_Derived, Uniform):
    """A noise that is known to lie in an interval."""


class _Paired(_Derived):
    """A discrete draw given another. Its parameters are a table of laws, and the one that each row follows."""

    @property
    def inline(self) -> bool:
        return False

    def width(self, table: Outcomes, rows: Integers) -> float:
        return float(table.counts[rows].mean())

    def outcomes(self, size: int, table: Outcomes, rows: Integers) -> tuple[Outcomes, Integers]:
        return table, rows


def _mean_of(variable: Variable) -> Variable:
    def mean(evaluator: Evaluator, columns: Columns, size: int, step: int | None) -> list[Any]:
        return [variable.law.mean(*evaluator.parameters(variable, columns, size, step))]

    return replace(variable, law=_Carried(mean, variable.parents)) if variable.law.continuous else variable


def _sharing(own: Variable, seen: Variable | None, noise: Noise) -> list[Variable]:
    """``own`` as variables that draw with the noise that gave ``seen``."""
    if seen is None or not own.random:
        return [own]
    reads, again = [seen.name, *seen.parents, *own.parents], f"{own.noise} (again)"
    labelled = all(isinstance(item.law, Categorical | Listed) for item in (own, seen))

    def paired(evaluator: Evaluator, columns: Columns, size: int, step: int | None) -> list[Any]:
        first, second = (
            item.law.outcomes(size, *evaluator.parameters(item, columns, size, step)) for item in (seen, own)
        )
        return list(given_draw(columns[seen.name], first, second, noise if labelled else "inverse_cdf"))

    def interval(evaluator: Evaluator, columns: Columns, size: int, step: int | None) -> list[Any]:
        with np.errstate(all="ignore"):  # A law with no spread says nothing of its noise.
            low, high = noise_interval(seen.law, columns[seen.name], evaluator.parameters(seen, columns, size, step))
        return [np.nan_to_num(low, nan=0.0), np.nan_to_num(high, nan=1.0)]

    def carried(evaluator: Evaluator, columns: Columns, size: int, step: int | None) -> list[Any]:
        drawn = evaluator.unchecked(own, columns, size, columns[shared.name], step)
        if isinstance(own.law, Normal) and isinstance(
            seen.law, Normal
        ):  # The standard score keeps an outlier's digits.
            (mean, sd), (centre, scale) = (evaluator.parameters(item, columns, size, step) for item in (seen, own))
            with np.errstate(all="ignore"):
                drawn = np.where(sd > 0, centre + np.divide(scale, sd) * (columns[seen.name] - mean), drawn)
        return [drawn]

    def shortcut(
        evaluator: Evaluator, columns: Columns, u: np.ndarray, step: int | None
    ) -> tuple[Integers, np.ndarray]:
        """A noise from the seen count's interval, and the other count's quantile there."""
        assert isinstance(seen.law, Count) and isinstance(own.law, Count)
        first, second = (evaluator.parameters(item, columns, len(u), step) for item in (seen, own))
        top, share = seen.law.at_most(columns[seen.name], *first), seen.law.density(columns[seen.name], *first)
        values, sure = own.law.guessed(top - (1 - u) * share, *second)
        return values, sure & (seen.law.mean(*first) <= LARGEST_STEADY_MEAN)

    if all(not item.law.continuous and _listable(item.law) for item in (own, seen)):
        law = _Paired(paired, reads)
        law.shortcut = shortcut if all(isinstance(item.law, Count) for item in (own, seen)) else None
        return [replace(own, law=law, noise=again)]
    shared = Variable(f"({own.name} noise)", _Within(interval, reads), None, again)
    return [shared, replace(own, law=_Carried(carried, [*reads, shared.name]))]


def _listable(law: Distribution) -> bool:
    return bool(law.parameters) or math.isfinite(law.width())
