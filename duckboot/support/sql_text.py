"""Small pieces of SQL: a user's text quoted so that it stays text, and expressions that raise our messages."""

import re
from collections.abc import Mapping

from duckboot.support.messages import spell_marks


def identifier(name: str) -> str:
    """Return the name of a column or a table in double quotes."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """Return the text as a SQL string."""
    return "'" + text.replace("'", "''") + "'"


def struct_of(fields: Mapping[str, str]) -> str:
    """Return SQL for a struct, from SQL for each of its fields."""
    return f"struct_pack({', '.join(f'{name} := {sql}' for name, sql in fields.items())})"


# SQL that stops a statement with one of our messages.


_OPENING = "error('duckboot: "
# The start of one of our failures, a string, a quoted name, a comment or a bracket.
_TOKENS = re.compile(r"""error\('duckboot: (?:[^']|'')*+'|'[^']*'|"[^"]*"|--.*|[()]""")
_AS_PARSER_ERROR = "error(json_deserialize_sql(json_object('error', true, 'error_type', '', 'error_message', "


def failure(message: str) -> str:
    """Return a SQL expression, of any type, that raises the message if it is evaluated. A prefix marks it as ours."""
    return f"error({literal('duckboot: ' + spell_marks(message))})"


def succeeded(outcome: str) -> str:
    """Return a SQL condition that is true if a UDF gave a value, and otherwise raises the UDF's message.

    `outcome` is SQL for what our UDFs return: a struct of `value` and `failure`.
    """
    return f"CASE WHEN {outcome}['failure'] IS NULL THEN true ELSE error({outcome}['failure']) END"


def value_of(call: str) -> str:
    """Return SQL that calls one of our UDFs and gives its value, or raises its message.

    The lambda lets both fields be read from a single call. It copies the value, which should therefore be small.
    """
    return f"list_transform([{call}], lambda _got: CASE WHEN {succeeded('_got')} THEN _got['value'] END)[1]"


def failure_with(before: str, value: str, after: str) -> str:
    """Return SQL like `failure`, whose message has the text that the SQL `value` gives between its two parts."""
    return f"error({literal('duckboot: ' + spell_marks(before))} || {value} || {literal(spell_marks(after))})"


def unless(faults: Mapping[str, str]) -> str:
    """Return a SQL condition that is true unless some fault holds, and then raises that of the first.

    `faults` maps each fault's condition to the `failure` that it raises.
    """
    cases = [f"WHEN {condition} THEN {raised}" for condition, raised in faults.items()]
    return "\n    ".join(["CASE", *cases, "ELSE true END"]) if cases else "true"


def can_fail(sql: str) -> bool:
    """Return whether the SQL holds a `failure`, as a file's does when its values are checked while they are read."""
    return _OPENING in sql


def recoverable(sql: str) -> str:
    """Return the statement rewritten so that our own errors in it do not abort the user's open transaction.

    Our errors are the `error('duckboot: ...')` calls that `failure` writes. `error()` always aborts a transaction, but
    a parser error does not, and `json_deserialize_sql` can raise one at run time. That garbles the message, and only
    Python can restore it, so the `boot_` macros and the SQL shown to users need plain `error()`. The same fragments go
    into both kinds of statement, and are often made before it is known which. So we rewrite the finished text, rather
    than pass a switch to everything that writes SQL.

    Strings, quoted names and comments are skipped, so a user's text is never changed.
    """
    if not can_fail(sql):
        return sql
    closings: list[str] = []

    def rewrite_token(token: re.Match[str]) -> str:
        """Return a token's replacement. The stack `closings` has what each open bracket must be closed by."""
        text = token[0]
        if text.startswith(_OPENING):
            # _AS_PARSER_ERROR opens three brackets where `error(` opened one.
            closings.append(")))")
            return _AS_PARSER_ERROR + text.removeprefix("error(")
        if text == "(":
            closings.append(")")
        return closings.pop() if text == ")" and closings else text

    return _TOKENS.sub(rewrite_token, sql)
