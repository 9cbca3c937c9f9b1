"""The periods in which a total has no rows. They count as zeros, unless there is reason to think that they are none."""

from dataclasses import replace

import numpy as np

from duckboot.analysis.design.layouts import RowLayout
from duckboot.notes import Note
from duckboot.request.spec import Spec
from duckboot.resampling.batch import only_group
from duckboot.resampling.calendars import infer_calendar, unlikely_gaps
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats

LEFT_OUT = "They were left out; if they really had nothing, add a row of zeros for each."
_COUNTED = "They were counted as empty; if the group did not exist then, leave them out with [[where]]."


def on_calendar(spec: Spec, layout: RowLayout, samples: list[Sample], other_arms: Floats) -> RowLayout:
    """Adds the empty periods to the layout, and a series keeps each in its place.

    The moments of `other_arms` help to show the calendar, but are no part of this one's.
    """
    own = [only_group(each.moments) for each in samples]
    of_groups = np.concatenate([each.calendar for each in samples])
    ours = np.concatenate([*own, of_groups])
    if not np.isfinite(ours).all() or any(each.pooled for each in samples):
        return layout
    moments = np.unique(np.concatenate([ours, other_arms[np.isfinite(other_arms)]]))
    found, is_ours = infer_calendar(moments), np.zeros(len(moments), bool)
    is_ours[np.searchsorted(moments, ours)] = True
    first, last = np.flatnonzero(is_ours)[[0, -1]]
    # A missing period between two arms may belong to either, so both count it.
    start = found.places[first - 1] + 1 if first else 0
    stop = found.places[last + 1] if last + 1 < len(moments) else found.places[-1] + 1
    kept = np.zeros(found.places[-1] + 1, bool)
    kept[start:stop] = True
    kept[found.places[~is_ours]] = False

    arm = samples[0].label if len(samples) == 1 else None
    places, notes = [found.places[np.searchsorted(moments, each)] for each in own], list[Note]()
    if outage := int(found.left_out[first:last].max(initial=0)):
        notes.append(Note("calendar_gap", arm=arm, count=outage, reason=LEFT_OUT))
    if len(of_groups):
        # A group that began late, or ended early, is no guide to a series or to the future for those periods.
        drops, slots = bool(spec.sampling.time or spec.inference.future), np.flatnonzero(kept)
        edges = np.concatenate([[-1], np.searchsorted(slots, np.unique(np.concatenate(places))), [len(slots)]])
        for run in np.flatnonzero(unlikely_gaps(np.diff(edges) - 1)):
            absent = slots[edges[run] + 1 : edges[run + 1]]
            kept[absent] = not drops
            notes.append(Note("calendar_gap", arm=arm, count=len(absent), reason=LEFT_OUT if drops else _COUNTED))

    missing = int(kept.sum()) - len(layout.frequencies)
    if missing > 0:
        notes.append(counted_as_empty(arm, missing))
    layout = replace(layout, notes=[*layout.notes, *notes])
    if missing <= 0 or not spec.sampling.time:
        return layout.with_empty(np.array([missing], float), layout.strata[:1])
    rows, zeros = np.cumsum(kept) - 1, np.zeros(kept.sum(), int)
    layout = replace(layout, frequencies=zeros + 1.0, strata=zeros, buckets=zeros, empty=missing)
    return replace(layout, places=[rows[each] for each in places])


def counted_as_empty(arm: str | None, periods: int) -> Note:
    whose = "The total" if arm is None else f"The total of arm {arm!r}"
    return Note("empty_periods", whose=whose, periods=periods)
