"""`causal-rl reproduce --quick` with two workers, beside one."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.timing import report, seconds


def reproduce(folder, workers):
    command = [sys.executable, "-m", "causal_rl", "reproduce", "--quick", "--out", folder, "--workers", str(workers)]
    return seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


def results(folder):
    files = sorted(Path(folder).glob("*/results.csv"))
    return {file.parent.name: pd.read_csv(file).drop(columns="seconds", errors="ignore").to_csv() for file in files}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as pair, tempfile.TemporaryDirectory() as alone:
        two, one = reproduce(pair, 2), reproduce(alone, 1)
        if results(pair) != (found := results(alone)):
            raise SystemExit("reproduce: the results depend on the number of workers")
    report(
        "`reproduce --quick`, two workers", "one worker", two, one, 1.8, f"identical results in {len(found)} studies"
    )
    report("`reproduce --quick`, two workers", "ten minutes", two, 600, 1)
