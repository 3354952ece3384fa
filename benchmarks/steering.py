"""Options and causal error against `solve`, and a mixture against its options one at a time."""

import causal_rl as crl
from benchmarks import models
from benchmarks.timing import best_of, report, require_agreement, seconds


def beside_solve(name, model, goal):
    """The model's tables are built already, on both sides."""
    q = crl.solve(model).q + 0.1
    solving, steering, measuring = best_of(
        lambda: crl.solve(model), lambda: crl.target(model, goal), lambda: crl.causal_error(model, q)
    )
    report(f"`target`, {name}, 10^5 states", "`solve`", steering, solving, 0.5)
    report(f"`causal_error`, {name}, 10^5 states", "`solve`", measuring, solving, 0.5)


def mixture(name, model, do):
    states = crl.realize(model, do).to_frame()
    goals, steps = states[list(model.state)].to_dict("records"), []
    apart = seconds(lambda: steps.extend(crl.target(model, goal).expected_steps for goal in goals))
    require_agreement((states.expected_steps - steps).abs().max(), 0, 1e-6 * max(steps), name)
    together = best_of(lambda: crl.realize(model, do), repeats=2)[0]
    report(f"`realize`, {len(goals):,} targets, {name}", "a `target` for each", together, apart, 5)


def evenly(count):
    return crl.Categorical([1 / count] * count)


if __name__ == "__main__":
    beside_solve("slippery grid", models.slippery_grid(10**5), {"row": 200, "col": 150})
    beside_solve("fast mixing", models.fast_mixing(10**5), {"s": 777})
    for side in (40, 100):
        mixture(f"{side} × {side} slippery grid", models.slippery_grid(side**2), {"row": evenly(25), "col": evenly(40)})
