"""A model as a Gymnasium vector environment."""

from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from causal_rl.bridges.batches import pack_batch, unpack_batch
from causal_rl.bridges.environment import CausalEnv, as_options
from causal_rl.bridges.spaces import require_within
from causal_rl.engine.columns import Columns
from causal_rl.engine.fleet import EVERY, Fleet
from causal_rl.engine.noise import episode_keys
from causal_rl.engine.simulation.runner import Engine, as_engine
from causal_rl.errors import ModelError, listing
from causal_rl.scm.domains import as_count
from causal_rl.scm.model import CausalMDP, require_model
from causal_rl.scm.timed import DoLike
from causal_rl.scm.world import World


class CausalVectorEnv(VectorEnv):
    """Copies of ``single`` that step together.

    After ``reset(seed=s)``, the k-th episode of copy i has the noise of episode ``k * num_envs + i`` of
    ``rollout(..., seed=s)``.
    """

    def __init__(self, single: CausalEnv, num_envs: int, autoreset_mode: AutoresetMode, engine: Engine) -> None:
        self.model, self.num_envs, self.autoreset_mode = single.model, num_envs, autoreset_mode
        self.metadata, self.render_mode = single.metadata | {"autoreset_mode": autoreset_mode}, single.render_mode
        self.single_observation_space, self.single_action_space = single.observation_space, single.action_space
        self.observation_space = batch_space(single.observation_space, num_envs)
        self.action_space = batch_space(single.action_space, num_envs)
        self._single, self._fleet = single, Fleet(single.model, num_envs, engine)
        self._seed: int | None = None
        self._next_episodes = np.arange(num_envs, dtype=np.uint64)
        self._over = np.zeros(num_envs, bool)
        self._running = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """``options={"do": ...}`` intervenes on these episodes alone. ``"reset_mask"`` picks the copies to reset."""
        options = as_options(options, "do", "reset_mask")
        copies, world = self._chosen(options.get("reset_mask")), World(self.model, do=options.get("do"))
        require_within(world, self._single.observed)
        seed = None if seed is None else as_count(seed, "seed, which serves every copy,")
        super().reset(seed=seed)
        if seed is not None or self._seed is None:
            self._seed = int(self.np_random.integers(2**63)) if seed is None else seed
            self._next_episodes = np.arange(self.num_envs, dtype=np.uint64)
        if len(copies) == self.num_envs:  # A class or a module that the model reads may have changed.
            self._fleet = Fleet(self.model, self.num_envs, self._fleet.engine)
        self._running = False
        self._start(copies, world)
        self._running = True
        return self._observations(), {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        waiting = self._over.nonzero()[0]
        if not self._running:
            raise ResetNeeded("There are no episodes running. Call reset() first.")
        if len(waiting) and self.autoreset_mode is AutoresetMode.DISABLED:
            raise ResetNeeded(f'The episode of copy {waiting[0]} is over. Call reset(options={{"reset_mask": ...}}).')
        chosen = unpack_batch(actions, self.model.action_domains, self.num_envs)
        self._running = False  # A mechanism that fails leaves the copies part of the way through a step.
        rewards, ended = self._fleet.act((~self._over).nonzero()[0] if len(waiting) else EVERY, chosen)
        if len(waiting):
            self._start(waiting)
        terminated, truncated = self._single.endings(ended, self._fleet.steps)
        self._over = terminated | truncated
        info = self._restart() if self.autoreset_mode is AutoresetMode.SAME_STEP and self._over.any() else {}
        self._running = True
        return self._observations(), rewards, terminated, truncated, info

    def render(self) -> Any:
        """A picture for each copy, if there is a ``render_mode``."""
        if self.render_mode is None:
            return None
        state = self.state
        return tuple(
            self._single.picture({name: column[copy] for name, column in state.items()})
            for copy in range(self.num_envs)
        )

    @property
    def state(self) -> Columns:
        """The present value of every state variable in every copy, hidden ones too."""
        values = self._fleet.values
        return {name: values[name].copy() for name in self.model.state if name in values}

    def _chosen(self, mask: Any) -> np.ndarray:
        mask = np.ones(self.num_envs, bool) if mask is None else np.asarray(mask)
        if mask.dtype != bool or mask.shape != (self.num_envs,):
            raise ModelError(
                f"`reset_mask` is {mask.dtype} of shape {mask.shape}. Give each of {self.num_envs} copies a bool."
            )
        if not (self._running or mask.all()):
            raise ResetNeeded("There are no episodes running. Call reset() without a `reset_mask` first.")
        return mask.nonzero()[0]

    def _start(self, copies: np.ndarray, world: World | None = None) -> None:
        assert self._seed is not None
        if len(copies):
            self._fleet.start(copies, episode_keys(self._seed, self._next_episodes[copies]), world)
            self._next_episodes[copies] += self.num_envs
            self._over[copies] = False

    def _restart(self) -> dict[str, Any]:
        """Begin again where episodes are over. Returns their last observations, in Gymnasium's form."""
        copies, finals = self._over.nonzero()[0], np.empty(self.num_envs, object)
        finals[copies] = np.fromiter(self._observations()[copies], object, len(copies))
        info = {
            "final_obs": finals,
            "_final_obs": self._over.copy(),
            "final_info": {},
            "_final_info": self._over.copy(),
        }
        self._start(copies)
        return info

    def _observations(self) -> np.ndarray:
        columns = [self._fleet.values[name] for name in self.model.observe]
        return pack_batch(columns, self.observation_space)


def to_vector_env(
    model: CausalMDP,
    num_envs: int,
    *,
    do: DoLike = None,
    time_limit: int | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
    render_mode: str | None = None,
    engine: Engine = "auto",
) -> CausalVectorEnv:
    """``num_envs`` copies of `to_gymnasium`'s environment, stepped together in the compiled kernel.

    By default a copy starts again within the step that ends its episode, and ``info["final_obs"]`` holds its last
    observation. Every step is then a true transition.
    """
    try:
        mode = AutoresetMode(autoreset_mode)
    except ValueError:
        choices = listing(item.value for item in AutoresetMode)
        raise ModelError(
            f"autoreset_mode must be an AutoresetMode or one of {choices}, not {autoreset_mode!r}."
        ) from None
    single = CausalEnv(require_model(model).do(do) if do else model, time_limit, render_mode)
    return CausalVectorEnv(single, as_count(num_envs, "num_envs", 1), mode, as_engine(engine))
