"""A model from logs and a graph."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space

from causal_rl.engine.noise import as_seed
from causal_rl.errors import ModelError, QueryError, listing
from causal_rl.offline.learning.entries import fit_entries
from causal_rl.offline.learning.families import Family, Layout, families, read_layout
from causal_rl.offline.learning.laws import is_classified
from causal_rl.offline.learning.models import FittedMDP
from causal_rl.offline.learning.records import FEW_LEVELS, is_continuous
from causal_rl.offline.learning.regression import Learner
from causal_rl.offline.loggers import check_confounders, graph_of_logs
from causal_rl.offline.logs import as_logs
from causal_rl.offline.roles import as_names
from causal_rl.offline.slips import refuse_forgotten_state
from causal_rl.offline.tables import nearest
from causal_rl.scm.distributions import Distribution
from causal_rl.scm.domains import Domain, as_number
from causal_rl.scm.model import CausalMDP

MARGIN = 0.01
"""How far a Box reaches past the logged values, as a share of their range."""


def fit(
    logs: Any,
    graph: Any,
    *,
    actions: str | Collection[str] | None = None,
    spaces: Mapping[str, Space] | None = None,
    discount: float | None = None,
    horizon: int | None = None,
    keep: str | Collection[str] = (),
    unseen: float | None = None,
    intervened: Mapping[str, str] | None = None,
    regressor: Any = None,
    classifier: Any = None,
    episode: str | None = None,
    step: str | None = None,
    seed: int | None = 0,
) -> FittedMDP:
    """The model whose mechanisms best explain ``logs``, which have a row for each step.

    ``graph`` is a two-step graph, or a `CausalMDP` whose graph, spaces, discount and limits are taken. Of its
    mechanisms, only those of the step variables in ``keep`` are. A node with no column is hidden. Raises
    `NotIdentifiable` if that leaves a mechanism unknown.

    A query that can come to causes that were never logged together raises `NotIdentifiable` too. With ``unseen``,
    such a step ends the episode with that reward instead. ``intervened`` maps a variable to the column that marks
    where it was set from outside. Mechanisms with continuous causes use the scikit-learn ``regressor`` or
    ``classifier``; by default, the best of a few on held-out rows.
    """
    if unseen is not None and not math.isfinite(number if (number := as_number(unseen)) is not None else math.nan):
        raise QueryError(f"unseen must be a finite reward, not {unseen!r}.")
    for title, model, method in (("regressor", regressor, "predict"), ("classifier", classifier, "predict_proba")):
        if model is not None and (isinstance(model, type) or not hasattr(model, method)):
            raise QueryError(f"{title} must be a scikit-learn model with `{method}`, not {model!r}.")
    template = graph if isinstance(graph, CausalMDP) else None
    table = as_logs(logs)
    layout = read_layout(table, graph_of_logs(graph, table), actions, intervened, episode, step)
    discount, horizon = layout.roles.objective(discount, horizon)
    state, records, chosen = layout.state, layout.records, layout.roles.actions
    refuse_forgotten_state(layout.roles, table.columns, records.columns, records.step, records.forced)
    moving = [family for name, family in layout.families.items() if name not in (*state, *chosen)]
    for family in moving:
        layout.require_identified(family)
    if not state:
        raise ModelError("The logs hold no state variable. The graph needs a logged `x` with a `next_x`.")
    check_confounders(graph, table)

    declared = _spaces(layout, {**template.state, **template.action} if template else {}, spaces or {})
    real = _continuous(layout, declared)
    learner = Learner(regressor, classifier, as_seed(seed) % 2**32)
    start, kept = _start(layout, template, real), _kept(as_names(keep), template, moving, layout)
    read = {parent for law in kept.values() for parent in law.parents}
    params = {name: value for name, value in template.params.items() if name in read} if template else {}
    if "unseen" in params:
        raise ModelError("A kept mechanism reads a param named `unseen`, and `fit` needs that name. Rename it.")
    regressed = [item for item in (*start, *moving) if item.name not in kept and real.intersection(item.given)]
    _require_use(learner, [is_classified(records.columns[item.name], item.name in real) for item in regressed])

    def line(family: Family) -> str:
        if family.name in kept:
            return f"{family.name} is kept: {kept[family.name]!r}"
        return f"{family.name} ~ {'regression' if family in regressed else 'table'}({', '.join(family.given)})"

    return FittedMDP(
        {"initial": list(map(line, start)), "step": list(map(line, moving))},
        state={name: declared[name] for name in state},
        action={name: declared[name] for name in chosen},
        initial=fit_entries(start, records.at_start(), real, learner, {}),
        step=fit_entries(moving, records, real, learner, kept, unseen is not None),
        params=params if unseen is None else params | {"unseen": float(unseen)},
        observe=_observed(layout, template),
        discount=discount,
        horizon=horizon,
        time_limit=template.time_limit if template else None,
    )


def _kept(
    names: Collection[str], template: CausalMDP | None, moving: Collection[Family], layout: Layout
) -> dict[str, Distribution]:
    """The template's laws for ``names``."""
    if template is None:
        if names:
            raise QueryError("keep= takes mechanisms from a model, and the graph is not one. Pass the CausalMDP.")
        return {}
    known = [family.name for family in moving if family.name in template.dynamics.step]
    for name in names:
        if name not in known:
            raise QueryError(f"`keep` names `{name}`, which is no logged variable of a step. {nearest(name, known)}")
        if any(item.name == name for item in template.overrides):
            raise QueryError(f"`{name}` cannot be kept, as the model has a `do` on it. Apply that to the fitted model.")
        parents = template.dynamics.step[name].parents
        if unlogged := [item for item in parents if item not in layout.families and item not in template.params]:
            raise QueryError(
                f"`{name}` cannot be kept, as it reads {listing(unlogged)}. Log that, or let it be fitted."
            )
    return {name: template.dynamics.step[name].law for name in names}


def _require_use(learner: Learner, classified: Collection[bool]) -> None:
    """``classified`` says, of each mechanism with continuous causes, whether it is a classifier's work."""
    for title, model, work in (("regressor", learner.regressor, False), ("classifier", learner.classifier, True)):
        if model is not None and work not in classified:
            raise QueryError(
                f"{title} would go unused: no variable with {'at most' if work else 'over'} {FEW_LEVELS} values has a "
                "continuous cause, and discrete causes get a table. To regress on a count, give it a Box in `spaces`."
            )


def _spaces(layout: Layout, inherited: Mapping[str, Space], given: Mapping[str, Space]) -> dict[str, Space]:
    """A space for each state variable and action, and for whatever else was given one."""
    records, names = layout.records, list(layout.families)
    for name in given.keys() - set(names):
        raise ModelError(f"`spaces` names `{name}`, which is no logged variable. {nearest(name, names)}")
    spaces = {**inherited, **given}
    for name in dict.fromkeys([*layout.state, *layout.roles.actions, *given]):
        columns = [records.columns[item] for item in (name, f"next_{name}") if item in records.columns]
        low, high = min(column.min() for column in columns).item(), max(column.max() for column in columns).item()
        whole = all(column.dtype.kind == "i" for column in columns)
        if name not in spaces:
            margin = MARGIN * (high - low)
            spaces[name] = (
                Discrete(high - low + 1, start=low) if whole else Box(low - margin, high + margin, (), np.float64)
            )
        domain = Domain.of(spaces[name], f'spaces["{name}"]')
        if domain.accept(low) is None or domain.accept(high) is None or (domain.integer and not whole):
            raise ModelError(
                f"The logs hold {'whole numbers' if whole else 'fractions'} from {low:g} to {high:g} for `{name}`, "
                f"whose range is {domain}. Correct them, or give it a space that holds them in `spaces`."
            )
    return spaces


def _continuous(layout: Layout, spaces: Mapping[str, Space]) -> set[str]:
    """The variables whose values are points on a line, and not labels."""
    real: set[str] = set()
    for name, family in layout.families.items():
        column, space = layout.records.columns[name], spaces.get(name, spaces.get(name.removeprefix("next_")))
        if space is not None:
            continuous = not Domain.of(space, name).integer
        elif real.intersection(family.given):
            continuous = len(np.unique(column)) > FEW_LEVELS
        else:
            continuous = is_continuous(column)
        if continuous:
            real.add(name)
    return real


def _start(layout: Layout, template: CausalMDP | None, real: Collection[str]) -> list[Family]:
    """A model says what causes what at the start. A two-step graph does not, so there all share one hidden cause."""
    import networkx as nx

    graph = nx.DiGraph(layout.roles.graph.subgraph(layout.state))
    if template:
        for name, variable in template.dynamics.initial.items():
            graph.add_edges_from((parent, name) for parent in variable.parents if parent not in template.params)
    else:
        graph.add_edges_from([("the start", name) for name in layout.state])
    order = nx.lexicographical_topological_sort(graph, key=lambda name: (name in layout.state, name in real, name))
    return list(families(graph, [name for name in order if name in layout.state]))


def _observed(layout: Layout, template: CausalMDP | None) -> list[str]:
    """By default an agent sees the state, and the helpers that the logged actions read."""
    roles, graph = layout.roles, layout.roles.graph
    read = {*roles.state, *(parent for action in roles.actions for parent in graph.pred[action])}
    seen = [name for name in (*roles.state, *roles.before) if graph.nodes[name].get("observed", name in read)]
    return [name for name in (template.observe if template else seen) if name in layout.families]
