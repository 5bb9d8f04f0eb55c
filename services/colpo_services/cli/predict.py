"""`colpo predict`."""

import sys
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import orjson
import typer

from colpo.domain.predictions import UNVALIDATED_NOTICE
from colpo.domain.rules import ORDINARY, Circumstances, Policy
from colpo.domain.triage import Judge, Verdict
from colpo.formats.case_table import CaseRow, read_cases
from colpo.model.files import bundled_model, read_model
from colpo.settings import Settings
from colpo_services.cli.console import JsonOption, command_app, printable
from colpo_services.cli.file_options import MappingOption, SheetOption, chosen_mapping

app = command_app()

# As in the service: what was read can still refer a woman, but cannot clear her.
_WITH_UNREAD_CELLS = Circumstances(held_input=True)
_COLUMNS = "{:<13} {:>5}  {:<10} {:<9} {}\n"


@app.command()
def run(
    file: Annotated[Path, typer.Argument(help="A case table; - is standard input.")],
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A model file, for the bundled model.")
    ] = None,
    mapping: MappingOption = None,
    sheet: SheetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a case table with no server, each row on the assays that it has.

    A row with a cell that cannot be read keeps its place, and the exit status is then 1.
    """
    rows = read_cases(file, chosen_mapping(mapping, sheet))
    policy = Policy(Settings.load().risk_threshold)
    judge = Judge(read_model(model) if model else bundled_model(), policy)
    write, line_for = sys.stdout.buffer.write, _json_line if as_json else _text_line
    if not as_json:
        print(UNVALIDATED_NOTICE, file=sys.stderr)
        write(
            _beside("specimen", _COLUMNS.format("action", "risk", "predicted", "basis", "reasons"))
        )
    any_fault = False
    for row in rows:
        for fault in row.faults:
            any_fault = True
            print(printable(f"{file}: line {row.line}: {fault}"), file=sys.stderr)
        circumstances = _WITH_UNREAD_CELLS if row.faults else ORDINARY
        write(line_for(row, judge.verdict(row.evidence, circumstances)))
    raise typer.Exit(1 if any_fault else 0)


def _json_line(row: CaseRow, verdict: Verdict) -> bytes:
    head: dict[str, object] = {"specimen_id": row.specimen_id, "patient_id": row.patient_id}
    if row.faults:
        head["error"] = f"line {row.line}: {'; '.join(row.faults)}"
    return b"%b,%b\n" % (orjson.dumps(head)[:-1], verdict.json[1:].encode())


def _text_line(row: CaseRow, verdict: Verdict) -> bytes:
    return _beside(printable(row.specimen_id or f"line {row.line}"), _summary(verdict))


def _beside(name: str, summary: str) -> bytes:
    return f"{name:<16} {summary}".encode()


@lru_cache(maxsize=8192)
def _summary(verdict: Verdict) -> str:
    said, (action, reasons) = verdict.prediction, verdict.decision
    risk, grade = (f"{said.cin2_plus_risk:.1%}", said.predicted_histology) if said else ("-", "-")
    return _COLUMNS.format(action, risk, grade, verdict.fields["basis"], ", ".join(reasons))
