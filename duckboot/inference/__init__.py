"""This folder turns replicates into intervals, p-values and flags. It works on arrays, and knows nothing of SQL.

Throughout, `tail` is the chance that one bound may miss, so a two-sided 95% interval has a tail of 0.025. Bounds are
arrays of [lower or upper, group]. The files, in reading order:

- `distribution`: one estimate with its replicates, and what is known of its metric. Every method reads these.
- `estimates`: several estimates together, such as the arms of a comparison, and functions of them.
- `cuped`: the adjustment for covariates.
- `curves`: the forms that an interval takes, each of which gives bounds at any level, and a p-value.
- `methods`: the bootstrap's interval methods, each a function from a distribution to a curve.
- `formulas`: intervals and corrections in closed form.
- `events`: data with two values, and too few of one to resample.
- `pooled_t`: the default test of two independent arms.
- `effects`: lifts and their intervals.
- `gaps`: one segment's effect minus that of the others.
- `rule`: which method `auto` picks.
- `auto`: the default intervals, which apply that method within some safeguards.
- `multiplicity`: corrected p-values, and intervals that hold together.
- `sequential`: the allowance for a look at the results every day.
- `shrinkage`: the model by which many estimates inform one another.
- `diagnostics`: the tests behind flags and validity checks.
- `log_checks`: the tests behind the checks on an experiment's logs.
- `flag_rules`: when a distribution raises a flag.
- `series_model` and `backtest`: forecasts.
"""
