"""The notes that are not a flag's usual one: plain remarks, and other words for a flag in a particular case."""

from duckboot.notes.wording import Topic, Wording


class Remark(Wording):
    """A kind of note. If it names a `flag`, a row that gets the note gets that flag too."""

    def __init__(self, *templates: str, topic: Topic = "caution", flag: str | None = None) -> None:
        super().__init__(*templates, topic=topic)
        self.flag = flag


_READING = {
    "header_below_title": Remark("Took the column names from row {row}, and left out the text above it."),
    "sheet_chosen": Remark("Read sheet {sheet!r}; set [[sheet]] for another."),
    "columns_in_some_files": Remark("Some files lack {columns:list}; their rows count as missing there."),
    "format_guessed": Remark("Read {column!r} with {option} {value!r}, like the other columns."),
    "similar_labels": Remark(
        "Column {column!r} holds both {first!r} and {second!r}, which count as different labels.",
        "If they are one label, spell them alike in the file or in a query.",
    ),
    "equal_numbers": Remark(
        "Column {column!r} holds both {first!r} and {second!r}, which count as one number.",
        "If they are labels, name the column in [[as_text]].",
    ),
    "read_as_missing": Remark("Values such as NA were read as missing: {counts}."),
    "as_text_unused": Remark("[[as_text]] names no column of text in the file: {columns:list}.", "Check the spelling."),
    "totals_left_out": Remark(
        "Left out {rows:count row} of totals,{such_as} {example!r}.",
        "If that is data, set [[totals]] to 'keep'.",
        topic="left_out",
    ),
    "total_read_as_data": Remark(
        "The row labelled {label!r} was read as data, since it is not the sum of the others.",
        "If it is a total, set [[totals]] to 'drop'.",
    ),
    "fixed_tables": Remark(
        "Taken as fixed, having no link to the unit: {tables:list}.",
        "That suits a lookup table; if one is a sample too, give it the unit's column.",
    ),
    "fixed_dates": Remark("The dates that occur are taken as fixed, so their number has no interval."),
    "unreadable_ids": Remark(
        "Not checked for repeats, since some values cannot be read: {columns:list}.", topic="not_checked"
    ),
}

_WHAT_COUNTS = {
    "skipped_nulls": Remark("Skipped for having no value: {counts}.", topic="left_out"),
    "units_with_values": Remark(
        "This metric describes the {counted:,} of {units:count unit} that have an event with a value.", topic="routine"
    ),
    "null_in_rows": Remark("Left out: {rows:count row} with a NULL {column!r}.", topic="left_out"),
    "null_in_events": Remark("Left out: {events:count event} with a NULL {column!r}.", topic="left_out"),
    "exposed_units": Remark("Of {exposed:count unit} exposed{by_when}: {fates}.", topic="left_out"),
    "unassigned_events": Remark(
        "Left out: {unassigned:,} of {events:,} events, whose unit has no assignment.", topic="left_out"
    ),
    "exposed_later": Remark("Left out: {units:count unit} first exposed after {as_of}.", topic="left_out"),
    "first_exposure_filtered": Remark(
        "Left out: {units:count unit} whose first exposure does not meet the condition in [[where]].", topic="left_out"
    ),
    "incomplete_exposures": Remark(
        "Left out: {exposures:count exposure} with a NULL unit, arm or time.", topic="left_out"
    ),
    "stray_events": Remark(
        "Left out: {events:count event} dated well after the rest.", "If right, give [[as_of]].", topic="left_out"
    ),
    "exposed_before_start": Remark("Left out: {units:count unit} first exposed before the launch.", topic="left_out"),
    "exposed_after_end": Remark("Left out: {units:count unit} first exposed after [[ended_at]].", topic="left_out"),
    "first_arm": Remark("Counted in their first arm: {units:count unit} seen in several.", topic="routine"),
    "window_past_end": Remark(
        "{share:.0%} of the time in these windows lies past [[ended_at]], which dilutes any effect.",
        "A guardrail's margin is narrowed to allow for that.",
        "A shorter [[metric_window]] is diluted less.",
    ),
    "placeholder_events": Remark(
        "Left out: {events:count event} of the id {label!r}, which has so many that it seems to stand for no unit.",
        topic="left_out",
    ),
    "one_time_zone": Remark(
        "Only one of the two logs has time zones, so the other's times were read as UTC.",
        "If they are local times, give them their zone in a query, with AT TIME ZONE.",
    ),
    "windows_still_open": Remark(
        "No unit's window has closed yet.", "Ask again later, or use a shorter [[metric_window]].", flag="no_data"
    ),
}

# These are the other wordings of the checks on an experiment's logs.
_HEALTH = {
    "shares_change": Remark(
        "The arms' shares change from day to day (p = {p:.1g}), most of all from {day}.",
        "If the split was changed on purpose, give [[ramp]]; if not, find out why units are missing.",
        flag="sample_ratio",
    ),
    "shares_change_unstratified": Remark(
        "The arms' shares change from day to day (p = {p:.1g}), so a trend would look like a lift.",
        "Sketches, windows over groups and metrics on whole rows cannot be compared within days; read one phase of the "
        "test at a time.",
        flag="sample_ratio",
    ),
    "share_jumps": Remark(
        "The arms' shares jump at about {moment} (p = {p:.1g}), so that day's arms come from different hours.",
        "Give the moment of each change in [[ramp]].",
        flag="sample_ratio",
    ),
    "many_crossovers": Remark(
        "{share:.0%} of the units of {arm!r} were later seen in another arm, so the arms did not stay apart.",
        "If the log holds several tests, give the column that names them as [[experiment]]; if a ramp moved units, "
        "give its moment as [[ended_at]].",
        flag="crossover",
    ),
    "first_arm_filtered": Remark(
        "{share:.0%} of these arms' units were first seen in an arm that [[where]] leaves out, and are missing.",
        "If that label is a placeholder, give [[assignments]] as a query without its rows.",
        flag="crossover",
    ),
    "days_missing": Remark(
        "The events dated by {column!r} are far fewer than usual on {days:count day}, from {first} to {last}, so an "
        "arm that acts sooner would seem to act more.",
        "Load the missing rows, or read the test only before those days, with [[as_of]], or after them, with "
        "[[started_at]].",
        flag="stale_source",
    ),
    "exposures_outlast_events": Remark(
        "The events stop at {end}, though the exposures go on for {days:count day} more, so this metric is read as of "
        "then.",
        "Load the missing rows or, if none are missing, give that moment as [[as_of]].",
        flag="stale_source",
    ),
    "not_cleared_at_stop": Remark(
        "As at the last exposure, harm past the margin is not ruled out, and later events cannot clear it.",
        flag="exposures_stopped",
    ),
    "hidden_by_later_events": Remark(
        "As at the last exposure, the difference was clearly {difference:+.3g}, which the later events hide.",
        flag="exposures_stopped",
    ),
    "not_read_at_stop": Remark(
        "The SQL functions cannot also read the test as at its last exposure, so they give no verdict.",
        flag="exposures_stopped",
    ),
    "events_without_unit": Remark(
        "{share:.0%} of the events have no unit, and there are none from before the launch to show that this is usual.",
        "Include a few earlier weeks of events.",
        flag="unmatched_events",
    ),
    "few_events_match": Remark(
        "Only {matched:,} of {events:count event} since the launch followed an exposure of their unit.",
        "Check that both logs write the ids the same way.",
        flag="unmatched_events",
    ),
    "carry_over": Remark(
        "The variant had {more} events than the control on the day before exposure (p = {p:.1g}), and a week before "
        "that too, as when an earlier test's effect carries over.",
        "Give [[pre_period]] to allow for it, or deal the units again.",
        flag="early_difference",
    ),
    "sketch_health_not_checked": Remark(
        "Not checked from sketches: crossovers, which count in their first arm, stopped exposures, events without a "
        "unit, and differences before exposure.",
        "Run check on the raw logs for those.",
        topic="not_checked",
    ),
    "too_early": Remark("{reason}", flag="no_data"),
    "unreadable_experiment": Remark("{reason}", flag="invalid_design"),
}

_INTERVALS = {
    "too_large": Remark("The values are too large to square.", "Scale them down.", flag="not_finite"),
    "dates_may_not_matter": Remark(
        "If the dates make no difference, [[independent=true]] gives a verdict on this interval.", flag="date_variant"
    ),
    "resampled_by_id": Remark(
        "Rows that share a value of {column!r} are alike, so they were resampled together.",
        "Give {column!r} as [[unit]] if its values were sampled.",
        "Give [[independent=true]] only if the result need not hold beyond these very values.",
        flag="repeated_id",
    ),
    "resampled_by_one_id": Remark(
        "Rows that share a value of {column!r} were resampled together, but those of {others:list} are alike too, so "
        "the interval may be too narrow.",
        "Use [[compare()]] or [[ci()]], which allow for them all.",
        flag="repeated_id",
    ),
    "random_count": Remark("Most of this total's error comes from the number of {noun}, which is taken as random."),
    "count_may_be_fixed": Remark("If that number was fixed beforehand, give [[scheme=multinomial]]."),
    "sketch_unit_may_be_date": Remark("If the sketch's unit is a date, give it as [[unit]] here too."),
    "empty_periods": Remark("{whose} counts {periods:count period} without rows as empty."),
    "baseline_level": Remark("The baseline is {level!r}."),
    "band": Remark("To hold together, each of the {rows:,} intervals is a {level:.{decimals}%} one."),
    "short_for_series": Remark(
        "The periods were taken as a series, in which neighbours are alike, so trust only a result that is clear by a "
        "wide margin, or use a longer stretch of time.",
        flag="few_units",
    ),
    "near_ties": Remark(
        "This figure hangs on groups that are nearly tied, so its interval allows for any order that they may be in."
    ),
    "unstable_query": Remark(
        "The query gave another value when it was run again in parts, so it has no interval.",
        "Give each window and LIMIT an ORDER BY without ties.",
        flag="invalid_bootstrap",
    ),
}

_COMPARISONS = {
    "arms_in_spells": Remark(
        "The arms come in long spells of {column!r}, so its periods were resampled as a series.",
        "If a coin picked the arm for each spell, such as each day, give the spell as [[unit]].",
    ),
    "check_assignment": Remark("If each unit should have one arm, check the assignment."),
    "adjusted": Remark("Adjusted for {covariates} (CUPED), which {outcome}.", topic="routine"),
    "slope_not_adjusted": Remark(
        "A slope is not adjusted for [[covariates]].", "To allow for them, add them to ols as predictors."
    ),
    "pre_period_not_used": Remark("This metric has no number for each unit, so [[pre_period]] does not adjust it."),
    "unequal_periods": Remark(
        "The totals are over {variant:,} and {control:,} periods.", "Compare equal stretches of time, or an average."
    ),
    "gap_of_total": Remark("A total's gap would only measure the segment's size, so only the lift has one."),
    "split_not_checked": Remark(
        "Not checked: [[split]], since the units are dates that the arms share.", topic="not_checked"
    ),
    "could_be_chance": Remark(
        "The interval leaves out zero, but {cause}, the difference could still be chance.", "Go by the verdict."
    ),
    "harm_within_margin": Remark("There is some harm, but it may yet prove to be within the margin."),
    "look_too_thin": Remark("This day has too little data to judge, so it has no interval yet."),
    "waits_for_ids": Remark(
        "The verdict waits for a later look, since a change in which events have a unit could still explain the lift.",
        flag="unmatched_events",
    ),
    "before_min_days": Remark(
        "A verdict in the variant's favour waits for {needed:count day} of data, and this has {days}.",
        "The option [[min_days]] sets that wait.",
    ),
}

_FORECASTS = {
    "series_findings": Remark("Found {findings}."),
    "forecast_basis": Remark(
        "The forecast rests most on {leader} ({share:.0%} of the weight), and its range on the errors made from "
        "{origins:,} past origins."
    ),
    "spikes": Remark("Left out: {count:count spike}, most recently {value:,.6g} in period {period}."),
    "periods_without_value": Remark("Left out: {periods:count period} without a value.", topic="left_out"),
    "backtest_origins": Remark(
        "The estimates are your model's. The range is from the errors, at {origins:,} past origins, of an average "
        "with our own forecasts, in which your model, less its mean error, earned {share:.0%} of the weight."
    ),
    "backtest_failures": Remark("It gave no answer at {origins:,} more."),
    "constant_series": Remark(
        "The metric had the same value in every period, so the past cannot show how it may vary.", flag="no_variation"
    ),
    "few_unusual_periods": Remark(
        "Only {periods:count period} differed from the usual value, so the range is rough; longer periods would vary "
        "more.",
        flag="few_events",
    ),
    "few_periods": Remark(
        "Only {periods} periods, so the range is rough; it takes about {needed} to be reliable.", flag="few_units"
    ),
}

_PLANS = {
    "plan_for_guardrail": Remark("As a guardrail, the plan is to rule out a change of {harm:+.1%} if there is none."),
    "plan_length": Remark("For this plan, give compare a [[sequential]] of {days:count day}."),
    "plan_past_log": Remark(
        "The past log has {days:count day} of enrolment. After that, the plan counts on {pace:,.0f} new units a day, "
        "as at its end."
    ),
    "plan_without_window": Remark(
        "With no [[metric_window]], the noise depends on the test's length.", "Plan on a past of that length."
    ),
    "splits_skipped": Remark("A/A splits would be slow here.", "Give [[splits]], such as 200, to run them."),
    "false_positives": Remark(
        "Arms that differ in nothing got a verdict in {rate:.1%} of splits, where {promised:.1%} is promised.",
        "Use more units, an equal split, or winsorized_mean.",
        flag="false_positives",
    ),
    "zero_baseline": Remark(
        "The baseline is zero, so no lift of it exists.", "Plan with another metric.", flag="zero_control"
    ),
    "baseline_near_zero": Remark(
        "The baseline may be zero, so a lift of it means little.", "Read the difference.", flag="zero_control"
    ),
    "thin_past": Remark(
        "The past data is too thin to show how two arms would differ; use a longer past.", flag="few_units"
    ),
    "plan_for_total": Remark(
        "This metric is a total, so arms of unequal size always differ.", "Use an average.", flag="unequal_totals"
    ),
    "low_power": Remark(
        "This test would most likely end without a verdict, since its power is only {power:.0%}.",
        "For {wanted:.0%} power it takes {units:count unit}; with fewer, plan for a larger lift or margin.",
    ),
    "plan_in_steps": Remark(
        "This metric moves in steps, so the plan holds only for a lift of several steps.", flag="rough_plan"
    ),
    "small_planned_arm": Remark(
        "An arm this small has few units or events, so the plan is rough; allow for more.", flag="rough_plan"
    ),
    "plan_too_short": Remark(
        "Under two units would count within [[sequential]].", "Plan a longer test.", flag="out_of_reach"
    ),
    "plan_too_long": Remark(
        "A sequential test can last {days} days at most.", "Plan for a larger lift or margin.", flag="out_of_reach"
    ),
    "too_few_to_detect": Remark(
        "{units:,} units are too few to detect any change that is possible.", "Use more.", flag="out_of_reach"
    ),
    "lift_too_large": Remark(
        "That lift would take the rate above 1.", "A lift is a fraction: 0.05 is 5%.", flag="out_of_reach"
    ),
    "lift_too_small": Remark(
        "That lift is too small for any experiment to detect.", "Ask for a larger one.", flag="out_of_reach"
    ),
}

# These are the sentences of a decision's reason. The values `metrics` and `others` are lists of metrics' names.
_REASONS = {
    "because_shares_changed": Remark("The arms' shares changed during the test.", "Give the phases as [[ramp]]."),
    "because_off_split": Remark("The arms' sizes do not match the planned split.", "Find out why units are missing."),
    "because_uneven_arms": Remark("The arms differ in size.", "Find out why or, if they are meant to, give [[split]]."),
    "because_invalid": Remark("{metrics:subject} without a verdict.", "The note gives the cause and the cure."),
    "because_worse": Remark("{metrics:subject} worse."),
    "because_better": Remark("{metrics:subject} better."),
    "because_better_and_safe": Remark("{metrics:subject} better, and every guardrail holds."),
    "because_stale": Remark("{metrics:subject} better, but the events of {others:metrics} have stopped arriving."),
    "because_guardrails_young": Remark(
        "{metrics:subject} better, but it takes {needed:count day} of data to clear {others:metrics}."
    ),
    "because_uncleared": Remark(
        "{metrics:subject} better, but harm past the margin is not ruled out for {others:metrics}."
    ),
    "because_young": Remark("{metrics:subject} ahead, but it takes {needed:count day} of data to call a win."),
    "because_ids_unsettled": Remark("{metrics:subject} waiting for more days, since many events have no unit."),
    "because_no_goal": Remark("{metrics:subject} clearly different, but [[goals]] does not say which way is better."),
    "because_all_guardrails": Remark("Every metric is a guardrail, so none can show a gain."),
    "because_unclear": Remark("No primary metric is clearly better or worse."),
    "runner_up": Remark("However, {leader!r} is likelier to be best."),
    "no_more_data": Remark("No data can arrive after [[ended_at]]."),
    "days_left": Remark("The plan has {days:count more day}."),
    "earlier_decision": Remark("On {look} the decision was {decision}, and acting on it then was valid."),
}

# The command line makes these checks after a result, and they are about the whole of it.
_CHECKS = {
    "default_where_replaced": Remark(
        "This analysis has its own [[where]], so the one in [defaults] does not apply: {where}.",
        "To filter every analysis, put that condition in a query under [sources].",
    ),
    "check_finding": Remark("{text}"),
    "quick_check_failed": Remark(
        "Not checked: autocorrelation, since the quick check failed.", "Run duckboot check.", topic="not_checked"
    ),
    "dates_in_warehouse": Remark(
        "Not checked in a warehouse: whether rows move together over {dates}.",
        "Run check on an extract.",
        topic="not_checked",
    ),
}

REMARKS = _CHECKS | _READING | _WHAT_COUNTS | _HEALTH | _INTERVALS | _COMPARISONS | _FORECASTS | _PLANS | _REASONS
