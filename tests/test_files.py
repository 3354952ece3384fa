import csv
import math

import numpy as np
import pandas as pd
import pytest

from causal_rl.errors import FileError
from causal_rl.files import read_table

NAMES = ["step", "next_stock", "reward", "terminated"]
CLEAN = {"next_stock": [2, 1], "reward": [1.5, -2], "terminated": [0, 1]}


def read(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "log.csv"
    path.write_bytes(text.encode(encoding))
    return read_table(path, NAMES)


@pytest.mark.parametrize(
    "text",
    [
        "next_stock,reward,terminated\n2,1.5,False\n1,-2,True\n",
        "\ufeffNext Stock;REWARD;Terminated\r\n2;1,5;no\r\n\r\n;;\r\n1;-2;yes",
        "Rewards of week 3, shop A\n\nnext_stock\treward\tterminated\n2\t1.5\t0\n1\t−2\t1\n",
        ',next_stock, "reward",terminated,\n0,2,"1,5",0,\n,next_stock, "reward",terminated,\n1,1,-2,1,\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text).to_dict("list") == CLEAN


def test_empty_and_absent_cells_are_missing(tmp_path):
    frame = read(tmp_path, "next_stock,reward\n2,\nNA,3\n4\n")
    assert frame.map(math.isnan).to_numpy().tolist() == [[False, True], [True, False], [False, True]]


def test_another_column_is_left_out_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="`Remarks`"):
        assert read(tmp_path, "reward,Remarks\n1,checked\n").to_dict("list") == {"reward": [1]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("a,b\n1,2\n", "no header"),
        ("step,rewrad\n0,1\n", "Did you mean `reward`"),
        ("step,reward\n0,about 2\n", "Line 2 .* `reward`: 'about 2' is not a number"),
        ("step,reward\n0,1,5\n", "Line 2 .* has 3 cells"),
        ("step;reward\n0;1,234\n", "thousands mark"),
        ("step;reward\n0;1,5\n1;1.234\n", "Line 3 .* thousands mark"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, text, message):
    with pytest.raises(FileError, match=message):
        read(tmp_path, text)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(FileError, match="UTF-8"):
        read(tmp_path, "reward\n1\n", "utf-16")


def test_a_columns_other_decimal_commas_settle_a_doubtful_one(tmp_path):
    assert read(tmp_path, "step;reward\n0;1,234\n1;0,5\n")["reward"].tolist() == [1.234, 0.5]


@pytest.mark.parametrize("settings", [{}, {"sep": ";", "decimal": ","}, {"quoting": csv.QUOTE_ALL}])
def test_every_digit_is_kept(tmp_path, settings):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"step": range(500), "reward": rng.normal(size=500) * 10.0 ** rng.integers(-30, 30, 500)})
    assert read(tmp_path, frame.to_csv(**settings)).equals(frame.astype(float))


def test_parquet_reads_as_text_does(tmp_path):
    path = tmp_path / "log.parquet"
    pd.DataFrame({"Next Stock": [2, 1], "reward": ["1.5", "-2"], "terminated": [False, True]}, [7, 3]).to_parquet(path)
    assert read_table(path, NAMES).to_dict("list") == CLEAN
    pd.DataFrame({"reward": ["1", "much"]}).to_parquet(path)
    with pytest.raises(FileError, match=r"Row 1 .* `reward`: 'much' is not a number"):
        read_table(path, NAMES)
    path.write_text("reward\n1\n")
    with pytest.raises(FileError, match="cannot be read as Parquet"):
        read_table(path, NAMES)
