"""Seeded random finite models and questions, each described both to the oracle and to the library."""

import random

import scipy.stats
from gymnasium.spaces import Discrete

import causal_rl as crl
from tests.brute_force import Forced, Law, Oracle, Process, Seen

FOREVER = range(10**9)


def _lookup(rng, parents, entries):
    """An arbitrary function of integers."""
    weights = [rng.randint(1, 6) for _ in parents]
    return lambda *values: entries[sum(w * x for w, x in zip(weights, values, strict=True)) % len(entries)]


def _probabilities(rng, size):
    weights = [rng.choice([0, 1, 2, 5]) for _ in range(size)]
    weights[rng.randrange(size)] += 1
    return tuple(weight / sum(weights) for weight in weights)


def random_law(rng, readable, values=None, kinds=(), also=()):
    """A law on ``values``, or on any integers."""
    parents = (*also, *rng.sample(readable, rng.randint(min(1, len(readable)), min(3, len(readable)))))
    fitting = ["point", "point", "categorical", "categorical", "randint"]
    if values is None or values[0] == 0:
        fitting += ["bernoulli", "binomial"]
    kind, values = rng.choice(kinds or fitting), values or range(-1, 2)
    if kind == "randint":
        return Law(kind, (), lambda: len(values), values[0])
    entries = {
        "point": lambda: rng.choice(values),
        "categorical": lambda: _probabilities(rng, len(values)),
        "poisson": lambda: rng.choice([0.0, 0.1, 0.25]),
    }.get(kind, lambda: rng.choice([0.0, 0.2, 0.35, 0.5, 0.9, 1.0]))
    extra = len(values) - 1 if kind == "binomial" else values[0]
    return Law(kind, parents, _lookup(rng, parents, tuple(entries() for _ in range(7))), extra)


def random_process(rng):
    def domains(names):
        return {name: range(low := rng.choice([0, 0, -1, 3]), low + rng.randint(2, 3)) for name in names}

    state, action = domains(["x", "y"][: rng.choice([1, 2, 2])]), domains(["a", "b"][: rng.choice([1, 1, 2])])
    initial = {"cause": random_law(rng, [])}
    for name, values in state.items():
        initial[name] = random_law(rng, list(initial), values)
    step = {"sensor": random_law(rng, list(state))}
    for name, values in action.items():
        step[name] = random_law(rng, [*state, *step], values)
    step["shock"] = random_law(rng, [*state, *step], kinds=["poisson"] * (rng.random() < 0.2))
    for name, values in state.items():
        step[f"next_{name}"] = random_law(rng, [*state, *step], values)
    ends = tuple(rng.choice([0.05, 0.1, 0.4]) for _ in range(5))
    parents = tuple(rng.sample([*state, *step], 2))
    step["terminated"] = rng.choice(
        [
            Law("point", (), lambda: 0),
            Law("bernoulli", parents, _lookup(rng, parents, ends)),
            Law("point", parents, _lookup(rng, parents, (0, 0, 0, 1, 0))),
        ]
    )
    parents = (rng.choice(list(action)), *rng.sample([name for name in [*state, *step] if name not in action], 3))
    step["reward"] = Law("point", parents, _lookup(rng, parents, tuple(rng.randint(-20, 30) / 10 for _ in range(11))))
    observe = rng.choice([tuple(state), (*state, "sensor"), ("x", "sensor"), ("sensor",)])
    return Process(state, action, initial, step, observe)


def declared(law):
    parameter = crl.Mechanism(law.parameter, law.parents) if law.parents else law.parameter()
    return {
        "point": lambda: parameter,
        "bernoulli": lambda: crl.Bernoulli(parameter),
        "categorical": lambda: crl.Categorical(parameter, law.extra),
        "binomial": lambda: crl.Binomial(law.extra, parameter),
        "poisson": lambda: crl.Poisson(parameter),
        "randint": lambda: scipy.stats.randint(law.extra, law.extra + parameter),
    }[law.kind]()


class Trial:
    """A random model and policy, and a source of random questions about them."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.process = process = random_process(rng)
        entries = [(name, declared(law)) for name, law in process.step.items()]
        rng.shuffle(entries)
        self.policy = {name: entry for name, entry in entries if name in process.action}
        self.model = crl.CausalMDP(
            state={name: Discrete(len(values), start=values[0]) for name, values in process.state.items()},
            action={name: Discrete(len(values), start=values[0]) for name, values in process.action.items()},
            initial={name: declared(law) for name, law in reversed(process.initial.items())},
            step={name: entry for name, entry in entries if name not in process.action},
            observe=process.observe,
        )
        self.names = [*process.initial, *process.step]

    def objective(self):
        horizon = self.rng.choice([None, 4, 5, 7])
        return {"horizon": horizon, "discount": self.rng.choice([0.0, 0.3, 0.6] + [1.0, 1.0, 0.9] * bool(horizon))}

    def interventions(self):
        rng, process, forced, dos = self.rng, self.process, [], []
        for name in rng.sample(self.names, rng.choice([0, 1, 1, 2, 3])):
            at = rng.choice([0, 0, 1, 2, 3, range(2), range(1, 4), range(0, 5, 2), crl.ALWAYS])
            at = 0 if name == "cause" else at
            values = (process.state | process.action | {"terminated": range(2)}).get(name.removeprefix("next_"))
            readable = self.names[1 : max(1, self.names.index(name))]
            natural = [name] * (name != "reward")
            law = rng.choice(
                [
                    random_law(rng, [], values, ["point"]),
                    random_law(rng, readable, values),
                    random_law(rng, readable, values, also=natural),
                ]
            )
            steps = FOREVER if at is crl.ALWAYS else range(at, at + 1) if isinstance(at, int) else at
            forced.append(Forced(name, law, steps))
            dos.append(crl.Do({name: declared(law)}, at))
        return forced, dos

    def moment(self):
        name = self.rng.choice(self.names)
        return name, 0 if name == "cause" else self.rng.randrange(4)

    def evidence(self, forced):
        """Up to three values or predicates, which together are not rare."""
        rng, seen, givens = self.rng, [], []
        for name, at in dict.fromkeys(self.moment() for _ in range(rng.choice([0, 1, 1, 2, 3]))):
            oracle = Oracle(self.process, forced, seen)
            if not oracle.chance((name, at)):
                continue
            law = oracle.law(name, at)
            allowed = tuple(rng.choices(list(law), list(law.values()), k=rng.choice([1, 1, 2])))
            if Oracle(self.process, forced, [*seen, Seen(name, allowed, at)]).chance() > 0.05:
                seen.append(Seen(name, allowed, at))
                givens.append(crl.Given({name: _either(*allowed) if allowed[1:] else allowed[0]}, at))
        return seen, givens


def _either(one, other):
    return lambda value: (value == one) | (value == other)
