"""These files forecast the coming periods of a series. In reading order:

- `period_format.py` reads how the time column writes its periods, so that the coming ones can be written alike.
- `period_values.py` works out the metric in each past period.
- `history.py` lays those values on a calendar, and says which periods are empty or no guide.
- `paths.py` draws paths of the coming periods, from the forecasts that the past has judged best.
- `forecasts.py` turns the paths into result rows.
"""
