"""`explore_deep`, and its result: a run that can be read, taken further, saved and loaded."""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
import torch

from causal_rl.engine.noise import as_seed
from causal_rl.errors import NotConverged, QueryError, listing
from causal_rl.exploration.deep import checkpoints
from causal_rl.exploration.deep.estimates import EnsemblePosterior, GreedyPolicy
from causal_rl.exploration.deep.interface import interface_of
from causal_rl.exploration.deep.learner import Learner
from causal_rl.exploration.deep.networks import Encoder
from causal_rl.exploration.deep.offline import checked_columns
from causal_rl.exploration.deep.runs import HISTORY, Run
from causal_rl.exploration.deep.settings import FIXED, Settings, Strategy, as_settings
from causal_rl.exploration.devices import as_device
from causal_rl.exploration.entry import DISCOUNT
from causal_rl.exploration.observations import as_environment
from causal_rl.progress import progress
from causal_rl.scm.domains import as_count
from causal_rl.scm.model import CausalMDP

if TYPE_CHECKING:
    import pandas as pd

    from causal_rl.plots import Figure

CHECKPOINT_EVERY = 10_000
Callback = Callable[["DeepExploration"], object]


def explore_deep(
    env: gymnasium.Env | CausalMDP | str,
    *,
    steps: int,
    discount: float | None = None,
    strategy: Strategy = "targeting",
    seed: int | None = 0,
    offline: Mapping[str, Any] | None = None,
    encoder: Encoder = None,
    device: str | torch.device = "cpu",
    checkpoint: str | Path | None = None,
    checkpoint_every: int = CHECKPOINT_EVERY,
    callback: Callback | None = None,
    **settings: Any,
) -> "DeepExploration":
    """Learn Q* with an ensemble of networks, from ``offline`` transitions if there are any and then from ``steps``.

    ``discount`` is by default that of the environment's model, or else 0.99. ``encoder`` is a module that turns a batch
    of observations into features; a copy of it is trained. The rest is as for `DeepExploration.resume`.
    """
    env, steps = as_environment(env), as_count(steps, "steps", 0 if offline is not None else 1)
    interface, seed = interface_of(env), as_seed(seed) % 2**64
    if discount is None:
        discount = getattr(getattr(env.unwrapped, "model", None), "discount", DISCOUNT)
    warm_up = {"warm_up": min(Settings.warm_up, max(steps // 4, 1))}
    chosen = as_settings(discount=discount, strategy=strategy, **warm_up | settings)
    if checkpoint is not None:
        checkpoints.require_unused(checkpoint)
    columns = {} if offline is None else checked_columns(offline, interface)
    learner = Learner(interface, chosen, encoder, seed, as_device(device), len(columns.get("action", ())))
    if columns:
        learner.add_offline(columns)
    result = DeepExploration(Run(learner, seed))
    return result.resume(env, steps=steps, checkpoint=checkpoint, checkpoint_every=checkpoint_every, callback=callback)


class DeepExploration:
    """``q``, ``policy`` and ``posterior`` are called on observations. ``interrupted`` says that Ctrl-C ended it."""

    def __init__(self, run: Run) -> None:
        self._run, self.interrupted = run, False
        self._saved_at: int | None = None
        self._snapshot: tuple[tuple[int, float], EnsemblePosterior] | None = None

    @property
    def steps(self) -> int:
        return self._run.learner.replay.added

    @property
    def settings(self) -> Settings:
        return self._run.learner.settings

    @property
    def strategy(self) -> str:
        return self.settings.strategy

    @property
    def discount(self) -> float:
        return self.settings.discount

    @property
    def posterior(self) -> EnsemblePosterior:
        """A snapshot, as `q` and `policy` are: later training does not change it."""
        learner = self._run.learner
        if not learner.updates:
            raise NotConverged(
                f"Nothing has been learned in {self.steps:,} steps, as updates begin after {self.settings.warm_up:,}. "
                "Resume the run."
            )
        version = learner.updates, learner.scale
        if self._snapshot is None or self._snapshot[0] != version:
            networks = copy.deepcopy(learner.networks)
            self._snapshot = version, EnsemblePosterior(learner.interface, networks, learner.scale)
        return self._snapshot[1]

    @property
    def q(self) -> Callable[[Any], np.ndarray]:
        """The members' mean value of each action, in the order of the action space, for one observation or a batch."""
        return self.posterior.mean

    values = q

    @property
    def policy(self) -> GreedyPolicy:
        return GreedyPolicy(self.posterior)

    @property
    def encoder(self) -> torch.nn.Module:
        """The trained copy."""
        return self._run.learner.networks.average.encoder

    @property
    def history(self) -> "pd.DataFrame":
        """A row for each finished episode. Its ``return`` is undiscounted, and includes what exploring cost."""
        import pandas as pd

        return pd.DataFrame(np.array(self._run.history, HISTORY))

    def to_frame(self) -> "pd.DataFrame":
        return self.history

    def plot(self) -> "Figure":
        """Each episode's return, and the members' disagreement, against steps."""
        from causal_rl.plots import ACCENT, INK, Figure

        history, figure = self.history, Figure(figsize=(8, 3.2), layout="constrained", dpi=120)
        returns, spread = figure.subplots(1, 2)
        smooth = history["return"].rolling(max(len(history) // 20, 1), min_periods=1).mean()
        returns.plot(history["steps"], history["return"], ".", color=INK, alpha=0.25)
        returns.plot(history["steps"], smooth, color=INK)
        returns.set(xlabel="steps", ylabel="return while exploring")
        spread.plot(history["steps"], history["disagreement"], color=ACCENT)
        spread.set(xlabel="steps", ylabel="disagreement", ylim=(0, None))
        return figure

    plot_history = plot

    def resume(
        self,
        env: gymnasium.Env | CausalMDP | str,
        *,
        steps: int,
        checkpoint: str | Path | None = None,
        checkpoint_every: int = CHECKPOINT_EVERY,
        callback: Callback | None = None,
        **settings: Any,
    ) -> "DeepExploration":
        """Take ``steps`` more, in place, in any environment with the same spaces. ``settings`` replace the run's own.

        The run is saved to the folder ``checkpoint`` as it goes. ``callback`` is given this result after each step,
        from the first update on.
        """
        env, learner = as_environment(env), self._run.learner
        steps, checkpoint_every = as_count(steps, "steps"), as_count(checkpoint_every, "checkpoint_every", 1)
        if callback is not None and not callable(callback):
            raise QueryError(f"callback must be a function that takes the result, not {callback!r}.")
        if interface_of(env) != learner.interface:
            raise QueryError("This environment's observations or actions are not the run's. Start a new run for it.")
        chosen = as_settings(**asdict(learner.settings) | settings)
        if changed := [name for name in FIXED if getattr(chosen, name) != getattr(learner.settings, name)]:
            raise QueryError(f"A run cannot change its {listing(changed)}. Start a new one.")
        if checkpoint is not None:
            checkpoints.require_unused(checkpoint, self._run.saves)
        learner.settings = chosen
        with self._kept(checkpoint):
            learner.pretrain()
            self._keep(checkpoint)
            with progress("Exploring", steps) as advance:
                for _ in self._run.stepping(env, steps):
                    advance(1)
                    if self.steps % checkpoint_every == 0:
                        self._keep(checkpoint)
                    if callback and learner.updates:
                        callback(self)
        return self

    def save(self, folder: str | Path) -> None:
        """The networks, the optimiser, the buffer and the place in the present episode."""
        checkpoints.save(self._run, folder)

    @classmethod
    def load(
        cls, folder: str | Path, *, encoder: torch.nn.Module | None = None, device: str | torch.device = "cpu"
    ) -> "DeepExploration":
        """A folder holds weights and no code, so a run with an ``encoder`` of your own needs one of that form again."""
        return cls(checkpoints.load(folder, encoder, as_device(device)))

    def __repr__(self) -> str:
        run, cut = self._run, ", interrupted" * self.interrupted
        counts = f"{self.steps:,} steps, {len(run.history):,} episodes, {run.learner.updates:,} updates"
        return f"DeepExploration({self.strategy}, {counts}{cut})"

    def _keep(self, checkpoint: str | Path | None) -> None:
        if checkpoint is not None:
            self.save(checkpoint)
            self._saved_at = self.steps

    @contextmanager
    def _kept(self, checkpoint: str | Path | None) -> Iterator[None]:
        """Save at the end, and at Ctrl-C. After an error, such as a NaN loss, the last checkpoint is left as it is."""
        self.interrupted, self._saved_at = False, None
        try:
            try:
                yield
            except KeyboardInterrupt:
                self.interrupted = True
                message = f"Interrupted after {self.steps:,} steps. The result holds what was learned."
                warnings.warn(message, stacklevel=4)
            self._keep(checkpoint)
        except Exception as error:
            if self._saved_at is not None:
                error.add_note(f"{checkpoint} holds the run as it was at step {self._saved_at:,}.")
            if self._run.learner.updates:
                error.partial = self  # type: ignore[attr-defined]
                error.add_note(f"Its `partial` holds the run as it was at step {self.steps:,}.")
            raise
