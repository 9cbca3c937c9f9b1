"""From arms to the designs that resample them. Every question about the design is settled here, once."""

from dataclasses import dataclass, replace

import numpy as np

from duckboot.analysis import layouts, periods
from duckboot.analysis.arms import Arm
from duckboot.analysis.job import Job
from duckboot.analysis.layouts import Layout
from duckboot.analysis.samples import Sample
from duckboot.analysis.series import series_of
from duckboot.arrays import Floats, Integers
from duckboot.inference.distribution import Joint
from duckboot.inference.flags import Note
from duckboot.inference.rule import FEW_TO_STUDENTIZE
from duckboot.resampling.bootstrap import Bootstrap, bootstrap, wild
from duckboot.resampling.design import Design, Member, Stratum


@dataclass(frozen=True)
class Part:
    """One design, resampled, with what there is to say of it."""

    bootstrap: Bootstrap
    layout: Layout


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


def scheme_for(job: Job, arms: list[Arm], paired: bool = False) -> str:
    """A total's count of units is random, unless a calendar or a stratified sample has fixed it."""
    spec = job.spec
    if spec.scheme != "auto":
        return spec.scheme
    if spec.time:
        return "stationary"
    if spec.future or not arms:
        return "multinomial"
    if not any(arm.statistic.is_total for arm in arms):
        return "wild" if arms[0].metric.family == "regression" and spec.method == "auto" else "multinomial"
    samples = [arm.whole for arm in arms]
    if periods.dated(spec, samples[0]):
        fixed = len(arms) == 1 or paired or not periods.randomised(spec, samples)
    else:
        fixed = len(arms) == 1 and bool(spec.strata)
    return "multinomial" if fixed else "poisson"


def shared(job: Job, samples: list[Sample]) -> int:
    """How many units or periods recur among the samples."""
    if not job.spec.clusters:
        return 0
    if samples[0].pooled:
        return int(samples[0].fact("_shared"))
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


def _design(job: Job, arms: list[Arm], scheme: str, paired: bool, thin: Integers) -> tuple[Design, Layout]:
    spec, is_total = job.spec, arms[0].statistic.is_total
    # In an order of their own, so that swapping the arms mirrors every draw.
    in_order = sorted(arms, key=lambda arm: arm.seed)
    samples = [arm.sample for arm in in_order]
    if not arms[1:]:
        layout = layouts.alone(samples[0])
    else:
        layout = layouts.paired(samples) if paired or spec.time else layouts.side_by_side(samples, thin)
    pooled, fixed = any(each.pooled for each in samples), scheme != "poisson"
    evened: Floats | float = 1
    if (
        is_total
        and fixed
        and not spec.strata
        and layout.owners is None
        and (spec.time or periods.dated(spec, samples[0]))
    ):
        layout = layouts.on_calendar(layout, samples, bool(spec.time))
    if spec.strata and fixed and spec.verb == "ci":
        layout, evened = layouts.as_domain(layout, samples[0])
    if spec.strata and fixed and (paired or not arms[1:]):
        layout = layouts.without_lone_units(layout, samples)
    strata: tuple[Stratum, ...] = (Stratum(slice(None), scheme),)
    if spec.strata or pooled or layout.owners is not None:
        layout, strata = layouts.stratified(layout, scheme)

    members = []
    for arm in arms:
        position = in_order.index(arm)
        member = Member(arm.statistic, layout.places[position], layout.repeats[position], _ends(layout, position))
        if fixed and pooled and (is_total or spec.strata):
            member = replace(member, sizes=arm.sample.numbers("_size"), surplus=arm.sample.numbers("_size") * evened)
        members += [member, *(replace(member, statistic=each) for each in arm.covariates)]
    scale = spec.future / layout.copies.sum() if spec.future and is_total else 1
    design = Design(tuple(members), layout.copies, strata, in_order[0].seed, spec.exact, scale=scale)
    if spec.time:
        return replace(design, series=series_of(design, arms, spec.block_length)), layout
    if not spec.strata or arms[0].statistic.evaluated:
        return design, layout
    # A method that is named keeps the textbook's draws, unless the strata are so small that those would mislead.
    auto, small = spec.method == "auto", design.units < FEW_TO_STUDENTIZE * len(strata)
    damped = auto and small and scheme == "multinomial" and arms[0].metric.family == "mean"
    return replace(design, rescaled=auto or small, damped=damped), layout


def _ends(layout: Layout, position: int) -> tuple[int, int] | None:
    if layout.owners is None:
        return None
    rows = np.flatnonzero(layout.owners == position)
    return int(rows[0]), int(rows[-1]) + 1
