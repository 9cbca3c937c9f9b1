"""The spelling of options in messages, as their reader types them in Python, SQL, the shell or a TOML file.

A message marks an option as [[metric_window]], an option and its value as [[scheme=poisson]], a switch that is on as
[[independent=true]], and a verb as [[query()]]. Errors, notes and `sql_text.failure` replace the marks.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Literal, ParamSpec, TypeVar

Interface = Literal["python", "sql", "shell", "toml"]
P = ParamSpec("P")
T = TypeVar("T")

MARK = re.compile(r"\[\[([a-z_]+)(?:(\(\))|=([\w.+-]+))?\]\]")
_ASSIGNMENTS = {"python": "{}={}", "sql": "{} := {}", "toml": "{} = {}"}
_VERBS = {"python": "{}", "sql": "boot_{}", "shell": "duckboot {}", "toml": "duckboot {}"}
_interface: ContextVar[Interface] = ContextVar("interface", default="python")


@contextmanager
def speaking(interface: Interface) -> Iterator[None]:
    """Make the messages within the block spell options as a user of this interface types them."""
    token = _interface.set(interface)
    try:
        yield
    finally:
        _interface.reset(token)


def in_this_interface(function: Callable[P, T]) -> Callable[P, T]:
    """Return the function wrapped so that, on another thread, its messages spell options as this thread's do.

    The interface is how the user called us: from Python, SQL, the shell or a TOML file. A new thread does not inherit
    it, so its messages would otherwise be spelt for Python.
    """
    interface = _interface.get()

    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        with speaking(interface):
            return function(*arguments, **keywords)

    return call


def spell_marks(text: str) -> str:
    """Return the text with each marked option spelt for the current interface."""
    return MARK.sub(partial(_spell_mark, _interface.get()), text) if "[[" in text else text


def _spell_mark(interface: Interface, mark: re.Match[str]) -> str:
    """Return an option that a message names in double brackets, as a user of this interface would type it.

    For example, [[scheme=poisson]] is `--scheme poisson` in the shell, and `scheme := 'poisson'` in SQL. `mark` is a
    match of MARK, which may also name a verb, as [[query()]] does.
    """
    name, is_verb, value = mark.groups()
    if is_verb:
        return _VERBS[interface].format(name)
    if interface == "shell":
        flag = f"--{name.replace('_', '-')}"
        return flag if value in (None, "true") else f"{flag} {value}"
    if interface == "sql" and name == "where":
        name = '"where"'  # a reserved word
    if value is None:
        return name
    if value == "true":
        value = "True" if interface == "python" else value
    elif not value[0].isdigit():
        value = f'"{value}"' if interface == "toml" else f"'{value}'"
    return _ASSIGNMENTS[interface].format(name, value)


# The removal of passwords, which a query or a URL may hold, from messages and reports.


_STRING = r"""'(?:[^'\\]|\\.)*+'"""
# The table functions of ClickHouse and Postgres that reach another server.
_REMOTE = "s3|gcs|azureBlobStorage|iceberg|deltaLake|hudi|url|remote|mysql|postgresql|mongodb|redis|jdbc|odbc|dblink"
_CALL = re.compile(rf"\b(?:{_REMOTE})(?:Cluster|Secure|S3|Azure)*\s*\((?:{_STRING}|[^')])*+", re.I | re.S)
_SECRET_OPTION = re.compile(
    r"([?&][\w-]*(?:token|signature|sig|secret|key|credential|password)[\w-]*=|\bpassword=)[^&\s'\"]+", re.IGNORECASE
)
# People leave / and @ unescaped in a password, and a URL that was taken for a path has one / after its scheme.
_PASSWORD = re.compile(r"(\w\w://?[^/\s:]*:)\S+(?=@)")


def without_passwords(text: str) -> str:
    """Return the text with stars in place of the password or the signed token of any URL in it."""
    return _PASSWORD.sub(r"\1***", _SECRET_OPTION.sub(r"\1***", text))


def without_credentials(sql: str) -> str:
    """Return the SQL with dots in place of the strings that it gives to a function that reaches another server."""
    return _CALL.sub(lambda call: re.sub(_STRING, "'...'", call[0], flags=re.S), sql)
