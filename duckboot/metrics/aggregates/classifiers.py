"""Scores of a classifier with two classes, as scikit-learn defines them."""

import sys
from functools import partial

import numpy as np
from numpy.typing import NDArray

from duckboot.metrics.aggregate import SHARE, UNSIGNED, Aggregate, AggregateCall, always, from_sums
from duckboot.metrics.estimators.points import PointsMethod, ShareEstimator, variables_and_shares
from duckboot.metrics.estimators.sums import Formula, Moments
from duckboot.metrics.estimators.terms import Term, Trials
from duckboot.resampling.thresholds import AveragePrecision, Thresholds

_EPSILON = sys.float_info.epsilon  # how near a probability may come to 0 or 1


def _nan_unless(condition: str, value: str) -> str:
    """Return SQL for the value, or NaN on a row that fails the condition. A skipped row, all NULL, stays NULL."""
    return f"CASE WHEN {condition} THEN {value} WHEN {{0}} IS NOT NULL THEN 'nan' END"


def _ratio_formula(name: str, hits: str, trials: str) -> Formula:
    """Return the formula sum(hits) / sum(trials), where both are SQL over the label {0} and the prediction {1}.

    Precision, recall and F1 are all such ratios. A label or prediction other than 0 or 1 makes the sum NaN, and the
    user then gets the message in `domain`, which calls the score `name`.
    """
    return Formula(
        ((0,), (1,)),
        lambda m: m.sums[0,] / m.sums[1,],
        "mean",
        SHARE,
        arity=2,
        variables=(_nan_unless("{0} IN (0, 1) AND {1} IN (0, 1)", hits), trials),
        domain=f"{name} needs a label and a prediction that are true or false, 0 or 1. "
        "Write a condition, such as score > 0.5.",
    )


_LOSS = f"-ln(least(greatest(CASE WHEN {{0}} = 1 THEN {{1}} ELSE 1 - {{1}} END, {_EPSILON}), 1 - {_EPSILON}))"
LOG_LOSS = Formula(
    ((), (0,)),
    Moments.mean,
    "mean",
    UNSIGNED,
    arity=2,
    variables=(_nan_unless("{0} IN (0, 1) AND {1} BETWEEN 0 AND 1", _LOSS),),
    domain="log_loss needs a label that is true or false, 0 or 1, and a probability from 0 to 1.",
)


class PrecisionOverRecalls(ShareEstimator):
    """The estimator of the average precision, which is the area under the curve of precision by recall."""

    @property
    def is_trial(self) -> NDArray[np.bool_]:
        """A mask of the positives, which the precision is averaged over."""
        return np.equal(self.labels, 1)

    def new_kernel(self) -> Thresholds:
        return Thresholds(AveragePrecision(), self.points, self.is_trial, self.setting.options.exact)

    def failure_reason(self) -> str | None:
        if not self.is_binary:
            return "the label must be true or false, 0 or 1. Write a condition, such as label = 1."
        return None if self.weight_of(self.is_trial) else "no label is true."

    def trials(self) -> Trials:
        return Trials(1, min(self.units_with(self.is_trial), self.units_with(~self.is_trial)))


def _average_precision(call: AggregateCall) -> Term:
    arguments, _ = variables_and_shares(call.node, call.name, ("label", "score"), ())
    return call.of_points(arguments, PointsMethod(PrecisionOverRecalls))


_score = partial(Aggregate, limits=always(SHARE), in_duckdb=False, contested=True)
RATIOS = {
    "precision_score": _ratio_formula("precision_score", "{0} * {1}", "{1}"),
    "recall_score": _ratio_formula("recall_score", "{0} * {1}", "{0}"),
    "f1_score": _ratio_formula("f1_score", "2 * {0} * {1}", "{0} + {1}"),
}
_KNOWN_AS = {
    "precision_score": ("precision", "ppv"),
    "recall_score": ("recall", "sensitivity", "tpr"),
    "f1_score": ("f1", "f_score", "fscore", "f_measure"),
}

AGGREGATES = [
    *(
        _score(
            name=name,
            term=from_sums(formula),
            parameters=("label", "predicted"),
            known_as=_KNOWN_AS[name],
        )
        for name, formula in RATIOS.items()
    ),
    _score(
        name="log_loss",
        term=from_sums(LOG_LOSS),
        parameters=("label", "score"),
        limits=always(UNSIGNED),
        known_as=("cross_entropy", "binary_cross_entropy", "binary_crossentropy"),
    ),
    _score(
        name="average_precision",
        term=_average_precision,
        parameters=("label", "score"),
        known_as=("average_precision_score", "ap", "pr_auc", "auc_pr", "aucpr", "auprc"),
    ),
]
