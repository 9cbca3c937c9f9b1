"""The `duckboot` command line. This file finds the command that was named, and turns errors into an exit status.

- `parameters.py` makes click's options from those that the library declares.
- `connections.py` opens what a command works on: DuckDB, a Dask cluster or a warehouse.
- `output.py` writes a command's rows to standard output and files, and has `tables.py` write those of `--into`.
- `analysis.py` runs one analysis, and applies `--fail-on` to its result.
- `verbs.py` has `ci`, `compare`, `forecast` and `query`.
- `tools.py` has `check` and `power`.
- `sketch.py` has `sketch`.
- `run.py` has `run`, for a TOML file of saved analyses.
- `sql.py` has `sql` and `install`.

To add a command, define `NAME_command` in one of these files and list it in COMMANDS. So that `--help` is quick, the
files import DuckDB, NumPy, Arrow, rich and matplotlib only inside functions.
"""

import errno
import gc
import os
import signal
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader
from typing import Any

import click

from duckboot import __version__
from duckboot.report.wording import visible
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.support.messages import speaking, without_passwords

# The module that defines each command.
COMMANDS = {
    "ci": "verbs",
    "compare": "verbs",
    "query": "verbs",
    "forecast": "verbs",
    "check": "tools",
    "power": "tools",
    "sketch": "sketch",
    "run": "run",
    "sql": "sql",
    "install": "sql",
}
DATA_FAULT, WRONG_USAGE, INTERRUPTED = 1, 2, 130

EXAMPLES = """\b
Examples:
  duckboot ci orders.parquet -m 'avg(revenue)' --by country
  duckboot compare test.csv -m 'avg(converted)' --variant arm -o report.html
  duckboot sql -c "FROM boot_ci('orders.parquet', 'median(revenue)')"

\b
Exit status: 0 done, 1 the data or a file is at fault, 2 wrong usage,
3 a flag or verdict named by --fail-on occurred.

\b
Shell completion, in ~/.bashrc (likewise zsh_source, fish_source):
  eval "$(_DUCKBOOT_COMPLETE=bash_source duckboot)"
"""


class Commands(click.Group):
    """This group loads a command when it is named, and turns a user's errors into a message and a status."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse the arguments, and keep them as typed, so that a report can show the command that made it."""
        ctx.meta["arguments"] = list(args)
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        """Load the named command. For an unknown name load them all, so that click can suggest the nearest."""
        to_load = [name] if name in COMMANDS else list(COMMANDS)
        for command in to_load:
            module = import_module(f"{__name__}.{COMMANDS[command]}")
            self.add_command(getattr(module, f"{command}_command"))
        return super().get_command(ctx, name)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        """Find the command as click does, and refuse a repeated option, unless click is only completing a word."""
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _refuse_repeats(command, arguments)
        return name, command, arguments

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command. If it fails, print a message with no traceback or password, and exit with a status."""
        try:
            with speaking("shell"):
                return super().invoke(ctx)
        except KeyboardInterrupt:
            message, status = "Interrupted.", INTERRUPTED
        except click.ClickException as error:
            error.message = without_passwords(error.message)  # type: ignore[misc]
            raise
        except DuckbootError as error:
            message, status = f"Error: {error}", WRONG_USAGE if isinstance(error, UsageError) else DATA_FAULT
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise  # click ends quietly when the reader has gone, as with `| head`
            message, status = f"Error: {without_passwords(str(error))}", DATA_FAULT
        click.echo(visible(message, keep="\n"), err=True)
        raise click.exceptions.Exit(status)


def _refuse_repeats(command: click.Command, arguments: list[str]) -> None:
    """Raise if an option that takes one value is given twice, since click would silently keep only the last."""
    parser = command.make_parser(click.Context(command, resilient_parsing=True, ignore_unknown_options=True))
    _, _, given = parser.parse_args(list(arguments))
    for option in given:
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag) and given.count(option) > 1:
            raise UsageError(f"{option.opts[-1]} is given more than once, and takes one value. Keep one.")


@click.group(
    "duckboot",
    cls=Commands,
    epilog=EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="duckboot")
def cli() -> None:
    """Bootstrap confidence intervals and A/B results for any SQL metric."""


class _SparingImports:
    """This import hook keeps out modules that the libraries import unasked, which add a third to a small job's time."""

    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        """Refuse pandas, defer two of NumPy's subpackages until they are used, and leave any other module alone."""
        if name == "pandas":  # Arrow and DuckDB import it wherever it is installed
            raise ModuleNotFoundError("The duckboot command runs without pandas.", name=name)
        # SciPy copies every name of NumPy's, which would load these two.
        spec = PathFinder.find_spec(name, path) if name in ("numpy.f2py", "numpy.testing") else None
        if spec and spec.loader:
            spec.loader = LazyLoader(spec.loader)
        return spec


def main() -> None:
    """Set up the process for one short run, and run the command line. The `duckboot` script calls this."""
    # A scheduler stops a job with SIGTERM; as an interrupt, it too removes the temporary files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.meta_path.insert(0, _SparingImports())
    # The UDFs keep BLAS to one thread, so its others would only spin while the libraries load.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The imports make many objects and no garbage, so collecting during them, or at exit, only costs time.
    gc.set_threshold(200_000)
    try:
        cli(prog_name="duckboot")
    finally:
        gc.freeze()
