"""Runs a query that `duckboot.queries` has taken apart."""
