import pickle
import tracemalloc

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from causal_rl import Demonstrations, read_demonstrations
from causal_rl.errors import CausalRLError, FileError, QueryError
from causal_rl.imitation import regions
from causal_rl.imitation.recording import record

FRAMES = np.random.default_rng(0).integers(256, size=(3, 16, 21, 3), dtype=np.uint8)
ACTIONS = [0, 1, 0]


def blank(*shape, **options):
    return Demonstrations(np.zeros((3, *shape), np.uint8), ACTIONS, **options)


@pytest.mark.parametrize("given", [FRAMES, list(FRAMES), FRAMES.tolist(), FRAMES.astype(np.float32)])
def test_frames_are_copied_as_read_only_bytes(given):
    data = Demonstrations(given, ACTIONS, [4, 4, 7])
    assert data.observations.dtype == np.uint8 and np.array_equal(data.observations, FRAMES)
    assert not np.shares_memory(data.observations, FRAMES)
    assert not data.observations.flags.writeable and not data.regions.flags.writeable
    assert not data.named and data.groups == {name: (name,) for name in data.features}
    assert repr(data) == "Demonstrations(3 rows, 2 episodes, 56 regions of 16x21x3 frames, discrete actions)"
    assert np.array_equal(pickle.loads(pickle.dumps(data)).regions, data.regions)


def test_booleans_are_zeros_and_ones_and_grey_frames_get_a_channel():
    assert np.array_equal(Demonstrations(FRAMES > 99, ACTIONS).observations, (FRAMES > 99).astype(np.uint8))
    for grey in (FRAMES[..., 0], FRAMES[..., 0] > 99):
        assert np.array_equal(Demonstrations(grey, ACTIONS).observations, grey[..., None])


def test_vectors_have_no_regions():
    assert Demonstrations([([1, 2], [3, 4])] * 3, ACTIONS).regions is None
    with pytest.raises(QueryError, match="only images have regions"):
        Demonstrations(np.eye(3), ACTIONS, regions=(1, 1))


def test_frames_take_little_more_memory_than_their_bytes():
    frames = np.zeros((500, 64, 64, 3), np.int16)
    Demonstrations(FRAMES, ACTIONS)
    tracemalloc.start()
    Demonstrations(frames, np.zeros(500, int))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * frames.size


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (FRAMES / 255, r"row 0.*255 \* frames"),
        (FRAMES - 128.0, "normalisation"),
        (FRAMES.astype(int) + 200, "0..255"),
        ([FRAMES[0], FRAMES[1] * np.nan, FRAMES[2]], "row 1.*nan"),
        ([FRAMES[0], FRAMES[1], FRAMES[2, 1:]], "row 2.*same shape"),
        (FRAMES.astype(str), "bytes"),
        (np.moveaxis(FRAMES, -1, 1), "channels first"),
        (np.zeros((3, 7, 10, 10), bool), "channels first"),
        (FRAMES[..., 0].astype(float), "flatten"),
        (FRAMES[:, None], "stacked"),
        (FRAMES[:, :0], "cropped"),
        (FRAMES[:0], "no observations"),
        (FRAMES[:2], "rows"),
        ({"camera": FRAMES, "speed": [1, 2, 3]}, "`camera`.*frames alone"),
        (np.broadcast_to(np.uint8(0), (10**6, 84, 84, 4)), "limit is 2 GiB.*76,087"),
    ],
)
def test_bad_frames_are_refused(frames, message):
    with pytest.raises(QueryError, match=message):
        Demonstrations(frames, ACTIONS)


@pytest.mark.parametrize(("side", "cells"), [(1, 1), (12, 12), (13, 8), (54, 9), (84, 7), (121, 11), (160, 8)])
def test_the_default_grid(side, cells):
    data = blank(side, 2, 3)
    assert len(data.features) == 2 * cells and data.features[-1] == f"r{cells - 1}c1"
    assert np.ptp(np.bincount(data.regions[:, 0, 0] // 2)) == (side % cells > 0)
    assert (data.regions == data.regions[..., :1]).all()


def test_a_chosen_grid_and_groups_of_its_cells():
    data = blank(2, 4, 1, regions=(2, 2), groups={"top": ["r0c0", "r0c1"]})
    assert data.regions[..., 0].tolist() == [[0, 0, 1, 1], [2, 2, 3, 3]]
    assert data.groups == {"top": ("r0c0", "r0c1"), "r1c0": ("r1c0",), "r1c1": ("r1c1",)}


def test_named_areas_are_cut_out_of_the_grid():
    data = blank(2, 2, 2, regions={"dial[0]": np.array([[True, True], [False, False]]), "dial[1]": np.s_[1, :, 1]})
    assert data.features == tuple(data.groups) == ("r1c0", "r1c1", "dial[0]", "dial[1]")
    assert data.regions.tolist() == [[[2, 2], [2, 2]], [[0, 3], [1, 3]]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regions": 4}, "rows and columns"),
        ({"regions": np.s_[:4, :]}, "named areas"),
        ({"regions": (0, 2)}, "1 to 16 rows"),
        ({"regions": (2, 22)}, "1 to 21 columns"),
        ({"regions": {"top": np.s_[:4], "red": np.s_[:, :, 0]}}, "`top` and `red` overlap"),
        ({"regions": {"far": np.s_[20:30]}}, "`far` has nothing"),
        ({"regions": {"ghost": np.s_[:, :, 4]}}, "`ghost` does not fit"),
        ({"regions": {"small": np.ones((4, 4), bool)}}, "`small` does not fit"),
        ({"regions": {"ones": np.ones((16, 21), int)}}, "boolean"),
        ({"regions": {"r0c0": np.s_[5]}}, "grid cell's name"),
        ({"features": ["a"]}, "regions="),
    ],
)
def test_bad_regions_are_refused(options, message):
    with pytest.raises(QueryError, match=message):
        Demonstrations(FRAMES, ACTIONS, **options)


def test_images_are_not_a_table_and_must_match_the_space():
    data = blank(8, 9)
    with pytest.raises(QueryError, match="images"):
        data.to_frame()
    data.check_places(Box(0, 255, (8, 9), np.uint8))
    for space in (Box(0, 255, (9, 8, 1), np.uint8), Box(0, 1, (72,))):
        with pytest.raises(QueryError, match="frames have the shape"):
            data.check_places(space)


class Counter(gymnasium.Env):
    """Fills one buffer with the step's number."""

    action_space = Discrete(2)

    def __init__(self, shape, dtype=np.uint8, stride=1):
        self.observation_space, self.stride = Box(0, 255, shape, dtype), stride

    def reset(self, *, seed=None, options=None):
        self.frame = np.zeros(self.observation_space.shape, self.observation_space.dtype)
        return self.frame, {}

    def step(self, action):
        self.frame += self.stride
        return self.frame, 0.0, self.frame.max() == 3, False, {}


@pytest.mark.parametrize("shape", [(6, 6), (6, 6, 3)])
def test_recording_images(shape):
    data = record(Counter(shape), lambda frame: frame.max() % 2, transitions=5, regions=(1, 2))
    assert data.observations[:, 0, 0, 0].tolist() == [0, 1, 2, 0, 1] and data.features == ("r0c0", "r0c1")
    assert (data.actions.tolist(), data.episode.tolist()) == ([0, 1, 0, 0, 1], [0, 0, 0, 1, 1])


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((3, 16, 16), {}, "channels first"),
        ((6, 6), {"regions": (7, 7)}, "does not fit"),
        ((6,), {"regions": (1, 1)}, "only images"),
        ((84, 84, 4), {"transitions": 10**6}, "limit"),
    ],
)
def test_recording_refuses_before_it_runs(shape, options, message):
    with pytest.raises(CausalRLError, match=message):
        record(Counter(shape), pytest.fail, **{"transitions": 5} | options)


def test_recording_stops_at_a_bad_frame_or_at_the_limit(monkeypatch):
    with pytest.raises(QueryError, match=r"row 1.*0\.5"):
        record(Counter((6, 6, 1), np.float32, 0.5), lambda frame: 0, episodes=10**9)
    monkeypatch.setattr(regions, "MOST_BYTES", 360)
    with pytest.raises(QueryError, match="11 frames"):
        record(Counter((6, 6)), lambda frame: 0, episodes=10**9)


def test_reading_images_from_npz(tmp_path, monkeypatch):
    path = tmp_path / "demos.npz"
    np.savez_compressed(path, obs=FRAMES[[0, 1, 0, 2, 0]], acts=ACTIONS, indices=[2])
    data = read_demonstrations(path, regions=(1, 2))
    assert np.array_equal(data.observations, FRAMES) and data.features == ("r0c0", "r0c1")
    monkeypatch.setattr(regions, "MOST_BYTES", 100)
    with pytest.raises(FileError, match=r"^In .*demos\.npz: 3 frames"):
        read_demonstrations(path)


def test_a_table_has_no_regions(tmp_path):
    (tmp_path / "demos.csv").write_text("x,action\n1,0\n")
    with pytest.raises(FileError, match="Leave out regions="):
        read_demonstrations(tmp_path / "demos.csv", regions=(1, 1))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("key", [None, "image"])
def test_reading_images_from_minari(tmp_path, monkeypatch, key):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    minari = pytest.importorskip("minari")
    seen, space = np.full((3, 32, 32, 3), 128, np.uint8), Box(0, 255, (32, 32, 3), np.uint8)
    if key:
        seen, space = {key: seen, "direction": np.arange(3)}, Dict({key: space, "direction": Discrete(4)})
    ends = {"rewards": [0, 0], "terminations": [False, True], "truncations": [False, False]}
    episode = minari.data_collector.EpisodeBuffer(observations=seen, actions=np.array([1, 0]), **ends)
    minari.create_dataset_from_buffers("toy/seen-v0", [episode] * 2, observation_space=space, action_space=Discrete(2))
    data = read_demonstrations("toy/seen-v0", features=key, regions=(2, 1))
    assert data.observations.shape == (4, 32, 32, 3) and (data.observations == 128).all()
    assert data.features == ("r0c0", "r1c0")
