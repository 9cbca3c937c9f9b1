"""The runs that SQL statements have in progress, and how they are stopped.

One statement calls several UDFs, which find their shared run here by its number. DuckDB does not tell a UDF that its
statement failed or was interrupted, so this module must also notice which runs are over.
"""

import itertools
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any
from weakref import WeakValueDictionary

import duckdb

from duckboot.engine.failures import within_memory
from duckboot.engine.queries.running import QueryRun
from duckboot.engine.runs import Meter, Run
from duckboot.request.errors import DuckbootError
from duckboot.sources import access
from duckboot.support.records import record


@record
class StartingStatement:
    """The statement that began a run: the ticket that names its connection, and DuckDB's id for the query."""

    ticket: str
    query: int


_STOPPED = "The run was stopped."

RUNS: dict[int, tuple[Any, StartingStatement]] = {}
# The errors of the latest runs that failed. DuckDB shows that of whichever thread ends first, so all must raise it.
_failures: deque[tuple[int, str]] = deque(maxlen=64)
_numbers = itertools.count(1)
# By ticket, the connections that threads other than the main one use.
_in_background: WeakValueDictionary[str, duckdb.DuckDBPyConnection] = WeakValueDictionary()
_interrupts = 0


def start_run(run: Run | QueryRun, origin: StartingStatement) -> int:
    """Record a new run, and return the number by which the statement's later UDFs find it.

    Runs that failed statements left behind are dropped here. A connection runs one statement at a time, so the runs of
    its earlier statements are over, as are those of a closed connection. A run is the analysis behind one call of a
    `boot_` macro. `origin` has the id of its query, and a ticket that names its connection.
    """
    _stop(lambda other: other.query != origin.query if other.ticket == origin.ticket else _is_closed(other.ticket))
    RUNS[number := next(_numbers)] = run, origin
    return number


@contextmanager
def resume_run(number: int, last: bool = False) -> Iterator[Run]:
    """Yield the run (an analysis in progress) with this number, for one of a statement's UDFs to work on.

    `last` says that no UDF will need it afterwards, so it is forgotten. A failure in the block ends the statement, so
    it stops all of that statement's runs. Asking for a stopped run raises what stopped it.
    """
    if (entry := RUNS.get(number)) is None:
        raise DuckbootError(dict(_failures.copy()).get(number, _STOPPED))
    try:
        with within_memory():
            yield entry[0]
    except BaseException as error:
        run, origin = entry
        run.meter.stop(str(error))
        _stop(lambda other: other == origin, run.meter.stopped_by)
        raise
    finally:
        if last:
            RUNS.pop(number, None)


def meters() -> list[Meter]:
    """Return the progress meter of every run in progress."""
    return [run.meter for run, _ in list(RUNS.values())]


def heed_interrupts(ticket: str) -> None:
    """Make Ctrl-C stop the runs of this ticket's connection, if it is the main thread that waits for them.

    DuckDB stops a statement only between calls of a UDF, and one call may resample for minutes. So this wraps the
    process's handler of SIGINT, once. Called from any other thread, it only records the connection as one that Ctrl-C
    must leave running. A ticket is the name by which UDFs find a connection.
    """
    if threading.current_thread() is not threading.main_thread():
        _in_background[ticket] = access.caller(ticket)
        return
    _in_background.pop(ticket, None)
    handler = signal.getsignal(signal.SIGINT)
    if callable(handler) and not isinstance(handler, _Interrupt):
        signal.signal(signal.SIGINT, _Interrupt(handler))


def until_interrupted() -> Callable[[float], None]:
    """Return a progress callback that raises once Ctrl-C has been pressed, for a UDF that has no run to stop."""
    before = _interrupts

    def advance(share: float) -> None:
        if _interrupts != before:
            raise DuckbootError(_STOPPED)

    return advance


@record
class _Interrupt:
    """This handler of Ctrl-C wraps the one that was installed before it."""

    earlier: Callable[[int, FrameType | None], Any]

    def __call__(self, number: int, frame: FrameType | None) -> None:
        """Call the earlier handler. If it raises, the main thread's statement will end, so stop its runs too."""
        global _interrupts
        try:
            self.earlier(number, frame)
        except BaseException:
            _interrupts += 1
            _stop(lambda origin: origin.ticket not in _in_background)
            raise


def _stop(chosen: Callable[[StartingStatement], bool], cause: str | None = None) -> None:
    """Stop and forget each run whose statement is `chosen`, and keep the cause for its other UDFs to raise."""
    for number, (run, origin) in list(RUNS.items()):
        if chosen(origin):
            run.meter.stop(cause or _STOPPED)
            _failures.append((number, run.meter.stopped_by or _STOPPED))
            RUNS.pop(number, None)


def _is_closed(ticket: str) -> bool:
    """Return whether the ticket's connection has been closed or collected."""
    try:
        access.caller(ticket).cursor().close()
    except (DuckbootError, duckdb.ConnectionException):
        return True
    return False
