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
    """One predictor of a regression, as the call writes it. A factor is a category, with a coefficient by level."""

    name: str
    is_factor: bool = False
    baseline: str | None = None  # the level that the others are set against, if it is not the first


def is_factor(node: Node) -> bool:
    """Return True if the node is our `factor(...)`, and not a user's macro of that name."""
    return syntax.function(node) == FACTOR and not syntax.is_macro(node)


def read_model_call(call: Node) -> tuple[list[Node], tuple[Predictor, ...]]:
    """Return the expressions that a regression's call reads, with the outcome first, and its predictors."""
    name, arguments = syntax.function(call), syntax.arguments(call)
    if not 1 <= len(arguments) - 1 <= _MOST_PREDICTORS:
        raise UsageError(f"{name} takes an outcome and 1 to {_MOST_PREDICTORS} predictors: {name}(y, x1, factor(x2)).")
    if is_factor(arguments[0]):
        raise UsageError(f"The outcome of {name} cannot be a factor. Write a condition, such as plan = 'paid'.")
    expressions, predictors = zip(*map(_read_predictor, arguments[1:]), strict=True)
    return [arguments[0], *expressions], predictors


def coefficient_names(call: Node) -> tuple[str, ...]:
    """Return the names of a regression's coefficients, or none if it has a factor, whose levels need data."""
    _, predictors = read_model_call(call)
    return () if any(each.is_factor for each in predictors) else ("intercept", *(each.name for each in predictors))


def _read_predictor(node: Node) -> tuple[Node, Predictor]:
    """Return the expression that one argument of a regression reads, and the predictor that it stands for."""
    if not is_factor(node):
        return node, Predictor(_predictor_name(node))
    arguments = syntax.arguments(syntax.undotted(node))
    baseline = syntax.constant_text(arguments[1]) if len(arguments) == 2 else None
    if len(arguments) != 1 and baseline is None:
        raise UsageError(f"{syntax.render(node)} should read factor(column), or factor(column, 'baseline').")
    return arguments[0], Predictor(_predictor_name(arguments[0]), True, baseline)


def _predictor_name(node: Node) -> str:
    return syntax.render(node).strip('"')


def levels_in(values: pa.StructArray) -> list[str]:
    """Return a factor's distinct levels in DuckDB's sort order, from each row's STRUCT(level, rank)."""
    coded = values.field("level").dictionary_encode()
    example_rows = np.zeros(len(coded.dictionary), int)
    example_rows[coded.indices.to_numpy()] = np.arange(len(values))
    ranks = values.field("rank").take(example_rows).to_pylist()
    return [level for _, level in sorted(zip(ranks, coded.dictionary.to_pylist(), strict=True))]


@dataclass(frozen=True)
class Coefficient:
    """One coefficient that a regression reports."""

    name: str
    column: int  # of the model matrix
    baseline: "Coefficient | None" = None  # for a level, the one that it is set against


def list_coefficients(predictors: Sequence[Predictor], levels: Sequence[list[str]]) -> list[Coefficient]:
    """Return the coefficients to report: the intercept, then the predictors' in the order written.

    `levels` has each factor's levels, and an empty list for a number. The model matrix has the intercept, then the
    numbers, then a column for every level. A factor's baseline has a column, but no coefficient of its own.
    """
    first_level_column = 1 + sum(not predictor.is_factor for predictor in predictors)
    if first_level_column + sum(len(names) - 1 for names in levels if names) > limits.COEFFICIENTS:
        count, name = max((len(names), predictor.name) for predictor, names in zip(predictors, levels, strict=True))
        raise DuckbootError(
            f"factor({name}) has {count:,} levels, which take the model past the limit of {limits.COEFFICIENTS} "
            "coefficients. Merge rare levels. If it is a quantity, leave factor out; if an id, give it as [[unit]]."
        )
    coefficients, number_column = [Coefficient("intercept", 0)], 1
    for predictor, names in zip(predictors, levels, strict=True):
        if not predictor.is_factor:
            coefficients.append(Coefficient(predictor.name, number_column))
            number_column += 1
        elif names:
            base_level = names[0] if predictor.baseline is None else predictor.baseline
            baseline = Coefficient(f"{predictor.name}={base_level}", first_level_column + names.index(base_level))
            for column, level in enumerate(names, first_level_column):
                if column != baseline.column:
                    coefficients.append(Coefficient(f"{predictor.name}={level}", column, baseline))
            first_level_column += len(names)
    return coefficients


def model_matrix(columns: Sequence[pa.Array], levels: Sequence[list[str]]) -> tuple[ModelMatrix, Floats]:
    """Return the model matrix of the predictors' values, and a square matrix of contrasts.

    Numbers are centred and scaled, so that the fit is well conditioned. The contrasts turn its coefficients back into
    those of the numbers as given. A factor is kept as each row's column, and `levels` is as in `list_coefficients`.
    """
    numbers = [column.to_numpy() for column in columns if not pa.types.is_struct(column.type)]
    rows, width = len(columns[0]), 1 + len(numbers)
    codes: list[Integers] = []
    for values, names in zip(columns, levels, strict=True):
        if pa.types.is_struct(values.type):
            coded = values.field("level").dictionary_encode()
            level_columns = np.array([width + names.index(level) for level in coded.dictionary.to_pylist()])
            codes.append(level_columns[coded.indices.to_numpy()])
            width += len(names)
    standardised, contrasts = np.ones((1 + len(numbers), rows)), np.eye(width)
    for position, values in enumerate(numbers, 1):
        centre = values.mean()
        scale = abs(values - centre).max() or 1
        standardised[position] = (values - centre) / scale
        contrasts[[0, position], position] = -centre / scale, 1 / scale
    return ModelMatrix(standardised, np.array(codes, int).reshape(len(codes), rows), width), contrasts
