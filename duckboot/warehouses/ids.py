"""With no `unit`, a sample of whole ids from the warehouse, as `cells.ids` takes one from DuckDB."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from duckboot.cells import ids, spellings
from duckboot.cells.clauses import select
from duckboot.cells.reduction import LABEL
from duckboot.metrics.plan import plan
from duckboot.request import limits
from duckboot.support import private
from duckboot.support.quoting import identifier
from duckboot.warehouses.dialects import LARGEST
from duckboot.warehouses.population import Population
from duckboot.warehouses.printing import Printer
from duckboot.warehouses.reading import typed
from duckboot.warehouses.relations import Fetch, Relation, by_values, hashed, integer, listed
from duckboot.warehouses.sessions import Session
from duckboot.warehouses.values import Value

_ONE_IN = 256  # ids whose rows are counted, to learn whether any repeat


def sampled_ids(session: Session, population: Population, printer: Printer) -> tuple[pa.Table | None, pa.Table | None]:
    """The `ids` and the `id_sample` of a run's context."""
    spec, source = population.spec, population.source
    types = {name: source.column("", name).type for name in source.types or ()}
    names = ids.candidates(spec, types) if ids.assumes_independence(spec) else []
    if not names:
        return None, None
    inputs = plan(spec).layout.inputs
    rows = population.rows(inputs | {f"({identifier(name)}) ": f"_id{i}" for i, name in enumerate(names)})
    sampler = _Sampler(session, printer, rows, list(inputs.values()))
    counts = sampler.counts(len(names))
    samples = [sampler.sample(counts, number) for number in range(len(names))]
    if not (found := [each for each in samples if each is not None]):
        return None, None
    candidates = [
        {"_group": group, "_candidate": number, "_name": name, "_type": types[name]}
        for group in sampler.for_engine(counts, {})["_group"].to_pylist()
        for number, name in enumerate(names)
    ]
    schema = {"_group": pa.uint64(), "_candidate": pa.int64(), "_name": pa.string(), "_type": pa.string()}
    return pa.Table.from_pylist(candidates, pa.schema(schema)), pa.concat_tables(found)


@dataclass(frozen=True)
class _Sampler:
    session: Session
    printer: Printer
    rows: Relation
    inputs: list[str]

    def counts(self, candidates: int) -> pa.Table:
        """For the largest groups, their rows and, among some of each candidate's ids, the rows and the ids."""
        by = self.printer.by(self.rows.columns)
        columns = by | {"_group": hashed(by, self.session.dialect), "_rows": integer("count(*)")}
        for number in range(candidates):
            own = self.rows[f"_id{number}"]
            some = f"CASE WHEN {self._hash(self.rows, number)} % {_ONE_IN} = 0 THEN {own} END"
            columns |= {
                f"_some{number}": integer(f"count({some})"),
                f"_ids{number}": integer(f"count(DISTINCT {some})"),
            }
        largest = f"ORDER BY _rows DESC, _group ASC LIMIT {ids.GROUPS}"
        clauses = [f"FROM {self.rows.name}", self._labelled, by_values(by), largest]
        return self._fetched([self.rows], Relation("duckboot_id_counts", columns, clauses))

    def sample(self, counts: pa.Table, number: int) -> pa.Table | None:
        """None where the ids are known not to repeat."""
        dialect, printer, rows = self.session.dialect, self.printer, self.rows
        if not (wanted := self._shares(counts, number)):
            return None
        shares = listed("duckboot_shares", pa.Table.from_pylist(wanted), dialect)
        carried = [*printer.labels(rows.columns), *self.inputs]
        own = rows.only([*carried, f"_id{number}", "_draw"])
        drawn = Relation("duckboot_drawn", own, [f"FROM {rows.name}", self._labelled])
        # A row without an id is a unit of its own.
        key = f"CASE WHEN {drawn[f'_id{number}']} IS NULL THEN {drawn['_draw']} ELSE {self._hash(drawn, number)} END"
        chosen = f"WHERE {drawn['_draw']} <= {shares['_of_rows']} AND {key} <= {shares['_of_ids']}"
        clauses = [f"FROM {drawn.name}", printer.joined(shares, "_group", printer.by(drawn.columns)), chosen]
        sample = Relation("duckboot_id_rows", drawn.only([*carried, "_draw"]) | {"_id": integer(key)}, clauses)
        sent = self._fetched([rows, shares, drawn], sample)
        columns = {"_candidate": f"{number}::BIGINT"} | {name: spellings.key(name) for name in ("_id", "_draw")}
        return self.for_engine(sent, columns | {"_arm": LABEL} if printer.plan.has_arms else columns)

    def for_engine(self, sent: pa.Table, columns: Mapping[str, str]) -> pa.Table:
        """With the engine's id for each group, and the inputs in their own types."""
        texts = [name for name in sent.column_names if name in (*self.inputs, *self.printer.labels(self.rows.values))]
        values = [f"{typed(name, self.rows.values[name], sent[name])} AS {name}" for name in texts]
        by = self.printer.plan.by
        items = [f"{spellings.group_key(by) if by else spellings.key('0')} AS _group"]
        items += [
            *(f"{sql} AS {name}" for name, sql in columns.items()),
            *(each for each in self.inputs if each in texts),
        ]
        typed_rows = f"SELECT * REPLACE ({', '.join(values)}) FROM sent" if values else "FROM sent"
        with private.cursor(sealed=True) as cursor:
            cursor.register("sent", sent)
            return cursor.sql(select(items, f"FROM ({typed_rows})")).to_arrow_table()

    def _shares(self, counts: pa.Table, number: int) -> list[dict[str, int]]:
        """For each group in doubt, the largest hash of an id and of a row that the sample takes."""
        size, shares = ids.sample_size(len(self.inputs) + 2), []
        groups = [each for each in counts.to_pylist() if each["_rows"]]
        for group in groups:
            rows, some, distinct = group["_rows"], group[f"_some{number}"], group[f"_ids{number}"]
            budget = max(size * rows / sum(each["_rows"] for each in groups), size // ids.GROUPS)
            if rows <= budget or not some or distinct < some:
                of_ids = min(1, max(budget / rows, budget / ids.ROWS_AN_ID / (_ONE_IN * distinct or 1)))
                limit = {"_of_ids": of_ids, "_of_rows": budget / rows / of_ids}
                shares.append(
                    {"_group": group["_group"]} | {k: min(int(v * LARGEST), LARGEST) for k, v in limit.items()}
                )
        return shares

    def _hash(self, table: Relation, number: int) -> str:
        own: dict[str, Value] = table.only([f"_id{number}"])
        return hashed(own, self.session.dialect).sql

    @property
    def _labelled(self) -> str:
        return f"WHERE {self.rows['_arm']} IS NOT NULL" if self.printer.plan.has_arms else ""

    def _fetched(self, steps: list[Relation], last: Relation) -> pa.Table:
        fetch = Fetch.of(self.session.dialect, steps, [last], limits.FETCHED)
        return self.session.table(fetch.sql, fetch.schema)
