import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from minigrid import wrappers
from minigrid.core.world_object import Ball, Box, Door, Key, Lava
from minigrid.envs import EmptyEnv

import causal_rl as crl

LEFT, RIGHT, FORWARD, PICKUP, DROP, TOGGLE, DONE = range(7)
TASKS = [
    "Empty-5x5",
    "Empty-Random-6x6",
    "FourRooms",
    "DoorKey-5x5",
    "DoorKey-6x6",
    "DistShift1",
    "DistShift2",
    "LavaGapS5",
    "LavaCrossingS9N2",
    "SimpleCrossingS9N1",
    "MultiRoom-N2-S4",
]


class Furnished(EmptyEnv):
    def __init__(self, things):
        super().__init__(size=5, max_steps=400)
        self.things = things

    def _gen_grid(self, width, height):
        super()._gen_grid(width, height)
        for place, make in self.things.items():
            self.grid.set(*place, make())


def cluttered():
    return Furnished(
        {
            (2, 1): lambda: Key("red"),
            (1, 2): lambda: Key("blue"),
            (2, 2): lambda: Ball("red"),
            (3, 1): lambda: Door("red", is_locked=True),
            (1, 3): lambda: Door("red"),
            (3, 3): lambda: None,
        }
    )


def replay(real, seed, model, policy, steps):
    """Step the model beside MiniGrid, comparing all that is on the grid. Returns the rewards and the states seen."""
    env, core, rewards, seen = crl.to_gymnasium(model), real.unwrapped, [], []
    env.reset(), real.reset(seed=seed)
    for _ in range(steps):
        action = policy(env.state)
        _, reward, *flags, _ = env.step(action)
        _, real_reward, *real_flags, _ = real.step(action)
        assert flags == real_flags
        assert reward == (real_reward if "step_count" in model.state else real_reward > 0)
        state = env.state
        assert (state["x"], state["y"], state["direction"]) == (*core.agent_pos, core.agent_dir)
        for number, item in enumerate(model.layout.objects, 1):
            place = state[f"{item.name}_x"], state[f"{item.name}_y"]
            thing = core.carrying if state["carrying"] == number else core.grid.get(*place)
            assert (thing.type, thing.color) == (item.kind, item.color)
        assert bool(state.get("carrying")) == bool(core.carrying)
        assert all(state[door.name] == core.grid.get(door.x, door.y).encode()[2] for door in model.layout.doors)
        rewards.append(reward), seen.append(state)
        if any(flags):
            env.reset(), real.reset(seed=seed)
    return rewards, seen


def randomly(seed):
    rng = np.random.default_rng(seed)
    return lambda state: int(rng.choice(7, p=[0.15, 0.15, 0.3, 0.13, 0.1, 0.14, 0.03]))


@pytest.mark.parametrize("task", TASKS)
def test_random_and_optimal_actions_do_what_they_do_in_minigrid(task):
    real = gymnasium.make(f"MiniGrid-{task}-v0")
    for seed in range(3):
        replay(real, seed, crl.from_gymnasium(real, seed=seed, timed_reward=seed == 1), randomly(seed), 250)
    model = crl.from_gymnasium(real, seed=3, discount=0.9)
    solution = crl.solve(model)
    assert model.time_limit == real.unwrapped.max_steps and np.isfinite(solution.v).all()
    rewards, _ = replay(real, 3, model, lambda state: solution.policy.tables["action"][*state.values()], 60)
    assert solution.value.mean == pytest.approx(0.9 ** rewards.index(1))


def test_several_doors_and_objects():
    model = crl.from_gymnasium(cluttered())
    assert model.objects == ("red_key", "blue_key", "ball")
    _, seen = replay(cluttered(), 0, model, randomly(0), 3000)
    assert [{state[name] for state in seen} for name in ("carrying", "red_door_1", "red_door_2")] == [
        {0, 1, 2, 3},
        {0, 1, 2},
        {0, 1},
    ]


def test_the_kernel_agrees_with_python():
    model, policy = crl.from_gymnasium("MiniGrid-DoorKey-5x5-v0", timed_reward=True), crl.Categorical([1 / 7] * 7)
    frames = [crl.rollout(model, policy, episodes=40, engine=engine).to_frame() for engine in ("compiled", "python")]
    assert frames[0].equals(frames[1]) and frames[0].reward.any()


def test_the_timed_optimum_is_minigrids_best_return():
    model = crl.from_gymnasium("MiniGrid-Empty-5x5-v0", timed_reward=True)
    assert crl.solve(model).value.mean == pytest.approx(1 - 0.9 * 5 / 100)


def test_a_grid_that_is_not_square_is_not_transposed():
    model = crl.from_gymnasium("MiniGrid-DistShift1-v0", discount=0.9)
    last = crl.rollout(model, crl.solve(model), episodes=1).to_frame().iloc[-1]
    assert (last.next_x, last.next_y, last.reward) == (7, 1, 1)
    burnt = crl.rollout(model, FORWARD, episodes=1).to_frame().iloc[-1]
    assert (burnt.next_x, burnt.next_y, burnt.reward, burnt.terminated) == (3, 1, 0, 1)


def test_the_callers_environment_is_left_alone():
    env = wrappers.ImgObsWrapper(
        wrappers.FullyObsWrapper(gymnasium.make("MiniGrid-DoorKey-8x8-v0", max_episode_steps=9))
    )
    env.reset(seed=5), env.step(LEFT)
    core = env.unwrapped
    before = core.hash(), core.step_count, core.np_random.bit_generator.state
    assert crl.from_gymnasium(env, seed=1).time_limit == 9
    assert (core.hash(), core.step_count, core.np_random.bit_generator.state) == before


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "MiniGrid-Dynamic-Obstacles-5x5-v0", "DynamicObstaclesEnv has its own `step`"),
        (lambda: "MiniGrid-Unlock-v0", "UnlockEnv has its own `step`"),
        (lambda: "BabyAI-GoToRedBall-v0", "has its own `step`"),
        (lambda: "MiniGrid-DoorKy-5x5-v0", "DoorKey"),
        (lambda: Furnished({(2, 2): lambda: Box("red", Key("red"))}), "has a Box"),
        (lambda: Furnished({(2, 2): type("Ice", (Lava,), {})}), "has an? Ice"),
        (lambda: wrappers.StochasticActionWrapper(EmptyEnv()), "StochasticActionWrapper"),
        (lambda: wrappers.NoDeath(EmptyEnv(), ("lava",)), "NoDeath"),
        (lambda: wrappers.ReseedWrapper(EmptyEnv()), "ReseedWrapper"),
    ],
)
def test_rules_that_cannot_be_read_are_refused(make, message):
    with pytest.raises(crl.ModelError, match=message):
        crl.from_gymnasium(make())


def test_minigrids_options_are_refused_elsewhere():
    with pytest.raises(crl.ModelError, match="timed_reward"):
        crl.from_gymnasium("FrozenLake-v1", timed_reward=True)
    with pytest.raises(crl.ModelError, match="seed"):
        crl.from_gymnasium("MiniGrid-Empty-5x5-v0", seed=-1)


def test_pictures_are_minigrids_own():
    real = gymnasium.make("MiniGrid-DoorKey-5x5-v0", render_mode="rgb_array", highlight=False)
    model = crl.from_gymnasium(real, seed=2, discount=0.9)
    frame = crl.rollout(model, crl.solve(model), episodes=1).to_frame()
    changed = pickle.loads(pickle.dumps(model.do(crl.Do({"reward": 2}, 1)).with_params()))
    env, vector = (
        crl.to_gymnasium(changed, render_mode="rgb_array"),
        crl.to_vector_env(model, 2, render_mode="rgb_array"),
    )
    real.reset(seed=2), env.reset(), vector.reset()
    assert np.array_equal(model.render(), real.render())
    for _, row in frame.iterrows():
        for picture in (env.render(), vector.render()[1], model.render(row), model.render(row.to_dict())):
            assert np.array_equal(picture, real.render())
        real.step(int(row.action)), env.step(row.action), vector.step([DONE, row.action])
    assert model.render(door=0, tile_size=8).shape == (40, 40, 3)
    for state, message in (({"dor": 0}, "Did you mean `door`"), ({"x": 5}, "range 0..4")):
        with pytest.raises(crl.ModelError, match=message):
            model.render(state)


def test_other_models_have_no_picture(shop):
    with pytest.raises(crl.ModelError, match="render_mode"):
        crl.to_gymnasium(shop, render_mode="rgb_array")


def test_minigrid_loads_on_first_use():
    code = (
        "import causal_rl as crl, sys; crl.from_gymnasium('FrozenLake-v1');"
        "assert not {'minigrid', 'pygame'} & set(sys.modules); crl.from_gymnasium('MiniGrid-Empty-5x5-v0')"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b""
