"""Quantiles on a cluster. The files are sampled for windows, and then give their rounded points by sketch bucket.

Each method is one task's SQL, and says which tables it reads. The points ride beside a sketch's own columns, for the
one request that they were made for. They are never stored, since another day's rows would need other windows.
"""

from dataclasses import dataclass, replace

from duckboot.cells import spellings
from duckboot.cells.clauses import cte, grouped, joined, select, statement
from duckboot.cells.plan import CellPlan, cell_plan
from duckboot.cells.points import PointPrinter
from duckboot.cells.population import named
from duckboot.cells.printing import GROUPS, ROWS, Printer, groups_cte
from duckboot.cells.sketches import building
from duckboot.cells.sketches.contents import POINTS
from duckboot.cells.sketches.hashing import BUCKET, BUCKETS
from duckboot.cells.windows import LARGE, SIZES, WindowPrinter
from duckboot.metrics.groups import group_names
from duckboot.request.errors import UsageError
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.quoting import identifier


@dataclass(frozen=True)
class ClusterPoints:
    spec: Spec
    plan: CellPlan

    @classmethod
    def of(cls, spec: Spec) -> "ClusterPoints":
        contents = building.contents_of(spec)
        plan = cell_plan(contents.spec, contents.plan, Source(""), False)
        if list(plan.rounded) != contents.lists:
            raise UsageError("A cluster takes up to 24 quantiles of one column. Ask for fewer at a time.")
        return cls(spec, replace(plan, carrier=None, fewest_rounded=1))

    def rows(self, source: Source, assignments: Source | None, first_row: int) -> str:
        """The CTE with one file's rows, which `sizes`, `sample` and `merged` read."""
        layout = building.contents_of(self.spec).plan.layout
        ctes = building.hashed_rows(self.spec, source, assignments, first_row, layout.inputs, numbered=True)
        items = [f"* REPLACE (_position + {first_row} AS _position)", f"{BUCKET} AS _bucket"]
        return cte(ROWS, statement(ctes, select(items, "FROM duckboot_hashed")), False)

    def sizes(self) -> str:
        return self._windows.sizes()

    def groups(self) -> str:
        """From all the files' sizes, as duckboot_files, to duckboot_large_groups. Here every group is large."""
        by = list(self.plan.by)
        sizes = select([*by, "sum(_rows) AS _rows", "sum(_mass) AS _mass"], "FROM duckboot_files", grouped(by))
        ctes = [cte(SIZES, sizes), groups_cte(by, False, SIZES, [f"{BUCKETS} AS _buckets"])]
        return statement(ctes, self._windows.large_groups(GROUPS))

    def sample(self) -> str:
        """Reads duckboot_large_groups."""
        return self._windows.sample()

    def windows(self, name: str) -> str:
        """From all the files' samples, as duckboot_sample."""
        return self._windows.windows(name)

    def merged(self, name: str) -> str:
        """Reads duckboot_large_groups, and this list's windows."""
        return self._points.merged(name, "_bucket")

    def added(self) -> str:
        """Several results of `merged`, as duckboot_files, in one."""
        sums = "sum(COLUMNS('^_(count|weight|sum)$'))"
        keys = [*self.plan.arm_keys, "_owner", "_value"]
        return select([*keys, sums], "FROM duckboot_files", grouped(keys))

    def beside_sketch(self) -> str:
        """duckboot_sketch with a column for each list, from that list's merged points and windows."""
        spec = self.spec
        names = map(identifier, [*group_names(spec), *filter(None, [spec.population.variant])])
        labels = dict(zip(building.keys_of(spec), names, strict=True))
        items, joins = ["sketch.*"], []
        for number, name in enumerate(self.plan.rounded):
            table = f"points{number}"
            same = [f"{table}.{key} IS NOT DISTINCT FROM sketch.{label}" for key, label in labels.items()]
            on = " AND ".join([*same, f"{table}._owner = ({building.first_bucket(spec)})"])
            joins.append(f"LEFT JOIN ({self._listed(name)}) AS {table} ON {on}")
            items.append(f"{table}._points AS {POINTS}{number}")
        return select(items, "FROM duckboot_sketch AS sketch", *joins)

    def _listed(self, name: str) -> str:
        fields, clauses = self._points.rounded(name)
        keys = [*(f"own.{key}" for key in self.plan.arm_keys), "_owner"]
        points = f"list({spellings.record(**fields)}) AS _points"
        lists = select([*keys, points], clauses, grouped(keys))
        if not self.plan.by:
            return lists
        return select(
            ["lists.*", *named("by", self.spec.population.by)],
            f"FROM ({lists}) AS lists",
            joined("lists", LARGE, ["_group"]),
        )

    @property
    def _windows(self) -> WindowPrinter:
        return WindowPrinter(self.plan)

    @property
    def _points(self) -> PointPrinter:
        return PointPrinter(Printer(self.plan))
