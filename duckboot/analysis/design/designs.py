"""From arms to the designs that resample them. Every question about the design is settled here, once."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from duckboot.analysis.design import layouts, periods
from duckboot.analysis.design.arms import Arm
from duckboot.analysis.design.empty_periods import on_calendar
from duckboot.analysis.design.layouts import RowLayout
from duckboot.analysis.design.series import series_of
from duckboot.analysis.job import Job
from duckboot.inference.rule import FEW_TO_STUDENTIZE, few_resamples
from duckboot.metrics.plan import Metric
from duckboot.notes import Note
from duckboot.request.spec import Spec
from duckboot.resampling.batch import only_group, require_one_group, uniform_or_split
from duckboot.resampling.bootstrap import Bootstrap
from duckboot.resampling.design import Design, Member, Stratum
from duckboot.resampling.linearisation import Linearisation
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Integers
from duckboot.support.caching import cached_property

_FEW_FOR_BAYES = 15  # Dirichlet weights give (n − 1) / (n + 1) of a stratum's variance


@dataclass(frozen=True)
class Part:
    """One design, with what there is to say of it."""

    design: Design
    random_count: bool  # whether the number of units varies between resamples
    empty: float = 0  # units or periods in which no arm has a cell
    notes: list[Note] = field(default_factory=list)
    skip_jackknife: bool = False  # whether it has too few resamples to spend evaluations on a jackknife
    bootstraps: dict[bool, Bootstrap] = field(default_factory=dict)  # so far, by whether they are studentized

    @cached_property
    def linearisation(self) -> Linearisation:
        return Linearisation(self.design, self.skip_jackknife)


def scheme_for(job: Job, arms: list[Arm], paired: bool = False) -> str:
    spec = job.spec
    if spec.inference.scheme != "auto":
        return spec.inference.scheme
    if spec.sampling.time:
        return "stationary"
    if spec.inference.future or not arms:
        return "multinomial"
    if any(arm.statistic.is_total for arm in arms):
        return "poisson" if _random_count(job, arms, paired) else "multinomial"
    return "wild" if arms[0].metric.family == "regression" and spec.inference.method == "auto" else "multinomial"


def _random_count(job: Job, arms: list[Arm], paired: bool) -> bool:
    """A total's count of units is random, unless a calendar or a stratified sample has fixed it."""
    spec, whole = job.spec, arms[0].whole
    if not spec.population.variant:
        return not (spec.sampling.strata or periods.dated(spec, whole))
    return not periods.dated(spec, whole) or (not paired and periods.randomised(spec, periods.arms_of(whole)))


def shared(job: Job, samples: list[Sample]) -> int:
    """How many units or periods recur among the samples. A group in which any do is analysed alone."""
    if not (job.spec.clusters and samples[1:]):
        return 0
    if samples[0].pooled:
        return int(only_group(samples[0].column_or_default(samples[0].cells.shared, 0))[0])
    keys = np.sort(np.hstack([layouts.identities(each, position) for position, each in enumerate(samples)]))
    recurs = keys[:, 1:] == keys[:, :-1]
    return int(only_group(recurs).sum()) if uniform_or_split(recurs.any(axis=-1)) else 0


def part_of(job: Job, arms: list[Arm], scheme: str, paired: bool, thin: Integers) -> Part:
    """`thin` has the strata that are drawn whole, with all their arms."""
    spec, first = job.spec, arms[0]
    scheme, is_total = "multinomial" if scheme == "wild" else scheme, first.statistic.is_total
    random_count = scheme == "poisson" or (scheme == "bayesian" and is_total and _random_count(job, arms, paired))
    fixed_total = is_total and not random_count
    laid_out_for = "poisson" if random_count else scheme
    on_dates = fixed_total and bool(spec.sampling.time or periods.dated(spec, first.sample))
    if arms[1:] or spec.sampling.strata or spec.sampling.time or on_dates or _buckets_need_a_layout(first, scheme):
        design, layout = _laid_out(spec, arms, laid_out_for, paired, thin, fixed_total)
        part = Part(design, random_count, layout.empty, layout.notes)
    else:
        members, strata = tuple(map(Member, first.statistics)), (Stratum(slice(None), laid_out_for),)
        part = Part(Design(members, first.sample.frequencies, strata, first.seeds, spec.inference.exact), random_count)

    design = part.design
    if spec.inference.future and is_total:
        design = replace(design, scale=spec.inference.future / only_group(design.frequencies).sum())
    if spec.sampling.time:
        design = replace(design, series=series_of(design, arms, spec.inference.block_length))
    elif scheme == "bayesian" and random_count:
        design = with_bayesian_weights(design)
    notes = part.notes
    if spec.sampling.strata:
        design = for_strata(spec, design, [first.metric], first.metric, scheme)
        if scheme == "bayesian" and design.strata[1:] and design.units[0] / len(design.strata) < _FEW_FOR_BAYES:
            reason = "Bayesian weights vary too little in strata this small. Leave [[scheme]] out."
            notes = [*notes, Note("invalid_design", reason=reason)]
    return Part(design, random_count, part.empty, notes, few_resamples(spec.inference.resamples, spec.inference.tail))


def with_bayesian_weights(design: Design) -> Design:
    """In place of Poisson ones. Buckets differ in size, which already makes their count of units vary enough."""
    strata = (replace(each, scheme="bayesian", gamma_total=each.scheme == "poisson") for each in design.strata)
    return replace(design, strata=tuple(strata))


def _buckets_need_a_layout(arm: Arm, scheme: str) -> bool:
    """Buckets are drawn as units are, unless their sizes matter or single units stand among them."""
    sample = arm.sample
    if not sample.pooled:
        return False
    return scheme != "multinomial" or arm.statistic.is_total or not uniform_or_split(sample.buckets.all(axis=-1))


def _laid_out(
    spec: Spec, arms: list[Arm], scheme: str, paired: bool, thin: Integers, fixed_total: bool
) -> tuple[Design, RowLayout]:
    """For a single group, whose design has rows other than one arm's cells as they stand."""
    require_one_group(len(arms[0].units))
    # In an order of their own, so that swapping the arms mirrors every draw.
    in_order = sorted(arms, key=lambda arm: arm.seeds)
    samples = [arm.sample for arm in in_order]
    pooled = any(each.pooled for each in samples)
    layout = _layout(spec, samples, paired, thin, fixed_total, scheme != "poisson")
    strata: tuple[Stratum, ...] = (Stratum(slice(None), scheme),)
    if spec.sampling.strata or pooled or layout.owners is not None:
        layout, strata = layouts.stratified(layout, scheme)
    members = []
    for arm in arms:
        position = in_order.index(arm)
        member = Member(arm.statistic, layout.places[position], layout.repeats[position], _ends(layout, position))
        if scheme != "poisson" and pooled and (arm.statistic.is_total or spec.sampling.strata):
            sizes, surplus = (
                member.placed(arm.sample.sizes * each, len(layout.frequencies))
                for each in (1, layout.size_noise_removed)
            )
            member = replace(member, sizes=sizes, surplus=surplus)
        members += [replace(member, statistic=each) for each in arm.statistics]
    return Design(tuple(members), layout.frequencies[None], strata, in_order[0].seeds, spec.inference.exact), layout


def _layout(
    spec: Spec, samples: list[Sample], paired: bool, thin: Integers, fixed_total: bool, fixed: bool
) -> RowLayout:
    """`fixed` says that each stratum is drawn at its own size, and `fixed_total` that a total's count is not random."""
    first = samples[0]
    if not samples[1:]:
        layout = layouts.alone(first)
    else:
        layout = layouts.paired(samples) if paired or spec.sampling.time else layouts.side_by_side(samples, thin)
    if not spec.sampling.strata:
        on_dates = fixed_total and layout.owners is None and (spec.sampling.time or periods.dated(spec, samples[0]))
        return on_calendar(spec, layout, samples, periods.moments_of_other_arms(spec, samples)) if on_dates else layout
    if fixed and spec.verb == "ci":
        layout = layouts.as_domain(layout, *layouts.sizes_of(first))
    return layouts.without_lone_units(layout, samples) if fixed and (paired or not samples[1:]) else layout


def for_strata(spec: Spec, design: Design, drawn_with: Sequence[Metric], metric: Metric, scheme: str) -> Design:
    """A method that is named keeps the textbook's draws, unless the strata are so small that those would mislead.

    `drawn_with` has the metrics that get the same weights. Whole rows cannot take rescaled ones.
    """
    if any(each.whole_rows for each in drawn_with):
        return design
    auto, small = spec.inference.method == "auto", bool(design.units[0] / len(design.strata) < FEW_TO_STUDENTIZE)
    fay_adjusted = auto and small and scheme == "multinomial" and metric.family == "mean"
    return replace(design, rescaled=auto or small, fay_adjusted=fay_adjusted)


def _ends(layout: RowLayout, position: int) -> tuple[int, int] | None:
    if layout.owners is None:
        return None
    rows = np.flatnonzero(layout.owners == position)
    return int(rows[0]), int(rows[-1]) + 1
