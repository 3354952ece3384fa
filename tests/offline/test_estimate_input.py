"""What `estimate` and its command do with gaps in the logs, and with bad input."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import LinearSVC

import causal_rl as crl
from causal_rl.cli import main

GRAPH = "W -> X, Y; X -> Y"


@pytest.fixture
def table():
    """Y is 10 X + W, and the 4 rows in 100 with W = 2 are never treated."""
    w = np.repeat([0, 1, 2], [48, 48, 4])
    x = np.arange(100) % 2 * (w < 2)
    return pd.DataFrame({"W": w, "X": x, "Y": 10.0 * x + w})


def ask(table, **changes):
    return crl.estimate(table, **{"graph": GRAPH, "do": {"X": 1}, "outcome": "Y"} | changes)


def test_an_action_never_taken_is_reported_and_widens_the_interval(table):
    result = ask(table, outcome_range=(-100, 200))
    gap = {"treatment": "X", "action": 1, "state": {"W": 2}, "share": pytest.approx(0.04)}
    assert result.overlap.unsupported.to_dict("records") == [gap]
    supported = 0.48 * 10 + 0.48 * 11
    assert result.interval[0] < supported - 0.04 * 100 and supported + 0.04 * 200 < result.interval[1]
    assert np.diff(ask(table).interval) < 2
    assert "4.00% of visits" in result.summary()


def test_too_many_such_visits_are_refused(table):
    with pytest.raises(crl.NotIdentifiable, match=r"4\.0% of its visits.*X=1 at W=2.*`bounds`"):
        ask(table, most_unsupported=0.03)


def test_a_named_model_may_be_trusted_beyond_the_logs(table):
    result = ask(table, do={"X": 3}, outcome_model=LinearRegression(), extrapolate=True)
    assert result.mean == pytest.approx(30.56)
    assert "100.00% of visits" in result.assumptions[-1]
    with pytest.raises(crl.NotIdentifiable, match="only `0`, `1` in `X`"):
        ask(table.astype({"X": str}), do={"X": "3"}, outcome_model=LinearRegression(), extrapolate=True)


def test_a_result_can_be_sent_to_another_process(table):
    result = ask(table.set_axis([0] * len(table)), do={"X": lambda W: W < 2})
    assert float(pickle.loads(pickle.dumps(result))) == pytest.approx(9.6 + 0.56)


@pytest.mark.parametrize("gap", ["threshold", "label", "dose"])
def test_a_smooth_model_does_not_hide_a_lack_of_overlap(gap):
    rng = np.random.default_rng(0)
    w, z = rng.normal(size=400), rng.choice(["a", "b", "c"], 400, p=[0.45, 0.45, 0.1])
    x = {"threshold": w > 0, "label": (rng.random(400) < 0.5) & (z != "c"), "dose": rng.uniform(-1, 0.5, 400)}[gap]
    table, graph = {"W": w, "Z": z, "X": x, "Y": x + w}, "W, Z -> X, Y; X -> Y"
    with pytest.raises(crl.NotIdentifiable, match="never took"):
        ask(table, graph=graph, outcome_model=LinearRegression(), treatment_model=LogisticRegression())


def test_a_mediator_that_copies_the_action_has_no_overlap(table):
    with pytest.raises(crl.NotIdentifiable, match=r"52\.0% of its visits.*X=0 at M=1"):
        ask(table.assign(M=table.X), graph="U -> X, Y; X -> M -> Y")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"graph": "U -> X, Y; X -> Y"}, r"X ← U → Y is open.*no column `U`.*`bounds`"),
        ({"graph": "U -> X, Y; W -> X -> Y", "do": {"W": 1, "X": lambda W: W}}, r"X ← U → Y is open"),
        ({"graph": "U -> X, Y; X -> W -> Y; X -> Y"}, "X ← U → Y is open"),
        ({"graph": "U -> X, W; V -> W, Y; X -> Y", "do": {"X": lambda W: W % 2}}, "X ← U → W ← V → Y is open"),
        ({"graph": "Ww -> X, Y; X -> Y"}, "Did you mean `W`"),
    ],
)
def test_an_open_path_is_named(table, changes, message):
    with pytest.raises(crl.NotIdentifiable, match=message):
        ask(table, **changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"outcome": "y"}, "no column `y`. Did you mean `Y`"),
        ({"do": {"Z": 1}}, "no column `Z`"),
        ({"do": {"Y": 1}}, "both the outcome and set"),
        ({"do": [("X", 1)]}, "do must be a dict"),
        ({"do": {"X": "yes"}}, "holds numbers, so it cannot be set to `yes`"),
        ({"do": {"X": crl.Bernoulli(0.5)}}, "Give one value, or a function"),
        ({"do": {"X": lambda w: 1}}, "reads `w`, which is not a column. Did you mean `W`"),
        ({"do": {"X": lambda Y: 1}}, "reads `Y`, which comes after it"),
        ({"do": {"X": lambda U: 1}, "graph": "U -> X -> Y"}, "cannot read a hidden variable"),
        ({"do": {"X": lambda W: [0, 1][W]}}, r"raised IndexError.* at row 9\d, W=2"),
        ({"do": {"X": lambda W: {0: 1, 1: 1}.get(W)}}, r"gave no value at row 9\d, W=2"),
        ({"do": {"X": lambda W: np.random.randint(2)}}, "draws random numbers"),
        ({"graph": "W -> Y"}, "no node `X`"),
        ({"graph": "W -> X -> Y -> W"}, "cycle, W → X → Y → W"),
        ({"graph": "W -> X; w, X -> Y"}, "has `w` and the table has `W`"),
        ({"graph": "X <- W -> Y"}, "cannot be read at `X <- W -> Y`"),
        ({"graph": None}, "must be a networkx DiGraph"),
        ({"method": "ipw"}, "method must be one of"),
        ({"confidence": 95}, "between 0 and 1"),
        ({"most_unsupported": 5}, "share from 0 to 1"),
        ({"outcome_range": (0, 5)}, "the logs run from 0 to 11"),
        ({"extrapolate": True}, "give an outcome_model"),
        ({"outcome_model": LinearRegression}, "must be a scikit-learn model"),
        ({"outcome_model": LogisticRegression()}, "`Y` is not 0 or 1"),
        ({"treatment_model": LinearSVC()}, "gives no probabilities"),
    ],
)
def test_a_bad_question_is_refused(table, changes, message):
    with pytest.raises(crl.CausalRLError, match=message):
        ask(table, **changes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(W=table.W.where(table.index != 7)), "Row 7, column `W`: the value is missing"),
        (lambda table: table.assign(Y=table.Y.replace(11, np.inf)), "Row 49, column `Y`: `inf` is infinite"),
        (lambda table: table.assign(Y="good"), "Row 0, column `Y`: `good` is not a number"),
        (lambda table: table.assign(X=np.where(table.X, "on", "off")), "only `off`, `on` in `X`"),
        (lambda table: table.assign(W=table.index.map("id{}".format)), "`W` has 100 different labels"),
        (lambda table: table[["W", "W", "X", "Y"]], "2 columns named `W`"),
        (lambda table: table.assign(W=[[0, 1]] * 100), "`W` holds a list"),
        (lambda table: table[:0], "no rows"),
        (lambda table: table[:10].assign(W=np.linspace(0, 1, 10)), "models need at least 20"),
        (lambda table: table.to_numpy(), "must be a pandas DataFrame"),
    ],
)
def test_a_bad_table_is_refused(table, change, message):
    with pytest.raises(crl.CausalRLError, match=message):
        ask(change(table))


def test_the_type_of_a_column_makes_no_difference(table):
    expected = ask(table).interval
    for kind in ("category", "Int64", "float32", object, "int64[pyarrow]"):
        assert ask(table.astype(kind).assign(unread=np.nan)).interval == pytest.approx(expected)
    tenths = table.assign(X=(0.3 * table.X).astype("float32"), W=pd.to_datetime(table.W, unit="D"))
    assert ask(tenths, do={"X": 0.1 + 0.2}).interval == pytest.approx(expected)


def command(capsys, file, *options):
    main(["estimate", str(file), "--graph", GRAPH, "--outcome", "Y", *options])
    return capsys.readouterr().out


def test_the_command_reads_text_columns_from_csv_and_parquet(table, tmp_path, capsys):
    labelled = table.assign(X=np.where(table.X, "drug, high", "none"), Y=table.Y + 0.5, note="x")
    labelled.to_parquet(tmp_path / "logs.parquet")
    labelled.rename(columns=str.lower).to_csv(tmp_path / "logs.csv", sep=";", decimal=",", index=False)
    for name in ("logs.parquet", "logs.csv"):
        found = json.loads(command(capsys, tmp_path / name, "--do", "X=drug, high", "--json"))
        assert (found["low"], found["high"]) == pytest.approx(np.add(ask(table).interval, 0.5))
        assert found["adjustment"] == {"X": ["W"]}
        assert found["overlap"]["unsupported"][0]["state"] == {"W": 2}


@pytest.mark.parametrize("stray", ["Drug", "drug.", "ｄｒｕｇ"])
def test_the_command_refuses_two_spellings_of_a_label(table, tmp_path, capsys, stray):
    table.assign(X=[stray, *np.where(table.X[1:], "drug", "none")]).to_csv(tmp_path / "logs.csv", index=False)
    with pytest.raises(SystemExit, match=r"Line 2 of .* column `X`: .* is nearly 'drug'"):
        command(capsys, tmp_path / "logs.csv", "--do", "X=drug")


def test_the_command_takes_rules_and_refutes(table, tmp_path, capsys):
    table.to_csv(tmp_path / "logs.csv")
    (tmp_path / "rules.py").write_text("def rule(W):\n    return [1, 0, 0][W]\n")
    rule = f"X={tmp_path / 'rules.py'}:rule"
    text = command(capsys, tmp_path / "logs.csv", "--do", rule, "--versus", "X=0", "--refute")
    assert text.startswith("4.8 (95% interval") and "placebo treatment" in text


@pytest.mark.parametrize(
    ("cell", "option", "message"),
    [
        ("", "X=1", "Line 5, column `W`: the value is missing"),
        ("O", "X=1", "Line 5 of .* column `W`: 'O' is not a number"),
        ("0", "X", re.escape("--do cannot read `X`")),
    ],
)
def test_the_command_names_the_fault(table, tmp_path, capsys, cell, option, message):
    table.assign(W=table.W.astype(str).where(table.index != 3, cell)).to_csv(tmp_path / "logs.csv", index=False)
    with pytest.raises(SystemExit, match=message):
        command(capsys, tmp_path / "logs.csv", "--do", option)
