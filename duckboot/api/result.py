"""What `ci` and `compare` return in Python."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from duckboot.results.result_rows import ResultRows
from duckboot.results.rows import R

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Result(ResultRows[R]):
    """Rows that can show themselves in a terminal, a notebook or a plot."""

    def plot(
        self, kind: Literal["intervals", "distribution"] = "intervals", *, ax: "Axes | Iterable[Axes] | None" = None
    ) -> "Figure":
        """The intervals, or the bootstrap distributions. `ax` is one Axes for all the metrics, or one for each."""
        from duckboot.report.plots import figure

        return figure(self, kind, ax)

    def __repr__(self) -> str:
        from duckboot.report.terminal import text

        return text(self)

    def _repr_html_(self) -> str:
        from duckboot.report.page import result_fragment

        return result_fragment(self)
