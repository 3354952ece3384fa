"""Finds the features that an expert acts on, by trying a cloned policy under different masks."""

import time
from collections.abc import Callable
from inspect import isfunction
from typing import TYPE_CHECKING, Any, Literal

import gymnasium
import numpy as np

from causal_rl.bridges.features import environment_features
from causal_rl.engine.noise import as_seed
from causal_rl.errors import ModelError, QueryError, require_choice
from causal_rl.exploration.observations import as_environment
from causal_rl.imitation.demonstrations import Demonstrations
from causal_rl.imitation.policies import View
from causal_rl.imitation.results import DiscoveryInterrupted, MaskDiscovery, Method
from causal_rl.imitation.trials import Arena
from causal_rl.interventions.episodes import Episodes
from causal_rl.scm.domains import as_count
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.timed import DoLike

if TYPE_CHECKING:
    from causal_rl.imitation.cloning import Clone


def discover_mask(
    demonstrations: Demonstrations | Episodes,
    env: gymnasium.Env | CausalMDP | str,
    *,
    episodes: int = 30,
    seed: int | None = 0,
    expert: Callable[[Any], Any] | None = None,
    start: Literal["direct", "targeted", "demonstrated"] | DoLike = "direct",
    method: Method = "posterior",
    network: "Clone | None" = None,
) -> MaskDiscovery:
    """Clone the expert under every mask at once, and spend ``episodes`` in ``env`` on finding the right one.

    The evidence is each episode's return and, given an ``expert`` that takes an observation, its answers in the
    states visited. Episodes ``start`` as the environment does, after a phase that targets the masks' disagreement,
    from a `do`, or from the demonstrations' first states. ``method="de_haan"`` is the baseline. ``network`` reuses
    the training of an earlier `clone` of the same demonstrations.
    """
    began, episodes, number = time.perf_counter(), as_count(episodes, "episodes"), as_seed(seed) % 2**63
    if isinstance(demonstrations, Episodes):
        demonstrations = Demonstrations(demonstrations)
    _check(demonstrations, method, start, expert)
    env = as_environment(env)
    view = View.of(env.observation_space, environment_features(env)[0], demonstrations)
    arena = Arena(env, view, np.random.default_rng(number), expert)
    if not isinstance(start, str) or start == "demonstrated":
        arena.start_from(start, demonstrations)
    if network and not network.made_from(demonstrations, method):
        raise QueryError("`network` was cloned from other demonstrations, or for another method. Leave it out.")

    from causal_rl.imitation.cloning import clone
    from causal_rl.imitation.inquiry import Inquiry
    from causal_rl.imitation.training import one_thread

    with one_thread():
        trained = network or clone(demonstrations, env.action_space, seed=number, method=method)
        inquiry = Inquiry(demonstrations, trained, arena, method, began)
        try:
            inquiry.spend(episodes, targeted=start == "targeted")
            return inquiry.result()
        except KeyboardInterrupt as error:  # It must stay one, or a loop around this call would go on.
            error.partial = inquiry.result()  # type: ignore[attr-defined]
            raise
        except Exception as error:
            raise DiscoveryInterrupted(error, inquiry.result()) from error


def _check(demonstrations: Any, method: str, start: Any, expert: Any) -> None:
    if not isinstance(demonstrations, Demonstrations):
        raise ModelError(
            f"Expected Demonstrations, not {type(demonstrations).__name__}. "
            "Build them, use read_demonstrations, or pass the result of `rollout`."
        )
    require_choice(method, "method", Method)
    if isinstance(start, str) and start not in ("direct", "targeted", "demonstrated"):
        raise QueryError(f'start must be "direct", "targeted", "demonstrated" or a `do`, not {start!r}.')
    if expert is not None and method == "de_haan":
        raise QueryError('The baseline learns from returns alone. Leave out `expert`, or use method="posterior".')
    if expert is not None and (not callable(expert) or (isfunction(expert) and _required(expert) > 1)):
        raise QueryError(
            "`expert` must be a function from one observation to an action. For a model's policy, pass "
            "crl.to_agent(model, policy)."
        )


def _required(function: Callable[..., Any]) -> int:
    return function.__code__.co_argcount - len(function.__defaults__ or ())
