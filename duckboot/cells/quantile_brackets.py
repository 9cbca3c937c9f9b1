"""SQL that lets a large group list its values for quantiles in bounded memory.

A sample of the rows brackets each quantile, as in Floyd and Rivest's selection (1975). A bracket has four edges: the
quantile lies from `low` to `high`, and the resamples' quantiles from `floor` to `ceiling`. Values are then kept exactly
inside the brackets, and rounded outside them.
"""

from collections.abc import Iterator

from duckboot.cells import sql_fragments
from duckboot.cells.clauses import (
    Query,
    any_null,
    cte,
    equal,
    grouped,
    joined,
    none_null,
    select,
    statement,
    subquery,
    where,
)
from duckboot.cells.plan import CellPlan, Rounding
from duckboot.metrics.layout import QuantileWindow
from duckboot.support.records import record

SIZES, LARGE, SAMPLE = "duckboot_sizes", "duckboot_large_groups", "duckboot_sample"

# How far a resample's rank may stray, in its standard deviations if each unit's values all fell on one side.
_STRAY_DEVIATIONS = 8
# Each edge of a bracket, with what is added to the quantile's share to find it. The sign says which side it is on.
EDGES = {"_floor": "-_margin - _stray", "_low": "-_margin", "_high": "+_margin", "_ceiling": "+_margin + _stray"}
_BELOW_ZERO = -1e-300  # keeps a negative value negative when it is moved onto the lowest floor
ROUNDING_BITS = 5  # a rounded value moves by at most 1 / 64 of its distance from the bracket


@record
class BracketPrinter:
    """Writes the queries that sample the rows of large groups, and bracket their quantiles from that sample."""

    plan: CellPlan

    def sizes(self) -> str:
        """Return the query for duckboot_sizes: each group's number of rows, and their total weight as `_mass`.

        These decide which groups are large enough to have their values condensed, and how densely each is sampled.
        """
        sides = self.plan.sides
        mass = f"sum({self._weight})" if self.plan.weight else "count(*)"
        items = [*sides, "count(*) AS _rows", f"{mass} AS _mass"]
        # A row without a unit lists its own score, which could not be set among the others' placements.
        having = f"HAVING bool_and({none_null(self.plan.units)})" if self.plan.placed and self.plan.units else ""
        return select(items, "FROM duckboot_rows", grouped(sides), having)

    def large_groups(self, groups: str) -> str:
        """Return the query for the groups whose values are rounded, with the weight, `_step`, of a sampled row in each.

        A bracket's width falls with the root of the sample's size. Sampling about n^⅔ of n rows leaves about as many
        rows inside the bracket as in the sample. `groups` is the table with each group's number of buckets.
        """
        step = "_mass / least(2 * _rows ** (2 / 3), _rows / 2) AS _step"
        if not self.plan.lists_groups:
            return select([step], f"FROM {SIZES}")
        large = f"WHERE _buckets > 0 OR _rows > {self.plan.tuning.pooled_past}"
        return select([f"{groups}.*", step], f"FROM {SIZES}", joined(SIZES, groups, self.plan.sides), large)

    def sample(self) -> str:
        """Return the query for duckboot_sample: rows drawn from the large groups, to bracket their quantiles.

        A row's chance follows its weight, so that no heavy row is missed. `_mass` is the weight that it stands for. A
        bracket is a range of values that almost surely holds the quantile, so that values outside it may be rounded.
        """
        plan = self.plan
        columns = {name: name if name == "_group" else f"duckboot_rows.{name}" for name in plan.arm_keys}
        if plan.reweights_strata:
            columns["_stratum"] = sql_fragments.hashed_text(plan.strata)
        # The hash's top bits decide whether a row is drawn, since its low bits choose the bucket.
        draw = "hash(_position)"
        if plan.units:
            columns["_key"] = (
                f"CASE WHEN {any_null(plan.units)} THEN {draw} ELSE {sql_fragments.unit_key(plan.units)} END"
            )
        columns |= {"_weight": self._weight, "_mass": f"greatest({self._weight}, _step)"}
        columns |= {name: rounding.value for name, rounding in plan.rounded.items()}
        if plan.weight:
            drawn = f"{draw} * _step < {self._weight} * 2 ** 64"
        else:
            drawn = f"{draw} < {sql_fragments.key('(2 ** 64 / _step)')}"
        return Query(columns, "FROM duckboot_rows", joined("duckboot_rows", LARGE, plan.sides), f"WHERE {drawn}").sql

    def windows(self, name: str) -> str:
        """Return a query with a row for each sampled arm, which has the edges that bracket this list's quantiles.

        `name` is the list's column. A quantile almost surely lies from _low to _high, and its resamples from _floor to
        _ceiling. The columns are _floor1, _low1, _high1, _ceiling1, _floor2 and so on, with each kind of edge in rising
        order.
        """
        plan, rounding = self.plan, self.plan.rounded[name]
        arm = plan.arm_keys
        ctes = [cte("arms", select([*arm, "count(*) AS _sampled"], f"FROM {SAMPLE}", grouped(arm)))]
        per_population = []
        for number, windows in enumerate(_by_population(rounding)):
            ctes += self._edge_ctes(name, windows, f"population{number}")
            keys = self._population_keys(windows[0])
            shares = _shares_table(windows)
            table = f"population{number}_edges"
            on = " AND ".join(filter(None, [equal("arms", table, keys), f"shares._share = {table}._share"]))
            # Where the sample has none of the values, the bracket takes them all.
            edges = [f"coalesce({edge}, '{EDGES[edge][0]}inf') AS {edge}" for edge in EDGES]
            items = [*(f"arms.{key}" for key in arm), *edges]
            per_population.append(select(items, "FROM arms", f"CROSS JOIN {shares}", f"LEFT JOIN {table} ON {on}"))
        ctes.append(cte("windows", "\nUNION ALL\n".join(per_population)))
        places = range(1, len(rounding.windows) + 1)
        edges = [f"{_nth_edge(edge, place, len(places))} AS {edge}{place}" for place in places for edge in EDGES]
        return statement(ctes, select([*arm, *edges], "FROM windows", grouped(arm)))

    @property
    def _weight(self) -> str:
        """SQL for a row's weight. One that is not a number costs its group the result, so it need not be sampled."""
        weight = self.plan.weight
        return f"CASE WHEN isfinite({weight}) THEN {weight} ELSE 0 END" if weight else "1"

    def _population_keys(self, window: QuantileWindow) -> list[str]:
        """Return the columns that tell apart the sets of values within which this quantile is taken."""
        return [key for key in self.plan.arm_keys if not (window.across_arms and key == "_arm")]

    def _edge_ctes(self, name: str, windows: list[QuantileWindow], prefix: str) -> Iterator[str]:
        """Yield CTEs that end in `prefix`_edges, which brackets each of these quantiles of one set of sampled values.

        An edge is the sample's own quantile at a share that is moved by the margin of error. Where strata are
        reweighted, an arm has a quantile for each arm that it is compared with, and the bracket spans them all.
        """
        keys = self._population_keys(windows[0])
        reweighted = self.plan.reweights_strata and not windows[0].across_arms
        cases = [*keys, "_other", "_counted"] if reweighted else keys
        yield cte(prefix, self._population(name, windows[0], reweighted), kept=False)
        yield cte(f"{prefix}_reach", self._reach(prefix, cases, windows))

        within = f"PARTITION BY {', '.join(cases)} " if cases else ""
        mass_so_far = f"sum(_mass) OVER ({within}ORDER BY _value ASC) AS _mass_so_far"
        yield cte(f"{prefix}_ranked", select([*cases, "_value", mass_so_far], f"FROM {prefix}"))

        edge_keys = [*(f"{prefix}_ranked.{key}" for key in cases), "_share"]
        edges = []
        for edge, offset in EDGES.items():
            rank = f"_share {offset}"
            edges.append(f"min(_value) FILTER (WHERE {rank} > 0 AND _mass_so_far >= ({rank}) * _total) AS {edge}")
        join = joined(f"{prefix}_ranked", f"{prefix}_reach", cases)
        edge_query = select([*edge_keys, *edges], f"FROM {prefix}_ranked", join, grouped(edge_keys))
        if reweighted:
            widest = [
                f"{'min' if offset[0] == '-' else 'max'}(coalesce({edge}, '{offset[0]}inf')) AS {edge}"
                for edge, offset in EDGES.items()
            ]
            edge_query = select([*keys, "_share", *widest], f"FROM {subquery(edge_query)}", grouped([*keys, "_share"]))
        yield cte(f"{prefix}_edges", edge_query)

    def _population(self, name: str, window: QuantileWindow, reweighted: bool) -> str:
        """Return a query for the sampled values of the list `name` that count towards this quantile.

        `_draws` says how much of an independent draw each is worth. If strata are reweighted, a value comes once for
        each mix of strata that its arm may be given, with its weight scaled to that mix.
        """
        plan = self.plan
        columns = {key: f"{SAMPLE}.{key}" for key in self._population_keys(window)}
        if plan.units:
            columns["_key"] = f"{SAMPLE}._key"
        columns["_value"] = name
        conditions = [f"isfinite({name})"]
        if window.nonzero:
            conditions.append(f"{name} <> 0")
        if window.across_arms and plan.has_arms:
            conditions.append("_arm IS NOT NULL")
        if not reweighted:
            columns |= {"_weight": "_weight", "_mass": "_mass", "_draws": "1"}
            return Query(columns, f"FROM {SAMPLE}", where(conditions)).sql
        columns |= {"_other": "_other", "_counted": "_counted", "_draws": "_factor"}
        columns |= {"_weight": "_weight * _factor", "_mass": "_mass * _factor"}
        factors = joined(SAMPLE, "duckboot_factors", [*plan.arm_keys, "_stratum"])
        return Query(columns, f"FROM {SAMPLE}", factors, where(conditions)).sql

    def _reach(self, population: str, cases: list[str], windows: list[QuantileWindow]) -> str:
        """Return a query for how wide each quantile's bracket must be, as shares of the `population`'s weight.

        `_margin` bounds the error of the sample's rank, from its binomial deviation. `_stray` bounds how much further a
        resample's rank may go, from the sum of the units' squared weights. `cases` are the columns to group by. A
        bracket is the range within which values are kept exactly. `population` names the table of sampled values.
        """
        if self.plan.units:
            # Pairs of rows from one unit show the units' squared sizes. A row's pair with itself was no draw.
            squares = "sum(_mass) ** 2 - sum(_mass * (_mass - _weight)) AS _squares"
            items = [*cases, "sum(_mass) AS _mass", "sum(_draws) AS _draws", squares]
            units = select(items, f"FROM {population}", grouped([*cases, "_key"]))
        else:
            units = select([*cases, "_mass", "_draws", "_mass * _weight AS _squares"], f"FROM {population}")
        items = [*cases, "sum(_mass) AS _total", "sum(_draws) AS _draws", "sum(_squares) AS _squares"]
        totals = select(items, f"FROM {subquery(units)}", grouped(cases))
        tuning = self.plan.tuning
        margin = f"{tuning.bracket_deviations} * sqrt(_share * (1 - _share) / _draws) + {tuning.bracket_rows} / _draws"
        reach = [
            *cases,
            "_total",
            "_share",
            f"{margin} AS _margin",
            f"{_STRAY_DEVIATIONS} * greatest(_share, 1 - _share) * sqrt(greatest(_squares, 0)) / _total AS _stray",
        ]
        return select(reach, f"FROM {subquery(totals)}", f"CROSS JOIN {_shares_table(windows)}", "WHERE _total > 0")

    def factors(self, cells: str) -> str:
        """Return a query for the factor by which each arm's stratum is reweighted when it is compared with another arm.

        The analysis gives both arms the same mix of strata, which moves their quantiles, so the brackets must allow for
        the same factors. Metrics count a stratum's size in different ways, which `_counted` numbers. The largest factor
        is scaled to 1.
        """
        plan = self.plan
        stratum = [*(key for key in plan.arm_keys if key != "_arm"), "_stratum"]
        counts = f"unnest([{', '.join(f'sum({key})' for key in plan.stratum_sizes)}]) AS _size"
        items = [*stratum, "_arm", f"unnest(range({len(plan.stratum_sizes)})) AS _counted", counts]
        sizes = select(items, f"FROM {cells}", "WHERE _arm IS NOT NULL", grouped([*stratum, "_arm"]))
        in_all = f"sum(_size) OVER (PARTITION BY {', '.join(stratum)}, _counted) AS _all"
        filled = select(["*", in_all], "FROM sizes", "WHERE _size > 0")

        factor = "own._all / own._size" if plan.weight else "other._size / (own._size + other._size)"
        factor = f"CASE WHEN own._arm = other._arm THEN 1 ELSE {factor} END"
        group = [f"own.{key}" for key in [*stratum[:-1], "_counted"]]
        of_group, of_arm = ", ".join(group), ", ".join([*group, "own._arm"])
        columns = {key: f"own.{key}" for key in [*plan.arm_keys, "_stratum", "_counted"]}
        columns["_other"] = "other._arm"
        columns["_factor"] = f"{factor} / max({factor}) OVER (PARTITION BY {of_arm}, other._arm)"
        # An arm is left as it is beside one with which it shares no stratum. Its pair with itself stands for that.
        arms_met = f"count(DISTINCT other._arm) OVER (PARTITION BY {of_arm})"
        arms_in_group = f"count(DISTINCT own._arm) OVER (PARTITION BY {of_group})"
        pairs = Query(
            columns,
            "FROM filled AS own",
            f"JOIN filled AS other ON {equal('own', 'other', [*stratum, '_counted'])}",
            f"QUALIFY own._arm <> other._arm OR {arms_met} < {arms_in_group}",
        )
        return statement([cte("sizes", sizes), cte("filled", filled)], pairs.sql)


def _shares_table(windows: list[QuantileWindow]) -> str:
    return f"(VALUES {', '.join(f'({window.share}::DOUBLE)' for window in windows)}) AS shares(_share)"


def _nth_edge(edge: str, place: int, count: int) -> str:
    """Return an aggregate for this edge of the bracket at `place`, among `count` brackets in rising order.

    Values beyond a floor or a ceiling are moved onto it, so those edges lie just outside the sampled value. A bracket
    is the range that holds one quantile, and `edge` is one of EDGES.
    """
    value = f"min({edge})" if count == 1 else f"list_sort(list({edge}))[{place}]"
    return f"nextafter({value}, '{EDGES[edge][0]}inf'::DOUBLE)" if edge in ("_floor", "_ceiling") else value


def _by_population(rounding: Rounding) -> list[list[QuantileWindow]]:
    """Return a list's quantiles in sets, each of which is taken over the same values and can share one sorting."""
    populations: dict[tuple[bool, bool], list[QuantileWindow]] = {}
    for window in rounding.windows:
        populations.setdefault((window.across_arms, window.nonzero), []).append(window)
    return list(populations.values())


# Rounding the values outside the brackets


@record
class RoundedValue:
    """Writes the SQL that rounds a row's value, given the edges of its arm's brackets.

    Inside a bracket a value is kept as it is. Out to where a resample's quantile can stray, it is rounded by a small
    part of its distance from the bracket. Beyond that only its side matters. A cell's points that are then alike can be
    merged. An arm without brackets has NULL edges, and nothing in it is rounded.
    """

    rounding: Rounding

    def sql(self, rounded: str | None = None) -> str:
        """Return SQL that keeps a value near a quantile exact, and rounds the others more the further off they lie.

        A value beyond every resample's reach moves onto the nearest floor or ceiling. Values that are not finite stay,
        and negative ones keep their sign. The commonest cases are tested first. `rounded` is other SQL for rounding a
        value that lies near a bracket, for a dialect that needs its own.
        """
        x, count = self.rounding.value, len(self.rounding.windows)
        # A cap may spare zeros, and a count of the other values tells whether events are few.
        cases = {f"{x} = 0": x} if self.rounding.summed else {}
        cases[f"{x} < _floor1 AND {x} >= 0"] = "_floor1"
        cases[f"{x} > _ceiling{count} AND {x} < 'inf'"] = f"_ceiling{count}"
        for place in range(1, count):
            ceiling, floor = f"_ceiling{place}", f"_floor{place + 1}"
            cases[f"{x} > {ceiling} AND {x} < {floor}"] = (
                f"CASE WHEN {x} - {ceiling} < {floor} - {x} THEN {ceiling} ELSE {floor} END"
            )
        cases[f"NOT isfinite({x})"] = x
        cases[f"{x} < _floor1"] = f"least(_floor1, {_BELOW_ZERO})"
        cases[self.is_exact(x)] = x
        # A power of two divides exactly, and leaves ratings and small counts as they are.
        step = f"2 ** greatest(floor(log2({self.scale()})) - {ROUNDING_BITS}, -1074)"
        whens = [f"WHEN {when} THEN {then}" for when, then in cases.items()]
        return "\n        ".join(["CASE", *whens, f"ELSE {rounded or f'round({x} / {step}) * {step}'} END"])

    def scale(self) -> str:
        """Return SQL for the distance, above 0, by a small part of which a value near a bracket may move."""
        return f"least({self._distance(self.rounding.value)}, nullif(abs({self.rounding.value}), 0))"

    def is_exact(self, value: str) -> str:
        """Return SQL for whether the value lies inside a bracket, and so is not rounded."""
        inside = [f"{value} BETWEEN _low{place} AND _high{place}" for place in self._places]
        return f"coalesce({' OR '.join(inside)}, true)"

    @property
    def _places(self) -> range:
        return range(1, len(self.rounding.windows) + 1)

    def _distance(self, value: str) -> str:
        return ", ".join(f"greatest(_low{place} - {value}, {value} - _high{place})" for place in self._places)
