"""This folder holds cells in memory. A cell has the sums of one unit, of one bucket of units, or of some tied rows.

The files, in reading order:

- `cells`: the cells of a batch of groups, as typed columns.
- `sample`: one arm's share of those cells.
- `sorting`: an order for a sample's cells that does not depend on the order of the rows.
"""
