"""Runs each group of comparisons in a process of its own, pinned to as many cores as it is meant to use."""

import json
import os
import subprocess
import sys

from causal_rl.workers.jobs import THREAD_SETTINGS

GROUPS = {"simulation": 1, "scaling": 2, "solving": 1, "latency": 1, "steering": 1, "counterfactuals": 1, "vector": 1}
GROUPS |= {"discovery": 1, "exploration": 1, "ensembles": 1, "ppo": 1, "estimation": 1, "logs": 1, "learning": 1}
GROUPS |= {"studies": 2}


def duration(seconds):
    scale, unit = next(
        pair for pair in ((1, "s"), (1e3, "ms"), (1e6, "µs")) if seconds * pair[0] >= 1 or pair[0] == 1e6
    )
    return f"{seconds * scale:.3g} {unit}"


def run(group, threads):
    def pin():
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])

    settings = os.environ | dict.fromkeys(THREAD_SETTINGS, str(threads))
    command = [sys.executable, "-m", f"benchmarks.{group}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=settings, preexec_fn=pin) as process:
        for row in map(json.loads, process.stdout):
            ratio = row["theirs"] / row["ours"]
            verdict = (
                "" if row["target"] is None else f"{row['target']:g}× {'met' if ratio >= row['target'] else 'MISSED'}"
            )
            cells = [
                row["work"],
                duration(row["ours"]),
                row["peer"],
                duration(row["theirs"]),
                f"{ratio:.1f}×",
                verdict,
                row["note"],
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
    return process.returncode


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(GROUPS):
        sys.exit(f"There is no group {', '.join(unknown)}. The groups are {', '.join(GROUPS)}.")
    print("| Work | Ours | Peer | Theirs | Ratio | Target | Note |\n|---|---|---|---|---|---|---|", flush=True)
    sys.exit(max([run(group, GROUPS[group]) for group in sys.argv[1:] or GROUPS]))
