"""Draws resamples, sums columns over them, and turns the sums into replicates. NumPy and SciPy only.

The path of every bootstrap, in reading order:

- `batch`: the group axis, along which many groups are worked out at once.
- `seeds`: where random numbers come from.
- `draws`: the interface of a sampler, and fresh weights for each resample.
- `shifts`: the FFT kernel, in which one draw of weights serves many resamples.
- `iid`: samplers of independent units.
- `time_series`: the dependence along a series, and the sampler of blocks.
- `design`: a statistic, and which of its cells are drawn together.
- `leverage`: corrections for leverage, effective sizes and degrees of freedom.
- `linearisation`: the jackknife, and each unit's corrected influence.
- `bootstrap`: a design's replicates and their standard errors.
- `means`: a shortcut to those for a mean, a ratio or a total.
- `permutation`: relabellings of the arms, for a permutation test.

Statistics that need more than a few sums:

- `points`: the individual values, and their tallies by cell and bin.
- `quantiles`: quantiles and trimmed means.
- `winsorized`: means of capped values.
- `histogram`: each distinct value's weight, for any other function of the values.
- `thresholds`: survival curves, average precision and the area under the ROC curve.
- `fitting`: linear and logistic regressions on rows.

Calendars and forecasts:

- `calendars`: the regular calendar that a series lies on, and its empty periods.
- `timeline`: that calendar carried on into the future, and its seasons.
- `shocks`: resamples of a series' past shocks.
"""
