"""The rules of the traffic task (Lyle et al., Appendix C.2): one lane, a queue of cars and a level crossing."""

from typing import Literal

from gymnasium.spaces import Discrete

from causal_rl.errors import require_choice
from causal_rl.scm.distributions import Bernoulli
from causal_rl.scm.model import CausalMDP

Start = Literal["training", "validation"]
WAIT, FORWARD = range(2)
CARS = 2
LINE = CARS + 1
"""The last cell before the crossing. The cars and the agent start in the cells before it."""
CROSSING = LINE + 1
GOAL = CROSSING + 6
"""As far as a MiniGrid agent sees, so that either the light or the goal is always in view."""


def traffic(start: Start = "training", *, switch: float = 0.1, hesitation: float = 0.3) -> CausalMDP:
    """Reaching the goal pays 1. Entering the crossing on red, or hitting a car, pays −1. Each ends the episode.

    The agent is ``gap`` cells behind the queue, or ahead of it if ``leading``, as it is from the validation start. The
    light changes with probability ``switch`` at each step. The queue brakes on red, and otherwise with probability
    ``hesitation``. So behind the queue, whoever stops for its brake lights stops on red. Cars turn off at the crossing.
    """
    require_choice(start, "start", Start)
    leading = int(start == "validation")
    return CausalMDP(
        state={
            "position": Discrete(GOAL + 1),
            "red": Discrete(2),
            "leading": Discrete(2),
            "gap": Discrete(CROSSING + 1),
            "braking": Discrete(2),
        },
        action={"forward": Discrete(2)},
        initial={
            "position": CARS * leading,
            "red": 0,
            "leading": leading,
            "gap": 0,
            "braking": Bernoulli(lambda red, hesitation: 1.0 if red else hesitation),
        },
        step={
            "moves": lambda position, forward: forward and position < GOAL,
            "ran_light": lambda moves, position, red: moves and position == LINE and red,
            "car_ahead": lambda position, leading, gap: gap == 0 and not leading and position < CROSSING,
            "crashed": lambda moves, car_ahead, braking: moves and car_ahead and braking,
            "next_position": lambda position, moves, crashed: position + (moves and not crashed),
            "next_red": Bernoulli(lambda red, switch: 1 - switch if red else switch),
            "next_leading": lambda leading: leading,
            "gained": lambda moves, braking: moves - (not braking),
            "next_gap": lambda gap, leading, gained: min(max(gap + (gained if leading else -gained), 0), CROSSING),
            "next_braking": Bernoulli(lambda next_red, hesitation: 1.0 if next_red else hesitation),
            "reward": lambda moves, ran_light, crashed, next_position: (
                -1 if ran_light or crashed else moves and next_position == GOAL
            ),
            "terminated": lambda ran_light, crashed, next_position: ran_light or crashed or next_position == GOAL,
        },
        params={"switch": switch, "hesitation": hesitation},
        discount=0.9,
        time_limit=100,
    )


def is_encounter(position: int, red: int, leading: int, gap: int, **_: int) -> bool:
    """At the line, on red, with no car on the crossing: where the light alone says to stop."""
    return bool(position == LINE and red and (leading or gap))
