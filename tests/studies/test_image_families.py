"""Each image family's expert is good, reads only its declared causes, and comes out the same from the same seed."""

import pickle
import sys
from functools import cache, partial

import numpy as np
import pytest

from causal_rl.errors import CausalRLError
from causal_rl.studies.families import IMAGE_FAMILIES, extra_of, images, is_available
from tests.studies.episodes import played

GOOD_RETURNS = {
    ("minigrid-action", 0): 0.7,
    ("minigrid-leak", 0): 0.7,
    ("minatar-action", 0): 8,
    ("minatar-leak", 1): 2.5,
}
every_game = pytest.mark.parametrize(("name", "seed"), GOOD_RETURNS)


@cache
def task_of(name, seed):
    if not is_available(name):
        pytest.skip("needs minatar")
    return IMAGE_FAMILIES[name](seed)


episode = partial(played, most_steps=300)


def area(task, names):
    return np.isin(task.demonstrations.regions, [task.features.index(name) for name in names])


@every_game
def test_every_region_has_one_role_and_the_confounders_are_the_strip(name, seed):
    task = task_of(name, seed)
    assert sorted(task.causes + task.confounders + task.noise) == sorted(task.demonstrations.groups)
    assert (area(task, task.confounders) == task.env.drawn[..., None]).all()
    assert len(task.demonstrations) == 4000 and task.demonstrations.episode.max() >= 25
    task.demonstrations.check_actions(task.env.action_space)
    task.demonstrations.check_places(task.env.observation_space)


@every_game
def test_the_expert_plays_well(name, seed):
    task = task_of(name, seed)
    assert np.mean([episode(task.env, task.expert, start)[1] for start in range(6)]) > GOOD_RETURNS[name, seed]


@every_game
def test_the_expert_reads_only_its_causes_and_takes_patched_frames(name, seed):
    task, rng = task_of(name, seed), np.random.default_rng(0)
    frames, causes = task.demonstrations.observations, area(task, task.causes)
    for row, donor in rng.integers(len(frames), size=(300, 2)):
        assert task.expert(np.where(causes, frames[row], frames[donor])) == task.demonstrations.actions[row]
        swapped = (rng.random(len(task.features)) < 0.5)[task.demonstrations.regions]
        assert task.expert(np.where(swapped, frames[row], frames[donor])) in task.env.action_space
    for value in (0, 1, 255):
        assert task.expert(np.full_like(frames[0], value)) in task.env.action_space


@every_game
def test_the_strip_shows_the_action_and_a_leak_ends_with_the_demonstrations(name, seed):
    task = task_of(name, seed)
    data = task.demonstrations

    def shown(frames):
        return frames[:, -1, :, 0].argmax(axis=1) * 3 // frames.shape[2]

    if name.endswith("leak"):
        assert np.array_equal(shown(data.observations), data.actions)
        deployed = np.concatenate([episode(task.env, task.expert, start)[0] for start in range(5)])
        assert np.mean(shown(deployed) == list(map(task.expert, deployed))) < 0.6
    else:
        assert (shown(data.observations)[1:] == data.actions[:-1])[np.diff(data.episode) == 0].all()


@every_game
def test_a_reset_seed_fixes_an_episode_whatever_came_before(name, seed):
    task = task_of(name, seed)
    copy = pickle.loads(pickle.dumps(task.env))
    for start in range(30):
        seen = []
        for action, env in enumerate((task.env, copy)):
            env.reset(seed=action)
            env.step(action)
            seen.append([env.reset(seed=start)[0], *(env.step(2)[0] for _ in range(3))])
        assert np.array_equal(*seen)


def test_the_room_looks_as_minigrid_renders_it():
    room = images.GoalRoom()
    frames, _ = episode(room, images.walk_to_goal, 0)
    assert np.array_equal(frames[-1], room.get_frame(highlight=False, tile_size=images.TILE))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "minatar", None)
    assert (extra_of("minatar-leak"), extra_of("minigrid-leak")) == ("minatar", None)
    with pytest.raises(CausalRLError, match=r'pip install "\.\[minatar\]"'):
        IMAGE_FAMILIES["minatar-leak"](0)
