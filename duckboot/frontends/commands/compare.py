from typing import Any

import click

from duckboot.frontends.commands.analysis import analyse, analysis_options
from duckboot.frontends.commands.parameters import SOURCE_HELP

EXAMPLES = """\b
Examples:
  duckboot compare test.csv -m 'avg(converted)' --variant arm --control A
  duckboot compare events --db shop.duckdb -m 'avg(sum(revenue)) AS arpu' \\
      --variant arm --unit user_id --goals arpu=higher -o report.html
  duckboot compare test.csv -m 'avg(converted)' --variant arm \\
      --split equal --fail-on sample_ratio --format json
"""


@click.command("compare", help=f"Compare each arm of a test with the control.\n\n{SOURCE_HELP}", epilog=EXAMPLES)
@analysis_options("compare")
def command(**given: Any) -> None:
    analyse("compare", **given)
