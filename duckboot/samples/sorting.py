"""Puts a sample's cells in an order that depends on nothing but their contents, and merges those that are the same."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from duckboot.resampling.batch import agreed
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers


def sort_and_merge(sample: Sample, columns: list[str], by_key: bool, summed: bool) -> Sample:
    """Sorts by the `columns` or, `by_key`, by each cell's identity, and then merges none.

    A sum over several rows differs in its last bits from run to run, so cells that are `summed` go by their keys too,
    unless they hold only zeros and ones.
    """
    if sample.length < 2:
        return sample
    listed = [name for name in columns if name not in sample.cells.numbers]
    values = [sample.numbers(name) for name in columns if name not in listed]
    by_key = by_key or sample.pooled or sample.dated
    if summed and not by_key:
        by_key = bool(listed) or not agreed(np.all([_zeros_and_ones(each) for each in values], axis=0))
        values = values if by_key else [each.round() for each in values]
    keys: list[NDArray[Any]] = [] if sample.cells.strata is None else [sample.strata]
    if by_key:
        keys += [sample.buckets, sample.keys]
    if not by_key or not (sample.keys | sample.buckets).all():
        keys += values + [each for name in listed for each in _firsts(sample, name)]
    keys = [each for each in keys if (each != each[:, :1]).any()]
    if not keys:
        return sample if by_key else _merged(sample, np.arange(len(sample.groups))[:, None] * sample.length)
    if len(keys) == 1 and not by_key and (merged := _two_valued(sample, keys[0])):
        return merged
    order, fresh = _sorted(keys, sample.frequencies > 0)
    sample = sample.take(order)
    if by_key or (sample.length > 2 and len(sample.groups) == 1 and fresh.all()):
        return sample
    starts, frequencies = np.flatnonzero(fresh), np.zeros(fresh.shape)
    frequencies.flat[starts] = np.add.reduceat(sample.frequencies.ravel(), starts)
    return _rarer_first(replace(sample, frequencies=frequencies).where(fresh))


def _sorted(keys: list[NDArray[Any]], real: NDArray[np.bool_]) -> tuple[Integers, NDArray[np.bool_]]:
    """Each group's places in order, with its padding last, and which of them differ from the one before."""
    offsets = np.arange(len(real))[:, None] * real.shape[1]
    order = np.argsort(keys[0], axis=-1)
    if not real.all():
        order = np.take_along_axis(order, np.argsort(~real.take(order + offsets), axis=-1, kind="stable"), axis=-1)
    order += offsets
    fresh = _changes(keys[0].take(order))
    if len(keys) > 1 and (real.take(order) & ~fresh).any():
        order = np.lexsort([*keys[::-1], ~real], axis=-1) + offsets
        fresh = np.logical_or.reduce([_changes(each.take(order)) for each in keys])
    return order, fresh & real.take(order)


def _two_valued(sample: Sample, values: Floats) -> Sample | None:
    """Conversions are the commonest data, and one large group of them needs no sorting."""
    if len(values) > 1 or len(set(values[0, :64].tolist())) > 2:
        return None
    ends = np.array([[values.argmin(), values.argmax()]])
    low = values == values.flat[ends[0, 0]]
    if not (low | (values == values.flat[ends[0, 1]])).all():
        return None
    lows = np.vdot(sample.frequencies, low)
    return _rarer_first(replace(sample.take(ends), frequencies=np.array([[lows, sample.frequencies.sum() - lows]])))


def _merged(sample: Sample, firsts: Integers) -> Sample:
    return replace(sample.take(firsts), frequencies=sample.frequencies.sum(axis=-1, keepdims=True))


def _rarer_first(sample: Sample) -> Sample:
    """Of two cells, so that negating the data mirrors every replicate."""
    frequencies = sample.frequencies
    if sample.cells.strata is not None or sample.length < 2:
        return sample
    swapped = (np.count_nonzero(frequencies, axis=-1) == 2) & (frequencies[:, 1] < frequencies[:, 0])
    if not swapped.any():
        return sample
    places = np.arange(frequencies.size).reshape(frequencies.shape)
    places[swapped, :2] = places[swapped, 1::-1]
    return sample.take(places)


def _changes(ordered: NDArray[Any]) -> NDArray[np.bool_]:
    changes = np.ones(ordered.shape, bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=changes[:, 1:])
    return changes


def _zeros_and_ones(values: Floats) -> NDArray[np.bool_]:
    return np.asarray(((values == 0) | (abs(values - 1) < 1e-14)).all(axis=-1))


def _firsts(sample: Sample, name: str) -> list[Floats]:
    """The first element of each cell's list, field by field; it is the only one wherever the order needs it."""
    lists = sample.cells.lists[name]
    elements, starts = lists.values, np.minimum(lists.offsets.to_numpy()[sample.index], len(lists.values) - 1)
    is_struct = pa.types.is_struct(elements.type)
    fields = [elements.field(each.name) for each in elements.type if each.name != "whole"] if is_struct else [elements]
    firsts = [each.to_numpy(zero_copy_only=False)[starts] for each in fields]
    return [np.where(np.isnan(each), np.inf, each) for each in firsts]
