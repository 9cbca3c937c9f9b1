"""What a sketch holds for given metrics, and how its header names each number.

The header keeps the metrics as the user wrote them, and names a number by its role in one of them. A reader plans those
metrics again and compares the results with its own, so nothing stored depends on how DuckDB prints SQL.
"""

import json
import re
from dataclasses import dataclass

from duckboot.cells.sketches.header import VERSION, Header
from duckboot.metrics import syntax
from duckboot.metrics.groups import group_names
from duckboot.metrics.plan import Metric, Plan, plan
from duckboot.metrics.points import PointsTerm
from duckboot.metrics.spelling import normalised, reorders
from duckboot.metrics.sums import SumsTerm
from duckboot.metrics.terms import FixedTerm, Term
from duckboot.request.errors import DuckbootError, UsageError, listing
from duckboot.request.spec import Spec
from duckboot.support.caching import cached_property
from duckboot.support.quoting import identifier

# The columns of a sketch, after its by and variant columns.
COLUMNS = {
    "duckboot_part": "BIGINT",
    "duckboot_bucket": "SMALLINT",
    "duckboot_sums": "DOUBLE[]",
    "duckboot_ranks": "DOUBLE[]",
    "duckboot_length": "INTEGER",
    "duckboot_header": "VARCHAR",
}
POINTS = "duckboot_points"  # and with a number, the columns that a cluster sets beside those


@dataclass
class Contents:
    """Refuses metrics that do not follow from sums over rows and a count of the units."""

    spec: Spec

    def __post_init__(self) -> None:
        if any(map(callable, self.spec.metrics)):
            raise UsageError("A Python function needs whole rows, and a sketch keeps only sums. Run it on the rows.")
        for metric in self.plan.metrics:
            for term in metric.terms:
                if reason := self._unmergeable(term):
                    raise UsageError(f"metric {metric.name!r} cannot be merged from sketches: {reason}")

    @cached_property
    def plan(self) -> Plan:
        return plan(self.spec.changed(sketched=True))

    @cached_property
    def terms(self) -> list[SumsTerm]:
        terms = (term for metric in self.plan.metrics for term in metric.terms)
        return [term for term in terms if isinstance(term, SumsTerm) and not term.per_unit]

    @cached_property
    def sums(self) -> dict[str, str]:
        """The plan's column for each role. Several roles may share one."""
        roles = dict(self.ranks)
        for m, metric in enumerate(self.plan.metrics, 1):
            for a, term in enumerate(metric.terms, 1):
                if isinstance(term, SumsTerm) and not term.per_unit:
                    roles[f"{m}.{a}.rows"] = term.rows
                    roles |= {f"{m}.{a}.centre({i + 1})": name for i, name in enumerate(term.centres)}
                    for product, name in term.sums.items():
                        roles[f"{m}.{a}.sum({','.join(str(i + 1) for i in product)})"] = name
                elif isinstance(term, PointsTerm) and (counted := term.valued or term.kept):
                    roles[f"{m}.{a}.rows"] = counted
        return roles

    @cached_property
    def lists(self) -> list[str]:
        """The plan's columns of points, which only a cluster's own sketch has."""
        return [name for column, name in self.plan.layout.columns.items() if column.kind == "list"]

    @cached_property
    def ranks(self) -> dict[str, str]:
        """The columns that count rows whose units must be counted too: all rows, and those that each metric uses."""
        metrics = enumerate(self.plan.metrics, 1)
        return {"rows": self.plan.rows} | {f"{m}.rows": each.rows for m, each in metrics if not counts_units(each)}

    @property
    def summed(self) -> list[str]:
        return list(dict.fromkeys(self.sums.values()))

    @property
    def ranked(self) -> list[str]:
        return list(dict.fromkeys(self.ranks.values()))

    def header(self) -> str:
        spec = self.spec
        return json.dumps(
            {
                "version": VERSION,
                "by": sorted(name.lower() for name in group_names(spec)),
                "variant": spec.population.variant and spec.population.variant.lower(),
                "unit": [name.lower() for name in spec.sampling.unit],
                "weight": spec.sampling.weight and spec.sampling.weight.lower(),
                "metrics": [_by_position(str(metric).strip()) for metric in spec.metrics],
                "sums": {role: self.summed.index(name) + 1 for role, name in self.sums.items()},
                "ranks": {role: self.ranked.index(name) + 1 for role, name in self.ranks.items() if spec.sampling.unit},
            }
        )

    def places(self, header: Header) -> list[int]:
        """Where the sketches with this header keep each of `summed` and then of `ranked`; 0 for no ranks."""
        _check_design(self.spec, header)
        # Every sketch holds the count of its rows, whatever its metrics, but not their total weight.
        spec = self.spec.changed(unit=tuple(header.unit), covariates=(), primary=(), goals=None, margins=None)
        stored = Contents(spec.changed(metrics=(*header.metrics, "count(*) AS duckboot_rows")))
        last, places = f"{len(stored.plan.metrics)}.", []
        kinds = ((header.sums, self.summed, stored.sums), (header.ranks, self.ranked, stored.ranks))
        for roles, own, theirs in kinds:
            held = {
                stored._meaning(name): roles.get("rows" if role.startswith(last) else role, 0)
                for role, name in theirs.items()
                if not (spec.sampling.weight and role == f"{last}1.sum()")
            }
            for name in own:
                if self._meaning(name) not in held and roles:
                    raise DuckbootError(
                        f"The sketches do not hold what {self._needing(name)!r} needs. They were made for "
                        f"{listing(header.metrics)}. Ask for those, or sketch the rows again with this metric."
                    )
                places.append(held.get(self._meaning(name), 0))
        return places

    def _needing(self, column: str) -> str:
        role = next(role for role, name in self.sums.items() if name == column)
        return self.plan.metrics[int(role.split(".")[0]) - 1].name

    def _meaning(self, name: str) -> str:
        """A column's SQL over the source's own columns, free of the names that one request gave its parts."""
        layout = self.plan.layout
        if name in self._inputs:
            return self._inputs[name]
        column = next(column for column, each in layout.columns.items() if each == name)
        return f"{column.kind}({re.sub(r'_[xc][0-9]+', lambda found: self._meaning(found[0]), column.sql)})"

    @cached_property
    def _inputs(self) -> dict[str, str]:
        """Column names are the same in any case, and strings are not."""
        return {
            name: re.sub(r"""('[^']*')|"[^"]*"|[^'"]+""", lambda part: part[1] or part[0].lower(), sql)
            for sql, name in self.plan.layout.inputs.items()
        }

    def _unmergeable(self, term: Term) -> str | None:
        if (
            isinstance(term, PointsTerm)
            and self.spec.population.with_points
            and term.method.windows
            and not term.per_unit
        ):
            return None
        if isinstance(term, PointsTerm):
            return "it needs the sorted values, and a sketch keeps only sums. Use the rows, or a share: avg(x > 2)."
        if isinstance(term, FixedTerm):
            if term.invalid:
                return f"{term.invalid} cannot be resampled. Use an average or a share."
            return "a subquery or variable may differ from one sketch to the next. Write its value in its place."
        if not isinstance(term, SumsTerm):
            return "it needs whole rows, and a sketch keeps only sums. Run it on the rows."
        if term.per_unit and not self._is_unit_count(term):
            if term.distinct:
                return (
                    "values recur from one sketch to the next, so distinct counts do not add up. Run it on the rows; "
                    "to count units, give [[unit]] and [[assignments]]."
                )
            return (
                "a unit's rows lie in several sketches, so nothing can be worked out for each unit. Run it on the "
                "rows; for a total per unit, write sum(x) / count(DISTINCT unit), and give [[unit]] and "
                "[[assignments]]."
            )
        return None

    def _source_of(self, term: SumsTerm) -> str:
        used = re.findall(r"_u[0-9]+", term.present or "")
        return " ".join(sql for sql, name in self.plan.layout.unit_inputs.items() if name in used)

    def _is_unit_count(self, term: SumsTerm) -> bool:
        """Whether it is a plain count(DISTINCT unit), as that alone is planned."""
        if (
            len(self.spec.sampling.unit) != 1
            or self.spec.sampling.weight
            or not re.fullmatch(r"nullif\(_u[0-9]+, 0\)", term.present or "")
        ):
            return False
        counted = re.fullmatch(r"count\((_x[0-9]+)\)", self._source_of(term))
        unit = self.spec.sampling.unit[0].lower()
        return bool(counted and self._inputs[counted[1]] in (f"({unit})", f"({identifier(unit)})"))


def counts_units(metric: Metric) -> bool:
    return any(term.per_unit for term in metric.terms)


def _by_position(metric: str) -> str:
    """The metric as a header holds it: as it was given, unless it names arguments out of their order."""
    node = syntax.parse(metric, "metric")
    if not reorders(node):
        return metric
    return syntax.render(normalised(node)) + (f" AS {identifier(syntax.alias(node))}" if syntax.alias(node) else "")


def _check_design(spec: Spec, header: Header) -> None:
    """`unit` may be left out, since the buckets already keep each unit whole."""
    unit, weight = [name.lower() for name in spec.sampling.unit], spec.sampling.weight and spec.sampling.weight.lower()
    for option, given, stored in (("unit", unit or header.unit, header.unit), ("weight", weight, header.weight)):
        if given != stored:
            made = f"with [[{option}]] {stored!r}" if stored else f"without [[{option}]]"
            raise DuckbootError(f"The sketches were made {made}. Read them the same way, or sketch the rows again.")
    for metric in header.metrics:
        if _by_position(metric) != metric:
            raise DuckbootError(f"These sketches took the arguments of {metric!r} by position. Sketch the rows again.")
