"""The rows that a resample of one group draws, and where each arm's cells lie among them."""

from dataclasses import dataclass, field, replace

import numpy as np

from duckboot.notes import Note
from duckboot.request.errors import listing
from duckboot.resampling.batch import only_group
from duckboot.resampling.design import Stratum
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers, spans, sums_by


@dataclass(frozen=True)
class RowLayout:
    """Arrays have a value for each row, and lists an entry for each arm."""

    frequencies: Floats
    strata: Integers
    buckets: Integers  # the number that the row's arm is hashed into; 0 unless it is a bucket
    places: list[Integers | None]
    repeats: list[Floats | None]
    owners: Integers | None = None  # the arm, where each row belongs to one
    poisson: Integers | None = None  # a stratum whose size is left random, whatever the scheme
    empty: float = 0  # units or periods in which no arm has a cell
    size_noise_removed: Floats | float = 1  # for each bucket, the share of the noise in its size that must be taken out
    notes: list[Note] = field(default_factory=list)

    def with_empty(self, frequencies: Floats, strata: Integers) -> "RowLayout":
        kept = frequencies > 0
        if not kept.any():
            return self
        return replace(
            self,
            frequencies=np.concatenate([self.frequencies, frequencies[kept]]),
            strata=np.concatenate([self.strata, strata[kept]]),
            buckets=np.pad(self.buckets, (0, kept.sum())),
            places=[np.arange(len(self.frequencies)) if each is None else each for each in self.places],
            empty=self.empty + float(frequencies[kept].sum()),
        )


def identities(sample: Sample, position: int) -> Integers:
    """Keys that are equal where cells of different arms hold the same unit, period or bucket."""
    unnamed = np.arange(sample.length, dtype=np.uint64) + np.uint64((position + 1) << 40)
    named = np.where((sample.keys > 0) & (sample.frequencies > 0), sample.keys, unnamed)
    return np.where(sample.buckets > 0, sample.keys ^ sample.strata, named)


def thin_strata(samples: list[Sample]) -> Integers:
    """The strata in which some arm has a single unit."""
    thin = []
    for sample in samples:
        strata, places = np.unique(_strata(sample), return_inverse=True)
        thin.append(strata[np.bincount(places, only_group(sample.frequencies)) == 1])
    return np.unique(np.concatenate(thin))


def alone(sample: Sample) -> RowLayout:
    return RowLayout(only_group(sample.frequencies), _strata(sample), only_group(sample.buckets), [None], [None])


def paired(samples: list[Sample]) -> RowLayout:
    """A row for each unit, period or bucket, whichever arms have it."""
    keys = [only_group(identities(each, position)) for position, each in enumerate(samples)]
    _, firsts, rows = np.unique(np.concatenate(keys), return_index=True, return_inverse=True)
    places = [rows[span] for span in spans(map(len, keys))]
    strata = np.concatenate([_strata(each) for each in samples])[firsts]
    buckets = np.concatenate([only_group(each.buckets) for each in samples])[firsts]
    repeats: list[Floats | None] = [None if np.bincount(each).max() == 1 else np.ones(len(each)) for each in places]
    return RowLayout(np.ones(len(firsts)), strata, buckets, list(places), repeats)


def side_by_side(samples: list[Sample], thin: Integers) -> RowLayout:
    """A row for each cell of each arm. The `thin` strata are drawn whole, with all their arms, as matched pairs are."""
    owners = np.repeat(np.arange(len(samples)), [each.length for each in samples])
    frequencies = np.concatenate([only_group(each.frequencies) for each in samples])
    strata = np.concatenate([_strata(each) for each in samples])
    buckets = np.concatenate([only_group(each.buckets) for each in samples])
    cells = spans(each.length for each in samples)
    own = ~np.isin(strata, thin)
    found, numbers = np.unique(strata, return_inverse=True)
    labels = numbers + owners * len(found)
    rows = np.where(own, np.cumsum(own) - 1, own.sum() + np.searchsorted(thin, strata))
    if own.all():
        return RowLayout(frequencies, labels, buckets, [rows[span] for span in cells], [None] * len(samples), owners)
    whole, repeats = np.full(len(thin), len(samples) * len(found)), np.where(own, 1, frequencies)
    return RowLayout(
        np.concatenate([frequencies[own], np.ones(len(thin))]),
        np.concatenate([labels[own], whole]),
        np.pad(buckets[own], (0, len(thin))),
        [rows[span] for span in cells],
        [repeats[span] for span in cells],
        # One such stratum has no other to trade places with.
        poisson=whole if len(thin) == 1 else None,
    )


def sizes_of(sample: Sample) -> tuple[Floats, Floats]:
    """Each cell's units, and those of its stratum in the whole source."""
    return only_group(sample.sizes), only_group(sample.column_or_default(sample.cells.stratum_units, 0))


def evened_share(inside: Floats, whole: Floats) -> Floats:
    """What to take out of the noise in a Poisson count of units, to leave that of a draw from the `whole` stratum."""
    return 1 - np.sqrt(np.fmax(1 - inside / whole, 0))


def as_domain(layout: RowLayout, sizes: Floats, stratum_units: Floats) -> RowLayout:
    """Adds each stratum's units that lie outside the group, so that the group's size is random.

    The arrays give each row's units, and those of its stratum in the whole source.
    Buckets of several units cannot be drawn beside single ones, so they keep part of the noise in their sizes instead.
    """
    strata, firsts, places = np.unique(layout.strata, return_index=True, return_inverse=True)
    inside = sums_by(places, sizes * layout.frequencies, len(strata))
    outside = np.fmax(stratum_units[firsts] - inside, 0)
    single = (inside < 1.1 * np.bincount(places, layout.frequencies)) & (outside > 0)
    size_noise_removed = np.where(single, 0, evened_share(inside, inside + outside))
    return replace(layout.with_empty(outside * single, strata), size_noise_removed=size_noise_removed[places])


def without_lone_units(layout: RowLayout, samples: list[Sample]) -> RowLayout:
    """Merges the strata of one unit, since alone they would never vary. One such joins the smallest other."""
    strata, places = np.unique(layout.strata, return_inverse=True)
    sizes = np.bincount(places, layout.frequencies)
    lone = sizes == 1
    if not lone.any() or len(strata) == 1:
        return layout
    merged = lone if lone.sum() > 1 else lone | (np.arange(len(strata)) == np.argmin(np.where(lone, np.inf, sizes)))
    names = _names(samples, strata[lone])
    if len(names) == 1:
        others = f"stratum {listing(_names(samples, strata[merged & ~lone]))}"
        note = Note("merged_strata", names=f"Stratum {listing(names)} has", they="it was", others=others)
    else:
        note = Note("merged_strata", names=f"Strata {listing(names, 6)} each have", they="each was", others="the rest")
    return replace(layout, strata=np.where(merged, strata[merged][0], strata)[places], notes=[*layout.notes, note])


def stratified(layout: RowLayout, scheme: str) -> tuple[RowLayout, tuple[Stratum, ...]]:
    """Puts each stratum's rows together.

    Buckets are already of Poisson size, so drawing a fixed number of them, the empty ones too, gives Poisson totals.
    """
    pooled, frequencies, owners = layout.buckets > 0, layout.frequencies, layout.owners
    strata, numbers = np.unique(layout.strata, return_inverse=True)
    if scheme != "poisson":
        # A bucket with no other in its stratum, or a lone unit among buckets, would never vary.
        labels = numbers * 2 + pooled
        labels = np.where(np.bincount(labels, frequencies)[labels] == 1, labels | 1, labels) if pooled.any() else labels
    else:
        labels = numbers * 2 + pooled
        found, firsts, filled = np.unique(labels[pooled], return_index=True, return_counts=True)
        empty = layout.buckets[pooled][firsts].astype(float) - filled
        owners = owners if owners is None else np.concatenate([owners, owners[pooled][firsts][empty > 0]])
        labels, frequencies = (
            np.concatenate([labels, found[empty > 0]]),
            np.concatenate([frequencies, empty[empty > 0]]),
        )
    order = np.argsort(labels, kind="stable")
    found, sizes = np.unique(labels, return_counts=True)
    schemes = np.where((scheme == "poisson") & (found % 2 == 1), "multinomial", scheme).astype(object)
    if layout.poisson is not None:
        schemes[strata[found // 2] == layout.poisson] = "poisson"
    parts = tuple(map(Stratum, spans(sizes.tolist()), map(str, schemes), range(len(sizes))))
    if len(labels) == len(numbers) and (order == np.arange(len(order))).all():
        return layout, parts
    rows = np.argsort(order)
    places: list[Integers | None] = [rows[: len(numbers)] if each is None else rows[each] for each in layout.places]
    return replace(
        layout, frequencies=frequencies[order], places=places, owners=owners if owners is None else owners[order]
    ), parts


def _strata(sample: Sample) -> Integers:
    return only_group(sample.strata)


def _names(samples: list[Sample], strata: Integers) -> list[str]:
    names = set()
    for sample in samples:
        found, firsts = np.unique(_strata(sample), return_index=True)
        assert sample.cells.stratum_names is not None
        names |= set(sample.cells.stratum_names.take(sample.index[0, firsts[np.isin(found, strata)]]).to_pylist())
    return sorted("NULL" if each is None else each for each in names)
