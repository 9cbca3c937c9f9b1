"""This rule says which method `auto` picks. The coverage study is its evidence, and docs/methods.md sums it up."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from duckboot.support.records import record

FEW_EVENTS = 100  # with fewer events a resample, which can show no event that the sample lacks, is a poor guide
FEW_TO_STUDENTIZE = 8  # with fewer units, many resamples have next to no spread of their own
FEW_RESAMPLES = 100  # with fewer resamples, their ranks place a bound too roughly
POOLED_FAMILIES = ("mean", "spread", "trimmed")  # the families of metric whose residuals two arms can pool


@record
class MethodCase:
    """A case holds the facts that decide the method. Each field is one value, or an array with one for each group."""

    family: ArrayLike  # as in `MetricSummary`
    compared: ArrayLike  # whether the figure compares arms
    independent: ArrayLike  # whether those are two arms that share nothing, each with a fixed number of units
    adjusted: ArrayLike  # whether the figure is adjusted for covariates
    bayesian: ArrayLike  # whether the resamples have Bayesian weights
    constant: ArrayLike  # whether every resample gives the same value
    events: ArrayLike  # the effective count of the rarer outcome in two-valued data, and otherwise infinite
    labels: ArrayLike  # the effective count of the rarer label of an AUC, and otherwise infinite
    per_stratum: ArrayLike  # the units in each stratum from which a resample gets its own standard error
    has_errors: ArrayLike  # whether each resample has a standard error that can be trusted
    by_rank: ArrayLike  # whether the figure is one quantile, whose bounds are values of the sample
    few_resamples: ArrayLike = False  # whether the resamples are too few to rank


def few_resamples(count: int, tail: float) -> bool:
    """Return whether `count` resamples are too few for their ranks to place a bound, or for one to lie beyond it."""
    return count < FEW_RESAMPLES or (count + 1) * tail <= 1


def choose_methods(case: MethodCase) -> NDArray[np.str_]:
    """Return the name of each group's method: the first in the list below whose condition holds, else expanded BCa."""
    family, compared, independent = np.asarray(case.family), np.asarray(case.compared), np.asarray(case.independent)
    few_events, has_errors = np.less(case.events, FEW_EVENTS), np.asarray(case.has_errors)
    has_t = ((family == "mean") | (family == "spread")) & has_errors
    conditions = [
        # Few events are counted, unless a comparison is Bayesian, where they get a prior instead.
        ("jeffreys", few_events & ~compared),
        ("cheap", np.logical_and(case.bayesian, case.few_resamples)),
        ("percentile", case.bayesian),
        ("score", few_events & independent & np.logical_not(case.adjusted)),
        ("bonett_price", few_events),
        ("newcombe", np.less(case.labels, FEW_EVENTS) & ~compared),
        # The ranks of a few equal replicates could never give a difference a small p-value.
        ("cheap", np.logical_and(case.constant, case.few_resamples) & compared),
        ("percentile", case.constant),
        # These two need no ranks of replicates, so they serve however few the resamples are.
        ("student", (family == "regression") | (has_t & np.less(case.per_stratum, FEW_TO_STUDENTIZE))),
        ("order_statistics", np.logical_and(case.by_rank, ~compared)),
        # The cheap bootstrap measures the replicates from the estimate, so its width holds a metric's bias.
        ("cheap", (family == "biased") | case.few_resamples),
        ("pooled_t", np.isin(family, POOLED_FAMILIES) & has_errors & independent),
        ("symmetric_t", has_t & compared),
        ("studentized", has_t),
        # The jackknife of a metric that moves in steps gives BCa nothing to go on.
        ("expanded", (family == "quantile") | (family == "steps")),
    ]
    chosen = np.array("expanded_bca")
    for method, holds in reversed(conditions):
        chosen = np.where(holds, method, chosen)
    return chosen
