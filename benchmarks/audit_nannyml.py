"""NannyML's side of the audit benchmark. It runs in an environment of its own, without Colpo.

Prints the least wall and CPU seconds that the calculator takes on rows already in memory.
"""

import json
import os
import sys
import time
import warnings

import numpy as np
import pandas as pd


def main(path):
    os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"
    warnings.simplefilter("ignore")
    import nannyml

    rows = pd.DataFrame(dict(np.load(path)))
    calculator = nannyml.PerformanceCalculator(
        metrics=["recall", "specificity", "precision", "roc_auc"],
        y_true="diseased",
        y_pred="positive",
        y_pred_proba="risk",
        timestamp_column_name="collected_at",
        problem_type="classification_binary",
        chunk_period="M",
    ).fit(rows.dropna().astype({"diseased": int}).iloc[::10].reset_index(drop=True))
    runs = []
    for _ in range(3):
        wall, cpu = time.perf_counter(), time.process_time()
        calculator.calculate(rows)
        runs.append((time.perf_counter() - wall, time.process_time() - cpu))
    print(json.dumps(min(runs)))


if __name__ == "__main__":
    main(sys.argv[1])
