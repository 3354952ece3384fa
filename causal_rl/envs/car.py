"""Moore's car in a valley, whose engine is too weak to climb straight out."""

import math

from gymnasium.spaces import Box, Discrete

from causal_rl.scm.distributions import Uniform
from causal_rl.scm.model import CausalMDP

LEFT_WALL, RIGHT_WALL, GOAL, TOP_SPEED = -1.2, 0.6, 0.5, 0.07


def _speed(position: float, velocity: float, push: int, force: float, gravity: float) -> float:
    acceleration = (push - 1) * force + math.cos(3 * position) * -gravity
    return min(max(velocity + acceleration, -TOP_SPEED), TOP_SPEED)


def mountain_car(discount: float = 0.99) -> CausalMDP:
    """Gymnasium's ``MountainCar-v0``, step for step. ``push`` is 0 for left, 1 for none and 2 for right."""
    return CausalMDP(
        state={"position": Box(LEFT_WALL, RIGHT_WALL, ()), "velocity": Box(-TOP_SPEED, TOP_SPEED, ())},
        action={"push": Discrete(3)},
        initial={"position": Uniform(-0.6, -0.4), "velocity": 0.0},
        step={
            "speed": _speed,
            "next_position": lambda position, speed: min(max(position + speed, LEFT_WALL), RIGHT_WALL),
            "next_velocity": lambda next_position, speed: 0.0 if next_position == LEFT_WALL and speed < 0 else speed,
            "terminated": lambda next_position, next_velocity: next_position >= GOAL and next_velocity >= 0,
            "reward": -1.0,
        },
        params={"force": 0.001, "gravity": 0.0025},
        discount=discount,
        time_limit=200,
    )


def swing(velocity: float) -> int:
    """A policy for the car that gets out: push the way it is already going."""
    return 2 if velocity >= 0 else 0
