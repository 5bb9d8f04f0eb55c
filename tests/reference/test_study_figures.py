"""The confusion matrices that the study shows as the paper's are the paper's."""

import csv

from colpo.study.agreement import published


def test_published_confusion_matrices(shared_folder):
    classes = ["negative", "cin1", "cin2_3", "cancer"]
    with (shared_folder / "paper" / "confusion_matrices.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 96
    for row in rows:
        split = {"train": "training"}.get(row["split"], row["split"])
        matrix = published()["confusion"][row["network"].upper()][split]
        truth, predicted = classes.index(row["histology"]), classes.index(row["predicted"])
        assert matrix[truth][predicted] == int(row["cases"])
