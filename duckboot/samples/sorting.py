"""A sample's cells are sorted by their contents, so that a seed gives one result whatever the order of the rows.

Cells that are the same are merged into one with a higher frequency, which makes tied data quick to resample.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from duckboot.resampling.batch import uniform_or_split
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers

_PEEK_CELLS = 64  # most data shows a third value this soon, which saves a pass over all of it
_ONE_ROUNDING = 1e-14  # a sum this near to 1 is 1 but for rounding


def sort_and_merge(sample: Sample, columns: list[str], by_key: bool, summed: bool) -> Sample:
    """Return the sample with each group's cells in an order that does not depend on the order of the rows.

    Cells go by stratum first. Then they go either by their values in `columns`, with equal cells merged, or by their
    keys, with none merged. Keys are used if `by_key` asks for them, and for buckets and dates. They are also used for
    cells that are `summed` over several rows, because such sums differ in their last bits from run to run, unless the
    cells hold only zeros and ones.

    Without a fixed order, one seed would give other weights to the same units from run to run. A cell's key is its
    unit's hash, its period's rank or its bucket's number.
    """
    if sample.length < 2:
        return sample
    list_columns = [name for name in columns if name not in sample.cells.numbers]
    values = [sample.numbers(name) for name in columns if name not in list_columns]
    by_key = by_key or sample.pooled or sample.dated
    if summed and not by_key:
        if not list_columns and uniform_or_split(np.all([_is_zeros_and_ones(column) for column in values], axis=0)):
            values = [column.round() for column in values]
        else:
            by_key = True
    sort_keys = _sort_keys(sample, values, list_columns, by_key)
    if by_key:
        return sample.take(_sort_order(sort_keys, sample.frequencies > 0)[0]) if sort_keys else sample
    return _merge_equal_cells(sample, sort_keys)


def _sort_keys(sample: Sample, values: list[Floats], list_columns: list[str], by_key: bool) -> list[NDArray[Any]]:
    """Return the arrays of [group, cell] to sort by, the most significant first, without any that is constant.

    A row with no unit has no key, so even an order `by_key` falls back on the values if there is such a row.

    Strata come first. With `by_key`, the cells' buckets and unit hashes follow. Otherwise their contents do: the
    numeric `values`, and the first element of each of the `list_columns`.
    """
    sort_keys: list[NDArray[Any]] = []
    if sample.cells.strata is not None:
        sort_keys.append(sample.strata)
    if by_key:
        sort_keys += [sample.buckets, sample.keys]
    # A cell whose key and buckets are both 0 is a row with no unit.
    if not by_key or not (sample.keys | sample.buckets).all():
        sort_keys += values
        for name in list_columns:
            sort_keys += _first_elements(sample, name)
    return [key for key in sort_keys if (key != key[:, :1]).any()]


def _merge_equal_cells(sample: Sample, sort_keys: list[NDArray[Any]]) -> Sample:
    """Return the sample in the order of `sort_keys`, with each run of equal cells as one that has their frequency.

    Merging makes tied data quick to resample. With no sort keys all of a group's cells are equal, and become one.
    """
    if not sort_keys:
        first_cells = np.arange(len(sample.groups))[:, None] * sample.length
        return replace(sample.take(first_cells), frequencies=sample.frequencies.sum(axis=-1, keepdims=True))
    if len(sort_keys) == 1 and (merged := _merge_two_values(sample, sort_keys[0])):
        return merged
    order, starts_run = _sort_order(sort_keys, sample.frequencies > 0)
    sample = sample.take(order)
    # No cells are equal, so there is nothing to merge. A group of two must still have its rarer cell put first.
    if sample.length > 2 and len(sample.groups) == 1 and starts_run.all():
        return sample
    starts, frequencies = np.flatnonzero(starts_run), np.zeros(starts_run.shape)
    frequencies.flat[starts] = np.add.reduceat(sample.frequencies.ravel(), starts)
    return _put_rarer_first(replace(sample, frequencies=frequencies).where(starts_run))


def _sort_order(sort_keys: list[NDArray[Any]], real: NDArray[np.bool_]) -> tuple[Integers, NDArray[np.bool_]]:
    """Return the cells' flat positions in sorted order, and whether each starts a run of equals, as [group, cell].

    Cells that are not `real` are padding, and go last. Sorting by several keys is slow, so the later keys are used only
    if the first leaves ties.
    """
    group_starts = np.arange(len(real))[:, None] * real.shape[1]
    order = np.argsort(sort_keys[0], axis=-1)
    if not real.all():
        padding_last = np.argsort(~real.take(order + group_starts), axis=-1, kind="stable")
        order = np.take_along_axis(order, padding_last, axis=-1)
    order += group_starts
    starts_run = _differs_from_previous(sort_keys[0].take(order))
    if len(sort_keys) > 1 and (real.take(order) & ~starts_run).any():
        order = np.lexsort([*sort_keys[::-1], ~real], axis=-1) + group_starts
        starts_run = np.logical_or.reduce([_differs_from_previous(key.take(order)) for key in sort_keys])
    return order, starts_run & real.take(order)


def _merge_two_values(sample: Sample, values: Floats) -> Sample | None:
    """Return the sample as two cells if it is one group whose `values` are of two kinds, and otherwise None.

    Conversions are the commonest data, and counting them is quicker than sorting them.
    """
    if len(values) > 1 or len(set(values[0, :_PEEK_CELLS].tolist())) > 2:
        return None
    lowest, highest = values.argmin(), values.argmax()
    is_low = values == values.flat[lowest]
    if not (is_low | (values == values.flat[highest])).all():
        return None
    lows = np.vdot(sample.frequencies, is_low)
    frequencies = np.array([[lows, sample.frequencies.sum() - lows]])
    return _put_rarer_first(replace(sample.take(np.array([[lowest, highest]])), frequencies=frequencies))


def _put_rarer_first(sample: Sample) -> Sample:
    """Return the sample with the rarer cell first in each group that has just two, unless there are strata.

    The order then does not depend on which value is the larger, so negating the data mirrors every replicate.
    """
    frequencies = sample.frequencies
    if sample.cells.strata is not None or sample.length < 2:
        return sample
    needs_swap = (np.count_nonzero(frequencies, axis=-1) == 2) & (frequencies[:, 1] < frequencies[:, 0])
    if not needs_swap.any():
        return sample
    positions = np.arange(frequencies.size).reshape(frequencies.shape)
    positions[needs_swap, :2] = positions[needs_swap, 1::-1]
    return sample.take(positions)


def _differs_from_previous(ordered: NDArray[Any]) -> NDArray[np.bool_]:
    """Return whether each of ordered[group, cell] differs from the one before it. A group's first always does."""
    differs = np.ones(ordered.shape, bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=differs[:, 1:])
    return differs


def _is_zeros_and_ones(values: Floats) -> NDArray[np.bool_]:
    """Return, for each group, whether all its values are 0 or 1."""
    return np.asarray(((values == 0) | (abs(values - 1) < _ONE_ROUNDING)).all(axis=-1))


def _first_elements(sample: Sample, name: str) -> list[Floats]:
    """Return sort keys for a list column: each field of each cell's first element, as [group, cell].

    Only cells that are single rows are sorted by value, so the first element is the only one. A NULL sorts last. The
    field `whole` holds a row's own values, of any type, and is left out.
    """
    lists = sample.cells.lists[name]
    elements = lists.values
    starts = np.minimum(lists.offsets.to_numpy()[sample.index], len(elements) - 1)
    if pa.types.is_struct(elements.type):
        fields = [elements.field(field.name) for field in elements.type if field.name != "whole"]
    else:
        fields = [elements]
    firsts = [field.to_numpy(zero_copy_only=False)[starts] for field in fields]
    return [np.where(np.isnan(first), np.inf, first) for first in firsts]
