"""How often `discover_graph` finds the edges of known models, and how often `check_graph` rejects them.

Run it as ``python -m benchmarks.recovery [FIRST_SEED] [MODELS]``.
"""

import itertools
import sys

import numpy as np
import pandas as pd
from pgmpy.causal_discovery import ExpertKnowledge, HillClimbSearch

import causal_rl as crl
from causal_rl.offline.learning.checking import check_graph
from causal_rl.offline.learning.structure import discover_graph
from tests.random_models import Trial

STEPS = 10


def random_logs(model, episodes, seed):
    """Every variable of a step, under uniformly random actions."""
    policy = {name: crl.Categorical([1 / space.n] * space.n, space.start) for name, space in model.action.items()}
    logs = crl.rollout(model, policy, episodes=episodes, horizon=STEPS, seed=seed).to_frame()
    return logs.drop(columns=[name for name in model.dynamics.initial if name not in model.state])


def plain_pgmpy(model, logs):
    """Hill climbing on BIC, under the time order that `discover_graph` assumes."""
    following = [f"next_{name}" for name in model.state]
    named = {"episode", "step", *model.state, *model.action, *following, "terminated", "reward"}
    helpers = [name for name in logs if name not in named]
    tiers = [list(model.state), list(model.action), helpers, following, ["terminated"], ["reward"]]
    knowledge = ExpertKnowledge(list(itertools.permutations(model.state, 2)), temporal_order=tiers)
    search = HillClimbSearch("bic-d", expert_knowledge=knowledge, return_type="dag", show_progress=False)
    return search.fit(logs.drop(columns=["episode", "step"])).causal_graph_


def active_edges(model, logs):
    """The edges along which a change of the cause alone, between two logged settings, changes the effect's law."""
    for name, variable in model.dynamics.step.items():
        parents = [parent for parent in variable.parents if parent not in model.params]
        settings = logs[parents].drop_duplicates()
        laws = [str(variable.parameters(row | dict(model.params), 0)) for row in settings.to_dict("records")]
        for parent in parents:
            table = settings.assign(law=laws, everything=0).drop(columns=parent)
            if table.groupby([item for item in table if item != "law"])["law"].nunique().max() > 1:
                yield parent, name


def recovery(model, episodes, seed):
    logs = random_logs(model, episodes, seed)
    graphs = {"ours": discover_graph(logs, actions=list(model.action)), "pgmpy": plain_pgmpy(model, logs)}
    active, declared = set(active_edges(model, logs)), set(model.graph.edges)
    broken = model.graph
    broken.remove_edges_from([sorted(active)[np.random.default_rng(seed).integers(len(active))]] if active else [])
    checks = {"true rejected": check_graph(logs, model).rejected, "broken rejected": check_graph(logs, broken).rejected}
    for method, graph in graphs.items():
        edges = set(graph.edges)
        counts = {
            "active": len(active),
            "found": len(edges & active),
            "drawn": len(edges),
            "right": len(edges & declared),
        }
        yield {"episodes": episodes, "method": method, "models": 1} | counts | checks


if __name__ == "__main__":
    first, count = map(int, [*sys.argv[1:], *("1000", "100")[len(sys.argv) - 1 :]])
    seeds, sizes = range(first, first + count), (100, 1000)
    suites = {
        "shop": [(crl.envs.shop(), seed) for seed in seeds[: count // 10]],
        "random": [(Trial(seed).model, seed) for seed in seeds],
    }
    for title, cases in suites.items():
        rows = [row for model, seed in cases for size in sizes for row in recovery(model, size, seed)]
        totals = pd.DataFrame(rows).groupby(["episodes", "method"]).sum()
        shares = totals.assign(recall=totals["found"] / totals["active"], precision=totals["right"] / totals["drawn"])
        print(title, shares.round(3).to_string(), sep="\n", flush=True)
