"""Text files, JSON and workbooks as people save them."""

import bz2
import gzip
import os
from datetime import date, datetime
from pathlib import Path

import duckdb
import openpyxl
import pyarrow as pa
import pytest
from versions import only_duckdb_2

from duckboot import DuckbootError, UsageError
from duckboot.sources import FileOptions, files, opened, resolve

EXAMPLE = Path(__file__).parent.parent / "examples" / "experiment.csv"
CLEAN = [("a", 1.5), ("b", 2000.0)]
CON = duckdb.connect()


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content, name="data.csv"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def select(path, what="*", **options):
    """The rows, which SQL must give too unless it refuses the file."""
    with opened(path, CON, FileOptions(**options)) as source:
        rows = CON.execute(f"SELECT {what} FROM {source.sql} AS t").fetchall()
    if not options:
        try:
            assert CON.execute(f"SELECT {what} FROM {resolve(path).sql} AS t").fetchall() == rows
        except DuckbootError as error:
            assert "SQL cannot read it" in str(error)
    return rows


def notes(path):
    with opened(path, CON, FileOptions()) as source:
        return " ".join(map(str, source.notes))


def refused(message):
    return pytest.raises((DuckbootError, duckdb.InvalidInputException), match=message)


def test_a_clean_file_reads_as_in_duckdb():
    ours, theirs = CON.sql(f"FROM {resolve(str(EXAMPLE)).sql}"), CON.read_csv(str(EXAMPLE))
    assert (ours.columns, ours.types, ours.fetchall()) == (theirs.columns, theirs.types, theirs.fetchall())


@pytest.mark.parametrize(
    "text",
    [
        "arm,x\na,1.5\nb,2000",
        '\ufeff"arm",x\r\na,1.5\r\nb,2000\r\n',
        "arm,x\ra,1.5\rb,2e3\r",
        "arm,x\r\na,1.5\nb,2000\r\n",
        'arm,x,"two\nlines"\r\na,1.5,\r\nb,2000,\r\n',
        'arm,x,"two\r\nlines"\na,1.5,\nb,2000,\n',
        "Title\r\narm,x\na,1.5\nb,2000\n",
        "arm\tx\na\t1.5\nb\t2000\n",
        "arm|x\na|1.5\nb|2000\n",
        "arm;x\na;1,5\nb;2000\n",
        "sep=;\narm;x\na;1,5\nb;2.000\n",
        "arm;x\na;1,5\nb;2\u00a0000,0\n",
        'arm,x\na,1.5\nb,"2,000"\n',
        'arm , x \n a , 1.5\nb,  "2000"\n',
        "Results\n\narm,x\na,1.5\nb,2000\n",
        'Results,\n"Week\none",\n,\narm,x\na,1.5\nb,2000\n',
        "Results, in euros\narm;x\na;1,5\nb;2000\n",
        "# By Ann, in euros\n# Week 1\narm,x\na,1.5\nb,2000\n",
        "Rows,2\narm,x,y,z\na,1.5,1,1\nb,2000,1,1\n",
        "Who,,Values\narm,y,x\na,1,1.5\nb,1,2000\n",
        ",arm,x\n0,a,1.5\n1,b,2000\n",
        "arm,x,\na,1.5\nb,2000,\n",
        "arm,x\n\na,1.5\n  \nb,2000\n,\n,\n",
        "arm,x\na,1.5\n,\nb,2000\n",
        "arm,x\na,1.5\nb,2000\nTotal,2001.5\n",
    ],
)
def test_layouts(text):
    assert select(saved(text), "arm, x") == CLEAN


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,5", "2,25"], [1.5, 2.25]),
        (["1", "", "2,5", "3,5"], [1, 2.5, 3.5]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1,234,567", "12,34,567.5"], [1234567, 1234567.5]),
        (["1 234", "5"], [1234, 5]),
        (["1'234.5"], [1234.5]),
        (["007", "7"], ["007", "7"]),
        (["9007199254740993", "9007199254740992"], [2**53 + 1, 2**53]),
        (["18446744073709551617", "1"], [2**64 + 1, 1]),
        (["1"] * 9 + ["C1"], ["1"] * 9 + ["C1"]),
        (["1", "NA", "N/A", "#N/A"], [1, None, None, None]),
        (["", "NA", "1"], [None, 1]),
        (["NA", "US"], ["NA", "US"]),
        (["NA", "NA"], ["NA", "NA"]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["e\u0301", "é "], ["é", "é"]),
        (["1.2.10", "1.2.11"], ["1.2.10", "1.2.11"]),
        (["2026/01/02"], [date(2026, 1, 2)]),
        (["01/02/2026", "13/02/2026"], [date(2026, 2, 1), date(2026, 2, 13)]),
        (["1/2/26", "2/13/26"], [date(2026, 1, 2), date(2026, 2, 13)]),
        (["01.02.2026"], [date(2026, 2, 1)]),
        (["2 Jan 2026", "03-FEB-26"], [date(2026, 1, 2), date(2026, 2, 3)]),
        (['"Jan 2, 2026"'], [date(2026, 1, 2)]),
        (["2026-01-02", "2026-01-02T03:04"], [datetime(2026, 1, 2), datetime(2026, 1, 2, 3, 4)]),
        (["1/13/2026 3:04 PM"], [datetime(2026, 1, 13, 15, 4)]),
    ],
)
def test_one_column(cells, values):
    assert select(saved("\n".join(["x", *cells, ""])), "x") == [(value,) for value in values]


@pytest.mark.parametrize(
    ("early", "late", "first", "last"),
    [
        ("1", "1.6", 1, 1.6),
        ("7", "007", "7", "007"),
        ("", "1.6", None, 1.6),
        ("NA", "2", None, 2),
        ("NA", "US", "NA", "US"),
        ("1", "NA", 1, None),
        ("1.234", '"1.234,5"', 1234, 1234.5),
        ("01/02/2026", "01/13/2026", date(2026, 1, 2), date(2026, 1, 13)),
        ("2026-01-02", "2026-01-02 03:00:00", datetime(2026, 1, 2), datetime(2026, 1, 2, 3)),
    ],
)
def test_a_late_value_changes_the_type(early, late, first, last):
    path = saved("id,x\n" + f"1,{early}\n" * 50_000 + f"2,{late}\n")
    assert select(path, "arg_min_null(x, id), arg_max_null(x, id)") == [(first, last)]


def test_a_stray_word_stops_only_the_queries_that_use_it():
    path = saved('Title\n\nname,x,y\n"two\nlines",1,1\n' + "a,1,1\n" * 50_000 + "b,oops,1\n")
    with refused("'x' holds 'oops' on line 50,006 of 'data.csv'"):
        select(path, "sum(x)")
    assert select(path, "sum(y)") == [(50_002,)]
    assert select(path, "max(x)", as_text=("X",)) == [("oops",)]


def test_notes():
    assert "2 in 'x'." in notes(saved("country,x\nNA,1\nUS,NA\nUS,#N/A\n"))
    assert "row 2" in notes(saved("Title\na,b\n1,2\n"))
    assert "1 row of totals" in notes(saved("a,b\nx,2\ny,3\nTotal,5\n"))
    assert "'on' and 'ON'" in notes(saved("a\non\non\non\nON\n"))
    assert notes(str(EXAMPLE)) == ""


def test_a_total_that_does_not_add_up_is_asked_about():
    with refused("'Total, 3' in 'data.csv' looks like a total.* Set totals to 'drop' or 'keep'"):
        select(saved("brand,x\nShell,2\nTotal,3\n"))
    assert select("data.csv", "sum(x)", totals="drop") == [(2,)]
    assert select("data.csv", "sum(x)", totals="keep") == [(5,)]
    assert select(saved("brand,x\nShell,2\nTotal,3\nBP,4\n"), "sum(x)") == [(9,)]


@pytest.mark.parametrize(
    ("text", "option", "readings"),
    [
        ('id,x\n1,"1,234"\n', "decimal", {".": 1234, ",": 1.234}),
        ("id;x\n1;1.234\n", "decimal", {".": 1.234, ",": 1234}),
        ("id,x\n1,01/02/2026\n", "date_order", {"dmy": date(2026, 2, 1), "mdy": date(2026, 1, 2)}),
    ],
)
def test_two_readings_need_an_option(text, option, readings):
    with refused(f"on line 2 .* Set {option}"):
        select(saved(text), "x")
    assert select("data.csv", "id") == [(1,)]
    for stated, value in readings.items():
        assert select("data.csv", "x", **{option: stated}) == [(value,)]


def test_other_columns_settle_a_doubt():
    assert select(saved("x;y\n1.234;0,5\n")) == [(1234, 0.5)]
    assert "'x' with decimal ','" in notes("data.csv")
    assert select(saved('x,y\n"1,234",0.5\n')) == [(1234, 0.5)]


def test_a_title_above_one_column():
    assert select(saved("Title\n\nx\n1,5\n"), "x") == [(1.5,)]


def test_stated_layout():
    assert select(saved("a b\narm x\na 1.5\nb 2000\n"), "arm, x", delimiter=" ", header_row=2) == CLEAN
    assert select(saved("1\t2\n3\t4\n"), "column1", delimiter="tab", header_row=0) == [(2,), (4,)]


def test_awkward_column_names():
    path = saved('select,"it\'s ""x""",цена,цена,line\n1,2,3,4,5\n')
    assert select(path, '"select", "it\'s ""x""", цена, цена_1, line') == [(1, 2, 3, 4, 5)]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("clean_rows", [0, 20_000])
def test_another_encoding_is_asked_for(encoding, clean_rows):
    path = saved(("arm,x\n" + "a,1\n" * clean_rows + "é€,1\n").encode(encoding))
    with refused("Set encoding"):
        select(path)
    assert select(path, "max(arm)", encoding=encoding) == [("é€",)]


@pytest.mark.parametrize("options", [{"encoding": "klingon"}, {"encoding": "hex"}, {"delimiter": ";;"}])
def test_bad_options(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        FileOptions(**options)


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("it's [1].CSV", bytes),
        ("a.csv.GZ", gzip.compress),
        ("a.csv.bz2", bz2.compress),
        ("a.csv.zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
        ("./export", bytes),
    ],
)
def test_file_names_and_compression(name, pack):
    saved("arm,x\nwrong,0\n", "it's 1.CSV")
    assert select(saved(pack(b"arm,x\na,1.5\nb,2000\n"), name)) == CLEAN


LONG = "a,b,c\n" + "".join(f"{row},x,y\n" for row in range(30_000))
FAULTS = {
    "short.csv": (LONG + "1,x", "Line 30,002 .* cut short"),
    "long.csv": (LONG + "1,5,x,y\n2,x,y\n", "Line 30,002 .* but has 4"),
    "quote.csv": (LONG + '1,x,"y\n2,x,y\n', "line 30,002 .* cut short"),
    "row names.csv": ('"a","b"\n"1",5,6\n"2",7,8\n', "Line 2 .* but has 3"),
    "cut.csv.gz": (gzip.compress(LONG.encode())[:-500], "cut short"),
    "cut.jsonl": ('{"x": 1}\n{"x": ', "cut short"),
    "cut.parquet": (b"PAR1" + bytes(50), "cut short"),
    "cut.xlsx": (b"PK\x03\x04" + bytes(50), "cut short"),
    "empty.csv": ("", "nothing in"),
    "blank.csv": ("\n\n", "nothing in"),
    "numbers.csv": ("1,2\n3,4\n", "Set header_row"),
    "numbers.json": ("[1, 2]", "no records"),
    "a.duckdb": ("x", "--db"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_faults_are_named_on_opening(name):
    content, message = FAULTS[name]
    with pytest.raises(DuckbootError, match=message), opened(saved(content, name), CON, FileOptions()):
        pass


def test_a_missing_file():
    with pytest.raises(DuckbootError, match="no file 'none.csv'"):
        resolve("none.csv")


def test_files_are_joined_by_column_name():
    saved("arm,x\na,1\n", "all/day=2026-01-01/a.csv")
    saved("Title\nX;arm\n1,5;b\n", "all/day=2026-01-02/a.csv")
    saved("arm\r\nc\n", "all/day=2026-01-03/a.csv")
    rows = [("a", 1, date(2026, 1, 1)), ("b", 1.5, date(2026, 1, 2)), ("c", None, date(2026, 1, 3))]
    assert select("all/", "arm, x, day") == select("all/*/*.csv", "arm, x, day") == rows
    assert "lack 'x'" in notes("all/")


def test_a_changed_file_is_checked_again(monkeypatch):
    monkeypatch.setattr(files, "_TIME_RESOLUTION", -1)
    assert select(saved("x\n100\n")) == [(100,)]
    assert resolve("data.csv") is resolve("data.csv")
    os.utime(saved("x\n1.6\n"), (1, 1))
    assert select("data.csv") == [(1.6,)]


def test_json():
    early = '{"x": 1, "id": "7", "n": 2, "day": "01/02/2026", "user": {"age": 3}}\n' * 30_000
    path = saved(early + '{"x": 1.6, "id": "007", "n": "NA", "day": "01/13/2026", "rare": true}\n', "a.jsonl")
    found = select(path, "max(x), count(DISTINCT id), avg(n), min(day), count(rare), max(t.user.age)")
    assert found == [(1.6, 2, 2, date(2026, 1, 2), 1, 3)]
    assert "1 in 'n'" in notes(path)
    assert select(saved('\ufeff[{"arm": "a", "x": 1.5},\n{"x": "2000", "arm": "b"}]', "a.json")) == CLEAN
    with refused("'oops' in record 3"):
        select(saved('{"x": 1}\n{"x": 2}\n{"x": "oops"}\n', "a.jsonl"))


@only_duckdb_2
def test_json_keys_match_in_any_case():
    assert select(saved('{"x": 1}\n{"X": 2}\n', "a.jsonl")) == [(1,), (2,)]


def workbook(merged=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        if merged:
            sheet.merge_cells(merged)
    book.save("book.xlsx")
    return "book.xlsx"


def test_workbook_cells():
    rows = [[], [None, "Title"], [None, "arm", "x", "day", "id"], [None, "a", 1.234, date(2026, 1, 2), "007"]]
    path = workbook("B4:B5", data=[*rows, [None, None, "#N/A", datetime(2026, 1, 2, 3), 7]])
    expected = [("a", 1.234, datetime(2026, 1, 2), "007"), ("a", None, datetime(2026, 1, 2, 3), "7")]
    assert select(path) == select(path, decimal=",") == select(path, header_row=3) == expected
    with pytest.raises(DuckbootError, match="is a workbook"):
        resolve(path)
    with refused("'#DIV/0!' on line 4 of sheet 'data'"):
        select(workbook(data=[["x"], [1], [2], ["#DIV/0!"]]))


def test_sheets():
    assert select(workbook(about=[["Read me"]], data=[["x"], [1]])) == [(1,)]
    path = workbook(May=[["x"], [1]], June=[["x"], [2]])
    with refused("'May', 'June'. Set sheet"):
        select(path)
    assert select(path, sheet="june") == select(path, sheet="2") == [(2,)]
    with refused("no sheet 'Jun'"):
        select(path, sheet="Jun")


def test_a_converted_copy_is_removed(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    with opened(saved("x\n1\n"), CON, FileOptions(encoding="cp1252")):
        assert list(scratch.iterdir())
    assert not list(scratch.iterdir())
