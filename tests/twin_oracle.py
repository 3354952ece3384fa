"""Counterfactuals by brute force: each noise is a uniform, cut into cells, and both worlds read the same cell."""

import functools
from collections import defaultdict


class TwinOracle:
    """``own`` holds in both worlds, and ``forced`` in the counterfactual one alone."""

    def __init__(self, process, own=(), forced=()):
        self.process, self.own, self.both = process, tuple(own), (*own, *forced)
        self.paired = functools.cache(self._paired)

    def _laws(self, kind, forced):
        state = dict.fromkeys(self.process.state)
        for name, law in {"start": self.process.initial, "arrival": state, "step": self.process.step}[kind].items():
            override = next((item.law for item in forced if item.name == name), None)
            if law and (not override or name in override.parents):
                yield name, name, law
            if override:
                yield name, name + "'" * (name in override.parents), override

    def _cases(self, kind, forced, state, cells):
        """Every outcome, with the cells of noise that give it and their share of ``cells``."""
        cases = [(dict(zip(self.process.state, state, strict=False)), cells, 1.0)]
        for name, noise, law in self._laws(kind, forced):
            split = []
            for values, known, chance in cases:
                (low, high), edge = known.get(noise, (0.0, 1.0)), 0.0
                for value, p in law.outcomes(values):
                    left, right, edge = max(low, edge), min(high, edge + p), edge + p
                    if right - left > 1e-13:
                        share = chance * (right - left) / (high - low)
                        split.append((values | {name: value}, known | {noise: (left, right)}, share))
            cases = split
        return cases

    def _paired(self, kind, own, both, real, other):
        """A world whose state is None takes no part."""
        return [
            (first, second, p * q)
            for first, cells, p in ([({}, {}, 1.0)] if real is None else self._cases(kind, own, real, {}))
            for second, _, q in ([({}, {}, 1.0)] if other is None else self._cases(kind, both, other, cells))
        ]

    def _at(self, kind, step, real, other):
        own, both = (tuple(item for item in part if step in item.steps) for part in (self.own, self.both))
        return self.paired(kind, own, both, real, other)

    def _state(self, case, prefix=""):
        return tuple(case[prefix + name] for name in self.process.state) if case else None

    def sample(self, rng, most):
        """The rows of one factual episode, and then its last state."""
        rows, state = [], ()
        for step in range(most):
            row = {}
            for kind in ("arrival" if step else "start", "step"):
                cases = self._at(kind, step, state, None)
                row |= rng.choices([case[0] for case in cases], [case[2] for case in cases])[0]
                state = self._state(row, "next_" * (kind == "step"))
            rows.append(row)
            if row["terminated"]:
                break
        return rows, dict(zip(self.process.state, state, strict=True))

    def value(self, rows, last, horizon, discount):
        """With no horizon, it goes past the log only where that had terminated."""
        rows = [*rows[:-1], rows[-1] | {f"next_{name}": value for name, value in last.items()}]
        paths = {((), ()): (1.0, 0.0)}
        for step in range(max(len(rows), horizon or 25)):
            seen, weight = rows[step] if step < len(rows) else {}, discount**step * (step < (horizon or 99))
            for kind in ("arrival" if step else "start", "step"):
                following = defaultdict(lambda: [0.0, 0.0])
                for states, (mass, gain) in paths.items():
                    for real, other, p in self._at(kind, step, *states):
                        if any(abs(real[name] - value) > 1e-9 for name, value in seen.items() if name in real):
                            continue
                        key = [self._state(case, "next_" * (kind == "step")) for case in (real, other)]
                        if kind == "step":
                            if step < len(rows) - 1 and real["terminated"]:
                                continue
                            closing = step == len(rows) - 1
                            cut = closing and horizon is None and not real["terminated"]
                            key = None if closing else key[0], None if cut or other.get("terminated") else key[1]
                        following[tuple(key)][0] += p * mass
                        following[tuple(key)][1] += p * (gain + mass * weight * other.get("reward", 0))
                paths = following
        return sum(gain for _, gain in paths.values()) / sum(mass for mass, _ in paths.values())
