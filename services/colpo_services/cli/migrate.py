"""`colpo migrate`."""

from colpo.settings import Settings
from colpo.store.database import Database
from colpo.store.schema import migrate, revisions
from colpo_services.cli.console import command_app, out

app = command_app()


@app.command()
def run() -> None:
    """Bring the database to the current schema."""
    migrate(Database(Settings.load().database_address()))
    out.print(f"The database is at schema {revisions()[-1]}.")
