"""What `ci` and `compare` return in Python."""

from typing import TYPE_CHECKING

from duckboot.results.result_rows import ResultRows
from duckboot.results.rows import R

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(ResultRows[R]):
    """Rows that can show themselves in a terminal, a notebook or a plot."""

    def plot(self) -> "Figure":
        from duckboot.report.plots import figure

        return figure(self)

    def __repr__(self) -> str:
        from duckboot.report.terminal import text

        return text(self)

    def _repr_html_(self) -> str:
        from duckboot.report.page import fragment

        return fragment(self)
