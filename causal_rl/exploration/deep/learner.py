"""Trains the members on rewards and the targeting head on their disagreement, from one replay buffer."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from causal_rl.errors import NotConverged
from causal_rl.exploration.adam import Adam
from causal_rl.exploration.deep.interface import Interface
from causal_rl.exploration.deep.networks import CHUNK, STEADYING, Encoder, Networks
from causal_rl.exploration.deep.replay import Replay
from causal_rl.exploration.deep.settings import Settings
from causal_rl.exploration.deep.stack import Trace
from causal_rl.exploration.loop import Transition
from causal_rl.progress import progress

GAP = 5
"""Members learn each action's shortfall from the best this many times larger than it is (Baird's advantage learning).

Shortfalls are often smaller than a network's errors, which would then pick the action. Results undo the factor.
"""
BONUS_GAP = 3
"""The bonus compares members with their shortfalls this many times their true size.

A larger factor favours actions that look bad. But a shortfall also varies with the best action's value, so at `GAP` the
doubt about an untried action that looks best would be laid, four times over, on the well-tried one beside it.
"""
AVERAGED_SHARE, MOST_AVERAGED = 1 / 20, 300
"""Results average the weights over about this share of the updates, since one update can turn the greedy policy."""
TYPICAL_RATE = 0.01
RESCALE_AT = 2
"""A reward of more than this many units becomes the unit. That rewrites the buffer, so it must be rare."""
RECENT_PRIORS = 64


class Learner:
    """Member k regresses on r + γ Q_k(s′, a′), from its own target network, with an Exp(1) weight for each transition.

    The other members choose a′.

    The bonus b(s, a) is the members' standard deviation, over its typical value in the buffer. Targeting can stop and
    keep it, or go on: H = max(b, (1 − γ_H) b + γ_H E max H′). Only the last term is learned, so b is never out of date.
    A termination leads to another episode, so it is worth the batch's mean H. At less, targeting would loiter.
    """

    def __init__(
        self, interface: Interface, settings: Settings, encoder: Encoder, seed: int, device: torch.device, offline: int
    ) -> None:
        self.interface, self.settings = interface, settings
        self.replay = Replay(interface, settings.members + 1, offline, settings.buffer)
        self.random = np.random.default_rng([seed, 0])
        self.networks = networks = Networks(interface, settings, encoder, int(self.random.integers(2**63)), device)
        self.calibrated, self.updates, self.reward_scale, self.typical_spread = False, 0, 0.0, 1.0
        self._trained, self._trailing, self._averaged = (
            [part.stack.weights, *(item for item in part.encoder.parameters() if item.requires_grad)]
            for part in (networks.online, networks.target, networks.average)
        )
        self._recent_priors: dict[bytes, np.ndarray] = {}
        self._gradient = torch.zeros_like(self._trained[0])
        self._gradient_layers = networks.online.stack.layers_of(self._gradient)
        self._adam = Adam(self._trained, fused=networks.device.type in ("cpu", "cuda"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickle turns views into copies."""
        vars(self).update(state)
        self._gradient_layers = self.networks.online.stack.layers_of(self._gradient)

    @property
    def scale(self) -> float:
        """The networks' unit of value, so that one prior and one learning rate suit rewards of any size."""
        return self.reward_scale or 1.0

    def values(self, observation: np.ndarray) -> np.ndarray:
        """Every head's value of each action at one observation, in the networks' units."""
        return self.networks.learned(observation[None])[0] + self._prior(observation)

    def _prior(self, observation: np.ndarray) -> np.ndarray:
        """An observation comes up at least three times: as where a step led, to act on, and as where one began."""
        if (key := observation.tobytes()) not in self._recent_priors:
            if len(self._recent_priors) == RECENT_PRIORS:
                self._recent_priors.clear()
            self._recent_priors[key] = self.networks.priors(observation[None])[0]
        return self._recent_priors[key]

    def add(self, step: Transition) -> None:
        observation, action, reward, following, terminated = step[:5]
        if self.calibrated and abs(reward) > RESCALE_AT * self.reward_scale:
            self._rescale(abs(reward))
        priors = (self._prior(observation), self._prior(following)) if self.calibrated else (0, 0)
        self.replay.add((action, reward, terminated, self._weights(1)[0], *priors, observation, following))

    def _rescale(self, unit: float) -> None:
        """Change the unit and keep every value, as PopArt does. Before the first reward there is no unit to keep."""
        if factor := self.reward_scale / unit:
            self.networks.rescale(factor)
            for name in ("prior", "next_prior"):
                self.replay.filled[name] *= factor
            self._recent_priors.clear()
            self.typical_spread *= factor
        self.reward_scale = unit

    def add_offline(self, offline: Mapping[str, np.ndarray]) -> None:
        rows = self.replay.filled
        for name, column in offline.items():
            rows[name] = column
        rows["weight"] = self._weights(len(rows))
        self.calibrate()

    def pretrain(self) -> None:
        """Make the offline updates that are still due: all of them, or those that Ctrl-C cut off."""
        due = self.settings.pretrain - self.updates if self.replay.offline else 0
        with progress("Pretraining", due) as advance:
            for _ in range(due):
                self.update()
                advance(1)

    def _weights(self, rows: int) -> np.ndarray:
        weights = self.random.exponential(size=(rows, self.networks.heads))
        weights[:, -1] = 1
        return weights

    def calibrate(self) -> None:
        """Set the scales of inputs, priors and values from what the buffer holds."""
        rows, settings = self.replay.filled, self.settings
        self.networks.calibrate(rows["observation"][:: math.ceil(len(rows) / CHUNK)].copy(), settings.prior_scale)
        rows["prior"] = self.networks.priors(rows["observation"])
        rows["next_prior"] = self.networks.priors(rows["next_observation"])
        sizes = abs(rows["reward"])
        ending = max(1 - settings.discount * (1 - rows["terminated"].mean()), 1 / len(rows))
        self.reward_scale = float(max(sizes.max(), sizes.mean() / ending))
        self.typical_spread, self.calibrated = settings.prior_scale or 1.0, True

    @torch.enable_grad()
    def update(self) -> None:
        """One step of Adam for every head. Nothing is changed unless the loss and its gradient are finite."""
        networks, stack = self.networks, self.networks.online.stack
        rows = self.replay.sample(self.settings.batch, self.random)
        batch = {name: networks.tensor(rows[name]) for name in rows.dtype.names or ()}
        features = networks.online.encoder(networks.inputs(batch["observation"]))
        with torch.no_grad():
            goals, spread = self._goals(batch)
            trace: Trace = []
            values = stack.forward(features, trace)
            taken = batch["action"].expand(stack.members, -1).unsqueeze(2)
            errors = values.add_(batch["prior"].transpose(0, 1)).gather(2, taken).squeeze(2)
            errors[:-1].lerp_(values[:-1].amax(2), 1 - 1 / GAP)  # Q, with the shortfall at its true size.
            errors.sub_(goals)
            weighted = errors.mul_(batch["weight"].T).div_(len(rows))
            slope = torch.zeros_like(values).scatter_(2, taken, weighted.unsqueeze(2))
            slope = stack.backward(trace, slope, self._gradient_layers)
            gradients = [self._gradient]
            if features.requires_grad:
                slope[-1] = 0  # The encoder learns from the members alone.
                gradients += torch.autograd.grad(
                    features, self._trained[1:], stack.slope_at_inputs(slope), materialize_grads=True
                )
            self._descend(gradients)
        self.typical_spread += TYPICAL_RATE * (spread - self.typical_spread)
        self.updates += 1

    def _goals(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, float]:
        """What each head should give, as ``[head, row]``, and the members' mean spread at the next observations."""
        networks, settings = self.networks, self.settings
        inputs = networks.inputs(batch["next_observation"])
        values = networks.target(inputs).add_(batch["next_prior"].transpose(0, 1))
        spread, _, values[-1] = self.targeting(values)
        goals, members = values.amax(2), values[:-1]
        # A member that both chose and valued the next action would add up its own errors, so the others choose.
        chosen = (members.sum(0) - members).argmax(2, keepdim=True)
        goals[:-1].lerp_(members.gather(2, chosen).squeeze(2), 1 / GAP)
        restart = goals[-1].mean()
        goals.mul_(1 - batch["terminated"])
        goals[:-1].mul_(settings.discount).add_(batch["reward"], alpha=1 / self.scale)
        goals[-1].addcmul_(batch["terminated"], restart).mul_(settings.targeting_discount)
        return goals, spread.mean().item()

    def targeting(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From every head's values: the members' spread, the bonus b, and the targeting value H."""
        members = values[:-1]
        spread = members.lerp(members.amax(-1, keepdim=True), 1 - BONUS_GAP / GAP).std(0)
        bonus = spread / max(self.typical_spread, 1e-9)
        return spread, bonus, values[-1].add(bonus, alpha=1 - self.settings.targeting_discount).maximum(bonus)

    def _descend(self, gradients: list[Tensor]) -> None:
        gradients = [  # Fused Adam pairs entries by their place in memory.
            item if item.stride() == like.stride() else torch.empty_like(like).copy_(item)
            for item, like in zip(gradients, self._trained, strict=True)
        ]
        if not math.isfinite(sum(item.sum() for item in gradients)):
            raise NotConverged(f"The loss or its gradient is not finite, at update {self.updates + 1:,}. {STEADYING}")
        self._adam.descend(gradients, self.settings.learning_rate)
        # The count begins again with the online steps, so that what they teach is not hidden behind the pretraining.
        count = self.replay.added / self.settings.train_every or self.updates
        window = min(1 + AVERAGED_SHARE * count, MOST_AVERAGED)
        for trained, trailing, averaged in zip(self._trained, self._trailing, self._averaged, strict=True):
            trailing.lerp_(trained, self.settings.target_rate)
            averaged.lerp_(trained, 1 / window)

    def require_finite(self) -> None:
        """A finite gradient can still take the weights so far that the next forward pass overflows."""
        if self.updates:
            observations = self.replay.filled["observation"]
            self.networks.learned(observations[:: math.ceil(len(observations) / self.settings.batch)])

    def tensors(self) -> dict[str, Tensor]:
        """Every weight and every statistic of Adam, by name. Writing to them restores a learner."""
        adams = {"mean": self._adam.means, "square": self._adam.squares, "count": self._adam.steps}
        named = {f"adam.{name}.{place}": item for name, items in adams.items() for place, item in enumerate(items)}
        return dict(self.networks.state_dict()) | named
