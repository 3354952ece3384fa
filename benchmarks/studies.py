"""`causal-rl reproduce` with two workers, beside one."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.timing import report, seconds

IN_FULL = ("information-gain", "one-goal", "two-goals", "confounded-logs")


def reproduce(options, folder, workers):
    command = [sys.executable, "-m", "causal_rl", "reproduce", *options, "--out", folder, "--workers", str(workers)]
    return seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


def results(folder):
    files = sorted(Path(folder).glob("*/results.csv"))
    return {file.parent.name: pd.read_csv(file).drop(columns="seconds", errors="ignore").to_csv() for file in files}


def compare(work, options):
    with tempfile.TemporaryDirectory() as pair, tempfile.TemporaryDirectory() as alone:
        one, two = reproduce(options, alone, 1), reproduce(options, pair, 2)
        if results(pair) != (found := results(alone)):
            raise SystemExit(f"{work}: the results depend on the number of workers")
    report(f"{work}, two workers", "one worker", two, one, 1.8, f"identical results in {len(found)} studies")
    return two


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        first = reproduce(["--quick"], folder, 2)  # This also leaves the kernels on disk for both sides.
    report("`reproduce --quick`, two workers", "ten minutes", first, 600, 1)
    compare("`reproduce --quick`", ["--quick"])
    compare("`reproduce`, four studies in full", [f"--only={name}" for name in IN_FULL])
