"""A plain connection to a store's database. Unlike MLflow's, it never migrates."""

import contextlib
import itertools
import sqlite3
import time
from collections.abc import Iterator, Sequence
from typing import Any

from gdbench.errors import StoreError
from gdbench.tracking.address import Address

LOCK_SECONDS = 15
_MOST_VALUES, _ROWS_A_STATEMENT = 30_000, 2000
_ADVISORY_LOCK = int.from_bytes(b"gdbench")


class Database:
    """One connection. Statements mark their values with `?`, whatever the driver."""

    def __init__(self, address: Address) -> None:
        self.is_sqlite = address.dialect == "sqlite"
        self._connection: Any
        self.most_values = _MOST_VALUES
        if address.file:
            uri = f"{address.file.as_uri()}?mode=rw"
            self._connection = sqlite3.connect(
                uri, timeout=LOCK_SECONDS, isolation_level=None, uri=True
            )
            allowed = self._connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)
            self.most_values = min(allowed, _MOST_VALUES)
            # Room for a whole transaction, which then keeps readers out only while it commits.
            self.query("PRAGMA cache_size = -131072")
            return
        import sqlalchemy

        options = {"connect_timeout": 8} if address.dialect == "postgresql" else {}
        try:
            self._engine = sqlalchemy.create_engine(
                address.uri,
                isolation_level="AUTOCOMMIT",
                poolclass=sqlalchemy.NullPool,
                # Its rollback on closing would log a traceback if the connection was lost.
                pool_reset_on_return=None,
                connect_args=options,
            )
        except ImportError as error:
            raise StoreError(
                f"{address.shown} needs the driver {error.name}. For PostgreSQL, install gdbench "
                "with its extra [postgres] and write postgresql+psycopg://. For MySQL, install "
                "pymysql and write mysql+pymysql://."
            ) from None
        self._connection = self._engine.raw_connection()
        if options:
            self.query(f"SET lock_timeout = '{LOCK_SECONDS}s'")

    def _cursor(self, statement: str, values: Sequence[Any]) -> Any:
        cursor = self._connection.cursor()
        cursor.execute(statement if self.is_sqlite else statement.replace("?", "%s"), values)
        return cursor

    def query(self, statement: str, *values: Any) -> list[Any]:
        """Run a statement, and return its rows."""
        cursor = self._cursor(statement, values)
        return list(cursor.fetchall()) if cursor.description else []

    def tables(self) -> set[str]:
        """The names of the tables."""
        if self.is_sqlite:
            return {name for (name,) in self.query("SELECT name FROM sqlite_master")}
        import sqlalchemy

        return set(sqlalchemy.inspect(self._engine).get_table_names())

    def columns(self, table: str) -> set[str]:
        """The names of a table's columns."""
        cursor = self._cursor(f"SELECT * FROM {table} WHERE 1 = 0", ())
        return {column[0] for column in cursor.description}

    def insert(
        self, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], clash: str = ""
    ) -> None:
        """Add rows. `clash` says what to do with one whose key is taken."""
        target = f"{table} ({', '.join(columns)})"
        cursor = self._connection.cursor()
        if hasattr(cursor, "copy") and not clash:
            with cursor.copy(f"COPY {target} FROM STDIN") as stream:
                for row in rows:
                    stream.write_row(row)
            return
        # Each statement gives up the GIL and must wait to get it back, so each has many rows. Most
        # have the same number, so that they are parsed only once.
        size = min(self.most_values // len(columns), _ROWS_A_STATEMENT)
        marks = f"({','.join('?' * len(columns))})"
        ending = f" ON CONFLICT {clash}" if clash else ""
        # A failure undoes the whole transaction, so SQLite need not be able to undo one statement.
        verb = "INSERT OR FAIL" if self.is_sqlite else "INSERT"
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            statement = f"{verb} INTO {target} VALUES {','.join([marks] * len(part))}{ending}"
            self._cursor(statement, list(itertools.chain.from_iterable(part)))

    def _begin(self) -> None:
        if not self.is_sqlite:
            self.query("BEGIN")
            self.query(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})")
            return
        # SQLite's own waiting backs off, and a busy writer would then starve this one.
        self.query("PRAGMA busy_timeout = 0")
        deadline = time.monotonic() + LOCK_SECONDS
        try:
            while True:
                try:
                    self.query("BEGIN IMMEDIATE")
                    return
                except sqlite3.OperationalError as error:
                    if "locked" not in str(error) or time.monotonic() > deadline:
                        raise
                    time.sleep(0.002)
        finally:
            self.query(f"PRAGMA busy_timeout = {LOCK_SECONDS * 1000}")

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """A transaction that waits for those of all other gdbench processes."""
        self._begin()
        try:
            yield
            self.query("COMMIT")
        except BaseException:
            with contextlib.suppress(Exception):
                self.query("ROLLBACK")
            raise

    def close(self) -> None:
        """End the connection."""
        self._connection.close()
