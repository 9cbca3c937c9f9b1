"""The area under the ROC curve."""

import numpy as np

from duckboot.metrics.aggregate import SHARE, Aggregate, AggregateCall, always
from duckboot.metrics.estimators.points import PointsEstimator, PointsMethod, variables_and_shares
from duckboot.metrics.estimators.terms import Term
from duckboot.request.errors import DuckbootError
from duckboot.resampling.leverage import kish_size
from duckboot.resampling.thresholds import Auc, PlacedAuc
from duckboot.support.arrays import Floats


class AreaUnderCurve(PointsEstimator):
    """The estimator of the chance that a positive scores above a negative, with a tie counted as half."""

    kernel: Auc | PlacedAuc

    def new_kernel(self) -> Auc | PlacedAuc:
        """Return the object that works out this group's AUC in each resample.

        SQL may have condensed a large group's scores to placements, which say how each score ranks among those of the
        other label. Those need a kernel of their own. Raise DuckbootError unless every label is -1, 0 or 1.
        """
        assert self.points.labels is not None
        if not np.isin(self.points.labels, (-1, 0, 1)).all():
            raise DuckbootError(
                "auc(label, score) needs a label that is true or false, 0 or 1. Write a condition for it."
            )
        return PlacedAuc(self.points) if self.points.placed else Auc(self.points, self.setting.options.exact)

    def denominators(self, divides: bool) -> list[Floats]:
        return list(self.points.tally(self.kernel.positive > 0, 2)[:, None])

    def label_counts(self) -> tuple[float, float]:
        """Return the effective numbers of positives and of negatives, by Kish's formula for weights.

        The AUC's precision depends on both, and most on the smaller.
        """
        points, positive = self.points, self.kernel.positive
        weights = np.ones(len(points.values)) if points.weights is None else points.weights
        counts = points.frequencies[points.owners] * (1 if points.counts is None else points.counts)
        if points.evenness is not None:
            # A condensed point acts as this many equal weights, which have the same sum and sum of squares.
            weights, counts = weights / points.evenness, counts * points.evenness
        positives, negatives = kish_size(weights * [positive, 1 - positive], counts)
        return float(positives), float(negatives)


def _auc(call: AggregateCall) -> Term:
    arguments, _ = variables_and_shares(call.node, call.name, ("label", "score"), ())
    return call.of_points(arguments, PointsMethod(AreaUnderCurve, by_placements=True))


AGGREGATES = [
    Aggregate(
        name="auc",
        term=_auc,
        parameters=("label", "score"),
        limits=always(SHARE),
        in_duckdb=False,
        known_as=("roc_auc", "roc_auc_score", "auroc"),
    )
]
