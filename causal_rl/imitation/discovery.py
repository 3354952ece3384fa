"""Finds the features that an expert acts on, and a policy that is not misled by the others."""

import time
from collections.abc import Callable
from inspect import isfunction
from typing import TYPE_CHECKING, Any, Literal

import gymnasium

from causal_rl.engine.noise import as_seed
from causal_rl.errors import ModelError, QueryError, require_choice
from causal_rl.exploration.observations import as_environment
from causal_rl.imitation.demonstrations import Demonstrations
from causal_rl.imitation.policies import View
from causal_rl.imitation.results import DiscoveryInterrupted, MaskDiscovery, Method
from causal_rl.imitation.trials import RolloutRunner
from causal_rl.interventions.episodes import Episodes
from causal_rl.scm.domains import as_count
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.timed import DoLike

if TYPE_CHECKING:
    from torch import nn

    from causal_rl.imitation.cloning import Clone


def discover_mask(
    demonstrations: Demonstrations | Episodes,
    env: gymnasium.Env | CausalMDP | str,
    *,
    episodes: int = 30,
    seed: int | None = 0,
    expert: Callable[[Any], Any] | None = None,
    queries: int = 300,
    probe: bool = True,
    start: Literal["direct", "targeted", "demonstrated"] | DoLike = "direct",
    method: Method = "posterior",
    network: "nn.Module | Clone | None" = None,
) -> MaskDiscovery:
    """Find the features that an expert acts on, and clone it without being misled by the others.

    The demonstrations leave some explanations open. Episodes on paired seeds, and the expert's answers if it can be
    asked, decide between them. A plain clone of every feature is always among the policies that are compared.

    Parameters
    ----------
    demonstrations
        What the expert saw and did, as vectors or images, or the result of `rollout`. At least 100 steps.
    env
        Where the policy is to act: a Gymnasium environment, its id, or a model.
    episodes
        How many to run in ``env``.
    seed
        For the training, the episodes and the queries. None draws one.
    expert
        A function from one observation to an action, which may be random but must have no memory.
    queries
        The most times that ``expert`` is called.
    probe
        Whether ``expert`` may be asked about observations with features swapped in from other rows, which is the
        strongest evidence. If False, it sees only observations that occurred.
    start
        Episodes start as the environment has them, after steering to where the rival masks disagree
        (``"targeted"``), from the demonstrations' first states (``"demonstrated"``), or from a `do`.
    method
        ``"de_haan"`` is the baseline of de Haan, Jayaraman and Levine (2019).
    network
        A torch module, of which a copy is trained for each policy. It maps a batch to logits, or to real actions. It
        gets standardised vectors, or frames as ``[row, channel, height, width]`` scaled to 0..1, with 0 in place of a
        dropped feature. Or the result of `causal_rl.imitation.cloning.clone`, to share its training among calls.

    Returns
    -------
    MaskDiscovery
        Each feature's probability of being a cause, the policy, and its returns beside the plain clone's.

    Raises
    ------
    CausalRLError
        If the demonstrations do not fit the environment. If the environment or the expert fails, the error's
        ``.partial`` holds the result of the episodes so far.

    Examples
    --------
    >>> import causal_rl as crl
    >>> from causal_rl.imitation.recording import record
    >>> env = crl.envs.NoiseFeatures(crl.to_gymnasium(crl.envs.mountain_car()), 2)
    >>> shown = record(env, lambda observation: crl.envs.swing(observation[1]), transitions=1000)
    >>> crl.discover_mask(shown, env, episodes=4).mask
    ['velocity']
    """
    began, number = time.perf_counter(), as_seed(seed) % 2**63
    episodes, queries = as_count(episodes, "episodes"), as_count(queries, "queries")
    if isinstance(demonstrations, Episodes):
        demonstrations = Demonstrations(demonstrations)
    _check(demonstrations, method, start, expert)
    if expert is not None and not (probe or episodes):
        raise QueryError("With probe=False the expert is asked only about episodes, and there are none. Run some.")
    env = as_environment(env)
    runner = RolloutRunner(env, View.of(env, demonstrations), number, expert)
    if not isinstance(start, str) or start == "demonstrated":
        runner.start_from(start, demonstrations)

    from causal_rl.imitation.de_haan import LinearEnergy
    from causal_rl.imitation.logbook import Logbook, Search
    from causal_rl.imitation.queries import Queries
    from causal_rl.imitation.search import MaskSearch
    from causal_rl.imitation.training import one_thread

    with one_thread():
        trained, module = _trained(network, demonstrations, env.action_space, method, number)
        asking = Queries(runner, trained.examples, queries, episodes, probe, number) if expert and queries else None
        search: Search = (
            LinearEnergy(trained.baseline, runner)
            if trained.baseline
            else MaskSearch(trained, runner, asking, module, episodes)
        )
        logbook = Logbook(demonstrations, trained.examples, search, runner, method, began)
        try:
            logbook.spend(episodes, targeted=start == "targeted")
            return logbook.result(episodes)
        except KeyboardInterrupt as error:  # It must stay one, or a loop around this call would go on.
            error.partial = logbook.result(episodes)  # type: ignore[attr-defined]
            raise
        except Exception as error:
            raise DiscoveryInterrupted(error, logbook.result(episodes)) from error


def _trained(
    network: Any, demonstrations: Demonstrations, action_space: gymnasium.Space, method: Method, seed: int
) -> "tuple[Clone, nn.Module | None]":
    """The training on the demonstrations alone, and the user's own module if ``network`` is one."""
    from torch import nn

    from causal_rl.imitation.cloning import Clone, checked_examples, clone
    from causal_rl.imitation.finalists import check_network

    if isinstance(network, Clone):
        if not network.made_from(demonstrations, action_space, method):
            raise QueryError("`network` was cloned from other demonstrations, or for another method. Leave it out.")
        return network, None
    if network is not None:
        if not isinstance(network, nn.Module):
            hint = " Call it first." if callable(network) else ""
            raise QueryError(f"`network` must be a torch module or the result of `clone`, not {network!r:.60}.{hint}")
        if method == "de_haan":
            raise QueryError('The baseline has a network of its own. Leave out `network`, or use method="posterior".')
        check_network(checked_examples(demonstrations, action_space, method), network)
    return clone(demonstrations, action_space, seed=seed, method=method), network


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
            "`expert` must be a function that takes one observation, and nothing else, and gives an action. For a "
            "model's policy, pass crl.to_agent(model, policy)."
        )


def _required(function: Callable[..., Any]) -> int:
    return function.__code__.co_argcount - len(function.__defaults__ or ())
