import numpy as np
import pytest

from causal_rl import storage
from causal_rl.errors import FileError

FORMAT = storage.Format("thing", 1)


def stored(folder):
    with FORMAT.reading(folder) as (about, arrays):
        return about["size"], arrays["values"].tolist()


def test_a_save_replaces_the_last_and_leaves_other_files(tmp_path):
    (tmp_path / "thing-mine.safetensors").write_text("mine")
    for size in 2, 3:
        FORMAT.save(tmp_path, {"size": size}, {"values": np.arange(2 * size)[::2]})
    assert stored(tmp_path) == (3, [0, 2, 4])
    assert len(list(tmp_path.iterdir())) == 3


def test_a_save_that_is_cut_short_keeps_the_last(tmp_path, monkeypatch):
    FORMAT.save(tmp_path, {"size": 1}, {"values": np.ones(1)})
    write = storage.write_whole

    def until_full(path, content):
        if path.suffix == ".json":
            raise OSError("No space left on device")
        write(path, content)

    monkeypatch.setattr(storage, "write_whole", until_full)
    with pytest.raises(OSError, match="No space"):
        FORMAT.save(tmp_path, {"size": 2}, {"values": np.ones(2)})
    assert stored(tmp_path) == (1, [1])


def test_a_damaged_folder_is_named(tmp_path):
    FORMAT.save(tmp_path, {}, {"values": np.ones(1)})
    with pytest.raises(FileError, match=r"whole saved thing.*size"):
        stored(tmp_path)
