"""The DuckDB connection that a command works on."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from duckboot.frontends.commands.parameters import bundled
from duckboot.request.errors import DuckbootError, UsageError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MOST_THREADS = 1_024


@dataclass(frozen=True)
class Database:
    db: str | None = None
    threads: int | None = None
    memory_limit: str | None = None
    storage: str | None = None  # the oldest DuckDB that must be able to open a new file

    @contextmanager
    def connect(self, writes: bool = False) -> Iterator["DuckDBPyConnection"]:
        """Read-only unless the command `writes`. DuckDB's errors within the block come out as duckboot's."""
        import logging
        from concurrent.futures import ThreadPoolExecutor
        from tempfile import TemporaryDirectory

        import duckdb

        from duckboot.support import private

        with TemporaryDirectory(prefix="duckboot-") as spill:
            # DuckDB opens a database without holding Python's lock, so both open while the engine loads.
            with ThreadPoolExecutor(1) as pool:
                opening = pool.submit(self._open, writes, spill)
                pool.submit(lambda: private.cursor().close())
                from duckboot.engine.failures import explained

            with opening.result() as connection:
                logging.getLogger(__name__).info("Connected to DuckDB %s", duckdb.__version__)
                try:
                    yield connection
                except duckdb.Error as error:
                    raise explained(error) from None

    def _open(self, writes: bool, spill: str) -> "DuckDBPyConnection":
        import duckdb

        config: dict[str, Any] = {"temp_directory": spill, "autoinstall_known_extensions": False}
        config |= {"threads": self.threads} if self.threads else {}
        config |= {"storage_compatibility_version": self.storage} if self.storage else {}
        if self.memory_limit is not None:
            config["memory_limit"] = self.memory_limit
            try:
                duckdb.connect(config=config).close()
            except duckdb.Error:
                raise UsageError(f"--memory-limit must be a size such as 500MB, not {self.memory_limit!r}.") from None
        if re.match("(postgres|clickhouse).*://", self.db or ""):  # which may hold a password
            raise UsageError("--db takes a DuckDB file. Give a URL as --warehouse.")
        if self.db and not writes and not os.path.exists(self.db):
            raise DuckbootError(f"The database {self.db!r} does not exist. Check the path.")
        try:
            return duckdb.connect(self.db or ":memory:", read_only=bool(self.db) and not writes, config=config)
        except duckdb.Error as error:
            reason = str(error).splitlines()[0]
            if "lock" in reason.replace(self.db or "", "").lower():
                reason = "Another program has it locked. Close that program's connection, or work on a copy."
            raise DuckbootError(f"Cannot open the database {self.db!r}. {reason}") from None


def _log(context: click.Context, _: click.Parameter, verbose: bool) -> None:
    if verbose:
        import logging

        logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
        logging.getLogger("duckboot").setLevel(logging.DEBUG)


database_options = bundled(
    "database",
    Database,
    click.option("--db", type=click.Path(dir_okay=False), help="DuckDB database; read-only unless written to."),
    click.option("--threads", type=click.IntRange(1, MOST_THREADS), metavar="INTEGER", help="Threads for DuckDB."),
    click.option("--memory-limit", metavar="SIZE", help="Memory for DuckDB, such as 2GB."),
    click.option("-v", "--verbose", is_flag=True, expose_value=False, callback=_log, help="Log to standard error."),
)
