"""The kinds of term, each with the estimator that binds it to a sample's cells and gives its value in any resample.

terms.py        what every term and every estimator provides
sums.py         functions of sums: means, variances, correlations
points.py       statistics that read each row's value: quantiles, the AUC, survival
histograms.py   functions of the distinct values and their weights: the mode, the entropy
models.py       regressions that are fitted to rows
whole_rows.py   any other SQL aggregate, and Python functions
"""
