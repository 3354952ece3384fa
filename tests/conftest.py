import os
from pathlib import Path

import pytest
from gymnasium.spaces import Discrete

import causal_rl as crl

# A real window loads Mesa's LLVM, after which importing a CUDA build's triton crashes.
os.environ["SDL_VIDEODRIVER"] = "dummy"


@pytest.fixture(scope="session")
def shop():
    return crl.envs.shop()


@pytest.fixture(scope="session")
def data():
    """Other people's data, which is kept beside the repository and not in it."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data in ../shared/data is absent")
    return folder


@pytest.fixture
def counter():
    """Makes a counter that climbs to 9 and earns its height. Keywords replace arguments, or else entries of `step`."""

    def make(**changes):
        arguments = {"state": {"x": Discrete(10)}, "action": {"a": Discrete(3)}, "initial": {"x": 0}, "discount": 0.5}
        for name in changes.keys() & {*arguments, "params", "observe", "horizon", "time_limit"}:
            arguments[name] = changes.pop(name)
        step = {"next_x": lambda x, a: min(x + a, 9), "reward": lambda x: x} | changes
        return crl.CausalMDP(step={name: entry for name, entry in step.items() if entry is not None}, **arguments)

    return make
