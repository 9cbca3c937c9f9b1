"""A survival curve, from the rows that one call gives for a list of times."""

import re
from collections.abc import Sequence

import numpy as np

from duckboot.metrics.plan import name_of
from duckboot.report.lines import Section
from duckboot.report.pictures.forests import forest
from duckboot.report.pictures.scales import numbers
from duckboot.report.pictures.series import Placed, cut, largest, series_of
from duckboot.report.pictures.shapes import Chart, Series
from duckboot.report.pictures.timelines import axis_for
from duckboot.report.readout import Readout
from duckboot.report.wording import label
from duckboot.request import times
from duckboot.request.errors import UsageError

_CALL = re.compile(r"\s*survival\s*\(", re.IGNORECASE)


def curves(readout: Readout) -> list[tuple[Chart, list[Section]]]:
    """Each curve, with the sections that it stands for."""
    if readout.spec.decision.history or readout.spec.inference.periods or readout.result.query:
        return []
    found = []
    for name in (name_of(each) for each in readout.spec.metrics if isinstance(each, str) and _CALL.match(each)):
        own = {
            _metric(each)[len(name) + 1 :]: each for each in readout.sections if _metric(each).startswith(f"{name}.")
        }
        places, caption = _times(list(own))
        if len(places) > 1:
            ordered = sorted(zip(places, own.values(), strict=True), key=lambda each: each[0])
            found.append((_curve(readout, readout.title(name), ordered, caption), list(own.values())))
    return found


def _metric(section: Section) -> str:
    return section.lines[0].row.metric


def _times(names: list[str]) -> tuple[list[float], str]:
    """From the ends of the rows' names, which are numbers or lengths of time."""
    try:
        return list(map(float, names)), "time"
    except ValueError:
        pass
    try:
        return [times.duration(each, "at", may_be_zero=True) / times.DAY for each in names], "days"
    except UsageError:
        return [], ""


def _curve(readout: Readout, title: str, sections: Sequence[tuple[float, Section]], caption: str) -> Chart:
    """A comparison has no interval for an arm's own share, so its curves have no bands."""
    paths: dict[str, Placed] = {}
    shares: dict[str, dict[float, float | None]] = {}
    for place, section in sections:
        for line in section.lines:
            for side in ("control", "variant") if readout.compares else ("",):
                name = ", ".join(filter(None, [readout.group(line.row), side and label(line.row[side])]))
                paths.setdefault(name, []).append((place, line))
                shares.setdefault(name, {})[place] = line.row[f"{side}_estimate" if side else "estimate"]
    sizes = [path[0][1].row["variant_units" if readout.compares else "units"] for path in paths.values()]
    series = [
        Series(name, colour, *np.array(list(shares[name].items()), dtype=float).T)
        if readout.compares
        else series_of(name, colour, path)
        for colour, (name, path) in enumerate(largest(paths, sizes).items())
    ]
    quantity = "Share that outlasts the time" + ("" if readout.compares else f", with {readout.interval}")
    values = np.concatenate([[0, 1], *(each.y for each in series)])
    is_share = bool(np.nanmax(values) <= 1)
    return Chart(
        title,
        axis_for(np.array([place for place, _ in sections]), False, caption),
        numbers(np.nanmin(values), np.nanmax(values), quantity, percent=is_share, padding=0.03, upright=True),
        series,
        remark=f"Straight lines join the times that were asked for. {cut(len(paths))}".rstrip(),
        figures=[] if readout.compares else [forest(readout, [section for _, section in sections])],
    )
