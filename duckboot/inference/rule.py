"""Which method `auto` picks. The coverage study is its evidence, and the manual's table sums it up."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

FEW_EVENTS = 100  # below this a resample, which can show no event that the sample lacks, is a poor guide
FEW_TO_STUDENTIZE = 8  # below this, many resamples have next to no spread of their own
FEW_RESAMPLES = 100  # below this, their ranks place a bound too roughly
POOLED = ("mean", "spread", "trimmed")  # the families whose residuals two arms can pool


@dataclass(frozen=True)
class MethodCase:
    """Each field is one value, or an array with a value for each group."""

    family: ArrayLike
    compared: ArrayLike
    independent: ArrayLike  # two arms that share nothing, each with a fixed number of units
    adjusted: ArrayLike  # for covariates
    bayesian: ArrayLike
    constant: ArrayLike  # in every resample
    events: ArrayLike  # effective events of two-valued data, and otherwise infinite
    labels: ArrayLike  # the same for the rarer label of an AUC
    per_stratum: ArrayLike  # the units that a resample has for its own error, in each stratum
    has_errors: ArrayLike  # whether each resample has a standard error that can be trusted
    by_rank: ArrayLike
    few_resamples: ArrayLike = False


def few_resamples(count: int, tail: float) -> bool:
    """Whether they are too few to rank. At the least, one must lie beyond a bound."""
    return count < FEW_RESAMPLES or (count + 1) * tail <= 1


def choose_methods(case: MethodCase) -> NDArray[np.str_]:
    family, compared, independent = np.asarray(case.family), np.asarray(case.compared), np.asarray(case.independent)
    few_events, has_errors = np.less(case.events, FEW_EVENTS), np.asarray(case.has_errors)
    t_like = (family == "mean") | (family == "spread")
    rules = [
        ("jeffreys", few_events & ~compared),
        ("cheap", np.logical_and(case.bayesian, case.few_resamples)),
        ("percentile", case.bayesian),
        ("score", few_events & independent & np.logical_not(case.adjusted)),
        ("bonett_price", few_events),
        ("newcombe", np.less(case.labels, FEW_EVENTS) & ~compared),
        ("cheap", np.logical_and(case.constant, case.few_resamples) & compared),
        ("percentile", case.constant),
        ("student", (family == "regression") | (t_like & has_errors & np.less(case.per_stratum, FEW_TO_STUDENTIZE))),
        ("order_statistics", np.logical_and(case.by_rank, ~compared)),
        ("cheap", (family == "biased") | case.few_resamples),
        ("pooled_t", (t_like | (family == "trimmed")) & has_errors & independent),
        ("symmetric_t", t_like & has_errors & compared),
        ("studentized", t_like & has_errors),
        ("expanded", (family == "quantile") | (family == "steps")),
    ]
    chosen = np.array("expanded_bca")
    for name, fits in reversed(rules):
        chosen = np.where(fits, name, chosen)
    return chosen
