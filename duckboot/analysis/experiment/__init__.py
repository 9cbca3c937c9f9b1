"""These files read out an experiment, once the rows of all its groups are in.

- `readout.py` gives missing arms their rows, and checks the arms' sizes, their totals and the covariates' balance.
- `looks.py` makes intervals and p-values allow for a look every day.
- `verdicts.py` corrects the p-values, and gives each row its verdict and each variant its decision.
"""
