"""Saved analyses are a TOML file of requests, which `duckboot.run` and the `run` command carry out together.

- `parsing.py` reads the file: its analyses, its saved metrics and its named sources.
- `sources.py` opens each source once, for all the analyses that read it.
- `running.py` runs the analyses, and goes on past one that fails.
"""
