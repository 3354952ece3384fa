"""An oracle that shares no code with the library: its own description of a model, and every case written out."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Law:
    """``parameter`` is a function of the parents' values. ``extra`` is a Binomial's n, or the first of a range."""

    kind: str
    parents: tuple[str, ...]
    parameter: Callable
    extra: int = 0

    def outcomes(self, values):
        given, n = self.parameter(*(values[name] for name in self.parents)), self.extra
        match self.kind:
            case "point":
                pairs = [(given, 1.0)]
            case "bernoulli":
                pairs = [(0, 1 - given), (1, given)]
            case "categorical":
                pairs = list(enumerate(given, n))
            case "binomial":
                pairs = [(k, math.comb(n, k) * given**k * (1 - given) ** (n - k)) for k in range(n + 1)]
            case "poisson":
                pairs = [(k, math.exp(-given) * given**k / math.factorial(k)) for k in range(13)]
            case "randint":
                pairs = [(n + k, 1 / given) for k in range(given)]
        return [(value, chance) for value, chance in pairs if chance > 0]


@dataclass(frozen=True)
class Process:
    """``initial`` and ``step`` are in causal order, and ``step`` holds the policy's laws for the actions."""

    state: dict[str, range]
    action: dict[str, range]
    initial: dict[str, Law]
    step: dict[str, Law]
    observe: tuple[str, ...]


@dataclass(frozen=True)
class Forced:
    name: str
    law: Law
    steps: range


@dataclass(frozen=True)
class Seen:
    name: str
    allowed: tuple[float, ...]
    step: int


SETTLED = 8
"""From this step on, the interventions do not change and there is no evidence."""


class Oracle:
    def __init__(self, process, forced=(), seen=()):
        self.process, self.forced, self.seen = process, forced, seen
        self.states = list(itertools.product(*process.state.values()))
        self.known = {}

    def cases(self, laws, values, step):
        """Every joint value of ``laws``, with its probability. A law of None keeps the value that is there."""
        cases = [(values, 1.0)]
        for name, law in laws.items():
            forced = [item.law for item in self.forced if item.name == name and step in item.steps]
            for each in [law, *forced] if not forced or name in forced[0].parents else forced:
                if each:
                    cases = [(case | {name: x}, p * q) for case, p in cases for x, q in each.outcomes(case)]
        return cases

    def arrivals(self, state, step):
        if step == 0:
            return self.cases(self.process.initial, {}, 0)
        return self.cases(dict.fromkeys(self.process.state), dict(zip(self.process.state, state, strict=True)), step)

    def moves(self, state, step, actions=None):
        key = state, frozenset(item for item in self.forced if step in item.steps), actions
        if key not in self.known:
            chosen = zip(self.process.action, actions, strict=True) if actions else ()
            laws = self.process.step | {name: Law("point", (), lambda x=x: x) for name, x in chosen}
            self.known[key] = self.cases(laws, dict(zip(self.process.state, state, strict=True)), step)
        return self.known[key]

    def state_of(self, case, prefix=""):
        return tuple(case[prefix + name] for name in self.process.state)

    def agrees(self, case, step):
        return all(
            any(abs(case[item.name] - x) < 1e-9 for x in item.allowed)
            for item in self.seen
            if item.step == step and item.name in case
        )

    def histories(self, steps, discount, asked=(None, 0)):
        """Episodes that meet the evidence, as (state or None if it ended, asked value) -> [chance, chance × return]."""
        name, at = asked
        last = max([at, *(item.step for item in self.seen)])
        paths = {((), None): [1.0, 0.0]}
        for step in range(steps + 1):
            arrived = defaultdict(lambda: [0.0, 0.0])
            for (state, mark), (mass, gain) in paths.items():
                for case, p in [({}, 1.0)] if state is None else self.arrivals(state, step):
                    if self.agrees(case, step) and (state is not None or step > last):
                        key = self.state_of(case) if case else None, case.get(name, mark) if step == at else mark
                        arrived[key][0] += p * mass
                        arrived[key][1] += p * gain
            if step == steps:
                break
            paths = defaultdict(lambda: [0.0, 0.0])
            for (state, mark), (mass, gain) in arrived.items():
                for case, p in [({"reward": 0, "terminated": 1}, 1.0)] if state is None else self.moves(state, step):
                    if self.agrees(case, step):
                        ahead = None if case["terminated"] else self.state_of(case, "next_")
                        key = ahead, case.get(name, mark) if step == at else mark
                        paths[key][0] += p * mass
                        paths[key][1] += p * (gain + mass * discount**step * case["reward"])
        return arrived

    def chance(self, asked=(None, 0)):
        """The probability of the evidence, and of reaching the asked step."""
        return sum(mass for mass, _ in self.histories(SETTLED, 1.0, asked).values())

    def value(self, horizon, discount):
        paths = self.histories(horizon or SETTLED, discount)
        total = sum(gain for _, gain in paths.values())
        if horizon is None:
            ahead = self.settled_values(discount)
            total += discount**SETTLED * sum(mass * ahead.get(state, 0) for (state, _), (mass, _) in paths.items())
        return total / sum(mass for mass, _ in paths.values())

    def settled_values(self, discount):
        place = self.states.index
        arrive, move = np.zeros((2, len(self.states), len(self.states)))
        rewards = np.zeros(len(self.states))
        for state in self.states:
            for case, p in self.arrivals(state, SETTLED):
                arrive[place(state), place(self.state_of(case))] += p
            for case, p in self.moves(state, SETTLED):
                rewards[place(state)] += p * case["reward"]
                move[place(state), place(self.state_of(case, "next_"))] += p * (not case["terminated"])
        values = np.linalg.solve(np.eye(len(rewards)) - discount * move @ arrive, rewards)
        return dict(zip(self.states, values, strict=True))

    def law(self, name, at):
        chances = defaultdict(float)
        for (_, mark), (mass, _) in self.histories(SETTLED, 1.0, (name, at)).items():
            chances[round(mark, 9)] += mass
        return {value: chance / sum(chances.values()) for value, chance in chances.items()}

    def optimum(self, steps, discount):
        """By backward induction: the best value from the start, and Q at step 0 by (state, observations, actions)."""
        process, ahead = self.process, dict.fromkeys(self.states, 0.0)
        sensors = [name for name in process.observe if name not in process.state]
        tables = {}
        for step in reversed(range(steps)):
            if (when := min(step, SETTLED)) not in tables:
                tables[when] = table = defaultdict(lambda: [0.0, 0.0, defaultdict(float)])
                for state, actions in itertools.product(self.states, itertools.product(*process.action.values())):
                    for case, p in self.moves(state, step, actions):
                        row = table[state, tuple(case[name] for name in sensors), actions]
                        row[0] += p
                        row[1] += p * case["reward"]
                        row[2][self.state_of(case, "next_")] += p * (not case["terminated"])
            q, best = {}, defaultdict(lambda: -math.inf)
            for key, (chance, reward, onward) in tables[when].items():
                gain = reward + discount * sum(p * ahead[state] for state, p in onward.items())
                q[key], best[key[:2]] = gain / chance, max(best[key[:2]], gain)
            present = {state: sum(v for key, v in best.items() if key[0] == state) for state in self.states}
            ahead = {
                state: sum(p * present[self.state_of(case)] for case, p in self.arrivals(state, step))
                for state in self.states
            }
        return ahead[self.states[0]], q
