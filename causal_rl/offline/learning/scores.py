"""How well a set of parents explains a variable, as a pgmpy structure score. Variables go by their numbers.

BIC charges for every cell of a table, so it gives up on the large, nearly empty tables of deterministic mechanisms.
Discrete variables are scored by a marginal likelihood instead, which charges only for what the logs hold.
"""

import functools
import itertools
import math
from collections.abc import Collection, Sequence

import numpy as np
from pgmpy.structure_score import BaseStructureScore
from scipy.spatial import KDTree
from scipy.special import gammaln

from causal_rl.offline.learning.records import binned, coded
from causal_rl.scm.outcomes import distinct_rows

SHARPEST = 1e-3
"""The prior weight that stands for a deterministic mechanism."""
LEAST_VARIANCE = 1e-10
NEARLY_FIXED = 0.02
"""The share of its variance that a function of real variables may seem to have between neighbouring rows."""
CHUNK = 2**15
MOST_KEPT = 2**23
"""How many row labels the cache of settings holds."""


class FamilyScore(BaseStructureScore):
    """Variable ``i`` is scored on the rows ``usable[i]``, which leave out those in which it was set from outside."""

    def __init__(self, columns: Sequence[np.ndarray], real: Collection[int], usable: Sequence[np.ndarray]) -> None:
        self.columns, self.real, self.usable = columns, real, usable
        self.codes = [binned(column) if place in real else coded(column) for place, column in enumerate(columns)]
        self.chosen, self.groups = distinct_rows(self.codes, len(columns[0]))
        self._cells, self._products = functools.cache(self._cells_of), functools.cache(self._products_of)
        self._scores, self._marginals = functools.cache(self._score), functools.cache(self._marginal_of)
        self._distinct = [codes[self.chosen] for codes in self.codes]
        self._numbered = functools.lru_cache(MOST_KEPT // len(self.chosen))(self._number)

    def local_score(self, variable: int, parents: Collection[int]) -> float:
        return self._scores(variable, tuple(sorted(parents)))

    def _settings(self, parents: Collection[int]) -> np.ndarray:
        """Which setting of the parents each distinct row has."""
        return self._numbered(tuple(sorted(parents)))[1]

    def _number(self, variables: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """A row with each setting, and each row's setting. A search's sets overlap, so each builds on a smaller one."""
        columns = [self._numbered(variables[:-1])[1], self._distinct[variables[-1]]] if variables else []
        return distinct_rows(columns, len(self.chosen))

    def is_fixed(self, variable: int, parents: Collection[int]) -> bool:
        """Whether the parents leave the variable no freedom. Among reals, that is judged by nearest neighbours."""
        if parents and any(item in self.real for item in (variable, *parents)):
            rows = np.arange(0, len(self.groups), len(self.groups) // CHUNK + 1)
            every = np.ones(len(self.groups), bool)
            points = np.column_stack([self._standard(parent, every)[rows] for parent in parents])
            values, pairs = self._standard(variable, every)[rows], KDTree(points).query(points, k=2)[1]
            return bool(np.mean(np.diff(values[pairs]) ** 2) / 2 < NEARLY_FIXED)
        return bool(self._settings([*parents, variable]).max() == self._settings(parents).max())

    def are_alike(self, one: int, other: int, rest: Collection[int]) -> bool:
        """Whether two discrete variables say just the same, once the ``rest`` are known."""
        discrete = not any(item in self.real for item in (one, other, *rest))
        return discrete and self.is_fixed(one, [other, *rest]) and self.is_fixed(other, [one, *rest])

    def _score(self, variable: int, parents: tuple[int, ...]) -> float:
        size = self._cells(variable)[0].sum()
        if not size:
            return -float(len(parents))
        fit = self._gaussian(variable, parents) if variable in self.real else self._dirichlet(variable, parents)
        return fit - len(parents) * math.log(size + 1) / 2

    def _cells_of(self, variable: int) -> list[np.ndarray]:
        """For each distinct row: how often it is usable and, for a real variable, the sum of its standard scores."""
        usable = self.usable[variable]
        weights = [usable, usable * self._standard(variable, usable)] if variable in self.real else [usable]
        return [np.bincount(self.groups, weight) for weight in weights]

    def _standard(self, variable: int, rows: np.ndarray) -> np.ndarray:
        column = self.columns[variable]
        return (column - column[rows].mean()) / (column[rows].std() or 1.0) if rows.any() else 0.0 * column

    def _dirichlet(self, variable: int, parents: tuple[int, ...]) -> float:
        """Each setting's law has a Dirichlet prior around the variable's marginal, at the best of three weights."""
        weights, values = self._cells(variable)[0], self._distinct[variable]
        chosen, cells = self._numbered(tuple(sorted([*parents, variable])))
        counts = np.bincount(cells, weights).astype(np.int64)
        totals = np.bincount(self._settings(parents)[chosen], counts).astype(np.int64)
        shares, priors = self._marginals(variable)
        # Most counts are small and alike, so each term is worked out once and multiplied by how often it comes.
        totals, times = np.unique(totals, return_counts=True)
        kinds, repeats = np.unique((counts * len(shares) + values[chosen])[counts > 0], return_counts=True)
        counts, pseudo = kinds // len(shares), priors * shares[kinds % len(shares)]
        spread = (gammaln(priors) - gammaln(priors + totals)) @ times
        return float(np.max(spread + (gammaln(pseudo + counts) - gammaln(pseudo)) @ repeats))

    def _marginal_of(self, variable: int) -> tuple[np.ndarray, np.ndarray]:
        """The share of each value, and a column of the prior's weights."""
        counts = np.bincount(self._distinct[variable], self._cells(variable)[0])
        return counts / counts.sum(), np.array([[SHARPEST], [1.0], [len(counts)]])

    def _gaussian(self, variable: int, parents: tuple[int, ...]) -> float:
        """BIC with normal noise, about a polynomial or about a mean for each setting, whichever does better."""
        counts, sums = (np.bincount(self._settings(parents), item) for item in self._cells(variable))
        size, seen = counts.sum(), counts > 0
        fits = [self._polynomial(variable, parents)]
        if 2 * seen.sum() <= size:
            fits.append((1 - np.sum(sums[seen] ** 2 / counts[seen]) / size, seen.sum()))
        return max(-(size * math.log(max(left, LEAST_VARIANCE)) + terms * math.log(size)) / 2 for left, terms in fits)

    def _polynomial(self, variable: int, parents: tuple[int, ...]) -> tuple[float, int]:
        """The share of the variance left by a cubic in each parent and their pairwise products, and the terms used."""
        places, products = self._products(np.packbits(self.usable[variable]).tobytes())
        terms, own = [places[term] for term in _terms(parents)], places[variable,]
        gram, across = products[np.ix_(terms, terms)], products[terms, own]
        weights, _, rank, _ = np.linalg.lstsq(gram, across, rcond=1e-12)
        return float(products[own, own] - across @ weights), int(rank)

    def _products_of(self, packed: bytes) -> tuple[dict[tuple[int, ...], int], np.ndarray]:
        """The mean product of every pair of terms over some rows, from which any regression can be solved."""
        rows = np.unpackbits(np.frombuffer(packed, np.uint8), count=len(self.groups)).astype(bool)
        standard = np.array([self._standard(variable, rows)[rows] for variable in range(len(self.columns))])
        terms = _terms(range(len(self.columns)))
        products = np.zeros((len(terms), len(terms)))
        for first in range(0, standard.shape[1], CHUNK):
            block = np.array([standard[list(term), first : first + CHUNK].prod(axis=0) for term in terms])
            products += block @ block.T
        return {term: place for place, term in enumerate(terms)}, products / standard.shape[1]


def _terms(variables: Sequence[int]) -> list[tuple[int, ...]]:
    powers = [(variable,) * power for variable in variables for power in (1, 2, 3)]
    return [(), *powers, *itertools.combinations(sorted(variables), 2)]
