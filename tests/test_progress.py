import threading

from causal_rl import progress as module
from causal_rl.progress import progress


def test_long_work_is_shown_even_before_it_advances(monkeypatch, capsys):
    painted, bars = threading.Event(), module._bars
    monkeypatch.setenv("CAUSAL_RL_PROGRESS", "1")
    monkeypatch.setattr(module, "QUIET_SECONDS", 0)
    monkeypatch.setattr(module, "_bars", lambda: (painted.set(), bars())[1])
    with progress("[b]Counting", 10):
        assert painted.wait(30)
        threading.Event().wait(0.3)
    captured = capsys.readouterr()
    assert ("[b]Counting" in captured.err, captured.out) == (True, "")


def test_quick_work_shows_nothing(monkeypatch, capsys):
    monkeypatch.setenv("CAUSAL_RL_PROGRESS", "1")
    monkeypatch.setattr(module, "QUIET_SECONDS", 60)
    with progress("Counting", 10) as advance:
        advance(10)
    assert capsys.readouterr().err == ""
