"""A finite model made ready for steering: its terrain, its start, and the shape of tables over its decisions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from causal_rl.engine.exact.codes import Codes
from causal_rl.engine.exact.decisions import axes, decisions_in, require_room, sight_of, stretches_of
from causal_rl.engine.exact.sights import Places
from causal_rl.engine.exact.transitions import Budget, free_actions
from causal_rl.engine.steering.routes import Terrain
from causal_rl.scm.world import World


@dataclass(frozen=True, eq=False)
class Course:
    """Decisions have ``places`` in a table with these ``levels``. ``entry`` takes the ``entering`` states to them."""

    terrain: Terrain
    states: Codes
    actions: Codes
    levels: dict[str, Sequence[float]]
    cut: tuple[str, ...]
    places: Places
    entering: np.ndarray
    entry: csr_array | None

    @classmethod
    def of(cls, world: World, reachable_from: np.ndarray | None, budget: Budget) -> "Course":
        """For a world whose steps are all alike."""
        states, actions = Codes(world.dynamics.state), free_actions(world.step(0))
        require_room(states.size * actions.size)

        def make() -> Course:
            (stretch,) = stretches_of(world, reachable_from, None, budget)
            # A real reading that the next state does not depend on can tell nothing that the state does not.
            sight = sight_of(world, [stretch], budget, ignored=world.step(0).spread_out)
            require_room(states.size * sight.size * actions.size)
            problem = decisions_in(world, stretch, sight.telling, budget)
            tables, final = problem.square(stretch.entering), problem.moves.final
            final = csr_array((len(tables.ends), states.size)) if final is None else final
            terrain, levels = Terrain(tables, sight.states(problem.decisions), final), axes(states, sight.levels)
            places = sight.places(world.step(0), problem.decisions, budget)
            return cls(terrain, states, actions, levels, sight.cut, places, stretch.entering, problem.entry)

        return world.step(0).recall("course", make) if reachable_from is None else make()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.levels.values()))

    @property
    def nbytes(self) -> int:
        return 20 * self.terrain.tables.transitions.nnz + 24 * len(self.places.entries)

    def law(self, codes: np.ndarray, mass: np.ndarray) -> np.ndarray:
        """A law over states, as one over decisions."""
        spread = np.bincount(self.entering.searchsorted(codes), mass, len(self.entering))
        return spread if self.entry is None else self.entry.T @ spread

    def table(self, by_decision: np.ndarray, elsewhere: float) -> np.ndarray:
        table = np.full(math.prod(self.shape), elsewhere, by_decision.dtype)
        table[self.places.entries] = by_decision[self.places.source]
        return table.reshape(self.shape)

    def averaged(self, function: Callable[[np.ndarray], np.ndarray], chosen: np.ndarray) -> np.ndarray:
        """For each ``chosen`` decision, the mean of a function of its places in the table. For the others, 0."""
        index, source, chance = self.places
        rows, values = chosen[source], np.zeros(len(index))
        values[rows] = function(index[rows])
        return values if isinstance(source, slice) else np.bincount(source, chance * values, len(chosen))
