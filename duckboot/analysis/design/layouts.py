"""The layout of a resample: which rows it draws, in which strata, and where each sample's cells lie among them.

A row is what a resample picks: a unit, a period, a bucket of units or a whole stratum. `lay_out_arms` serves one result
row's own resamples, and `lay_out_jointly` serves joint ones. They differ only in how they match cells to rows. Both
then call `_apply_sampling_rules` and `_sort_into_strata`, so a rule that is added there serves both.
"""

from dataclasses import field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from duckboot.analysis.design import periods
from duckboot.analysis.job import Job
from duckboot.cells.plan import buckets as buckets_for
from duckboot.notes import Note
from duckboot.request.errors import quote_names
from duckboot.resampling.batch import only_group
from duckboot.resampling.design import Stratum
from duckboot.resampling.seeds import Stream, generator
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers, spans, sums_by
from duckboot.support.records import record

_MOST_UNHASHED = 1 << 15  # units up to which those that several samples share stay apart, whatever that costs
_NEARLY_SINGLE = 1.1  # units in an average bucket, below which buckets can be drawn beside single units
# Made-up keys start here. Unit keys have their top bit set, and neither periods nor buckets come near this.
_MADE_UP_KEYS = np.uint64(1 << 62)


@record
class DrawRule:
    """How a resample's weights are drawn, and whether its number of units may vary."""

    scheme: str
    random_count: bool  # whether the number of units varies between resamples
    fixed_total: bool  # whether some metric is a total whose number of units does not

    @property
    def row_scheme(self) -> str:
        """Return the scheme that the rows are laid out for. A random Bayesian count needs the Poisson layout."""
        return "poisson" if self.random_count else self.scheme


@record
class Placement:
    """Where one sample's cells lie among a layout's rows."""

    rows: Integers | None = None  # the row of each cell; None means the same order
    repeats: Floats | None = None  # how many of each cell its row holds, where a row may hold several
    ends: tuple[int, int] | None = None  # the sample's run of rows, where independent samples lie side by side

    def cell_rows(self, cells: int) -> Integers:
        """Return the row of each of the sample's cells, of which there are so many."""
        return np.arange(cells) if self.rows is None else self.rows


@record
class Layout:
    """The rows that a resample draws, sorted into strata, with the place of each sample's cells among them."""

    frequencies: Floats  # how many identical rows each one stands for
    strata: tuple[Stratum, ...]
    placements: list[Placement]  # one for each sample
    uneven: bool  # whether rows differ in size by chance, as buckets do
    # For buckets of a stratified sample's domain: each row's units, and those of them whose noise must be taken out.
    domain_sizes: tuple[Floats, Floats] | None = None
    empty: float = 0  # units or periods in which no sample has a cell
    notes: list[Note] = field(default_factory=list)


@record
class _Rows:
    """A layout's rows before they are sorted into strata. Each array has a value for each row."""

    samples: list[Sample]
    placements: list[Placement]  # one for each sample
    frequencies: Floats
    strata: Integers
    buckets: Integers  # the number of buckets that the row's sample is hashed into; 0 unless the row is a bucket
    owners: Integers | None = None  # the position of the row's sample, where each row belongs to one
    poisson_stratum: int | None = None  # a stratum whose size is left random, whatever the scheme
    noise_shares: Floats | None = None  # in a domain, the share of the noise in a bucket's size to be taken out
    empty: float = 0
    notes: list[Note] = field(default_factory=list)

    def cell_rows(self) -> list[Integers]:
        """Return the row of each cell, sample by sample."""
        return [place.cell_rows(sample.length) for sample, place in zip(self.samples, self.placements, strict=True)]

    def with_empty(self, frequencies: Floats, strata: Integers) -> "_Rows":
        """Return these rows and, for each of the `strata`, one for so many units or periods that have no cell."""
        needed = frequencies > 0
        if not needed.any():
            return self
        return replace(
            self,
            placements=_moved(self.placements, self.cell_rows()),
            frequencies=np.concatenate([self.frequencies, frequencies[needed]]),
            strata=np.concatenate([self.strata, strata[needed]]),
            buckets=np.pad(self.buckets, (0, needed.sum())),
            empty=self.empty + float(frequencies[needed].sum()),
        )


def lay_out_arms(job: Job, samples: list[Sample], rule: DrawRule, paired: bool, thin: Integers) -> Layout:
    """Return what one result row's own resamples draw, from the samples of its arms in a single group.

    The layout lists the units, periods or buckets to draw, stratum by stratum, and where each arm's cells lie among
    them. Arms that are `paired` share units, and a unit gets one weight in them all, as a period of a series does.
    Other arms are drawn apart. The exception is the `thin` strata, in which some arm has a single unit: each of those
    is drawn as one item, with all its arms.
    """
    if len(samples) == 1:
        rows = _apply_sampling_rules(job, _row_for_each_cell(samples[0]), rule)
    elif paired or job.study.is_series:
        rows = _apply_sampling_rules(job, _row_for_each_paired_unit(samples), rule)
    else:
        rows = _side_by_side(samples, thin)
    return _sort_into_strata(rows, rule.row_scheme)


def lay_out_jointly(
    job: Job, groups: list[list[Sample]], rule: DrawRule, matched: bool
) -> list[tuple[list[Sample], Layout]]:
    """Return each set of samples that must be drawn together, with the layout of the units that its resamples draw.

    This serves joint resamples, in which a unit has one weight in every group, arm and metric. `groups` has each
    group's arms. `matched` says that arms are compared within strata of fixed sizes. A thin stratum, in which some arm
    has a single unit, is then drawn as one item with all its arms.
    """
    samples, thin_parts = [sample for arms in groups for sample in arms], list[Sample]()
    if matched:
        samples, thin_parts = _split_off_thin_strata(groups)
    linked = _link_samples(job, samples)
    components = [_apply_sampling_rules(job, _row_for_each_joint_unit(job, each), rule) for each in linked]
    if thin_parts:
        components.append(_side_by_side(thin_parts, np.unique(_concatenate(thin_parts, "strata"))))
    return [(rows.samples, _sort_into_strata(rows, rule.row_scheme)) for rows in components]


# The rules of how the data was sampled.


def _apply_sampling_rules(job: Job, rows: _Rows, rule: DrawRule) -> _Rows:
    """Return the rows, with what the way of sampling adds to them: empty periods, or units outside a domain.

    Strata of one unit are merged too. Poisson weights draw every row on its own, so their strata need neither cure.

    A row here is one item that a resample draws. A domain is a group within a stratified sample, whose size in each
    stratum is down to chance. Empty periods are added only for a total over a fixed number of periods.
    """
    study = job.study
    if not study.is_stratified:
        if rule.fixed_total and periods.units_are_periods(job.spec, rows.samples[0]):
            return _add_empty_periods(job, rows)
        return rows
    if rule.row_scheme == "poisson":
        return rows
    if study.is_stratified_sample:
        rows = _add_units_outside_domain(rows)
    return _merge_lone_units(rows)


def _add_empty_periods(job: Job, rows: _Rows) -> _Rows:
    """Return the rows with the periods in which a total has no data, which count as zeros.

    A series keeps each empty period in its place. Otherwise order does not matter, and one row stands for them all.

    A row here is one item that a resample draws. Left out, the empty periods would make the total seem steadier than it
    is.
    """
    calendar = periods.total_calendar(job.spec, rows.samples, len(rows.frequencies))
    if calendar is None:
        return rows
    rows, missing = replace(rows, notes=[*rows.notes, *calendar.notes]), calendar.length - len(rows.frequencies)
    if missing <= 0 or not job.study.is_series:
        return rows.with_empty(np.array([missing], float), rows.strata[:1])
    zeros = np.zeros(calendar.length, int)
    placements = _moved(rows.placements, calendar.places)
    return replace(
        rows, placements=placements, frequencies=np.ones(calendar.length), strata=zeros, buckets=zeros, empty=missing
    )


def _add_units_outside_domain(rows: _Rows) -> _Rows:
    """Return the rows with each stratum's units that lie outside the samples, so that a group's size is random.

    A stratified sample fixes the size of each stratum, but not how many of its units fall in a group (a domain).
    Buckets of several units cannot be drawn beside single ones, so they keep part of the noise in their sizes instead.

    A row here is one item that a resample draws. The added rows hold no data, so drawing more of them leaves the group
    fewer units.
    """
    cell_rows = np.concatenate(rows.cell_rows())
    cell_sizes, stratum_units = np.hstack([_cell_and_stratum_sizes(sample) for sample in rows.samples])
    row_sizes = np.where(rows.buckets > 0, np.bincount(cell_rows, cell_sizes, len(rows.frequencies)), 1)
    strata, row_strata = np.unique(rows.strata, return_inverse=True)
    whole = np.zeros(len(strata))
    whole[row_strata[cell_rows]] = stratum_units
    inside = sums_by(row_strata, row_sizes * rows.frequencies, len(strata))
    outside = np.fmax(whole - inside, 0)
    can_pad = (inside < _NEARLY_SINGLE * np.bincount(row_strata, rows.frequencies)) & (outside > 0)
    noise_shares = np.where(can_pad, 0, _noise_share(inside, inside + outside))
    return replace(rows.with_empty(np.where(can_pad, outside, 0), strata), noise_shares=noise_shares[row_strata])


def _noise_share(inside: Floats, whole: Floats) -> Floats:
    """Return the share of a Poisson count's noise to take out, to leave that of a draw from the `whole` stratum.

    The count `inside` a domain is binomial, with 1 − inside / whole times the variance of a Poisson count.
    """
    return 1 - np.sqrt(np.fmax(1 - inside / whole, 0))


def domain_surplus(sample: Sample) -> Floats:
    """Return, for each bucket of a domain that is taken on its own, the units whose noise must be taken out."""
    sizes, stratum_units = _cell_and_stratum_sizes(sample)
    _, cell_strata = np.unique(only_group(sample.strata), return_inverse=True)
    return sizes * _noise_share(sums_by(cell_strata, sizes, 1)[cell_strata], stratum_units)


def _merge_lone_units(rows: _Rows) -> _Rows:
    """Return the rows with the strata of one unit merged, since alone they would never vary, and a note of that.

    If there is only one such stratum, it joins the smallest of the others.

    A row here is one item that a resample draws. A stratum's only unit would be drawn every time, and add nothing to
    the error.
    """
    strata, row_strata = np.unique(rows.strata, return_inverse=True)
    sizes = np.bincount(row_strata, rows.frequencies)
    lone = sizes == 1
    if not lone.any() or len(strata) == 1:
        return rows
    merged = lone.copy()
    if lone.sum() == 1:
        merged[np.argmin(np.where(lone, np.inf, sizes))] = True
    names = _stratum_names(rows.samples, strata[lone])
    if len(names) == 1:
        others = f"stratum {quote_names(_stratum_names(rows.samples, strata[merged & ~lone]))}"
        note = Note("merged_strata", names=f"Stratum {quote_names(names)} has", they="it was", others=others)
    else:
        note = Note(
            "merged_strata", names=f"Strata {quote_names(names, 6)} each have", they="each was", others="the rest"
        )
    return replace(rows, strata=np.where(merged, strata[merged][0], strata)[row_strata], notes=[*rows.notes, note])


def thin_strata(samples: list[Sample]) -> Integers:
    """Return the strata in which some arm has a single unit. They are drawn whole, as matched pairs are."""
    thin = []
    for sample in samples:
        strata, cell_strata = np.unique(only_group(sample.strata), return_inverse=True)
        thin.append(strata[np.bincount(cell_strata, only_group(sample.frequencies)) == 1])
    return np.unique(np.concatenate(thin))


def _sort_into_strata(rows: _Rows, scheme: str) -> Layout:
    """Return the finished layout, in which each stratum is a run of rows. Its buckets are drawn apart from its units.

    Buckets are already of Poisson size, so drawing a fixed number of them, the empty ones too, gives Poisson totals.

    A row is one item that a resample draws, and a bucket is a row that holds many units. Under the Poisson `scheme`, a
    row is added for the buckets that no unit fell in.
    """
    is_bucket, frequencies, owners = rows.buckets > 0, rows.frequencies, rows.owners
    strata, row_strata = np.unique(rows.strata, return_inverse=True)
    runs = row_strata * 2 + is_bucket  # even for a stratum's single units, and odd for its buckets
    if scheme == "poisson":
        bucket_runs, firsts, filled = np.unique(runs[is_bucket], return_index=True, return_counts=True)
        unfilled = rows.buckets[is_bucket][firsts].astype(float) - filled
        runs = np.concatenate([runs, bucket_runs[unfilled > 0]])
        frequencies = np.concatenate([frequencies, unfilled[unfilled > 0]])
        if owners is not None:
            owners = np.concatenate([owners, owners[is_bucket][firsts][unfilled > 0]])
    elif is_bucket.any():
        # A lone unit among buckets would never vary, so it joins them.
        # Setting the lowest bit gives the number of the same stratum's run of buckets.
        runs = np.where(np.bincount(runs, frequencies)[runs] == 1, runs | 1, runs)

    distinct_runs, lengths = np.unique(runs, return_counts=True)
    sorted_strata = []
    for number, (run, span) in enumerate(zip(distinct_runs.tolist(), spans(lengths.tolist()), strict=True)):
        if rows.poisson_stratum is not None and strata[run // 2] == rows.poisson_stratum:
            run_scheme = "poisson"
        else:
            run_scheme = "multinomial" if scheme == "poisson" and run % 2 else scheme
        sorted_strata.append(Stratum(span, run_scheme, number))

    order, placements = np.argsort(runs, kind="stable"), rows.placements
    if len(runs) > len(row_strata) or (order != np.arange(len(order))).any():
        new_rows = np.argsort(order)
        placements = _moved(placements, [new_rows[cell_rows] for cell_rows in rows.cell_rows()])
    if owners is not None:
        placements = [replace(place, ends=_ends(owners[order] == sample)) for sample, place in enumerate(placements)]
    uneven = bool(is_bucket.any())
    domain_sizes = _domain_sizes(rows, order) if uneven else None
    return Layout(frequencies[order], tuple(sorted_strata), placements, uneven, domain_sizes, rows.empty, rows.notes)


def _domain_sizes(rows: _Rows, order: Integers) -> tuple[Floats, Floats] | None:
    """Return the units in each of a domain's rows, and those whose noise must be taken out, in the rows' new `order`.

    None comes back if the rows are no domain, or if the samples hold more units than their strata do. Some units are
    then in several samples, and buckets do not tell which.

    A domain is a group within a stratified sample, and its rows here are buckets of units. The design uses these sizes
    to keep chance in the buckets' sizes from overstating the error.
    """
    if rows.noise_shares is None:
        return None
    cell_sizes, stratum_units = np.hstack([_cell_and_stratum_sizes(sample) for sample in rows.samples])
    if len(rows.samples) > 1:
        _, cell_strata = np.unique(_concatenate(rows.samples, "strata"), return_inverse=True)
        if not (np.bincount(cell_strata, cell_sizes)[cell_strata] <= stratum_units).all():
            return None
    sizes = sums_by(np.concatenate(rows.cell_rows()), cell_sizes, len(order))
    surplus = sizes * np.pad(rows.noise_shares, (0, len(order) - len(rows.noise_shares)))
    return sizes[order], surplus[order]


# Matching cells to rows, for a result row's own resamples.


def _row_for_each_cell(sample: Sample) -> _Rows:
    frequencies, strata, buckets = map(only_group, (sample.frequencies, sample.strata, sample.buckets))
    return _Rows([sample], [Placement()], frequencies, strata, buckets)


def unit_identities(sample: Sample, position: int) -> Integers:
    """Return keys[group, cell] that are equal just where cells of different arms hold one unit, period or bucket.

    A cell with no unit, or one that is padding, gets a key that no other has, from its arm's `position`.
    """
    made_up = np.arange(sample.length, dtype=np.uint64) + np.uint64((position + 1) << 40)
    unit_keys = np.where((sample.keys > 0) & (sample.frequencies > 0), sample.keys, made_up)
    return np.where(sample.buckets > 0, sample.keys ^ sample.strata, unit_keys)


def _row_for_each_paired_unit(samples: list[Sample]) -> _Rows:
    """Return a row for each unit, period or bucket, whichever arms have it, so that it gets one weight in them all.

    A row is one item that a resample draws. Drawing the arms apart would lose the correlation between a unit's values
    in them.
    """
    keys = [only_group(unit_identities(sample, position)) for position, sample in enumerate(samples)]
    _, firsts, cell_rows = np.unique(np.concatenate(keys), return_index=True, return_inverse=True)
    placements = []
    for span in spans(map(len, keys)):
        rows_repeat = np.bincount(cell_rows[span]).max() > 1
        placements.append(Placement(cell_rows[span], np.ones(len(cell_rows[span])) if rows_repeat else None))
    strata, buckets = _concatenate(samples, "strata")[firsts], _concatenate(samples, "buckets")[firsts]
    return _Rows(samples, placements, np.ones(len(firsts)), strata, buckets)


def _side_by_side(samples: list[Sample], thin: Integers) -> _Rows:
    """Return the rows that a resample draws from independent samples: one for each cell, in its sample's own strata.

    The `thin` strata, in which some arm has a single unit, are the exception, since that unit would be in every
    resample. Each becomes one row that holds all its arms, as a matched pair would. Those rows form a last stratum.
    """
    frequencies, strata, buckets = (_concatenate(samples, name) for name in ("frequencies", "strata", "buckets"))
    owners = np.repeat(np.arange(len(samples)), [sample.length for sample in samples])
    cells = spans(sample.length for sample in samples)
    distinct_strata, cell_strata = np.unique(strata, return_inverse=True)
    sample_strata = cell_strata + owners * len(distinct_strata)
    apart = ~np.isin(strata, thin)
    cell_rows = np.where(apart, np.cumsum(apart) - 1, apart.sum() + np.searchsorted(thin, strata))
    if apart.all():
        placements = [Placement(cell_rows[span]) for span in cells]
        return _Rows(samples, placements, frequencies, sample_strata, buckets, owners)
    last_stratum, repeats = len(samples) * len(distinct_strata), np.where(apart, 1, frequencies)
    return _Rows(
        samples,
        [Placement(cell_rows[span], repeats[span]) for span in cells],
        np.concatenate([frequencies[apart], np.ones(len(thin))]),
        np.concatenate([sample_strata[apart], np.full(len(thin), last_stratum)]),
        np.pad(buckets[apart], (0, len(thin))),
        # A single thin stratum has no other to trade places with.
        poisson_stratum=last_stratum if len(thin) == 1 else None,
    )


# Matching cells to rows, for joint resamples.


def _split_off_thin_strata(groups: list[list[Sample]]) -> tuple[list[Sample], list[Sample]]:
    """Return the parts of all the groups' arms that lie outside their thin strata, and the parts that lie inside.

    A stratum is thin if one of the group's arms has a single unit in it. Resampling within it would never vary that
    arm, so the caller draws each such stratum as one item.
    """
    outside, inside = [], []
    for arms in filter(None, groups):
        thin = thin_strata(arms)
        for arm in arms:
            is_thin = np.isin(arm.strata, thin)
            inside.append(arm.where(is_thin))
            outside.append(arm.where(~is_thin))
    return [part for part in outside if part.length], [part for part in inside if part.length]


def _link_samples(job: Job, samples: list[Sample]) -> list[list[Sample]]:
    """Return the sets of samples that share units, or may do, or are parts of one stratified sample.

    Each set must be resampled together, so that a unit gets one weight wherever it occurs. Samples in buckets hide
    their units, and so are all taken to share some. With `future`, samples stay together only if their units are the
    very same.
    """
    study = job.study
    if len(samples) < 2 or not (study.has_clusters or study.has_segments or study.is_stratified_sample):
        return [[sample] for sample in samples]
    if study.is_stratified_sample or any(sample.pooled for sample in samples):
        return [samples]
    linked_sets = _sets_that_share_units(samples)
    if not job.spec.inference.future:
        return linked_sets
    # A future sample has as many units in every group, so only groups with the very same units can share one.
    future_sets = []
    for linked in linked_sets:
        if all(np.array_equal(sample.keys, linked[0].keys) for sample in linked):
            future_sets.append(linked)
        else:
            future_sets += [[sample] for sample in linked]
    return future_sets


def _sets_that_share_units(samples: list[Sample]) -> list[list[Sample]]:
    """Return the connected components of the graph in which two samples are joined if some unit is in both."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    keys = _concatenate(samples, "keys")
    owners = np.repeat(np.arange(len(samples)), [sample.length for sample in samples])[keys > 0]
    _, firsts, units = np.unique(keys[keys > 0], return_index=True, return_inverse=True)
    links = coo_array((np.ones(len(owners)), (owners, owners[firsts][units])), (len(samples), len(samples)))
    count, components = connected_components(links, directed=False)
    linked_sets: list[list[Sample]] = [[] for _ in range(count)]
    for sample, component in zip(samples, components, strict=True):
        linked_sets[component].append(sample)
    return linked_sets


def _row_for_each_joint_unit(job: Job, samples: list[Sample]) -> _Rows:
    """Return a row for each unit, period or bucket in a stratum, whichever groups and arms have it.

    A cell with no unit is a row of its own. Where the units are many, they are hashed into buckets.

    A row is one item that a resample draws, so a unit then has the same weight in every result row.
    """
    keys, buckets, strata, frequencies = (
        _concatenate(samples, name) for name in ("keys", "buckets", "strata", "frequencies")
    )
    has_no_unit = (keys == 0) & (buckets == 0)
    rng = generator(job.spec.inference.seed, Stream.JOINT)
    keys[has_no_unit] = rng.permutation(np.count_nonzero(has_no_unit)).astype(np.uint64) + _MADE_UP_KEYS
    bucket_count = _joint_bucket_count(job, keys, buckets, len(samples))
    firsts, cell_rows = _distinct_pairs(strata, keys % np.uint64(bucket_count) if bucket_count else keys)
    placements = [Placement(cell_rows[span]) for span in spans(sample.length for sample in samples)]
    return _Rows(samples, placements, frequencies[firsts], strata[firsts], np.full(len(firsts), bucket_count))


def _joint_bucket_count(job: Job, keys: Integers, buckets: Integers, samples: int) -> int:
    """Return how many buckets the units of so many linked samples are hashed into, or 0 if they stay apart.

    Every sample costs as much to resample as all the rows do, so many units are hashed into fewer rows. Samples that
    are already in buckets take the fewest that any of them has, which divides the others' numbers.

    `keys` and `buckets` have each cell's unit and its sample's number of buckets. Single units are never hashed for one
    sample alone, a series or counted rows, or with `exact` or `future`.
    """
    if buckets.any():
        return int(buckets[buckets > 0].min())
    inference = job.spec.inference
    if samples == 1 or inference.exact or inference.future or job.study.is_series or job.study.is_counted:
        return 0
    are_many = len(keys) > _MOST_UNHASHED and len(np.unique(keys)) > _MOST_UNHASHED
    return buckets_for(inference.resamples) if are_many else 0


def _distinct_pairs(strata: Integers, keys: Integers) -> tuple[Integers, Integers]:
    """Return the first cell of each distinct pair of stratum and key, in order, and each cell's place among those."""
    order = np.lexsort([keys, strata])
    is_first = np.concatenate([[True], (np.diff(keys[order]) != 0) | (np.diff(strata[order]) != 0)])
    places = np.empty(len(order), int)
    places[order] = np.cumsum(is_first) - 1
    return order[is_first], places


# Small helpers.


def _concatenate(samples: list[Sample], column: str) -> NDArray[Any]:
    """Return a column of the cells of several samples, each of one group, end to end."""
    return np.concatenate([only_group(getattr(sample, column)) for sample in samples])


def _moved(placements: list[Placement], cell_rows: list[Integers]) -> list[Placement]:
    return [replace(placement, rows=rows) for placement, rows in zip(placements, cell_rows, strict=True)]


def _ends(is_own: NDArray[np.bool_]) -> tuple[int, int]:
    """Return the start and the stop of the run of rows that are marked."""
    own = np.flatnonzero(is_own)
    return int(own[0]), int(own[-1]) + 1


def _cell_and_stratum_sizes(sample: Sample) -> tuple[Floats, Floats]:
    """Return each cell's number of units, and that of its stratum in the whole source."""
    return only_group(sample.sizes), only_group(sample.column_or_default(sample.cells.stratum_units, 0))


def _stratum_names(samples: list[Sample], strata: Integers) -> list[str]:
    """Return the names that the data gives to these strata, sorted, for use in a note."""
    names = set()
    for sample in samples:
        distinct, firsts = np.unique(only_group(sample.strata), return_index=True)
        assert sample.cells.stratum_names is not None
        names |= set(sample.cells.stratum_names.take(sample.index[0, firsts[np.isin(distinct, strata)]]).to_pylist())
    return sorted("NULL" if name is None else name for name in names)
