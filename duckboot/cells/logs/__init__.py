"""Who is in an experiment, since when, and which of their events count."""
