"""A result's rows and columns."""
