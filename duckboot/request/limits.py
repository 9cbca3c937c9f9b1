"""The stated limits. Input past one is refused before the work starts."""

RESAMPLES = 10_000_000
GROUPS = 100_000  # groups of `by`, times the daily looks
SEGMENTS = 100  # groups that `heterogeneity` compares
ARMS = 1_000
PAIRED_ARMS = 100  # arms, where each is compared with every other
BAND = 2_000  # rows of one metric whose intervals hold together
METRICS = 500
COEFFICIENTS = 100  # coefficients of one model
EXPRESSION_DEPTH = 100  # levels of nesting in a user's expression
EXPRESSION_LENGTH = 20_000  # characters in a user's expression
FUTURE = 1_000_000_000  # new units that `future` gives a range for
PERIODS = 10_000  # coming periods of a forecast
FORECAST_ROWS = 2_000_000
REPLICATES = 200_000_000  # resampled values that are handed back to the user
QUERY_GROUPS = 20_000
QUERY_REPLICATES = 30_000_000
DERIVED = 1_000_000_000  # figures × resamples, where a query or a window computes on the resampled figures
HANDED_OVER = 5_000_000  # rows of a temporary table that `boot_query` reads
PERMUTED = 999_999_999  # units in a permutation test; NumPy's limit on a hypergeometric draw
LOOKS = 366  # days of a sequential test
EXPERIMENTS = 500  # in one call, each of which reads the logs for itself
