import json
import shlex

import pandas as pd
import pytest

import causal_rl as crl
from causal_rl.cli import main
from causal_rl.envs import restock

MODEL = """
import causal_rl as crl
from gymnasium.spaces import Discrete

walk = crl.CausalMDP(
    state={"x": Discrete(4)},
    action={"a": Discrete(2)},
    initial={"x": 0},
    step={"next_x": lambda x, a: min(x + a, 3), "reward": lambda x: x},
    horizon=5,
)

def timid(x):
    return x < 1
"""


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mine.py").write_text(MODEL)
    (tmp_path / "broken.py").write_text("x = 1\ny = x / 0\n")

    def run(line):
        main(shlex.split(line))
        text = capsys.readouterr().out
        return json.loads(text) if "--json" in line else text

    return run


def test_demo(run):
    text = run("demo")
    assert all(figure in text for figure in ("94.6721", "89.8966", "82.6550"))
    assert run("demo --json")["do"] == pytest.approx({"value": 89.896621, "busy_season": 0.5})


@pytest.mark.parametrize(
    ("options", "question"),
    [
        ("--do stock=0", {"do": {"stock": 0}}),
        ("--do stock=0,rush=true --do order=5@3", {"do": [{"stock": 0, "rush": 1}, crl.Do({"order": 5}, 3)]}),
        ("--do order=1@2:5", {"do": crl.Do({"order": 1}, range(2, 5))}),
        ("--do rush=1@always", {"do": crl.Do({"rush": 1}, crl.ALWAYS)}),
        ("--given stock=0 --horizon 20 --discount 1", {"given": {"stock": 0}, "horizon": 20, "discount": 1}),
        ("--given 'sold>1@3' --given 'sold<4@3'", {"given": crl.Given({"sold": lambda sold: 1 < sold < 4}, 3)}),
        ("--method simulate --episodes 50 --seed 4", {"method": "simulate", "episodes": 50, "seed": 4}),
    ],
)
def test_value_asks_the_library(run, shop, options, question):
    found = run(f"value shop --policy restock {options} --json")
    assert found["mean"] == pytest.approx(crl.value(shop, restock, **question).mean)


@pytest.mark.parametrize(
    ("line", "answer"),
    [
        ("shop", 95.062876),
        ("shop --policy 0 --param price=0 --do stock=0", 0),
        ("mine.py", 9),
        ("mine.py:walk --policy timid", 4),
        ("mine.py:walk --policy mine.py:timid", 4),
        ("mine.py --policy a=1 --horizon 3", 3),
        ("mine.py --policy random --horizon 2", 0.5),
        ("mountain-car --policy swing --horizon 1", -1),
    ],
)
def test_models_and_policies(run, line, answer):
    assert run(f"value {line} --json")["mean"] == pytest.approx(answer)


def test_solve(run, shop, tmp_path):
    assert "95.062876" in run("solve shop --out table.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "table.csv"), crl.solve(shop).to_frame())
    found = run("solve shop --do stock=0 --json")
    assert found["value"] == pytest.approx(90.264293) and len(found["states"]) == 42


def test_target(run, tmp_path):
    assert "15.862008 steps" in run("target shop --to stock=15,season=1 --out option.csv")
    assert len(pd.read_csv(tmp_path / "option.csv")) == 42
    answer = run("target shop --to stock=0 --then restock --json --out route.png")
    assert answer["value_from_switch"]["mean"] == pytest.approx(89.69, abs=0.005)
    assert sum(row["probability"] for row in answer["termination"]) == pytest.approx(1)
    assert (tmp_path / "route.png").stat().st_size > 5000
    assert run("target mine.py:walk --to 'x>1' --json")["expected_steps"] == 2
    assert run("target mine.py:walk --to timid --json")["expected_steps"] == 0


def test_counterfactual(run, tmp_path):
    (tmp_path / "log.csv").write_text("stock,season,order\n2,0,1\n1,0,2\n0,1,5\n0,1,5\n2,1,\n")
    text = run("counterfactual shop log.csv --policy restock --do order=5@1 --discount 1 --out worlds.csv")
    assert "25.60282" in text
    assert set(pd.read_csv(tmp_path / "worlds.csv").world) == {"factual", "counterfactual"}
    with pytest.raises(SystemExit, match="`order` = 1 at step 0"):
        run("counterfactual shop log.csv --policy 3")


def test_graph(run, tmp_path):
    assert "<- shelf, regulars, rush" in run("graph shop")
    assert "<- stock, order" not in run("graph shop --do shelf=3")
    assert ["next_x_0", "x_1"] in run("graph mine.py --steps 1 --json --out graph.svg")["edges"]
    assert "<svg" in (tmp_path / "graph.svg").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("value shp", "Did you mean `shop`"),
        ("value absent.py", "no file absent.py"),
        ("value broken.py", "line 2: ZeroDivisionError"),
        ("value mine.py:wlk", "Did you mean `walk`"),
        ("value mine.py:timid", "not a CausalMDP"),
        ("value shop --policy restok", "Did you mean `restock`"),
        ("value shop --do stok=0", "Did you mean `stock`"),
        ("value shop --do stock", "name=number"),
        ("value shop --do 'stock<3'", "name=number"),
        ("value shop --do stock=0@soon", "@always"),
        ("value shop --given stock=15", "probability zero"),
        ("value mountain_car", "--policy"),
        ("solve shop --out table.txt", "must end in"),
        ("graph shop --out absent/graph.png", "no folder"),
    ],
)
def test_an_error_is_a_message_and_not_a_traceback(run, line, message):
    with pytest.raises(SystemExit, match=message):
        run(line)


def test_a_function_makes_a_model_from_its_optional_arguments(run, tmp_path):
    (tmp_path / "maker.py").write_text(
        MODEL
        + """
def make(size=3, **settings):
    step = {"next_x": crl.Categorical([0.1, 0.2, 0.7]), "reward": lambda pay: pay}
    spaces = {"state": {"x": Discrete(3)}, "action": {"a": Discrete(1)}}
    return crl.CausalMDP(**spaces, initial={"x": 0}, step=step, params={"pay": 1}, horizon=size, **settings)
"""
    )
    assert run("value maker.py:make --policy 0 --json")["mean"] == pytest.approx(3)
    assert run("value maker.py:make --policy 0 --param size=5,pay=2 --json")["mean"] == pytest.approx(10)
    assert [line.split()[0] for line in run("target maker.py:make --to 'x>0'").splitlines()[-2:]] == ["2", "1"]
