import gymnasium
import numpy as np
import pytest

import causal_rl as crl
from causal_rl import envs


@pytest.mark.parametrize("seed", range(4))
def test_mountain_car_matches_gymnasium_step_for_step(seed):
    theirs, ours, rng = (
        gymnasium.make("MountainCar-v0"),
        crl.to_gymnasium(envs.mountain_car()),
        np.random.default_rng(seed),
    )
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    observation, _ = theirs.reset(seed=seed)
    ours.reset(options={"do": dict(zip(("position", "velocity"), theirs.unwrapped.state, strict=True))})
    ended = False
    while not ended:  # Even seeds swing out of the valley, by way of the left wall. Odd ones run out of time.
        push = int(rng.integers(3)) if seed % 2 else envs.swing(observation[1])
        (observation, *expected, _), (found, *outcome, _) = theirs.step(push), ours.step(push)
        assert np.array_equal(found, observation) and outcome == expected
        assert tuple(ours.state.values()) == tuple(theirs.unwrapped.state)
        ended = any(expected[1:])
    assert expected[1] != seed % 2


def test_the_compiled_car_earns_what_gymnasiums_does():
    model, env, totals = envs.mountain_car(discount=1), gymnasium.make("MountainCar-v0").unwrapped, []
    for position in crl.rollout(model, envs.swing, episodes=20, horizon=1)["position"]:
        env.state, steps = (position, 0.0), 1
        while not env.step(envs.swing(env.state[1]))[2]:
            steps += 1
        totals.append(-steps)
    assert crl.value(model, envs.swing, episodes=20, engine="compiled").mean == pytest.approx(np.mean(totals))


@pytest.mark.parametrize(
    ("model", "moves"),
    [
        (envs.gridworld(), 8),
        (envs.gridworld(2, 7), 7),
        (envs.gridworld(3, goals=[(0, 2)], walls=[(0, 1), (1, 1)]), 6),
        (envs.one_goal(), 26),
        (envs.two_goals(), 13),
    ],
)
def test_the_best_route_through_a_grid_is_the_shortest(model, moves):
    best = crl.solve(model)
    assert best.value.mean == pytest.approx(0.99 ** (moves - 1))
    assert crl.rollout(model, best).lengths.tolist() == [moves] and model.time_limit


def test_a_slip_veers_to_either_side():
    law = crl.distribution(envs.gridworld(start=(2, 2), slip=0.2), 0, "col", at=1)
    assert (law.values.tolist(), law.probabilities) == ([1, 2, 3], pytest.approx([0.1, 0.8, 0.1]))


def test_a_start_on_a_goal_earns_nothing():
    assert crl.value(envs.gridworld(step_reward=-1), 0, do={"row": 4, "col": 4}).mean == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rows": 0}, "rows"),
        ({"start": (5, 0)}, "start"),
        ({"walls": [(4, 4)]}, "wall"),
        ({"slip": 2}, "slip"),
        ({"goals": (1, 1)}, r"goal.*\(row, col\)"),
    ],
)
def test_a_bad_grid(settings, message):
    with pytest.raises(crl.ModelError, match=message):
        envs.gridworld(**settings)
