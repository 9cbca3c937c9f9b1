"""From the draws to the columns of a result row."""
