"""The jackknife: how each estimate moves when a unit is left out."""

from dataclasses import dataclass

import numpy as np

from duckboot.resampling.design import Design, Stratum, Stream
from duckboot.resampling.draws import batches
from duckboot.resampling.statistic import snapped
from duckboot.support.arrays import Floats, Integers, joined
from duckboot.support.caching import cached_property

_MOST = 500  # deletions, for a statistic that has to be evaluated afresh each time


@dataclass(frozen=True)
class Jackknife:
    """A series loses a block at a time. A statistic that is costly to evaluate loses a random group of units."""

    design: Design

    @property
    def groups(self) -> Integers | None:
        """The group of each row, if rows are deleted in groups."""
        return self._grouping[0]

    @cached_property
    def counts(self) -> Floats:
        """How many deletions each one stands for."""
        return self.design.frequencies if self.groups is None else np.ones(self.groups.max() + 1)

    @cached_property
    def changes(self) -> Floats:
        """Each estimate minus its value after each deletion."""
        design, groups, counts = self.design, self.groups, self.counts
        values, done = [], 0
        if design.linear:
            removed = design.columns
            if groups is not None:
                removed = np.add.reduceat(removed, np.flatnonzero(np.diff(groups, prepend=-1)), axis=1)
            for batch in batches(len(counts), len(removed)):
                left = snapped(design.totals - removed[:, done : done + batch], design.noise)
                values.append(design.value(left, False))
                done += batch
        else:
            frequencies = design.frequencies
            for batch in batches(len(counts), design.width):
                gone = np.arange(done, done + batch)[:, None] == (
                    np.arange(len(frequencies)) if groups is None else groups
                )
                values.append(design.weighted(frequencies - gone * (1 if groups is None else frequencies), None, False))
                done += batch
        changes = design.estimate[:, None] - joined(values, -1)
        changes[~np.isfinite(changes)] = 0  # a unit without which there is no value says nothing of the skew
        return changes

    @cached_property
    def centred(self) -> tuple[Floats, Floats]:
        """What each unit adds to each estimate's error, and how many units share each such value."""
        influence, counts = self.changes.copy(), self.counts
        for stratum in self._grouping[1]:
            if stratum.scheme != "poisson":
                rows = stratum.rows
                influence[:, rows] -= (influence[:, rows] @ counts[rows] / counts[rows].sum())[:, None]
                influence[:, rows] *= 1 - 1 / counts.sum()
        return influence, counts

    @cached_property
    def _grouping(self) -> tuple[Integers | None, tuple[Stratum, ...]]:
        design, cells = self.design, len(self.design.frequencies)
        if design.block_length > 1 or (design.series and not design.linear):
            groups = np.arange(cells) * np.clip(cells // design.block_length, 2, _MOST).astype(int) // cells
            return groups, (Stratum(slice(None), "multinomial"),)
        if design.linear or cells <= _MOST:
            return None, design.strata
        groups, strata, rng, start = np.empty(cells, int), [], design.rng(Stream.JACKKNIFE), 0
        for stratum in design.strata:
            size = len(groups[stratum.rows])
            count = min(size, max(2, _MOST * size // cells))
            groups[stratum.rows] = start + rng.permutation(size) % count
            # A group's share of a total is no sign of skew, so groups are centred under Poisson weights too.
            strata.append(Stratum(slice(start, start + count), "multinomial"))
            start += count
        return groups, tuple(strata)
