"""The tabular strategies by name: the variants of target-then-execute, and then the baselines."""

from dataclasses import fields, replace
from typing import Any

from causal_rl.errors import QueryError, suggestion
from causal_rl.exploration.tabular.bayesian import Bayesian
from causal_rl.exploration.tabular.learners import Strategy
from causal_rl.exploration.tabular.planned import Planning
from causal_rl.exploration.tabular.replayed import Delayed, ModelFree

_GREEDY = ModelFree(members=1, bonus="none", switch="at_once", prior_sd=0.0)

STRATEGIES: dict[str, Strategy] = {
    "targeting": Planning(),
    "model_free": ModelFree(),
    "algorithm_1": ModelFree(shared=False, bonus="dispersion", optimism=0.0),
    "bayesian": Bayesian(),
    "epsilon_greedy": replace(_GREEDY, epsilon=0.1, prior_sd=1 / 15),
    "optimistic": replace(_GREEDY, epsilon=0.1, initial=1.0),
    "posterior_sampling": replace(_GREEDY, members=5, prior_sd=1.0),
    "count": replace(_GREEDY, bonus="count", switch="never"),
    "count_planning": Planning(uncertainty="least_tried"),
    "delayed_q": Delayed(),
}


def strategy_named(name: str, **settings: Any) -> Strategy:
    if not isinstance(name, str) or name not in STRATEGIES:
        raise QueryError(f"There is no tabular strategy `{name}`. {suggestion(name, STRATEGIES)}")
    known = [field.name for field in fields(STRATEGIES[name])]
    for unknown in sorted(settings.keys() - known):
        raise QueryError(f"The tabular strategy `{name}` has no setting `{unknown}`. {suggestion(unknown, known)}")
    return replace(STRATEGIES[name], **settings)
