"""Models in other processes: forked, spawned, and installed where nothing can be written."""

import errno
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import causal_rl as crl
from causal_rl.engine.simulation import runner
from causal_rl.scm import memo

forking = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
simulate = partial(crl.value, method="simulate", episodes=20_000, horizon=3, threads=2)


def in_a_fork(work):
    """Whether ``work`` came out true in a forked process, without hanging."""
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(0 if work() else 1))
    child.start()
    child.join(60)
    code = child.exitcode
    child.kill()
    return code == 0


@pytest.mark.parametrize("start", sorted({"fork", "spawn"}.intersection(multiprocessing.get_all_start_methods())))
def test_workers_give_the_same_answers_after_a_threaded_simulation(shop, start):
    model = shop.do(crl.Do({"order": lambda order: min(order + 1, 5)}, at=1))
    policy = crl.target(shop, {"stock": 8}).then(lambda stock: int(stock < 3))
    expected = simulate(model, policy), crl.solve(model).q
    with multiprocessing.get_context(start).Pool(1) as pool:
        assert pool.apply_async(simulate, (model, policy)).get(60) == expected[0]
        assert np.array_equal(pool.apply_async(crl.solve, (model,)).get(60).q, expected[1])
        with pytest.raises(crl.Unreachable) as caught:
            pool.apply_async(crl.target, (shop, {"stock": 99})).get(60)
    assert caught.value.states == [{"stock": 99}]


def test_results_go_through_pickle(shop):
    episodes = crl.rollout(shop, crl.envs.restock, horizon=3)
    for result in (
        episodes,
        crl.distribution(shop, crl.envs.restock, "stock", at=2),
        crl.target(shop, lambda stock: stock > 8),
        crl.realize(shop, {"stock": 3}),
        crl.causal_error(shop, 0.0),
        crl.counterfactual(shop, crl.envs.restock, episodes, do={"order": 5}),
    ):
        assert pickle.loads(pickle.dumps(result)).to_frame().equals(result.to_frame())


def test_a_simulation_leaves_no_thread_behind(shop):
    before = set(threading.enumerate())
    simulate(shop, crl.envs.restock)
    assert set(threading.enumerate()) <= before


@forking
@pytest.mark.parametrize("holder", ["memo", "kernels", "compiler"])
def test_a_fork_does_not_inherit_a_lock_that_another_thread_holds(holder):
    from causal_rl.engine.jit import global_compiler_lock

    lock = {"memo": memo._lock, "kernels": runner._lock, "compiler": global_compiler_lock}[holder]
    held = threading.Event()

    def hold():
        with lock:
            held.set()
            threading.Event().wait(0.1)

    def take():
        with lock:
            return True

    threading.Thread(target=hold).start()
    held.wait()
    assert in_a_fork(take)


@forking
def test_a_network_acts_in_a_fork_after_torch_has_used_its_threads(shop):
    import torch

    network, usual = torch.nn.Sequential(torch.nn.Linear(2, 64), torch.nn.Linear(64, 6)), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = simulate(shop, network, threads=1).mean
        assert in_a_fork(lambda: simulate(shop, network, threads=1).mean == pytest.approx(expected, rel=1e-3))
    finally:
        torch.set_num_threads(usual)


def test_kernels_compile_where_nothing_can_be_written(tmp_path):
    """A file stands where each cache folder would go, which stops even root."""
    package = tmp_path / "causal_rl"
    shutil.copytree(Path(crl.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in [package, *filter(Path.is_dir, package.rglob("*"))]:
        (folder / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    script = (
        "import causal_rl as crl, causal_rl.engine.solvers.kernels, causal_rl.envs.minigrid_rules;"
        "from causal_rl.exploration.tabular.compiled import compiled_run; compiled_run('any');"
        "from causal_rl.engine.simulation.lanes import VOCABULARY;"
        "print(crl.__file__, VOCABULARY['binomial'](0.6, 2.0, 0.5) == 1)"
    )
    settings = os.environ | {"HOME": str(home), "XDG_CACHE_HOME": str(home), "NUMBA_CACHE_DIR": ""}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=settings, text=True)
    assert printed.strip() == f"{package / '__init__.py'} True"


def test_kernels_compile_on_a_full_disk(monkeypatch):
    from numba.core.caching import IndexDataCacheFile

    from causal_rl.engine.jit import njit

    attempts = []

    def save(*_):
        attempts.append(1)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "save", save)
    assert njit(lambda x: x + 1, cache=True)(1) == 2 and attempts
