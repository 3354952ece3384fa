"""Trains the mask-conditioned network: ours, de Haan et al.'s, or a plain clone to compare with."""

import copy
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from gymnasium.spaces import Space

from causal_rl.errors import QueryError, suggestion
from causal_rl.imitation.actors import Actions, Actor
from causal_rl.imitation.demonstrations import Demonstrations
from causal_rl.imitation.mechanisms import MOST_ROWS, Steps, echoes, follows_action, persists
from causal_rl.imitation.network import Layout, MaskedNetwork
from causal_rl.imitation.results import Method
from causal_rl.imitation.screening import strengths
from causal_rl.imitation.training import Examples, Schedule, one_thread, train

MEMBERS = 4
FEWEST_ROWS = 100
SELECTING, FITTING, FINAL = Schedule(300, rate=0.01, decays=False, shrinkage=0.25), Schedule(700), Schedule(500)
DE_HAAN, DE_HAAN_WIDTHS = Schedule(10_000, 64, 0.001, decays=False), (50, 50, 50)
KEPT, ECHO_KEPT = 0.75, 0.2
"""The chance that a training mask keeps a group. Echoes are mostly dropped, or little else would be learned."""

FEW_GROUPS, WEAKEST, MOST_SLOW = 6, 0.05, 10


@dataclass(frozen=True, eq=False)
class Clone:
    """A trained network. Its masks are over the groups ``in_play``, and it has no use for the others.

    Of those, ``echoes`` only repeat an earlier action, ``related`` vary with the present one, and ``slow`` persist.
    """

    network: MaskedNetwork
    examples: Examples
    steps: Steps
    in_play: np.ndarray
    echoes: np.ndarray
    related: np.ndarray
    slow: np.ndarray
    final: Schedule = FINAL

    def made_from(self, demonstrations: Demonstrations, method: Method) -> bool:
        """Only our method holds rows out."""
        same_method = bool(self.examples.folds) == (method == "posterior")
        return same_method and np.array_equal(self.examples.observations, demonstrations.observations)

    def refined(self, examples: Examples, inclusion: np.ndarray, generator: np.random.Generator) -> Actor:
        """The policy of the likeliest mask, after more training on ``examples``.

        Masks are drawn by ``inclusion`` meanwhile, so that it does not come to lean on a feature that is in doubt.
        """
        network = copy.deepcopy(self.network)
        train(network, examples, np.clip(1.5 * inclusion - 0.25, 0, 1), _sized(self.final, examples), generator)
        return network.actor(inclusion > 0.5)


@one_thread()
def clone(
    demonstrations: Demonstrations,
    action_space: Space,
    *,
    seed: int = 0,
    method: Method = "posterior",
    standardise: bool | None = None,
) -> Clone:
    """Ours standardises the features and sets aside those that never help. De Haan's takes them all, as they come."""
    ours, generator = method == "posterior", np.random.default_rng([seed, 1])
    actions, layout, targets = _prepared(demonstrations, action_space, ours if standardise is None else standardise)
    first = slice(MOST_ROWS)
    steps = Steps(
        demonstrations.observations[first], actions.terms(demonstrations.actions[first]), demonstrations.episode[first]
    )
    every = np.ones(layout.groups, bool)
    if not ours:
        network = MaskedNetwork(actions, layout, DE_HAAN_WIDTHS, 1, seed)
        examples = Examples(demonstrations.observations, targets)
        train(network, examples, 0.5 * every, DE_HAAN, generator)
        return Clone(network, examples, steps, every, ~every, every, every)
    if len(targets) < FEWEST_ROWS:
        raise QueryError(
            f"There are {len(targets)} demonstrated steps, too few to test features on. Record {FEWEST_ROWS} or more."
        )
    examples = Examples(demonstrations.observations, targets, MEMBERS)
    echoing = ~layout.by_group(~echoes(steps))
    related, slow = layout.by_group(follows_action(steps)), layout.by_group(persists(steps))

    def trained(groups: np.ndarray, kept: float, schedule: Schedule) -> MaskedNetwork:
        network = _untrained(actions, layout.only(groups), len(targets), seed)
        train(network, examples, np.where(echoing[groups], ECHO_KEPT, kept), _sized(schedule, examples), generator)
        return network

    in_play = every
    if layout.groups > FEW_GROUPS:
        # The lasso can miss a cause that matters only now and then, so what looks like state gets a second chance.
        weights = strengths(trained(every, KEPT, SELECTING))
        in_play = (weights > WEAKEST) | related
        in_play[sorted(np.flatnonzero(slow), key=lambda group: -weights[group])[:MOST_SLOW]] = True
    network = trained(in_play, max(KEPT, 1 - 1.5 / in_play.sum()), FITTING)
    return Clone(network, examples, steps, in_play, echoing[in_play], related[in_play], slow[in_play])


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
    actions, layout, targets = _prepared(demonstrations, action_space, standardise)
    network = _untrained(actions, layout.only(np.isin(list(demonstrations.groups), list(features))), len(targets), seed)
    examples, every = Examples(demonstrations.observations, targets), np.ones(network.layout.groups, bool)
    schedule = _sized(Schedule(FITTING.steps + FINAL.steps), examples)
    train(network, examples, every, schedule, np.random.default_rng([seed, 1]))
    return network.actor(every)


def _untrained(actions: Actions, layout: Layout, rows: int, seed: int) -> MaskedNetwork:
    width = 96 if len(layout.places) > 12 and rows > 5000 else 48
    return MaskedNetwork(actions, layout, (width, width), MEMBERS, seed)


def _sized(schedule: Schedule, examples: Examples) -> Schedule:
    """More rows are worth more steps, up to five times as many."""
    return replace(schedule, steps=int(schedule.steps * np.clip(len(examples.targets) / 2000, 1, 25) ** 0.5))


def _prepared(
    demonstrations: Demonstrations, action_space: Space, standardise: bool
) -> tuple[Actions, Layout, np.ndarray]:
    table, shown = demonstrations.observations, demonstrations.check_actions(action_space)
    actions = Actions.of(action_space, shown)
    owner = {feature: group for group, members in enumerate(demonstrations.groups.values()) for feature in members}
    owners = np.array([owner[name] for name in demonstrations.features])
    raw = Layout(np.arange(len(owners)), np.zeros(len(owners)), np.ones(len(owners)), owners)
    return actions, raw.scaled_to(table) if standardise else raw, actions.encode(shown)
