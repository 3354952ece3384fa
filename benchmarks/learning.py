"""CPU time to fit the shop's mechanisms and to find its graph, beside plain pgmpy on the same table."""

import sys
import time

from pgmpy.models import DiscreteBayesianNetwork

import causal_rl as crl
from benchmarks.recovery import STEPS, plain_pgmpy, random_logs
from benchmarks.timing import report
from causal_rl.offline.learning.fitting import fit
from causal_rl.offline.learning.structure import discover_graph


def cpu_seconds(work, repeats):
    times = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def compare(shop, rows, repeats):
    logs = random_logs(shop, rows // STEPS, 1000)
    graph = shop.graph
    edges, variables = list(graph.edges), logs[list(graph)]
    pairs = {
        ("Fit", "pgmpy's fit"): (lambda: fit(logs, shop), lambda: DiscreteBayesianNetwork(edges).fit(variables)),
        ("Discover", "pgmpy's HillClimbSearch"): (
            lambda: discover_graph(logs, actions="order"),
            lambda: plain_pgmpy(shop, logs),
        ),
    }
    for (work, peer), sides in pairs.items():
        yield f"{work} the shop from {rows:,} rows", peer, *(cpu_seconds(side, repeats) for side in sides)


if __name__ == "__main__":
    list(compare(crl.envs.shop(), 1000, 1))
    for rows in map(int, sys.argv[1:] or (10**4, 10**5, 10**6)):
        for result in compare(crl.envs.shop(), rows, 3 if rows < 10**6 else 1):
            report(*result, 2)
