"""Experts whose causes are known, because we wrote them. Each maps a plain observation to an action."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from causal_rl.envs.car import GOAL, RIGHT_WALL, TOP_SPEED, mountain_car, swing
from causal_rl.interventions.options import target


def drive_car(observation: np.ndarray) -> int:
    """The quickest way out of the valley, solved on a grid. It needs position to know when to turn back early."""
    return int(_car_table()(float(observation[0]), float(observation[1])))


@cache
def _car_table() -> Callable[[float, float], int]:
    return target(mountain_car(), {"position": (GOAL, RIGHT_WALL), "velocity": (0, TOP_SPEED)}).policy


def swing_car(observation: np.ndarray) -> int:
    """Push the way the car is going. It needs velocity alone."""
    return swing(observation[1])


def balance_pole(observation: np.ndarray) -> int:
    """Push under the pole's fall, with a slight lean that brings the cart back to the middle."""
    position, velocity, angle, spin = observation
    return int(0.15 * position + 0.3 * velocity + 4 * angle + spin > 0)


def raise_pendulum(observation: np.ndarray) -> np.ndarray:
    """Under θ″ = 15 sin θ + 3u, pump the energy ½θ′² + 15 (cos θ − 1) to zero, then hold the top by PD control."""
    cos, sin, spin = observation
    energy = spin**2 / 2 + 15 * (cos - 1)
    torque = -10 * math.atan2(sin, cos) - 2 * spin if cos > 0.85 else -energy * math.copysign(1, spin)
    return np.array([min(max(torque, -2), 2)], np.float32)


def regulate(observation: np.ndarray) -> int:
    """Heat from below 18 degrees until above 22. In between it does as it did: its previous action is a true cause."""
    degrees, heating = observation
    return int(degrees < (22 if heating else 18))
