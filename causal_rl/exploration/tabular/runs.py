"""A tabular run, which can be advanced by any number of steps. How they are divided makes no difference."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from causal_rl.bridges.environment import CausalEnv
from causal_rl.bridges.time_limits import own_time_limit
from causal_rl.exploration import loop
from causal_rl.exploration.observations import layout_of
from causal_rl.exploration.tabular.hosts import EnvironmentHost, ModelHost
from causal_rl.exploration.tabular.learners import Estimate, Strategy, Task, carry_over
from causal_rl.exploration.tabular.model_kernel import kernel_for
from causal_rl.exploration.tabular.port import Port

FIRST_REVIEW, REVIEW_GROWTH = 32, 1.15
"""Reviews come as the steps grow by this factor, so that all of them cost a logarithm of the steps."""

SPARE_VALUES = 2**15
"""Tables keep room for at least this many more pairs. The loop runs only as far as that room is sure to last."""


class Run:
    """With ``kernel``, a model is stepped in compiled code. Without ``compiled``, the learner runs as plain Python.

    Neither changes the result. Row 0 of every table is no state of the environment's.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        strategy: Strategy,
        discount: float,
        seed: int,
        *,
        time_limit: int | None = None,
        kernel: bool = True,
        compiled: bool = True,
    ) -> None:
        self.strategy, self.layout, seed = strategy, layout_of(env), seed % 2**64
        self._limit = time_limit or own_time_limit(env) or loop.NO_LIMIT
        stepped = EnvironmentHost(env, self.layout, seed, time_limit)
        self._host: EnvironmentHost | ModelHost = stepped
        compiled, kernel = compiled and strategy.compiled, kernel and strategy.compiled
        if kernel and type(env) is CausalEnv and not self.layout.timed and (function := kernel_for(env.model)):
            self._host = ModelHost(env.model, self.layout, seed, function)
        actions = math.prod(self.layout.action_shape)
        self._spare = max(SPARE_VALUES // actions, 16)
        self._task = Task(2 * self._spare, actions, 2 * self._spare, discount, seed, stepped.agent, np.zeros(1, bool))
        self._schedule = strategy.schedule(discount)
        self.port, self.explorer = self._port(), strategy.explorer(self._task)
        self._episode, self._review = loop.Episode(0, over=True), FIRST_REVIEW
        self._run: Any = loop.run
        if compiled:
            from causal_rl.exploration.tabular.compiled import compiled_run

            self._run = compiled_run(type(self.explorer).__name__)

    @property
    def steps(self) -> int:
        return int(self.port.slots["steps"][0])

    @property
    def episodes(self) -> int:
        return int(self.port.slots["episodes"][0])

    @property
    def finished(self) -> int:
        """How many episodes are over."""
        return self.episodes - (not self._episode.over)

    @property
    def task(self) -> Task:
        """With the states that are in use."""
        return self._task._replace(states=int(self.port.slots["seen"][0]) + 1)

    def advance_to(self, steps: int, advance: Callable[[float], None] = lambda steps: None) -> None:
        while self.steps < steps:
            self._make_room()
            # A step, with the reset before it, can add two states and two edges.
            budget = min(steps, self._review, self.steps + (self._spare - 1) // 2) - self.steps
            self._episode = self._run(self.port, self.explorer, self._schedule, self._episode, budget)
            advance(budget)
            if self.steps == self._review:
                self.strategy.review(self.explorer, self.task, self.steps)
                self._review = math.ceil(self._review * REVIEW_GROWTH)

    def estimate(self) -> Estimate:
        """With a row for each state that was seen."""
        q, best, evidence = self.strategy.estimate(self.explorer, self.task)
        return Estimate(q[1:], best[1:], evidence)

    def keys(self) -> np.ndarray:
        """The observation of each of those states, as a row of whole numbers."""
        return self._host.keys(self.port.codes[1 : self.task.states])

    def visits(self) -> np.ndarray:
        return self.port.visits[1 : self.task.states]

    def live(self) -> np.ndarray:
        return self.port.live[1 : self.task.states]

    def _port(self) -> Port:
        host, room = self._host, self._task.states
        states, codes = np.zeros(host.table_size(room), np.int32), np.zeros(room, np.int64)
        live, visits = np.zeros(room, bool), np.zeros((room, self._task.actions), np.int64)
        successors, restless = np.zeros(visits.shape, np.int32), self._task.restless
        return Port(host.slots, states, codes, live, visits, successors, restless, id(host), host.kernel, self._limit)

    def _make_room(self) -> None:
        room, used = self._task, (self.task.states, self.strategy.edges(self.explorer))
        states, edges = (
            size * 2 if size - count < self._spare else size
            for size, count in zip((room.states, room.edges), used, strict=True)
        )
        if (states, edges) != (room.states, room.edges):
            self._task = room._replace(states=states, edges=edges)
            self.port = carry_over(self.port, self._port())
            self.explorer = carry_over(self.explorer, self.strategy.explorer(self._task))
