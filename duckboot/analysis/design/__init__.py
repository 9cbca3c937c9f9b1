"""What a resample draws: each arm's cells, their layout and their design."""
