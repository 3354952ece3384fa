"""Questions about where an episode can go, which depend on which moves are possible and not on their odds."""

import numpy as np
from scipy.sparse import csr_array

from causal_rl.engine.solvers.problem import Flags, Floats, Integers, Problem
from causal_rl.engine.solvers.tables import Tables
from causal_rl.progress import progress


def distances(problem: Problem, allowed: Flags, targets: Integers) -> Floats:
    """The fewest moves from each state to any of ``targets``, by allowed rows. Infinite where there is no way."""
    from scipy.sparse.csgraph import dijkstra

    if not len(targets):
        return np.full(problem.states, np.inf)
    rows, successors = _moves(problem, allowed)
    backwards = _graph(successors, problem.owners[rows], problem.states)
    return dijkstra(backwards, indices=np.unique(targets), unweighted=True, min_only=True)


def approach(problem: Problem, allowed: Flags, exits: Flags) -> tuple[Flags, Integers]:
    """Which states can come to one of the rows ``exits`` by allowed rows, and a policy that takes them there.

    Of the rows that may get closer, it takes the one that gets closest on average. Any would arrive in the end, but
    one that merely may slip the right way can take exponentially long.
    """
    distance = 1 + distances(problem, allowed, problem.owners[exits])
    rows, successors = _moves(problem, allowed)
    closer = exits.copy()
    closer[rows[distance[successors] < distance[problem.owners[rows]]]] = True
    expected = problem.transitions @ np.minimum(distance, problem.states + 1)
    return np.isfinite(distance), problem.best(np.where(closer, -expected, -np.inf), tie=1e-9)[1]


def end_components(problem: Problem, allowed: Flags) -> tuple[Integers, Flags]:
    """The maximal sets in which allowed rows can keep an episode for ever while visiting every member.

    Returns a label for each state, which only members of one set share, and the rows that stay inside their set.
    """
    from scipy.sparse.csgraph import connected_components

    prune = drop_dead_ends
    if problem.large:
        from causal_rl.engine.solvers.kernels import compiled

        prune = compiled(drop_dead_ends)
    inside = allowed.copy()
    with progress("Finding loops without reward") as advance:
        while True:
            rows, successors = _moves(problem, inside)
            owners = problem.owners[rows]
            _, labels = connected_components(_graph(owners, successors, problem.states), connection="strong")
            leaving = labels[owners] != labels[successors]
            if not leaving.any():
                # Numbering the sets by their first members keeps neighbours together, which sweeps rely on.
                leaders = np.unique(labels, return_index=True)[1]
                return np.argsort(np.argsort(leaders)).astype(labels.dtype)[labels], inside
            inside[rows[leaving]] = False
            moving = inside[rows] & (owners != successors)
            arrivals = _graph(successors[moving], rows[moving], len(inside))
            movers = np.bincount(arrivals.indices, minlength=len(inside)) > 0
            ways_on = np.bincount(problem.owners[movers], minlength=problem.states)
            prune(arrivals.indptr, arrivals.indices, problem.owners, ways_on, inside)
            advance(1)


def lasting_sets(tables: Tables) -> tuple[Integers, Flags]:
    """A label for each state's end component among rows that cannot terminate, and whether it is in one at all."""
    labels, inside = end_components(Problem.of(tables, 1.0), ~tables.ends)
    return labels, np.any(inside.reshape(-1, tables.actions), axis=1)


def drop_dead_ends(starts: Integers, arrivals: Integers, owners: Integers, ways_on: Integers, inside: Flags) -> None:
    """Drop each row that can move to a state with no way on, and so on backwards: a corridor goes in one pass."""
    dead = list(np.flatnonzero(ways_on == 0))
    while dead:
        state = dead.pop()
        for row in arrivals[starts[state] : starts[state + 1]]:
            if inside[row]:
                inside[row] = False
                ways_on[owners[row]] -= 1
                if ways_on[owners[row]] == 0:
                    dead.append(np.int64(owners[row]))


def _moves(problem: Problem, allowed: Flags) -> tuple[Integers, Integers]:
    """The row and the successor of each move that an allowed row can make."""
    lengths, successors = np.diff(problem.transitions.indptr), problem.transitions.indices
    rows = np.flatnonzero(allowed).astype(lengths.dtype)
    return np.repeat(rows, lengths[allowed]), successors[np.repeat(allowed, lengths)]


def _graph(sources: Integers, targets: Integers, nodes: int) -> csr_array:
    return csr_array((np.ones(len(sources), dtype=bool), (sources, targets)), shape=(nodes, nodes))
