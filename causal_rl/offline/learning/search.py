"""The graph with the best score, among those that respect an order of tiers."""

import functools
import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pandas as pd
from pgmpy.base import DAG
from pgmpy.causal_discovery import ExpertKnowledge, HillClimbSearch

from causal_rl.offline.learning.scores import FamilyScore
from causal_rl.progress import progress

MOST_PERMUTED = 6
MOST_SEEDS = 200
Parents = frozenset[int]


def best_graph(score: FamilyScore, tiers: Sequence[Sequence[int]]) -> DAG:
    """The first tier is the state, which has no causes. Any other variable may have its own tier's and earlier ones.

    Hill climbing moves one edge at a time, so from an empty graph it misses causes that only matter together, and
    settles for a deterministic cause's effects in its place. It starts here from a search for whole sets of parents.
    """
    variables = [variable for tier in tiers for variable in tier]
    start = DAG()
    start.add_nodes_from(variables)
    with progress("Finding parents", len(variables)) as advance:
        for place, tier in enumerate(tiers[1:], 1):
            earlier = frozenset(itertools.chain(*tiers[:place]))
            start.add_edges_from(
                [(parent, child) for child, chosen in _in_tier(score, tier, earlier) for parent in chosen]
            )
            advance(len(tier))
    knowledge = ExpertKnowledge(list(itertools.permutations(tiers[0], 2)), temporal_order=tiers)
    search = HillClimbSearch(score, start, expert_knowledge=knowledge, return_type="dag", show_progress=False)
    # The score holds the data. pgmpy reads this table for its names, after a check of every cell in Python.
    return search.fit(pd.DataFrame(np.zeros((2, len(variables))), columns=variables)).causal_graph_


def _in_tier(score: FamilyScore, tier: Sequence[int], earlier: Parents) -> list[tuple[int, Parents]]:
    """Each variable's parents under the tier's best order. Edges inside a large tier are left to hill climbing."""
    parents = functools.cache(functools.partial(_best_parents, score))
    if len(tier) > MOST_PERMUTED:
        return [(child, parents(child, earlier)) for child in tier]
    choices = (
        [(child, parents(child, earlier.union(order[:place]))) for place, child in enumerate(order)]
        for order in itertools.permutations(tier)
    )
    return max(choices, key=lambda families: round(sum(itertools.starmap(score.local_score, families)), 6))


def _best_parents(score: FamilyScore, child: int, candidates: Parents) -> Parents:
    """The better of two climbs: from all the candidates, and from the best small set of them."""

    def merit(parents: Parents) -> float:
        return score.local_score(child, parents)

    def climb(parents: Parents) -> Parents:
        while merit(best := max(_neighbours(parents, candidates), key=merit, default=parents)) > merit(parents):
            parents = best
        return parents

    small = (itertools.combinations(sorted(candidates), size) for size in range(4))
    seed = max(map(frozenset, itertools.islice(itertools.chain(*small), MOST_SEEDS)), key=merit)
    return max(climb(seed), climb(candidates), key=merit)


def _neighbours(parents: Parents, candidates: Collection[int]) -> Iterator[Parents]:
    """The sets with one parent dropped, added or swapped."""
    others = sorted(set(candidates) - parents)
    yield from (parents ^ {variable} for variable in sorted(candidates))
    yield from (parents ^ {old, new} for old in sorted(parents) for new in others)
