"""Quantiles on a cluster. The files are sampled to bracket each quantile, and then give their rounded points.

The points ride beside a sketch's own columns, for the one request that they were made for. They are never stored, since
another day's rows would need other brackets.
"""

from dataclasses import replace

from duckboot.cells import sql_fragments
from duckboot.cells.clauses import cte, grouped, joined, select, statement
from duckboot.cells.plan import CellPlan, cell_plan
from duckboot.cells.points import PointPrinter
from duckboot.cells.population import named
from duckboot.cells.printing import GROUPS, ROWS, CellPrinter, groups_cte
from duckboot.cells.quantile_brackets import LARGE, SIZES, BracketPrinter
from duckboot.cells.sketches import building
from duckboot.cells.sketches.contents import POINTS, key_names
from duckboot.cells.sketches.hashing import BUCKET, BUCKETS
from duckboot.request.errors import UsageError
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.records import record
from duckboot.support.sql_text import identifier


@record
class ClusterPoints:
    """The SQL of each task that gathers a request's quantile points on a cluster, in the order that they run."""

    spec: Spec
    plan: CellPlan

    @classmethod
    def of(cls, spec: Spec) -> "ClusterPoints":
        """Return the tasks' SQL for this request. Raise an error if one column has too many quantiles to round.

        A point is one value of a quantile's column, with a count. Values far from the quantiles are rounded, so that
        few distinct ones need be sent.
        """
        contents = building.contents_of(spec)
        plan = cell_plan(contents.spec, contents.plan, Source(""), assigned=False)
        if list(plan.rounded) != contents.lists:
            raise UsageError("A cluster takes up to 24 quantiles of one column. Ask for fewer at a time.")
        return cls(spec, replace(plan, carrier=None))

    def rows(self, source: Source, assignments: Source | None, first_row: int) -> str:
        """Return the CTE with one file's rows, which the queries from `sizes`, `sample` and `merged` read.

        `first_row` is the position of the file's first row among all the files, so that no two rows have the same
        number.
        """
        layout = building.contents_of(self.spec).plan.layout
        ctes = building.hashed_row_ctes(self.spec, source, assignments, first_row, layout.inputs, numbered=True)
        items = [f"* REPLACE (_position + {first_row} AS _position)", f"{BUCKET} AS _bucket"]
        return cte(ROWS, statement(ctes, select(items, "FROM duckboot_hashed")), kept=False)

    def sizes(self) -> str:
        """Return a query for each group's number of rows in one file."""
        return self._brackets.sizes()

    def groups(self) -> str:
        """Return a query for duckboot_large_groups, which has every group, from the sizes in duckboot_files."""
        by = list(self.plan.by)
        sizes = select([*by, "sum(_rows) AS _rows", "sum(_mass) AS _mass"], "FROM duckboot_files", grouped(by))
        ctes = [cte(SIZES, sizes), groups_cte(by, segmented=False, table=SIZES, extra=[f"{BUCKETS} AS _buckets"])]
        return statement(ctes, self._brackets.large_groups(GROUPS))

    def sample(self) -> str:
        """Return a query for a sample of one file's values. It reads duckboot_large_groups."""
        return self._brackets.sample()

    def windows(self, name: str) -> str:
        """Return a query for the brackets of this list's quantiles, from all the files' samples in duckboot_sample."""
        return self._brackets.windows(name)

    def merged(self, name: str) -> str:
        """Return a query for one file's rounded points. It reads duckboot_large_groups and this list's brackets."""
        return self._points.merged(name, "_bucket")

    def added(self) -> str:
        """Return a query that adds up several files' rounded points, which it reads from duckboot_files."""
        sums = "sum(COLUMNS('^_(count|weight|sum)$'))"
        keys = [*self.plan.arm_keys, "_owner", "_value"]
        return select([*keys, sums], "FROM duckboot_files", grouped(keys))

    def beside_sketch(self) -> str:
        """Return a query for duckboot_sketch with a further column for each list, which holds each bucket's points.

        A point is a rounded value with its count. Quantiles are worked out from these, which a sketch's own sums could
        not give.
        """
        spec = self.spec
        names = map(identifier, key_names(spec))
        labels = dict(zip(building.keys_of(spec.population), names, strict=True))
        items, joins = ["sketch.*"], []
        for number, name in enumerate(self.plan.rounded):
            table = f"points{number}"
            same = [f"{table}.{key} IS NOT DISTINCT FROM sketch.{label}" for key, label in labels.items()]
            on = " AND ".join([*same, f"{table}._owner = ({building.original_bucket(spec)})"])
            joins.append(f"LEFT JOIN ({self._points_by_bucket(name)}) AS {table} ON {on}")
            items.append(f"{table}._points AS {POINTS}{number}")
        return select(items, "FROM duckboot_sketch AS sketch", *joins)

    def _points_by_bucket(self, name: str) -> str:
        """Return a query with a row for each bucket of each group's arm, which lists the bucket's rounded points."""
        fields, clauses = self._points.rounded(name)
        keys = [*(f"own.{key}" for key in self.plan.arm_keys), "_owner"]
        points = f"list({sql_fragments.record(**fields)}) AS _points"
        lists = select([*keys, points], clauses, grouped(keys))
        if not self.plan.by:
            return lists
        return select(
            ["lists.*", *named("by", self.spec.population.by)],
            f"FROM ({lists}) AS lists",
            joined("lists", LARGE, ["_group"]),
        )

    @property
    def _brackets(self) -> BracketPrinter:
        return BracketPrinter(self.plan)

    @property
    def _points(self) -> PointPrinter:
        return PointPrinter(CellPrinter(self.plan))
