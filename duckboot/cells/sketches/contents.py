"""What a sketch holds for given metrics, and how its header names each number.

The header keeps the metrics as the user wrote them, and names a number by its role in one of them. A reader plans those
metrics again and compares the results with its own, so nothing stored depends on how DuckDB prints SQL.
"""

import json
import re
from dataclasses import dataclass, fields
from typing import Any

from duckboot.metrics import syntax
from duckboot.metrics.estimators.points import PointsTerm
from duckboot.metrics.estimators.sums import SumsTerm
from duckboot.metrics.estimators.terms import FixedTerm, Term
from duckboot.metrics.evaluation import Evaluator
from duckboot.metrics.groups import group_names
from duckboot.metrics.maturity import SINCE
from duckboot.metrics.plan import Metric, Plan, plan
from duckboot.metrics.spelling import normalise_calls, reorders_arguments
from duckboot.metrics.windows import groups_by_time, windows
from duckboot.request.errors import DuckbootError, UsageError, quote_names
from duckboot.request.spec import Spec
from duckboot.support.caching import cached_property
from duckboot.support.records import record
from duckboot.support.sql_text import identifier

VERSION = 1
DAMAGED = "A sketch is damaged: some of its numbers are NULL or missing. Sketch those rows again."
_DAMAGED_HEADER = "A sketch's duckboot_header is damaged. Sketch those rows again."

# The columns of a sketch, after its by and variant columns.
COLUMNS = {
    "duckboot_part": "BIGINT",
    "duckboot_bucket": "SMALLINT",
    "duckboot_sums": "DOUBLE[]",
    "duckboot_ranks": "DOUBLE[]",
    "duckboot_length": "INTEGER",
    "duckboot_header": "VARCHAR",
}
POINTS = "duckboot_points"  # with a number after it, the name of each list of points that a cluster adds
# The options that sketches cannot serve, each with the reason.
_NEED_ROWS = {
    "frequency": "A counted row stands for separate units, which cannot be spread over buckets.",
    "strata": "A sketch cannot tell how many units each stratum has, or whether some lie in several.",
    "time": "Buckets have no order in time.",
    "exact": "A sketch has already pooled its units into buckets.",
    "future": "A sketch has buckets, and no single units to draw.",
    "metric_window": "A sketch cannot tell how long after its unit's exposure an event came.",
    "pre_period": "A sketch cannot tell which events came before their unit's exposure.",
    "test": "A permutation test relabels single units, and a sketch has only buckets.",
}


def rank_of(column: str) -> str:
    """Return the name of the column with the least rank among the units whose rows this column counts."""
    return f"{column}_rank"


def key_names(spec: Spec) -> list[str]:
    """Return the names of the columns that a sketch starts with: its `by` columns, and then any `variant`."""
    variant = spec.population.variant
    return [*group_names(spec), variant] if variant else group_names(spec)


@record
class Header:
    """The header of a stored sketch. docs/sketch-format.md explains each field."""

    by: list[str]
    variant: str | None
    unit: list[str]
    collation: list[str]
    weight: str | None
    metrics: list[str]
    sums: dict[str, int]  # each role's place in duckboot_sums, from 1
    ranks: dict[str, int]  # each role's place in duckboot_ranks, from 1


def common_header(texts: list[str]) -> tuple[Header, list[dict[str, list[str]]]]:
    """Return the header that these sketches share, and the macros that each records. Raise an error if they differ."""
    stored = [_load_header(text) for text in sorted(texts)]
    first, *others = map(_validate_header, stored)
    for other in others:
        for name in (field.name for field in fields(Header)):
            if getattr(first, name) != getattr(other, name):
                raise DuckbootError(
                    f"These sketches do not belong together: one has {name} {getattr(first, name)!r} and another "
                    f"{getattr(other, name)!r}. Choose one kind with [[where]], or sketch all the rows alike."
                )
    return first, [header.get("macros") or {} for header in stored]


def check_made_after_exposure(texts: list[str]) -> None:
    """Raise an error if any of these headers says that its sketch may hold events from before their unit's exposure.

    A sketch has only sums, so a reader cannot take those events out. A header that does not say is trusted.
    """
    if any(_load_header(text).get("after_exposure") is False for text in texts):
        raise DuckbootError(
            "Some sketches were made without [[exposed_at]], so they may hold events from before exposure. Sketch the "
            "rows with [[assignments]] and [[exposed_at]] too, and read them with the same."
        )


def _load_header(text: str) -> dict[str, Any]:
    """Return a header's JSON as a dict. Raise an error if it is unreadable, or of another version of the format."""
    try:
        header: dict[str, Any] = json.loads(text)
        version = header["version"]
    except (ValueError, TypeError, KeyError):
        raise DuckbootError(_DAMAGED_HEADER) from None
    if version != VERSION:
        raise DuckbootError(f"A sketch has format {version!r}, and this duckboot reads {VERSION}. Upgrade it.")
    return header


def _validate_header(stored: dict[str, Any]) -> Header:
    """Return the stored keys as a Header. Raise an error if one is missing, or holds something that it cannot."""
    stored = {"collation": [], **stored}
    try:
        header = Header(**{field.name: stored[field.name] for field in fields(Header)})
        places = [header.sums["rows"], *header.sums.values(), *header.ranks.values()]
        is_sound = min(places) > 0 and all(isinstance(text, str) for text in [*header.unit, *header.metrics])
    except (TypeError, KeyError, AttributeError):
        is_sound = False
    if not is_sound:
        raise DuckbootError(_DAMAGED_HEADER)
    return header


@dataclass
class Contents:
    """The numbers that a sketch must hold for a request's metrics.

    Making one raises an error if a metric does not follow from sums over rows and a count of the units.
    """

    spec: Spec

    def __post_init__(self) -> None:
        if any(map(callable, self.spec.metrics)):
            raise UsageError("A Python function needs whole rows, and a sketch keeps only sums. Run it on the rows.")
        for metric in self.plan.metrics:
            for term in metric.terms:
                if reason := self._why_unmergeable(term):
                    raise UsageError(f"metric {metric.name!r} cannot be merged from sketches: {reason}")

    @cached_property
    def plan(self) -> Plan:
        return plan(self.spec.changed(sketched=True))

    @cached_property
    def terms(self) -> list[SumsTerm]:
        """The metrics' aggregates that are sums over rows."""
        terms = (term for metric in self.plan.metrics for term in metric.terms)
        return [term for term in terms if isinstance(term, SumsTerm) and not term.per_unit]

    @cached_property
    def sums(self) -> dict[str, str]:
        """The plan's column for each role, which is a number's name in the header, such as '1.2.sum(1)'.

        Several roles may share one column. docs/sketch-format.md lists the roles.
        """
        roles = dict(self.ranks)
        for metric_number, metric in enumerate(self.plan.metrics, 1):
            for term_number, term in enumerate(metric.terms, 1):
                prefix = f"{metric_number}.{term_number}"
                roles |= {f"{prefix}.{role}": name for role, name in _roles_in(term).items()}
        return roles

    @cached_property
    def lists(self) -> list[str]:
        """The plan's columns of points, which only a cluster's own sketch has."""
        return [name for column, name in self.plan.layout.columns.items() if column.kind == "list"]

    @cached_property
    def ranks(self) -> dict[str, str]:
        """The plan's column for each count of rows whose units must be estimated too, by its name in the header.

        Those counts are of all the rows, and of each metric's. A sketch keeps the least hash (rank) of their units in
        each bucket.
        """
        roles = {"rows": self.plan.rows}
        for number, metric in enumerate(self.plan.metrics, 1):
            if not counts_units(metric):
                roles[f"{number}.rows"] = metric.rows
        return roles

    @property
    def summed(self) -> list[str]:
        """The plan's columns that duckboot_sums holds, in order."""
        return list(dict.fromkeys(self.sums.values()))

    @property
    def ranked(self) -> list[str]:
        """The plan's columns whose least ranks duckboot_ranks holds, in order."""
        return list(dict.fromkeys(self.ranks.values()))

    def header(self) -> str:
        """Return the JSON that is stored with a sketch to say how it was made, and where each of its numbers lies."""
        spec, optional = self.spec, {}
        if spec.sampling.unit and spec.population.variant:  # only such a sketch can be read beside a log of exposures
            optional["after_exposure"] = bool(spec.population.exposed_at)
        return json.dumps(
            {
                "version": VERSION,
                "by": sorted(name.lower() for name in group_names(spec)),
                "variant": spec.population.variant and spec.population.variant.lower(),
                "unit": [name.lower() for name in spec.sampling.unit],
                "weight": spec.sampling.weight and spec.sampling.weight.lower(),
                "metrics": [_with_positional_arguments(str(metric).strip()) for metric in spec.metrics],
                "sums": {role: self.summed.index(name) + 1 for role, name in self.sums.items()},
                "ranks": {role: self.ranked.index(name) + 1 for role, name in self.ranks.items() if spec.sampling.unit},
                **optional,
            }
        )

    def places(self, header: Header) -> list[int]:
        """Return where sketches with this header keep each column of `summed` and then of `ranked`, counting from 1.

        The header's metrics are planned again and matched with the request's by meaning, so that sum(x) can be read
        from a sketch of avg(x). A sketch without ranks gives 0 for those. Raise an error if a needed sum is not stored.
        """
        _check_header_fits(self.spec, header)
        # Every sketch holds the count of its rows, whatever its metrics, but not their total weight.
        spec = self.spec.changed(unit=tuple(header.unit), covariates=(), primary=(), goals=None, margins=None)
        stored = Contents(spec.changed(metrics=(*header.metrics, "count(*) AS duckboot_rows")))
        row_count_prefix, places = f"{len(stored.plan.metrics)}.", []
        kinds = ((header.sums, self.summed, stored.sums), (header.ranks, self.ranked, stored.ranks))
        for header_places, wanted, stored_roles in kinds:
            held = {
                stored._canonical_sql(name): header_places.get("rows" if role.startswith(row_count_prefix) else role, 0)
                for role, name in stored_roles.items()
                if not (spec.sampling.weight and role == f"{row_count_prefix}1.sum()")
            }
            for name in wanted:
                if self._canonical_sql(name) not in held and header_places:
                    raise DuckbootError(
                        f"The sketches do not hold what {self._metric_needing(name)!r} needs. They were made for "
                        f"{quote_names(header.metrics)}. Ask for those, or sketch the rows again with this metric."
                    )
                places.append(held.get(self._canonical_sql(name), 0))
        return places

    def _metric_needing(self, column: str) -> str:
        """Return the name of the first metric that reads this column."""
        role = next(role for role, name in self.sums.items() if name == column)
        return self.plan.metrics[int(role.split(".")[0]) - 1].name

    def _canonical_sql(self, name: str) -> str:
        """Return a column's SQL over the source's own columns, so that two requests' columns can be compared."""
        layout = self.plan.layout
        if name in self._inputs:
            return self._inputs[name]
        column = next(column for column, each in layout.columns.items() if each == name)
        return f"{column.kind}({re.sub(r'_[xc][0-9]+', lambda found: self._canonical_sql(found[0]), column.sql)})"

    @cached_property
    def _inputs(self) -> dict[str, str]:
        """Each input's SQL by its name, in lower case apart from its strings, since column names ignore case."""
        return {
            name: re.sub(r"""('[^']*')|"[^"]*"|[^'"]+""", lambda part: part[1] or part[0].lower(), sql)
            for sql, name in self.plan.layout.inputs.items()
        }

    def _why_unmergeable(self, term: Term) -> str | None:
        """Return the reason why this aggregate cannot be merged from sketches, with a cure, or None if it can."""
        if isinstance(term, PointsTerm):
            if self.spec.population.with_points and term.method.windows and not term.per_unit:
                return None  # a cluster sets the points of its quantiles beside the sketch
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

    def _is_unit_count(self, term: SumsTerm) -> bool:
        """Return whether the term is a plain count(DISTINCT unit), the one per-unit term that a sketch need not refuse.

        A sketch cannot count distinct units, but the list of assignments that is read with it can, if they have no
        weights.
        """
        return term.counts_every_unit and bool(self.spec.sampling.unit) and not self.spec.sampling.weight


def _roles_in(term: Term) -> dict[str, str]:
    """Return the columns that a sketch stores for one aggregate, by their roles within it, such as 'sum(1)'."""
    roles = {}
    if isinstance(term, SumsTerm) and not term.per_unit:
        roles["rows"] = term.rows
        for number, name in enumerate(term.centres, 1):
            roles[f"centre({number})"] = name
        for product, name in term.sums.items():
            roles[f"sum({','.join(str(variable + 1) for variable in product)})"] = name
    elif isinstance(term, PointsTerm):
        if counted := term.valued or term.kept:
            roles["rows"] = counted
        for number, name in enumerate(term.type_columns or (), 1):
            roles[f"type({number})"] = name
    return roles


def counts_units(metric: Metric) -> bool:
    """Return whether the metric counts units, which a sketch alone cannot do exactly."""
    return any(term.per_unit for term in metric.terms)


def _with_positional_arguments(metric: str) -> str:
    """Return the metric as a header holds it: as given, but with any named arguments put in their order.

    A header whose metrics this would change is refused on reading, since its sums took the arguments in the order
    written.
    """
    node = syntax.parse(metric, "metric")
    if not reorders_arguments(node):
        return metric
    sql, alias = syntax.render(normalise_calls(node)), syntax.alias(node)
    return f"{sql} AS {identifier(alias)}" if alias else sql


def _check_header_fits(spec: Spec, header: Header) -> None:
    """Raise an error if the sketches were made with another unit or weight, or misread a metric's named arguments.

    The request may leave `unit` out, since the buckets already keep each unit whole.
    """
    unit, weight = [name.lower() for name in spec.sampling.unit], spec.sampling.weight and spec.sampling.weight.lower()
    for option, given, stored in (("unit", unit or header.unit, header.unit), ("weight", weight, header.weight)):
        if given != stored:
            made = f"with [[{option}]] {stored!r}" if stored else f"without [[{option}]]"
            raise DuckbootError(f"The sketches were made {made}. Read them the same way, or sketch the rows again.")
    for metric in header.metrics:
        if _with_positional_arguments(metric) != metric:
            raise DuckbootError(f"These sketches took the arguments of {metric!r} by position. Sketch the rows again.")


# What a request cannot ask of sketches


def check_no_wait(spec: Spec) -> None:
    """Raise an error if the request reads the time since exposure, which a sketch does not keep."""
    if any(groups_by_time(spec, each) for each in spec.population.by) or any(each.wait for each in windows(spec)):
        raise UsageError(f"{SINCE} cannot be used with sketches, which have no single events. Use the rows.")


def readable_contents(spec: Spec) -> Contents:
    """Return what the request needs of sketches. Raise an error if sketches cannot answer it rightly."""
    for name in spec.given():
        if name in _NEED_ROWS:
            raise UsageError(
                f"[[{name}]] cannot be used with sketches. {_NEED_ROWS[name]} Leave it out, or use the rows."
            )
    check_no_wait(spec)
    contents = Contents(spec)
    if spec.population.assignments is not None:
        return contents
    if spec.inference.covariates:
        raise UsageError(
            "With sketches, [[covariates]] needs [[assignments]]: the table that holds them, a row for each unit."
        )
    for metric in contents.plan.metrics:
        if counts_units(metric):
            raise UsageError(
                f"metric {metric.name!r} cannot be merged from sketches alone: units recur from one to the next, so "
                "their counts do not add up. Give compare the assignments, and it counts the units there."
            )
        if spec.inference.scheme in ("multinomial", "bayesian") and metric.grows(Evaluator()):
            raise UsageError(
                f"[[scheme={spec.inference.scheme}]] holds the number of units in the total {metric.name!r} "
                "fixed, and sketches do not know that number exactly. Leave [[scheme]] out, or give compare the "
                "assignments."
            )
    return contents
