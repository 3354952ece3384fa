"""When the values that a function reads are fixed, and that no cache outlives a change in those that are not."""

import dataclasses
import enum
import functools
import random
import sys
import types

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from scipy import stats

import causal_rl as crl
from causal_rl.scm.capture import capture
from causal_rl.scm.fingerprint import Fingerprint

LEVEL = 1


def paying(reward, **options):
    return crl.CausalMDP(
        state={"x": Discrete(2)},
        action={"action": Discrete(9)},
        initial={"x": 1},
        step={"next_x": lambda x: x, "reward": reward},
        horizon=1,
        **options,
    )


def answer(model, policy=0, **options):
    """The value, on which every engine must agree."""
    ways = [{"method": "simulate", "engine": engine, "episodes": 2} for engine in ("python", "numpy", "compiled")]
    (mean,) = {crl.value(model, policy, **options, **way).mean for way in [*ways, {"method": "exact"}]}
    return mean


def level():
    return LEVEL


@dataclasses.dataclass
class Config:
    level: int = 1

    def read(self, x):
        return self.level * x


def copied_cases(monkeypatch):
    """Functions that give 1, each with a change after which it gives 2."""
    cell, array, nested, config = 1, np.array([0, 1]), {"levels": [0, 1]}, Config()

    def set_cell():
        nonlocal cell
        cell = 2

    def tagged(x):
        return tagged.level * x

    tagged.level = 1
    return {
        "global": (lambda x: LEVEL * x, lambda: monkeypatch.setitem(globals(), "LEVEL", 2)),
        "helper": (lambda x: level() * x, lambda: monkeypatch.setitem(globals(), "LEVEL", 2)),
        "closure": (lambda x: cell * x, set_cell),
        "array": (lambda x: array[x], lambda: array.fill(2)),
        "nested": (lambda x: nested["levels"][x], lambda: nested["levels"].insert(1, 2)),
        "instance": (lambda x: config.level * x, lambda: setattr(config, "level", 2)),
        "method": (config.read, lambda: setattr(config, "level", 2)),
        "partial": (functools.partial(lambda table, x: table[x], array), lambda: array.fill(2)),
        "function attribute": (tagged, lambda: setattr(tagged, "level", 2)),
    }


@pytest.mark.parametrize(
    "case", ["global", "helper", "closure", "array", "nested", "instance", "method", "partial", "function attribute"]
)
def test_a_model_keeps_what_it_read_and_a_policy_or_a_do_reads_again(case, monkeypatch):
    function, change = copied_cases(monkeypatch)[case]
    model, by_action = paying(function), paying(lambda action: action)
    assert (answer(model), answer(by_action, function), answer(by_action, do={"action": function})) == (1, 1, 1)
    change()
    assert (answer(model), answer(by_action, function), answer(by_action, do={"action": function})) == (1, 2, 2)
    assert answer(paying(function)) == 2


def live_cases(monkeypatch):
    class Settings:
        level, table = 1, np.array([0, 1])

        def read(self, x):
            return LEVEL * x

    module = types.ModuleType("users_settings")
    module.level = 1
    monkeypatch.setitem(sys.modules, module.__name__, module)
    settings = Settings()

    def level_of(source):
        return source.level

    def importing(x):
        import users_settings

        return users_settings.level * x

    return {
        "class": (lambda x: Settings.level * x, lambda: setattr(Settings, "level", 2)),
        "class array": (lambda x: settings.table[x], lambda: Settings.table.fill(2)),
        "method's global": (lambda x: settings.read(x), lambda: monkeypatch.setitem(globals(), "LEVEL", 2)),
        "module": (lambda x: module.level * x, lambda: setattr(module, "level", 2)),
        "passed module": (lambda x: level_of(module) * x, lambda: setattr(module, "level", 2)),
        "imported module": (importing, lambda: setattr(module, "level", 2)),
    }


@pytest.mark.parametrize(
    "case", ["class", "class array", "method's global", "module", "passed module", "imported module"]
)
def test_classes_and_modules_stay_live_on_every_engine(case, monkeypatch):
    function, change = live_cases(monkeypatch)[case]
    model, by_action = paying(function), paying(lambda action: action)
    assert (answer(model), answer(by_action, function), answer(by_action, do={"action": function})) == (1, 1, 1)
    change()
    assert (answer(model), answer(by_action, function), answer(by_action, do={"action": function})) == (2, 2, 2)


def test_a_torch_policy_trained_between_calls_is_read_again():
    torch = pytest.importorskip("torch")
    network, model = torch.nn.Linear(1, 9), paying(lambda action: action)
    for best in (3, 7):
        with torch.no_grad():
            network.bias[best] = 100.0 * best
        assert answer(model, network) == best


def test_an_object_keeps_its_identity_as_a_key():
    class Token:
        pass

    token = Token()
    prices = {token: 4}
    assert capture(lambda: prices[token])() == 4


def test_fingerprints_part_exactly_when_behaviour_can():
    colour = enum.Enum("Colour", ["RED", "BLUE"])
    values = [1, 1.0, True, 0.0, -0.0, (1,), [1], np.ones(2), np.ones(2, int), np.ones((2, 1)), Config(), Config(2)]
    values += list(colour)
    first, second = ([Fingerprint(lambda value=value: value) for value in values] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(values)


class Explorer:
    def __init__(self):
        self.rng, self.best = np.random.default_rng(0), 3

    def __call__(self, x):
        return self.explore()

    def explore(self):
        return self.rng.integers(2)

    def greedy(self, x):
        return self.best


def importing_random(x):
    import random

    return random.randrange(2)


RNG, EXPLORER, SPACE, COIN = np.random.default_rng(0), Explorer(), Discrete(2), stats.bernoulli(0.5)
NOISY = {
    "random": lambda x: random.randrange(2),
    "numpy": lambda x: np.random.randint(2),
    "generator": lambda x: RNG.integers(2),
    "default": lambda x, rng=RNG: rng.integers(2),
    "partial": functools.partial(lambda rng, x: rng.integers(2), RNG),
    "scipy": lambda x: COIN.rvs(),
    "space": lambda x: SPACE.sample(),
    "object": EXPLORER,
    "method": lambda x: EXPLORER.explore(),
    "import": importing_random,
}


@pytest.mark.parametrize("function", NOISY.values(), ids=NOISY)
def test_a_function_with_noise_of_its_own_is_refused(function):
    with pytest.raises(crl.ModelError, match="`reward` draws random numbers of its own"):
        paying(function)
    with pytest.raises(crl.ModelError, match="draws random numbers of its own"):
        crl.value(paying(0), function)


def test_a_generator_is_refused_as_a_param():
    with pytest.raises(crl.ModelError, match="random Generator cannot be part of a model"):
        paying(lambda rng: rng.random(), params={"rng": RNG})


def test_a_generator_that_is_never_reached_does_no_harm():
    assert answer(paying(lambda action: action + SPACE.n), EXPLORER.greedy) == 5
