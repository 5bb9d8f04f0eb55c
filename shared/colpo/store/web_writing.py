"""Small writes that a person waits for, beside workers that keep SQLite's one write lock busy."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError

from colpo.store.database import Database

_A_MOMENT = 0.01


@contextmanager
def write_promptly(database: Database, patience: float = 30) -> Iterator[Connection]:
    """As `Database.write`, but it takes the first gap between the workers' transactions."""
    with database.engine.begin() as connection:
        if database.is_sqlite:
            _take_lock(connection, time.monotonic() + patience)
        yield connection


def write_unless_busy(database: Database, work: Callable[[Connection], object]) -> bool:
    """Do the work and commit it, or return False rather than wait."""
    try:
        with write_promptly(database, _A_MOMENT) as connection:
            work(connection)
    except OperationalError as error:
        if not _is_busy(error):
            raise
        return False
    return True


def _take_lock(connection: Connection, deadline: float) -> None:
    """Left to itself, SQLite soon sleeps 100 ms between tries, and misses gap after gap."""
    usual = connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one()
    connection.exec_driver_sql("PRAGMA busy_timeout=3")
    try:
        while True:
            try:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                return
            except OperationalError as error:
                if not _is_busy(error) or time.monotonic() > deadline:
                    raise
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout={usual}")


def _is_busy(error: OperationalError) -> bool:
    return getattr(error.orig, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
