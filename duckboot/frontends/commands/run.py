import os
from contextlib import chdir
from dataclasses import replace

import click

from duckboot.frontends.commands.analysis import check_conditions, command_line, fail_if, fail_on_option
from duckboot.frontends.commands.database import Database, database_options
from duckboot.frontends.commands.files import read_text
from duckboot.frontends.commands.output import RESULT_KINDS, Output, output_options
from duckboot.frontends.commands.plan import parse
from duckboot.frontends.commands.toml import blamed
from duckboot.frontends.commands.warehouse import Remote, warehouse_options
from duckboot.request.errors import UsageError, suggestion
from duckboot.support.interfaces import speaking

EXAMPLES = """\b
Examples:
  duckboot run analysis.toml -o report.html
  duckboot run analysis.toml -o 'tables/{name}.csv'

\b
A file, whose keys are the options of ci and compare:
  [defaults]
  source = "experiment.csv"
  [analyses.conversion]
  metrics = ["avg(converted)"]
  variant = "arm"
"""


@click.command("run", epilog=EXAMPLES)
@click.argument("file", type=click.Path(readable=False))
@click.option("--only", multiple=True, metavar="NAME", help="Run just this analysis. Repeatable.")
@output_options(RESULT_KINDS)
@fail_on_option
@warehouse_options
@database_options
@speaking("toml")
def command(
    file: str, only: tuple[str, ...], output: Output, fail_on: tuple[str, ...], database: Database, remote: Remote
) -> None:
    """Run the analyses saved in a TOML file.

    An analysis with a variant is a comparison. Paths in the file start from its folder. In -o and --into, {name}
    stands for each analysis's name.
    """
    plan = parse(read_text(file), os.path.dirname(os.path.abspath(file)))
    for name in only:
        if name not in plan.jobs:
            raise UsageError(f"{file!r} has no analysis {name!r}. {suggestion(name, plan.jobs)}")
    jobs = {name: replace(job, remote=remote) for name, job in plan.jobs.items() if name in only or not only}
    check_conditions(fail_on, [job.spec() for job in jobs.values()])

    from duckboot.report.document import Document

    file = os.path.abspath(file)
    folder = os.path.dirname(file)
    db = os.path.abspath(database.db) if database.db else plan.db and os.path.join(folder, plan.db)
    output = replace(output, paths=tuple(map(os.path.abspath, output.paths)))
    sources = [source for job in plan.jobs.values() for source in job.sources()]
    with (
        chdir(folder),
        output.opened(
            replace(database, db=db), sources, names=list(jobs), also_read=[file, *plan.included]
        ) as connection,
    ):
        parts = []
        for name, job in jobs.items():
            with blamed(f"[analyses.{name}]"):
                parts.append(job.run(connection, output.for_people))
        output.deliver(Document(parts, command_line(), plan.title), connection)
    fail_if(fail_on, parts)
