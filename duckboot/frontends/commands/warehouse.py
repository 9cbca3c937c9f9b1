"""The warehouse that a command works in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import click

from duckboot.frontends.commands.parameters import bundled
from duckboot.notes import Note
from duckboot.request.errors import listing
from duckboot.support.credentials import without_credentials

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@dataclass(frozen=True)
class Remote:
    warehouse: str | None = field(default=None, repr=False)
    dialect: str | None = None

    def __bool__(self) -> bool:
        return self != Remote()


warehouse_options = bundled(
    "remote",
    Remote,
    click.option("--warehouse", metavar="URL", help="Warehouse that holds the source, and makes the cells."),
    click.option("--dialect", metavar="NAME", help="The warehouse's SQL dialect, which its URL also tells."),
)


def in_warehouse(
    verb: str,
    source: str,
    metrics: Any,
    options: Mapping[str, Any],
    connection: "DuckDBPyConnection",
    client: Any,
    remote: Remote,
) -> tuple[Any, list[Note]]:
    """The result, and a note if the check for autocorrelation, which reads rows, would have run."""
    from duckboot.api.verbs import Call
    from duckboot.tools.check.dependence import could_take_time

    call = Call.of(
        verb,
        source,
        metrics,
        options,
        connection=connection,
        client=client,
        warehouse=remote.warehouse,
        dialect=remote.dialect,
    )
    spec = call.spec
    taken = {name.lower() for name in (*spec.population.by, *spec.sampling.unit, spec.population.variant or "")}
    dates = [name for name in call.source.fetched.dates if name.lower() not in taken and could_take_time(spec)]
    checks = [Note("dates_in_warehouse", dates=listing(dates, 3))] if dates else []
    return call.result(), checks


def without_url(arguments: Sequence[str]) -> Iterator[str]:
    """A URL may hold a password in several places, so a page shows none of it."""
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if argument.startswith("--warehouse="):
            yield "--warehouse=URL"
        else:
            yield "URL" if before == "--warehouse" else without_credentials(argument)
