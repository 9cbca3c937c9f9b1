"""Flags: a code for programs and a note for people. A new one is an entry in `FLAGS`.

An entry with a `rule` is tried on every arm that gets an interval. The others are raised where their cause comes up.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from duckboot.inference import diagnostics
from duckboot.inference.distribution import Distribution
from duckboot.inference.summary import MetricSummary
from duckboot.request.errors import counted

_BIASED = 0.5  # standard errors of bias, which would take a 95% interval down to 92%


@dataclass
class Evidence:
    distribution: Distribution
    summary: MetricSummary
    units: int  # as counted, where the summary has the effective number
    tail: float
    compared: bool = False


Details = dict[str, Any] | None
Note = tuple[str | None, str]  # a flag's code and its sentence; a mere remark has no code


@dataclass(frozen=True)
class Flag:
    meaning: str
    note: str
    rule: Callable[[Evidence], Details] | None = None


def _few_units(e: Evidence) -> Details:
    for design in (part.design for part in e.distribution.parts):
        if design.block_length > 1 and design.units < 10 * design.block_length:
            return {"count": counted(int(design.units / design.block_length), "block")}
        # The estimate is too high just when the interval is too narrow, hence the margin over 20.
        if design.series and design.series.periods < min(40, 0.45 * design.units):
            return {"count": f"the worth of {counted(max(round(design.series.periods), 1), 'independent period')}"}
    if e.units < 20:
        return {"count": counted(e.units, "unit")}
    worth = round(e.summary.units)
    return {"count": f"the worth of {counted(worth, 'equal unit')}"} if worth < 20 else None


def _few_events(e: Evidence) -> Details:
    """In a series it takes more, since the events must also show how they cluster in time."""
    count, least = e.summary.nonzero, 40 if e.distribution.parts[0].design.series else 10
    if not count < min(least - 0.5, e.units / 2):
        return None
    worth = "" if math.isclose(count, round(count)) else "the worth of "
    return {"count": f"Only {worth}{counted(max(round(count), 1), 'unit')}" if count else "No unit"}


def _no_variation(e: Evidence) -> Details:
    return {} if e.distribution.constant and not e.summary.events else None


def _heavy_tails(e: Evidence) -> Details:
    """One unit holds much of the variance, and the variance is far more than the bulk of the units would give."""
    if e.summary.family != "mean" or e.summary.events or e.distribution.constant or e.units < 10:
        return None
    values, counts = (np.concatenate(each) for each in zip(*e.distribution.influence, strict=True))
    variance = values**2 @ counts
    largest = np.argmax(abs(values))
    share = values[largest] ** 2 / variance
    if not share > 0.2:
        return None
    # The usual value of mostly-zero data is left out, or any purchase at all would count as a tail.
    order = np.argsort(values)
    middle = _quantiles(values[order], counts[order], 0.5)
    usual = abs(values - middle) <= 1e-9 * abs(values[largest])
    if counts[usual].sum() > counts.sum() / 4:
        order = order[~usual[order]]
    values, counts = values[order], counts[order]
    if counts.sum() < 10:
        return None
    low, high = _quantiles(values, counts, np.array([0.25, 0.75]))
    spread = math.sqrt(np.average((values - np.average(values, weights=counts)) ** 2, weights=counts))
    # Small counts may have equal quartiles, and then the step from the usual value is their scale.
    bulk = (max(high, middle) - min(low, middle) if high - low <= 1e-9 * spread else high - low) / 1.349
    return {"share": share} if spread > (1.5 + 4 / math.sqrt(counts.sum())) * bulk else None


def _quantiles(values: np.ndarray, counts: np.ndarray, shares: Any) -> Any:
    return values[np.searchsorted(np.cumsum(counts), shares * counts.sum())]


def _thin_tail(e: Evidence) -> Details:
    """The chance that the whole sample lies on one side of the quantile is more than a bound may miss by."""
    # Resamples never pass the sample's largest value, so a difference, which rests on them, needs more in the tail.
    chance = e.tail**1.5 if e.compared else e.tail
    for each in e.summary.quantiles:
        longer = max(each.share, 1 - each.share)
        if longer**each.support > chance:
            kind = "values" if each.support == each.ecdf.total else "independent values, or units of equal weight,"
            return {"share": each.share, "needed": math.ceil(math.log(chance) / math.log(longer)), "kind": kind}
    return None


def _biased(e: Evidence) -> Details:
    """The replicates of a quantile, or of a mean that one cuts, are lumpy and so off centre by nature."""
    d = e.distribution
    if e.summary.quantiles or e.summary.family == "trimmed" or e.summary.events or d.constant:
        return None
    ratio = diagnostics.bias_ratio(d.estimate, d.spread, d.replicates)
    return {"ratio": abs(ratio)} if abs(ratio) > _BIASED + 3 / math.sqrt(len(d.replicates)) else None


FLAGS = {
    "few_units": Flag(
        "Under 20 effective units; in a dependent series, under 40 effective periods or 10 blocks.",
        "Only {count}{arm}, so the interval is rough; collect more before relying on it.",
        _few_units,
    ),
    "few_events": Flag(
        "Under 10 effective units, or 40 periods, have an event or a value other than zero.",
        "{count}{arm} had the rarer outcome, so the interval is rough; collect more data.",
        _few_events,
    ),
    "no_variation": Flag(
        "Every resample gives the same value.",
        "The metric{arm} is the same in every resample, so the data cannot show how far off it may be. "
        "Check the column and the filter.",
        _no_variation,
    ),
    "heavy_tails": Flag(
        "A few extreme units drive a mean, a ratio or a total.",
        "One unit{arm} makes up {share:.0%} of the variance, so the interval may be too narrow; "
        "check it for errors, or use winsorized_mean or a median.",
        _heavy_tails,
    ),
    "thin_tail": Flag(
        "Too few values lie beyond a quantile to bound it.",
        "The {share:g} quantile needs at least {needed:,} {kind}{arm} to be bounded on both sides. "
        "Collect more, or ask for a less extreme one.",
        _thin_tail,
    ),
    "biased": Flag(
        "The metric is biased at this sample size.",
        "Noise alone shifts this metric{arm} by {ratio:.1f} standard errors, as with a sum of absolute or squared "
        "gaps, so the truth may lie outside the interval. Use coarser bins, more data, or gaps that keep their signs.",
        _biased,
    ),
    "erased_by_cap": Flag(
        "A cap leaves nothing of the values.",
        "So few values differ from the usual one that the cap of winsorized_mean erases them all. Raise the cap, or "
        "cap among the values other than zero with nonzero := true.",
    ),
    "undefined_resamples": Flag(
        "The metric has no value in some resamples.",
        "The metric is undefined in {share:.2%} of resamples, as when a denominator is zero, and the interval "
        "describes the rest. Collect more data or use larger groups.",
    ),
    "seed_sensitive": Flag(
        "Another seed could change the verdict.",
        "The result is so near its threshold that another seed could change the verdict. "
        "About {needed:,} resamples would settle it.",
    ),
    "too_few_resamples": Flag(
        "With this many rows to correct for, no p-value could be small enough.",
        "After correcting for {rows:,} rows, {resamples:,} resamples can never show a difference. "
        "Use {needed:,} or more, or name the primary metrics.",
    ),
    "sample_ratio": Flag(
        "The arms' sizes do not match the planned split, or are unequal with none given.",
        "The arms' sizes{scope} ({sizes}) do not match {plan} (p = {p:.1g}). {reason}",
    ),
    "covariate_imbalance": Flag(
        "A covariate differs between the arms.",
        "The covariate {name} differs between the arms (p = {p:.1g}), so adjusting for it may remove part of the "
        "effect. Use only values from before the test, or leave it out.",
    ),
    "unequal_spreads": Flag(
        "A permutation test is used on arms that differ in both size and spread.",
        "The arms differ in both size and spread, so the permutation test's p-value is no test of the difference. "
        "Leave test out.",
    ),
    "repeated_id": Flag("An id repeats, and no `unit` is given.", "{reason}"),
    "shared_units": Flag(
        "Some units are in both arms.",
        "{count} appeared in more than one arm, so the arms were resampled in pairs.",
    ),
    "date_variant": Flag(
        "Periods are compared as if their rows were independent.",
        "The arms look like dates, and periods differ by more than row-to-row noise. "
        "Give a day column as unit or time.",
    ),
    "uneven_nulls": Flag(
        "The arms differ in their share of NULLs.",
        "{variant:.1%} of the variant's {noun} are NULL against {control:.1%} of the control's, so unlike {noun} may "
        "be compared. If NULL means zero, use coalesce.",
    ),
    "unequal_totals": Flag(
        "A total is compared across arms of different sizes.",
        "This metric is a total, and the arms have {variant:,} and {control:,} {noun}, so it may differ just because "
        "their sizes do. Compare an average, and give assignments if units without events are missing.",
    ),
    "mixed_rows": Flag(
        "The metric's aggregates skip different NULLs.",
        "The parts of this metric use different rows, because some values are NULL. "
        "Use coalesce, or filter them all alike.",
    ),
    "null_unit": Flag(
        "Some rows have no unit.",
        "The unit is NULL in {count}. Each such row counts as a unit of its own. Fill them in or leave them out.",
    ),
    "dropped_strata": Flag(
        "Some strata hold only one of the two arms.",
        "Left out: {count} in strata that hold only one of the arms. Use coarser strata.",
    ),
    "merged_strata": Flag(
        "A stratum has only one unit.",
        "{names} only one unit, which alone could not vary, so {they} resampled together with {others}. "
        "The interval may be wider than it need be.",
    ),
    "calendar_gap": Flag(
        "A total's periods have a gap too long to be chance.",
        "No row{arm} falls in a run of {count} periods, which is too long to be chance. {reason}",
    ),
    "zero_control": Flag(
        "The control is zero, or may be, so the lift is missing or unbounded.",
        "The control {state} zero, so the lift has no {missing}. Read the difference.",
    ),
    "unbounded": Flag(
        "A bootstrap-t bound is infinite.",
        "Many resamples have no spread, so a studentized bound is infinite. Leave method out.",
    ),
    "method_changed": Flag(
        "The method asked for does not apply to this metric.",
        "This metric has no standard error within a resample, so it cannot be studentized; bca was used.",
    ),
    "overall": Flag("The row covers all segments.", ""),
    "no_data": Flag("No row has a value.", "No row{arm} has a value for this metric. Check the column and the filter."),
    "single_unit": Flag(
        "One unit cannot be resampled.", "{subject} only one unit{arm}; an interval needs at least two."
    ),
    "undefined": Flag("The metric has no value on the data.", "The metric has no value{arm}: {reason}"),
    "not_finite": Flag("A value is NaN or infinite.", "Some values{arm} cannot be used: {reason}"),
    "invalid_bootstrap": Flag("Resampling cannot bound this metric.", "{reason}"),
    "invalid_design": Flag("The rows do not fit the design that was given.", "{reason}"),
}
CODES = {code: flag.meaning for code, flag in FLAGS.items()}


def noted(code: str, arm: str | None = None, **details: Any) -> tuple[str, str]:
    """A flag's code and its note."""
    return code, FLAGS[code].note.format(arm="" if arm is None else f" in arm {arm!r}", **details)


def raised(evidence: Evidence, arm: str | None) -> list[tuple[str, str]]:
    found = ((code, flag.rule(evidence)) for code, flag in FLAGS.items() if flag.rule)
    return [noted(code, arm, **details) for code, details in found if details is not None]
