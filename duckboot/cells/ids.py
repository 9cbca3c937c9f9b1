"""Which columns look like ids, and the SQL that samples those that repeat.

A table macro's compiler cannot see the schema, so there the statement picks the columns by name when it is bound.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from duckboot.cells.clauses import cte, joined, select, text_of
from duckboot.cells.logs.looks import LAST
from duckboot.cells.population import named, position
from duckboot.cells.reduction import LABEL, group_keys
from duckboot.metrics import syntax
from duckboot.metrics.groups import grouping
from duckboot.metrics.plan import plan
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.quoting import identifier, literal

SAMPLE = 100_000  # rows that are enough to judge an id by
_VALUES = 2_000_000  # the most that a sample holds, however many inputs the metrics have
GROUPS = 30  # the largest groups stand for the rest
_PROBED = 1_000  # rows that show whether an id repeats, and about how many values it has
ROWS_AN_ID = 50  # where ids have more rows than this, the sample takes some of each one's rows

_KEYS = "id uid uuid guid key userid customerid sessionid clientid visitorid".split()
_ENTITIES = """account buyer classroom client clinic cluster company cookie customer device driver email employee
    hospital household member participant patient person player respondent school seller session shop store student
    subject user username visitor""".split()
_MEASURES = """age amount cents cost count day days hour level minute month n num per percent price qty quantity rank
    score second seconds time total week year""".split()
_LABELS = r"VARCHAR.*|ENUM.*|UUID|U?(INTEGER|[A-Z]+INT)"

# Python and DuckDB both read these. A name is matched in lower case, with its humps parted.
_HUMP = "([a-z])([A-Z])"
_NAME = f"(^|[^a-z])({'|'.join(_KEYS)}|({'|'.join(_ENTITIES)})([^a-z]+(no|number|code|name|hash))?)[^a-z]*$"


def is_named_id(name: str, kind: str) -> bool:
    if not re.search(_NAME, _parted(name)):
        return False
    if _words(name)[-1] in _KEYS:
        return is_label(kind) or bool(re.fullmatch(r"DOUBLE|BLOB|DECIMAL\(\d+,\s*0\)", kind))
    return is_label(kind) and not is_named_measure(name)


def is_named_measure(name: str) -> bool:
    return any(word in _MEASURES for word in _words(name))


def is_label(kind: str) -> bool:
    return bool(re.fullmatch(_LABELS, kind))


def assumes_independence(spec: Spec) -> bool:
    """Whether rows are resampled one by one, though the request does not say that they may be."""
    return not (spec.clusters or spec.sampling.independent or spec.sampling.frequency or spec.inference.future)


def spoken_for(spec: Spec) -> set[str]:
    """The columns, in lower case, that an option names, and the ids that a metric takes as numbers."""
    names = [*spec.sampling.strata, *spec.inference.covariates, spec.population.variant, spec.sampling.weight]
    # An id that an expression reads, as `user_id % 2` does, may still repeat within a group.
    for own in (grouping(spec, each) for each in spec.population.by):
        names += [own.name] if own.expression is None else syntax.column_path(own.expression)[:1]
    names += [name for name in plan(spec).layout.source_columns("DOUBLE") if re.search(_NAME, _parted(name))]
    return {name.lower() for name in names if name}


def candidates(spec: Spec, types: Mapping[str, str]) -> list[str]:
    """The columns that are named like ids, and have no other part in the request."""
    ids = [name for name, kind in types.items() if is_named_id(name, kind) and not name.startswith("duckboot_")]
    taken = spoken_for(spec) if ids else set()
    return [name for name in ids if name.lower() not in taken]


@dataclass(frozen=True)
class IdSample:
    """CTEs that end in duckboot_ids and duckboot_id_rows.

    duckboot_ids has a row for each candidate in each of the largest groups. duckboot_id_rows has a sample of rows for
    each of those that may repeat. An id is taken by its hash, so its rows stay together wherever they lie.
    """

    spec: Spec
    source: Source
    names: tuple[str, ...] | None  # the candidates, if the schema is known

    def inputs(self) -> dict[str, str]:
        """What duckboot_rows must carry for this: SQL over a source row, to its name."""
        inputs = {f"hash(-1 - {position(self.spec, self.source)})": "_draw"}  # negative, so that it equals no id's hash
        if self.names is None:
            # COLUMNS must match something, so the first column always comes along.
            return inputs | {f"COLUMNS(lambda name, place: place = 1 OR {self._test('name')})": r'"_id_\0"'}
        return inputs | {f"({identifier(name)})": identifier(f"_id_{name}") for name in self.names}

    def ctes(self) -> list[str]:
        return [
            cte("duckboot_candidates", self._candidates(), False),
            cte("duckboot_id_counts", self._counts()),
            cte("duckboot_ids", self._shares(), True),
            cte("duckboot_id_rows", self._sample()),
        ]

    def value(self) -> str:
        """SQL for all that the run needs, as one struct."""
        ids = "SELECT list(struct_pack(_group, _candidate, _name, _type)) FROM duckboot_ids"
        return f"struct_pack(ids := ({ids}), sample := (SELECT list(duckboot_id_rows) FROM duckboot_id_rows))"

    @property
    def _by_group(self) -> bool:
        """With `heterogeneity`, the overall group holds every row, and stands for the segments."""
        return bool(self.spec.population.by) and not self.spec.population.heterogeneity

    def _test(self, name: str) -> str:
        parted = rf"lower(regexp_replace({name}, '{_HUMP}', '\1_\2', 'g'))"
        taken = ", ".join(map(literal, sorted(spoken_for(self.spec))))
        return f"(regexp_matches({parted}, '{_NAME}') AND NOT list_contains([{taken}], lower({name})))"

    def _carried(self) -> dict[str, str]:
        """The columns of a sampled row, besides its group and its id."""
        spec = self.spec
        carried = {"_arm": LABEL} if spec.population.variant else {}
        if spec.sampling.strata:
            carried["_stratum"] = f"hash({text_of(named('stratum', spec.sampling.strata))})"
        return carried | {name: name for name in ["_draw", *plan(spec).layout.inputs.values()]}

    def _candidates(self) -> str:
        spec = self.spec
        items = ["_group" if self._by_group else "0::UBIGINT AS _group"]
        items += [sql if sql == name else f"{sql} AS {name}" for name, sql in self._carried().items()]
        conditions = ["_arm IS NOT NULL"] * bool(spec.population.variant) + ["_overall"] * spec.population.heterogeneity
        conditions += [f"duckboot_rows._look = {LAST}"] if spec.population.sequential else []
        if self.names is None:
            # The NULL stands in where nothing matches.
            found = f"COLUMNS(lambda name: name = '_id_' OR (name ^@ '_id_' AND {self._test('name[5:]')}))"
            rows = "(SELECT *, NULL AS _id_ FROM duckboot_rows) AS duckboot_rows"
        else:
            found, rows = "COLUMNS('^_id_')", "duckboot_rows"
        return select(
            [*items, found],
            f"FROM {rows}",
            joined("duckboot_rows", "duckboot_groups", group_keys(spec)) if self._by_group else "",
            f"WHERE {' AND '.join(conditions)}" if conditions else "",
        )

    def _counts(self) -> str:
        """Each group's candidates, with the least hashes among one id in 256. A DISTINCT would hold them all."""
        column = "COLUMNS('^_id_')"
        lists = {
            "_names": f"any_value(alias({column}))",
            "_types": f"any_value(typeof({column}))",
            "_some": f"min(CASE WHEN hash({column}) & 255 = 255 THEN hash({column}) END, {_PROBED})",
        }
        items = ["_group" if self._by_group else "0::UBIGINT AS _group", "count(*) AS _rows"]
        items += [f"[UNPACK({sql})] AS {name}" for name, sql in lists.items()]
        # With only the stand-in for a column, this is false at once, which spares the scan.
        some = f"WHERE len([UNPACK(typeof({column}))]) > 1" if self.names is None else ""
        if not self._by_group:
            return select(items, "FROM duckboot_candidates", some)
        # The groups are chosen first, since each one's hashes take memory that cannot spill.
        order = f"ORDER BY count(*) DESC, _group ASC LIMIT {GROUPS}"
        largest = select(["_group"], "FROM duckboot_candidates", some, "GROUP BY _group", order)
        return select(items, "FROM duckboot_candidates", f"SEMI JOIN ({largest}) USING (_group)", "GROUP BY _group")

    def _shares(self) -> str:
        """The share of ids to take, and of each one's rows. No rows are wanted where no id repeats."""
        size = sample_size(len(self._carried()))
        items = [
            "_group",
            "unnest(range(1, len(_names) + 1)) AS _candidate",
            "unnest(_names)[5:] AS _name",
            "unnest(_types) AS _type",
            "unnest(_some) AS _some",
            "_rows",
            f"greatest({size} * _rows / sum(_rows) OVER (), {size // GROUPS}) AS _budget",
        ]
        shares = [
            "_group, _candidate, _name, _type",
            f"coalesce(256 * list_unique(_some) / coalesce(_some[{_PROBED}] / 2 ** 64, 1), 1) AS _distinct",
            "_name <> '' AND (_rows <= _budget OR _some IS NULL OR list_unique(_some) < len(_some)) AS _wanted",
            f"least(1, greatest(_budget / _rows, _budget / {ROWS_AN_ID} / _distinct)) AS _share_of_ids",
            "least(1, _budget / _rows / _share_of_ids) AS _share_of_rows",
        ]
        return select(shares, f"FROM ({select(items, 'FROM duckboot_id_counts')})")

    def _sample(self) -> str:
        chosen = "list_extract([UNPACK(hash(COLUMNS('^_id_')))], _candidate)"
        # A row without an id is a unit of its own.
        items = ["_group", "_candidate", f"coalesce(nullif({chosen}, hash(NULL)), _draw) AS _id", *self._carried()]
        wanted = "JOIN (FROM duckboot_ids WHERE _wanted) USING (_group)"
        rows = select([*items, "_share_of_ids", "_share_of_rows"], "FROM duckboot_candidates", wanted)
        return select(
            ["* EXCLUDE (_share_of_ids, _share_of_rows)"],
            f"FROM ({rows})",
            "WHERE _id >> 1 <= (_share_of_ids * 2 ** 63)::UBIGINT",
            "    AND _draw >> 1 <= (_share_of_rows * 2 ** 63)::UBIGINT",
            f"LIMIT {20 * SAMPLE}",
        )


def sample_size(columns: int) -> int:
    return min(SAMPLE, _VALUES // columns)


def _parted(name: str) -> str:
    return re.sub(_HUMP, r"\1_\2", name).lower()


def _words(name: str) -> list[str]:
    return re.findall("[a-z]+", _parted(name))
