"""What logs still say of a value that they do not identify."""

import math
from typing import Any

from causal_rl.engine.noise import as_seed
from causal_rl.errors import QueryError, listing
from causal_rl.offline.evaluation.episodewise import Episodewise
from causal_rl.offline.evaluation.questions import LoggedQuestion, Names, ask
from causal_rl.offline.evaluation.sensitivity import Analysis, Bounds, as_strength
from causal_rl.offline.evaluation.sides import Method, normal_reach
from causal_rl.offline.evaluation.tabular import Tabular
from causal_rl.offline.evaluation.tilted import TiltedFit
from causal_rl.offline.settings import Range

__all__ = ["Bounds", "bounds"]


def bounds(
    logs: Any,
    policy: Any = None,
    *,
    graph: Any = None,
    do: Any = None,
    versus: Any = None,
    outcome: str | None = None,
    strength: float = math.inf,
    discount: float | None = None,
    horizon: int | None = None,
    state: Names = None,
    actions: Names = None,
    episode: str | None = None,
    step: str | None = None,
    confidence: float = 0.95,
    reward_range: Range | None = None,
    return_range: Range | None = None,
    outcome_range: Range | None = None,
    seed: int | None = 0,
) -> Bounds:
    """The least and the most that a value can be, under hidden confounding and where the logs lack an action.

    Pass the arguments of `value_from_logs` for episodes, or those of `estimate` for a table with an ``outcome``.
    ``strength`` is the most that anything hidden multiplies or divides the odds of an action by, whether or not the
    graph shows it. At 1 only a lack of overlap is bounded. The default sets no limit. A difference is not
    bounded, so ``versus`` is refused.
    """
    if versus is not None:
        raise QueryError(
            "`bounds` takes no versus=, since it bounds one value. Bound each of the two: their difference lies "
            "between `one.low - other.high` and `one.high - other.low`."
        )
    strength, _ = as_strength(strength), normal_reach(confidence)
    for_episodes: dict[str, Any] = {
        "policy": policy,
        "discount": discount,
        "horizon": horizon,
        "state": state,
        "actions": actions,
        "episode": episode,
        "step": step,
        "reward_range": reward_range,
        "return_range": return_range,
    }
    if outcome is None:
        if policy is None or outcome_range is not None:
            raise QueryError("Pass a policy for logged episodes, or do=, outcome= and any outcome_range= for a table.")
        return _of_episodes(ask(logs, graph=graph, do=do, seed=seed, **for_episodes), confidence).at(strength)
    if stray := [name for name, value in for_episodes.items() if value is not None]:
        raise QueryError(f"{listing(stray)} is for logged episodes, and outcome= is for a table. Pass one kind.")
    return _of_table(logs, graph, do, outcome, outcome_range, confidence, as_seed(seed)).at(strength)


def _of_episodes(question: LoggedQuestion, confidence: float) -> Analysis:
    limited: list[Method]
    free: Method
    question.objective.require_range()
    assumptions = [question.objective.describe(), *question.assumptions, question.objective.describe_range()]
    if question.adjustment.hidden:
        free = episodewise = Episodewise.of(question)
        limited = episodewise.tunings()
    elif question.continuous:
        limited, free = [TiltedFit(question)], Episodewise.of(question)
    else:
        limited = [free := Tabular(question)]
    if not question.adjustment.hidden:
        assumptions.append("What is hidden is drawn afresh at each step.")
    adjustment = dict.fromkeys(question.chooser.actions, question.adjustment.context)
    return Analysis(limited, free, question.objective, question.coded, adjustment, tuple(assumptions), confidence)


def _of_table(table: Any, graph: Any, do: Any, outcome: str, limits: Any, confidence: float, seed: int) -> Analysis:
    from causal_rl.offline.evaluation.treatments import Treatments

    method = Treatments(table, graph, do, outcome, limits, seed)
    low, high = method.objective.returns
    assumptions = ("Rows are independent.", f"`{outcome}` lies between {low:.6g} and {high:.6g} under any treatment.")
    limited = method.tunings()
    return Analysis(limited, method, method.objective, method.coded, method.adjustment, assumptions, confidence)
