"""The rules that raise flags from a distribution. Each yields the groups that it flags, with their notes.

The flags' words are in `notes/flags.py`. A new rule is a function here, and its name in `RULES`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from duckboot.inference import diagnostics
from duckboot.inference.distribution import Distribution, MetricSummary
from duckboot.notes import Note
from duckboot.request.errors import count_noun
from duckboot.support.arrays import Floats

_ENOUGH_UNITS = 20  # with fewer, the default intervals of skewed data miss noticeably more often than they should
_ENOUGH_FOR_SPREAD = 50  # with fewer, a sample that lacks its tail looks normal, and its variance misses unflagged
_ENOUGH_BLOCKS = 10
_ENOUGH_EVENTS = 10
# A series' effective length is overestimated just when its interval is too narrow, so it is held to twice the units.
_ENOUGH_PERIODS = 40
_DEPENDENT_SHARE = 0.45  # a series whose effective length is under this share of its periods counts as dependent
_DOMINANT_SHARE = 0.2  # of the variance, from which one unit is suspected of driving it
_UNITS_TO_SEE_A_TAIL = 10  # among fewer, some unit holds such a share by chance
_MOST_SKEWNESS = 0.2  # of an estimate of spread: with less, its interval misses under 7% of the time
_BIASED = 0.5  # standard errors of bias, which would take a 95% interval down to 92%
_BIAS_NOISE = 3  # Monte Carlo standard errors of the measured bias, which are allowed for besides

# Why every resample may give the same value.
CONSTANT = "So the data cannot show how far off it may be; check the column and the filter."
TIED = "When so many values are tied, a small change cannot show; use an average, or a share above a threshold."

GroupNote = tuple[int, Note]  # the position of a group in its batch, and a note for it


@dataclass
class Evidence:
    """Evidence is what the rules see of one arm, in each group of a batch."""

    distribution: Distribution
    summary: MetricSummary
    units: Floats  # as counted; the summary has the effective number
    tail: float
    compared: bool = False  # whether the row's interval is for a difference between arms
    long_tailed: np.ndarray | bool = False  # whether the metric has a variance of values that are far from normal


def few_units(evidence: Evidence) -> Iterator[GroupNote]:
    """Flag the groups with too few independent units, blocks or periods for their interval to be reliable.

    Units of unequal weight are worth fewer than their count. A series is always the only group of its batch.
    """
    for design in (part.design for part in evidence.distribution.parts):
        if design.block_length > 1 and design.rows < _ENOUGH_BLOCKS * design.block_length:
            blocks = count_noun(int(design.rows / design.block_length), "block")
            yield 0, Note("few_units", count=blocks, needed=_ENOUGH_BLOCKS)
            return
        if design.series and design.series.periods < min(_ENOUGH_PERIODS, _DEPENDENT_SHARE * design.rows):
            periods = count_noun(max(round(design.series.periods), 1), "independent period")
            yield 0, Note("few_units", count=f"the worth of {periods}", needed=_ENOUGH_PERIODS)
            yield 0, Note("short_for_series")
            return
    counted, effective = evidence.units, evidence.summary.units.round()
    needed = _ENOUGH_FOR_SPREAD if evidence.summary.family == "spread" else _ENOUGH_UNITS
    for group in np.flatnonzero(np.minimum(counted, effective) < needed).tolist():
        if counted[group] < needed:
            count = count_noun(int(counted[group]), "unit")
        else:
            count = f"the worth of {count_noun(int(effective[group]), 'equal unit')}"
        yield group, Note("few_units", count=count, needed=needed)


def few_events(evidence: Evidence) -> Iterator[GroupNote]:
    """Flag the groups in which only a handful of units have the rarer outcome, or a value other than zero.

    The interval then rests on that handful. A series needs more, since its events must also show how they cluster.
    """
    needed = _ENOUGH_PERIODS if evidence.distribution.parts[0].design.series else _ENOUGH_EVENTS
    events = evidence.summary.nonzero  # an effective number, so it may be a fraction, and is rounded in the note
    for group in np.flatnonzero(events < np.minimum(needed - 0.5, evidence.units / 2)).tolist():
        count = float(events[group])
        worth = "" if math.isclose(count, round(count)) else "the worth of "
        who = f"Only {worth}{count_noun(max(round(count), 1), 'unit')}" if count else "No unit"
        yield group, Note("few_events", count=who, needed=f"{needed} such units")


def no_variation(evidence: Evidence) -> Iterator[GroupNote]:
    """Flag the groups whose replicates are all equal, saying whether the data is constant or merely tied.

    A rate with no events is left alone, since it gets an interval from its counts.

    Such an interval has no width, which would otherwise pass for certainty. Data is tied if its values differ, but so
    many are equal that a quantile never moves.
    """
    summary, groups = evidence.summary, len(evidence.units)
    if not evidence.distribution.constant or summary.events:
        return
    is_tied = np.full(groups, summary.family == "steps")
    for quantile in summary.quantiles:
        first_and_last_ranks = np.outer(quantile.ecdfs.totals, [0, 1 - 1e-12])
        is_tied |= np.ptp(quantile.ecdfs.at(first_and_last_ranks), axis=-1) > 0
    for group in range(groups):
        yield group, Note("no_variation", subject="metric", reason=TIED if is_tied[group] else CONSTANT)


def heavy_tails(evidence: Evidence) -> Iterator[GroupNote]:
    """Flag the groups whose mean, ratio or total is driven by a few extreme units.

    One unit must hold much of the variance, and the variance must be far more than the bulk of the units would give.
    """
    if evidence.summary.family != "mean" or evidence.summary.events or evidence.distribution.constant:
        return
    influence, counts = (np.hstack(parts) for parts in zip(*evidence.distribution.influence, strict=True))
    largest_share = (influence**2).max(axis=-1) / np.vecdot(influence**2, counts)
    suspects = np.flatnonzero((largest_share > _DOMINANT_SHARE) & (evidence.units >= _UNITS_TO_SEE_A_TAIL))
    if len(suspects):
        for group in suspects[diagnostics.spreads_beyond_bulk(influence[suspects], counts[suspects])].tolist():
            yield group, Note("heavy_tails", share=largest_share[group])


def skewed(evidence: Evidence) -> Iterator[GroupNote]:
    """Flag the groups whose variance or standard deviation rests on a long tail, of which the sample shows too little.

    The samples that miss are those without the largest values, so no single unit stands out in them. They still show
    that the values are far from normal, and that the estimate is skewed. A ratio to the mean can hide that skewness, so
    it is taken to be at least that of a variance of n normal values, √(8 / n).
    """
    if evidence.summary.family != "spread" or not np.any(evidence.long_tailed) or evidence.distribution.constant:
        return
    is_skewed = np.maximum(abs(evidence.distribution.skewness), np.sqrt(8 / evidence.units)) > _MOST_SKEWNESS
    for group in np.flatnonzero(evidence.long_tailed & is_skewed).tolist():
        yield group, Note("skewed", purpose="a measure of spread", reason="Use more data, or a range of quantiles.")


def thin_tail(evidence: Evidence) -> Iterator[GroupNote]:
    """Flag the groups with too few values to bound a quantile on its outer side.

    All of n values lie below the true q quantile with a chance of q^n. If that is more than a bound may miss by, no
    value of the sample can serve as the bound.
    """
    # Resamples never pass the sample's largest value, so a difference, which rests on them, needs more in the tail.
    allowed_chance = evidence.tail**1.5 if evidence.compared else evidence.tail
    flagged = np.zeros(len(evidence.units), bool)
    for quantile in evidence.summary.quantiles:
        longer_side = max(quantile.share, 1 - quantile.share)
        is_thin = (longer_side**quantile.support > allowed_chance) & ~flagged
        flagged |= is_thin
        for group in np.flatnonzero(is_thin).tolist():
            are_independent = quantile.support[group] == quantile.ecdfs.totals[group]
            kind = "values" if are_independent else "independent values, or units of equal weight,"
            needed = math.ceil(math.log(allowed_chance) / math.log(longer_side))
            yield group, Note("thin_tail", share=quantile.share, needed=needed, kind=kind)


def biased(evidence: Evidence) -> Iterator[GroupNote]:
    """Flag the groups whose metric is biased at this sample size, unless its replicates are off centre by nature.

    Quantiles, trimmed means and other metrics that move in steps have lumpy replicates, which show no real bias. A
    metric that is known to be biased has an interval that allows for it.
    """
    summary = evidence.summary
    is_exempt = summary.quantiles or summary.family in ("trimmed", "steps", "biased") or summary.events
    if not (is_exempt or evidence.distribution.constant):
        yield from bias_notes(evidence.distribution)


def bias_notes(distribution: Distribution) -> Iterator[GroupNote]:
    """Flag the groups whose replicates' mean lies so far from the estimate that the interval may miss the truth."""
    ratios = abs(distribution.bias / distribution.spread)
    for group in np.flatnonzero(ratios > _BIASED + _BIAS_NOISE / np.sqrt(distribution.defined)).tolist():
        yield group, Note("biased", ratio=ratios[group])


RULES = (few_units, few_events, no_variation, heavy_tails, skewed, thin_tail, biased)


def flag_notes(evidence: Evidence, arm: str | None) -> Iterator[GroupNote]:
    """Yield the notes that all the rules raise for one arm, each naming that arm."""
    for rule in RULES:
        for group, note in rule(evidence):
            yield group, Note(note.code, **note.values, arm=arm)
