"""Two threads against one, which must give the same bits."""

import causal_rl as crl
from benchmarks import models
from benchmarks.timing import best_of, report, require_agreement

for make in (models.shop, models.maze, models.car):
    case = make()

    def run(threads, case=case):
        return crl.value(case.model, case.policy, method="simulate", episodes=2**21, horizon=100, threads=threads)

    require_agreement(run(2).mean, run(1).mean, 0, case.name)
    two, one = best_of(lambda: run(2), lambda: run(1), repeats=9)
    report(f"Simulate {case.name}, two threads", "one thread", two, one, 1.8, "identical results")
