"""Demonstrations as the networks see them: standardised columns, each owned by a group, and targets."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from gymnasium.spaces import Space
from scipy import sparse

from causal_rl.imitation.actors import Actions
from causal_rl.imitation.demonstrations import Demonstrations

MOST_COMPONENTS = 6
"""A region of a frame is described by at most this many principal components."""

SAMPLED_FRAMES, NUMBERS_AT_ONCE, DETERMINED = 2000, 2**24, 1e-4


@dataclass(frozen=True, eq=False)
class Encoder:
    """An affine map from flat observations to columns: ``observations @ matrix - offset``.

    ``owners`` holds the group of each column, and ``entry_owners`` that of each entry of an observation.
    """

    matrix: sparse.csr_array
    offset: np.ndarray
    owners: np.ndarray
    entry_owners: np.ndarray

    @classmethod
    def of(cls, demonstrations: Demonstrations) -> "Encoder":
        """A number is standardised, and a region of a frame becomes its principal components."""
        group_of = {name: group for group, names in enumerate(demonstrations.groups.values()) for name in names}
        owners = np.array([group_of[name] for name in demonstrations.features])
        table = demonstrations.observations.reshape(len(demonstrations), -1)
        if demonstrations.regions is None:
            matrix, entry_owners = sparse.diags_array(_inverse_scales(table)).tocsr(), owners
        else:
            regions = demonstrations.regions.ravel()
            matrix, region_of_column = _principal_components(table[:: -(-len(table) // SAMPLED_FRAMES)], regions)
            owners, entry_owners = owners[region_of_column], owners[regions]
        return cls(matrix, table.mean(axis=0) @ matrix, owners, entry_owners)

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        table = observations.reshape(len(observations), -1)
        parts = np.array_split(table, 1 + table.size // NUMBERS_AT_ONCE)
        return np.concatenate([(part @ self.matrix - self.offset).astype(np.float32) for part in parts])


def _inverse_scales(table: np.ndarray) -> np.ndarray:
    """A flag is scaled by its range, or a rare one would be huge. A constant gets 0, since nothing is known of it."""
    low, high = table.min(axis=0), table.max(axis=0)
    scales = np.where(((table == low) | (table == high)).all(axis=0), (high - low) / 2, table.std(axis=0))
    return np.divide(1, scales, out=np.zeros(len(scales)), where=scales > 0)


def _principal_components(table: np.ndarray, regions: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """The projections, scaled so that each region's widest spans 2, and the region of each."""
    from sklearn.utils.extmath import randomized_svd

    order, blocks = np.argsort(regions, kind="stable"), []
    for entries in np.split(order, np.cumsum(np.bincount(regions))[:-1]):
        centred = table[:, entries] - table[:, entries].mean(axis=0)
        _, sizes, directions = randomized_svd(centred, MOST_COMPONENTS, random_state=0)
        directions = directions[: max(1, (sizes > 0.02 * sizes[0]).sum())].T
        widest = np.ptp(centred @ directions, axis=0).max()
        blocks.append(directions * (2 / widest if widest > 0 else 0))
    matrix = sparse.csr_array(sparse.block_diag(blocks))[np.argsort(order)]
    return matrix, np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])


@dataclass(frozen=True, eq=False)
class Examples:
    """Observations and the expert's actions, as `Actions.targets` gives them.

    The last ``answers`` rows were asked for, and not demonstrated. ``weights`` says how often each row is trained on.
    """

    observations: np.ndarray
    targets: np.ndarray
    episode: np.ndarray
    actions: Actions
    encoder: Encoder
    groups: int
    answers: int = 0
    weights: np.ndarray | float = 1.0

    @classmethod
    def of(cls, demonstrations: Demonstrations, action_space: Space) -> "Examples":
        shown = demonstrations.check_actions(action_space)
        actions, groups = Actions.of(action_space, shown), len(demonstrations.groups)
        encoder = Encoder.of(demonstrations)
        return cls(
            demonstrations.observations, actions.targets(shown), demonstrations.episode, actions, encoder, groups
        )

    @cached_property
    def columns(self) -> np.ndarray:
        return self.encoder(self.observations)

    @cached_property
    def covariance(self) -> np.ndarray:
        return np.atleast_2d(np.cov(self.columns, rowvar=False, bias=True))

    def unpredicted(self, mask: np.ndarray) -> np.ndarray:
        """The share of each group's variance that is left after linear regression on the groups of ``mask``."""
        owners, whole = self.encoder.owners, np.diag(self.covariance)
        known = self.covariance[mask[owners]]
        weights = np.linalg.solve(known[:, mask[owners]] + 1e-6 * np.eye(len(known)), known)
        left = whole - (known * weights).sum(axis=0)
        return (np.bincount(owners, left) / np.bincount(owners, whole).clip(1e-12)).clip(0, 1)

    def determined(self, mask: np.ndarray) -> np.ndarray:
        """The groups of ``mask``, and those that are linear functions of them."""
        return mask | (self.unpredicted(mask) < DETERMINED)

    def rows(self, chosen: np.ndarray) -> "Examples":
        parts = {name: getattr(self, name)[chosen] for name in ("observations", "targets", "episode")}
        return replace(self, **parts)

    def with_answers(self, observations: np.ndarray, actions: np.ndarray) -> "Examples":
        """A number that has only now been seen to vary gets a scale."""
        table, encoder = np.concatenate([self.observations, observations]), self.encoder
        if table.ndim == 2 and not (gains := encoder.matrix.diagonal()).all():
            gains = np.where(gains > 0, gains, _inverse_scales(table))
            offset = self.observations.mean(axis=0) * gains
            encoder = replace(encoder, matrix=sparse.diags_array(gains).tocsr(), offset=offset)
        return replace(
            self,
            encoder=encoder,
            observations=table,
            targets=np.concatenate([self.targets, self.actions.targets(actions)]),
            episode=np.append(self.episode, np.full(len(actions), -1)),
            answers=self.answers + len(actions),
        )

    def __len__(self) -> int:
        return len(self.targets)
