"""`colpo roc` on tables of two continuous scores, and the same areas by scikit-learn.

python -m benchmarks.roc [--quick]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from colpo.quality.roc import Roc
from tests.support.commands import COMMAND


def cpu_seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def measure(rows, path):
    random = np.random.default_rng(0)
    diseased = random.random(rows) < 0.12
    scores = random.normal(diseased * [[1.5], [1.0]])
    np.savetxt(path, np.c_[diseased, scores.T], "%.6g", ",", header="y,a,b", comments="")
    arguments = ["roc", path, "--truth=y", "--score=a", "--score=b", "--json"]
    command = subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(command.pid, 0)
    assert status == 0
    ours = cpu_seconds(lambda: Roc(scores[0], diseased).auc())
    theirs = cpu_seconds(lambda: roc_auc_score(diseased, scores[0]))
    return f"| {rows:,} | {used.ru_utime + used.ru_stime:.2f} | {ours:.3f} | {theirs:.3f} |"


if __name__ == "__main__":
    print("| Rows | `colpo roc`, CPU s | One AUC with its interval | scikit-learn's AUC alone |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for size in (100, 10_000) if "--quick" in sys.argv else (100, 100_000, 1_000_000):
            print(measure(size, Path(folder) / "scores.csv"))
