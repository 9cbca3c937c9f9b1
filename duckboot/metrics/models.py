"""Terms that fit a regression to rows, because SQL cannot sum its products beforehand.

A factor's levels are not known until the rows are read, and a logistic regression's weights not until it is fitted.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from duckboot.metrics.predictors import Coefficient, Predictor, coefficients_of, levels_in, model_matrix
from duckboot.metrics.terms import NOT_FINITE, Estimator, Fault, Setting, Term, left_out
from duckboot.notes import Note
from duckboot.request.errors import DuckbootError
from duckboot.resampling import fitting
from duckboot.resampling.batch import only_group
from duckboot.resampling.draws import batch_sizes
from duckboot.resampling.fitting import ModelMatrix, RegressionFit
from duckboot.resampling.leverage import CoefficientInfluence, coefficient_influence
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers, joined, sums_by
from duckboot.support.caching import cached_property

_SEPARATED = Fault("separation")
_MOST_PRODUCTS = 60_000_000  # over all the cells; they take 8 bytes each


@dataclass(frozen=True)
class Link:
    """What sets one kind of regression apart."""

    fit: Callable[[ModelMatrix, Floats, Floats, Integers], RegressionFit]
    is_binary: bool = False  # whether its outcome must be 0 or 1


@dataclass(frozen=True, kw_only=True)
class ModelTerm(Term):
    points: str  # a list of STRUCT(value, whole): a row's hash, NULL if it is skipped, and v0, v1, ... and any weight
    predictors: tuple[Predictor, ...]
    link: Link
    smooth: bool = True

    @property
    def columns(self) -> list[str]:
        return [self.points]

    def estimator(self, sample: Sample, setting: Setting) -> Estimator:
        frequencies = only_group(sample.frequencies)
        records, owners = self._records(sample)
        # The arms of a comparison have the same levels, and so the same baselines.
        everyone = (
            self._records(_all_arms(sample))[0] if setting.spec.population.variant and self._has_factors else records
        )
        levels = [
            levels_in(everyone.field(f"v{place}")) if each.is_factor else []
            for place, each in enumerate(self.predictors, 1)
        ]
        for each, own in zip(self.predictors, levels, strict=True):
            if own and each.baseline is not None and each.baseline not in own:
                own.append(each.baseline)
        wanted = coefficients_of(self.predictors, levels)

        outcome, *values = (records.field(f"v{place}") for place in range(len(self.predictors) + 1))
        weights = records.field("weight").to_numpy() if "weight" in records.type.names else np.ones(len(owners))
        weights = weights if sample.factors is None else weights * sample.factors.take(owners)
        numbers = (each.to_numpy() for each in (outcome, *values) if pa.types.is_floating(each.type))
        if not all(np.isfinite(each).all() for each in numbers):
            return _Unfitted(wanted, sample, NOT_FINITE)
        if not weights.sum() > 0:
            return _Unfitted(wanted, sample, Fault("undefined", "no row has any weight."))
        if self.link.is_binary and not np.isin(outcome.to_numpy(), (0, 1)).all():
            reason = "its outcome must be true or false, 0 or 1. Write a condition, such as y > 0."
            return _Unfitted(wanted, sample, Fault("undefined", reason))
        matrix, contrasts = model_matrix(values, levels)
        rows = _Rows(matrix, outcome.to_numpy(), weights, owners, frequencies)
        return Model(self.link, rows, wanted, contrasts[[each.column for each in wanted]], setting)

    @property
    def _has_factors(self) -> bool:
        return any(each.is_factor for each in self.predictors)

    def _records(self, sample: Sample) -> tuple[pa.StructArray, Integers]:
        elements, owners = sample.elements(self.points)
        if not elements.field("value").null_count:
            return elements.field("whole"), owners
        used = elements.field("value").is_valid()
        return elements.field("whole").filter(used), owners[used.to_numpy(zero_copy_only=False)]


def _all_arms(sample: Sample) -> Sample:
    cells, [group] = sample.cells, sample.groups
    assert cells.arms is not None
    index = np.arange(*cells.offsets[group : group + 2])
    index = index[np.array([label is not None for label in cells.labels])[cells.arms[index]]]
    return Sample.of(cells, sample.groups, index, np.array([len(index)]), None, None)


@dataclass(frozen=True)
class _Rows:
    x: ModelMatrix
    y: Floats
    weights: Floats
    owners: Integers
    frequencies: Floats  # of the cells

    def masses(self, frequencies: Floats) -> Floats:
        return self.weights * frequencies[self.owners]

    def by_cell(self, values: Floats | NDArray[np.bool_]) -> Floats:
        return sums_by(self.owners, values * self.weights, len(self.frequencies))


class _Unfitted(Estimator):
    def __init__(self, wanted: list[Coefficient], sample: Sample, fault: Fault) -> None:
        self.outputs, self.failure = tuple(each.name for each in wanted), fault.reason
        self.sample, self.fault = sample, fault

    def estimate(self) -> Floats:
        return np.full((len(self.outputs), 1), np.nan)

    def columns(self) -> Floats:
        return np.zeros((0, *self.sample.index.shape))

    def value(self, sums: Floats, resampled: bool, shared: Mapping[object, Floats]) -> Floats:
        return np.full((len(self.outputs), *sums.shape[1:]), np.nan)

    def faults(self) -> Iterator[Fault]:
        yield self.fault


class Model(Estimator):
    """Its sums are each cell's scores and information at the sample's fit.

    `contrasts` makes each of the `wanted` coefficients from those of the matrix.
    """

    def __init__(self, link: Link, rows: _Rows, wanted: list[Coefficient], contrasts: Floats, setting: Setting) -> None:
        self.link, self.rows, self.wanted, self.contrasts, self.setting = link, rows, wanted, contrasts, setting
        self.outputs = tuple(each.name for each in wanted)
        self._masses = rows.masses(rows.frequencies)
        self._gram = rows.x.gram(self._masses)
        self._columns = fitting.independent_columns(self._gram, np.array([each.column for each in wanted]))
        self._fit = link.fit(rows.x, rows.y, self._masses, self._columns)
        self._settled = self._settled_by(self._fit, self._masses)
        self._faults = [self._fault(output) for output in range(len(wanted))]
        self._estimate = np.where([each is None for each in self._faults], contrasts @ self._fit.coefficients, np.nan)
        self.failure = next((each.reason for each in self._faults if each), None)
        # A resample's own standard error, which the other cases need, follows only from sums.
        spec = setting.spec
        refits = spec.inference.exact and link.is_binary and spec.inference.method not in ("auto", "studentized")
        self.linear = bool(spec.inference.covariates or spec.population.pre_period) or not refits

    def estimate(self) -> Floats:
        return self._estimate[:, None]

    def columns(self) -> Floats:
        return self._sums[:, None]

    @property
    def width(self) -> int:
        return len(self.rows.y)

    def reduced(self, weights: Floats, order: Integers | None) -> Floats:
        if self.linear:
            return super().reduced(weights, order)
        return np.array([self._refitted(each) for each in weights]).T[:, None]

    def value(self, sums: Floats, resampled: bool, shared: Mapping[object, Floats]) -> Floats:
        if not self.linear:
            return sums
        count, done, found = len(self._fit.columns), 0, []
        for batch in batch_sizes(sums.shape[-1], 4 * count**2):
            own = sums[:, 0, done : done + batch].T
            scores, information = own[:, -count:], own[:, self._places]
            found.append(
                fitting.contrast_changes(scores, information, self._information, self._bends, self._own_contrasts)
            )
            done += batch
        return (self._estimate + joined(found)).T[:, None]

    def faults(self) -> Iterator[Fault]:
        if _SEPARATED in self._faults and all(self._faults):
            yield _SEPARATED

    def undefined(self, output: int, name: str) -> Fault | None:
        return self._faults[output]

    def remark(self, output: int) -> Note | None:
        baseline = self.wanted[output].baseline
        return Note("baseline_level", level=baseline.name) if baseline else None

    def denominators(self, divides: bool) -> list[Floats]:
        return [self.rows.by_cell(np.ones(len(self.rows.y)))[None]]

    def nonzero(self) -> NDArray[np.bool_]:
        y = self.rows.y
        usual = self.link.is_binary and np.average(y, weights=self._masses) > 0.5
        return self.rows.by_cell(y != usual)[None] > 0

    def coefficients(self, placed: Callable[[Floats], Floats], weights: Floats, counts: Floats) -> CoefficientInfluence:
        sums, count = only_group(placed(self.columns())), len(self._fit.columns)
        return coefficient_influence(
            sums[:-count], self._places, sums[-count:], self._own_contrasts, only_group(weights), only_group(counts)
        )

    def _settled_by(self, fit: RegressionFit, masses: Floats) -> NDArray[np.bool_]:
        """Which coefficients the fit gives, of those that the sample's rows could."""
        if len(fit.columns) == len(self._columns):
            return np.ones(len(self.wanted), bool)
        block, part = np.ix_(self._columns, self._columns), self.rows.x.gram(masses * ~fit.separated)
        return fitting.invert_information(part[block], self._gram[block], self.contrasts[:, self._columns])[1]

    def _fault(self, output: int) -> Fault | None:
        own = self.wanted[output]
        # The intercept is the value at every factor's baseline.
        baselines = [each.baseline for each in ([own] if output else self.wanted) if each.baseline]
        for level in [*[own] * bool(own.baseline), *baselines]:
            if self._gram[level.column, level.column] == 0:
                cure = "Merge it with another level." if level is own else "Give factor another baseline."
                return Fault("undefined", f"no row has {level.name!r}. {cure}")
        if own.column not in self._columns:
            return left_out(repr(own.name) if own.baseline else own.name)
        return None if self._settled[output] else _SEPARATED

    def _refitted(self, frequencies: Floats) -> Floats:
        self.setting.advance(0)
        rows, masses = self.rows, self.rows.masses(frequencies)
        fit = self.link.fit(rows.x, rows.y, masses, self._columns)
        defined = self._settled_by(fit, masses) & np.isfinite(self._estimate)
        return np.where(defined, self.contrasts @ fit.coefficients, np.nan)

    @cached_property
    def _sums(self) -> Floats:
        rows, fit, cells = self.rows, self._fit, len(self.rows.frequencies)
        if self._places.max() * cells > _MOST_PRODUCTS:
            raise DuckbootError(
                f"{len(self.wanted)} coefficients over {cells:,} units would take too much memory. "
                "Use fewer predictors, or merge rare levels."
            )
        information = rows.x.gram_by_cell(rows.weights * fit.slopes, rows.owners, cells)
        scores = rows.x.totals_by_cell(rows.weights * fit.residuals, rows.owners, cells)
        return np.concatenate([information, scores[fit.columns]])

    @cached_property
    def _block(self) -> tuple[Integers, ...]:
        return np.ix_(self._fit.columns, self._fit.columns)

    @cached_property
    def _places(self) -> Integers:
        return self.rows.x.places()[self._block]

    @cached_property
    def _own_contrasts(self) -> Floats:
        """Over the fit's columns. A coefficient with no estimate gets the figures of the first column."""
        first = self._fit.columns == 0
        return np.where(np.isnan(self._estimate)[:, None], first, self.contrasts[:, self._fit.columns])

    @cached_property
    def _information(self) -> Floats:
        return self.rows.x.gram(self._masses * self._fit.slopes)[self._block]

    @cached_property
    def _bends(self) -> Floats | None:
        x, fit = self.rows.x, self._fit
        if fit.curvatures is None:
            return None
        return np.array([x.gram(self._masses * fit.curvatures * x.column(each))[self._block] for each in fit.columns])
