"""Finds the features that an expert acts on, by trying a cloned policy under different masks."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import gymnasium
import numpy as np

from causal_rl.bridges.environment import to_gymnasium
from causal_rl.bridges.features import environment_features
from causal_rl.engine.noise import as_seed
from causal_rl.errors import ModelError, QueryError
from causal_rl.imitation.de_haan import LinearEnergy
from causal_rl.imitation.demonstrations import Demonstrations
from causal_rl.imitation.policies import MaskedPolicy, View
from causal_rl.imitation.results import DiscoveryInterrupted, MaskDiscovery
from causal_rl.imitation.trials import Arena, train_targeting
from causal_rl.progress import progress
from causal_rl.scm.domains import as_count
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.timed import DoLike

if TYPE_CHECKING:
    from causal_rl.imitation.cloning import Clone

QUERIES_PER_EPISODE = 40


def discover_mask(
    demonstrations: Demonstrations,
    env: gymnasium.Env | CausalMDP | str,
    *,
    episodes: int = 30,
    seed: int | None = 0,
    expert: Callable[[Any], Any] | None = None,
    start: Literal["direct", "targeted", "demonstrated"] | DoLike = "direct",
    method: Literal["posterior", "de_haan"] = "posterior",
    network: "Clone | None" = None,
) -> MaskDiscovery:
    """Clone the expert under every mask at once, and spend ``episodes`` in ``env`` on finding the right one.

    The evidence is each episode's return and, given an ``expert`` that takes an observation, its answers in the
    states visited. Episodes ``start`` as the environment does, after a phase that targets the masks' disagreement,
    from a `do`, or from the demonstrations' first states. ``method="de_haan"`` is the baseline. ``network`` reuses
    the training of an earlier `clone`.
    """
    began, episodes, number = time.perf_counter(), as_count(episodes, "episodes"), as_seed(seed) % 2**63
    _check(demonstrations, method, start, expert)
    env = gymnasium.make(env) if isinstance(env, str) else to_gymnasium(env) if isinstance(env, CausalMDP) else env
    if not isinstance(env, gymnasium.Env):
        raise ModelError(f"`env` must be one Gymnasium environment, its id or a CausalMDP, not {env!r}.")
    view, generator = (
        View.of(env.observation_space, environment_features(env)[0], demonstrations),
        np.random.default_rng(number),
    )
    arena = Arena(env, view, generator)
    if not isinstance(start, str) or start == "demonstrated":
        arena.start_from(start, demonstrations)

    from causal_rl.imitation.cloning import clone, one_thread
    from causal_rl.imitation.search import PosteriorSearch

    with one_thread():
        trained = network or clone(demonstrations, env.action_space, seed=number, method=method)
        search: Any = (
            PosteriorSearch(trained, generator)
            if method == "posterior"
            else LinearEnergy(len(trained.in_play), generator)
        )
        history, spent = [search.inclusion], 0
        masks: list[np.ndarray] = []
        rows: list[tuple[float, int, float]] = []

        def result() -> MaskDiscovery:
            mask = history[-1] > 0.5
            actor = trained.refined(history[-1], number) if method == "posterior" else trained.network.actor(mask)
            tried, table = np.array(masks, bool).reshape(-1, len(mask)), np.array(rows, float).reshape(-1, 3)
            names = tuple(demonstrations.groups)
            return MaskDiscovery(
                MaskedPolicy(view, actor), names, method, np.array(history), tried, table, search.draws()
            )

        try:
            if start == "targeted":
                actors = [
                    trained.network.actor(trained.in_play & (coins < 0.5))
                    for coins in generator.random((8, len(trained.in_play)))
                ]
                in_play = trained.in_play[trained.network.owners.numpy()]
                arena.targeting, spent = train_targeting(arena, actors, demonstrations.observations, in_play)
            with progress("Trying masks", episodes) as advance:
                for _ in range(episodes):
                    trial = arena.run(trained.network.actor(mask := search.next_mask()))
                    if not np.isfinite(trial.total):
                        raise ModelError(f"its return was {trial.total}")
                    if expert:
                        asked = trial.observations[:: -(-len(trial.observations) // QUERIES_PER_EPISODE)]
                        search.asked(np.array(list(map(view, asked))), np.array(list(map(expert, asked))))
                    search.learn(np.array([*masks, mask]), np.array([*(row[0] for row in rows), trial.total]))
                    masks, history = [*masks, mask], [*history, search.inclusion]
                    rows, spent = [*rows, (trial.total, trial.steps + spent, time.perf_counter() - began)], 0
                    advance(1)
        except (Exception, KeyboardInterrupt) as error:
            stopped = DiscoveryInterrupted(
                f"Episode {len(rows) + 1} stopped with {type(error).__name__} ({error}). "
                f"The result of the {len(rows)} before it is this error's `.partial`."
            )
            stopped.partial = result()
            if isinstance(error, KeyboardInterrupt):  # It must stay one, or a loop around this call would go on.
                error.partial = stopped.partial  # type: ignore[attr-defined]
                raise
            raise stopped from error
        return result()


def _check(demonstrations: Any, method: str, start: Any, expert: Any) -> None:
    if not isinstance(demonstrations, Demonstrations):
        raise ModelError(
            f"Expected Demonstrations, not {type(demonstrations).__name__}. Build them, or use read_demonstrations."
        )
    if method not in ("posterior", "de_haan"):
        raise QueryError(f'method must be "posterior" or "de_haan", not {method!r}.')
    if isinstance(start, str) and start not in ("direct", "targeted", "demonstrated"):
        raise QueryError(f'start must be "direct", "targeted", "demonstrated" or a `do`, not {start!r}.')
    if expert is not None and (method == "de_haan" or not callable(expert)):
        raise QueryError('`expert` is a function from an observation to an action, and needs method="posterior".')
