"""What a policy would earn, from episodes that another policy logged."""

import math
from dataclasses import replace
from typing import Any, Literal

from causal_rl.errors import NotIdentifiable, QueryError, listing, require_choice
from causal_rl.offline.estimation.results import Estimate, Overlap
from causal_rl.offline.evaluation.episodewise import Episodewise
from causal_rl.offline.evaluation.fitted import Fitted
from causal_rl.offline.evaluation.identification import earlier_driver
from causal_rl.offline.evaluation.objectives import Objective
from causal_rl.offline.evaluation.questions import LoggedQuestion, Names, ask
from causal_rl.offline.evaluation.sides import Method, normal_reach
from causal_rl.offline.evaluation.tabular import Tabular
from causal_rl.offline.loggers import check_confounders
from causal_rl.offline.logs import as_logs
from causal_rl.offline.settings import MOST_UNSUPPORTED, Range, as_most_unsupported
from causal_rl.scm.timed import DoLike

MethodName = Literal["auto", "tabular", "fitted"]
GAPS_NAMED = 3
LATE_STEPS = "episodes that go on long enough, and keep to the policy's actions throughout"


def value_from_logs(
    logs: Any,
    policy: Any,
    *,
    graph: Any = None,
    do: DoLike = None,
    discount: float | None = None,
    horizon: int | None = None,
    state: Names = None,
    actions: Names = None,
    episode: str | None = None,
    step: str | None = None,
    method: MethodName = "auto",
    confidence: float = 0.95,
    most_unsupported: float = MOST_UNSUPPORTED,
    reward_range: Range | None = None,
    return_range: Range | None = None,
    seed: int | None = 0,
) -> Estimate:
    """E[Σ γᵗ rₜ] under ``policy``, from ``logs`` with a row for each step. Or else `NotIdentifiable`.

    ``graph`` is a `CausalMDP`, whose mechanisms go unread, or a two-step graph. A node with no column is hidden. With
    no graph, nothing is hidden, and ``state`` and ``actions`` name the columns. ``do`` sets the state at step 0.

    An action that the logs never took widens the interval by the worst and best that can follow, which
    ``reward_range`` and ``return_range`` limit. The estimate is refused if such actions and all that follows them make
    up more than ``most_unsupported`` of the policy's visits.
    """
    require_choice(method, "method", MethodName)
    reach, limit = normal_reach(confidence), as_most_unsupported(most_unsupported)
    question = ask(
        table := as_logs(logs),
        policy,
        graph=graph,
        state=state,
        actions=actions,
        episode=episode,
        step=step,
        do=do,
        discount=discount,
        horizon=horizon,
        reward_range=reward_range,
        return_range=return_range,
        seed=seed,
    )
    _require_no_confounding(question)
    check_confounders(graph, table)
    estimator = _estimator(question, method)
    low = estimator.side(1, 1)
    overlap = low.overlap(question.coded)
    if overlap.unsupported_share > limit:
        raise NotIdentifiable(_lack_of_overlap(overlap, limit))
    if overlap.unsupported_share:
        high = estimator.side(-1, 1)
        for sign, side in ((1, low), (-1, high)):
            question.objective.require_range(sign, side.outer(-reach))
        mean = _between(low.value, -high.value, question.objective)
    else:
        high, mean = replace(low, value=-low.value), low.value
    ends = [low.outer(-reach), -high.outer(-reach)]
    low = low.allowing_for_unseen(1, question.objective.rewards, reach)
    high = high.allowing_for_unseen(-1, question.objective.rewards, reach)
    ends += [low.outer(reach), -high.outer(reach)]
    return Estimate(
        mean=mean,
        interval=(min(ends), max(ends)),
        stderr=math.sqrt((low.variance + high.variance) / 2),
        method=estimator.name,
        rows=len(question.logs),
        assumptions=_assumptions(question, overlap),
        adjustment=dict.fromkeys(question.chooser.actions, question.adjustment.context),
        overlap=overlap,
        identification="sequential back-door",
        confidence=confidence,
    )


def _require_no_confounding(question: LoggedQuestion) -> None:
    """A confounder that lasts leaves a trace in the logs, even if the graph does not show it."""
    adjustment, actions = question.adjustment, question.chooser.actions
    if adjustment.back_door:
        raise NotIdentifiable(
            f"The action is confounded: the path {adjustment.back_door} is open, and no logged column closes it. "
            "Log a variable on that path, or use `bounds`."
        )
    if adjustment.hidden and (name := earlier_driver(question.coded, question.logs.step, actions, adjustment.context)):
        raise NotIdentifiable(
            f"In the logs, {listing(actions)} depends on `{name}` of the step before, which the graph rules out. "
            f"So the logging policy read something more, such as the hidden {listing(adjustment.hidden)}. "
            "Log what it read as state, or use `bounds`."
        )


def _estimator(question: LoggedQuestion, method: MethodName) -> Method:
    if hidden := question.adjustment.hidden:
        if method != "auto":
            raise QueryError(f"The {method} method needs all of the state, and {listing(hidden)} is hidden. Use auto.")
        return Episodewise.of(question)
    fitted = question.continuous if method == "auto" else method == "fitted" and question.adjustment.context
    return Fitted(question) if fitted else Tabular(question)


def _between(low: float, high: float, objective: Objective) -> float:
    """The value if what is unsupported fares as the rest does, on the scale from the worst return to the best."""
    above, below = max(low - objective.worst(1), 0), max(-objective.worst(-1) - high, 0)
    return low + (high - low) * (above / (above + below) if above + below else 0.5)


def _lack_of_overlap(overlap: Overlap, limit: float) -> str:
    assert overlap.unsupported is not None
    named = [
        ", ".join(f"{name}={value}" for name, value in row.dropna().items()) or LATE_STEPS
        for _, row in overlap.unsupported.drop(columns="share").head(GAPS_NAMED).astype(object).iterrows()
    ]
    return (
        f"The logs cannot follow {overlap.unsupported_share:.1%} of the policy's visits, and most_unsupported is "
        f"{limit:g}. Above all they lack {'; '.join(named)}. Log more there, or use `bounds` with strength=1."
    )


def _assumptions(question: LoggedQuestion, overlap: Overlap) -> tuple[str, ...]:
    beyond = f" beyond {listing(question.adjustment.context)}" if question.adjustment.context else ""
    unread = f", such as {listing(question.unlogged)}" if question.unlogged else ""
    found = [
        question.objective.describe(),
        f"The logging policy read no cause of what follows{beyond}{unread}.",
        *question.assumptions,
    ]
    return (*found, *[question.objective.describe_range()] * bool(overlap.unsupported_share))
