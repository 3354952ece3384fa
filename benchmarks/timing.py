"""How a comparison is timed and reported."""

import json
import time


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def best_of(*works, repeats=5):
    """The least time of each, after a warm-up. They take turns, so that a slow spell falls on all alike."""
    for work in works:
        work()
    rounds = [[seconds(work) for work in works] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


def report(work, peer, ours, theirs, target, note=""):
    """One row of the table. ``target`` is the least that their time over ours should be."""
    row = {"work": work, "peer": peer, "ours": ours, "theirs": theirs, "target": target, "note": note}
    print(json.dumps(row), flush=True)


def require_agreement(ours, theirs, tolerance, what):
    if not abs(ours - theirs) <= tolerance:
        raise SystemExit(f"{what}: the two sides disagree, {ours} against {theirs}")
