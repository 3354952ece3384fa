"""MuJoCo tasks with written experts: a Jacobian-transpose controller, and linear-quadratic regulators."""

from functools import cache, partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from causal_rl.envs.confounders import LeakedAction, NoiseFeatures, Sensor, SensorInput
from causal_rl.studies.families.assembly import Named, assemble
from causal_rl.studies.families.extras import require_extra
from causal_rl.studies.tasks import Task

ARM_ANGLES = ("cos_shoulder", "cos_elbow", "sin_shoulder", "sin_elbow")
ARM_MOTION = ("shoulder_spin", "elbow_spin", "offset_x", "offset_y")
UPPER_ARM, FOREARM = 0.1, 0.11
PENDULUM = ("position", "angle", "velocity", "spin")
DOUBLE_POSE = ("position", "sin_lower", "sin_upper")
DOUBLE_MOTION = ("velocity", "lower_spin", "upper_spin")
TIME_LIMIT = 200


class Gusts(gymnasium.ActionWrapper, RecordConstructorArgs):
    """Normal noise on the action, so that the demonstrations show how the expert recovers."""

    def __init__(self, env: gymnasium.Env, sd: float) -> None:
        RecordConstructorArgs.__init__(self, sd=sd)
        super().__init__(env)
        self.sd = sd

    def action(self, action: Any) -> np.ndarray:
        return action + self.np_random.normal(0, self.sd, np.shape(action))


def reacher(seed: int) -> Task:
    """A step counter and a running mean of the actions. The expert reads the offset from the target, not the target.

    The angles, the target and the offset determine one another, so they are twins.
    """
    require_extra("mujoco")
    arm = Named(gymnasium.make("Reacher-v5"), (*ARM_ANGLES, "target_x", "target_y", *ARM_MOTION))
    env = Sensor(arm, ("step", "mean_shoulder_torque", "mean_elbow_torque"), _counter_and_mean)
    twins = (*ARM_ANGLES, "target_x", "target_y", "offset_x", "offset_y")
    return assemble(env, _jacobian_transpose, ARM_ANGLES + ARM_MOTION, seed, twins=twins)


def inverted_pendulum(seed: int) -> Task:
    """A leak of the expert's force, which is random once the expert has gone, and three features of noise."""
    name = "InvertedPendulum-v5"
    cart = Named(_gusty(name, 0.3), PENDULUM)
    policy = partial(_regulate, _lqr_gain(name), 3.0)
    env, demonstrated_in = (NoiseFeatures(LeakedAction(cart, leaking), 3) for leaking in (None, policy))
    return assemble(env, policy, PENDULUM, seed, demonstrated_in=demonstrated_in, noise=env.feature_names[-3:])


def double_pendulum(seed: int) -> Task:
    """The motor's current and temperature, both effects of past actions. The expert ignores the cosines."""
    name = "InvertedDoublePendulum-v5"
    cart = Named(_gusty(name, 0.05), (*DOUBLE_POSE, "cos_lower", "cos_upper", *DOUBLE_MOTION, "limit_force"))
    env = Sensor(cart, ("current", "temperature"), _motor)
    policy = partial(_regulate, _lqr_gain(name), 1.0)
    return assemble(env, policy, DOUBLE_POSE + DOUBLE_MOTION, seed, noise=["limit_force"])


def _gusty(name: str, sd: float) -> gymnasium.Env:
    require_extra("mujoco")
    return Gusts(gymnasium.make(name, max_episode_steps=TIME_LIMIT), sd)


def _counter_and_mean(step: SensorInput) -> list[float]:
    mean = step.reading[1:]
    return [step.elapsed, *(mean + (step.action - mean) / max(step.elapsed, 1))]


def _motor(step: SensorInput) -> list[float]:
    force, (current, temperature) = step.action[0], step.reading
    return [0.3 * current + np.tanh(3 * force) + step.rng.normal(0, 0.02), 0.95 * temperature + force**2]


def _jacobian_transpose(features: np.ndarray) -> np.ndarray:
    """τ = −k Jᵀe − d θ′, for the fingertip's offset e from the target."""
    cos_shoulder, cos_elbow, sin_shoulder, sin_elbow = features[:4]
    shoulder = complex(cos_shoulder, sin_shoulder)
    forearm = FOREARM * shoulder * complex(cos_elbow, sin_elbow)
    jacobian_transpose = np.array([[-lever.imag, lever.real] for lever in (UPPER_ARM * shoulder + forearm, forearm)])
    return np.clip(-12 * jacobian_transpose @ features[6:] - 0.03 * features[4:6], -1, 1).astype(np.float32)


def _regulate(gain: np.ndarray, limit: float, state: np.ndarray) -> np.ndarray:
    return np.clip(-gain @ state, -limit, limit).astype(np.float32)


@cache
def _lqr_gain(name: str) -> np.ndarray:
    """K of the control u = −Kx that minimises Σ |x|² + 10 u², with the simulator linearised by central differences."""
    from scipy.linalg import solve_discrete_are

    simulator: Any = gymnasium.make(name).unwrapped
    joints = simulator.model.nq

    def successor(point: np.ndarray) -> np.ndarray:
        simulator.set_state(point[:joints], point[joints:-1])
        simulator.do_simulation(point[-1:], simulator.frame_skip)
        return simulator.state_vector()

    nudge = 1e-4
    slopes = [(successor(step) - successor(-step)) / (2 * nudge) for step in nudge * np.eye(2 * joints + 1)]
    a, b = np.hsplit(np.transpose(slopes), [2 * joints])
    effort = np.array([[10.0]])
    cost_to_go = solve_discrete_are(a, b, np.eye(2 * joints), effort)
    return np.linalg.solve(effort + b.T @ cost_to_go @ b, b.T @ cost_to_go @ a)
