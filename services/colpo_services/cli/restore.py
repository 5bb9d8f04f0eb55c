"""`colpo restore`."""

import shutil
from contextlib import closing
from typing import Annotated

import typer

from colpo.host.folders import private_scratch_file
from colpo.settings import Settings
from colpo.store.backup import restore
from colpo.store.database import Database
from colpo_services.cli.console import command_app, out

app = command_app()


@app.command()
def run(
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="A backup, or - for stdin.")],
) -> None:
    """Fill an empty database from a backup of either kind of database, and migrate it."""
    settings = Settings.load()
    with private_scratch_file(settings.data_dir) as spare_copy:
        with spare_copy.open("wb") as target:
            shutil.copyfileobj(file, target)
        with closing(Database(settings.database_address())) as database:
            restore(spare_copy, database)
    out.print("Restored. Send again whatever was reported after the backup: repeats do no harm.")
