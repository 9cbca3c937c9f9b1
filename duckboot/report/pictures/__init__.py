"""What each picture shows is worked out here, as plain data. `page/` draws it in HTML, and `plots/` with matplotlib.

- `scales.py` makes axes, for numbers and for time.
- `shapes.py` defines the two kinds of picture: a Forest and a Chart.
- `forests.py` makes forest plots, which have an interval on each row.
- `charts.py` makes charts along time: series, forecasts, sequential tests and survival curves.
- `chapters.py` chooses a result's pictures, and their order.
"""
