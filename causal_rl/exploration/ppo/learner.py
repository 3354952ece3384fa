"""The training loop, and its checkpoints."""

import math
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import VectorEnv

from causal_rl.engine.noise import as_seed, stream
from causal_rl.errors import FileError, NotConverged, QueryError, listing
from causal_rl.exploration.devices import as_device
from causal_rl.exploration.encoders import EncoderName, make_encoder
from causal_rl.exploration.levels import LevelReplay
from causal_rl.exploration.levels.sampler import LevelSampler, as_levels
from causal_rl.exploration.ppo.checkpoints import FORMAT, load_network, named, network_arrays, under
from causal_rl.exploration.ppo.evaluation import level_returns
from causal_rl.exploration.ppo.network import ActorCritic
from causal_rl.exploration.ppo.optimiser import ClippedAdam
from causal_rl.exploration.ppo.returns import ReturnScale, advantages
from causal_rl.exploration.ppo.rollouts import Player
from causal_rl.exploration.ppo.settings import PUBLISHED, Settings
from causal_rl.exploration.ppo.updates import as_batch, improve
from causal_rl.progress import progress
from causal_rl.scm.domains import as_count

CHECKPOINT_SECONDS = 60.0


class PPO:
    """Trains on the levels that ``sampler`` picks, and tells it each one's value error and disagreement.

    ``envs`` is a Gymnasium vector environment, with autoreset disabled, in which the seed is the level. ``history``
    has a row for each update.
    """

    def __init__(
        self,
        envs: VectorEnv,
        sampler: LevelSampler,
        settings: Settings = PUBLISHED,
        *,
        encoder: EncoderName = "small",
        device: str = "cpu",
        seed: int | None = None,
    ) -> None:
        if not isinstance(settings, Settings):
            raise QueryError(f"settings must be a `ppo.Settings`, such as Settings(clip=0.1), not {settings!r}.")
        replay = LevelReplay(envs, sampler)
        observations, actions = _spaces(envs)
        self.sampler, self.settings, self._rollout_size = sampler, settings, settings.rollout_steps * envs.num_envs
        if settings.minibatches > self._rollout_size:
            raise QueryError(
                f"A rollout has {self._rollout_size} steps, too few for {settings.minibatches} minibatches."
            )
        if sampler.strategy == "target_then_execute" and settings.value_heads == 1:
            raise QueryError('One value head cannot disagree, as "target_then_execute" needs. Raise value_heads.')
        self._seed = None if seed is None else as_seed(seed)
        self._random = np.random.default_rng(stream(f"ppo {as_seed(seed)}"))
        encoder_seed, head_seed = self._random.integers(2**63, size=2).tolist()
        self.network = ActorCritic(
            *make_encoder(encoder, observations, encoder_seed),
            int(actions.n),
            settings.value_heads,
            settings.bfloat16,
            torch.Generator().manual_seed(head_seed),
        ).to(as_device(device))
        self._optimiser = ClippedAdam(self.network.parameters(), settings)
        self._player = Player(replay, settings.rollout_steps)
        self._scale = ReturnScale(np.zeros(envs.num_envs), np.zeros(3))
        self._design = asdict(settings) | {"encoder": encoder, "copies": envs.num_envs}
        layers = [list(weight.shape) for weight in self.network.parameters()]
        self._design |= {"observations": list(observations.shape), "layers": layers}
        self.history: list[dict[str, Any]] = []

    @property
    def steps(self) -> int:
        """The environment steps trained on so far."""
        return len(self.history) * self._rollout_size

    def train(
        self,
        steps: int,
        *,
        checkpoints: str | Path | None = None,
        measure: Callable[["PPO"], Mapping[str, float]] | None = None,
    ) -> "PPO":
        """Train, in whole rollouts, until ``steps`` have been taken in all.

        The run is saved in the folder ``checkpoints`` about once a minute and at its end, and resumes from there if
        that is further on. ``measure`` is called after each update, and what it returns joins that row of `history`.
        """
        steps = as_count(steps, "steps")
        saved_steps = self._resume(Path(checkpoints)) if checkpoints else None
        saved_at = time.monotonic()
        with progress("training", max(steps - self.steps, 0)) as advance:
            while self.steps < steps:
                try:
                    self.history.append(self._update())
                except NotConverged as error:
                    kept = checkpoints and f"The checkpoint in {checkpoints}, from step {saved_steps:,}, is kept. "
                    raise NotConverged(
                        f"{error} Training stopped after step {self.steps:,}. {kept or ''}Look for NaN or infinity in "
                        "the rewards and observations, or lower learning_rate."
                    ) from None
                if measure:
                    self.history[-1] |= {name: float(value) for name, value in measure(self).items()}
                if checkpoints and (self.steps >= steps or time.monotonic() - saved_at > CHECKPOINT_SECONDS):
                    self.save(checkpoints)
                    saved_steps, saved_at = self.steps, time.monotonic()
                advance(self._rollout_size)
        return self

    def _update(self) -> dict[str, Any]:
        settings, rollout = self.settings, self._player.play(self.network, self._random)
        rewards, ended = rollout.rewards, rollout.ended
        if not np.isfinite(rewards).all():
            raise NotConverged("A reward is not finite.")
        if settings.normalise_returns:
            rewards = self._scale.scaled(rewards, ended, settings.discount)
        gains = advantages(rewards, rollout.values, rollout.next_values, ended, settings.discount, settings.gae_lambda)
        batch = as_batch(rollout, gains, settings.value_heads, self._random, self.network.device)
        losses = improve(self.network, self._optimiser, batch, settings, self._random)
        if not all(np.isfinite(output).all() for output in self.network.predict(self._player.observations)):
            raise NotConverged("The network's output is not finite.")
        self.sampler.update_rollout(rollout.levels, gains, ended, rollout.disagreements)
        episodes = len(rollout.returns)
        return {
            "steps": self.steps + self._rollout_size,
            "episodes": episodes,
            "return": float(rollout.returns.mean()) if episodes else math.nan,
            "disagreement": float(rollout.disagreements.mean()),
        } | losses

    def evaluate(
        self, envs: VectorEnv, levels: Collection[int], *, held_out: bool = True, seed: int | None = None
    ) -> np.ndarray:
        """The return of one episode on each of ``levels``, with actions drawn from the policy.

        Training levels are refused unless ``held_out`` is false. Training goes on as if this had not been called.
        """
        if held_out:
            self.sampler.require_unseen(levels)
        if _spaces(envs) != _spaces(self._player.envs):
            raise QueryError("The environment has other observations or actions than the one that was trained on.")
        if envs.unwrapped is self._player.envs.unwrapped:
            raise QueryError("The training environment is in the middle of its episodes. Make another to evaluate in.")
        random = np.random.default_rng(stream(f"evaluation {as_seed(seed)}"))
        return level_returns(self.network, envs, as_levels(levels, "levels"), random)

    def save(self, folder: str | Path) -> None:
        """Write everything that the rest of the run depends on, in place of any checkpoint in ``folder``."""
        arrays = network_arrays(self.network, self._optimiser)
        arrays |= named("player", self._player.state()) | named("scale", asdict(self._scale))
        about = {"design": self._design, "history": self.history, "sampler": self.sampler.state_dict()}
        FORMAT.save(folder, about | {"seed": self._seed, "random": self._random.bit_generator.state}, arrays)

    def restore(self, folder: str | Path) -> None:
        """Go on exactly as the run that was saved in ``folder`` would have. Its settings must be the same."""
        with FORMAT.reading(folder) as (about, arrays):
            if changed := [name for name, value in self._design.items() if about["design"][name] != value]:
                raise FileError(f"{folder} holds a run with other {listing(changed)}. Match it, or use another folder.")
            self.sampler.load_state_dict(about["sampler"])
            self._player.restore(under("player", arrays))
            self._scale = ReturnScale(**under("scale", arrays))
            load_network(self.network, self._optimiser, arrays)
            self._random.bit_generator.state = about["random"]
            self._seed, self.history = about["seed"], about["history"]

    def _resume(self, folder: Path) -> int:
        """Catch up with the checkpoint in ``folder``, and return its steps. Another run's is never replaced."""
        if not (folder / f"{FORMAT.name}.json").exists():
            self.save(folder)  # A folder that cannot be written is found out before the work, not after.
        with FORMAT.reading(folder) as (about, _):
            history, seed = about["history"], about["seed"]
        rows = zip(history, self.history, strict=False)
        if self._seed not in (None, seed) or any(ours["value_loss"] != theirs["value_loss"] for theirs, ours in rows):
            raise FileError(f"{folder} holds the checkpoint of another run or seed. Use another folder, or empty it.")
        if len(history) > len(self.history):
            self.restore(folder)
        return len(history) * self._rollout_size


def _spaces(envs: VectorEnv) -> tuple[Box, Discrete]:
    observations, actions = envs.single_observation_space, envs.single_action_space
    if not isinstance(observations, Box):
        raise QueryError(f"PPO reads a Box, not {observations}. Wrap the environment in FlattenObservation.")
    if not isinstance(actions, Discrete) or actions.start:
        raise QueryError(f"PPO needs Discrete actions that start at 0, not {actions}.")
    return observations, actions
