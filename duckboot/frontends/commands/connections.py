"""What a command works on: a DuckDB database, and perhaps a Dask cluster or a warehouse."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field
from typing import TYPE_CHECKING, Any

import click

from duckboot.frontends.commands.parameters import bundle_options
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.support.messages import without_credentials
from duckboot.support.records import record

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MOST_THREADS = 1_024


@record
class Database:
    """The options that say which DuckDB database to open, and how much of the machine it may use."""

    db: str | None = None
    threads: int | None = None
    memory_limit: str | None = None
    storage: str | None = None  # the oldest DuckDB that must be able to open a new file

    @contextmanager
    def connect(self, writes: bool = False) -> Iterator["DuckDBPyConnection"]:
        """Yield a connection, which is read-only unless the command `writes`, and close it afterwards.

        It spills to a temporary folder of its own. DuckDB's errors within the block come out as duckboot's.
        """
        import logging
        from concurrent.futures import ThreadPoolExecutor
        from tempfile import TemporaryDirectory

        import duckdb

        from duckboot.support import private

        with TemporaryDirectory(prefix="duckboot-") as spill:
            # DuckDB opens a database without holding Python's lock, so the user's and
            # our private one both open while the engine is imported.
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
        """Return a new connection that spills to the folder `spill`, or raise an error that names the bad option.

        A database file is opened read-only, and must exist, unless the command `writes`.
        """
        import duckdb

        config: dict[str, Any] = {"temp_directory": spill, "autoinstall_known_extensions": False}
        if self.threads:
            config["threads"] = self.threads
        if self.storage:
            config["storage_compatibility_version"] = self.storage
        if self.memory_limit is not None:
            config["memory_limit"] = self.memory_limit
            try:
                # A trial connection in memory tells a bad size apart from a database that cannot be opened.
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


def _start_logging(context: click.Context, _: click.Parameter, verbose: bool) -> None:
    """Send duckboot's log to standard error if --verbose is given. Click calls this as it parses that option."""
    if verbose:
        import logging

        logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
        logging.getLogger("duckboot").setLevel(logging.DEBUG)


database_options = bundle_options(
    "database",
    Database,
    click.option("--db", type=click.Path(dir_okay=False), help="DuckDB database; read-only unless written to."),
    click.option("--threads", type=click.IntRange(1, MOST_THREADS), metavar="INTEGER", help="Threads for DuckDB."),
    click.option("--memory-limit", metavar="SIZE", help="Memory for DuckDB, such as 2GB."),
    click.option(
        "-v", "--verbose", is_flag=True, expose_value=False, callback=_start_logging, help="Log to standard error."
    ),
)


# A Dask cluster.


scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Dask scheduler whose workers sketch the source's Parquet files."
)


@contextmanager
def dask_client(address: str | None) -> Iterator[Any]:
    """Yield a client of the Dask scheduler at this address, and close it afterwards. With no address, yield None."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise DuckbootError("--scheduler needs Dask. In duckboot's clone, run: pip install '.[dask]'") from None
    try:
        client = Client(address, set_as_default=False)
    except ValueError:
        raise UsageError(f"--scheduler takes an address such as tcp://host:8786, not {address!r}.") from None
    except OSError:
        raise DuckbootError(f"No Dask scheduler answers at {address!r}. Start it, or check the address.") from None
    with client:
        yield client


# A warehouse.


@record
class WarehouseOptions:
    """The options that name a warehouse. It is false if neither is given."""

    warehouse: Any = field(default=None, repr=False)  # a URL or, from Python, a connection
    dialect: str | None = None

    def __bool__(self) -> bool:
        return self != WarehouseOptions()


warehouse_options = bundle_options(
    "remote",
    WarehouseOptions,
    click.option("--warehouse", metavar="URL", help="Warehouse that holds the source, and makes the cells."),
    click.option("--dialect", metavar="NAME", help="The warehouse's SQL dialect, which its URL also tells."),
)


def without_url(arguments: Sequence[str]) -> Iterator[str]:
    """Yield the command's arguments with the warehouse's URL, and any credentials in SQL, left out.

    A URL may hold a password in several places, so a report shows none of it.
    """
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if argument.startswith("--warehouse="):
            yield "--warehouse=URL"
        else:
            yield "URL" if before == "--warehouse" else without_credentials(argument)
