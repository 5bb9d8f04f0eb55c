"""`colpo model cohort`."""

import csv
import sys
from typing import Annotated

import typer


def run(
    assumptions: Annotated[
        str, typer.Option(help="A set of genotype assumptions, as the model card lists them.")
    ] = "default",
) -> None:
    """Print the reference cohort as a case table: 740 made-up women who give the paper's tables."""
    from colpo.model.cohort import CohortRow, cohort_rows  # SciPy is slow to import.

    rows = cohort_rows(assumptions)
    csv.writer(sys.stdout, lineterminator="\n").writerows([CohortRow._fields, *rows])
