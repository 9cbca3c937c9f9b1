"""Click's options, made from those that the library declares, and the arguments that several commands share."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import wraps
from typing import Any

import click

from duckboot.request.errors import UsageError
from duckboot.request.file_options import FileOptions
from duckboot.request.options import Option, options_declared_by

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

SOURCE_HELP = """SOURCE is a file, glob or folder (Parquet, CSV, TSV, JSON, JSON Lines, xlsx), a table or view of --db,
a SELECT query, or - for standard input."""


def stack_options(*decorators: Decorator) -> Decorator:
    """Return one decorator that applies several, so that their options show in --help in this order."""

    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def bundle_options(name: str, holder: Any, *options: Decorator, **fixed: Any) -> Decorator:
    """Return a decorator that adds these options, and passes them to the command as one argument called `name`.

    That argument is an instance of the dataclass `holder`, made from the options and from the `fixed` values.
    """

    def gather(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def command(**given: Any) -> Any:
            values = {field.name: given.pop(field.name) for field in fields(holder) if field.name in given}
            return function(**given, **{name: holder(**values, **fixed)})

        return command

    return stack_options(*options, gather)


def declared_options(holder: Any, verb: str | None = None) -> Decorator:
    """Return a decorator that adds an option for each one that the dataclass `holder` declares for this verb.

    An option that is left out arrives as None. The library checks the values, as it does for Python and SQL.
    """
    return options_for(options_declared_by(holder, verb))


def options_for(options: Mapping[str, Option]) -> Decorator:
    return stack_options(*(_click_option(name, option) for name, option in options.items()))


def _click_option(name: str, option: Option) -> Decorator:
    """Return the click option for a declared one. Its kind decides how it is typed, and what its help adds."""
    settings: dict[str, Any] = {}
    remark = "" if option.default is None or option.kind == "switch" else f"  [default: {option.default}]"
    match option.kind:
        case "text" if name == "where":
            settings = {"multiple": True, "metavar": "SQL", "callback": lambda _, __, conditions: _all_of(conditions)}
            remark = " Repeatable."
        case "switch":
            settings = {"is_flag": True}
        case "integer" | "number":
            settings = {"type": int if option.kind == "integer" else float, "metavar": option.kind.upper()}
        case "choice":
            settings = {"metavar": "WORD", "shell_complete": click.Choice(option.choices).shell_complete}
            remark = f" One of: {' | '.join(option.choices)}{remark}"
        case "source":
            settings = {"type": click.Path(readable=False), "metavar": "SOURCE"}
        case "names" | "labels":
            settings = {"multiple": True, "metavar": "NAME", "callback": lambda _, __, names: list(names) or None}
            remark = " Repeatable."
        case "length" | "days" | "moment":
            settings = {"metavar": option.kind.upper()}
        case "window":
            settings = {"multiple": True, "metavar": "[NAME=]WINDOW"}
            settings["callback"] = lambda _, __, pairs: _parse_pairs(name, option, pairs)
            remark = " Repeatable, with each metric's name."
        case "mapping":
            value = "|".join(option.choices) or "NUMBER"
            settings = {"multiple": True, "metavar": f"NAME={value}"}
            settings["callback"] = lambda _, __, pairs: _parse_pairs(name, option, pairs)
            remark = " Repeatable."
    return click.option(f"--{name.replace('_', '-')}", name, default=None, help=option.help + remark, **settings)


def _all_of(conditions: tuple[str, ...]) -> str | None:
    """Return the repeated --where conditions as one that requires them all, or None if there are none."""
    if len(conditions) > 1:
        return " AND ".join(f"({condition})" for condition in conditions)
    return conditions[0] if conditions else None


def _parse_pairs(name: str, option: Option, pairs: tuple[str, ...]) -> Any:
    """Return a repeated NAME=VALUE option as a dict, or None if it was not given.

    A lone word such as `--split equal`, or a lone window for all the metrics, comes back as text. `name` is what an
    error calls the option. Values become numbers, unless the option takes choices or windows of time.
    """
    if len(pairs) == 1 and (pairs[0] in option.words or (option.kind == "window" and "=" not in pairs[0])):
        return pairs[0]
    mapping: dict[str, Any] = {}
    for pair in pairs:
        key, equals, value = pair.rpartition("=")  # a metric's name may hold an equals sign
        if not equals:
            raise UsageError(f"[[{name}]] takes NAME=VALUE, not {pair!r}. Repeat the option for each name.")
        if key in mapping:
            raise UsageError(f"[[{name}]] gives {key!r} twice. Keep one.")
        mapping[key] = value if option.choices or option.kind == "window" else click.FLOAT(value)
    return mapping or None


source_argument = click.argument("source", type=click.Path(readable=False, allow_dash=True))
reading_options = declared_options(FileOptions)
metric_option = click.option(
    "-m",
    "--metric",
    "metrics",
    multiple=True,
    required=True,
    metavar="SQL",
    help="Aggregate to estimate, such as 'avg(x)' or 'sum(a) / sum(b) AS rate'. Repeatable.",
)
