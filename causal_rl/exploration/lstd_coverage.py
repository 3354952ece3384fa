"""Which directions of a linear value function some transitions determine, and how firmly."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from causal_rl.errors import QueryError
from causal_rl.exploration.inputs import finite, indices
from causal_rl.scm.domains import as_discount

ROUNDING = 1e-12
"""An eigenvalue this small beside the largest is zero, even if the features were stored in single precision."""

LEAST_MARGIN = 3.0
MOST_FEATURES = 4000
MOST_NAMED = 5


@dataclass(frozen=True, eq=False)
class Coverage:
    """``uncovered`` and ``singular`` hold a direction of the weights in each row, and are empty if all is well.

    Along ``uncovered`` the features are 0 in every transition. Along ``singular`` the LSTD matrix is within three
    standard errors of singular, and ``margin`` is its least distance in any direction. ``condition`` is its condition
    number on whitened features, and ``feature_condition`` that of XᵀX on features of one size, so neither has units.
    """

    names: tuple[str, ...]
    transitions: int
    uncovered: np.ndarray
    singular: np.ndarray
    feature_condition: float
    condition: float
    margin: float

    @property
    def rank(self) -> int:
        return len(self.names) - len(self.uncovered)

    def describe(self, directions: np.ndarray) -> str:
        """Directions as sums of named features."""
        sums = [self._sum(direction) for direction in directions[:MOST_NAMED]]
        if len(directions) > MOST_NAMED:
            sums.append(f"{len(directions) - MOST_NAMED} more")
        return sums[0] if len(sums) == 1 else f"each of {', '.join(sums[:-1])} and {sums[-1]}"

    def _sum(self, direction: np.ndarray) -> str:
        used = np.flatnonzero(direction)
        terms = [f"{direction[index]:+.3g} {self.names[index]}" for index in used[:MOST_NAMED]]
        terms = [f"{'+' if term[0] == '+' else '−'} {term[1:].removeprefix('1 ')}" for term in terms]
        return f"`{' '.join(terms).removeprefix('+ ')}{' + …' if len(used) > MOST_NAMED else ''}`"

    def __repr__(self) -> str:
        text = f"Coverage({self.transitions:,} transitions, rank {self.rank} of {len(self.names)}"
        if len(self.uncovered):
            return f"{text}; not covered: {self.describe(self.uncovered)})"
        if len(self.singular):
            return f"{text}; singular along {self.describe(self.singular)})"
        return f"{text}; condition {self.condition:.3g})"


class System:
    """LSTD's equations on whitened features: ``visited`` is X · basis, and ``differences`` is (X − γX′) · basis."""

    def __init__(
        self,
        features: ArrayLike,
        next_features: ArrayLike,
        discount: float,
        terminated: ArrayLike,
        names: Sequence[str] | None,
    ) -> None:
        now, then = _checked(features, next_features, terminated)
        self._names = tuple(f"x{index}" for index in range(now.shape[1])) if names is None else tuple(map(str, names))
        if len(self._names) != now.shape[1]:
            raise QueryError(f"There are {len(self._names)} `names` for {now.shape[1]} features. Give one for each.")
        self._tabular = _one_hot(now) and _one_hot(then)
        sizes = np.abs(now).max(axis=0)
        self._sizes = np.where(sizes > 0, sizes, 1)
        scaled = now / self._sizes
        self._strengths, axes = np.linalg.eigh(scaled.T @ scaled / len(now))
        covered = self._strengths > ROUNDING * self._strengths[-1]
        self._missed = axes[:, ~covered].T
        self.basis = axes[:, covered] / np.sqrt(self._strengths[covered]) / self._sizes[:, None]
        self.visited, self.differences = now @ self.basis, (now - as_discount(discount) * then) @ self.basis
        self.matrix = self.visited.T @ self.differences / len(now)

    def coverage(self) -> Coverage:
        count, uncovered = len(self.visited), self._plainest(self._missed)
        if len(uncovered):
            return Coverage(self._names, count, uncovered, uncovered[:0], np.inf, np.inf, 0.0)
        left, gains, right = np.linalg.svd(self.matrix)
        vanishing = gains <= ROUNDING * max(gains[0], 1)
        margins = np.where(vanishing, 0, self._margins(left, gains, right))
        singular = self._plainest(right[margins < LEAST_MARGIN] @ self.basis.T * self._sizes)
        conditions = self._strengths[-1] / self._strengths[0], np.inf if vanishing.any() else gains[0] / gains[-1]
        return Coverage(self._names, count, uncovered, singular, *map(float, (*conditions, margins.min())))

    def _margins(self, left: np.ndarray, gains: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Each singular value over its standard error. A table is invertible however its states are weighted."""
        if self._tabular:
            return np.full(len(gains), np.inf)
        surprises = (self.differences - self.visited @ self.matrix) @ right.T
        with np.errstate(divide="ignore", invalid="ignore"):
            return gains * len(surprises) / np.linalg.norm(self.visited @ left * surprises, axis=0)

    def _plainest(self, directions: np.ndarray) -> np.ndarray:
        """The same span, in the features' own units, by directions that each name few features and begin with 1."""
        from scipy.linalg import qr

        if not len(directions):
            return directions
        pivots = np.sort(qr(directions, mode="r", pivoting=True)[1][: len(directions)])
        reduced = np.linalg.solve(directions[:, pivots], directions)
        reduced = np.where(np.abs(reduced) > np.sqrt(ROUNDING), reduced / self._sizes, 0)
        return reduced / np.take_along_axis(reduced, (reduced != 0).argmax(axis=1, keepdims=True), axis=1)


def _checked(features: ArrayLike, next_features: ArrayLike, terminated: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The features before and after each transition. After a termination they are 0."""
    now, then = finite(features, "features"), finite(next_features, "next_features")
    ended = indices(terminated, "terminated", 2)
    if now.ndim != 2 or not now.size or then.shape != now.shape or ended.shape not in ((), now.shape[:1]):
        raise QueryError(
            f"`features`, `next_features` and `terminated` have shapes {now.shape}, {then.shape} and {ended.shape}. "
            "The first two must be [transition, feature], and the last must have a flag for each transition."
        )
    if now.shape[1] > MOST_FEATURES:
        raise QueryError(f"There are {now.shape[1]:,} features, and LSTD takes {MOST_FEATURES:,}. Use fewer.")
    return now, then * (1 - ended[..., None])


def _one_hot(rows: np.ndarray) -> bool:
    return bool(((rows == 0) | (rows == 1)).all() and rows.sum(axis=1).max() <= 1)
