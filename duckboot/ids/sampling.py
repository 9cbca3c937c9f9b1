"""This file draws the sample of ids and rows on which a possible id column is judged. The scheme is our own.

1. In each of the largest groups, count the rows, and probe each candidate: among one id in 256, chosen by its hash,
   count the ids and see whether any repeats.
2. From those counts, `shares_query` settles the share of the ids to draw, and the share of each one's rows.
3. Draw the ids whose hash is small enough, so that an id's rows stay together wherever they lie, and of their rows
   those whose own hash is small enough. A row without an id is a unit of its own. If the request has a `unit`, its
   rows share their hash, so that units stay whole.

Step 2 always runs in DuckDB. `IdSample` spells the other two for DuckDB, and `warehouses/ids.py` for a warehouse.
"""

from duckboot.cells.clauses import cte, joined, select, text_of
from duckboot.cells.logs.closed_windows import is_settled
from duckboot.cells.logs.looks import LAST
from duckboot.cells.population import named, position
from duckboot.cells.reduction import LABEL, group_keys
from duckboot.ids.clustering import GROUPS
from duckboot.ids.columns import is_candidate_sql
from duckboot.metrics.plan import plan
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.records import record
from duckboot.support.sql_text import identifier

PROBE_ONE_IN = 256  # ids, of which one is probed; a power of two
_PROBED_ROWS = 1_000  # the most that DuckDB keeps of those ids' rows
SAMPLE_ROWS = 100_000  # enough to judge an id by
_COSTLY_SAMPLE_ROWS = 20_000  # the same where a metric is slow to resample
_SAMPLE_VALUES = 2_000_000  # the most that a candidate's sample holds, however many inputs the metrics have
_ROWS_PER_ID = 50  # where ids have more rows than this, the sample takes some of each one's rows
MOST_ROWS = 20 * SAMPLE_ROWS  # over all the candidates, and even if a drawn id has far more rows than the others
_ID_COLUMNS = "COLUMNS('^_id_')"


def shares_query(spec: Spec, counts: str) -> str:
    """Return DuckDB's SQL that adds `_wanted`, `_share_of_ids` and `_share_of_rows` to the query `counts`.

    `counts` has a row for each `_candidate` in each group, with the group's `_rows`, an estimate of its `_distinct` ids
    (NULL if the probe met none), and whether a probed id `_repeats`. The groups share a budget of rows by their size.
    No sample is wanted of a group that exceeds its budget and shows no repeat. Nor is one wanted of a part of each id's
    counted rows, since the counts that were left out would make the ids look unlike each other.
    """
    is_costly = any(metric.costly for metric in plan(spec).metrics)
    size = min(_COSTLY_SAMPLE_ROWS if is_costly else SAMPLE_ROWS, _SAMPLE_VALUES // len(_sample_columns(spec)))
    if_whole = " AND _share_of_rows > 0.9999" if spec.sampling.frequency else ""
    items = [
        "*",
        f"greatest({size} * _rows / sum(_rows) OVER (PARTITION BY _candidate), {size // GROUPS}) AS _budget",
        f"least(1, greatest(_budget / _rows, _budget / {_ROWS_PER_ID} / coalesce(_distinct, 1))) AS _share_of_ids",
        "least(1, _budget / _rows / _share_of_ids) AS _share_of_rows",
        f"(_rows <= _budget OR _distinct IS NULL OR _repeats){if_whole} AS _wanted",
    ]
    return select(items, f"FROM ({counts})")


def _sample_columns(spec: Spec) -> dict[str, str]:
    """Return the columns of a sampled row besides its group and its id, each with its SQL over duckboot_rows."""
    columns = {"_arm": LABEL} if spec.population.variant else {}
    if spec.sampling.strata:
        columns["_stratum"] = f"hash({text_of(named('stratum', spec.sampling.strata))})"
    return columns | {name: name for name in ["_draw", *plan(spec).layout.inputs.values()]}


@record
class IdSample:
    """The SQL that samples ids in DuckDB, as a part of the statement that makes the cells."""

    spec: Spec
    source: Source
    # The candidates. A table macro's compiler may not see the schema: then None, and DuckDB picks them when it binds.
    names: tuple[str, ...] | None
    cleared: str = ""  # a condition under which nothing is sampled

    def inputs(self) -> dict[str, str]:
        """Return what duckboot_rows must carry for the sample, as a map from SQL over a source row to its name."""
        if self.spec.sampling.unit:
            inputs = {f"hash({', '.join(map(identifier, self.spec.sampling.unit))})": "_draw"}
        else:  # negative, so that it equals no id's hash
            inputs = {f"hash(-1 - {position(self.spec.population, self.source)})": "_draw"}
        if self.names is None:
            # COLUMNS must match something, so the first column always comes along.
            columns = f"COLUMNS(lambda name, place: place = 1 OR {is_candidate_sql(self.spec, 'name')})"
            return inputs | {columns: r'"_id_\0"'}
        return inputs | {f"({identifier(name)})": identifier(f"_id_{name}") for name in self.names}

    def ctes(self) -> list[str]:
        """Return the CTEs that lead from duckboot_rows to the sample."""
        in_doubt = select(["true AS _in_doubt"], f"WHERE ({self.cleared}) IS NOT TRUE")
        return [
            *([cte("duckboot_ids_in_doubt", in_doubt, True)] if self.cleared else []),
            cte("duckboot_candidates", self._rows_with_candidates(), False),
            cte("duckboot_ids", shares_query(self.spec, self._counts()), True),
            cte("duckboot_id_rows", self._draw()),
        ]

    def value(self) -> str:
        """Return SQL for a struct of the two tables that `judging` reads: the candidates, and the sample."""
        columns = "_group, _candidate, _name, _type, _share_of_ids, _share_of_rows"
        ids = f"SELECT list(struct_pack({columns})) FROM duckboot_ids"
        return f"struct_pack(ids := ({ids}), sample := (SELECT list(duckboot_id_rows) FROM duckboot_id_rows))"

    @property
    def _group(self) -> str | None:
        """The column of a row's group, if groups are sampled apart. With `heterogeneity`, the overall one serves."""
        return "_group" if self.spec.population.by and not self.spec.population.heterogeneity else None

    def _rows_with_candidates(self) -> str:
        """Return a query of the rows that may be drawn, each once, with a column `_id_<name>` for each candidate."""
        population = self.spec.population
        items = [self._group or "0::UBIGINT AS _group"]
        items += [sql if sql == name else f"{sql} AS {name}" for name, sql in _sample_columns(self.spec).items()]
        conditions = {
            "_arm IS NOT NULL": population.variant,
            "_overall": population.heterogeneity,
            f"duckboot_rows._look = {LAST}": population.sequential,
        }
        where = " AND ".join(condition for condition, applies in conditions.items() if applies)
        ids, rows = _ID_COLUMNS, "duckboot_rows"
        if is_settled(self.spec, plan(self.spec)):  # each row then comes once, as the last look has it
            rows = f"(SELECT *, {LAST} AS _look FROM duckboot_rows) AS duckboot_rows"
        if self.names is None:  # a column with no name stands in, since COLUMNS must match something
            is_candidate = is_candidate_sql(self.spec, "name[5:]")
            ids = f"COLUMNS(lambda name: name = '_id_' OR (name ^@ '_id_' AND {is_candidate}))"
            rows = "(SELECT *, NULL AS _id_ FROM duckboot_rows) AS duckboot_rows"
        join = joined("duckboot_rows", "duckboot_groups", group_keys(self.spec.population)) if self._group else ""
        # DuckDB does not scan the rows if what they are joined to is empty.
        gate = self.cleared and "CROSS JOIN duckboot_ids_in_doubt"
        return select([*items, ids], f"FROM {rows}", gate, join, where and f"WHERE {where}")

    def _counts(self) -> str:
        """Return the query of counts that `shares_query` takes.

        A DISTINCT would hold every probed id, so only the least hashes are kept. How far they reach into the range of
        hashes says what share of the probed ids they are (the k-minimum-values estimate).
        """
        is_probed = f"hash({_ID_COLUMNS}) & {PROBE_ONE_IN - 1} = {PROBE_ONE_IN - 1}"
        for_each_candidate = {
            "_name": f"substr(any_value(alias({_ID_COLUMNS})), 5)",
            "_type": f"any_value(typeof({_ID_COLUMNS}))",
            "_hashes": f"min(CASE WHEN {is_probed} THEN hash({_ID_COLUMNS}) END, {_PROBED_ROWS})",
        }
        items = [self._group or "0::UBIGINT AS _group", "count(*) AS _rows"]
        items += [f"unnest([UNPACK({sql})]) AS {name}" for name, sql in for_each_candidate.items()]
        items.append(f"generate_subscripts([UNPACK({for_each_candidate['_type']})], 1) AS _candidate")
        # With only the stand-in for a column, this is false at once, which spares the scan.
        clauses = [f"WHERE len([UNPACK(typeof({_ID_COLUMNS}))]) > 1"] if self.names is None else []
        if self._group:  # the groups are chosen first, since each one's hashes take memory that cannot spill
            order = f"ORDER BY count(*) DESC, _group ASC LIMIT {GROUPS}"
            largest = select(["_group"], "FROM duckboot_candidates", *clauses, "GROUP BY _group", order)
            clauses = [f"SEMI JOIN ({largest}) USING (_group)", "GROUP BY _group"]
        estimates = [
            "* EXCLUDE (_hashes)",
            f"{PROBE_ONE_IN} * list_unique(_hashes) / coalesce(_hashes[{_PROBED_ROWS}] / 2 ** 64, 1) AS _distinct",
            "list_unique(_hashes) < len(_hashes) AS _repeats",
        ]
        return select(estimates, f"FROM ({select(items, 'FROM duckboot_candidates', *clauses)})", "WHERE _name <> ''")

    def _draw(self) -> str:
        """Return a query of the sample: the rows drawn for each candidate, with their id's hash and any number."""
        id_hash = f"list_extract([UNPACK(hash({_ID_COLUMNS}))], _candidate)"
        items = ["_group", "_candidate", f"coalesce(nullif({id_hash}, hash(NULL)), _draw) AS _id"]
        items.append(f"list_extract([UNPACK(TRY_CAST({_ID_COLUMNS} AS DOUBLE))], _candidate) AS _number")
        return select(
            [*items, *_sample_columns(self.spec)],
            "FROM duckboot_candidates",
            "JOIN (FROM duckboot_ids WHERE _wanted) USING (_group)",
            "WHERE _id >> 1 <= (_share_of_ids * 2 ** 63)::UBIGINT",
            "    AND _draw >> 1 <= (_share_of_rows * 2 ** 63)::UBIGINT",
            f"LIMIT {MOST_ROWS}",
        )
