"""Kinds of option, and the check that each kind applies to a value.

An option is a dataclass field made by `option`. The SQL macros, the command line and the reference page all read
those fields.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import timedelta
from functools import cache
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any, Literal, TypeVar, cast

from duckboot.request import times
from duckboot.request.errors import UsageError, suggestion

Kind = Literal[
    "text",
    "label",
    "labels",
    "names",
    "choice",
    "integer",
    "days",
    "number",
    "switch",
    "mapping",
    "source",
    "length",
    "window",
    "moment",
]
T = TypeVar("T")


@dataclass(frozen=True)
class Option:
    """The declaration of one option: its kind of value, its help, its default and the values that it allows.

    `choices` and the bounds apply to the value, or to each value of a mapping. An integer may equal a bound, and any
    other number must lie strictly between them.
    """

    kind: Kind
    help: str
    default: Any = None
    verbs: tuple[str, ...] = ()  # those that take the option; all of them if empty
    choices: tuple[str, ...] = ()
    least: float = -math.inf
    most: float = math.inf
    words: tuple[str, ...] = ()  # what may be given in place of a mapping, such as 'equal'
    cure_at_bound: str = ""  # is added to the error for a number that equals one of its bounds
    least_percentage: float = 1  # a share that is given as this or more is taken for a percentage, in the error's hint

    def checked(self, name: str, value: Any) -> Any:
        """Return a user's value in the one form that a request stores, or raise if this option cannot take it.

        `name` is what the error calls the option.
        """
        match self.kind:
            case "text":
                return _text(name, value)
            case "labels" if isinstance(value, list | tuple):
                labels = tuple(dict.fromkeys(map(_label, value)))
                return labels[0] if len(labels) == 1 else labels or None
            case "label" | "labels":
                return _label(value)
            case "names":
                names = value if isinstance(value, list | tuple) else [value]
                return tuple(dict.fromkeys(_text(name, item) for item in names))
            case "switch":
                if value not in (True, False):
                    raise UsageError(f"{name} must be true or false, not {value!r}.")
                return bool(value)
            case "mapping":
                return self._mapping(name, value)
            case "source":
                return value
            case "length":
                times.duration(text := times.length_text(value, name), name)
                return text
            case "window" if isinstance(value, Mapping):
                return {_label(key): _window(f"{name} for {key!r}", item) for key, item in value.items()} or None
            case "window":
                return _window(name, value)
            case "days" if isinstance(value, str | timedelta):
                text = times.length_text(value, name)
                days = int(text) if text.isdecimal() else times.duration(text, name, may_be_zero=True) / times.DAY
                return self._scalar(name, days)
            case "moment":
                return times.moment_text(value, name)
        return self._scalar(name, value)

    def _mapping(self, name: str, value: Any) -> Any:
        """Return a mapping with its keys as labels and its values checked, or one of the words allowed in its place."""
        if isinstance(value, str) and value in self.words:
            return value
        if not isinstance(value, Mapping):
            other = "".join(f" or {word!r}" for word in self.words)
            raise UsageError(f"{name} must map names to values{other}, not {value!r}.")
        return {_label(key): self._scalar(f"{name} for {key!r}", item) for key, item in value.items()} or None

    def _scalar(self, name: str, value: Any) -> Any:
        """Return a single choice or number, or raise an error that gives the allowed values and the likely one."""
        if self.choices:
            if not isinstance(value, str) or value not in self.choices:
                raise UsageError(f"{name} cannot be {value!r}. {suggestion(value, self.choices)}")
            return value
        if isinstance(value, bool) or not isinstance(value, Real) or value != value:  # only NaN differs from itself
            raise UsageError(f"{name} must be a number, not {value!r}.")
        number: Any = int(value) if isinstance(value, Integral) else float(value)
        if self.kind in ("integer", "days"):
            if not self.least <= number <= self.most or number != int(number):
                nearest = int(min(max(number, self.least), self.most))
                raise UsageError(
                    f"{name} must be a whole number from {self.least:,} to {self.most:,}, not {value}. "
                    f"The nearest is {nearest:,}."
                )
            return int(number)
        if not self.least < number < self.most:
            rule = f"above {self.least:g}" + (f" and below {self.most:g}" if self.most < math.inf else "")
            raise UsageError(f"{name} must be {rule}, not {value}. {self._cure(number)}".rstrip())
        return float(number)

    def _cure(self, number: float) -> str:
        """Return the advice for a number that is out of bounds, or '' if there is none."""
        if number in (self.least, self.most):
            return self.cure_at_bound
        if self.most == 1 and self.least_percentage <= number < 100:
            return f"Did you mean {number / 100:g}?"
        return ""


def option(kind: Kind, help: str, default: Any = None, **rules: Any) -> Any:
    """Return a dataclass field that declares an option. `rules` are the other fields of `Option`.

    An option of the kind "names" always defaults to (), and a "switch" to False, whatever `default` is.
    """
    if kind == "names":
        default = ()
    elif kind == "switch":
        default = False
    return field(default=default, metadata={"option": Option(kind, help, default, **rules)})


@cache
def options_declared_by(holder: Any, verb: str | None = None) -> MappingProxyType[str, Option]:
    """Return the options that a dataclass declares, by name, or only those that `verb`, such as "ci", takes.

    Those of its fields that are dataclasses themselves are included. The SQL macros and the command line make their
    parameters from these, and `check_given` checks values against them.
    """
    options: dict[str, Option] = {}
    for member in fields(holder):
        if member.metadata:
            options[member.name] = member.metadata["option"]
        elif is_dataclass(member.type):
            options |= options_declared_by(cast(Any, member.type))
    if verb is not None:
        options = {name: option for name, option in options.items() if not option.verbs or verb in option.verbs}
    return MappingProxyType(options)


def check_given(holder: Any, verb: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the given options in their stored forms, without those that are None, which stands for the default.

    Raise if a value is wrong, or if the dataclass `holder` declares no such option for this verb.
    """
    options = options_declared_by(holder, verb)
    for name in given:
        if name == "warehouse":  # which the verbs that work there have taken out already
            raise UsageError("Only ci, compare and run take [[warehouse]]. For anything else, extract the rows first.")
        if name not in options:
            other = options_declared_by(holder).get(name)
            cure = f"It belongs to {other.verbs[0]}." if other else suggestion(name, options)
            raise UsageError(f"{verb} has no option {name!r}. {cure}")
    return {name: options[name].checked(f"[[{name}]]", value) for name, value in given.items() if value is not None}


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise UsageError(f"{name} must be text that is not blank, not {value!r}.")
    return value


def _window(name: str, value: Any) -> str:
    """Return a window of time as text, having checked that it parses."""
    times.TimeWindow.of(text := times.length_text(value, name), name)
    return text


def _label(value: Any) -> str:
    """Return a value as the text that DuckDB prints for it, so that it matches an arm's label."""
    return str(value).lower() if type(value).__name__ == "bool" else str(value)  # NumPy's bool has that name too
