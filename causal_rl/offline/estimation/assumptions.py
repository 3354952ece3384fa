"""States what an estimate assumes, and refuses one whose logs lack too much of the plan."""

from collections.abc import Iterator

import pandas as pd

from causal_rl.errors import NotIdentifiable, listing
from causal_rl.offline.estimation.columns import Column
from causal_rl.offline.estimation.identification import Formula
from causal_rl.offline.estimation.questions import Question
from causal_rl.offline.estimation.results import Overlap

GAPS_SHOWN = 3
ROUNDING = 1e-12
_MODELS = {
    "doubly_robust": "The outcome model or the treatment model is right; the interval needs both to be nearly so.",
    "g_formula": "The outcome model is right. The interval does not allow for its bias.",
    "inverse_weighting": "The treatment model is right. The interval does not allow for its bias.",
}


def stated(
    question: Question, hidden: list[str], counted: bool, overlap: Overlap, outcome_range: tuple[float, float] | None
) -> tuple[str, ...]:
    found = ["The graph has every arrow and every common cause, and the rows are independent."]
    if hidden:
        found.append(f"Hidden, since the table has no such column: {listing(hidden)}.")
    for plan in question.plans:
        found += _from_graph(plan.formula, list(plan.rules), question.outcome)
    if not counted:
        found.append(_MODELS[question.method])
    if not overlap.unsupported_share:
        found.append("Wherever the plan takes an action, the logs had some chance of taking it.")
    else:
        visits = f"At the {overlap.unsupported_share:.2%} of visits where the logs never took the plan's action"
        if outcome_range:
            found.append(f"{visits}, `{question.outcome}` lies between {outcome_range[0]:g} and {outcome_range[1]:g}.")
        else:
            found.append(f"{visits}, the outcome model is still right.")
    return tuple(dict.fromkeys(found))


def require_overlap(overlap: Overlap, limit: float, extrapolate: bool, table: pd.DataFrame) -> None:
    """Refuse more than ``limit`` of unsupported visits, unless a model is trusted there. None can guess a new label."""
    gaps = overlap.unsupported
    assert gaps is not None
    if overlap.unsupported_share <= limit + ROUNDING:
        return
    advice = "Keep the plan to what was logged, use `bounds`, or give `estimate` an outcome_model and extrapolate=True."
    for treatment, actions in gaps.groupby("treatment").action:
        labels = Column.of(table[treatment]).levels
        if labels is not None and not actions.isin(labels).all():
            advice, extrapolate = (
                f"The logs have only {listing(labels)} in `{treatment}`. Use those, or `bounds`.",
                False,
            )
    if extrapolate:
        return
    examples = []
    for gap in gaps.head(GAPS_SHOWN).itertuples():
        state = ", ".join(f"{name}={_short(value)}" for name, value in gap.state.items())
        examples.append(f"{gap.treatment}={_short(gap.action)}" + (f" at {state}" if state else ""))
    raise NotIdentifiable(
        f"The logs never took the action that the plan needs at {overlap.unsupported_share:.1%} of its visits, and "
        f"most_unsupported allows {100 * limit:g}%: {'; '.join(examples)}"
        f"{' and more' if len(gaps) > GAPS_SHOWN else ''}. {advice}"
    )


def _from_graph(formula: Formula, treatments: list[str], outcome: str) -> Iterator[str]:
    for treatment, adjusted in formula.adjustment.items():
        given = f", given {listing(adjusted)}" if adjusted else ""
        if formula.mediators:
            mediators = listing(formula.mediators)
            yield f"`{treatment}` acts on `{outcome}` only through {mediators}."
            yield f"Nothing confounds `{treatment}` with {mediators}{given}."
            yield f"Nothing confounds {mediators} with `{outcome}`, given {listing([treatment, *adjusted])}."
        else:
            yield f"Nothing confounds `{treatment}` with `{outcome}`{given}."
    if idle := [name for name in treatments if name not in formula.adjustment]:
        yield f"Under the plan, no chain of arrows leads from {listing(idle)} to `{outcome}`."


def _short(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
