"""A forecast as a fan after its history."""

from statistics import fmean

import numpy as np

from duckboot.report.lines import Section
from duckboot.report.pictures.forests import forest
from duckboot.report.pictures.scales import numbers
from duckboot.report.pictures.series import Placed, columns_of, cut, largest
from duckboot.report.pictures.shapes import Band, Chart, Series
from duckboot.report.pictures.timelines import axis_for
from duckboot.report.readout import Readout
from duckboot.results.rows import Fan
from duckboot.support.arrays import Floats


def fan(readout: Readout, section: Section) -> Chart | None:
    """None if no series has a forecast."""
    fans: dict[str, Fan] = {}
    paths: dict[str, Placed] = {}
    for start, line in enumerate(section.lines):
        if own := readout.result.fans.get(line.position):
            name = ", ".join(readout.labels(line.row))
            fans[name], paths[name] = own, list(zip(_places(own.coming), section.lines[start:], strict=False))
    if not fans:
        return None
    drawn = largest(paths, [fmean([abs(line.span[0] or 0) for _, line in path]) for path in paths.values()])
    series = [each for colour, name in enumerate(drawn) for each in _series(name, colour, fans[name], paths[name])]
    bounds = [ends for each in series for band in each.bands for ends in (band.low, band.high)]
    values = np.concatenate([*(each.y for each in series), *bounds])
    values = values[np.isfinite(values)]
    dated = next(iter(fans.values())).past.dtype.kind == "M"
    return Chart(
        section.heading,
        axis_for(np.concatenate([each.x for each in series]), dated, str(readout.spec.sampling.time)),
        numbers(values.min(), values.max(), f"History, then the forecast with its {readout.interval}", upright=True),
        series,
        remark=f"The darker part is the middle half of the range. {cut(len(fans))}".rstrip(),
        figures=[forest(readout, [section], section.metric)],
    )


def _places(periods: np.ndarray) -> Floats:
    is_dated = periods.dtype.kind == "M"
    return (periods - np.datetime64(0, "s")) / np.timedelta64(1, "D") if is_dated else periods.astype(float)


def _series(name: str, colour: int, own: Fan, path: Placed) -> list[Series]:
    """An open side of the range ends where the middle half does."""
    x, y, low, high = columns_of(path)
    quartiles = own.quartiles[:, : len(x)]
    bands = [Band(x, *np.where(np.isinf([low, high]), quartiles, [low, high])), Band(x, *quartiles)]
    return [Series(name, colour, _places(own.past), own.values), Series("", colour, x, y, bands, dashed=True)]
