"""What every question shares: its world, its evidence, its objective, and the choice between exact and simulated."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from causal_rl.engine.exact.transitions import MOST_CASES, MOST_CASES_BY_DEFAULT, Budget
from causal_rl.engine.simulation.runner import as_engine
from causal_rl.engine.simulation.swarm import Plan
from causal_rl.engine.threads import thread_count
from causal_rl.errors import NotEnumerable, QueryError, require_choice
from causal_rl.scm.domains import as_count, as_discount
from causal_rl.scm.evidence import Evidence
from causal_rl.scm.model import CausalMDP, require_model
from causal_rl.scm.timed import DoLike, GivenLike
from causal_rl.scm.world import World

T = TypeVar("T")
Method = Literal["auto", "exact", "simulate"]

EPISODES = 10_000


@dataclass(frozen=True)
class Question:
    world: World
    evidence: Evidence
    horizon: int | None
    discount: float

    @classmethod
    def of(
        cls, model: CausalMDP, policy: Any, do: DoLike, given: GivenLike, horizon: int | None, discount: float | None
    ) -> "Question":
        world = World(require_model(model), policy, do)
        horizon = model.horizon if horizon is None else as_count(horizon, "horizon", 1)
        discount = model.discount if discount is None else as_discount(discount)
        return cls(world, Evidence(world, given, horizon), horizon, discount)

    def require_start_evidence(self, caller: str) -> None:
        if (self.evidence.last or (0, False)) > (0, False):
            raise QueryError(
                f"`{caller}` takes evidence on the start state only, because anything later depends on the policy. "
                "Find the policy first, and then call value(model, policy, given=...)."
            )

    def plan(self, engine: str) -> Plan:
        return Plan(self.world, self.evidence, self.horizon, self.discount, as_engine(engine))


def answer(method: Method, threads: int | None, exactly: Callable[[Budget], T], by_simulation: Callable[[int], T]) -> T:
    require_choice(method, "method", Method)
    count = thread_count(threads)
    if method != "simulate":
        try:
            return exactly(Budget(MOST_CASES if method == "exact" else MOST_CASES_BY_DEFAULT, count))
        except NotEnumerable as reason:
            if method == "exact":
                raise NotEnumerable(f'There is no exact answer: {reason} Use method="simulate" or "auto".') from None
    return by_simulation(count)
