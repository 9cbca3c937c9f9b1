"""Messages spell an option as their reader types it.

A message marks an option as [[metric_window]], an option and its value as [[scheme=poisson]], a switch that is on as
[[independent=true]], and a verb as [[query()]]. Errors, notes and `stopping.failure` spell the marks as they are made.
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
    token = _interface.set(interface)
    try:
        yield
    finally:
        _interface.reset(token)


def in_this_interface(function: Callable[P, T]) -> Callable[P, T]:
    """For another thread to call, which would otherwise speak Python."""
    interface = _interface.get()

    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        with speaking(interface):
            return function(*arguments, **keywords)

    return call


def spelt(text: str) -> str:
    return MARK.sub(partial(_spelling, _interface.get()), text) if "[[" in text else text


def _spelling(interface: Interface, mark: re.Match[str]) -> str:
    name, is_verb, value = mark.groups()
    if is_verb:
        return _VERBS[interface].format(name)
    if interface == "shell":
        flag = f"--{name.replace('_', '-')}"
        return flag if value in (None, "true") else f"{flag} {value}"
    if interface == "sql" and name == "where":
        name = '"where"'
    if value is None:
        return name
    if value == "true":
        value = "True" if interface == "python" else value
    elif not value[0].isdigit():
        value = f'"{value}"' if interface == "toml" else f"'{value}'"
    return _ASSIGNMENTS[interface].format(name, value)
