"""The flags. Each has a code for programs to read, and a note for people. A new flag is one entry in `FLAGS`.

A flag that can be told from an arm's bootstrap distribution has a rule in `inference/flag_rules.py`. Any other is
raised where its cause comes up, with `row.add(Note(code, ...))`.
"""

from duckboot.notes.wording import Topic, Wording


class Flag(Wording):
    """A flag's `meaning`, as the manual lists it, and the sentences of its usual note.

    `name` is what a report calls the flag, if its code would puzzle a reader. A flag that can leave a comparison
    without a verdict gives the `cause` that a report then states. One that only describes its row `casts_no_doubt`.
    """

    def __init__(
        self,
        meaning: str,
        *templates: str,
        topic: Topic = "caution",
        name: str | None = None,
        cause: str | None = None,
        casts_no_doubt: bool = False,
    ) -> None:
        super().__init__(*templates, topic=topic)
        self.meaning, self.name, self.cause, self.casts_no_doubt = meaning, name, cause, casts_no_doubt


FLAGS = {
    "few_units": Flag(
        "Under 20 effective units (50 for a variance); in a dependent series, 40 effective periods or 10 blocks.",
        "Only {count}{arm:in}, so the {result} is rough; it takes about {needed} to be reliable.",
    ),
    "few_events": Flag(
        "Under 10 effective units, or 40 periods, have an event or a value other than zero.",
        "{count}{arm:in} had the rarer outcome, so the {result} is rough; it takes about {needed} to be reliable.",
    ),
    "no_variation": Flag(
        "Every resample gives the same value.",
        "The {subject}{arm:in} is the same in every resample.",
        "{reason}",
    ),
    "heavy_tails": Flag(
        "A few extreme units drive a mean, a ratio or a total.",
        "One unit{arm:in} makes up {share:.0%} of the variance, which costs the {result} precision; check it for"
        " errors, or use winsorized_mean or a median.",
        name="a few extreme units",
        casts_no_doubt=True,
    ),
    "skewed": Flag(
        "The values have too long a tail for a variance, or for a band, to be sure of its far side.",
        "The values{arm:in} have a long tail, and {purpose} needs more of it than this sample shows, so the {result} "
        "may be too {too_little}.",
        "{reason}",
        name="a long tail",
    ),
    "thin_tail": Flag(
        "Too few values lie beyond a quantile to bound it.",
        "The {share:g} quantile needs at least {needed:,} {kind}{arm:in} to be bounded on both sides; use larger "
        "groups, or a less extreme quantile.",
        name="few values in the tail",
    ),
    "biased": Flag(
        "The metric is biased at this sample size.",
        "On a sample of this size, the metric{arm:in} tends to miss its true value by {ratio:.1f} standard errors, so "
        "the truth may lie outside the interval.",
        "A range, or a sum of absolute or squared gaps, takes noise for a real gap; use fewer and larger groups or "
        "bins, or compare two groups that you name beforehand.",
        name="a biased estimate",
    ),
    "erased_by_cap": Flag(
        "A cap leaves nothing of the values.",
        "So few values differ from the usual one that the cap of winsorized_mean erases them all.",
        "Raise the cap, or cap among the values other than zero with nonzero := true.",
        cause="the cap erased the data",
    ),
    "undefined_resamples": Flag(
        "The metric has no value in some resamples.",
        "The metric is undefined in {share:.2%} of resamples, as when a denominator is zero, and the interval "
        "describes the rest.",
        "Use larger groups, in which the metric would have a value in every resample.",
    ),
    "seed_sensitive": Flag(
        "Another seed could change the verdict.",
        "The result is so near its threshold that another seed could change the verdict.",
        "About {needed:,} resamples would settle it.",
        name="a verdict near its threshold",
    ),
    "too_few_resamples": Flag(
        "With this many rows to correct for, no p-value could be small enough.",
        "After correcting for {rows:,} rows, {resamples:,} resamples can never show a difference.",
        "Use {needed:,} resamples or more, or name the [[primary]] metrics.",
    ),
    "sample_ratio": Flag(
        "The arms' sizes do not match the planned split, or are unequal with none given.",
        "The arms' sizes{scope} ({sizes}) do not match {plan} (p = {p:.1g}).",
        "{reason}",
        name="arms of unequal size",
        cause="the arms' sizes do not match the planned split",
    ),
    "crossover": Flag(
        "Over 1% of an arm's units are later seen in another arm.",
        "{share:.1%} of the units of {arm!r} were later seen in another arm, which dilutes any effect.",
        "A guardrail's margin is narrowed to allow for that.",
        "Find out why the assignment does not stick, as when one person has two devices.",
        name="units that changed arms",
        cause="many units are in several arms, as when one log holds several tests",
    ),
    "stale_source": Flag(
        "A table's events stopped arriving before `as_of`, or are missing on some days.",
        "The events dated by {column!r} stop at {end}, though the week before had many more, so this metric is read as "
        "of then.",
        "Load the missing rows or, if none are missing, give that moment as [[as_of]].",
        name="missing events",
        cause="events are missing on some days",
    ),
    "exposures_stopped": Flag(
        "Exposures stopped a week or more before the last event, and the metric has no window.",
        "Exposures stopped on {day}, and this metric counts all the events since.",
        "If the test ended then, give [[ended_at]]; for a mailing or a holdout, give [[metric_window]].",
        cause="events from after the test hide its result",
    ),
    "unmatched_events": Flag(
        "The share of events without a unit changes with the test, or next to none match an exposed unit.",
        "The share of events without a unit went from {before:.1%} to {after:.1%} with the test (p = {p:.1g}), so an "
        "arm may have changed which events are counted.",
        "Give those events their units, or test on an id that every event has.",
        name="events without a unit",
        cause="an arm may have changed which events have a unit",
    ),
    "early_difference": Flag(
        "The arms already differ in their events of the day before exposure.",
        "The variant had {more} events than the control on the day before exposure (p = {p:.1g}), which no treatment "
        "can cause.",
        "Check whether the events' clock is behind, or the exposure is logged late.",
        name="a difference before exposure",
        cause="the arms differ before exposure",
    ),
    "covariate_imbalance": Flag(
        "A covariate differs between the arms.",
        "The covariate {name} differs between the arms (p = {p:.1g}), so adjusting for it may remove part of the "
        "effect.",
        "Use only values from before the test, or leave it out.",
        cause="a covariate differs between the arms",
    ),
    "unequal_spreads": Flag(
        "A permutation test is used on arms that differ in both size and spread.",
        "The arms differ in both size and spread, so the permutation test's p-value is no test of the difference.",
        "Leave [[test]] out.",
    ),
    "repeated_id": Flag(
        "Rows that share an id are alike, and the id is not the `unit`, so the interval was widened to allow for it.",
        "Rows that share a value of {names} are alike, so the interval is {factor:.1f} times as wide as if they "
        "were independent{narrower}.",
        "{reason}",
        name="an id that repeats",
    ),
    "shared_units": Flag(
        "Some units are in both arms.",
        "{units:count unit} appeared in more than one arm, so the arms were resampled in pairs.",
        casts_no_doubt=True,
    ),
    "date_variant": Flag(
        "Periods are compared as if their rows were independent.",
        "This compares stretches of time, which differ by more than the noise within them, so the interval may be "
        "far too narrow.",
        "{reason}",
        name="periods as arms",
        cause="stretches of time are compared as if their rows were independent",
    ),
    "uneven_nulls": Flag(
        "The arms differ in their share of NULLs.",
        "{variant:.1%} of the variant's {noun} are NULL against {control:.1%} of the control's, so unlike {noun} may "
        "be compared.",
        "If NULL means zero, use coalesce.",
        name="uneven NULLs",
    ),
    "unequal_totals": Flag(
        "A total is compared across arms of different sizes.",
        "This metric is a total, and the arms have {variant:,} and {control:,} {noun}, so it may differ just because "
        "their sizes do.",
        "Compare an average, and give [[assignments]] if units without events are missing.",
        cause="a total is compared across arms of unequal size",
    ),
    "mixed_rows": Flag(
        "The metric's aggregates skip different NULLs.",
        "The parts of this metric use different rows, because some values are NULL.",
        "Use coalesce, or filter them all alike.",
    ),
    "null_unit": Flag(
        "Some rows have no unit.",
        "The unit is NULL in {rows:count row}.",
        "A row without a unit counts as a unit of its own; fill it in or leave it out.",
        name="rows with no unit",
    ),
    "dropped_strata": Flag(
        "Some strata hold only one of the two arms.",
        "Left out: {units:count unit} in strata that hold only one of the arms; coarser strata would keep them.",
        topic="left_out",
    ),
    "merged_strata": Flag(
        "A stratum has only one unit.",
        "{names} only one unit, which alone could not vary, so {they} resampled together with {others}.",
        "Merged strata can make the interval wider than it need be, so choose coarser ones.",
        casts_no_doubt=True,
    ),
    "calendar_gap": Flag(
        "A total's periods have a gap too long to be chance.",
        "No row{arm:in} falls in a run of {count} periods, which is too long to be chance.",
        "{reason}",
    ),
    "partial_period": Flag(
        "The first or last period of a total that is forecast looks incomplete.",
        "The {end} period may be incomplete.",
        "{reason}",
    ),
    "far_ahead": Flag(
        "The history is too short to test a forecast that reaches so far.",
        "{known:,} periods are too few to test a forecast {ahead:,} ahead, so it rests on a model of the series alone; "
        "give a longer history.",
        name="a long look ahead",
    ),
    "assumed_stable": Flag(
        "`future` could not allow for a trend, a drift or a season.",
        "This range assumes no trend, drift or season.",
        "Allowing for them takes a metric that has a value in each of 8 or more periods alone, and is not a "
        "regression.",
        name="no allowance for trends",
    ),
    "zero_control": Flag(
        "The control is zero, or may be, so the lift is missing or unbounded.",
        "The control {state} zero, so the lift has no {missing}; read the difference.",
        casts_no_doubt=True,
    ),
    "unbounded": Flag(
        "A bootstrap-t bound is infinite.",
        "Many resamples have no spread, so a studentized bound is infinite.",
        "Leave [[method]] out.",
    ),
    "method_changed": Flag(
        "The method asked for does not apply to this metric.",
        "This metric has no standard error within a resample, so it cannot be studentized; bca was used.",
        "Leave [[method]] out.",
        casts_no_doubt=True,
    ),
    "selected": Flag(
        "The query picks its rows by their own results, as a top ten does.",
        "This row was picked by its own result, and the interval takes no account of that.",
        "Rows that pass such a test tend to have been lucky, so check them on fresh data.",
        name="rows picked by their results",
    ),
    "fixed_window": Flag(
        "The source is a query with a window across units, which is worked out only once.",
        "The source's window {function!r} runs over several units and is not resampled, so if this figure rests on "
        "it, the interval may be far too narrow.",
        "Give the whole SELECT to [[query()]].",
        name="a window that is held fixed",
    ),
    "overall": Flag(
        "The row covers all segments.",
        casts_no_doubt=True,
    ),
    "no_data": Flag(
        "No row has a value.",
        "No row{arm:in} has a value for this metric; check the column and the filter.",
    ),
    "single_unit": Flag(
        "One unit cannot be resampled.",
        "{subject} only one unit{arm:in}; an interval needs at least two.",
    ),
    "short_series": Flag(
        "Too few periods have a value for a forecast.",
        "{reason}",
    ),
    "undefined": Flag(
        "The metric has no value on the data.",
        "The metric has no value{arm:in}: {reason}",
        name="no value",
    ),
    "separation": Flag(
        "A logistic coefficient is infinite.",
        "The predictors tell some outcomes{arm:in} with certainty, as when a level has no events, so this coefficient"
        " has no finite value.",
        "Merge rare levels, or drop a predictor that gives the outcome away.",
    ),
    "not_finite": Flag(
        "A value is NaN or infinite.",
        "Some values{arm:in} cannot be used: {reason}",
    ),
    "invalid_bootstrap": Flag(
        "Resampling cannot bound this metric.",
        "{reason}",
        name="no interval",
    ),
    "invalid_design": Flag(
        "The rows do not fit the design that was given.",
        "{reason}",
    ),
}


def name_of(flag: str) -> str:
    """Return what a report calls a flag. The flags that only `power` raises are not in `FLAGS`."""
    name = FLAGS[flag].name if flag in FLAGS else None
    return name or flag.replace("_", " ")
