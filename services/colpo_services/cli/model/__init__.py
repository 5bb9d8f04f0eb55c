"""`colpo model`."""

from colpo_services.cli.console import command_app
from colpo_services.cli.model import cohort

app = command_app("Train, evaluate, compare and activate models.")
app.command("cohort")(cohort.run)


@app.callback()
def _group() -> None:
    pass
