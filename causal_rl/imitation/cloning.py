"""What can be learned from the demonstrations alone: the clones that a discovery starts from, or one plain clone."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from gymnasium.spaces import Space
from torch import nn

from causal_rl.errors import QueryError, require_choice, suggestion
from causal_rl.imitation.actors import Actions, Actor
from causal_rl.imitation.boundaries import Boundaries
from causal_rl.imitation.de_haan import MaskedNetwork, masked_network
from causal_rl.imitation.demonstrations import Demonstrations
from causal_rl.imitation.encoding import Examples
from causal_rl.imitation.finalists import finalists
from causal_rl.imitation.fits import Fits, distinct
from causal_rl.imitation.results import Method
from causal_rl.imitation.training import one_thread

FEWEST_ROWS, MOST_COLUMNS = 100, 4000


@dataclass(frozen=True, eq=False)
class Clone:
    """The training that discoveries on the same demonstrations can share: our ``boundaries``, or the ``baseline``."""

    examples: Examples
    groups: dict[str, tuple[str, ...]]
    seed: int
    boundaries: Boundaries | None = None
    baseline: MaskedNetwork | None = None
    _policies: dict[bytes, Actor] = field(default_factory=dict)

    def made_from(self, demonstrations: Demonstrations, action_space: Space, method: Method) -> bool:
        examples, actions = self.examples, demonstrations.check_actions(action_space)
        return (
            (self.baseline is None) == (method == "posterior")
            and self.groups == demonstrations.groups
            and examples.actions == Actions.of(action_space, actions)
            and np.array_equal(examples.episode, demonstrations.episode)
            and np.array_equal(examples.observations, demonstrations.observations)
            and np.array_equal(examples.targets, examples.actions.targets(actions))
        )

    def policies(self, masks: Sequence[np.ndarray], network: nn.Module | None) -> list[Actor]:
        """A fully trained policy for each mask. Those of our own networks are kept for later discoveries."""
        if network is not None:
            return finalists(self.examples, masks, network, self.seed)
        new = distinct(masks, self._policies)
        self._policies.update(
            zip(map(np.ndarray.tobytes, new), finalists(self.examples, new, None, self.seed), strict=True)
        )
        return [self._policies[mask.tobytes()] for mask in masks]


@one_thread()
def clone(
    demonstrations: Demonstrations,
    action_space: Space,
    *,
    seed: int = 0,
    method: Method = "posterior",
    standardise: bool = False,
) -> Clone:
    """Do the training that needs no environment once, for several calls of `discover_mask` to take as ``network``.

    Parameters
    ----------
    demonstrations
        What the expert saw and did.
    action_space
        The environment's.
    seed
        For the training.
    method
        That of the discoveries.
    standardise
        Whether de Haan et al.'s method gets standardised features and returns. Ours always does.

    Returns
    -------
    Clone
    """
    require_choice(method, "method", Method)
    examples = checked_examples(demonstrations, action_space, method)
    if method == "de_haan":
        return Clone(examples, demonstrations.groups, seed, baseline=masked_network(examples, standardise, seed))
    return Clone(examples, demonstrations.groups, seed, Boundaries.of(Fits.of(examples, seed)))


def checked_examples(demonstrations: Demonstrations, action_space: Space, method: Method) -> Examples:
    if method == "de_haan" and demonstrations.regions is not None:
        raise QueryError('The baseline takes vectors only. Encode the frames, or use method="posterior".')
    if method == "posterior" and len(demonstrations) < FEWEST_ROWS:
        raise QueryError(
            f"There are {len(demonstrations)} demonstrated steps, too few to test features on. "
            f"Record {FEWEST_ROWS} or more."
        )
    if len(demonstrations.features) > MOST_COLUMNS:
        raise QueryError(
            f"There are {len(demonstrations.features):,} features, and the limit is {MOST_COLUMNS:,}. If they are "
            "pixels, give the frames in their own shape, with larger regions."
        )
    return Examples.of(demonstrations, action_space)


@one_thread()
def plain_clone(
    demonstrations: Demonstrations,
    action_space: Space,
    features: Collection[str],
    *,
    seed: int = 0,
    standardise: bool = True,
) -> Actor:
    """Ordinary behavioural cloning on the named groups. The policy is called with all of the features."""
    for name in set(features) - set(demonstrations.groups):
        raise QueryError(f"`{name}` is not a feature. {suggestion(name, demonstrations.groups)}")
    mask = np.isin(list(demonstrations.groups), list(features))
    examples = Examples.of(demonstrations, action_space)
    if not standardise:
        encoder = examples.encoder
        examples = replace(examples, encoder=replace(encoder, matrix=encoder.matrix.sign(), offset=0 * encoder.offset))
    return finalists(examples, [mask], None, seed)[0]
