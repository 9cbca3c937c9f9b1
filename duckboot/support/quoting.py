"""The quoting of a user's text, so that SQL reads it as a name or a string and never as code."""


def identifier(name: str) -> str:
    """Return the name of a column or a table in double quotes."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """Return the text as a SQL string."""
    return "'" + text.replace("'", "''") + "'"
