"""SQL that finds, from a sample of a large group's rows, a window of values round each of its quantiles.

A window has four edges. The quantile lies from `low` to `high`, and the resamples' from `floor` to `ceiling`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from duckboot.cells import spellings
from duckboot.cells.clauses import Query, cte, equal, grouped, joined, select, statement, subquery
from duckboot.cells.plan import POOLING_LIMIT, CellPlan, Rounding
from duckboot.metrics.layout import Window

SIZES, LARGE, SAMPLE = "duckboot_sizes", "duckboot_large_groups", "duckboot_sample"

# By Chernoff's bound, a sample's rank is this far off less than once in a hundred million times.
_DEVIATIONS, _ROWS_BESIDES = 6, 20
# How far a resample's rank may stray, in its standard deviations if each unit's values all fell on one side.
_STRAY = 8
EDGES = {"_floor": "-_margin - _stray", "_low": "-_margin", "_high": "+_margin", "_ceiling": "+_margin + _stray"}


@dataclass(frozen=True)
class WindowPrinter:
    plan: CellPlan

    def sizes(self) -> str:
        """duckboot_sizes: each group's rows, and their weight."""
        sides = self.plan.sides
        mass = f"sum({self._weight})" if self.plan.weight else "count(*)"
        items = [*sides, "count(*) AS _rows", f"{mass} AS _mass"]
        # A row without a unit lists its own score, which could not be set among the others' placements.
        known = " AND ".join(f"{each} IS NOT NULL" for each in self.plan.units) if self.plan.placed else ""
        return select(items, "FROM duckboot_rows", grouped(sides), known and f"HAVING bool_and({known})")

    def large_groups(self, groups: str) -> str:
        """duckboot_large_groups: those to be rounded, with the weight that a sampled row stands for in each.

        A window's width falls with the root of the sample's size. Sampling n^⅔ rows keeps it as small as the sample.
        """
        step = "_mass / least(2 * _rows ** (2 / 3), _rows / 2) AS _step"
        if not self.plan.lists_groups:
            return select([step], f"FROM {SIZES}")
        large = f"WHERE _buckets > 0 OR _rows > {POOLING_LIMIT}"
        return select([f"{groups}.*", step], f"FROM {SIZES}", joined(SIZES, groups, self.plan.sides), large)

    def sample(self) -> str:
        """duckboot_sample. A row's chance follows its weight, so that no heavy row is missed."""
        plan = self.plan
        columns = {name: name if name == "_group" else f"duckboot_rows.{name}" for name in plan.arm_keys}
        if plan.reweights_strata:
            columns["_stratum"] = spellings.hashed_text(plan.strata)
        # The top bits, since the others choose the bucket.
        draw = spellings.hashed("_position")
        if plan.units:
            missing = " OR ".join(f"{each} IS NULL" for each in plan.units)
            columns["_key"] = f"CASE WHEN {missing} THEN {draw} ELSE {spellings.unit_key(plan.units)} END"
        columns |= {"_weight": self._weight, "_mass": f"greatest({self._weight}, _step)"}
        columns |= {name: rounding.value for name, rounding in plan.rounded.items()}
        if plan.weight:
            drawn = f"{draw} * _step < {self._weight} * 2 ** 64"
        else:
            drawn = f"{draw} < {spellings.key('(2 ** 64 / _step)')}"
        if not plan.weight and plan.fewest_rounded > 8:
            # No group's share is above this constant, which rules most rows out faster than the join can.
            drawn += f" AND {draw} < {int(2**65 / plan.fewest_rounded ** (1 / 3))}"
        return Query(columns, "FROM duckboot_rows", joined("duckboot_rows", LARGE, plan.sides), f"WHERE {drawn}").sql

    def windows(self, name: str) -> str:
        """A row for each sampled arm, with the edges of this list's windows. Each kind of edge is in order."""
        plan, rounding = self.plan, self.plan.rounded[name]
        arm = plan.arm_keys
        ctes = [cte("arms", select([*arm, "count(*) AS _sampled"], f"FROM {SAMPLE}", grouped(arm)))]
        found = []
        for number, windows in enumerate(_by_population(rounding)):
            ctes += self._edges(name, windows, f"population{number}")
            keys = self._keys(windows[0])
            shares = f"(VALUES {', '.join(f'({each.share}::DOUBLE)' for each in windows)}) AS shares(_share)"
            table = f"population{number}_edges"
            on = " AND ".join(filter(None, [equal("arms", table, keys), f"shares._share = {table}._share"]))
            # Where the sample has none of the values, the window takes them all.
            edges = [f"coalesce({edge}, '{EDGES[edge][0]}inf') AS {edge}" for edge in EDGES]
            items = [*(f"arms.{key}" for key in arm), *edges]
            found.append(select(items, "FROM arms", f"CROSS JOIN {shares}", f"LEFT JOIN {table} ON {on}"))
        ctes.append(cte("windows", "\nUNION ALL\n".join(found)))
        places = range(1, len(rounding.windows) + 1)
        edges = [f"{_in_order(edge, place, len(places))} AS {edge}{place}" for place in places for edge in EDGES]
        return statement(ctes, select([*arm, *edges], "FROM windows", grouped(arm)))

    @property
    def _weight(self) -> str:
        """A weight that is not a number costs its group the result, and need not be sampled."""
        weight = self.plan.weight
        return f"CASE WHEN isfinite({weight}) THEN {weight} ELSE 0 END" if weight else "1"

    def _keys(self, window: Window) -> list[str]:
        """The columns that tell apart the sets of values whose quantile this is."""
        return [each for each in self.plan.arm_keys if not (window.across_arms and each == "_arm")]

    def _edges(self, name: str, windows: list[Window], prefix: str) -> Iterator[str]:
        """CTEs that end in one with the edges of each share of one population."""
        keys = self._keys(windows[0])
        reweighted = self.plan.reweights_strata and not windows[0].across_arms
        cases = [*keys, *["_other", "_counted"] * reweighted]
        yield cte(prefix, self._population(name, windows[0], reweighted), False)
        yield cte(f"{prefix}_reach", self._reach(prefix, cases, [each.share for each in windows]))

        within = f"PARTITION BY {', '.join(cases)} " if cases else ""
        through = f"sum(_mass) OVER ({within}ORDER BY _value ASC) AS _through"
        yield cte(f"{prefix}_ranked", select([*cases, "_value", through], f"FROM {prefix}"))

        own = [*(f"{prefix}_ranked.{each}" for each in cases), "_share"]
        edges = []
        for edge, offset in EDGES.items():
            rank = f"_share {offset}"
            edges.append(f"min(_value) FILTER (WHERE {rank} > 0 AND _through >= ({rank}) * _total) AS {edge}")
        join = joined(f"{prefix}_ranked", f"{prefix}_reach", cases)
        found = select([*own, *edges], f"FROM {prefix}_ranked", join, grouped(own))
        if reweighted:
            widest = [
                f"{'min' if offset[0] == '-' else 'max'}(coalesce({edge}, '{offset[0]}inf')) AS {edge}"
                for edge, offset in EDGES.items()
            ]
            found = select([*keys, "_share", *widest], f"FROM {subquery(found)}", grouped([*keys, "_share"]))
        yield cte(f"{prefix}_edges", found)

    def _population(self, name: str, window: Window, reweighted: bool) -> str:
        """The sampled values. Reweighted ones come once for each mix of strata that their arm may be given."""
        plan = self.plan
        columns = {key: f"{SAMPLE}.{key}" for key in self._keys(window) + ["_key"] * bool(plan.units)}
        columns["_value"] = name
        conditions = [f"isfinite({name})"]
        conditions += [f"{name} <> 0"] * window.nonzero
        conditions += ["_arm IS NOT NULL"] * (window.across_arms and plan.has_arms)
        where = f"WHERE {' AND '.join(conditions)}"
        if not reweighted:
            return Query(columns | {"_weight": "_weight", "_mass": "_mass", "_worth": "1"}, f"FROM {SAMPLE}", where).sql
        columns |= {"_other": "_other", "_counted": "_counted", "_worth": "_factor"}
        columns |= {"_weight": "_weight * _factor", "_mass": "_mass * _factor"}
        factors = joined(SAMPLE, "duckboot_factors", [*plan.arm_keys, "_stratum"])
        return Query(columns, f"FROM {SAMPLE}", factors, where).sql

    def _reach(self, population: str, cases: list[str], shares: list[float]) -> str:
        """For each share, how far the sample's rank may be off, and how much further a resample's may stray."""
        if self.plan.units:
            # Pairs of rows from one unit show the units' squared sizes. A row's pair with itself was no draw.
            squares = "sum(_mass) ** 2 - sum(_mass * (_mass - _weight)) AS _squares"
            items = [*cases, "sum(_mass) AS _mass", "sum(_worth) AS _worth", squares]
            units = select(items, f"FROM {population}", grouped([*cases, "_key"]))
        else:
            units = select([*cases, "_mass", "_worth", "_mass * _weight AS _squares"], f"FROM {population}")
        items = [*cases, "sum(_mass) AS _total", "sum(_worth) AS _worth", "sum(_squares) AS _squares"]
        totals = select(items, f"FROM {subquery(units)}", grouped(cases))
        reach = [
            *cases,
            "_total",
            "_share",
            f"{_DEVIATIONS} * sqrt(_share * (1 - _share) / _worth) + {_ROWS_BESIDES} / _worth AS _margin",
            f"{_STRAY} * greatest(_share, 1 - _share) * sqrt(greatest(_squares, 0)) / _total AS _stray",
        ]
        listed = f"(VALUES {', '.join(f'({each}::DOUBLE)' for each in shares)}) AS shares(_share)"
        return select(reach, f"FROM {subquery(totals)}", f"CROSS JOIN {listed}", "WHERE _total > 0")

    def factors(self, cells: str) -> str:
        """duckboot_factors: what `analysis.strata` multiplies an arm's stratum by when it meets each other arm.

        Metrics count a stratum's size in different ways, which `_counted` numbers. The largest factor is scaled to 1.
        """
        plan = self.plan
        stratum = [*(each for each in plan.arm_keys if each != "_arm"), "_stratum"]
        counts = f"unnest([{', '.join(f'sum({each})' for each in plan.stratum_sizes)}]) AS _size"
        items = [*stratum, "_arm", f"unnest(range({len(plan.stratum_sizes)})) AS _counted", counts]
        sizes = select(items, f"FROM {cells}", "WHERE _arm IS NOT NULL", grouped([*stratum, "_arm"]))
        in_all = f"sum(_size) OVER (PARTITION BY {', '.join(stratum)}, _counted) AS _all"
        filled = select(["*", in_all], "FROM sizes", "WHERE _size > 0")

        factor = "own._all / own._size" if plan.weight else "other._size / (own._size + other._size)"
        factor = f"CASE WHEN own._arm = other._arm THEN 1 ELSE {factor} END"
        side = [f"own.{each}" for each in [*stratum[:-1], "_counted"]]
        of_side, of_arm = ", ".join(side), ", ".join([*side, "own._arm"])
        columns = {key: f"own.{key}" for key in [*plan.arm_keys, "_stratum", "_counted"]}
        columns["_other"] = "other._arm"
        columns["_factor"] = f"{factor} / max({factor}) OVER (PARTITION BY {of_arm}, other._arm)"
        # An arm is left as it is beside one with which it shares no stratum. Its pair with itself stands for that.
        met, arms = f"count(DISTINCT other._arm) OVER (PARTITION BY {of_arm})", f"OVER (PARTITION BY {of_side})"
        pairs = Query(
            columns,
            "FROM filled AS own",
            f"JOIN filled AS other ON {equal('own', 'other', [*stratum, '_counted'])}",
            f"QUALIFY own._arm <> other._arm OR {met} < count(DISTINCT own._arm) {arms}",
        )
        return statement([cte("sizes", sizes), cte("filled", filled)], pairs.sql)


def _in_order(edge: str, place: int, count: int) -> str:
    """One window's edge. Values beyond a floor or a ceiling are moved onto it, so those lie just outside."""
    value = f"min({edge})" if count == 1 else f"list_sort(list({edge}))[{place}]"
    return f"nextafter({value}, '{EDGES[edge][0]}inf'::DOUBLE)" if edge in ("_floor", "_ceiling") else value


def _by_population(rounding: Rounding) -> list[list[Window]]:
    populations: dict[tuple[bool, bool], list[Window]] = {}
    for window in rounding.windows:
        populations.setdefault((window.across_arms, window.nonzero), []).append(window)
    return list(populations.values())
