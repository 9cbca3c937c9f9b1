"""Results as people and programs receive them: terminal tables, pages, plots and files.

- `wording.py` writes numbers, intervals and labels as text.
- `sections.py` holds a metric's rows as lines of text.
- `footnotes.py` gathers the rows' notes by weight.
- `readout.py` arranges a whole result in sections. Every output for people starts from it.
- `summary/` says in sentences what a result means.
- `pictures/` says what to draw, as plain data.
- `sheet.py` puts the summary and the pictures in the order of a page, and makes each experiment a part of its own.
- `overview.py` gives each of several experiments a row.
- `contents.py` puts the overview, the parts and their shared notes together.
- `document.py` is what a command writes. It picks one of the renderers below.
- `terminal.py`, `markdown.py`, `page/` (HTML) and `plots/` (matplotlib) render for people.
- `formats.py` writes CSV, JSON and Parquet for programs.
- `progress.py` shows a progress bar.
"""
