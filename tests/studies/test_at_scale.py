"""Real worker processes, a real Dask scheduler on the loopback address, and real deaths."""

import contextlib
import errno
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

import causal_rl as crl
from causal_rl.cli import main
from causal_rl.errors import FileError, QueryError, WorkerLost
from causal_rl.studies.runner import run_study
from causal_rl.workers import Job, as_finished, cluster

OWN_STUDY = """
import os, signal, time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gymnasium.spaces import Discrete

import causal_rl as crl
from causal_rl.studies.intervals import over_seeds
from causal_rl.studies.study import Config, Study

HERE = Path(__file__).parent
walk = crl.CausalMDP(
    state={"x": Discrete(9)},
    action={"push": Discrete(2)},
    initial={"x": 4},
    step={
        "gust": crl.Bernoulli(0.5),
        "next_x": lambda x, push, gust: min(max(x + push - gust, 0), 8),
        "reward": lambda x: x,
    },
    horizon=5,
)


@dataclass(frozen=True, kw_only=True)
class WalkConfig(Config):
    episodes: int = 20


def run(config, method, seed):
    with (HERE / "started").open("a") as log:
        print(os.getpid(), method, seed, file=log)
    if (method, seed) == ("push", 1001) and (HERE / "die").exists():
        (HERE / "die").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    while seed >= 1002 and (HERE / "stall").exists():
        time.sleep(0.05)
    returns = crl.rollout(walk, int(method == "push"), episodes=config.episodes, seed=seed, engine="numpy").returns
    return [{"return": returns.mean(), "threads": os.environ["OMP_NUM_THREADS"]}]


CONFIG = WalkConfig(methods=("push", "wait"), seeds=4)
STUDY = Study(
    "walk", CONFIG, CONFIG, run, lambda results: {"means": over_seeds(results, ["method"], ["return"])}, lambda _: {}
)
"""
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def address():
    with LocalCluster(n_workers=2, threads_per_worker=2, processes=True, silence_logs=50, **LOOPBACK) as running:
        yield running.scheduler_address


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN_STUDY)
    return runpy.run_path(str(tmp_path / "own.py"), run_name="own")["STUDY"]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    (folder / "own.py").write_text(OWN_STUDY)
    main(["study", str(folder / "own.py"), "--out", str(folder / "out"), "--workers", "1"])
    assert pd.read_csv(folder / "out" / "results.csv")["return"].nunique() == 8
    return (folder / "out" / "results.csv").read_bytes()


def started(folder):
    return [line.split() for line in (folder / "started").read_text().splitlines()]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(int(process)).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("where", ["--workers", "--scheduler"])
def test_other_processes_give_the_same_file_though_one_is_killed(where, own, expected, tmp_path, request):
    (tmp_path / "die").touch()
    setting = "2" if where == "--workers" else request.getfixturevalue("address")
    main(["study", str(tmp_path / "own.py"), "--out", str(tmp_path / "out"), where, setting])
    assert (tmp_path / "out" / "results.csv").read_bytes() == expected
    processes = {process for process, _, _ in started(tmp_path)}
    assert not (tmp_path / "die").exists() and len(processes) >= 2 and str(os.getpid()) not in processes


def test_after_kill_9_the_same_command_makes_only_the_missing_runs(own, expected, tmp_path):
    (tmp_path / "stall").touch()
    command = ["study", str(tmp_path / "own.py"), "--out", str(tmp_path / "out")]
    with subprocess.Popen(
        [sys.executable, "-m", "causal_rl", *command, "--workers", "2"], stderr=subprocess.DEVNULL
    ) as first:
        try:
            wait_for(lambda: len(list(tmp_path.glob("out/runs/*.json"))) == 4 and len(started(tmp_path)) == 6)
        finally:
            first.send_signal(signal.SIGKILL)
    wait_for(lambda: not any(is_running(process) for process, _, _ in started(tmp_path)))
    (tmp_path / "stall").unlink()
    main([*command, "--workers", "1"])
    assert [seed for _, _, seed in started(tmp_path)[6:]] == ["1002", "1002", "1003", "1003"]
    assert (tmp_path / "out" / "results.csv").read_bytes() == expected


def test_a_full_disk_loses_no_run_that_was_written(own, expected, tmp_path, monkeypatch):
    def full_after_three_runs(_):
        if len(list(tmp_path.glob("out/runs/*.json"))) == 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(FileError, match=r"No space left.*same command"):
        patch.setattr(os, "fsync", full_after_three_runs)
        run_study(own, tmp_path / "out")
    assert len(list((tmp_path / "out" / "runs").iterdir())) == 3
    run_study(own, tmp_path / "out")
    assert len(started(tmp_path)) == 9 and (tmp_path / "out" / "results.csv").read_bytes() == expected


def test_a_damaged_run_is_made_again(own, expected, tmp_path):
    run_study(own, tmp_path / "out")
    file = next(tmp_path.glob("out/runs/wait-1002-*.json"))
    record = json.loads(file.read_text())
    assert (record["seed"], record["config"]["episodes"], record["versions"]["numpy"]) == (1002, 20, np.__version__)
    file.write_text(file.read_text()[:50])
    run_study(own, tmp_path / "out")
    assert [run[1:] for run in started(tmp_path)[8:]] == [["wait", "1002"]]
    assert (tmp_path / "out" / "results.csv").read_bytes() == expected


def test_a_changed_config_or_an_edited_run_is_refused(own, tmp_path):
    run_study(own, tmp_path / "out")
    with pytest.raises(FileError, match="`episodes` was 20, and is now 21"):
        run_study(own, tmp_path / "out", replace(own.config, episodes=21))
    (tmp_path / "edited.py").write_text(OWN_STUDY.replace("returns.mean()", "returns.max()"))
    with pytest.raises(SystemExit, match="code has changed"):
        main(["study", str(tmp_path / "edited.py"), "--out", str(tmp_path / "out")])
    (tmp_path / "renamed.py").write_text(OWN_STUDY.replace('"means"', '"averages"'))
    main(["study", str(tmp_path / "renamed.py"), "--out", str(tmp_path / "out")])
    assert (tmp_path / "out" / "averages.csv").exists()
    assert len(started(tmp_path)) == 8


def test_runs_copied_from_another_config_are_not_read(own, expected, tmp_path):
    run_study(own, tmp_path / "other", replace(own.config, episodes=3))
    run_study(own, tmp_path / "out")
    for file in tmp_path.glob("out/runs/*"):
        file.unlink()
    for file in tmp_path.glob("other/runs/*"):
        file.rename(tmp_path / "out" / "runs" / file.name)
    run_study(own, tmp_path / "out")
    assert (tmp_path / "out" / "results.csv").read_bytes() == expected


@pytest.mark.parametrize("question", [{}, {"do": crl.Do({"order": 5}, at=1), "given": crl.Given({"stock": 2}, at=2)}])
def test_a_cluster_gives_the_very_same_value(shop, address, question):
    settings = {"method": "simulate", "episodes": 70_000, "horizon": 4, "engine": "numpy"} | question
    policy = lambda stock: min(max(4 - stock, 0), 5)
    here = crl.value(shop, policy, **settings)
    assert crl.value(shop, policy, scheduler=address, **settings) == here
    assert abs(here.mean - crl.value(shop, policy, horizon=4, **question).mean) < 4 * here.stderr


def test_a_callers_client_runs_compiled_effects_and_stays_open(counter, address):
    settings = {"do": {"a": 2}, "method": "simulate", "episodes": 1_100_000, "horizon": 1}
    model = counter(reward=crl.Bernoulli(lambda a: 0.2 + 0.3 * a))
    with Client(address, set_as_default=False) as client:
        assert crl.effect(model, 1, scheduler=client, **settings) == crl.effect(model, 1, **settings)
        assert client.status == "running"


def test_errors_on_a_cluster_are_those_of_this_process(counter, address):
    settings = {"method": "simulate", "scheduler": address, "engine": "numpy", "horizon": 3}
    with pytest.raises(crl.MechanismError, match="`next_x` left its range"):
        crl.value(counter(next_x=lambda x, a: x + 5 * a), 1, **settings)
    with pytest.raises(crl.ImpossibleEvidence, match="met the evidence `x` = 7"):
        crl.value(counter(), 1, given=crl.Given({"x": 7}, at=1), **settings)


def test_a_lost_scheduler_is_an_error_and_no_workers_is_a_note(monkeypatch):
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    with LocalCluster(n_workers=0, processes=True, silence_logs=50, **LOOPBACK) as empty:
        address = empty.scheduler_address
        threading.Timer(2, empty.close).start()
        with pytest.warns(UserWarning, match="no workers"), pytest.raises(WorkerLost, match="scheduler was lost"):
            list(as_finished([Job(abs, (1,))], scheduler=address))
    with pytest.raises(QueryError, match="No Dask scheduler answers"):
        list(as_finished([Job(abs, (1,))], scheduler=address))


def test_a_job_that_kills_its_workers_fails_alone(monkeypatch):
    monkeypatch.setattr("causal_rl.workers.machine.TRIES", 2)
    outcomes = dict(as_finished([Job(os._exit, (1,)), *(Job(abs, (-n,)) for n in range(1, 4))], workers=2))
    assert isinstance(outcomes.pop(0).error, WorkerLost)
    assert {index: outcome.result() for index, outcome in outcomes.items()} == {1: 1, 2: 2, 3: 3}


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"scheduler": "no port"}, "an address such as"),
        ({"scheduler": "tcp://127.0.0.1:1", "workers": 2}, "either `workers` or `scheduler`"),
        ({"workers": 2}, "cannot be sent to another process"),
    ],
)
def test_what_cannot_be_spread_is_refused(where, message):
    work = abs if "scheduler" in where else threading.Lock().locked
    with pytest.raises(QueryError, match=message):
        list(as_finished([Job(work)] * 2, **where))


def test_a_job_has_one_thread_and_leaves_the_process_as_it_was():
    import torch

    with contextlib.ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(2)
        before = dict(os.environ)
        [(_, outcome)] = as_finished([Job(torch.get_num_threads)])
        assert (outcome.result(), torch.get_num_threads(), dict(os.environ)) == (1, 2, before)
