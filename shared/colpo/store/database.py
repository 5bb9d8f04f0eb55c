"""Connections and transactions, with durable commits on either database."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from colpo.domain.errors import ColpoError

_SQLITE_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    "foreign_keys=ON",
    "cache_size=-32768",
    "wal_autocheckpoint=8192",
    "journal_size_limit=67108864",
)

# The planner cannot see how many keys a batch has, and on a table that is small or not yet
# analysed it would compare every row with every key. Reports get sequential scans back.
_POSTGRESQL_OPTIONS = "-c timezone=UTC -c jit=off -c enable_seqscan=off -c random_page_cost=1.1"
_POSTGRESQL_READ = (
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL enable_seqscan=on"
)


class Database:
    """Opens nothing until it is used. `schema.open_database` also checks the schema."""

    def __init__(self, address: str, *, for_service: bool = False) -> None:
        """A service repeats a few statements for ever, and tries again when one fails."""
        url = _read_url(address)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.engine = (
            _sqlite_engine(url) if self.is_sqlite else _postgresql_engine(url, for_service)
        )

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction that commits at the end. SQLite runs one of these at a time."""
        with self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A view of the record as it stood at the first query, which blocks no writer."""
        # It ends in a commit, as a rollback would have psycopg drop its prepared statements.
        with self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN" if self.is_sqlite else _POSTGRESQL_READ)
            yield connection

    def close(self) -> None:
        self.engine.dispose()


def _read_url(address: str) -> URL:
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite")
    raise ColpoError("COLPO_DATABASE_URL must be postgresql://... or sqlite:///FILE")


def _sqlite_engine(url: URL) -> Engine:
    engine = create_engine(
        url, hide_parameters=True, connect_args={"timeout": 30, "isolation_level": None}
    )

    @event.listens_for(engine, "do_connect")
    def create_private_file(*_: object) -> None:
        path = Path(str(url.database))
        # Closing any descriptor of an open database would drop this process's locks on it.
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        for pragma in _SQLITE_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgresql_engine(url: URL, for_service: bool) -> Engine:
    return create_engine(
        url,
        hide_parameters=True,
        pool_pre_ping=not for_service,
        connect_args={
            "connect_timeout": 5,
            "keepalives_idle": 10,
            "tcp_user_timeout": 30_000,
            # A report's best plan depends on its filters.
            "prepare_threshold": 5 if for_service else None,
            "options": f"{_POSTGRESQL_OPTIONS} {url.query.get('options', '')}",
        },
    )
