"""Plans an experiment from past data. The command line imports this for `--help`, so it stays light.

- `request`: the options of `power`, and the comparison that they plan.
- `sizing`: from a metric's noise to the units, lift, power and days of a plan.
- `splits`: A/A tests, which deal the past data's units at random into two arms.
- `past`: measures each metric's level and noise in the past data, and puts the plan together.
- `display`: the result, as a table, as text and as a sheet with power curves.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from duckboot.request.keywords import PowerKeywords, document_options
from duckboot.tools.power.request import Planning, read_request

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from duckboot.api.verbs import Metric
    from duckboot.tools.power.display import PowerResult


@document_options(Planning)
def power(
    source: Any,
    metrics: "Metric | Sequence[Metric]",
    *,
    connection: "DuckDBPyConnection | None" = None,
    **options: Unpack[PowerKeywords],
) -> "PowerResult":
    """Return the smallest `lift` that `units` can detect, the `units` that a `lift` needs or, given both, the `power`.

    `source` holds past data like the control's. `units` is the total over all arms. Each row also has the share of
    random A/A splits of that data in which `compare` finds a difference. docs/experiments.md lists the options.
    """
    from duckboot.engine.execution import connected, opened_sources
    from duckboot.engine.preparation import with_groups
    from duckboot.request.file_options import split_file_options
    from duckboot.sources import connection_of
    from duckboot.tools.power.past import plan_experiment

    reading, others = split_file_options(options)
    planning, spec = read_request(metrics, others)
    with (
        connected(connection or connection_of(source)) as chosen,
        opened_sources(spec, source, chosen, reading) as (past, assignments),
    ):
        spec = with_groups(chosen, spec.changed(assignments=assignments), past, assignments)
        return plan_experiment(planning, spec, past, chosen)
