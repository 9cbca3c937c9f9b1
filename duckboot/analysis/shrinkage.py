"""Shrinks the rows of a result table towards one another, and adds up chosen ones."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from duckboot.inference.formulas import student_factor
from duckboot.inference.shrinkage import DRAWS, Posterior, fit_population
from duckboot.request.errors import DuckbootError, UsageError, quote_names, suggestion
from duckboot.results.rows import column_types
from duckboot.support.arrays import Floats
from duckboot.support.records import record

SHRUNK_COLUMNS = ("shrunk", "shrunk_low", "shrunk_high")
FEWEST = 8  # experiments or groups; fewer say too little of their population
_ONE_WAY_SHARE = 0.8  # of lifts that are significant in one direction, past which they look like a list of winners
_SIGNIFICANT = 1.96  # standard errors
_LOPSIDED = 1.08  # how much further the usual interval reaches from zero than towards it, if the values are skewed
_TRUSTED_ERROR = 0.02  # a skewed group's own error counts for half where it should be this share of its value
_PASSES = 6  # of working out errors from the shrunk values, and those from the errors

_LIFT_COLUMNS = "metric variant control variant_estimate control_estimate lift std_error variant_units control_units"
_ESTIMATE_COLUMNS = "metric estimate std_error units"
# What the figures of a shrunk lift depend on. A stored table may lack the bounds.
LIFT_INPUTS = (*_LIFT_COLUMNS.split(), "lift_low", "lift_high", "difference_low", "difference_high")


@record
class Total:
    """This is the sum of some rows' true values, with its interval."""

    estimate: float
    low: float
    high: float


@record
class _Pool:
    """A pool is the rows that inform one another: those of one metric, within one value of `by`."""

    positions: np.ndarray  # in the table
    posterior: Posterior
    on_own_scale: Callable[[Floats], Floats]  # from the model's values, which may be logarithms, to possible ones


class Shrinkage:
    """This fits each pool of a result table's rows. `table` is that table with the `SHRUNK_COLUMNS`.

    A row that cannot take part has NULL in them: an overall row, an invalid one, or one with no interval. So do
    the rows of a pool that is refused, and `refusals` says why. Any column that is not a result's own is a label, and
    rows with different labels are different experiments or groups. `are_segments` says that they are parts of one
    experiment, whose lifts do not add up.
    """

    def __init__(self, table: pa.Table, by: Sequence[str] = (), *, are_segments: bool = False) -> None:
        table = table.drop_columns([name for name in SHRUNK_COLUMNS if name in table.column_names])
        self._of_lifts = "lift" in table.column_names and "variant" in table.column_names
        _check_columns(table, by, self._of_lifts)
        own = {*column_types("compare" if self._of_lifts else "ci"), *by}
        self._labels = [name for name in table.column_names if name not in own]
        self._rows: list[dict[str, Any]] = table.to_pylist()
        self._are_segments = are_segments
        self._level = float(next((row["level"] for row in self._rows if row.get("level")), 0.95))
        self._pools: list[_Pool] = []
        self.refusals: dict[str, str] = {}  # by the pool's name
        self._shrunk = np.full((len(SHRUNK_COLUMNS), len(table)), np.nan)

        members = defaultdict(list)
        for position, row in enumerate(self._rows):
            members[", ".join(str(row[name]) for name in [*by, "metric"])].append(position)
        for name, positions in members.items():
            try:
                pool = self._fit(positions)
            except DuckbootError as error:
                self.refusals[name] = str(error)
            else:
                self._pools.append(pool)
                values = pool.on_own_scale(pool.posterior.summarise(self._level))
                self._shrunk[:, pool.positions] = values[0], values[1:].min(axis=0), values[1:].max(axis=0)

        figures = ("lift", "lift_high") if self._of_lifts else ("estimate", "high")
        after = max(table.column_names.index(name) for name in figures if name in table.column_names)
        for offset, (name, values) in enumerate(zip(SHRUNK_COLUMNS, self._shrunk, strict=True), 1):
            table = table.add_column(after + offset, name, pa.array(values, from_pandas=True))
        self.table = table

    def total(self, weights: Floats) -> Total:
        """Return the sum of the rows' true values, each times its weight. Rows of weight 0 are left out."""
        chosen = np.flatnonzero(weights)
        if not len(chosen):
            return Total(0.0, 0.0, 0.0)
        if np.isnan(self._shrunk[0, chosen]).any():
            first = chosen[np.isnan(self._shrunk[0, chosen])][0]
            raise UsageError(f"Row {first} has no shrunk value, so it cannot be part of a total. Leave it out.")
        pool, *others = [pool for pool in self._pools if weights[pool.positions].any()]
        if others:
            raise UsageError("A total adds up rows of one metric, within one value of by. Choose the rows of one.")
        if self._of_lifts:
            self._check_lifts_add_up([self._rows[position] for position in chosen])
        pool_weights, sums = weights[pool.positions], np.zeros(DRAWS)
        for positions, _, draws in pool.posterior.draw(np.flatnonzero(pool_weights)):
            sums += pool_weights[positions] @ pool.on_own_scale(draws)
        low, high = np.quantile(sums, [(1 - self._level) / 2, (1 + self._level) / 2])
        return Total(float(weights[chosen] @ self._shrunk[0, chosen]), float(low), float(high))

    def _fit(self, positions: list[int]) -> _Pool:
        """Return the pool of these rows, less those that cannot take part. Raise an error if it would mislead."""
        has_overall_row = any(_is_overall(self._rows[position]) for position in positions)
        self._are_segments |= has_overall_row
        positions = [position for position in positions if self._takes_part(self._rows[position])]
        rows = [self._rows[position] for position in positions]
        groups = [_values(row, self._labels) for row in rows]
        _check_rows_are_apart(rows, groups, self._of_lifts)
        rows_in_group = Counter(groups)
        if len(rows_in_group) < FEWEST:
            raise DuckbootError(
                f"Shrinkage needs {FEWEST} experiments or groups with a valid result, and there are "
                f"{len(rows_in_group)}. Add more, such as those of earlier quarters."
            )
        if not np.nan_to_num(_numbers(rows, "std_error")).any():
            raise DuckbootError("No row has a standard error above zero, so there is no noise to take out.")
        if not self._of_lifts:
            return _fit_estimates(np.array(positions), rows)
        weights = np.array([1 / rows_in_group[group] for group in groups])  # a test's variants share its control
        pool = _fit_lifts(np.array(positions), rows, weights)
        # An overall row shows that these are all of one test's segments, so that none was picked for winning.
        if not has_overall_row:
            _check_losers_are_included(pool.posterior.estimates / pool.posterior.errors)
        return pool

    def _takes_part(self, row: dict[str, Any]) -> bool:
        """Return whether a row has a figure that can be trusted, of an experiment or a group of its own."""
        figure = row["lift" if self._of_lifts else "estimate"]
        if figure is None or not np.isfinite(float(figure)) or row.get("verdict") == "invalid" or _is_overall(row):
            return False
        has_error = row["std_error"] is not None and np.isfinite(float(row["std_error"]))
        # A sequential test withholds its interval while the data is too thin for the error to be trusted.
        is_withheld = all(end in row and row[end] is None for end in ("difference_low", "difference_high"))
        return (has_error and not is_withheld) or "single_unit" in (row.get("flags") or ())

    def _check_lifts_add_up(self, rows: list[dict[str, Any]]) -> None:
        """Raise an error unless each row is of another experiment, as named by the first label that varies."""
        if len(rows) == 1:
            return
        if self._are_segments:
            raise UsageError(
                "The lifts of one test's segments do not add up. Read the lift of the whole test or, if these groups "
                "are tests of their own, give compare their column as experiment."
            )
        varying = [name for name in self._labels if len({_values(row, [name]) for row in rows}) > 1]
        if len({_values(row, varying[:1]) for row in rows}) < len(rows):
            named_by = f", which the column {varying[0]!r} is taken to name" if varying else ""
            raise UsageError(
                f"A total takes one row of each experiment{named_by}, since the lifts of its variants or segments do "
                "not add up. Choose one of each, or put the column that names the experiment first."
            )


def _check_columns(table: pa.Table, by: Sequence[str], of_lifts: bool) -> None:
    """Raise an error unless the table has the columns of a result, and those that `by` names."""
    needed = (_LIFT_COLUMNS if of_lifts else _ESTIMATE_COLUMNS).split()
    if missing := [name for name in needed if name not in table.column_names]:
        raise DuckbootError(
            f"shrink takes the rows of compare or ci with all their columns, and these lack {quote_names(missing)}."
        )
    for name in by:
        if name not in table.column_names:
            raise DuckbootError(f"by names a missing column, {name!r}. {suggestion(name, table.column_names)}")
    if not len(table):
        raise DuckbootError("There are no rows to shrink.")


def _check_rows_are_apart(rows: list[dict[str, Any]], groups: list[tuple[str, ...]], of_lifts: bool) -> None:
    """Raise an error if the rows read the same units more than once, other than as the control of several variants."""
    comparisons = [(group, *_values(row, ["variant", "control"])) for row, group in zip(rows, groups, strict=True)]
    if len(set(comparisons)) < len(rows):
        if len({row.get("look") for row in rows}) > 1:
            raise DuckbootError(
                "These rows hold several daily looks at one test. Keep the last look of each test, by leaving history "
                "out, and give each test's name in a column."
            )
        raise DuckbootError(
            "Several rows have the same labels, as when a result is stored twice. Keep the latest of each or, if they "
            "are different tests, add a column that names them."
        )
    if of_lifts and len({_values(row, _LIFT_COLUMNS.split()) for row in rows}) < len(rows):
        raise DuckbootError("Some rows have the very same figures, as when a result is stored twice. Keep one of each.")
    if len({(group, control) for group, _, control in comparisons}) > len(set(groups)):
        raise DuckbootError(
            "A test's arms are compared with one another, so its rows share their units. Keep the rows that compare "
            "each variant with the control."
        )


def _check_losers_are_included(scores: Floats) -> None:
    """Raise an error if nearly all the lifts, in standard errors, are significant one way.

    A list of winners hides how many tests did nothing, so the model would take their luck for the truth.
    """
    one_way = max((scores > _SIGNIFICANT).sum(), (scores < -_SIGNIFICANT).sum())
    if one_way > _ONE_WAY_SHARE * len(scores):
        raise DuckbootError(
            f"{one_way} of these {len(scores)} lifts are significant in one direction, as a list of launches would be. "
            "Include the tests that lost or were inconclusive. For one test's segments, give compare heterogeneity."
        )


def _fit_lifts(positions: np.ndarray, rows: list[dict[str, Any]], weights: Floats) -> _Pool:
    """Return the pool of some rows of `compare`. Its model is of log(variant / control) if all the arms are positive.

    The errors come from `std_error`, which is the plain one even where daily looks have widened the bounds.
    """
    arms = np.array([_numbers(rows, f"{arm}_estimate") for arm in ("variant", "control")])
    units = np.array([_numbers(rows, f"{arm}_units") for arm in ("variant", "control")])
    in_logs = bool((arms > 0).all())
    scale = np.log1p if in_logs else np.asarray
    # The lift's interval over the difference's turns one error into the other, however far both were widened. A row
    # with an open bound is taken to have the same spread in both arms.
    with np.errstate(all="ignore"):
        width = scale(_numbers(rows, "lift_high")) - scale(_numbers(rows, "lift_low"))
        factors = width / (_numbers(rows, "difference_high") - _numbers(rows, "difference_low"))
    slopes = 1 / arms if in_logs else np.array([1 / arms[1], arms[0] / arms[1] ** 2])
    usual_factors = np.sqrt((slopes**2 / units).sum(axis=0) / (1 / units).sum(axis=0))
    errors = _numbers(rows, "std_error") * np.where(np.isfinite(factors), factors, usual_factors)
    if _are_rates(arms, units, _numbers(rows, "std_error")):
        # An arm's own rate gives too small an error just when it is low by chance.
        pooled = (arms * units).sum(axis=0) / units.sum(axis=0)
        errors = np.fmax(errors, np.sqrt((1 - pooled) / pooled * (1 / units).sum(axis=0)))
    else:
        errors = errors * _student_widening(units.min(axis=0))
    posterior = fit_population(scale(_numbers(rows, "lift")), _above_zero(errors), weights, are_effects=True)
    least = -1 if (arms >= 0).all() else -np.inf
    return _Pool(positions, posterior, np.expm1 if in_logs else lambda lifts: np.maximum(lifts, least))


def _fit_estimates(positions: np.ndarray, rows: list[dict[str, Any]]) -> _Pool:
    """Return the pool of some rows of `ci`.

    With rates or skewed values, a group that is low by chance also has too small an error, so it would be trusted most.
    There each error is instead the one that a group of its size would have at its shrunk value.
    """
    estimates, units = _numbers(rows, "estimate"), _numbers(rows, "units")
    errors, lows = np.nan_to_num(_numbers(rows, "std_error")), _numbers(rows, "low")
    if _are_rates(estimates[None], units[None], errors):
        return _Pool(positions, _fit_rates(estimates, units), _rates_of_angles)
    if _are_skewed(estimates, lows, _numbers(rows, "high")):
        sign = np.sign(estimates.sum())
        return _Pool(positions, _fit_logs(abs(estimates), errors, units), lambda logs: sign * np.exp(logs))
    least = 0 if (lows >= 0).all() else -np.inf
    posterior = fit_population(estimates, _above_zero(errors * _student_widening(units)))
    return _Pool(positions, posterior, lambda values: np.maximum(values, least))


def _fit_rates(rates: Floats, units: Floats) -> Posterior:
    """Return the posterior of the angles of groups' rates, arcsin √rate, on which the noise depends on the size alone.

    True rates near zero are skewed, and their angles much less so. Each pass takes the angle to be straight near a
    group's expected rate, which is the pooled one at first and then its shrunk one, so a rate of zero does no harm.
    """
    expected = np.full(len(rates), rates @ units / units.sum())
    for _ in range(_PASSES):
        inside = (expected * units + 0.5) / (units + 1)  # which is never quite 0 or 1
        angles = np.arcsin(np.sqrt(inside))
        posterior = fit_population(angles + (rates - inside) / np.sin(2 * angles), 0.5 / np.sqrt(units))
        expected = _rates_of_angles(posterior.summarise(0.5)[0])
    return posterior


def _rates_of_angles(angles: Floats) -> Floats:
    return np.sin(np.clip(angles, 0, np.pi / 2)) ** 2


def _fit_logs(estimates: Floats, errors: Floats, units: Floats) -> Posterior:
    """Return the posterior of the logarithms of skewed groups' values, by Breslow and Clayton's (1993) steps.

    Each pass takes the logarithm to be straight near a group's expected value, so an estimate of zero does no harm.
    A unit's spread is taken to be the same multiple of that value in every group, unless a group is large enough for
    its own error to be trusted.
    """
    expected = estimates + estimates @ units / units.sum() / np.sqrt(units)
    for _ in range(_PASSES):
        own = errors / expected
        usual = np.sqrt((own * units) @ (own * units) / units.sum() / np.maximum(units - 1, 1))
        trust = 1 / (1 + (usual / _TRUSTED_ERROR) ** 2)
        logs = np.log(expected) + estimates / expected - 1
        posterior = fit_population(logs, np.sqrt(trust * own**2 + (1 - trust) * usual**2), may_have_long_tails=False)
        expected = np.exp(posterior.summarise(0.5)[0])
    return posterior


def _are_skewed(estimates: Floats, lows: Floats, highs: Floats) -> bool:
    """Return whether the estimates have one sign, and their intervals mostly reach further away from zero."""
    if (estimates <= 0).all():
        estimates, lows, highs = -estimates, -highs, -lows
    has_width = highs > lows
    is_lopsided = (highs - estimates > _LOPSIDED * (estimates - lows))[has_width]
    return bool((estimates >= 0).all() and 2 * is_lopsided.sum() > has_width.sum())


def _above_zero(errors: Floats) -> Floats:
    """Return the errors, with the largest in place of any zero, which comes of a few values that happen to be equal."""
    return np.where(errors > 0, errors, np.nanmax(errors))


def _are_rates(estimates: Floats, units: Floats, errors: Floats) -> bool:
    """Return whether the estimates[arm, row] are shares of their units, as told by their having binomial `errors`."""
    variances = (estimates * (1 - estimates) / units).sum(axis=0)
    if (estimates < 0).any() or (estimates > 1).any() or not variances.any():
        return False
    return bool(0.9 < np.median(errors[variances > 0] / np.sqrt(variances[variances > 0])) < 1.1)


def _student_widening(units: Floats) -> Floats:
    """Return the factor by which Student's 95% interval of so many units is wider than the normal one."""
    units = np.maximum(units, 2)
    return np.sqrt(units / (units - 1)) * student_factor(units - 1)


def _is_overall(row: dict[str, Any]) -> bool:
    return "overall" in (row.get("flags") or ())


def _values(row: dict[str, Any], names: Sequence[str]) -> tuple[str, ...]:
    """Return a row's values in these columns as text, so that any type can be a key."""
    return tuple(repr(row.get(name)) for name in names)


def _numbers(rows: list[dict[str, Any]], name: str) -> Floats:
    return np.array([row.get(name) for row in rows], float)
