"""Logistic regression."""

from duckboot.metrics.aggregate import Aggregate, AggregateCall
from duckboot.metrics.models import Link
from duckboot.metrics.predictors import coefficient_names
from duckboot.metrics.terms import Term
from duckboot.resampling.fitting import fit_logistic


def _logistic(call: AggregateCall) -> Term:
    return call.fitted(Link(fit_logistic, is_binary=True))


AGGREGATES = [
    Aggregate(
        name="logistic",
        term=_logistic,
        in_duckdb=False,
        outputs=coefficient_names,
        contested=True,
        known_as=("logit", "logistic_regression", "logreg", "glm"),
    )
]
