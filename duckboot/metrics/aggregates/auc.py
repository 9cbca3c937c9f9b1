"""The area under the ROC curve."""

import numpy as np

from duckboot.metrics.aggregate import SHARE, Aggregate, Call, always
from duckboot.metrics.points import OfPoints, PointsMethod, variables_and_shares
from duckboot.metrics.terms import Term
from duckboot.request.errors import DuckbootError
from duckboot.resampling.leverage import kish_size
from duckboot.resampling.thresholds import Auc, PlacedAuc
from duckboot.support.arrays import Floats


class AreaUnderCurve(OfPoints):
    kernel: Auc | PlacedAuc

    def new_kernel(self) -> Auc | PlacedAuc:
        assert self.points.labels is not None
        if not np.isin(self.points.labels, (-1, 0, 1)).all():
            raise DuckbootError(
                "auc(label, score) needs a label that is true or false, 0 or 1. Write a condition for it."
            )
        return PlacedAuc(self.points) if self.points.placed else Auc(self.points, self.setting.spec.inference.exact)

    def denominators(self, divides: bool) -> list[Floats]:
        return list(self.points.tally(self.kernel.positive > 0, 2)[:, None])

    def label_counts(self) -> tuple[float, float]:
        points, positive = self.points, self.kernel.positive
        weights = np.ones(len(points.values)) if points.weights is None else points.weights
        counts = points.frequencies[points.owners] * (1 if points.counts is None else points.counts)
        if points.evenness is not None:
            # So many values of one weight have the same sum of weights, and of their squares.
            weights, counts = weights / points.evenness, counts * points.evenness
        positives, negatives = kish_size(weights * [positive, 1 - positive], counts)
        return float(positives), float(negatives)


def _term(call: Call) -> Term:
    arguments, _ = variables_and_shares(call.node, call.name, ("label", "score"), ())
    return call.of_points(arguments, PointsMethod(AreaUnderCurve, by_placements=True))


AGGREGATES = [
    Aggregate(
        name="auc",
        term=_term,
        parameters=("label", "score"),
        limits=always(SHARE),
        in_duckdb=False,
        known_as=("roc_auc", "roc_auc_score", "auroc"),
    )
]
