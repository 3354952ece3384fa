"""A wrapper that draws an action on the frame, where it predicts an expert's action and does not cause it."""

import zlib
from collections.abc import Callable
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.utils import RecordConstructorArgs

from causal_rl.errors import ModelError
from causal_rl.scm.domains import as_count

STREAM = zlib.crc32(b"drawn action")


class DrawnAction(gymnasium.ObservationWrapper, RecordConstructorArgs):
    """An image environment with a strip below the frame, in which the place of a lit block shows an action.

    It is the previous action, and a random one at the start of an episode. The wrapper has its own generator, seeded
    by ``reset``, so the inner environment draws what it would have drawn.

    Parameters
    ----------
    env
        Has `Discrete` actions, and a bounded `Box` of [height, width] or [height, width, channels] as observations.
    expert
        If given, the strip shows what it does on the present inner frame instead. Set ``.expert`` to None after
        recording. The action is then always random, as it is once the expert has gone.
    flip
        The probability that a random action is shown in place of the expert's.
    height
        The strip's rows of pixels. By default, a seventh of the frame's.

    Attributes
    ----------
    drawn
        Boolean, [height, width] of the new frame: true in the strip.

    Raises
    ------
    ModelError
        If the spaces are of another kind, or the frame has fewer columns than there are actions.

    References
    ----------
    De Haan, Jayaraman and Levine (2019), "Causal confusion in imitation learning", draw the previous action on Atari.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        expert: Callable[[np.ndarray], Any] | None = None,
        flip: float = 0.0,
        height: int | None = None,
    ) -> None:
        RecordConstructorArgs.__init__(self, expert=expert, flip=flip, height=height, _disable_deepcopy=True)
        super().__init__(env)
        space, actions = env.observation_space, env.action_space
        if not (isinstance(space, Box) and len(space.shape) in (2, 3) and space.is_bounded()):
            raise ModelError(
                f"DrawnAction draws on a bounded Box of [height, width, channels], not {space}. "
                "Wrap the environment to give frames, or use PreviousActions or LeakedAction on vectors."
            )
        if not isinstance(actions, Discrete):
            raise ModelError(f"DrawnAction draws a Discrete action, not one from {actions}. Number the actions.")
        self._rows, width = space.shape[:2]
        self._first, count = int(actions.start), int(actions.n)
        if width < count:
            raise ModelError(f"A frame {width} pixels wide has no room for {count} actions. Make it wider.")
        if not 0 <= flip <= 1:
            raise ModelError(f"flip was {flip!r}. It is a probability, from 0 to 1.")
        height = max(self._rows // 7, 1) if height is None else as_count(height, "height", 1)
        dark, lit = (np.repeat(bound[-1:], height, axis=0) for bound in (space.low, space.high))
        blocks = (np.arange(width) * count // width).reshape(width, *[1] * (len(space.shape) - 2))
        self._strips = [np.where(blocks == block, lit, dark) for block in range(count)]
        low, high = np.concatenate((space.low, dark)), np.concatenate((space.high, lit))
        self.observation_space = Box(low, high, dtype=low.dtype.type)
        self.drawn = np.zeros(low.shape[:2], bool)
        self.drawn[self._rows :] = True
        self.expert, self.flip = expert, flip
        self._leaks, self._previous, self._rng = expert is not None, 0, np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[STREAM]))
        self._previous = self._random_block()
        return self.observation(observation), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        self._previous = self._block(action)
        return super().step(action)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        if self.expert is not None and self._rng.random() >= self.flip:
            block = self._block(self.expert(observation))
        else:
            block = self._random_block() if self._leaks or self.expert is not None else self._previous
        return np.concatenate((observation, self._strips[block]))

    def restore(self, frame: np.ndarray) -> np.ndarray:
        """A view of a frame, or of a batch of them, without the strip, for an expert that was written for those."""
        if self._strips[0].ndim == 2 and frame.shape[-2:] == self.drawn.shape:
            return frame[..., : self._rows, :]
        return frame[..., : self._rows, :, :]

    def _block(self, action: Any) -> int:
        """The place in the strip that shows ``action``."""
        if not 0 <= (block := int(action) - self._first) < len(self._strips):
            raise ModelError(f"The action {action} is outside {self.action_space}. Number the actions as it does.")
        return block

    def _random_block(self) -> int:
        return int(self._rng.integers(len(self._strips)))
