"""Random choices that are the same in plain Python and in compiled code."""

from typing import NamedTuple

import numpy as np

from causal_rl.engine import noise


def uniform_at(position: int) -> float:
    return noise.uniform(noise.tick(int(position)))


class Chance(NamedTuple):
    position: np.ndarray

    @staticmethod
    def seeded(seed: int) -> "Chance":
        return Chance(np.array([noise.stream(f"learner {seed}") >> 2]))

    def uniform(self) -> float:
        self.position[0] += 1
        return uniform_at(self.position[0])

    def below(self, size: int) -> int:
        return int(self.uniform() * size)

    def best(self, values: np.ndarray) -> int:
        """The place of the largest value, with ties broken at random."""
        best, ties = 0, 1
        for place in range(1, len(values)):
            if values[place] > values[best]:
                best, ties = place, 1
            elif values[place] == values[best]:
                ties += 1
                best = place if self.below(ties) == 0 else best
        return best
