"""The outputs, on results built by hand."""

import csv
import io
import json
import math
import re
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from markdown_it import MarkdownIt
from reports import HOSTILE, awkward, comparison, crowd, daily, hostile, interval, remarks, result_of, shown, written
from rich.cells import cell_len

from duckboot.notes import Note
from duckboot.report import formats, progress, terminal
from duckboot.report.document import Document, Exhibit
from duckboot.report.footnotes import NotedRow, gather_footnotes
from duckboot.report.readout import Readout
from duckboot.report.summary import Summary
from duckboot.report.wording import decimal_places, figure
from duckboot.request.errors import DuckbootError


def sentences(readout):
    summary = Summary.of(readout)
    return [*summary.doubts, *summary.findings]


@pytest.mark.parametrize(
    ("estimate", "margin", "shown"),
    [
        (0.190201, 0.0036, "0.1902"),
        (52.456264, 2.6, "52.5"),
        (1234567.891, 52_000, "1,234,568"),
        (1e9 + 0.123456, 0.02, "1,000,000,000.123"),
        (3.14159e-12, 2e-13, "3.14e-12"),
        (2.71828e20, 3e18, "2.718e+20"),
        (7.0, 0.0, "7"),
        (1 / 3, math.inf, "0.333333"),
    ],
)
def test_digits_suit_the_interval(estimate, margin, shown):
    assert figure(estimate, decimal_places(estimate, estimate - margin, estimate + margin)) == shown


def test_a_comparison_reads_in_80_columns():
    result = result_of(comparison(0.1902, -0.0082, 0.0051, "avg(kept)"), comparison(52.456, -1.157, 2.6, "avg(rounds)"))
    lines = repr(result).splitlines()
    assert max(map(cell_len, lines)) <= 80
    kept, rounds = (line for line in lines if line.startswith("  B"))
    assert re.search(r"0\.1820 +-4\.3% +-7\.0% to -1\.6% .*│.* lower$", kept)
    assert re.search(r"51\.3 +-2\.2% +-7\.2% to \+2\.8% .*┿.* inconclusive$", rounds)


@pytest.mark.parametrize("difference", [0.00101, -0.00101, 0.00099])
def test_the_bar_touches_zero_only_if_the_interval_does(difference):
    result = result_of(comparison(1, difference, 0.001, group={"g": 1}), comparison(1, 0.5, 0.1, group={"g": 2}))
    line = next(line for line in terminal.text(result).splitlines() if " B " in line and "against" not in line)
    assert ("┿" in line) == (abs(difference) < 0.001)


def test_long_labels_lose_nothing():
    name = "a long name of a segment, " * 2 + "日本語"
    text = terminal.text(result_of(comparison(10, 1, 2, group={"g": name}), comparison(10, 1, 2, group={"g": "x"})))
    assert name in text and text.count("inconclusive") == 2
    assert max(map(cell_len, text.splitlines())) <= 80


def test_missing_and_open_figures():
    sections = Readout(awkward()).sections[:2]
    cells = {line.cells["group"]: line.cells for section in sections for line in section.lines}
    assert cells["open"]["interval"] == "at least +5.0%"
    assert cells["NULL"]["interval"] == "n/a"
    assert cells["zero"]["interval"] == "-1.0 to +3.0"
    assert cells["near zero"]["interval"] == "-1.00 to +3.00"
    assert not re.search(r"\b(nan|inf|None)\b", terminal.text(awkward()))
    assert json.loads(written(awkward(), "json"), parse_constant=pytest.fail)[1]["difference_high"] is None
    assert written(awkward(), "png").startswith(b"\x89PNG")


def test_each_sentence_of_the_notes_is_said_once():
    many = remarks("Read 2.5 as text.", "Few units.", "Get more.")
    rows = [NotedRow(each, "x", name) for name, each in zip("abc", [many, many[:1], many], strict=True)]
    notes = gather_footnotes(rows).cautions
    assert [(note.text, note.rows, note.number) for note in notes] == [
        ("Read 2.5 as text.", (0, 1, 2), None),
        ("Few units. Get more.", (0, 2), 1),
    ]


def test_checks_reach_every_output_for_people(capsys):
    result, checks = result_of(interval(3, 1)), [Note("check_finding", text="user_id repeats.")]
    Document([Exhibit(result, checks=checks)]).show("table")
    assert "Check: user_id repeats." in capsys.readouterr().err
    assert b"id repeats." in written(result, "md", checks=checks)
    assert b"id repeats." in written(result, "html", checks=checks)


def test_the_verdict_in_words():
    result = result_of(
        comparison(10, -1, 0.5, "speed", verdict="better"),
        comparison(10, 1, 2, "spend", flags=["sample_ratio"]),
        split="equal",
    )
    assert [(each.claim, each.tone) for each in sentences(Readout(result))] == [
        ("The arms' sizes do not match the planned split.", "bad"),
        ("speed is 10.0% lower in B than in A, which is better.", "good"),
        ("With arms of unequal size, spend shows no clear difference between B and A.", "unclear"),
    ]
    many = crowd()
    higher = sum(row.verdict == "higher" for row in many)
    [tally] = sentences(Readout(many))
    assert f"higher in {higher}" in tally.claim and "of 500 comparisons" in tally.claim


def test_unequal_arms_are_not_held_to_a_split_that_nobody_gave():
    warning, verdict = sentences(Readout(result_of(comparison(10, 1, 0.5, flags=["sample_ratio"]))))
    assert warning.claim == "The arms differ in size by more than chance." and "planned" not in warning.detail
    assert "10.0% higher" in verdict.claim


def test_an_invalid_row_is_no_win_and_its_cause_comes_first():
    row = comparison(10, 1, 0.5, "spend", verdict="invalid", flags=["sample_ratio", "covariate_imbalance"])
    outputs = shown(result_of(row, goals={"spend": "higher"}))
    for kind, text in outputs.items():
        assert "No verdict: a covariate differs between the arms." in text and "invalid" in text, kind
        assert "planned split" not in text and "higher in" not in text, kind
        assert kind == "svg" or text.index("No verdict") < text.index("+10.0%"), kind
    assert not re.search('class="[^"]*(good|clear)', outputs["html"])
    assert set(re.findall("#(?:157347|1d5fbf|b86e00)", outputs["svg"])) == {"#b86e00"}


def test_a_tally_counts_invalid_rows_apart():
    invalid = {"verdict": "invalid", "flags": ["erased_by_cap"]}
    kinds = [(1, {"verdict": "better"}), (0, {}), (0, {}), (3, invalid), (3, invalid)]
    rows = [comparison(10, change, 0.5, "x", {"g": g}, **rest) for g, (change, rest) in enumerate(kinds)]
    cause, tally = sentences(Readout(result_of(*rows)))
    assert cause.claim == "No verdict on g = 3; g = 4: the cap erased the data."
    assert tally.claim == "x is better in 1 of 3 comparisons, and has no verdict in 2 more."
    assert tally.tone == "caution" and "+30" not in tally.detail
    _, tally = sentences(Readout(result_of(*(comparison(10, 3, 1, "x", {"g": g}, **invalid) for g in range(4)))))
    assert tally.claim == "x has no verdict in any of 4 comparisons."


@pytest.mark.parametrize(("base", "p"), [(4, "0.90"), (-4, "<0.001")])
def test_the_gap_tests_what_the_table_shows(base, p):
    gaps = {"gap_p_value": 1e-5, "lift_gap_p_value": 0.9}
    rows = [comparison(level, abs(level) / 10, 0.1, group={"g": level}, **gaps) for level in (base, 20)]
    [section] = Readout(result_of(*rows, heterogeneity=True)).sections
    assert [line.cells["gap"] for line in section.lines] == [p, p]


@pytest.mark.parametrize("base", [-0.2, 0])
def test_the_difference_leads_unless_every_control_is_positive(base):
    bases = {"a": base, "b": 0.25, "c": 0.25}
    result = result_of(*(comparison(each, 0.5, 0.1, group={"g": g}) for g, each in bases.items()))
    for kind, text in shown(result).items():
        assert "+200%" not in text and ("Difference" if kind == "svg" else "+0.50") in text, kind
    narrow = "".join(segment.text for segment in terminal.table(Readout(result), 40))
    assert narrow.count("+0.50") == 3


def test_the_difference_leads_for_a_metric_that_can_be_negative():
    result = result_of(comparison(0.25, 0.5, 0.1))
    assert "+200%" in terminal.text(result)
    result = result_of(comparison(0.25, 0.5, 0.1, signed=True))
    assert not any("+200%" in text for text in shown(result).values()) and "+0.50" in terminal.text(result)


def test_hostile_labels_in_a_terminal():
    text = terminal.text(hostile())
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", text)
    assert "[red]a[/red]" in text and r"\x1b[31mred\x9b" in text


def test_hostile_labels_in_markdown():
    tokens = MarkdownIt("commonmark").enable("table").parse(written(hostile(), "md").decode())
    inline = [child for token in tokens for child in token.children or ()]
    assert [child.type for child in inline if child.type != "text"] == ["strong_open", "strong_close"]  # the subject
    assert {each for each in HOSTILE if each.isprintable()} | {r"a|b\nc"} <= {child.content for child in inline}


def test_hostile_labels_in_a_plot():
    texts = [each.text for each in ElementTree.fromstring(written(hostile(), "svg")).findall(".//{*}text")]
    assert HOSTILE[3] + HOSTILE[0] in texts
    assert {"_a", "$b$"} <= {
        each.text for each in ElementTree.fromstring(written(daily(), "svg")).findall(".//{*}text")
    }


def test_csv_defuses_formulas_and_keeps_numbers():
    labels = ["=1+1", "+a", "-a", "@a", " =1", "-5", "-1.5e3", "a\nb", "\x1b[2J", None]
    table = pa.table({"=x": labels, "y": [-0.1 - 0.2] * 10, "flags": [["a", "b"]] * 10})
    header, *rows = csv.reader(io.StringIO(written(table, "csv").decode()))
    assert header == ["'=x", "y", "flags"]
    assert [row[0] for row in rows] == ["'=1+1", "'+a", "'-a", "'@a", "' =1", "-5", "-1.5e3", "a\nb", r"\x1b[2J", ""]
    assert float(rows[0][1]) == -0.1 - 0.2 and json.loads(rows[0][2]) == ["a", "b"]


@pytest.mark.parametrize("rows", [slice(0), slice(1), slice(None)])
@pytest.mark.parametrize("names", [["x"], ["label"], ["label", "n", "x"]])
def test_csv_and_json_are_written_as_python_writes_them(rng, names, rows):
    drawn = rng.normal(size=300) * 10.0 ** rng.integers(-8, 20, 300)
    x = [None, 0.0, -0.0, math.inf, math.nan, 1e-4, 9e-5, 1e10, 1e16, *drawn.tolist(), *drawn.round().tolist()]
    x *= formats.BATCH // len(x) + 1  # enough for a second batch
    labels = rng.choice(np.array(["", None, "a,b", 'say "é"', "two\nlines", "plain"]), len(x))
    table = pa.table({"label": labels, "n": [None, *range(1, len(x))], "x": x}).select(names)[rows]
    expected = io.StringIO()
    csv.writer(expected, lineterminator="\n").writerows([names, *(row.values() for row in table.to_pylist())])
    assert written(table, "csv").decode() == expected.getvalue()
    lines = (re.sub("Infinity|NaN", "null", json.dumps(row)) for row in table.to_pylist())
    assert written(table, "json").decode() == "[" + ",\n ".join(lines) + "]\n"


def test_json_is_exact_and_drops_no_column():
    assert [row["variant"] for row in json.loads(written(hostile(), "json"))] == HOSTILE
    with pytest.raises(DuckbootError, match="same name"):
        written(pa.table([[1], [2]], names=["a", "a"]), "json")


def test_a_plot_draws_the_intervals():
    [axes] = result_of(comparison(10, 1, 0.5, group={"g": 1}), comparison(10, -2, 1, group={"g": 2})).plot().axes
    ends = [segment[:, 0] for segment in axes.collections[0].get_segments()]
    np.testing.assert_allclose(ends, [[0.05, 0.15], [-0.3, -0.1]])
    assert axes.get_xlim()[0] < -0.3 and axes.get_xlim()[1] > 0.15
    [axes] = daily().plot().axes
    assert [len(line.get_xdata()) for line in axes.lines] == [30, 30]


def test_a_notebook_gets_a_short_escaped_table():
    assert "<script>" not in hostile()._repr_html_() and "&lt;script&gt;" in hostile()._repr_html_()
    assert "and 300 more rows" in crowd()._repr_html_()
    assert "and 440 more rows" in repr(crowd())


def test_progress_shows_only_in_a_terminal(capsys, monkeypatch):
    def drawn():
        with progress.bar() as update:
            update(None)
            update(0.5)
        return capsys.readouterr()

    assert drawn() == ("", "")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    out, err = drawn()
    assert out == "" and "50%" in err and err.endswith("\x1b[2K")
