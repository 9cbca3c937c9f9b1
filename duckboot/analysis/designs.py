"""From arms to the designs that resample them. Every question about the design is settled here, once."""

from dataclasses import dataclass, replace

import numpy as np

from duckboot.analysis import layouts, periods
from duckboot.analysis.arms import Arm
from duckboot.analysis.empty_periods import on_calendar
from duckboot.analysis.job import Job
from duckboot.analysis.layouts import RowLayout
from duckboot.analysis.samples import Sample
from duckboot.analysis.series import series_of
from duckboot.inference.distribution import Joint
from duckboot.inference.flags import Note, noted
from duckboot.inference.rule import FEW_TO_STUDENTIZE
from duckboot.request.spec import Spec
from duckboot.resampling.bootstrap import Bootstrap, bootstrap, wild
from duckboot.resampling.design import Design, Member, Stratum
from duckboot.support.arrays import Integers

_FEW_FOR_BAYES = 15  # Dirichlet weights give (n − 1) / (n + 1) of a stratum's variance


@dataclass(frozen=True)
class Part:
    """One design, resampled, with what there is to say of it."""

    bootstrap: Bootstrap
    layout: RowLayout


@dataclass(frozen=True)
class Resampled:
    joint: Joint  # each arm's outputs and then its covariates, arm by arm
    parts: list[Part]  # the one that holds each arm
    scheme: str
    independent: bool  # whether the arms share no unit, period or stratum

    @property
    def block_length(self) -> float | None:
        return max(part.bootstrap.design.block_length for part in self.parts) or None

    @property
    def notes(self) -> list[Note]:
        return [note for part in self.parts for note in part.layout.notes]

    @property
    def valid(self) -> bool:
        return all(code != "invalid_design" for code, _ in self.notes)


def scheme_for(job: Job, arms: list[Arm], paired: bool = False) -> str:
    spec = job.spec
    if spec.scheme != "auto":
        return spec.scheme
    if spec.time:
        return "stationary"
    if spec.future or not arms:
        return "multinomial"
    if any(arm.statistic.is_total for arm in arms):
        return "poisson" if _random_count(job, arms, paired) else "multinomial"
    return "wild" if arms[0].metric.family == "regression" and spec.method == "auto" else "multinomial"


def _random_count(job: Job, arms: list[Arm], paired: bool) -> bool:
    """A total's count of units is random, unless a calendar or a stratified sample has fixed it."""
    spec, whole = job.spec, arms[0].whole
    if not spec.variant:
        return not (spec.strata or periods.dated(spec, whole))
    return not periods.dated(spec, whole) or (not paired and periods.randomised(spec, periods.arms_of(whole)))


def shared(job: Job, samples: list[Sample]) -> int:
    """How many units or periods recur among the samples."""
    if not job.spec.clusters:
        return 0
    if samples[0].pooled:
        return int(samples[0].arm_constant("_shared"))
    keys = np.sort(np.concatenate([layouts.identities(each, position) for position, each in enumerate(samples)]))
    return int((keys[1:] == keys[:-1]).sum())


def resampled(job: Job, arms: list[Arm], scheme: str, paired: bool, studentize: bool, share: float) -> Resampled:
    """`share` is the part of its group's work that this is."""
    thin: Integers = np.zeros(0, np.uint64)
    if job.spec.strata and arms[1:] and not paired and scheme != "poisson":
        thin = layouts.thin_strata([arm.sample for arm in arms if arm.label is not None])
    independent = not (paired or len(thin))
    if arms[1:] and (not independent or any(arm.sample.caps for arm in arms)):
        part = _part(job, arms, scheme, paired, thin, studentize, share)
        return Resampled(Joint.of([part.bootstrap]), [part] * len(arms), scheme, independent)
    for arm in arms:
        if (scheme, studentize) in arm.parts:
            job.advance(share / len(arms))
        else:
            arm.parts[scheme, studentize] = _part(job, [arm], scheme, False, thin, studentize, share / len(arms))
    parts = [arm.parts[scheme, studentize] for arm in arms]
    return Resampled(Joint.of([part.bootstrap for part in parts]), parts, scheme, independent)


def _part(job: Job, arms: list[Arm], scheme: str, paired: bool, thin: Integers, studentize: bool, share: float) -> Part:
    design, layout = _design(job, arms, "multinomial" if scheme == "wild" else scheme, paired, thin)

    def progress(done: float) -> None:
        job.advance(done * share)

    if scheme == "wild":
        return Part(wild(design, job.spec.resamples, progress), layout)
    return Part(bootstrap(design, job.spec.resamples, studentize, progress), layout)


def _design(job: Job, arms: list[Arm], scheme: str, paired: bool, thin: Integers) -> tuple[Design, RowLayout]:
    spec, is_total = job.spec, arms[0].statistic.is_total
    # In an order of their own, so that swapping the arms mirrors every draw.
    in_order = sorted(arms, key=lambda arm: arm.seed)
    samples = [arm.sample for arm in in_order]
    pooled = any(each.pooled for each in samples)
    random_count = scheme == "poisson" or (scheme == "bayesian" and is_total and _random_count(job, arms, paired))
    layout = _layout(spec, samples, paired, thin, is_total and not random_count, scheme != "poisson")
    strata: tuple[Stratum, ...] = (Stratum(slice(None), scheme),)
    if spec.strata or pooled or layout.owners is not None:
        layout, strata = layouts.stratified(layout, scheme)

    members = []
    for arm in arms:
        position = in_order.index(arm)
        member = Member(arm.statistic, layout.places[position], layout.repeats[position], _ends(layout, position))
        if scheme != "poisson" and pooled and (is_total or spec.strata):
            sizes = arm.sample.numbers("_size")
            member = replace(member, sizes=sizes, surplus=sizes * layout.evened)
        members += [member, *(replace(member, statistic=each) for each in arm.covariates)]
    scale = spec.future / layout.frequencies.sum() if spec.future and is_total else 1
    design = Design(tuple(members), layout.frequencies, strata, in_order[0].seed, spec.exact, scale=scale)

    if spec.time:
        return replace(design, series=series_of(design, arms, spec.block_length)), layout
    if scheme == "bayesian" and random_count:
        design = replace(design, units_in_row=sum(each.units for each in samples) / design.units if pooled else 1)
    return _for_strata(spec, design, layout, arms[0], scheme) if spec.strata else (design, layout)


def _layout(
    spec: Spec, samples: list[Sample], paired: bool, thin: Integers, fixed_total: bool, fixed: bool
) -> RowLayout:
    """`fixed` says that each stratum is drawn at its own size, and `fixed_total` that a total's count is not random."""
    if not samples[1:]:
        layout = layouts.alone(samples[0])
    else:
        layout = layouts.paired(samples) if paired or spec.time else layouts.side_by_side(samples, thin)
    if not spec.strata:
        on_dates = fixed_total and layout.owners is None and (spec.time or periods.dated(spec, samples[0]))
        return on_calendar(spec, layout, samples, periods.moments_of_other_arms(spec, samples)) if on_dates else layout
    if fixed and spec.verb == "ci":
        layout = layouts.as_domain(layout, samples[0])
    return layouts.without_lone_units(layout, samples) if fixed and (paired or not samples[1:]) else layout


def _for_strata(spec: Spec, design: Design, layout: RowLayout, arm: Arm, scheme: str) -> tuple[Design, RowLayout]:
    """A method that is named keeps the textbook's draws, unless the strata are so small that those would mislead."""
    per_stratum = design.units / len(design.strata)
    if scheme == "bayesian" and len(design.strata) > 1 and per_stratum < _FEW_FOR_BAYES:
        reason = "Bayesian weights vary too little in strata this small. Leave scheme out."
        return design, replace(layout, notes=[*layout.notes, noted("invalid_design", reason=reason)])
    if arm.statistic.evaluated:
        return design, layout
    auto, small = spec.method == "auto", per_stratum < FEW_TO_STUDENTIZE
    damped = auto and small and scheme == "multinomial" and arm.metric.family == "mean"
    return replace(design, rescaled=auto or small, damped=damped), layout


def _ends(layout: RowLayout, position: int) -> tuple[int, int] | None:
    if layout.owners is None:
        return None
    rows = np.flatnonzero(layout.owners == position)
    return int(rows[0]), int(rows[-1]) + 1
