"""Sketches: sums by bucket of the unit's hash, which merge by appending rows. docs/sketch-format.md is the format."""
