"""What forests and charts share: the look of their axes, and their titles."""

from matplotlib.axes import Axes
from matplotlib.axis import Axis

from duckboot.report.pictures.scales import Scale
from duckboot.report.plots.lettering import INK, RULE, SOFT, lettered, wrapped

TITLE = 45  # characters


def dress(axes: Axes, title: str) -> None:
    axes.set_axisbelow(True)
    axes.tick_params(length=0, labelsize=9, labelcolor=INK)
    axes.spines[:].set_visible(False)
    style = lettered(wrapped(title, TITLE), fontsize=10, fontweight="bold")
    axes.set_title(style.pop("text"), loc="left", **style)


def lay_out(axis: Axis, scale: Scale, caption: list[str], with_grid: bool = True) -> None:
    axis.set_ticks([tick.value for tick in scale.ticks], [tick.text for tick in scale.ticks])
    axis.label.set(**lettered(caption, color=SOFT))
    if with_grid:
        axis.grid(color=RULE, linewidth=0.6)
