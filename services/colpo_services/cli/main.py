"""The entry point. Only the command that is asked for is imported, so that each starts quickly."""

import os
import sys
from importlib import import_module

import typer

from colpo_services.cli.console import command_app, fail
from colpo_services.cli.failures import explain

COMMANDS = {
    "up": "Run every service on this machine, migrated and ready.",
    "send": "Publish the results in tables, JSON Lines, HL7 v2 or FHIR files.",
    "predict": "Score a case table, with no server.",
    "case": "Show one case: results, triage events, what it waits for, histology.",
    "open": "List the open cases, their age and what each waits for.",
    "held": "List, replay or dismiss input that could not be used.",
    "alerts": "List and acknowledge alerts.",
    "audit": "Answer QA questions from the stored predictions and histology.",
    "roc": "ROC analysis of any table.",
    "model": "Train, evaluate, compare and activate models.",
    "status": "Show what is running and its backlog.",
    "migrate": "Bring the database to the current schema.",
    "ingest": "Run a worker that stores results and assembles cases.",
    "score": "Run a worker that triages cases and publishes the events.",
    "monitor": "Run the service that closes overdue cases and raises alarms.",
    "gateway": "Run the HL7, FHIR and file interfaces.",
    "web": "Run the QA pages and API.",
    "user": "Manage accounts and API tokens.",
    "redis": "Run redis-cli on Colpo's Redis, or print its URL.",
    "republish": "Publish stored triage events again, under their own ids.",
    "backup": "Copy the record to a file.",
    "restore": "Fill an empty database from a backup.",
    "erase": "Erase one patient, with a record of who allowed it.",
    "health": "Exit with 0 if a service on this host is working.",
    "schema": "Print the events' AsyncAPI document or JSON Schema.",
}


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    try:
        if name in COMMANDS:
            import_module(f"colpo_services.cli.{name}").app(arguments, prog_name=f"colpo {name}")
        else:
            _overview()([name, *arguments], prog_name="colpo")
    except BrokenPipeError:
        # The reader has left, as `head` does; Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        fail(message)


def _overview() -> typer.Typer:
    app = command_app("Triage and audit for cervical screening labs.")
    for name, summary in COMMANDS.items():
        app.command(name, help=summary)(lambda: None)
    return app
