"""Plans an experiment from past data. The command line imports this for `--help`, so it stays light."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Unpack

from duckboot.request.keywords import PowerOptions, spelt_out
from duckboot.tools.power.request import Planning, request

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from duckboot.api.verbs import Metric
    from duckboot.tools.power.plans import PowerResult


@spelt_out(Planning)
def power(
    source: Any,
    metrics: "Metric | Sequence[Metric]",
    *,
    connection: "DuckDBPyConnection | None" = None,
    **options: Unpack[PowerOptions],
) -> "PowerResult":
    """The smallest `lift` that `units` can detect, the `units` that a `lift` needs or, given both, the `power`.

    `source` holds past data like the control's. `units` is the total over all arms. Each row also has the share of
    random A/A splits of that data in which `compare` finds a difference. docs/experiments.md lists the options.
    """
    from duckboot.engine.execution import connected
    from duckboot.engine.grouping import with_groups
    from duckboot.request.reading import reading_among
    from duckboot.sources import connection_of, opened
    from duckboot.tools.power.past import planned

    reading, others = reading_among(options)
    asked, spec = request(metrics, others)
    with connected(connection or connection_of(source)) as chosen, ExitStack() as stack:
        past = stack.enter_context(opened(source, chosen, reading))
        if spec.population.assignments is not None:
            spec = spec.changed(assignments=stack.enter_context(opened(spec.population.assignments, chosen, reading)))
        return planned(asked, with_groups(chosen, spec, past, spec.population.assignments), past, chosen)
