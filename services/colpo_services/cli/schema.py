"""`colpo schema`."""

import json
from typing import Annotated, Literal

import typer

from colpo.bus.schemas import asyncapi, json_schema
from colpo_services.cli.console import command_app

app = command_app()


@app.command()
def run(
    of: Annotated[
        Literal["asyncapi", "result", "triage", "alert"],
        typer.Argument(help="The AsyncAPI document, or one event's JSON Schema."),
    ] = "asyncapi",
) -> None:
    """Print the events' AsyncAPI document or JSON Schema."""
    print(json.dumps(asyncapi() if of == "asyncapi" else json_schema(of), indent=2))
