"""What a check reports, and how that is shown."""

import textwrap
from collections import Counter
from dataclasses import asdict, dataclass

import pyarrow as pa

from duckboot.ids.columns import checks_ids
from duckboot.report.pictures.shapes import Chapter, TextTable
from duckboot.report.readout import describe_filter
from duckboot.report.sheet import Sheet
from duckboot.report.summary import Summary
from duckboot.report.wording import Sentence, prose
from duckboot.request.errors import quote_names
from duckboot.request.spec import Spec
from duckboot.results.listing import Listing
from duckboot.support.messages import spell_marks

# These are the checks on an experiment's logs, which raise the flags of the same names in `compare`.
HEALTH_CHECKS = {
    "sample_ratio": "Arms of the wrong size",
    "crossover": "Units that changed arms",
    "stale_source": "Events that stopped arriving",
    "exposures_stopped": "Events from after the test",
    "unmatched_events": "Events without a unit",
    "early_difference": "Arms that differ before exposure",
}
UNREADABLE = "invalid_design"  # the flag that `compare` gives to one of several experiments that it cannot read
CHECKS = {
    "repeated_id": "Rows that belong together",
    "crossed_arms": "Units in more than one arm",
    "autocorrelation": "Dependence along a date",
    "duplicate_rows": "Duplicate rows",
    "influential_unit": "A unit that sways a metric",
    **HEALTH_CHECKS,
    UNREADABLE: "A test that cannot be read",
}


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One reason to doubt a result, with a note that gives the cure."""

    check: str  # one of CHECKS
    column: str | None = None
    metric: str | None = None
    widening: float | None = None  # the right interval's width over that of the one asked for
    count: int | None = None  # of ids, of periods, or of surplus rows
    shift: float | None = None  # how far the estimate or the difference moves without the unit
    note: str
    experiment: str | None = None  # the test that it concerns, if there are several

    def __post_init__(self) -> None:
        object.__setattr__(self, "note", spell_marks(self.note))

    @property
    def description(self) -> str:
        """Return the note, after the name of its test if there are several."""
        return self.note if self.experiment is None else f"In {self.experiment!r}: {self.note}"


_SCHEMA = pa.schema(
    {
        "check": pa.string(),
        "column": pa.string(),
        "metric": pa.string(),
        "widening": pa.float64(),
        "count": pa.int64(),
        "shift": pa.float64(),
        "note": pa.string(),
    }
)


def _checks_not_tried(spec: Spec, dates: list[str]) -> dict[str, str]:
    """Return the checks that the request left no way to make, each with the reason. `dates` were tried as the time."""
    population, reasons = spec.population, {}
    if not checks_ids(spec) or spec.sampling.frequency:
        reasons["repeated_id"] = "the request settles which rows belong together"
    if not dates:
        reasons["autocorrelation"] = "no column of dates could be the [[time]]"
    if not population.has_raw_logs:
        tried = {"sample_ratio"}
        if population.exposed_at:
            tried.add("crossover")
        if population.event_time and population.as_of:
            tried.add("stale_source")
        reasons |= {name: "give [[exposed_at]] and [[event_time]]" for name in HEALTH_CHECKS if name not in tried}
    if spec.decision.split == "any" and not population.exposed_at:
        reasons["sample_ratio"] = "give the planned [[split]]"
    if not population.variant:
        reasons |= dict.fromkeys(["crossed_arms", *HEALTH_CHECKS], "only for an experiment, with [[variant]]")
    return reasons


class Findings(Listing[Finding]):
    """What `check` returns. `ids` and `dates` are the columns that were tried as the unit and as the time."""

    def __init__(self, findings: list[Finding], ids: list[str], dates: list[str], spec: Spec) -> None:
        schema = _SCHEMA.insert(0, pa.field("experiment", pa.string())) if spec.population.experiment else _SCHEMA
        super().__init__(findings, pa.Table.from_pylist([asdict(finding) for finding in findings], schema))
        self.ids, self.dates, self._filter = ids, dates, describe_filter(spec.population.where)
        self._not_tried = _checks_not_tried(spec, dates)

    def _scope(self) -> str:
        """Return a sentence on what was looked for and which columns were tried, to show what was not checked."""
        tried = [
            spell_marks(f"{quote_names(names)} as [[{role}]]")
            for role, names in (("unit", self.ids), ("time", self.dates))
            if names
        ]
        faults = ["repeated ids"]
        if "crossed_arms" not in self._not_tried:
            faults.append("crossed arms")
        if "crossover" not in self._not_tried:
            faults.append("faults in the logs")
        scope = f"Looked for {', '.join(faults)}, autocorrelation, duplicate rows and influential units"
        if self._filter:
            scope += f" in the rows {self._filter}"
        return f"{scope}; tried {' and '.join(tried)}." if tried else f"{scope}."

    def text(self, width: int = 80) -> str:
        """Return a paragraph for each finding, and one on what was looked for."""
        paragraphs = [*([f"{each.check}: {each.description}" for each in self] or ["Nothing found."]), self._scope()]
        return "\n\n".join(textwrap.fill(prose(each), width, break_on_hyphens=False) for each in paragraphs)

    def sheet(self) -> Sheet:
        """Return what a page shows: a sentence for each finding, and a table that counts each check's findings."""
        doubts = [Sentence(f"{CHECKS[each.check]}.", prose(each.description)) for each in self]
        clean = [] if doubts else [Sentence("Nothing found.", "No check gives a reason to doubt the result.", "good")]
        counts = Counter(each.check for each in self)
        nothing = dict.fromkeys(CHECKS, "none") | {
            name: spell_marks(f"not tried: {why}") for name, why in self._not_tried.items()
        }
        rows = [[name, words, f"{counts[name]:,}" if counts[name] else nothing[name]] for name, words in CHECKS.items()]
        if not counts[UNREADABLE]:
            rows = [row for row in rows if row[0] != UNREADABLE]
        table = TextTable(["check", "looks for", "found"], [False, False, False], rows)
        summary = Summary(doubts=doubts, findings=clean)
        return Sheet(
            "Checks of the assumptions", self._filter, summary, [Chapter(table=table)], method=prose(self._scope())
        )

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        from duckboot.report.page import fragment

        return fragment(self.sheet())
