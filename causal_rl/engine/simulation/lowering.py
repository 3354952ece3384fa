"""A whole program as one graph of machine operations: functions, draws and checks together."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causal_rl.engine import noise
from causal_rl.engine.tracing import Graph, Node, Untraceable, trace
from causal_rl.engine.tracing.arithmetic import Arithmetic
from causal_rl.engine.tracing.expressions import ANY_INTEGER, loose_bounds
from causal_rl.errors import MechanismError
from causal_rl.scm.counts import Binomial, Count
from causal_rl.scm.distributions import Categorical, Listed
from causal_rl.scm.domains import LARGEST_INTEGER, Domain, Number
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.outcomes import Outcomes
from causal_rl.scm.programs import Program
from causal_rl.scm.scipy_laws import ScipyLaw
from causal_rl.scm.variables import Variable

FEW_OUTCOMES = 12
GUIDE_BITS = 17
MOST_LAWS, MOST_OUTCOMES = 2**15, 2**24


@dataclass(frozen=True)
class Lowered:
    """``values`` has a node for each input and each variable. Where ``fault`` is true, none can be trusted.

    ``faults`` says which variable's own arithmetic raised it.
    """

    graph: Graph
    values: dict[str, Node]
    faults: dict[str, Node]
    fault: Node
    inputs: dict[str, Node]


def lower(program: Program, variables: tuple[Variable, ...], fast: bool) -> Lowered | None:
    """None if some variable has to run in Python."""
    lowering = Lowering(program, Graph(fast))
    inputs = dict(lowering.values)
    try:
        lowering.add_all(variables)
    except Untraceable:
        return None
    return Lowered(lowering.graph, lowering.values, lowering.faults, lowering.fault, inputs)


class Lowering(Arithmetic):
    def __init__(self, program: Program, graph: Graph) -> None:
        super().__init__(graph)
        self.program = program
        self.faults: dict[str, Node] = {}
        self.values = {
            name: graph.leaf(
                "input", int if domain.integer else float, name, _bounds(domain), name in program.spread_out
            )
            for name, source in program.inputs.items()
            for domain in [program.domains[source]]
        }

    def add_all(self, variables: tuple[Variable, ...]) -> None:
        for variable in variables:
            earlier, self.fault = self.fault, self.graph.constant(False)
            self.values[variable.name] = self.in_domain(self.draw(variable), variable.domain)
            self.faults[variable.name], self.fault = self.fault, self.graph("or", earlier, self.fault)

    def draw(self, variable: Variable) -> Node:
        g, law = self.graph, variable.law
        if law.derive or isinstance(law, ScipyLaw):
            raise Untraceable("it works on whole columns")
        if not variable.random:
            if any(law.mechanisms) or (variable.name == "terminated" and not self.program.can_end):
                return self.parameters(variable)[0]
            return self.setting(variable.evaluate({}, 0.5, None), variable.domain)
        u = g.leaf("noise", float, noise.stream(variable.noise), diffuse=law.continuous)
        if isinstance(law, Listed):
            laws = np.arange(len(law.table.counts))
            return self.search(law.table, laws, self.within(self.parameters(variable)[0], (0, len(laws) - 1)), u)
        if not law.inline and not self.has_few_outcomes(variable) and (drawn := self.tabulated(variable, u)):
            return drawn
        parameters = self.parameters(variable)
        valid = self.require(g.cast(self.call(law.valid, parameters)[0], bool))
        if law.inline or not isinstance(law, Count):
            return self.call(law.quantile, [u, *parameters])[0]
        safe = [g("select", valid, g.cast(node, float), 0.0) for node in parameters]
        if isinstance(law, Binomial):
            most = parameters[0].bounds[1] if parameters[0].kind is not float else 2**31
            return g.custom("binomial", (u, *safe), int, (0, max(most, 0)))
        return g.custom("poisson", (u, *safe), int, (0, 2**31))

    def setting(self, value: Number, domain: Domain | None) -> Node:
        """A constant that is passed at run time, so that a sweep over it shares one kernel."""
        if type(value) is int and abs(value) > LARGEST_INTEGER:
            raise Untraceable("it is an integer beyond 2^53")
        return self.graph.leaf("setting", type(value), value, _bounds(domain) if domain else loose_bounds(value))

    def parameters(self, variable: Variable) -> list[Any]:
        g, vector, found = self.graph, variable.law.vector, []
        for item in variable.law.parameters:
            if not isinstance(item, Mechanism):
                nodes = [g.constant(number) for number in (item if vector else [item])]
            elif item.batched:
                raise Untraceable("it is batched")
            else:
                arguments = [
                    self.values[name] if name in self.values else self.program.params[name] for name in item.reads
                ]
                nodes = self.call(item.fn, arguments, vector)
            found.append(tuple(g.cast(node, float) for node in nodes) if vector else self.numeric(nodes[0]))
        return found

    def call(self, function: Any, arguments: list[Any], vector: bool = False) -> list[Node]:
        traced = trace(self.graph, function, arguments, vector)
        self.require(self.graph("not", traced.fault))
        return traced.values

    def has_few_outcomes(self, variable: Variable) -> bool:
        fault = self.fault
        try:
            return isinstance(variable.law, Categorical) and len(self.parameters(variable)[0]) <= FEW_OUTCOMES
        except Untraceable:
            return False
        finally:
            self.fault = fault

    def tabulated(self, variable: Variable, u: Node) -> Node | None:
        """Draw from a table that has a law for every setting of the parents, if they have few settings."""
        g, law = self.graph, variable.law
        parents = {name: self.values[name] for name in variable.parents if name in self.values}
        if any(node.kind is not int for node in parents.values()) or any(item.batched for item in law.mechanisms):
            return None
        ranges = [range(node.bounds[0], node.bounds[1] + 1) for node in parents.values()]
        if math.prod(map(len, ranges)) > MOST_LAWS:
            return None
        found: dict[int, list[Any]] = {}
        for index, setting in enumerate(itertools.product(*ranges)):
            try:
                found[index] = variable.parameters(
                    {**self.program.params, **dict(zip(parents, setting, strict=True))}, None
                )
            except MechanismError:  # No episode may ever come here. One that does is flagged.
                continue
            if len(found) == 1 and law.width(*found[index]) * math.prod(map(len, ranges)) > MOST_OUTCOMES:
                return None
        if len({np.shape(parameters[0]) for parameters in found.values()}) != 1:
            return None
        columns = [np.array(column) for column in zip(*found.values(), strict=True)]
        if law.width(*columns) * len(found) > MOST_OUTCOMES:
            return None
        table, laws = law.outcomes(len(found), *columns)
        rows = np.full(math.prod(map(len, ranges)), -1)
        rows[list(found)] = laws
        place = g.constant(0)
        for node, values in zip(parents.values(), ranges, strict=True):
            place = g("add", g("mul", place, len(values)), g("sub", node, values.start))
        # Params move a count's range, and the kernel should not change with them.
        loose = isinstance(law, Count) and any(name not in parents for name in variable.parents)
        return self.search(table, rows, place, u, loose)

    def search(self, table: Outcomes, laws: np.ndarray, row: Node, u: Node, loose: bool = False) -> Node:
        """Draw from law ``laws[row]``. A guide holds the answer for each slice of the noise that has only one."""
        g, values = self.graph, table.values
        whole = values.dtype.kind == "i" and 0 <= values.min() <= values.max() < 2**31
        table = table if whole else replace(table, values=np.arange(len(values)))
        shift = min(max(GUIDE_BITS - len(laws).bit_length(), 0), 10)
        edges, count = np.linspace(0, 1, 2**shift + 1), len(table.counts)
        found = table.quantiles(np.arange(count).repeat(len(edges)), np.tile(edges, count)).reshape(count, -1)
        settled = np.where(found[:, 1:] == found[:, :-1], found[:, 1:], -1).astype(np.int32)
        guide = np.where(laws[:, None] < 0, np.int32(-1), settled[laws]).ravel()
        bucket = g("add", g("lshift", row, shift), g("int", g("mul", u, 2.0**shift), bounds=(0, 2**10)))
        arrays = [g.leaf("table", int, array) for array in (guide, laws, table.starts, table.cumulative, table.values)]
        bounds = (0, 2**31) if loose else (int(table.values.min()), int(table.values.max()))
        operands = bucket, u, arrays[0], g.constant(shift), *arrays[1:]
        drawn = self.within(g.custom("search", operands, int, (-1 if laws.min() < 0 else bounds[0], bounds[1])), bounds)
        if whole:
            return drawn
        kind = float if values.dtype.kind == "f" else int
        return g("take", g.leaf("table", kind, values), drawn, bounds=(int(values.min()), int(values.max())))


def _bounds(domain: Domain) -> tuple[int, int]:
    return (int(domain.low), int(domain.high)) if domain.integer else ANY_INTEGER
