"""The Dask cluster that a command works on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from duckboot.request.errors import DuckbootError, UsageError

scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Dask scheduler whose workers sketch the source's Parquet files."
)


@contextmanager
def cluster(address: str | None) -> Iterator[Any]:
    """A client of the scheduler, or None without an address."""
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
