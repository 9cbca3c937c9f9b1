"""Terms that fit a regression to rows: the call's predictors, the model matrix that they make, and the fit.

SQL cannot sum these regressions' products beforehand. A factor's levels are not known until the rows are read, and a
logistic regression's weights not until it is fitted.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from duckboot.metrics import syntax
from duckboot.metrics.estimators.terms import NOT_FINITE, Estimator, Fault, Setting, Term, redundant_predictor_fault
from duckboot.metrics.syntax import Node
from duckboot.notes import Note
from duckboot.request import limits
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.resampling import fitting
from duckboot.resampling.batch import only_group
from duckboot.resampling.draws import batch_sizes
from duckboot.resampling.fitting import ModelMatrix, RegressionFit
from duckboot.resampling.leverage import CoefficientInfluence, coefficient_influence
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers, concatenate_parts, sums_by
from duckboot.support.caching import cached_property
from duckboot.support.records import record

FACTOR = "factor"
_MOST_PREDICTORS = 30


@record
class Predictor:
    """One predictor of a regression, as the call writes it. A factor is a category, with a coefficient by level."""

    name: str
    is_factor: bool = False
    baseline: str | None = None  # the level that the others are set against, if it is not the first


def is_factor(node: Node) -> bool:
    """Return True if the node is our `factor(...)`, and not a user's macro of that name."""
    return syntax.function(node) == FACTOR and not syntax.is_macro(node)


def read_model_call(call: Node) -> tuple[list[Node], tuple[Predictor, ...]]:
    """Return the expressions that a regression's call reads, with the outcome first, and its predictors."""
    name, arguments = syntax.function(call), syntax.arguments(call)
    if not 1 <= len(arguments) - 1 <= _MOST_PREDICTORS:
        raise UsageError(f"{name} takes an outcome and 1 to {_MOST_PREDICTORS} predictors: {name}(y, x1, factor(x2)).")
    if is_factor(arguments[0]):
        raise UsageError(f"The outcome of {name} cannot be a factor. Write a condition, such as plan = 'paid'.")
    expressions, predictors = zip(*map(_read_predictor, arguments[1:]), strict=True)
    return [arguments[0], *expressions], predictors


def coefficient_names(call: Node) -> tuple[str, ...]:
    """Return the names of a regression's coefficients, or none if it has a factor, whose levels need data."""
    _, predictors = read_model_call(call)
    return () if any(each.is_factor for each in predictors) else ("intercept", *(each.name for each in predictors))


def _read_predictor(node: Node) -> tuple[Node, Predictor]:
    """Return the expression that one argument of a regression reads, and the predictor that it stands for."""
    if not is_factor(node):
        return node, Predictor(_predictor_name(node))
    arguments = syntax.arguments(syntax.without_receiver(node))
    baseline = syntax.constant_text(arguments[1]) if len(arguments) == 2 else None
    if len(arguments) != 1 and baseline is None:
        raise UsageError(f"{syntax.render(node)} should read factor(column), or factor(column, 'baseline').")
    return arguments[0], Predictor(_predictor_name(arguments[0]), is_factor=True, baseline=baseline)


def _predictor_name(node: Node) -> str:
    return syntax.render(node).strip('"')


def levels_in(values: pa.StructArray) -> list[str]:
    """Return a factor's distinct levels in DuckDB's sort order, from each row's STRUCT(level, rank).

    `level` is the value as text, and `rank` is a sort key of the value in its own type, so that 9 comes before 10. The
    first level is the default baseline.
    """
    coded = values.field("level").dictionary_encode()
    example_rows = np.zeros(len(coded.dictionary), int)
    example_rows[coded.indices.to_numpy()] = np.arange(len(values))
    ranks = values.field("rank").take(example_rows).to_pylist()
    return [level for _, level in sorted(zip(ranks, coded.dictionary.to_pylist(), strict=True))]


@record
class Coefficient:
    """One coefficient that a regression reports."""

    name: str
    column: int  # of the model matrix
    baseline: "Coefficient | None" = None  # for a level, the one that it is set against


def list_coefficients(predictors: Sequence[Predictor], levels: Sequence[list[str]]) -> list[Coefficient]:
    """Return the coefficients to report: the intercept, then the predictors' in the order written.

    `levels` has each factor's levels, and an empty list for a number. The model matrix has the intercept, then the
    numbers, then a column for every level. A factor's baseline has a column, but no coefficient of its own.
    """
    first_level_column = 1 + sum(not predictor.is_factor for predictor in predictors)
    if first_level_column + sum(len(names) - 1 for names in levels if names) > limits.COEFFICIENTS:
        count, name = max((len(names), predictor.name) for predictor, names in zip(predictors, levels, strict=True))
        raise DuckbootError(
            f"factor({name}) has {count:,} levels, which take the model past the limit of {limits.COEFFICIENTS} "
            "coefficients. Merge rare levels. If it is a quantity, leave factor out; if an id, give it as [[unit]]."
        )
    coefficients, number_column = [Coefficient("intercept", 0)], 1
    for predictor, names in zip(predictors, levels, strict=True):
        if not predictor.is_factor:
            coefficients.append(Coefficient(predictor.name, number_column))
            number_column += 1
        elif names:
            base_level = names[0] if predictor.baseline is None else predictor.baseline
            baseline = Coefficient(f"{predictor.name}={base_level}", first_level_column + names.index(base_level))
            for column, level in enumerate(names, first_level_column):
                if column != baseline.column:
                    coefficients.append(Coefficient(f"{predictor.name}={level}", column, baseline))
            first_level_column += len(names)
    return coefficients


def model_matrix(columns: Sequence[pa.Array], levels: Sequence[list[str]]) -> tuple[ModelMatrix, Floats]:
    """Return the model matrix of the predictors' values, and a square matrix of contrasts.

    Numbers are centred and scaled, so that the fit is well conditioned. The contrasts turn its coefficients back into
    those of the numbers as given. A factor is kept as each row's column, and `levels` is as in `list_coefficients`.
    """
    numbers = [column.to_numpy() for column in columns if not pa.types.is_struct(column.type)]
    rows, width = len(columns[0]), 1 + len(numbers)
    codes: list[Integers] = []
    for values, names in zip(columns, levels, strict=True):
        if pa.types.is_struct(values.type):
            coded = values.field("level").dictionary_encode()
            level_columns = np.array([width + names.index(level) for level in coded.dictionary.to_pylist()])
            codes.append(level_columns[coded.indices.to_numpy()])
            width += len(names)
    standardised, contrasts = np.ones((1 + len(numbers), rows)), np.eye(width)
    for position, values in enumerate(numbers, 1):
        centre = values.mean()
        scale = abs(values - centre).max() or 1  # a constant column has no spread to divide by
        standardised[position] = (values - centre) / scale
        contrasts[[0, position], position] = -centre / scale, 1 / scale
    return ModelMatrix(standardised, np.array(codes, int).reshape(len(codes), rows), width), contrasts


_SEPARATED = Fault("separation")
_MOST_PRODUCTS = 60_000_000  # over all the cells; they take 8 bytes each


@record
class Link:
    """One kind of regression: the function that fits it, and what it needs of the outcome."""

    fit: Callable[[ModelMatrix, Floats, Floats, Integers], RegressionFit]
    is_binary: bool = False  # True if its outcome must be 0 or 1


@dataclass(frozen=True, kw_only=True)
class ModelTerm(Term):
    """A regression whose cells each hold a list of their rows, with the outcome as v0 and predictors as v1, v2, ..."""

    points: str  # a list of STRUCT(value, whole): a row's hash, NULL if it is skipped, and v0, v1, ... and any weight
    predictors: tuple[Predictor, ...]
    link: Link
    smooth: bool = True

    @property
    def columns(self) -> list[str]:
        return [self.points]

    def estimator(self, sample: Sample, setting: Setting) -> Estimator:
        """Return the regression fitted to one group's rows, or an estimator that says why it cannot be fitted."""
        frequencies = only_group(sample.frequencies)
        records, owners = self._records(sample)
        # The arms of a comparison have the same levels, and so the same baselines.
        spans_arms = setting.options.has_arms and self._has_factors
        levels = self._levels(self._records(_all_arms(sample))[0] if spans_arms else records)
        wanted = list_coefficients(self.predictors, levels)

        outcome, *values = (records.field(f"v{position}") for position in range(len(self.predictors) + 1))
        weights: Floats = np.broadcast_to(1.0, len(owners))  # which takes no memory
        if "weight" in records.type.names:
            weights = records.field("weight").to_numpy()
        weights = weights if sample.factors is None else weights * sample.factors.take(owners)
        numbers = (column.to_numpy() for column in (outcome, *values) if pa.types.is_floating(column.type))
        if not all(np.isfinite(column).all() for column in numbers):
            return _Unfitted(wanted, sample, NOT_FINITE)
        if not weights.sum() > 0:
            return _Unfitted(wanted, sample, Fault("undefined", "no row has any weight."))
        if self.link.is_binary and not np.isin(outcome.to_numpy(), (0, 1)).all():
            reason = "its outcome must be true or false, 0 or 1. Write a condition, such as y > 0."
            return _Unfitted(wanted, sample, Fault("undefined", reason))
        matrix, contrasts = model_matrix(values, levels)
        rows = _ModelRows(matrix, outcome.to_numpy(), weights, owners, frequencies)
        wanted_contrasts = contrasts[[coefficient.column for coefficient in wanted]]
        return ModelEstimator(self.link, rows, wanted, wanted_contrasts, setting)

    def _levels(self, records: pa.StructArray) -> list[list[str]]:
        """Return each predictor's levels; none for a number. A baseline that no row has is added, to be reported."""
        levels = []
        for position, predictor in enumerate(self.predictors, 1):
            names = levels_in(records.field(f"v{position}")) if predictor.is_factor else []
            if names and predictor.baseline is not None and predictor.baseline not in names:
                names.append(predictor.baseline)
            levels.append(names)
        return levels

    @property
    def _has_factors(self) -> bool:
        return any(each.is_factor for each in self.predictors)

    def _records(self, sample: Sample) -> tuple[pa.StructArray, Integers]:
        """Return the sample's rows that the regression does not skip, and the cell that each belongs to."""
        elements, owners = sample.elements(self.points)
        if not elements.field("value").null_count:
            return elements.field("whole"), owners
        used = elements.field("value").is_valid()
        return elements.field("whole").filter(used), owners[used.to_numpy(zero_copy_only=False)]


def _all_arms(sample: Sample) -> Sample:
    """Return the sample of the same group's cells in all its arms, without the cells whose arm is NULL.

    A factor's levels are read from it, so that every arm has the same coefficients and the same baseline.
    """
    cells, [group] = sample.cells, sample.groups
    assert cells.arms is not None
    index = np.arange(*cells.offsets[group : group + 2])
    index = index[np.array([label is not None for label in cells.labels])[cells.arms[index]]]
    return Sample.of(cells, sample.groups, index, np.array([len(index)]), None, None)


@record
class _ModelRows:
    """One group's rows, ready to fit: the model matrix, the outcomes, and each row's weight and cell."""

    x: ModelMatrix
    y: Floats
    weights: Floats
    owners: Integers
    frequencies: Floats  # of the cells

    def masses(self, frequencies: Floats) -> Floats:
        """Return each row's weight when the cells are taken with these frequencies."""
        masses = frequencies.astype(float, copy=False)[self.owners]
        masses *= self.weights
        return masses

    def by_cell(self, values: Floats | NDArray[np.bool_]) -> Floats:
        """Return each cell's weighted sum of a value of its rows."""
        sums = np.zeros(len(self.frequencies))
        for span, _ in self.x.blocks():
            sums += sums_by(self.owners[span], values[span] * self.weights[span], len(sums))
        return sums


class _Unfitted(Estimator):
    """A regression that cannot be fitted. Every coefficient is NaN, and the fault says why."""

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


class ModelEstimator(Estimator):
    """A regression fitted to one group's rows. Its sums are each cell's information and scores at that fit.

    A resample's coefficients follow from those sums without refitting. `contrasts` makes each of the `wanted`
    coefficients from those of the model matrix.
    """

    def __init__(
        self, link: Link, rows: _ModelRows, wanted: list[Coefficient], contrasts: Floats, setting: Setting
    ) -> None:
        """Fit the sample on the matrix's independent columns, and find which coefficients it fails to give."""
        self.link, self.rows, self.wanted, self.contrasts, self.setting = link, rows, wanted, contrasts, setting
        self.outputs = tuple(coefficient.name for coefficient in wanted)
        self._masses = rows.masses(rows.frequencies)
        self._gram = rows.x.gram(self._masses)
        wanted_columns = np.array([coefficient.column for coefficient in wanted])
        self._columns = fitting.independent_columns(self._gram, wanted_columns)
        self._fit = link.fit(rows.x, rows.y, self._masses, self._columns)
        self._identified = self._identified_by(self._fit, self._masses)
        self._faults = [self._fault(output) for output in range(len(wanted))]
        self._estimate = np.where([fault is None for fault in self._faults], contrasts @ self._fit.coefficients, np.nan)
        self.failure = next((fault.reason for fault in self._faults if fault), None)
        # `exact` refits each resample of a logistic regression, but a resample's standard error follows only from sums.
        refits = setting.options.exact and link.is_binary and not setting.options.needs_resample_errors
        self.linear = not refits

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
        return np.array([self._refit(each) for each in weights]).T[:, None]

    def value(self, sums: Floats, resampled: bool, shared: Mapping[object, Floats]) -> Floats:
        """Return each resample's coefficients, as [coefficient, 1, resample].

        Each is the estimate plus the change that the resample's scores and information imply. Resamples go in batches,
        since each has a matrix to solve. Where they were refitted, the sums are already the coefficients.
        """
        if not self.linear:
            return sums
        count, done, changes = len(self._fit.columns), 0, []
        values_per_resample = 4 * count**2  # room for a few matrices of coefficient by coefficient
        for batch in batch_sizes(sums.shape[-1], values_per_resample):
            batch_sums = sums[:, 0, done : done + batch].T
            scores, information = batch_sums[:, -count:], batch_sums[:, self._product_rows]
            changes.append(
                fitting.contrast_changes(
                    scores, information, self._information, self._information_slopes, self._fit_contrasts
                )
            )
            done += batch
        return (self._estimate + concatenate_parts(changes)).T[:, None]

    def faults(self) -> Iterator[Fault]:
        if _SEPARATED in self._faults and all(self._faults):
            yield _SEPARATED

    def undefined(self, output: int, name: str) -> Fault | None:
        return self._faults[output]

    def remark(self, output: int) -> Note | None:
        baseline = self.wanted[output].baseline
        return Note("baseline_level", level=baseline.name) if baseline else None

    def denominators(self, divides: bool) -> list[Floats]:
        return [self.rows.by_cell(np.ones(len(self.rows.y), bool))[None]]

    def nonzero(self) -> NDArray[np.bool_]:
        """Return which cells have an outcome other than the usual one: 0, or 1 if most binary outcomes are 1."""
        y = self.rows.y
        usual = self.link.is_binary and y @ self._masses > self._masses.sum() / 2
        return self.rows.by_cell(y != usual)[None] > 0

    def coefficients(self, placed: Callable[[Floats], Floats], weights: Floats, counts: Floats) -> CoefficientInfluence:
        """Return each unit's influence on the wanted coefficients, from its information and scores."""
        sums, count = only_group(placed(self.columns())), len(self._fit.columns)
        return coefficient_influence(
            sums[:-count],
            self._product_rows,
            sums[-count:],
            self._fit_contrasts,
            only_group(weights),
            only_group(counts),
        )

    def _identified_by(self, fit: RegressionFit, masses: Floats) -> NDArray[np.bool_]:
        """Return a mask of the wanted coefficients that a fit determines.

        A fit drops columns when some rows are predicted perfectly (separation). Only the other rows then inform it. A
        coefficient that those rows do not determine has no finite estimate. `masses` are the rows' weights in the fit.
        """
        if len(fit.columns) == len(self._columns):
            return np.ones(len(self.wanted), bool)
        block, unseparated_gram = np.ix_(self._columns, self._columns), self.rows.x.gram(masses * ~fit.separated)
        contrasts = self.contrasts[:, self._columns]
        _, identified = fitting.invert_information(unseparated_gram[block], self._gram[block], contrasts)
        return identified

    def _fault(self, output: int) -> Fault | None:
        """Return the reason why the wanted coefficient at this position has no value, or None if it has one."""
        coefficient = self.wanted[output]
        if output == 0:  # the intercept is the value at every factor's baseline
            needed_levels = [other.baseline for other in self.wanted if other.baseline]
        else:
            needed_levels = [coefficient, coefficient.baseline] if coefficient.baseline else []
        for level in needed_levels:
            if self._gram[level.column, level.column] == 0:
                cure = "Merge it with another level." if level is coefficient else "Give factor another baseline."
                return Fault("undefined", f"no row has {level.name!r}. {cure}")
        if coefficient.column not in self._columns:
            return redundant_predictor_fault(repr(coefficient.name) if coefficient.baseline else coefficient.name)
        return None if self._identified[output] else _SEPARATED

    def _refit(self, frequencies: Floats) -> Floats:
        """Return the wanted coefficients, fitted afresh to one resample's cell frequencies; NaN if undefined.

        It serves `exact`, in place of the quicker approximation from the sample's own fit.
        """
        self.setting.advance(0)  # raises if the run has been stopped
        rows, masses = self.rows, self.rows.masses(frequencies)
        fit = self.link.fit(rows.x, rows.y, masses, self._columns)
        defined = self._identified_by(fit, masses) & np.isfinite(self._estimate)
        return np.where(defined, self.contrasts @ fit.coefficients, np.nan)

    @cached_property
    def _sums(self) -> Floats:
        """Each cell's products for the information matrix, and then its scores, as [sum, cell].

        Both are taken at the sample's fit, so a resample's coefficients follow from a weighted sum of them, with no
        refit. Raise DuckbootError if they would take too much memory.
        """
        rows, fit, cells = self.rows, self._fit, len(self.rows.frequencies)
        if self._product_rows.max() * cells > _MOST_PRODUCTS:
            raise DuckbootError(
                f"{len(self.wanted)} coefficients over {cells:,} units would take too much memory. "
                "Use fewer predictors, or merge rare levels."
            )
        places = rows.x.places()
        information, scores = np.zeros((places.max() + 1, cells)), np.zeros((rows.x.width, cells))
        for span, block, fitted in fit.blocks(rows.x, rows.y):
            block.add_gram_by_cell(information, places, rows.weights[span] * fitted.slopes, rows.owners[span])
            block.add_totals_by_cell(scores, rows.weights[span] * fitted.residuals, rows.owners[span])
        return np.concatenate([information, scores[fit.columns]])

    @cached_property
    def _block(self) -> tuple[Integers, ...]:
        return np.ix_(self._fit.columns, self._fit.columns)

    @cached_property
    def _product_rows(self) -> Integers:
        """The row of `_sums` that holds each entry of the fit's information matrix."""
        return self.rows.x.places()[self._block]

    @cached_property
    def _fit_contrasts(self) -> Floats:
        """The contrasts over the fit's columns. A coefficient with no estimate takes the first column."""
        first = self._fit.columns == 0
        return np.where(np.isnan(self._estimate)[:, None], first, self.contrasts[:, self._fit.columns])

    @cached_property
    def _information(self) -> Floats:
        blocks = self._fit.blocks(self.rows.x, self.rows.y)
        grams = [block.gram(self._masses[span] * fitted.slopes) for span, block, fitted in blocks]
        return np.asarray(np.sum(grams, axis=0)[self._block])

    @cached_property
    def _information_slopes(self) -> Floats | None:
        """The information's derivative by each coefficient, or None if it is constant."""
        fit = self._fit
        if not fit.is_logistic:
            return None
        slopes = np.zeros((len(fit.columns),) * 3)
        for span, block, fitted in fit.blocks(self.rows.x, self.rows.y):
            bends = self._masses[span] * fitted.curvatures
            slopes += [block.gram(bends * block.column(j))[self._block] for j in fit.columns]
        return slopes
