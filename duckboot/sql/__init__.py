"""The SQL that ships as a file: `portable.sql` has the macros that work without Python."""

from importlib.resources import files


def portable() -> list[str]:
    """Return the statements of portable.sql, each with the comments above it."""
    return (files(__name__) / "portable.sql").read_text("utf-8").removesuffix(";\n").split(";\n\n")
