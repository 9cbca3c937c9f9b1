"""Finds out what the names in a query stand for."""
