"""How often the 95% intervals of `estimate` hold the exact value: python -m benchmarks.estimation_coverage [CASE ...]

Each case gives the arguments of `estimate` and the exact answer. The discrete ones draw a new model for each seed.
"""

import contextlib
import sys

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

from causal_rl import Mechanism
from causal_rl.errors import NotIdentifiable
from causal_rl.offline.estimation.estimates import estimate

FIRST_SEED = 1000
REPEATS, REPEATS_IF_SLOW = 500, 100
SLOW = ("nonlinear", "dose", "skewed-dose", "continuous-states", "inverse-weighting")
ROWS = 2000
CONFOUNDED = "W -> X, Y; X -> Y"


def draw(rng, laws):
    """One value from each row of ``laws``."""
    return (rng.random((len(laws), 1)) > laws.cumsum(axis=1)).sum(axis=1)


def markov_graph(steps):
    return ";".join(f"s{t} -> a{t}; s{t}, a{t} -> s{t + 1}" for t in range(steps)) + f"; s{steps} -> Y"


def random_mdp(rng, steps, rows=ROWS):
    """Four states and two actions, with a random logging policy, target policy and final reward."""
    start, moves = rng.dirichlet(np.ones(4) * 3), rng.dirichlet(np.ones(4), (4, 2))
    logging, target, reward = rng.uniform(0.2, 0.8, 4), rng.integers(2, size=4), rng.normal(size=4)
    table, state, law = {}, rng.choice(4, rows, p=start), start
    for step in range(steps):
        action = (rng.random(rows) < logging[state]).astype(int)
        table |= {f"s{step}": state, f"a{step}": action}
        state, law = draw(rng, moves[state, action]), law @ moves[np.arange(4), target]
    table |= {f"s{steps}": state, "Y": reward[state] + rng.normal(size=rows)}
    do = {f"a{step}": Mechanism(lambda state: target[state], [f"s{step}"]) for step in range(steps)}
    return {"table": table, "graph": markov_graph(steps), "do": do}, law @ reward


def random_front_door(rng):
    acting, passing, earning = rng.uniform(0.2, 0.8, 2), rng.dirichlet(np.ones(3) * 3, 2), rng.random((3, 2))
    hidden = rng.integers(2, size=ROWS)
    action = (rng.random(ROWS) < acting[hidden]).astype(int)
    mediator = draw(rng, passing[action])
    table = {"X": action, "M": mediator, "Y": rng.random(ROWS) < earning[mediator, hidden]}
    return {"table": table, "graph": "U -> X, Y; X -> M -> Y", "do": {"X": 1}}, passing[1] @ earning.mean(axis=1)


def rare(rng, cost=1):
    """About 1,000 treated rows hold two events on average. A ``cost`` makes their sizes exponential."""
    x = rng.random(ROWS) < 0.5
    y = rng.random(ROWS) < np.where(x, 0.002, 0.02)
    table = {"X": x, "Y": y if cost == 1 else y * rng.exponential(cost, ROWS)}
    return {"table": table, "graph": "X -> Y", "do": {"X": 1}}, 0.002 * cost


def nonlinear(rng):
    """Both the treatment and the outcome depend on W², which a linear adjustment misses."""
    w = rng.normal(size=ROWS)
    x = rng.random(ROWS) < 0.15 + 0.7 * expit(2 * (w**2 - 1))
    y = x * (1 + w**2) + np.sin(3 * w) + (w > 0) + rng.normal(size=ROWS)
    return {"table": {"W": w, "X": x, "Y": y}, "graph": CONFOUNDED, "do": {"X": 1}}, 2.5


def dose(rng):
    w = rng.uniform(-1, 1, ROWS)
    x = 0.5 * w + rng.normal(size=ROWS)
    y = np.sin(2 * x) + x * w + 3 * w**2 + rng.normal(size=ROWS)
    return {"table": {"W": w, "X": x, "Y": y}, "graph": CONFOUNDED, "do": {"X": 0.5}}, np.sin(1) + 1


def skewed_dose(rng):
    x = rng.lognormal(0, 1.5, ROWS)
    table = {"X": x, "Y": np.log(x) + rng.normal(0, 0.3, ROWS)}
    return {"table": table, "graph": "X -> Y", "do": {"X": 0.2}}, np.log(0.2)


def continuous_states(rng):
    """Treating halves a negative state, whose mean at the start is -1 / √(2π), and then adds 1 to any state."""
    table, state = {}, rng.normal(size=ROWS)
    for step in range(2):
        action = rng.random(ROWS) < 0.2 + 0.6 * expit(2 * state)
        table |= {f"s{step}": state, f"a{step}": action}
        state = state + action * (1 if step else -state / 2) + rng.normal(0, 0.5, ROWS)
    do = {"a0": lambda s0: s0 < 0, "a1": 1}
    return {"table": table | {"Y": state}, "graph": markov_graph(2), "do": do}, 1 + 0.5 / np.sqrt(2 * np.pi)


def linear(rng, **settings):
    w = rng.normal(size=ROWS)
    x = rng.random(ROWS) < expit(w)
    table = {"W": w, "X": x, "Y": 2 * x + w + rng.normal(size=ROWS)}
    return {"table": table, "graph": CONFOUNDED, "do": {"X": 1}, "treatment_model": LogisticRegression()} | settings, 2


CASES = {
    "one-step": lambda rng: random_mdp(rng, 1),
    "two-steps": lambda rng: random_mdp(rng, 2),
    "two-steps-200-rows": lambda rng: random_mdp(rng, 2, rows=200),
    "five-steps": lambda rng: random_mdp(rng, 5),
    "front-door": random_front_door,
    "rare": rare,
    "rare-costs": lambda rng: rare(rng, cost=100),
    "nonlinear": nonlinear,
    "dose": dose,
    "skewed-dose": skewed_dose,
    "continuous-states": continuous_states,
    "g-formula": lambda rng: linear(rng, method="g_formula", outcome_model=LinearRegression()),
    "inverse-weighting": lambda rng: linear(rng, method="inverse_weighting"),
}


def coverage(case, seeds):
    """The share of answered repeats whose interval holds the truth, their median width, and how many were refused."""
    held, widths = [], []
    for seed in seeds:
        arguments, truth = CASES[case](np.random.default_rng(seed))
        with contextlib.suppress(NotIdentifiable):
            low, high = estimate(**arguments, outcome="Y", seed=seed).interval
            held.append(low <= truth <= high)
            widths.append(high - low)
    return np.mean(held), np.median(widths), len(seeds) - len(held)


if __name__ == "__main__":
    print("| Case | Repeats | Covered | Median width | Refused |\n|---|---|---|---|---|")
    for case in sys.argv[1:] or CASES:
        repeats = REPEATS_IF_SLOW if case in SLOW else REPEATS
        covered, width, refused = coverage(case, range(FIRST_SEED, FIRST_SEED + repeats))
        print(f"| {case} | {repeats} | {covered:.1%} | {width:.3f} | {refused} |", flush=True)
