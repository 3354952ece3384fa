"""Steering in a continuous model, approximated on a grid.

From each node and action, the true next state is sampled, and shared among the nodes around it by multilinear
weights. Arrival is judged on the true state. The policy maximises E[0.999^steps; arrival], which prefers the surer
and then the shorter way without trusting the small risks that the sharing invents. A node at which a mechanism fails is
taken for a state that cannot occur: it gets no share, and acts as the nearest node that works.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from causal_rl.engine import noise
from causal_rl.engine.columns import Columns, take
from causal_rl.engine.matrices import sparse
from causal_rl.engine.simulation.runner import Advanced, Runner
from causal_rl.engine.solvers import Tables, optimise
from causal_rl.engine.steering.failures import working_rows
from causal_rl.errors import MechanismError, QueryError
from causal_rl.scm.domains import Domain
from causal_rl.scm.programs import Program

HASTE = 0.999
DRAWS, MOST_DRAWS, ACTION_LEVELS = 16, 512, 5
USUAL_ENTRIES, MOST_ENTRIES, MOST_LEVELS = 2**21, 2**26, 201

Axes = dict[str, np.ndarray]


def _axis(name: str, domain: Domain, count: int) -> np.ndarray:
    if not domain.high - domain.low < MOST_ENTRIES:
        raise QueryError(f'`{name}` has too wide a range to lay a grid on. Give one: bounds={{"{name}": (low, high)}}.')
    return np.arange(domain.low, domain.high + 1) if domain.integer else np.linspace(domain.low, domain.high, count)


def _product(axes: Axes) -> Columns:
    return dict(zip(axes, (grid.ravel() for grid in np.meshgrid(*axes.values(), indexing="ij")), strict=True))


class Grid:
    """``resolution`` is the number of nodes along each real state variable."""

    def __init__(self, program: Program, domains: Mapping[str, Domain], resolution: int | None) -> None:
        self.program = program
        self.failure: MechanismError | None = None
        self.choices = _product({name: _axis(name, domains[name], ACTION_LEVELS) for name in program.actions})
        self.actions = len(self.choices[program.actions[0]])
        self.draws = DRAWS if any(variable.random for variable in program.needed(program.results)) else 1
        self.real = [name for name in program.outputs if not domains[name].integer]
        whole = math.prod(domains[name].size for name in program.outputs if name not in self.real)
        per_node = whole * self.actions * self.draws * 2 ** len(self.real)
        usual = min(int((USUAL_ENTRIES / per_node) ** (1 / max(len(self.real), 1))), MOST_LEVELS)
        self.resolution = resolution or max(usual, 5)
        if (entries := per_node * self.resolution ** len(self.real)) > MOST_ENTRIES:
            raise QueryError(
                f"A grid of {self.resolution} nodes along each real variable takes {entries:,} entries, and the limit "
                f"is {MOST_ENTRIES:,}. Lower `resolution`, or steer a model with fewer variables."
            )
        if self.draws > 1:  # Room that the nodes leave goes to more draws, which steady the policy.
            self.draws = min(max(DRAWS * USUAL_ENTRIES // entries, DRAWS), MOST_DRAWS)
        self.can_be_finer = bool(self.real) and entries * 2 ** len(self.real) <= 8 * USUAL_ENTRIES
        self.axes = {name: _axis(name, domains[name], self.resolution) for name in program.outputs}
        self.shape = tuple(map(len, self.axes.values()))

    def steer(self, arrived: Callable[[Columns], np.ndarray]) -> tuple[Columns, np.ndarray]:
        """A table of each action variable over the grid, and the steps that the grid foresees from each node."""
        nodes, (step, works) = math.prod(self.shape), self._sampled()
        following = {name: step.values[held] for name, held in self.program.outputs.items()}
        arrives = arrived(following)
        places, weights = self._shared(following)
        if not works.all():
            weights *= works[places]
            weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
            places = np.maximum(works.cumsum() - 1, 0)[places]
        lost = ~weights.any(axis=1)
        weights *= (~arrives & ~step.ended)[:, None] / self.draws
        moves = sparse(
            weights.ravel(),
            places.ravel(),
            np.arange(0, weights.size + 1, weights.shape[1] * self.draws),
            int(works.sum()),
        )
        moves.sum_duplicates()
        moves.eliminate_zeros()
        prizes, ends = (
            arrives.reshape(-1, self.draws).mean(axis=1),
            (arrives | step.ended | lost).reshape(-1, self.draws).any(axis=1),
        )
        best = optimise(Tables(moves, prizes, ends, self.actions), HASTE, 1e-6)
        steps = np.full(nodes, np.nan)
        steps[works] = 1 + np.log(np.where(best.values > 0.2, best.values, np.nan)) / math.log(HASTE)
        steps[works] = np.where(arrived(take(_product(self.axes), works)), 0, steps[works])
        policy = best.policy if works.all() else best.policy[(works.cumsum() - 1)[self._nearest(works)]]
        tables = {name: column.reshape(self.shape) for name, column in take(self.choices, policy).items()}
        return tables, steps.reshape(self.shape)

    def _sampled(self) -> tuple[Advanced, np.ndarray]:
        """A step for each action and draw from each node that works, and which nodes those are."""
        nodes, per_node = math.prod(self.shape), self.actions * self.draws
        node, within = np.divmod(np.arange(nodes * per_node), per_node)
        inputs = take(_product(self.axes), node) | take(self.choices, within // self.draws)
        keys = noise.episode_keys(0, (node * self.draws + within % self.draws).astype(np.uint64))
        runner = Runner(self.program, "numpy")
        try:
            return runner.advance(inputs, keys, np.zeros(len(keys)), 0, np.ones(1)), np.ones(nodes, bool)
        except MechanismError as error:
            if not len(rows := working_rows(self.program, inputs, keys, node)):
                raise
            self.failure = error.with_traceback(None)
        step = runner.advance(take(inputs, rows), keys[rows], np.zeros(len(rows)), 0, np.ones(1))
        return step, np.bincount(node[rows], minlength=nodes) > 0

    def _nearest(self, works: np.ndarray) -> np.ndarray:
        from scipy.ndimage import distance_transform_edt

        indices = distance_transform_edt(~works.reshape(self.shape), return_distances=False, return_indices=True)
        return np.ravel_multi_index(tuple(indices), self.shape).ravel()

    def _shared(self, state: Columns) -> tuple[np.ndarray, np.ndarray]:
        """The nodes at the corners of each state's cell, and their weights."""
        sides: list[list[tuple[np.ndarray, Any]]] = []
        for name, axis in self.axes.items():
            if name not in self.real:
                sides.append([(np.clip(state[name], axis[0], axis[-1]) - axis[0], 1.0)])
                continue
            position = np.interp(state[name], axis, np.arange(len(axis)))
            below = np.minimum(position.astype(np.int64), len(axis) - 2)
            sides.append([(below, 1 - (position - below)), (below + 1, position - below)])
        corners = list(itertools.product(*sides))
        places = np.column_stack(
            [np.ravel_multi_index([index for index, _ in corner], self.shape) for corner in corners]
        )
        weights = [np.broadcast_to(math.prod(share for _, share in corner), len(places)) for corner in corners]
        return places, np.column_stack(weights)
