"""A wide result for reading: a line for each group, with the metrics side by side."""

from copy import copy
from dataclasses import replace

from duckboot.report.lines import DisplayColumn, Line, Section
from duckboot.report.readout import Readout
from duckboot.results.wide import ENDINGS


def side_by_side(readout: Readout) -> Readout:
    """The same readout with one section, which has no heading."""
    lines: dict[int, Line] = {}
    marks: dict[int, set[int]] = {}
    figures = []
    for place, section in enumerate(readout.sections):
        keys = [f"metric{place}{ending}" for ending in ENDINGS]
        figures += [DisplayColumn(key, section.metric + ending) for key, ending in zip(keys, ENDINGS, strict=True)]
        for line in section.lines:
            group = readout.wide_places[line.position]
            joined = lines.setdefault(group, replace(line, cells={"group": line.cells["group"]}))
            joined.cells |= {key: line.cells[name] for key, name in zip(keys, ("estimate", "low", "high"), strict=True)}
    for note in readout.notes:
        for index in note.rows if note.number else ():
            marks.setdefault(readout.wide_places[index], set()).add(note.number or 0)
    for group, numbers in marks.items():
        lines[group].cells["marks"] = f"[{','.join(map(str, sorted(numbers)))}]"
    wide = copy(readout)
    before, after = ([each for each in readout.columns if each.key == key] for key in ("group", "marks"))
    wide.columns, wide.sections = (
        [*before, *figures, *after],
        [Section("", lines=[lines[each] for each in dict.fromkeys(readout.wide_places[at] for at in readout.order)])],
    )
    return wide
