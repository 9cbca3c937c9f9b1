"""The rules that raise flags from a distribution. Each yields the groups that it flags, with their notes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from duckboot.inference import diagnostics
from duckboot.inference.distribution import Distribution, MetricSummary
from duckboot.notes import Note
from duckboot.request.errors import count_noun
from duckboot.support.arrays import Floats

_BIASED = 0.5  # standard errors of bias, which would take a 95% interval down to 92%

# Why every resample may give the same value.
CONSTANT = "so the data cannot show how far off it may be; check the column and the filter."
TIED = "since so many values are tied, so it cannot show a small change; an average or a share above a threshold can."

GroupNote = tuple[int, Note]  # the position of a group in its batch, and a note for it
Found = Iterator[GroupNote]


@dataclass
class Evidence:
    distribution: Distribution
    summary: MetricSummary
    units: Floats  # as counted, where the summary has the effective number
    tail: float
    compared: bool = False


def few_units(e: Evidence) -> Found:
    for design in (part.design for part in e.distribution.parts):
        if design.block_length > 1 and design.rows < 10 * design.block_length:
            yield 0, Note("few_units", count=count_noun(int(design.rows / design.block_length), "block"), needed=10)
            return
        # The estimate is too high just when the interval is too narrow, hence the margin over 20.
        if design.series and design.series.periods < min(40, 0.45 * design.rows):
            periods = count_noun(max(round(design.series.periods), 1), "independent period")
            yield 0, Note("few_units", count=f"the worth of {periods}", needed=40)
            return
    worth = e.summary.units.round()
    for group in np.flatnonzero(np.minimum(e.units, worth) < 20).tolist():
        if e.units[group] < 20:
            yield group, Note("few_units", count=count_noun(int(e.units[group]), "unit"), needed=20)
        else:
            yield (
                group,
                Note("few_units", count=f"the worth of {count_noun(int(worth[group]), 'equal unit')}", needed=20),
            )


def few_events(e: Evidence) -> Found:
    """In a series it takes more, since the events must also show how they cluster in time."""
    least = 40 if e.distribution.parts[0].design.series else 10
    for group in np.flatnonzero(e.summary.nonzero < np.minimum(least - 0.5, e.units / 2)).tolist():
        count = float(e.summary.nonzero[group])
        worth = "" if math.isclose(count, round(count)) else "the worth of "
        had = f"Only {worth}{count_noun(max(round(count), 1), 'unit')}" if count else "No unit"
        yield group, Note("few_events", count=had, needed=f"{least} such units")


def no_variation(e: Evidence) -> Found:
    if e.distribution.constant and not e.summary.events:
        tied = np.full(len(e.units), e.summary.family == "steps")
        for ecdfs in (each.ecdfs for each in e.summary.quantiles):
            tied = np.ptp(ecdfs.at(np.outer(ecdfs.totals, [0, 1 - 1e-12])), axis=-1) > 0
        for group in range(len(e.units)):
            yield group, Note("no_variation", subject="metric", reason=TIED if tied[group] else CONSTANT)


def heavy_tails(e: Evidence) -> Found:
    """One unit holds much of the variance, and the variance is far more than the bulk of the units would give."""
    if e.summary.family != "mean" or e.summary.events or e.distribution.constant:
        return
    values, counts = (np.hstack(each) for each in zip(*e.distribution.influence, strict=True))
    shares = (values**2).max(axis=-1) / np.vecdot(values**2, counts)
    suspects = np.flatnonzero((shares > 0.2) & (e.units >= 10))
    if len(suspects):
        for group in suspects[diagnostics.spreads_beyond_bulk(values[suspects], counts[suspects])].tolist():
            yield group, Note("heavy_tails", share=shares[group])


def thin_tail(e: Evidence) -> Found:
    """The chance that the whole sample lies on one side of the quantile is more than a bound may miss by."""
    # Resamples never pass the sample's largest value, so a difference, which rests on them, needs more in the tail.
    chance, flagged = e.tail**1.5 if e.compared else e.tail, np.zeros(len(e.units), bool)
    for each in e.summary.quantiles:
        longer = max(each.share, 1 - each.share)
        thin = (longer**each.support > chance) & ~flagged
        flagged |= thin
        for group in np.flatnonzero(thin).tolist():
            plain = each.support[group] == each.ecdfs.totals[group]
            kind = "values" if plain else "independent values, or units of equal weight,"
            needed = math.ceil(math.log(chance) / math.log(longer))
            yield group, Note("thin_tail", share=each.share, needed=needed, kind=kind)


def biased(e: Evidence) -> Found:
    """The replicates of a quantile, or of a mean that one cuts, are lumpy and so off centre by nature.

    A metric that is known to be biased has an interval that allows for it.
    """
    d = e.distribution
    if e.summary.quantiles or e.summary.family in ("trimmed", "steps", "biased") or e.summary.events or d.constant:
        return
    yield from biases(d)


def biases(d: Distribution) -> Found:
    ratios = abs(d.bias / d.spread)
    for group in np.flatnonzero(ratios > _BIASED + 3 / np.sqrt(d.defined)).tolist():
        yield group, Note("biased", ratio=ratios[group])


RULES = (few_units, few_events, no_variation, heavy_tails, thin_tail, biased)


def raised(evidence: Evidence, arm: str | None) -> Found:
    """Yield the notes that all the rules raise for one arm, each naming that arm."""
    for rule in RULES:
        for group, note in rule(evidence):
            yield group, Note(note.code, **note.values, arm=arm)
