"""The SQL that reduces a source to cells. A cell holds the sums or the values of one unit, or of a bucket of units.

In reading order:

- clauses: lays out generated SQL.
- sql_fragments: small expressions for keys, buckets and casts.
- population: picks the rows that count, and evaluates the user's SQL on them.
- plan: decides what the cells hold, and which groups are pooled into buckets.
- printing: writes the queries from rows to units, and from units to cells.
- reduction: puts those steps together for a request.
- points: lists the values that quantiles and AUCs need.
- quantile_brackets: brackets a large group's quantiles, and rounds its other values.
- segments: gives each segment its rest and the whole, for `heterogeneity`.
- calendars: reads units as dates, and finds the periods that a group lacks.
- logs/: makes an experiment's units from raw logs of exposures and events.
- sketches/: stores cells, and merges stored ones.
"""
