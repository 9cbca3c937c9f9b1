"""A regression's predictors: as the call writes them, and as the columns that one group's rows make of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.request import limits
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.resampling.fitting import ModelMatrix
from duckboot.support.arrays import Floats, Integers

FACTOR = "factor"
_MOST_PREDICTORS = 30


@dataclass(frozen=True)
class Predictor:
    name: str
    is_factor: bool = False
    baseline: str | None = None  # the level that the others are set against, if it is not the first


def is_factor(node: Node) -> bool:
    return syntax.function(node) == FACTOR and not syntax.is_macro(node)


def written(call: Node) -> tuple[list[Node], tuple[Predictor, ...]]:
    """The expressions that a call reads, outcome first, and its predictors."""
    name, arguments = syntax.function(call), syntax.arguments(call)
    if not 1 <= len(arguments) - 1 <= _MOST_PREDICTORS:
        raise UsageError(f"{name} takes an outcome and 1 to {_MOST_PREDICTORS} predictors: {name}(y, x1, factor(x2)).")
    if is_factor(arguments[0]):
        raise UsageError(f"The outcome of {name} cannot be a factor. Write a condition, such as plan = 'paid'.")
    expressions, predictors = zip(*map(_predictor, arguments[1:]), strict=True)
    return [arguments[0], *expressions], predictors


def coefficient_names(call: Node) -> tuple[str, ...]:
    """Empty with a factor, whose levels only the data shows."""
    _, predictors = written(call)
    return () if any(each.is_factor for each in predictors) else ("intercept", *(each.name for each in predictors))


def _predictor(node: Node) -> tuple[Node, Predictor]:
    if not is_factor(node):
        return node, Predictor(_name(node))
    arguments = syntax.arguments(syntax.undotted(node))
    baseline = syntax.constant_text(arguments[1]) if len(arguments) == 2 else None
    if len(arguments) != 1 + (baseline is not None):
        raise UsageError(f"{syntax.render(node)} should read factor(column), or factor(column, 'baseline').")
    return arguments[0], Predictor(_name(arguments[0]), True, baseline)


def _name(node: Node) -> str:
    return syntax.render(node).strip('"')


def levels_in(values: pa.StructArray) -> list[str]:
    """A factor's levels in DuckDB's order, from each row's STRUCT(level, rank)."""
    coded = values.field("level").dictionary_encode()
    examples = np.zeros(len(coded.dictionary), int)
    examples[coded.indices.to_numpy()] = np.arange(len(values))
    ranks = values.field("rank").take(examples).to_pylist()
    return [level for _, level in sorted(zip(ranks, coded.dictionary.to_pylist(), strict=True))]


@dataclass(frozen=True)
class Coefficient:
    name: str
    column: int  # of the model matrix
    baseline: "Coefficient | None" = None  # for a level, the one that it is set against


def coefficients_of(predictors: Sequence[Predictor], levels: Sequence[list[str]]) -> list[Coefficient]:
    """In the order written, after the intercept. `levels` has each predictor's, and none for a number."""
    start = 1 + sum(not each.is_factor for each in predictors)
    if start + sum(len(own) - 1 for own in levels if own) > limits.COEFFICIENTS:
        count, name = max((len(own), each.name) for each, own in zip(predictors, levels, strict=True))
        raise DuckbootError(
            f"factor({name}) has {count:,} levels, which take the model past the limit of {limits.COEFFICIENTS} "
            "coefficients. Merge rare levels. If it is a quantity, leave factor out; if an id, give it as [[unit]]."
        )
    found, number = [Coefficient("intercept", 0)], 1
    for predictor, own in zip(predictors, levels, strict=True):
        if not predictor.is_factor:
            found.append(Coefficient(predictor.name, number))
            number += 1
        elif own:
            first = own[0] if predictor.baseline is None else predictor.baseline
            baseline = Coefficient(f"{predictor.name}={first}", start + own.index(first))
            others = (place for place in range(len(own)) if start + place != baseline.column)
            found += [Coefficient(f"{predictor.name}={own[place]}", start + place, baseline) for place in others]
            start += len(own)
    return found


def model_matrix(columns: Sequence[pa.Array], levels: Sequence[list[str]]) -> tuple[ModelMatrix, Floats]:
    """The matrix, with its numbers standardised, and what turns its coefficients into those of the numbers as given."""
    numbers = [each.to_numpy() for each in columns if not pa.types.is_struct(each.type)]
    rows, width = len(columns[0]), 1 + len(numbers)
    codes: list[Integers] = []
    for values, own in zip(columns, levels, strict=True):
        if pa.types.is_struct(values.type):
            coded = values.field("level").dictionary_encode()
            places = np.array([width + own.index(level) for level in coded.dictionary.to_pylist()])
            codes.append(places[coded.indices.to_numpy()])
            width += len(own)
    standardised, contrasts = np.ones((1 + len(numbers), rows)), np.eye(width)
    for place, values in enumerate(numbers, 1):
        centre = values.mean()
        scale = abs(values - centre).max() or 1
        standardised[place] = (values - centre) / scale
        contrasts[[0, place], place] = -centre / scale, 1 / scale
    return ModelMatrix(standardised, np.array(codes, int).reshape(len(codes), rows), width), contrasts
