"""The stated limits. Input past one is refused before the work starts."""

RESAMPLES = 10_000_000
GROUPS = 100_000
SEGMENTS = 100
ARMS = 1_000
PAIRED_ARMS = 100  # where each meets every other
BAND = 2_000  # rows of one metric whose intervals hold together
METRICS = 500
COEFFICIENTS = 100
EXPRESSION_DEPTH = 100
EXPRESSION_LENGTH = 20_000
FUTURE = 1_000_000_000
PERIODS = 10_000
FORECAST_ROWS = 2_000_000
REPLICATES = 200_000_000
QUERY_GROUPS = 20_000
QUERY_REPLICATES = 30_000_000
DERIVED = 1_000_000_000  # figures × resamples
HANDED_OVER = 5_000_000  # rows of a temporary table
PERMUTED = 999_999_999  # units; NumPy's limit on a hypergeometric draw
LOOKS = 366
FETCHED = 5_000_000  # rows from a warehouse
