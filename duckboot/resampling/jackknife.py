"""The jackknife: how each estimate moves when a unit is left out."""

from dataclasses import dataclass

import numpy as np

from duckboot.resampling.batch import only_group
from duckboot.resampling.design import Design, Stratum
from duckboot.resampling.draws import batches
from duckboot.resampling.seeds import Stream
from duckboot.resampling.statistic import snapped
from duckboot.support.arrays import Floats, Integers, joined
from duckboot.support.caching import cached_property

_MOST = 500  # deletions, for a statistic that has to be evaluated afresh each time


@dataclass(frozen=True)
class Jackknife:
    """A series loses a block at a time. A statistic that is costly to evaluate loses a random set of units."""

    design: Design

    @property
    def deletions(self) -> Integers | None:
        """The deletion that each row belongs to, if rows are deleted several at a time."""
        return self._sets[0]

    @cached_property
    def counts(self) -> Floats:
        """How many deletions each one stands for."""
        return self.design.frequencies if self.deletions is None else np.ones((1, self.deletions.max() + 1))

    @cached_property
    def changes(self) -> Floats:
        """Each estimate minus its value after each deletion, as [value, group, deletion]."""
        values = self._from_sums() if self.design.linear else self._from_weights()
        changes = self.design.estimate[..., None] - joined(values, -1)
        changes[~np.isfinite(changes)] = 0  # a unit without which there is no value says nothing of the skew
        return changes

    @cached_property
    def centred(self) -> tuple[Floats, Floats]:
        """What each unit adds to each estimate's error, and how many units share each such value."""
        influence, counts = self.changes.copy(), self.counts
        shrinkage = 1 - 1 / counts.sum(axis=-1, keepdims=True)
        for stratum in self._sets[1]:
            if stratum.scheme != "poisson":
                own, weights = influence[..., stratum.rows], counts[:, stratum.rows]
                own -= (np.vecdot(own, weights) / weights.sum(axis=-1))[..., None]
                own *= shrinkage
        return influence, counts

    def _from_sums(self) -> list[Floats]:
        design, removed = self.design, self.design.columns
        if self.deletions is not None:
            removed = np.add.reduceat(removed, np.flatnonzero(np.diff(self.deletions, prepend=-1)), axis=-1)
        values, done = [], 0
        for batch in batches(removed.shape[-1], len(removed)):
            left = snapped(design.totals - removed[..., done : done + batch], design.noise)
            values.append(design.value(left, False))
            done += batch
        return values

    def _from_weights(self) -> list[Floats]:
        design, frequencies = self.design, only_group(self.design.frequencies)
        deletions = np.arange(design.rows) if self.deletions is None else self.deletions
        lost = 1 if self.deletions is None else frequencies
        values, done = [], 0
        for batch in batches(self.counts.size, design.width):
            gone = np.arange(done, done + batch)[:, None] == deletions
            values.append(design.weighted(frequencies - gone * lost, None, False))
            done += batch
        return values

    @cached_property
    def _sets(self) -> tuple[Integers | None, tuple[Stratum, ...]]:
        design, rows = self.design, self.design.rows
        if design.block_length > 1 or (design.series and not design.linear):
            blocks = int(np.clip(rows // design.block_length, 2, _MOST))
            return np.arange(rows) * blocks // rows, (Stratum(slice(None), "multinomial"),)
        if design.linear or rows <= _MOST:
            return None, design.strata
        deletions, strata, rng, start = np.empty(rows, int), [], design.seeds.generator(Stream.JACKKNIFE), 0
        for stratum in design.strata:
            size = len(deletions[stratum.rows])
            count = min(size, max(2, _MOST * size // rows))
            deletions[stratum.rows] = start + rng.permutation(size) % count
            # A set's share of a total is no sign of skew, so sets are centred under Poisson weights too.
            strata.append(Stratum(slice(start, start + count), "multinomial"))
            start += count
        return deletions, tuple(strata)
