"""The coming periods of a series."""
