"""These files read out an experiment, once the rows of all its groups are in.

- `readout.py` gives missing arms their rows, and runs the checks on each day's look.
- `validity.py` has those checks: of the arms' sizes, of totals and of the covariates' balance.
- `looks.py` makes intervals and p-values allow for a look every day.
- `verdicts.py` corrects the p-values, and gives each row its verdict.
- `decisions.py` turns a variant's verdicts into one decision, with the reason.
"""
