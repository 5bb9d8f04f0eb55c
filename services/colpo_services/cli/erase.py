"""`colpo erase`."""

from contextlib import closing
from typing import Annotated

import typer

from colpo.bus.streams import connect
from colpo.runtime.erasure import erase_patient, plan_erasure
from colpo.settings import Settings
from colpo.store.erasure import Warrant, list_erasures
from colpo.store.erasure_scope import Scope
from colpo.store.schema import open_database
from colpo_services.cli.console import (
    ByOption,
    JsonOption,
    command_app,
    err,
    fail,
    out,
    print_json,
    print_records,
    printable,
)

app = command_app("Erase one patient, with a record of who allowed it.")


@app.command()
def patient(
    patient_id: str,
    authorised_by: Annotated[str, typer.Option(help="The qa account that allowed it.")],
    reason: Annotated[str, typer.Option(help="Why, with your own reference and not her name.")],
    by: ByOption,
    keep_held: Annotated[
        list[int] | None, typer.Option(help="Held input that contains her id only by chance.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Erase. It cannot be undone.")] = False,
) -> None:
    """Show what is hers, and with --yes erase it from the database and the streams."""
    settings, warrant = Settings.load(), Warrant(by, authorised_by.lower(), reason)
    with closing(open_database(settings)) as database, connect(settings.redis_address()) as redis:
        scope = plan_erasure(database, redis, patient_id.strip(), warrant, keep_held or ())
        _show(scope)
        if not yes:
            fail("nothing was erased: add --yes to erase this for good")
        erased = erase_patient(database, redis, scope, warrant, keep_held or ())
    out.print(f"Erased, with {erased.entries} stream entries. This is erasure {erased.number}.")
    for server in erased.not_compacted:
        err.print(f"{server} could not rewrite its files, which may still hold the deleted bytes.")


@app.command("list")
def list_(as_json: JsonOption = False) -> None:
    """List the erasures: when, by whom, on whose authority and why."""
    with closing(open_database()) as database, database.read() as connection:
        erasures = [dict(row) for row in list_erasures(connection)]
    if as_json:
        print_json(erasures)
    elif erasures:
        print_records(erasures, list(erasures[0]))
    else:
        out.print("No patient has been erased.")


def _show(scope: Scope) -> None:
    parts = {
        "Her specimens": sorted(scope.specimens),
        "Now another patient's, and kept without her id": sorted(scope.relabelled),
        "Held input": list(map(str, sorted(scope.held_ids))),
    }
    for label, ids in parts.items():
        if ids:
            out.print(f"{label}: {printable(', '.join(ids))}", soft_wrap=True)
