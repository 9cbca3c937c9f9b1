"""The result that `ci`, `compare`, `forecast` and `query` return in Python."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from duckboot.results.result_rows import ResultRows
from duckboot.results.rows import R

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Result(ResultRows[R]):
    """A result is a sequence of rows that can show themselves in a terminal, a notebook or a plot."""

    def plot(
        self, kind: Literal["intervals", "distribution"] = "intervals", *, ax: "Axes | Iterable[Axes] | None" = None
    ) -> "Figure":
        """Draw the intervals, or the bootstrap distributions, and return the figure.

        `ax` is one Axes for all the metrics, or one for each.
        """
        from duckboot.report.plots import figure

        return figure(self, kind, ax)

    def __repr__(self) -> str:
        from duckboot.report.terminal import text

        return text(self)

    def _repr_html_(self) -> str:
        from duckboot.report.page import result_fragment

        return result_fragment(self)
