"""The sample of ids that `ids/sampling.py` describes, spelt in a warehouse's SQL."""

from dataclasses import replace

import pyarrow as pa

from duckboot.cells import sql_fragments
from duckboot.cells.clauses import select, where
from duckboot.cells.population import named
from duckboot.cells.reduction import LABEL
from duckboot.ids.clustering import GROUPS
from duckboot.ids.columns import candidates, checks_ids
from duckboot.ids.sampling import PROBE_ONE_IN, shares_query
from duckboot.metrics.plan import plan
from duckboot.support import private
from duckboot.support.records import record
from duckboot.support.sql_text import identifier, literal
from duckboot.warehouses.dialects import LARGEST
from duckboot.warehouses.printing import WarehousePrinter
from duckboot.warehouses.reading import typed
from duckboot.warehouses.sessions import Session
from duckboot.warehouses.tables import WarehousePopulation
from duckboot.warehouses.values import Fetch, Relation, by_values, hash_values, integer, literal_table

_LARGEST_MEASURE = 100  # of a column with an id's name, such as years of schooling


def sampled_ids(
    session: Session, population: WarehousePopulation, printer: WarehousePrinter
) -> tuple[pa.Table | None, pa.Table | None]:
    """Return the candidates and the sample that `ids/judging.py` reads, or None twice if no sample is wanted."""
    spec, source = population.spec, population.source
    types = {name: source.column("", name).type for name in source.types or ()}
    names = candidates(spec, types) if checks_ids(spec) else []
    if not names:
        return None, None
    inputs = plan(spec).layout.inputs
    # The space keeps a candidate apart from any input that has the same SQL.
    rows = population.rows(inputs | {f"({identifier(name)}) ": f"_id{i}" for i, name in enumerate(names)})
    if spec.sampling.unit:  # a unit's rows are drawn together
        unit = hash_values({name: rows.values[name] for name in named("unit", spec.sampling.unit)}, session.dialect)
        rows = replace(rows, values={**rows.values, "_draw": unit})
    if printer.plan.segmented:  # the overall group serves for all
        printer = replace(printer, plan=replace(printer.plan, by=(), segmented=False))
    sampler = _WarehouseSampler(session, printer, rows, list(inputs.values()), population.last_look())
    sent, counts = sampler.count({name: types[name] for name in names})
    shares = _query_locally(sent, shares_query(spec, counts))
    wanted = shares.filter(shares["_wanted"])
    samples = [sampler.draw(number, wanted) for number in wanted["_candidate"].unique().to_pylist()]
    return (shares, pa.concat_tables(samples)) if samples else (None, None)


@record
class _WarehouseSampler:
    """Counts and draws the candidates of `rows`, which has them as _id0, _id1 and so on, beside the `inputs`."""

    session: Session
    printer: WarehousePrinter
    rows: Relation
    inputs: list[str]
    last_look: int | None  # of a sequential test, which serves for all its looks

    def count(self, types: dict[str, str]) -> tuple[pa.Table, str]:
        """Return the warehouse's counts for the largest groups, and a query that lays them out for `shares_query`.

        `types` has each candidate's name and type. The query keeps the warehouse's hash of a group, as `_sent_group`.
        """
        by = self.printer.by(self.rows.columns)
        columns = by | {"_group": hash_values(by, self.session.dialect), "_rows": integer("count(*)")}
        entries = []
        for number, (name, kind) in enumerate(types.items()):
            column, rows, ids = f"_id{number}", f"_probed_rows{number}", f"_probed_ids{number}"
            probed = f"CASE WHEN {self._hash(self.rows, column)} % {PROBE_ONE_IN} = 0 THEN {self.rows[column]} END"
            columns |= {rows: integer(f"count({probed})"), ids: integer(f"count(DISTINCT {probed})")}
            entries.append(
                f"{{_candidate: {number}, _name: {literal(name)}, _type: {literal(kind)}, "
                f"_distinct: nullif({PROBE_ONE_IN} * {ids}, 0), _repeats: {ids} < {rows}}}"
            )
        largest = f"ORDER BY _rows DESC, _group ASC LIMIT {GROUPS}"
        clauses = [f"FROM {self.rows.name}", self._is_judged, by_values(by), largest]
        sent = self._fetch([self.rows], Relation("duckboot_id_counts", columns, clauses))
        items = ["_group AS _sent_group", "_rows", f"unnest([{', '.join(entries)}], max_depth := 2)"]
        return sent, self._for_engine(sent, items) + "\nWHERE _rows > 0"

    def draw(self, number: int, shares: pa.Table) -> pa.Table:
        """Return the sample of one candidate, by the `shares` of ids and of rows that are wanted of each group."""
        printer, column = self.printer, f"_id{number}"
        largest_hashes = [
            {"_group": row["_sent_group"]}
            | {name: min(int(row[name] * LARGEST), LARGEST) for name in ("_share_of_ids", "_share_of_rows")}
            for row in shares.to_pylist()
            if row["_candidate"] == number
        ]
        bounds = literal_table("duckboot_shares", pa.Table.from_pylist(largest_hashes), self.session.dialect)
        carried = [*printer.labels(self.rows.columns), *printer.plan.strata, *self.inputs, "_draw"]
        rows = Relation(
            "duckboot_drawn", self.rows.only([*carried, column]), [f"FROM {self.rows.name}", self._is_judged]
        )
        id_hash = f"CASE WHEN {rows[column]} IS NULL THEN {rows['_draw']} ELSE {self._hash(rows, column)} END"
        is_drawn = f"WHERE {rows['_draw']} <= {bounds['_share_of_rows']} AND {id_hash} <= {bounds['_share_of_ids']}"
        clauses = [f"FROM {rows.name}", printer.joined(bounds, "_group", printer.by(rows.columns)), is_drawn]
        # The id's own number is fetched only where it is small enough to be a measure.
        is_short = f"CASE WHEN {rows[column]} BETWEEN 0 AND {_LARGEST_MEASURE} THEN {rows[column]} END"
        is_whole = rows.values[column].type.endswith(("INT", "INTEGER"))
        numbers = {"_id": integer(id_hash), "_number": integer(is_short if is_whole else "0")}
        sample = Relation("duckboot_id_rows", rows.only(carried) | numbers, clauses)
        sent = self._fetch([self.rows, bounds, rows], sample)
        items = [f"{number} AS _candidate", *(f"{sql_fragments.key(name)} AS {name}" for name in ("_id", "_draw"))]
        items.append("_number::DOUBLE AS _number")
        if printer.plan.has_arms:
            items.append(f"{LABEL} AS _arm")
        if printer.plan.strata:
            items.append(f"{sql_fragments.hashed_text(printer.plan.strata)} AS _stratum")
        return _query_locally(sent, self._for_engine(sent, [*items, *self.inputs]))

    def _for_engine(self, sent: pa.Table, items: list[str]) -> str:
        """Return DuckDB's query of `items` and the engine's own `_group`, over the `sent` rows in their own types."""
        as_text = [*self.inputs, *self.printer.labels(self.rows.values), *self.printer.plan.strata]
        rows = typed("sent", sent, self.rows.only(name for name in sent.column_names if name in as_text))
        by = self.printer.plan.by
        group = sql_fragments.group_key(by) if by else sql_fragments.key("0")
        return select([*items, f"{group} AS _group"], f"FROM ({rows})")

    def _hash(self, table: Relation, column: str) -> str:
        return hash_values(table.only([column]), self.session.dialect).sql

    @property
    def _is_judged(self) -> str:
        """The WHERE clause that keeps the rows which have an arm, as the last look knows them."""
        conditions = [f"{self.rows['_arm']} IS NOT NULL"] if self.printer.plan.has_arms else []
        if self.last_look is not None:
            conditions.append(f"{self.rows['_look']} = {self.last_look}")
        return where(conditions)

    def _fetch(self, steps: list[Relation], last: Relation) -> pa.Table:
        fetch = Fetch.of(self.session.dialect, steps, [last], self.printer.plan.tuning.fetched_rows)
        return self.session.table(fetch.sql, fetch.schema)


def _query_locally(sent: pa.Table, sql: str) -> pa.Table:
    with private.cursor(sealed=True) as cursor:
        cursor.register("sent", sent)
        return cursor.sql(sql).to_arrow_table()
