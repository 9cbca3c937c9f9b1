"""SQL that stops a statement with one of our messages."""

import re

from duckboot.support.interfaces import spelt
from duckboot.support.quoting import literal

_OPENING = "error('duckboot: "
_TOKENS = re.compile(r"""error\('duckboot: (?:[^']|'')*+'|'[^']*'|"[^"]*"|--.*|[()]""")
_AS_PARSER_ERROR = "error(json_deserialize_sql(json_object('error', true, 'error_type', '', 'error_message', "


def failure(message: str) -> str:
    """An expression of any type that raises the message where it is evaluated. The prefix marks it as ours."""
    return f"error({literal('duckboot: ' + spelt(message))})"


def succeeded(outcome: str) -> str:
    """A condition that holds if a UDF's outcome has a value, and otherwise raises its failure."""
    return f"CASE WHEN {outcome}['failure'] IS NULL THEN true ELSE error({outcome}['failure']) END"


def value_of(call: str) -> str:
    """The value of a UDF's call, which the lambda lets us make only once. It is copied, so it should be small."""
    return f"list_transform([{call}], lambda _got: CASE WHEN {succeeded('_got')} THEN _got['value'] END)[1]"


def failure_with(message: str, *values: str) -> str:
    """The same, with the value of an expression in place of each {} in the message."""
    first, *others = map(literal, spelt(f"duckboot: {message}").split("{}"))
    return f"error({first}{''.join(f' || {sql} || {text}' for sql, text in zip(values, others, strict=True))})"


def can_fail(sql: str) -> bool:
    return _OPENING in sql


def recoverable(sql: str) -> str:
    """The statement with each of our failures raised as a parser error, which a transaction can outlive.

    An `error()` always aborts the transaction. `json_deserialize_sql` raises a parser error at run time.
    """
    if not can_fail(sql):
        return sql
    closings: list[str] = []

    def rewritten(token: re.Match[str]) -> str:
        text = token[0]
        if text.startswith(_OPENING):
            closings.append(")))")
            return _AS_PARSER_ERROR + text.removeprefix("error(")
        if text == "(":
            closings.append(")")
        return closings.pop() if text == ")" and closings else text

    return _TOKENS.sub(rewritten, sql)
