"""Models of different shapes: each as a declaration with a policy, and as array code for the peers.

The array code draws from uniforms by thresholds worked out beforehand, which is faster in both JAX and torch than
their own binomial and Poisson samplers. It is in 32 bits, where ours is in 64.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Discrete
from scipy import stats

import causal_rl as crl


@dataclass(frozen=True)
class Case:
    """``start(xp, u)`` gives a state and ``step(xp, state, u)`` the next with its reward. ``u`` has ``draws`` rows."""

    name: str
    model: crl.CausalMDP
    policy: object
    draws: int
    start: Callable
    step: Callable


def count_below(xp, u, thresholds):
    return sum(xp.integer(u > threshold) for threshold in thresholds)


def by_season(xp, season, n, quiet, busy):
    return [
        xp.where(season == 1, float(stats.binom.cdf(k, n, busy)), float(stats.binom.cdf(k, n, quiet))) for k in range(n)
    ]


def shop():
    def start(xp, u):
        season = xp.integer(u[0] < 0.5)
        return count_below(xp, u[1], by_season(xp, season, 6, 0.2, 0.6)), season

    def step(xp, state, u):
        stock, season = state
        order = xp.clip(3 + 3 * season - stock, 0, 5)
        shelf = xp.clip(stock + order, 0, 20)
        sold = xp.minimum(
            shelf, count_below(xp, u[0], by_season(xp, season, 4, 0.25, 0.7)) + 2 * xp.integer(u[1] < 0.3)
        )
        following = shelf - sold, xp.integer(u[2] < xp.where(season == 1, 0.9, 0.1))
        return following, 4.0 * sold - 2 * order - 0.1 * following[0]

    return Case("shop", crl.envs.shop(), crl.envs.restock, 3, start, step)


def queue():
    """Poisson arrivals at a rate that is a param, and a binomial whose number of trials varies."""
    model = crl.CausalMDP(
        state={"waiting": Discrete(51)},
        action={"servers": Discrete(5)},
        initial={"waiting": 0},
        step={
            "arrivals": crl.Poisson(lambda rate: rate),
            "served": crl.Binomial(lambda waiting, servers: min(waiting, servers), 0.7),
            "next_waiting": lambda waiting, served, arrivals: min(waiting - served + arrivals, 50),
            "reward": lambda waiting, servers: -0.2 * waiting - servers,
        },
        params={"rate": 2.0},
        discount=0.99,
    )
    arrivals = stats.poisson.cdf(np.arange(13), 2.0).tolist()  # The rest of the tail is below float32's resolution.
    served = stats.binom.cdf(np.arange(4)[:, None], np.arange(5), 0.7).astype(np.float32)

    def step(xp, state, u):
        (waiting,) = state
        servers = xp.clip(1 + waiting // 2, 0, 4)
        busy = xp.minimum(waiting, servers)
        done = count_below(xp, u[0], [xp.asarray(row)[busy] for row in served])
        return (xp.clip(waiting - done + count_below(xp, u[1], arrivals), 0, 50),), -0.2 * waiting - servers

    return Case(
        "queue", model, lambda waiting: min(1 + waiting // 2, 4), 2, lambda xp, u: (xp.integer(u[0] > 2),), step
    )


def machines(count=8):
    """A wide model: a ring of machines, each likelier to fail when its neighbour has."""
    names = [f"up{index}" for index in range(count)]
    entries = {"reward": crl.Mechanism(lambda *up: sum(up), names)}
    for index, name in enumerate(names):

        def chance(up, neighbour, repair, index=index):
            return 1.0 if repair == index else 0.05 + up * (0.6 + 0.3 * neighbour)

        entries[f"next_{name}"] = crl.Bernoulli(crl.Mechanism(chance, [name, names[index - 1], "repair"]))
    model = crl.CausalMDP(
        state=dict.fromkeys(names, Discrete(2)),
        action={"repair": Discrete(count)},
        initial=dict.fromkeys(names, 1),
        step=entries,
        discount=0.99,
    )

    def step(xp, up, u):
        repair = xp.integer(u[count] * count)
        chances = [xp.where(repair == i, 1.0, 0.05 + up[i] * (0.6 + 0.3 * up[i - 1])) for i in range(count)]
        return tuple(xp.integer(u[i] < chances[i]) for i in range(count)), sum(up)

    return Case(
        "8 machines",
        model,
        crl.Categorical([1 / count] * count),
        count + 1,
        lambda xp, u: (xp.integer(u[0] < 2),) * count,
        step,
    )


def maze(side=40):
    """Lookups and termination: a slippery grid with walls, under its optimal table. Most episodes end near step 100."""
    wall = np.random.default_rng(0).random((side, side)) < 0.1
    wall[0, :2] = wall[-1, -2:] = False
    model = crl.envs.gridworld(side, walls=np.argwhere(wall), slip=0.2)
    policy = crl.solve(model).policy
    moves, walls = np.asarray(policy, np.int32).ravel(), wall.ravel()

    def step(xp, state, u):
        row, col = state
        heading = (xp.asarray(moves)[row * side + col] + count_below(xp, u[0], [0.1, 0.9]) - 1) & 3
        ahead_row = xp.clip(row + xp.integer(heading == 2) - xp.integer(heading == 0), 0, side - 1)
        ahead_col = xp.clip(col + xp.integer(heading == 1) - xp.integer(heading == 3), 0, side - 1)
        over = row + col == 2 * side - 2
        blocked = over | xp.asarray(walls)[ahead_row * side + ahead_col]
        row, col = xp.where(blocked, row, ahead_row), xp.where(blocked, col, ahead_col)
        return (row, col), 1.0 * (~over & (row + col == 2 * side - 2))

    return Case("maze", model, policy, 1, lambda xp, u: (xp.integer(u[0] > 2),) * 2, step)


def car():
    """Under `swing` no episode ends before step 100, so both sides take the same number of steps."""

    def step(xp, state, u):
        position, velocity, running = state
        speed = xp.clip(velocity + xp.where(velocity >= 0, 0.001, -0.001) - 0.0025 * xp.cos(3 * position), -0.07, 0.07)
        position = xp.clip(position + speed, -1.2, 0.6)
        velocity = xp.where((position <= -1.2) & (speed < 0), 0.0, speed)
        return (position, velocity, running & ~((position >= 0.5) & (velocity >= 0))), -1.0 * running

    return Case(
        "MountainCar",
        crl.envs.mountain_car(),
        crl.envs.swing,
        1,
        lambda xp, u: (0.2 * u[0] - 0.6, 0 * u[0], u[0] < 2),
        step,
    )


def fast_mixing(states):
    """Four actions, each with four successors scattered over the whole space, and uneven rewards."""
    return crl.CausalMDP(
        state={"s": Discrete(states)},
        action={"a": Discrete(4)},
        initial={"s": 0},
        step={
            "branch": crl.Categorical([0.4, 0.3, 0.2, 0.1]),
            "pair": lambda s, a: (s * 40_503 + a * 7_654_321) % 10_000_019,
            "next_s": lambda pair, branch: (pair * (pair + 1_234_567 * branch + 89)) % states,
            "reward": lambda pair: pair * pair % 1009 / 1009,
        },
        discount=0.99,
    )


def slippery_grid(states):
    return crl.envs.gridworld(round(states**0.5), slip=0.2, goal_reward=0, step_reward=-1)
