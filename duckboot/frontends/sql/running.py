"""The runs of SQL statements in progress. DuckDB does not tell a UDF that its statement failed or was interrupted."""

import itertools
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any
from weakref import WeakValueDictionary

import duckdb

from duckboot.engine.failures import within_memory
from duckboot.engine.queries.running import QueryRun
from duckboot.engine.runs import Meter, Run
from duckboot.request.errors import DuckbootError
from duckboot.sources import access


@dataclass(frozen=True)
class StartingStatement:
    """The statement that began a run."""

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


def started(run: Run | QueryRun, origin: StartingStatement) -> int:
    """The run's number.

    A connection runs one statement at a time, so the runs of its earlier ones are over, as are a closed connection's.
    """
    _stop(lambda other: other.query != origin.query if other.ticket == origin.ticket else _is_closed(other.ticket))
    RUNS[number := next(_numbers)] = run, origin
    return number


@contextmanager
def resumed(number: int, last: bool = False) -> Iterator[Run]:
    """The run, which is let go after its `last` step. A failure ends the statement, and so all of its runs."""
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
    return [run.meter for run, _ in list(RUNS.values())]


def heed_interrupts(ticket: str) -> None:
    """Makes Ctrl-C stop this connection's runs, if it is the main thread that waits for them.

    DuckDB stops a statement only between calls of a UDF, and one call may resample for minutes.
    """
    if threading.current_thread() is not threading.main_thread():
        _in_background[ticket] = access.caller(ticket)
        return
    _in_background.pop(ticket, None)
    handler = signal.getsignal(signal.SIGINT)
    if callable(handler) and not isinstance(handler, _Interrupt):
        signal.signal(signal.SIGINT, _Interrupt(handler))


def until_interrupted() -> Callable[[float], None]:
    """A job's `advance` for a UDF that has no run. It raises once Ctrl-C has been pressed."""
    before = _interrupts

    def advance(share: float) -> None:
        if _interrupts != before:
            raise DuckbootError(_STOPPED)

    return advance


@dataclass(frozen=True)
class _Interrupt:
    """Does what the earlier handler did. Only if that raises does the statement end, and its runs with it."""

    earlier: Callable[[int, FrameType | None], Any]

    def __call__(self, number: int, frame: FrameType | None) -> None:
        global _interrupts
        try:
            self.earlier(number, frame)
        except BaseException:
            _interrupts += 1
            _stop(lambda origin: origin.ticket not in _in_background)
            raise


def _stop(chosen: Callable[[StartingStatement], bool], cause: str | None = None) -> None:
    for number, (run, origin) in list(RUNS.items()):
        if chosen(origin):
            run.meter.stop(cause or _STOPPED)
            _failures.append((number, run.meter.stopped_by or _STOPPED))
            RUNS.pop(number, None)


def _is_closed(ticket: str) -> bool:
    try:
        access.caller(ticket).cursor().close()
    except (DuckbootError, duckdb.ConnectionException):
        return True
    return False
