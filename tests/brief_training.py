"""Cuts the training of clones short, for tests of what happens around it."""

from contextlib import contextmanager
from dataclasses import replace

import pytest

from causal_rl.imitation import de_haan, finalists, fits

SCHEDULES = [
    (fits, "FITTING"),
    (fits, "CAREFUL"),
    (fits, "SELECTING"),
    (finalists, "PERCEPTRONS"),
    (finalists, "MODULES"),
]


@contextmanager
def brief_training(share):
    with pytest.MonkeyPatch.context() as patch:
        for module, name in SCHEDULES:
            schedule = getattr(module, name)
            patch.setattr(module, name, replace(schedule, steps=int(share * schedule.steps)))
        patch.setattr(de_haan, "STEPS", int(share * de_haan.STEPS))
        yield
