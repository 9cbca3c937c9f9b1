"""These notes and checks concern the data itself, and so hold whatever the interval and its method."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from duckboot.analysis.design import periods
from duckboot.analysis.design.arms import Arm
from duckboot.analysis.design.labels import looks_like_date
from duckboot.analysis.design.resampled import ResampledArms
from duckboot.analysis.job import Balance
from duckboot.inference import diagnostics
from duckboot.inference.distribution import Distribution
from duckboot.inference.estimates import Estimates
from duckboot.inference.flag_rules import GroupNote
from duckboot.notes import Note
from duckboot.resampling.batch import only_group
from duckboot.resampling.bootstrap import Bootstrap
from duckboot.resampling.linearisation import Linearisation
from duckboot.support.arrays import Floats

_SHARED_BY_DESIGN = 0.9  # arms that have this share of their units in common are meant to, as in a paired test


# Notes on the rows


def data_notes(arms: list[Arm]) -> Iterator[GroupNote]:
    """Yield each group's notes on rows that may not count as the user expects.

    They tell of aggregates that use different rows, of rows with no unit, of arms or aggregates that are
    stretches of time, and of NULLs.
    """
    spec, metric = arms[0].job.spec, arms[0].metric
    for sample in (arm.whole for arm in arms):
        if len(metric.value_counts) > 1:
            counts_differ = np.ptp([sample.total(column) for column in metric.value_counts], axis=0)
            yield from ((group, Note("mixed_rows")) for group in np.flatnonzero(counts_differ).tolist())
        if spec.sampling.unit:
            unnamed = np.count_nonzero(((sample.keys | sample.buckets) == 0) & (sample.frequencies > 0), axis=-1)
            for group in np.flatnonzero(unnamed).tolist():
                yield group, Note("null_unit", rows=int(unnamed[group]))
    if len(arms) > 1 and not spec.sampling.time:
        yield from _period_notes(arms)
    if len(arms) == 1 and len(counted := metric.row_counts) > 1:
        starts, ends = np.stack([periods.span_of_dates(spec, arms[0].whole, rows) for rows in counted], axis=1)
        are_apart = np.fmin.reduce(ends) < np.fmax.reduce(starts)
        yield from ((group, periods.COMPARED_IN_FIGURE) for group in np.flatnonzero(are_apart).tolist())
    if metric.null_counts:
        counts = np.array([_count_skipped(arm) for arm in arms])  # [arm, kind of count, group]
        skips_rows = counts[:, 2].any(axis=0) & np.all([arm.rows for arm in arms], axis=0)
        for group in np.flatnonzero(skips_rows).tolist():
            yield from ((group, note) for note in _null_notes(arms, *counts[..., group].T))


def _period_notes(arms: list[Arm]) -> Iterator[GroupNote]:
    """Yield each group's note if its arms are stretches of time, though they are not resampled as a series.

    A named `scheme` says that dates are meant to be independent. A planned `split` says that chance dealt the arms,
    whatever their labels look like.
    """
    spec, samples, groups = arms[0].job.spec, [arm.whole for arm in arms], range(len(arms[0].units))
    if not periods.units_are_dates(spec.sampling, samples[0]):
        if not spec.decision.has_planned_split and all(looks_like_date(arm.label or "") for arm in arms):
            cure = "Give a day column as [[time]], with no [[unit]]."
            yield from ((group, Note("date_variant", reason=cure)) for group in groups)
    elif spec.inference.scheme == "auto":
        cure = (
            "Give the date as [[time]], which allows for weekdays too, in place of [[unit]], [[strata]] and [[test]]."
        )
        for group in groups:
            if periods.form_series(arms[0].job, [sample.of_groups(np.array([group])) for sample in samples]):
                yield group, Note("date_variant", reason=cure)


def shared_unit_notes(arms: list[Arm], shared_units: int) -> Iterator[GroupNote]:
    """Yield the notes for arms that have units in common. Such a group is analysed alone, so its position is 0.

    Sharing only some units suggests a faulty assignment. Arms that share nearly all, or are periods, do so by design.
    """
    spec, samples = arms[0].job.spec, [arm.whole for arm in arms]
    if shared_units and not spec.sampling.time:
        yield 0, Note("shared_units", units=shared_units)
        is_partial = shared_units < _SHARED_BY_DESIGN * min(sample.units[0] for sample in samples)
        if is_partial and periods.is_randomised(spec.decision, samples):
            yield 0, Note("check_assignment")


def random_count_notes(arms: list[Arm], spreads: list[Floats]) -> Iterator[GroupNote]:
    """Yield notes for the totals whose variance comes mostly from taking the number of units as random.

    A Poisson count of n has a relative error of 1 / √n. If growing the sums by that much moves the total by more than
    √½ of its arm's standard error in `spreads`, the count holds over half of the variance. A plain count is left out,
    since all of its error is of that kind.
    """
    spec = arms[0].job.spec
    cure = Note("count_may_be_fixed")
    if spec.population.sketched and spec.population.assignments is None:
        cure = Note("sketch_unit_may_be_date")
    remark = Note("random_count", noun="units" if spec.clusters else "rows")
    for arm, spread in zip(arms, spreads, strict=True):
        statistic = arm.statistic
        if statistic.is_total and arm.metric.family == "mean":
            columns, scales = statistic.columns, 1 + np.outer(arm.units**-0.5, [0, 1])
            sums = np.vecdot(columns, arm.sample.frequencies)
            total, grown_total = statistic.value(sums[..., None] * scales, resampled=False)[0].T
            is_count = ((columns == 0) | (columns == 1)).all(axis=(0, 2))
            for group in np.flatnonzero((abs(grown_total - total) > spread * 0.5**0.5) & ~is_count).tolist():
                yield group, remark
                yield group, cure


def has_long_tail(arm: Arm) -> np.ndarray:
    """Return, for each group, whether the values behind a variance in the metric are clearly far from normal."""
    long_tailed = np.zeros(len(arm.units), bool)
    for estimator in arm.statistic.estimators:
        if (deviations := estimator.deviations()) is not None:
            long_tailed |= diagnostics.has_long_tail(deviations, arm.sample.frequencies)
    return long_tailed


def _null_notes(
    arms: list[Arm], rows: Floats, units: Floats, skipped_rows: Floats, skipped_units: Floats
) -> Iterator[Note]:
    """Yield notes on how much of one group the metric skips for its NULLs, and on arms that differ in that.

    Each array has a count for each arm.
    """
    spec = arms[0].job.spec
    if spec.population.assignments is not None:
        # A unit without events has a row that the user never sees, and that is no loss of data.
        if skipped_units.any():
            yield Note("units_with_values", counted=round(units.sum() - skipped_units.sum()), units=round(units.sum()))
        return
    counts = {"rows": (skipped_rows, rows)}
    if spec.sampling.unit:
        counts["units"] = skipped_units, units
    phrases = [
        f"{skipped.sum():,.0f} of {every.sum():,.0f} {noun}"
        for noun, (skipped, every) in counts.items()
        if skipped.any()
    ]
    if phrases:
        yield Note("skipped_nulls", counts=" and ".join(phrases))
    if len(arms) == 1:
        return
    for noun, (skipped, every) in counts.items():
        if diagnostics.shares_p(skipped / every, units) < diagnostics.UNLIKELY:
            yield Note("uneven_nulls", noun=noun, variant=skipped[0] / every[0], control=skipped[1] / every[1])
            return


def _count_skipped(arm: Arm) -> list[Floats]:
    """Return each group's rows, its units, and how many of each are skipped by the aggregate with the most NULLs.

    An aggregate silently skips NULLs, so these counts feed the notes that tell the user how much was left out.
    """
    sample, metric, columns = arm.whole, arm.metric, sorted(arm.metric.null_counts)
    rows, with_values = sample.total(arm.job.plan.rows), np.array([sample.total(column) for column in columns])
    kept = with_values.min(axis=0)
    if (kept == rows).all():
        skipped_units = np.zeros(len(rows))
    elif sample.pooled:
        # A bucket counts the units that the metric uses, and those are the ones with a value unless it has a FILTER.
        skipped_units = np.where(kept == sample.total(metric.rows), sample.units - sample.total(metric.units), 0)
    else:
        without_values = np.array([np.vecdot(sample.numbers(column) == 0, sample.frequencies) for column in columns])
        skipped_units = without_values[with_values.argmin(axis=0), np.arange(len(rows))]
    return [rows, sample.units, rows - kept, skipped_units]


# Whether two arms are alike in what should not differ


def covariate_balance(resampled: ResampledArms) -> list[list[Balance]]:
    """Return each group's t tests of whether the arms differ in a covariate's mean, or in its share of NULLs.

    Covariates date from before the experiment, so randomised arms should not. One that is constant gets no test.
    """
    arm = resampled.arms[0]
    estimates, outputs = resampled.estimates, len(arm.statistic.names)
    if not all(part.design.linear for part in resampled.parts):
        estimates, outputs = _covariates_alone(resampled), 0
    sizes = [size for part in estimates.origin.parts for size in part.linearisation.sizes]
    values_per_arm = outputs + len(arm.covariates)
    tests: list[list[Balance]] = [[] for _ in arm.units]
    for position, covariate in enumerate(arm.covariates):
        rows = [side * values_per_arm + outputs + position for side in range(len(resampled.arms))]
        means, units = estimates.select(rows), np.array([sizes[row].units for row in rows])
        t = diagnostics.balance_t(means.estimate.T, means.corrected_covariance.T, units.T)
        degrees_of_freedom = np.min([sizes[row].degrees_of_freedom for row in rows], axis=0)
        varies = means.corrected_covariance.any(axis=(0, 1)) | (means.estimate[0] != means.estimate[1])
        of_nulls = position % 2 == 1  # each covariate's mean is followed by its share of NULLs
        for group in np.flatnonzero(varies):
            test = Balance(covariate.metric.name, of_nulls, float(t[group]), float(degrees_of_freedom[group]))
            tests[group].append(test)
    return tests


def _covariates_alone(resampled: ResampledArms) -> Estimates:
    """Return the covariates' estimates without the metric's, and with no replicates.

    Their jackknife then follows from sums, where a costly metric's would evaluate it hundreds of times.

    The test of the covariates' balance between the arms needs only these.
    """
    covariates = [covariate for arm in resampled.arms for covariate in arm.covariates]
    parts = []
    for design in (part.design for part in resampled.parts):
        members = tuple(
            member for member in design.members if any(member.statistic is covariate for covariate in covariates)
        )
        parts.append(Bootstrap(Linearisation(replace(design, members=members)), np.zeros((len(members), 1, 0))))
    return Estimates.of(parts)


def spreads_differ(arms: list[Arm], distributions: list[Distribution]) -> bool:
    """Return whether one group's arms differ enough in spread to mislead a permutation test, which assumes they don't.

    Each arm is measured by its units' mean absolute and mean squared distance from their median.
    """
    measures = []
    for arm, distribution in zip(arms, distributions, strict=True):
        values, counts = _unit_values(arm, distribution)
        size = counts.sum()
        residuals = values - np.quantile(values, 0.5, weights=counts, method="inverted_cdf")
        measures.append([abs(residuals) @ counts / size, residuals**2 @ counts / size, size])
    return bool(diagnostics.spreads_differ(*np.array(measures).T))


def _unit_values(arm: Arm, distribution: Distribution) -> tuple[Floats, Floats]:
    """Return what each of an arm's units adds to its metric, on the data's scale, and how many units share each value.

    The jackknife of a quantile hardly moves, so there the data's own values stand in for the influence values.

    `spreads_differ` compares the arms' spreads by these, to warn where a permutation test may mislead.
    """
    if arm.statistic.quantiles:
        points = arm.statistic.quantiles[0].points
        return points.values, points.frequencies[points.owners]
    noisiest = max(distribution.corrected_influence, key=lambda part: np.vdot(part.values**2, part.counts))
    influence, counts = map(only_group, noisiest)
    return influence * (1 if arm.statistic.is_total else counts.sum()), counts
