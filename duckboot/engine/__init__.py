"""Runs a request: its statement, its batches of cells, and its result table."""
