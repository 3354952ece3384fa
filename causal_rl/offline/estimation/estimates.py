"""The mean of an outcome under an intervention, from a table and a graph."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from causal_rl.engine.noise import as_seed
from causal_rl.errors import QueryError, require_choice
from causal_rl.exploration.inputs import as_level
from causal_rl.interventions.episodes import unused
from causal_rl.offline.estimation.results import Estimate, Overlap
from causal_rl.offline.graphs import hidden_nodes, require_nodes
from causal_rl.offline.loggers import check_confounders, graph_of_logs
from causal_rl.offline.settings import MOST_UNSUPPORTED, Range, as_most_unsupported, as_range
from causal_rl.offline.tables import as_table, checked_columns, numbers, require_columns
from causal_rl.scm.model import CausalMDP

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Estimate", "Overlap", "estimate"]

Method = Literal["doubly_robust", "g_formula", "inverse_weighting"]


def estimate(
    table: Any,
    *,
    graph: Any,
    do: Mapping[str, Any],
    outcome: str,
    versus: Mapping[str, Any] | None = None,
    method: Method = "doubly_robust",
    outcome_model: Any = None,
    treatment_model: Any = None,
    confidence: float = 0.95,
    most_unsupported: float = MOST_UNSUPPORTED,
    outcome_range: Range | None = None,
    extrapolate: bool = False,
    seed: int | None = 0,
) -> Estimate:
    """E[outcome | do] from a ``table`` of independent rows, less E[outcome | versus] if that is given.

    ``graph`` is over the columns, or is a `CausalMDP` with a row for one step of each episode. A node with no column is
    hidden. ``do`` maps columns to constants, or to functions whose arguments name earlier columns.

    A discrete table with well-filled cells gets the plug-in answer.
    Otherwise ``method`` fits ``outcome_model`` and ``treatment_model``, which may be any scikit-learn models.

    Where the logs never took an action that the plan needs, the interval takes in the worst of ``outcome_range``, by
    default the range of the logged outcomes. ``extrapolate`` trusts the outcome model there instead.

    Raises `NotIdentifiable` if a confounding path stays open, or if more than ``most_unsupported`` of the plan's
    visits need such an action.
    """
    from causal_rl.offline.estimation import assumptions, questions, stages
    from causal_rl.offline.estimation.identification import identify
    from causal_rl.offline.estimation.rules import as_rules

    _check_models(method, outcome_model, treatment_model, extrapolate)
    confidence, most_unsupported = as_level(confidence, "confidence"), as_most_unsupported(most_unsupported)
    table = as_table(table)
    if isinstance(graph, CausalMDP) and (label := unused("episode", graph.variables)) in table:
        if table[label].duplicated().any():
            raise QueryError(
                "The table has several steps of one episode, and `estimate` takes independent rows. "
                'Keep one step, as with .query("step == 0"), or use `value_from_logs`.'
            )
    check_confounders(graph, table)
    graph = graph_of_logs(graph, table, wary=True)
    require_columns(table, [outcome])
    require_nodes(graph, [outcome])
    hidden, plans = hidden_nodes(graph, table.columns), []
    for side in [do] if versus is None else [do, versus]:
        rules = as_rules(side, table, graph, outcome)
        reads = {name: rule.reads for name, rule in rules.items()}
        plans.append(questions.Plan(rules, identify(graph, reads, outcome, table.columns)))

    table = checked_columns(table, [outcome, *(name for plan in plans for name in plan.formula.columns)])
    table[outcome] = numbers(table, outcome)
    if len(table) < 2:
        raise QueryError("The table has one row, which gives no interval. Log more.")
    limits = as_range(outcome_range, "outcome_range", table[outcome].to_numpy())
    question = questions.Question(plans, outcome, method, outcome_model, treatment_model, as_seed(seed))
    table = question.shuffled(table)
    fits = question.fits(table, subsample=True)
    overlap = stages.overlap([fit.scores for fit in fits])
    assumptions.require_overlap(overlap, most_unsupported, extrapolate, table)

    worst_case = None if extrapolate else limits
    mean, counted = questions.mean_of(fits), fits[0].counted
    stderr, interval = questions.stderr_and_interval(fits, table[outcome].to_numpy(float), confidence, worst_case)
    return Estimate(
        mean,
        interval,
        stderr,
        method="plug_in" if counted else method,
        rows=len(table),
        assumptions=assumptions.stated(question, hidden, counted, overlap, worst_case),
        adjustment=plans[0].formula.adjustment,
        overlap=overlap,
        identification=plans[0].formula.name,
        confidence=confidence,
        refuter=functools.partial(_refute, question, table, mean, stderr),
    )


def _refute(*arguments: Any) -> "pd.DataFrame":
    from causal_rl.offline.estimation.refuters import refute

    return refute(*arguments)


def _check_models(method: Method, outcome_model: Any, treatment_model: Any, extrapolate: bool) -> None:
    require_choice(method, "method", Method)
    if method == "inverse_weighting" and outcome_model is not None:
        raise QueryError("Inverse weighting has no outcome model. Leave out outcome_model, or choose another method.")
    if extrapolate and outcome_model is None:
        raise QueryError("extrapolate=True trusts a model beyond the logs, so say which: give an outcome_model.")
    for name, model in {"outcome_model": outcome_model, "treatment_model": treatment_model}.items():
        if model is not None:
            from causal_rl.offline.estimation.learners import require_model

            require_model(model, name)
