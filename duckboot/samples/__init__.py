"""Cells in memory, and each arm's share of them."""
