"""A warehouse's connection, whichever driver made it. Nothing here shows a connection or a URL, in any message."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import field
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import pyarrow as pa

from duckboot.request.errors import DuckbootError, UsageError, quote_names
from duckboot.support.messages import without_credentials
from duckboot.support.records import record
from duckboot.warehouses import INSTALL
from duckboot.warehouses.dialects import CLICKHOUSE, DIALECTS, POSTGRES, SPARK, TRINO, Dialect, find_dialect

Rows = tuple[list[str], Sequence[Sequence[Any]]]  # the columns' names, and the rows

# By the package that a connection's class is in.
_DRIVERS = {"psycopg": POSTGRES, "psycopg2": POSTGRES, "chdb": CLICKHOUSE, "clickhouse_connect": CLICKHOUSE}
_DRIVERS |= {"pg8000": POSTGRES, "pyspark": SPARK, "trino": TRINO}
# By a URL's scheme, the module of the maker's driver.
_SCHEMES = dict.fromkeys(["postgresql", "postgres"], "psycopg") | {"trino": "trino.dbapi"}
_SCHEMES |= dict.fromkeys(["clickhouse", "chdb"], "clickhouse_connect.dbapi")
# A driver's own words may quote any part of a URL that it misread, so only their sense is passed on.
_FAILURES = {
    "too many|slots are reserved": "It has too many connections. Try again later.",
    "pg_hba": "It lets no such user in from this machine, or not without TLS. Ask its administrator.",
    "password|authenticat": "It did not accept the user and password. Check them, and percent-encode the password.",
    "does not exist|unknown database": "It has no such database or user. Check the URL.",
    "refused|timeout|timed out|resolve|not known|unreachable": "Nothing answers at that host and port. Check the URL.",
    r"\bSSL\b|certificate": "TLS could not be set up. Check the URL's options for it, and the certificate.",
    "": "The driver did not accept the URL, or the answer at that port. Check it, and percent-encode its password.",
}

logger = logging.getLogger("duckboot")


@record
class Session:
    """Runs statements on a warehouse's connection, whichever driver made it."""

    dialect: Dialect
    _run: Callable[[str], Rows] = field(repr=False)

    def rows(self, sql: str) -> Rows:
        """Return a statement's column names and rows. A driver's error is replaced by one that shows no credentials."""
        try:
            return self._run(sql)
        except MemoryError:
            raise
        except Exception as error:  # each driver has its own classes
            reason = _reason(error)
        raise DuckbootError(f"The warehouse says: {reason}")

    def value(self, sql: str) -> Any:
        return self.rows(sql)[1][0][0]

    def table(self, sql: str, schema: pa.Schema) -> pa.Table:
        """Return the query's rows. Only text, whole numbers and DOUBLEs travel, and some drivers give all as text."""
        rows = self.rows(sql)[1]
        logger.info("%s sent %d rows", self.dialect.name, len(rows))
        columns = zip(*rows, strict=True) if rows else [()] * len(schema)
        return pa.table([pa.array(data).cast(each.type) for data, each in zip(columns, schema, strict=True)], schema)


@contextmanager
def session(warehouse: Any, dialect: str | None) -> Iterator[Session]:
    """Yield a session on a connection or a URL, in the driver's dialect. Any transaction is left as it was found."""
    chosen = None if dialect is None else find_dialect(dialect)
    with ExitStack() as stack:
        connection = _driver_connection(warehouse, stack)
        driver = _package_of(connection)
        if driver not in _RUNNERS and not hasattr(connection, "cursor"):
            raise UsageError(
                "[[warehouse]] takes a URL, a DB-API or ADBC connection, a SQLAlchemy engine or connection, a "
                f"ClickHouse client or a SparkSession, not {type(connection).__name__}."
            )
        known = POSTGRES if _adbc_status(connection) else _DRIVERS.get(driver)
        if chosen and known and chosen is not known:
            raise UsageError(f"[[dialect]] is {chosen.name}, but the connection is to {known.name}. Leave it out.")
        if not (found := chosen or known):
            raise UsageError(
                f"The driver {driver} does not tell its dialect. Give [[dialect]]: {quote_names(DIALECTS)}."
            )
        opened = Session(found, partial(_RUNNERS.get(driver, _run_on_cursor), connection))
        with _rolled_back(opened, connection) if found.settings else nullcontext():
            yield opened


def _package_of(handle: Any) -> str:
    return type(handle).__module__.partition(".")[0]


def _driver_connection(warehouse: Any, stack: ExitStack) -> Any:
    """Return the driver's own connection behind a URL or a SQLAlchemy handle. One that is opened here joins `stack`."""
    if isinstance(warehouse, str):
        return stack.enter_context(closing(_connect(partial(_connect_to_url, warehouse))))
    if _package_of(warehouse) == "sqlalchemy" and hasattr(warehouse, "raw_connection"):  # an engine
        return stack.enter_context(closing(_connect(warehouse.raw_connection))).dbapi_connection
    if _package_of(warehouse) == "sqlalchemy" and hasattr(warehouse, "exec_driver_sql"):  # a connection
        return _connect(lambda: warehouse.connection.dbapi_connection)
    return warehouse


def _adbc_status(connection: Any) -> str | None:
    """Return the transaction's state under ADBC for Postgres, or None. Asking the driver's name would begin one."""
    if hasattr(connection, "adbc_connection"):
        with suppress(connection.Error):
            return str(connection.adbc_connection.get_option("adbc.postgresql.transaction_status"))
    return None


def _connect(connect: Callable[[], Any]) -> Any:
    """Return the connection that `connect` makes. A failure is reworded, since a driver's may quote the password."""
    try:
        return connect()
    except DuckbootError:
        raise
    except Exception as error:
        cause = next(words for pattern, words in _FAILURES.items() if re.search(pattern, str(error), re.I))
    # Outside the handler, so that the driver's error is not kept as this one's context.
    raise DuckbootError(f"Cannot connect to the warehouse. {cause}")


def _connect_to_url(url: str) -> Any:
    """Return a new connection by the driver for the URL's scheme, which is given the URL's parameters."""
    scheme = url.partition("://")[0]
    if scheme not in _SCHEMES:
        raise UsageError(
            f"[[warehouse]] takes a URL that starts with {quote_names(f'{each}://' for each in _SCHEMES)}."
        )
    if scheme == "chdb" and find_spec("chdb") is None:
        raise DuckbootError("A chdb:// URL needs chDB. Run: pip install chdb")
    try:
        driver = import_module(_SCHEMES[scheme])
    except ImportError as error:
        raise DuckbootError(f"A {scheme}:// URL needs {error.name or _SCHEMES[scheme]}. {INSTALL}") from None
    if scheme == "trino":
        return _connect_to_trino(driver, url)
    if scheme == "clickhouse":  # whose driver takes `secure` as a keyword, and not in a URL
        secure, options = _url_parameters(url, secure_by_default=False)
        return driver.connect(dsn=f"{url.partition('?')[0]}?{urlencode(options)}", secure=secure)
    if scheme == "chdb":  # its driver would take a first argument for a host
        return driver.connect(dsn=url)
    return driver.connect(url)


def _url_parameters(url: str, *, secure_by_default: bool) -> tuple[bool, dict[str, str]]:
    """Return whether a URL asks for TLS by its parameter `secure`, and its other parameters."""
    options = dict(parse_qsl(url.partition("?")[2], keep_blank_values=True))
    secure = options.pop("secure", str(secure_by_default)).lower()
    if secure not in ("true", "1", "false", "0"):
        raise UsageError("In the URL of [[warehouse]], secure must be true or false.")
    return secure in ("true", "1"), options


def _connect_to_trino(driver: Any, url: str) -> Any:
    """Return a connection to trino://user:password@host:port/catalog/schema, whose driver takes only keywords."""
    parts = urlsplit(url)
    secure, options = _url_parameters(url, secure_by_default=parts.password is not None or parts.port == 443)
    user = unquote(parts.username or "duckboot")
    keywords: dict[str, Any] = dict(zip(["catalog", "schema"], map(unquote, parts.path.split("/")[1:]), strict=False))
    keywords |= {name: {"true": True, "false": False}.get(value, value) for name, value in options.items()}
    if parts.password is not None:
        keywords["auth"] = import_module("trino.auth").BasicAuthentication(user, unquote(parts.password))
    keywords = {"http_scheme": "https" if secure else "http"} | keywords
    connection = driver.connect(parts.hostname, parts.port, user, **keywords)
    _run_on_cursor(connection, "SELECT 1")  # the driver does not reach the server until it is asked something
    return connection


def _run_on_cursor(connection: Any, sql: str) -> Rows:
    """Run a statement through a DB-API cursor, and return its column names and its rows."""
    with closing(connection.cursor()) as cursor:
        cursor.execute(sql)
        if not cursor.description:
            return [], []
        names, rows = [each[0] for each in cursor.description], cursor.fetchall()
    # A connection may be set to give each row as a dictionary.
    return names, [tuple(row.values()) for row in rows] if rows and isinstance(rows[0], dict) else rows


def _run_on_spark(spark: Any, sql: str) -> Rows:
    frame = spark.sql(sql)
    return frame.columns, frame.collect()


def _run_on_clickhouse_connect(connection: Any, sql: str) -> Rows:
    """Send the statement as it is, on a client or a DB-API connection's client. A cursor would turn each %% into %."""
    result = getattr(connection, "client", connection).query(sql)
    return list(result.column_names), result.result_rows


_RUNNERS = {"pyspark": _run_on_spark, "clickhouse_connect": _run_on_clickhouse_connect}


def _is_idle(connection: Any) -> bool:
    """Return whether the connection is known to be in no transaction. DB-API has no way to ask, so drivers differ.

    If it was in none, the transaction that our statements begin is ours to roll back.
    """
    psycopg_status = getattr(getattr(connection, "info", None), "transaction_status", None)
    pg8000_is_busy = getattr(connection, "_in_transaction", True)
    return _adbc_status(connection) == "idle" or psycopg_status == 0 or not pg8000_is_busy


@contextmanager
def _rolled_back(opened: Session, connection: Any) -> Iterator[None]:
    """Apply the dialect's settings, such as read-only, and on exit roll back all that was done on the connection.

    Inside a transaction this uses a savepoint, so that neither the settings nor an error reach the caller's own work.
    Otherwise it begins a transaction of its own.
    """
    was_idle = _is_idle(connection)  # an unknown driver keeps the transaction that any query would begin
    if _adbc_status(connection) == "intrans" and opened.value("SELECT txid_current_if_assigned()"):
        raise DuckbootError(
            "The connection has changes that are not committed, and ADBC would lose them if a query failed. "
            "Commit them first, or connect with psycopg."
        )
    try:
        opened.rows("SAVEPOINT duckboot")
        endings = ["ROLLBACK TO SAVEPOINT duckboot", "RELEASE SAVEPOINT duckboot"]
    except DuckbootError:  # there is no transaction, since the connection commits each statement
        opened.rows("BEGIN")
        endings, was_idle = ["ROLLBACK"], False
    try:
        for setting in opened.dialect.settings:
            opened.rows(setting)
        yield
    finally:
        with suppress(Exception):  # a lost connection has nothing to restore, and its first error says more
            # After an error, ADBC takes no statement in a transaction of its own making, even to return to a savepoint.
            if was_idle or (len(endings) > 1 and _adbc_status(connection) == "inerror"):
                connection.rollback()
            else:
                for ending in endings:
                    opened.rows(ending)


# What to do about some of Postgres's errors, by words in their messages.
_CURES = {
    'collation "und-x-icu"': " This database cannot change case as DuckDB does, so do that in the source's query.",
    "cannot convert infinity": " Leave out infinite dates and numbers in the source's query, with isfinite for a date.",
}


def _reason(error: Exception) -> str:
    """Return the start of a driver's error, fit to show: without the statement, any URL or control characters."""
    fields = error.args[0] if error.args else None  # pg8000 and trino give the fields of the server's message
    message = str(fields.get("M", fields.get("message")) if isinstance(fields, dict) else error)
    message = re.sub(r"^An error occurred while calling \S+\s+: ", "", message)  # which Spark puts before Java's own
    text = re.split(r"\n|\. In scope |: In scope |: while | Query was: ", message.strip())[0]
    text = re.sub(r"\w+://\S+", "its address", without_credentials(text))
    cure = next((cure for words, cure in _CURES.items() if words in text), "")
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", text)[:300].rstrip(".") + "." + cure
