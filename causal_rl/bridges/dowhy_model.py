"""A world as a structural causal model of DoWhy's ``gcm``.

A draw is its law's quantile at a uniform noise, as in our engine. A Gaussian keeps its standard score instead, since
a uniform noise rounds to 1 for the outliers that ``gcm`` is asked to explain.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import networkx as nx
import numpy as np
from dowhy.gcm import InvertibleStructuralCausalModel
from dowhy.gcm.causal_mechanisms import InvertibleFunctionalCausalModel, StochasticModel
from dowhy.gcm.causal_models import PARENTS_DURING_FIT

from causal_rl.bridges.unrolled import Node, Packed, unroll
from causal_rl.engine.columns import Columns
from causal_rl.errors import ImpossibleEvidence, QueryError
from causal_rl.scm.couplings import noise_interval
from causal_rl.scm.distributions import Normal, Point
from causal_rl.scm.domains import LARGEST_INTEGER, REALS
from causal_rl.scm.evidence import CLOSE
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.variables import Variable
from causal_rl.scm.world import World


def structural_model(world: World, steps: int, seed: int) -> InvertibleStructuralCausalModel:
    nodes = {node.name: node for node in unroll(world, steps)}
    nodes["return"] = _return(world, steps)
    graph = nx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from((parent, name) for name, node in nodes.items() for parent in node.parents)
    model = InvertibleStructuralCausalModel(graph)
    generators = np.random.default_rng(seed % 2**64).spawn(len(nodes))
    for (name, node), generator in zip(nodes.items(), generators, strict=True):
        parents = graph.nodes[name][PARENTS_DURING_FIT] = sorted(node.parents)
        equation = Equation(node, [nodes[parent] for parent in parents], generator)
        model.set_causal_mechanism(name, equation if parents else Root(equation))
    return model


def _return(world: World, steps: int) -> Node:
    rewards, weights = [f"reward_{step}" for step in range(steps)], world.model.discount ** np.arange(steps)
    total = Point(Mechanism(lambda *columns: weights @ np.array(columns), rewards, batched=True))
    return Node(Variable("return", total, REALS, "return"), steps, world.start, {name: name for name in rewards})


class Declared:
    """A mechanism that comes from the model, and so has nothing to learn."""

    def fit(self, *data: Any, **named: Any) -> NoReturn:
        raise QueryError(
            "The mechanisms from to_dowhy are the model's own, and need no fitting. To learn others on this graph, "
            "first call gcm.auto.assign_causal_mechanisms(..., override_models=True)."
        )

    def clone(self) -> Self:
        return copy.deepcopy(self)


@dataclass(eq=False, repr=False)
class Equation(Declared, InvertibleFunctionalCausalModel):
    """A node as a function of its noise and its ``parents``, which are in the order of gcm's columns."""

    node: Node
    parents: Sequence[Node]
    generator: np.random.Generator

    def draw_noise_samples(self, num_samples: int) -> np.ndarray:
        if not self.node.variable.random:
            return np.zeros(num_samples)
        if isinstance(self.node.variable.law, Normal):
            return self.generator.standard_normal(num_samples)
        return self._uniform(num_samples)

    def evaluate(self, parent_samples: np.ndarray, noise_samples: np.ndarray) -> np.ndarray:
        node, variable, evaluator = self.node, self.node.variable, self.node.evaluator
        rows, inputs = self._inputs(parent_samples)
        if not len(rows):
            return np.full(len(parent_samples), node.rest)
        noise = np.asarray(noise_samples, float).reshape(-1)[rows]
        if isinstance(variable.law, Normal):
            mean, sd = evaluator.parameters(variable, inputs, len(rows), node.step)
            values = evaluator.checked(variable, mean + sd * noise, inputs, node.step)
        else:
            values = evaluator.draw(variable, inputs, len(rows), noise, node.step)
        column = np.full(len(parent_samples), node.rest, values.dtype)
        column[rows] = values
        return column

    def estimate_noise(self, target_samples: np.ndarray, parent_samples: np.ndarray) -> np.ndarray:
        """A draw from the noise's posterior. Where the value says nothing of it, that is its prior."""
        node, values = self.node, np.asarray(target_samples, float).reshape(-1)
        noise = self.draw_noise_samples(len(values))
        rows, inputs = self._inputs(parent_samples)
        if node.variable.random and len(rows):
            parameters = node.evaluator.parameters(node.variable, inputs, len(rows), node.step)
            with np.errstate(all="ignore"):
                found = self._inverse(values[rows], parameters)
            noise[rows] = np.where(np.isfinite(found), found, noise[rows])
        agrees = np.isclose(self.evaluate(parent_samples, noise), values, CLOSE, CLOSE)
        if not agrees.all():
            row = int(agrees.argmin())
            seen = ", ".join(f"{item.name}={x:g}" for item, x in zip(self.parents, parent_samples[row], strict=True))
            raise ImpossibleEvidence(
                f"`{node.variable.name}` cannot be {values[row]:g} at step {node.step}, from {seen} (row {row}). "
                "Check that the data come from this model, policy and `do`."
            )
        return noise

    def _inverse(self, values: np.ndarray, parameters: list[Any]) -> np.ndarray:
        law, size = self.node.variable.law, len(values)
        if isinstance(law, Normal):
            return (values - parameters[0]) / parameters[1]
        low, high = noise_interval(law, values, parameters)
        return high - (high - low) * self._uniform(size)

    def _uniform(self, size: int) -> np.ndarray:
        return self.generator.uniform(np.finfo(float).tiny, 1, size)

    def _inputs(self, samples: np.ndarray) -> tuple[np.ndarray, Columns]:
        columns = {parent.name: _typed(parent, samples[:, place]) for place, parent in enumerate(self.parents)}
        return self.node.inputs(columns, len(samples))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Equation":
        return replace(self, generator=self.generator.spawn(1)[0])

    def __reduce__(self) -> tuple[Any, ...]:
        # gcm pickles a model for each parallel job, and the jobs must not repeat each other's noise.
        return _restored, (Packed([self.node, *self.parents]), self.generator.spawn(1)[0])

    def __repr__(self) -> str:
        return repr(self.node.variable.law)


@dataclass(eq=False)
class Root(Declared, StochasticModel):
    equation: Equation

    def draw_samples(self, num_samples: int) -> np.ndarray:
        return self.equation.draw_samples(np.empty((num_samples, 0)))


def _restored(nodes: Packed, generator: np.random.Generator) -> Equation:
    return Equation(nodes[0], nodes[1:], generator)


def _typed(node: Node, column: np.ndarray) -> np.ndarray:
    """A node's values as its children expect them. gcm turns integers into floats, and intervenes unchecked."""
    column, domain = np.asarray(column, float), node.variable.domain
    if not (accepted := node.accepts(column)).all():
        raise QueryError(
            f"`{node.name}` was given the value {column[accepted.argmin()]:g}, outside its range {domain or REALS}. "
            "Keep interventions and data within it."
        )
    if domain:
        return column.astype(domain.dtype)
    whole = not node.variable.law.continuous and np.all((abs(column) <= LARGEST_INTEGER) & (column == column.round()))
    return column.astype(np.int64) if whole else column
