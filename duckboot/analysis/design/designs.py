"""This file makes the `Design` that resamples some arms: its scheme, each arm's rows and a series' blocks.

`prepare_design` serves a result row's own resamples. Joint ones share its steps `design_on_layout`, `adjust_weights`
and `scale_to_future`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from duckboot.analysis.design import layouts, periods
from duckboot.analysis.design.arms import Arm
from duckboot.analysis.design.layouts import DrawRule, Layout, Placement
from duckboot.analysis.job import Job
from duckboot.inference.rule import FEW_TO_STUDENTIZE, few_resamples
from duckboot.metrics.plan import Metric
from duckboot.notes import Note
from duckboot.resampling.batch import only_group, require_one_group, uniform_or_split
from duckboot.resampling.design import Design, Member, SeriesCorrection, Stratum
from duckboot.resampling.linearisation import Jackknife, Linearisation
from duckboot.resampling.seeds import Seeds, Stream
from duckboot.resampling.time_series import Blocks, cosine_terms, measure_dependence, measure_persistence
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property

_FEW_FOR_BAYES = 15  # units in an average stratum: Dirichlet weights give only (n − 1) / (n + 1) of its variance
_SHORT_SERIES = 5000  # periods up to which the cosine waves may show more variance than the blocks do


@dataclass(frozen=True, eq=False)
class PreparedDesign:
    """A design that is ready to be drawn, with what a result row needs to say of it."""

    design: Design
    random_count: bool  # whether the number of units varies between resamples
    empty: float  # units or periods in which no arm has a cell
    notes: list[Note]
    skip_jackknife: bool  # whether it has too few resamples to spend evaluations on a jackknife

    @cached_property
    def linearisation(self) -> Linearisation:
        return Linearisation(self.design, self.skip_jackknife)


def choose_scheme(job: Job, arms: list[Arm], paired: bool = False) -> str:
    """Return the scheme by which these arms' resamples are drawn: the user's, or else the one that suits the data.

    A series needs blocks. A total needs Poisson weights if its number of units is itself down to chance, and a
    regression gets the wild bootstrap. `paired` says that the arms share units.
    """
    inference = job.spec.inference
    if inference.scheme != "auto":
        return inference.scheme
    if job.study.is_series:
        return "stationary"
    if inference.future or not arms:
        return "multinomial"
    if any(arm.statistic.is_total for arm in arms):
        return "poisson" if _count_is_random(job, arms[0].whole, paired) else "multinomial"
    return "wild" if arms[0].metric.family == "regression" and inference.method == "auto" else "multinomial"


def _count_is_random(job: Job, sample: Sample, paired: bool) -> bool:
    """Return whether a total's number of units is down to chance, as it is unless a calendar or strata have fixed it.

    An arm's number of dates is random after all if chance dealt each date to one arm.
    """
    if job.study.is_stratified_sample:
        return False
    if not periods.units_are_dates(job.spec.sampling, sample):
        return True
    return job.study.has_arms and not paired and periods.is_randomised(job.spec.decision, periods.all_arms(sample))


def count_shared_units(job: Job, samples: list[Sample]) -> int:
    """Return how many units or periods recur among the samples. A group in which any do is split off from its batch.

    Arms that share any are paired, and must be resampled together.
    """
    if not job.study.has_clusters or len(samples) < 2:
        return 0
    if samples[0].pooled:  # buckets hide their units, so the query has counted them
        return int(only_group(samples[0].column_or_default(samples[0].cells.shared, 0))[0])
    keys = np.sort(np.hstack([layouts.unit_identities(sample, position) for position, sample in enumerate(samples)]))
    recurs = keys[:, 1:] == keys[:, :-1]
    return int(only_group(recurs).sum()) if uniform_or_split(recurs.any(axis=-1)) else 0


def prepare_design(job: Job, arms: list[Arm], scheme: str, paired: bool, thin: Integers) -> PreparedDesign:
    """Return the one design in which these arms are resampled for their result row.

    The design says what a resample draws, in which strata and with which weights. `paired` says that the arms share
    units. `thin` has the strata in which some arm has a single unit: each is drawn as one item, with all its arms.
    """
    inference, first = job.spec.inference, arms[0]
    rule = _draw_rule(job, first, scheme, paired)
    if len(arms) > 1 or _needs_layout(job, first, rule):
        require_one_group(len(first.units))
        # The arms are laid out in an order of their own, so that swapping variant and control mirrors every draw.
        ordered = sorted(arms, key=lambda arm: arm.seeds)
        layout = layouts.lay_out_arms(job, [arm.sample for arm in ordered], rule, paired, thin)
        layout = replace(layout, placements=[layout.placements[ordered.index(arm)] for arm in arms])
        design, empty, notes = design_on_layout(job, arms, layout, rule, ordered[0].seeds), layout.empty, layout.notes
    else:
        members, strata = tuple(map(Member, first.statistics)), (Stratum(slice(None), rule.row_scheme),)
        design, empty, notes = Design(members, first.sample.frequencies, strata, first.seeds, inference.exact), 0, []

    design = scale_to_future(design, inference.future)
    if job.study.is_series:
        design = replace(design, series=_series_correction(design, arms, inference.block_length))
    design = adjust_weights(job, design, rule, first.metric, [first.metric])
    has_strata = job.study.is_stratified and len(design.strata) > 1
    if scheme == "bayesian" and has_strata and _units_per_stratum(design) < _FEW_FOR_BAYES:
        reason = "Bayesian weights vary too little in strata this small. Leave [[scheme]] out."
        notes = [*notes, Note("invalid_design", reason=reason)]
    return PreparedDesign(design, rule.random_count, empty, notes, few_resamples(inference.resamples, inference.tail))


def _draw_rule(job: Job, arm: Arm, scheme: str, paired: bool) -> DrawRule:
    """Return how an arm's weights are drawn under a scheme. The wild bootstrap uses the multinomial one's rows.

    The rule says whether the number of units varies between resamples, and whether the metric is a total whose number
    does not. `paired` says that the arms share units.
    """
    is_total = arm.statistic.is_total
    if scheme == "bayesian":
        random_count = is_total and _count_is_random(job, arm.whole, paired)
    else:
        random_count = scheme == "poisson"
    return DrawRule("multinomial" if scheme == "wild" else scheme, random_count, is_total and not random_count)


def _needs_layout(job: Job, arm: Arm, rule: DrawRule) -> bool:
    """Return whether a lone arm's resamples must draw anything other than its cells as they stand.

    A layout serves a single group, so only an arm that needs none keeps the speed of a batch. Buckets are drawn as
    units are, unless their sizes matter or single units stand among them.

    A layout adds strata, blocks or a total's empty periods to the cells. A bucket is a cell that holds many units of a
    large group.
    """
    sample = arm.sample
    if job.study.needs_layout or (rule.fixed_total and periods.units_are_dates(job.spec.sampling, sample)):
        return True
    if not sample.pooled:
        return False
    return rule.scheme != "multinomial" or arm.statistic.is_total or not uniform_or_split(sample.buckets.all(axis=-1))


def design_on_layout(job: Job, arms: list[Arm], layout: Layout, rule: DrawRule, seeds: Seeds) -> Design:
    """Return the design that draws a layout's rows, in which each arm's metric and covariates are members."""
    members = []
    for arm, placement in zip(arms, layout.placements, strict=True):
        member = _member(job, arm, placement, layout, rule)
        members += [replace(member, statistic=statistic) for statistic in arm.statistics]
    return Design(tuple(members), layout.frequencies[None], layout.strata, seeds, job.spec.inference.exact)


def _member(job: Job, arm: Arm, placement: Placement, layout: Layout, rule: DrawRule) -> Member:
    """Return an arm's metric as a member of a design, with the sizes of the rows where their noise must be taken out.

    That is so where a total's or a stratum's number of units is fixed, but the rows hold uneven numbers of units. A
    series is given its moments instead, by which its season is taken out.

    A member is a statistic with the place of its cells among the rows that a resample draws. Left in, chance in the
    rows' sizes would overstate the error.
    """
    study, is_total, rows = job.study, arm.statistic.is_total, len(layout.frequencies)
    member = Member(arm.statistic, placement.rows, placement.repeats, placement.ends)
    is_of_sums = arm.metric.family in ("mean", "spread")
    if study.is_series and is_of_sums and not job.spec.inference.future and np.isfinite(arm.sample.moments).all():
        return replace(member, moments=only_group(arm.sample.moments))
    count_varies = job.spec.inference.scheme == "poisson" or (is_total and rule.random_count)
    if count_varies or not layout.uneven or not (is_total or study.is_stratified):
        return member
    if layout.domain_sizes:
        sizes, surplus = layout.domain_sizes
        return replace(member, sizes=sizes[None], surplus=surplus[None])
    sizes = member.placed(arm.sample.sizes, rows)
    if study.is_stratified_sample:
        # Buckets do not tell how many of their units several groups share, so each group goes by its own.
        return replace(member, sizes=sizes, surplus=member.placed(layouts.domain_surplus(arm.sample)[None], rows))
    return replace(member, sizes=sizes, surplus=sizes)


def adjust_weights(job: Job, design: Design, rule: DrawRule, metric: Metric, drawn_with: Sequence[Metric]) -> Design:
    """Return the design with the changes to its weights that a random Bayesian count or small strata call for.

    Strata are drawn one unit short and scaled up (Rao and Wu 1988), though a method that the user names keeps the
    textbook's draws unless the strata are so small that those would mislead. `drawn_with` has the metrics that get the
    same weights as `metric`: one that needs whole rows cannot take rescaled ones.
    """
    if rule.scheme == "bayesian" and rule.random_count:
        # Buckets differ in size, which already makes their count of units vary enough.
        strata = (replace(each, scheme="bayesian", gamma_total=each.scheme == "poisson") for each in design.strata)
        design = replace(design, strata=tuple(strata))
    if not job.study.is_stratified or any(other.whole_rows for other in drawn_with):
        return design
    is_auto, are_small = job.spec.inference.method == "auto", _units_per_stratum(design) < FEW_TO_STUDENTIZE
    fay_adjusted = is_auto and are_small and rule.scheme == "multinomial" and metric.family == "mean"
    return replace(design, rescaled=is_auto or are_small, fay_adjusted=fay_adjusted)


def scale_to_future(design: Design, future: int | None) -> Design:
    """Return the design with a total scaled to a `future` number of units. Other metrics do not depend on that."""
    if future and design.members[0].is_total:
        return replace(design, scale=future / only_group(design.frequencies).sum())
    return design


def _units_per_stratum(design: Design) -> float:
    return float(design.units[0] / len(design.strata))


def _series_correction(design: Design, arms: list[Arm], block_length: float | None) -> SeriesCorrection:
    """Return the block length, unless it is given, and the corrections to the variance that a series calls for.

    One design serves all the metric's outputs, so each figure suits the most persistent of their series.

    Blocks of neighbouring periods keep a series' dependence, but lose some of its variance where they join. The
    corrections make up for that, and give the degrees of freedom.
    """
    scheme, length = design.strata[0].scheme, design.rows
    all_series = [np.nan_to_num(series) for series in _contributions(design, arms)]
    dependences = [measure_dependence(series) for series in all_series]
    block = block_length or max((dependence.block_length(scheme) for dependence in dependences), default=1)
    block = min(block, max(length / 2, 1))
    if scheme != "stationary":  # blocks of a fixed length hold whole periods
        block = max(1, round(block))
    variance_bias = max((dependence.variance_bias(block) for dependence in dependences), default=0)
    persistence = measure_persistence(np.array(all_series or [np.zeros(length)]))
    terms, bias, inflation = int(persistence.terms.min()), float(persistence.bias.max()), 1 / (1 - variance_bias)
    if length <= _SHORT_SERIES and not arms[0].metric.smooth:
        blocks = Blocks(length, block, scheme, design.seeds.generator(Stream.RESAMPLES), design.exact, length)
        for series in all_series:
            block_variance = blocks.covariance(series[None, None], np.ones((1, 1, 1))).item()
            if block_variance > 0:
                inflation = max(inflation, bias * (cosine_terms(series, terms) ** 2).sum() / block_variance)
    return SeriesCorrection(block, variance_bias, float(persistence.periods.min()), terms, bias, inflation)


def _contributions(design: Design, arms: list[Arm]) -> list[Floats]:
    """Return series of what each period adds to the metric's outputs or, for several arms, to their difference.

    The influence on a metric that is not smooth is too rough to show the dependence, so its variables stand in.

    The block length is chosen from these series' autocorrelations.
    """
    if not arms[0].metric.smooth:
        members = {member.statistic: member for member in design.members}
        return [
            design.placed(members[arm.statistic], levels)
            for arm in arms
            for estimator in arm.statistic.estimators
            for levels in estimator.levels()
        ]
    influence = Jackknife(design).centred[0]
    by_arm = influence.reshape(len(arms), -1, design.rows)[:, : len(arms[0].statistic.names)]
    signs = [1, -1, -1, 1][: len(arms)]  # variant less control, and less the same outside the segment
    return list(np.tensordot(signs, by_arm, 1))
