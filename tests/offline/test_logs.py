"""Long-form logs are checked, and a two-step graph is read into roles."""

import numpy as np
import pandas as pd
import pytest

import causal_rl as crl
from causal_rl.offline.logs import read_transitions
from causal_rl.offline.roles import read_roles


@pytest.fixture
def table():
    columns = {"episode": list("aaabb"), "step": [1, 2, 3, 1, 2], "x": [0, 1, 2, 5, 6], "action": 0, "reward": 1.0}
    return pd.DataFrame(columns | {"terminated": [0, 0, 1, 0, 0]}, index=range(10, 15))


def read(table):
    return read_transitions(table, ["x"], ["action", "reward"])


def test_rows_in_any_order_and_the_table_is_untouched(table):
    shuffled = table.iloc[[4, 2, 0, 3, 1]]
    before, found = shuffled.copy(), read(shuffled)
    pd.testing.assert_frame_equal(shuffled, before)
    assert (found.episode.tolist(), found.step.tolist()) == ([0, 0, 0, 1, 1], [0, 1, 2, 0, 1])
    assert found.table["next_x"][found.has_next].tolist() == [1, 2, 6]
    assert found.terminated.tolist() == [False, False, True, False, False]


def test_a_last_row_with_only_state_is_where_the_episode_went(table):
    table.loc[15] = ["b", 3, 7, np.nan, np.nan, np.nan]
    found = read(table.set_index(["episode", "step"]))
    assert (len(found), found.has_next[-1], found.table["next_x"].iloc[-1]) == (5, True, 7)


@pytest.mark.parametrize(
    ("row", "column", "value", "message"),
    [
        (11, "reward", np.nan, "Row 11, column `reward`: the value is missing"),
        (14, "x", np.inf, "Row 14, column `x`: `inf` is infinite"),
        (12, "step", 2, "Row 12, column `step`: episode a repeats step 2"),
        (12, "step", 4, "Row 12, column `step`: episode a skips step 3"),
        (13, "step", 3, "Row 14, column `step`: episode b skips step 1"),
        (10, "terminated", 1, "Row 10, column `terminated`: episode a ends here"),
        (14, "terminated", 2, "Row 14, column `terminated`: 2 is neither"),
    ],
)
def test_a_fault_is_named_by_row_and_column(table, row, column, value, message):
    table[column] = table[column].astype(float)
    table.loc[row, column] = value
    with pytest.raises(crl.QueryError, match=message):
        read(table)


def test_unknown_and_ambiguous_columns(table):
    with pytest.raises(crl.QueryError, match=r"no column `reward`\. Did you mean `rewards`"):
        read(table.rename(columns={"reward": "rewards"}))
    with pytest.raises(crl.QueryError, match="`done` and no `terminated`"):
        read(table.rename(columns={"terminated": "done"}))


def test_roles(shop):
    roles = read_roles(shop)
    assert (roles.state, roles.actions, roles.after) == (("stock", "season"), ("order",), ("shelf", "sold"))
    assert set(roles.before) == {"rush", "regulars"}
    with pytest.raises(crl.ModelError, match="actions="):
        read_roles("x, a -> reward, next_x")
    with pytest.raises(crl.ModelError, match="Point the arrow at `next_x`"):
        read_roles("action -> x -> reward, next_x")


def test_a_closing_row_that_is_terminated_ends_the_step_before(table):
    table.loc[15] = ["b", 3, 7, np.nan, np.nan, 1]
    assert read(table).terminated.tolist() == [False, False, True, False, True]


def test_episodes_of_several_lengths_must_say_which_ended(table):
    with pytest.raises(crl.QueryError, match=r"from 2 to 3 steps.*Add a column `terminated`"):
        read(table.drop(columns="terminated"))
    assert not read(table.drop(columns="terminated", index=12)).terminated.any()
