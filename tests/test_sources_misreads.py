"""Files that could be misread without a word: totals, missing headers, folders, look-alike keys and formulas."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import subprocess
import sys
import zipfile
from datetime import date
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from test_sources_files import CON, notes, refused, saved, select, workbook

import duckboot
from duckboot.results.listing import fetched
from duckboot.sources import files, paths, rereadable, resolve


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shops(count):
    return [f"shop {n},{n % 7 + 1}" for n in range(count)], sum(n % 7 + 1 for n in range(count))


@pytest.mark.parametrize("count", [12, 20_000])
@pytest.mark.parametrize("total", ["Sum,{}", "Gesamt,{}", "All,{}", ",{}", "World,{}", ",{},Grand total"])
@pytest.mark.parametrize("first", [True, False])
def test_a_row_of_totals_is_left_out(count, total, first):
    rows, x = shops(count)
    rows.insert(0 if first else count, total.format(x))
    assert select(saved("\n".join(["shop,x", *rows, ""])), "count(*), sum(x)") == [(count, x)]
    assert notes("data.csv").startswith("Left out 1 row of totals, '") and str(x) in notes("data.csv")


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("g,x\na,0.25\nb,0.5\nc,0.9\nOverall,0.55", [0.25, 0.5, 0.9]),
        ("g;x\n" + "a;10,3\n" * 12 + ";124,0", [10.3] * 12),
        ("g,x\n" + "a,5\nb,-4\n" * 6 + ",6", [5, -4] * 6),
        ("x\n" + "3\n" * 10 + "30", [3] * 10),
        ("g,x\na,1\na,2\na Total,3\nb,4\nb Total,4\nGrand Total,7", [1, 2, 4]),
        ("x\n1\n2\n3", [1, 2, 3]),
        ("x\n" + "0\n" * 20 + "1\n1", [0] * 20 + [1, 1]),
        ("x\n" + "1\n-1\n" * 6 + "1\n1", [1, -1] * 6 + [1, 1]),
        ("x\n" + "\n".join(str(2**n) for n in range(12)), [2**n for n in range(12)]),
        ("g,x\na,1\nall,1\na,2\nall,4", [1, 1, 2, 4]),
        ("g,x\nGood,9\nPoor,2\nAverage,4\nTotal,15", [9, 2, 4]),
        ("g,x\na,9\nb,2\nSoma,11", [9, 2]),
        ("rank,g,x\n1,Castro,9\n2,Mission,7\n3,SoMa,8", [9, 7, 8]),
        ("g,x,rate\na,9,0.1\nb,2,0.9\nTotal,11,0.25", [9, 2]),
        ("g,x\na,9\nb,2\nTotal,", [9, 2]),
        ("g,x\nTotal,11\na,9\nb,2\nTotal,11", [9, 2]),
        ("g,x\na,9\nb,2\nTotal,11\nAverage,5.5", [9, 2]),
        ("g,x\na,9\nb,2\nMean,5.5\nSum,11", [9, 2]),
        ("g,x\nGood,9\nPoor,2\nAverage,4", [9, 2, 4]),
        ("g,x\na,9\nb,2\nTotal sales,11", [9, 2]),
        ("g,x\nAlien,9\nHeat,2\nTotal Recall,3", [9, 2, 3]),
        ("g,x\nall,1\n" + "a,2\n" * 99 + "all,1", [1, *[2] * 99, 1]),
        ("g,h,x\na,all,9\nb,all,2\nTotal,all,11", [9, 2]),
        *[
            (f"r,d,x\nN,a,10\nN,b,20\nN,{label},30\nS,c,5\nS,d,7\nS,{label},12{last}", [10, 20, 5, 7])
            for label in ("Total", "All")
            for last in ("", "\nTotal,,42", "\n,,42")
        ],
        ("plan,x\n" + "All,3\nKids,3\n" * 20, [3] * 40),
        ("d,x\na,1043\nb,2210\nc,3577\n,6830", [1043, 2210, 3577]),
        ("d,x,y\na,1043,11\nb,2210,23\nc,3577,41\ne,812,7\nAverage,1910.5,20.5", [1043, 2210, 3577, 812]),
        ("d,x,price\na,120,950\nb,203,800\nTotal,323,856", [120, 203]),
    ],
)
def test_what_counts_as_a_total(text, left):
    assert select(saved(text), "list(x)") == [(left,)]


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("g,x\na,1\nb,1\nTotal,3", [1, 1]),
        ("g,x\nBP,9\nShell,2\nTotal,3", [9, 2]),
        ("g,x\nAll,1\nBP,9\nShell,2", [9, 2]),
        ("g,h,x\na,all,9\nb,all,2\nTotal,all,3", [9, 2]),
        ("year,g,x\n2026,Shell,2\n2026,Total,3", [2]),
        ("g,x\nAlien,9\nHeat,2\nTotal Recall,30", [9, 2]),
        ("d,x,beds\nMission,3100,1\nCastro,3300,1\nSunset,2500,1\nSoMa,3900,3", [3100, 3300, 2500]),
        ("brand,x,price\nShell,40,1.8\nBP,25,1.7\nEsso,20,1.9\nTotal,35,1.8", [40, 25, 20]),
        ("brand,x,open\nShell,40,1\nBP,25,1\nEsso,20,1\nTotal,35,3", [40, 25, 20]),
        ("plan,x,users\nSports,10,500\nMovies,20,130\nKids,15,220\nAll,15,77", [10, 20, 15]),
        ("d,x\na,1043\nb,2210\nc,3577\nWorld,6830", [1043, 2210, 3577]),
        ("d,x\na,1\nb,2\nc,4\n,7", [1, 2, 4]),
    ],
)
def test_a_doubtful_total_is_the_users_to_settle(text, data):
    with refused("Set totals"):
        select(saved(text))
    assert select("data.csv", "list(x)", totals="drop") == [(data,)]
    assert select("data.csv", "count(*)", totals="keep") == [(len(data) + 1,)]


def test_subtotals_that_nearly_add_up_are_the_users_to_settle():
    with refused("'N, Total, 31' .* Set totals"):
        select(saved("r,d,x\nN,a,10\nN,b,20\nN,Total,31\nS,c,5\nS,d,7\nS,Total,12"))
    assert [select("data.csv", "sum(x)", totals=each) for each in ("drop", "keep")] == [[(42,)], [(85,)]]


@pytest.mark.parametrize("name", ["SoMa", "Somme", "Suma", "Total Recall"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_label_alone_removes_no_row(name, order):
    rents = [["Mission", 3400], ["Castro", 3600], ["Marina", 4100], ["Sunset", 2900], [name, 3900]][::order]
    rows = [["district", "rent"], *rents]
    for path in (saved("".join(f"{label},{rent}\n" for label, rent in rows)), workbook(data=rows)):
        assert duckboot.ci(path, "avg(rent)", resamples=50)[0].estimate == 3580
        assert f"{name!r} was read as data" in notes(path)
        assert duckboot.ci(path, "avg(rent)", totals="drop", resamples=50)[0].estimate == 3500


def test_a_label_past_the_last_column_removes_no_row():
    with refused("Line 4 .* but has 3"):
        select(saved("film,x\nAlien,9\nHeat,2\nMars,3,Total Recall\n"))


def test_each_file_may_have_its_total():
    saved(gzip.compress(("x\n" + "2\n" * 100_000 + "200000\n").encode()), "all/month=1/a.csv.gz")
    saved("x\n" + "3\n" * 10 + "30\n", "all/month=2/a.csv")
    saved("x\n30\n\n4\n", "all/month=3/a.csv")
    assert select("all/", "count(*), sum(x)") == [(100_012, 200_064)]
    assert select(workbook(data=[["g", "x"], ["a", 1.5], ["b", 2], ["Summe", 3.5]]), "sum(x)") == [(3.5,)]


@pytest.mark.parametrize("line", ["{n}|N|1996-03-13|TRUCK", "1996-03-13,TRUCK", "a,,{n}", "{n}|2|3", "A;yes {odd}"])
def test_a_first_row_of_data_is_not_taken_for_names(line):
    path = saved("".join(line.format(n=n, odd=n % 2) + "\n" for n in range(40)) + "A;no\nB;yes 0\n" * ("odd" in line))
    with refused("Set header_row"):
        select(path)
    assert select(path, "count(column1) + count_if(column1 IS NULL) >= 40", header_row=0) == [(True,)]


@pytest.mark.parametrize("names", ["2024,2025", "2024", "2024-01-01,2024-02-01", "2024-01,2024-02", "1,2,3"])
@pytest.mark.parametrize("title", ["", "Sales\n\n"])
def test_periods_name_columns_of_numbers(names, title):
    rows = "".join(f"c{n}" + f",{n * 500}" * len(names.split(",")) + "\n" for n in (1, 2, 7))
    assert select(saved(f"{title}country,{names}\n{rows}"), f'sum("{names.split(",")[0]}")') == [(5000,)]


@pytest.mark.parametrize("text", ["ann,2019,2020\nbob,2001,2007\ncy,1999,2003\n", "a,2024\nb,1987\nc,3100\nd,20\n"])
def test_years_above_years_are_data(text):
    with refused("Set header_row"):
        select(saved(text))


def test_names_may_be_numbers():
    assert select(saved(",2024,2025\na,1,2\nb,3,4\n"), 'sum("2025")') == [(6,)]
    assert select(saved("g,10,50\na,1.5,2.5\nb,3.5,4.5\n"), 'sum("50")') == [(7,)]
    assert select(saved("g,x,2025\na,1,2\nb,3,4\n"), 'sum("2025")') == [(6,)]
    assert select(saved("variant,paid\ncontrol,u\nvariant,v\n"), "count(*)") == [(2,)]
    assert select(saved("1,5\n2,5\n"), header_row=0, decimal=",") == [(1.5,), (2.5,)]


def stored(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    rows = pa.table(columns).to_pylist()
    if path.endswith("parquet"):
        pq.write_table(pa.table(columns), path)
    elif path.endswith("jsonl"):
        saved("".join(json.dumps(row) + "\n" for row in rows), path)
    else:
        saved("".join(",".join(map(str, row)) + "\n" for row in [columns, *map(dict.values, rows)]), path)


KINDS = ["parquet", "csv", "jsonl"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_files_own_column_wins_over_its_folder(kind):
    stored(f"t/day=2026-01-01/Country=all/a.{kind}", country=["DE", "FR"], x=[1, 2])
    day = date(2026, 1, 1)
    assert select("t/", "country, day") == [("DE", day), ("FR", day)]
    stored(f"t/day=2026-01-02/Country=eu/a.{kind}", country=["IT"], x=[3])
    stored(f"t/day=2026-01-03/Country=U%20S/a.{kind}", x=[4])
    found = select("t/", "country, day(day), x")
    assert found == [("DE", 1, 1), ("FR", 1, 2), ("IT", 2, 3), ("U S", 3, 4)]
    stored(f"country=all/a.{kind}", country=["DE", "FR"], x=[1, 2])
    assert select(f"country=all/a.{kind}") == [("DE", 1), ("FR", 2)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("folder", ["t/", "./t//", "it's [1]/", "./it's [1]/../it's [1]//"])
def test_a_renamed_column_is_refused(kind, folder):
    name = "t" if "[" not in folder else "it's [1]"
    stored(f"{name}/day=1/a.{kind}", id=[1, 2], revenue=[1, 2])
    stored(f"{name}/day=2/b.{kind}", amount=[3, 4], id=[3, 4])
    with refused(rf"b\.{kind}. has no column 'revenue', and has 'amount'"):
        duckboot.ci(folder, "avg(revenue)")
    assert select(folder, "sum(id)") == [(10,)]
    assert duckboot.ci(folder, "avg(amount)", where="day = 2")[0].estimate == 3.5


@pytest.mark.parametrize("kind", KINDS)
def test_an_added_column_is_noted(kind):
    stored(f"t/a.{kind}", id=[1])
    stored(f"t/b.{kind}", id=[2], x=[5])
    assert select("t/") == [(1, None), (2, 5)] and "lack 'x'" in notes("t/")


@pytest.mark.parametrize(
    ("names", "values"),
    [
        (["0.25", "0.5", "1"], [0.25, 0.5, 1]),
        (["0.25", "0.50"], [0.25, 0.5]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1234567890.1772300001", "1234567890.1772300002"],) * 2,
        (["1.5", "beta"], ["1.5", "beta"]),
        (["false", "true"], [False, True]),
    ],
)
def test_folders_of_text_files_hold_fractions_and_booleans(names, values):
    for x, name in enumerate(names):
        stored(f"t/day=2026-01-01/rate={name}/a.csv", x=[x])
    assert select("t/", "list(rate ORDER BY x), max(day)") == [(values, date(2026, 1, 1))]


def test_folders_on_windows():
    """The separators are fixed on import, so a new process is given those of Windows."""
    script = r"""
import os, duckdb
os.altsep = "\\"
from duckboot.sources import folders, paths
file = paths.File(r"C:\data/day=3\country=all\a.csv", "")
assert file.partitions == {"day": "3", "country": "all"}
def reader(arguments):
    day = ", 0 AS day" if "partitioning = true" in arguments else ""
    return f"(SELECT 'DE' AS country, '{file.path}' AS {folders.PATH_COLUMN}{day})"
sql = folders.with_partitions(reader, {file: ["country"]}, duckdb.connect())
assert duckdb.sql(f"FROM {sql}").fetchall() == [("DE", 3)]
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[1])


def test_parquet_files_read_alone_as_they_do_together():
    stored("t/v=2026-1-5/day=2026-01-01/a.parquet", x=[1], s=[{"v": 1}], old=[1])
    stored("t/v=01/day=2026-01-02/a.parquet", s=[{"v": 2}], X=[1.5], old=[2], day=["2027-01-01"])
    stored("t/v=beta/day=2026-01-03/a.parquet", x=[2], s=[{"v": 3}], new=[3])
    parts = files.parquet_parts(paths.matching("t"))
    alone = [row for part in parts for row in CON.sql(f"SELECT * EXCLUDE (old, new) FROM {part.sql}").fetchall()]
    assert alone == select("t/", "* EXCLUDE (old, new)") and len(alone) == 3
    assert CON.sql(f"SELECT old FROM {parts[0].sql}").fetchall() == [(2,)]
    assert CON.sql(f"SELECT v FROM {parts[1].sql}").fetchall() == [("2026-1-5",)]
    with refused("has no column 'old'"):
        CON.sql(f"SELECT old FROM {parts[2].sql}").fetchall()


def test_a_source_as_dbt_writes_it():
    saved("x\n1\n", "it's.csv")
    assert select("'it''s.csv'") == select("read_csv('it''s.csv', header = true)") == [(1,)]


def groups(path, by):
    return [(row[by], row.n) for row in duckboot.ci(path, "avg(x)", by=by, resamples=50)]


@pytest.mark.parametrize("remembered", [False, True])
def test_versions_stay_apart_as_keys(monkeypatch, remembered):
    monkeypatch.setattr(files, "_TIME_RESOLUTION", -1 if remembered else 60)
    path = saved("v,price,dose,x\n" + "1.1,1.50,1,1\n" * 400 + "1.10,10.25,1.0,2\n")
    for _ in range(2):
        assert select(path, "max(v)") == [(1.1,)]
        assert groups(path, "v") == [("1.1", 400), ("1.10", 1)]
    assert groups(path, "price") == [(1.5, 400), (10.25, 1)]
    assert groups(path, "dose") == [(1, 401)]


def test_versions_stay_apart_in_sql(con):
    saved("v,x\n1.1,1\n1.10,2\n")
    assert con.sql("SELECT v FROM boot_ci('data.csv', 'avg(x)', by := 'v')").fetchall() == [("1.1",), ("1.10",)]


LONG_IDS = [f"1234567890.17723000{n:02}" for n in range(1, 41)]


def visits(kind, column="visitor"):
    """Two rows for each of 40 ids, which are all one number as a DOUBLE."""
    rows = [[each, x] for x, each in enumerate(LONG_IDS * 2)]
    if kind == "xlsx":
        return workbook(data=[[column, "x"], *rows])
    if kind == "csv":
        return saved(f"{column},x\n" + "".join(f"{each},{x}\n" for each, x in rows))
    quote = '"' if kind == "json strings" else ""
    return saved("".join(f'{{"{column}": {quote}{each}{quote}, "x": {x}}}\n' for each, x in rows), "a.jsonl")


def arms():
    return saved("visitor,arm\n" + "".join(f"{each},{'ab'[n // 20]}\n" for n, each in enumerate(LONG_IDS)), "arms.csv")


@pytest.mark.parametrize("kind", ["csv", "xlsx", "json strings", "json numbers"])
def test_long_ids_are_read_as_written(kind):
    path = visits(kind)
    assert duckboot.ci(path, "avg(x)", unit="visitor", resamples=50)[0].units == 40
    assert [row.who for row in duckboot.ci(path, "avg(x)", by="visitor AS who", resamples=50)] == LONG_IDS
    [row] = duckboot.compare(path, "avg(x)", variant="arm", control="a", unit="visitor", assignments=arms())
    assert row.difference == 20
    assert duckboot.query("SELECT avg(x) FROM t", tables={"t": path}, unit="visitor", resamples=50)[0].units == 40
    joined = "SELECT sum(x) FROM t JOIN arms ON t.visitor = arms.visitor WHERE arm = 'a'"
    [row] = duckboot.query(joined, tables={"t": path, "arms": arms()}, unit={"t": "x", "arms": None}, resamples=50)
    assert row.estimate == sum(range(20)) + sum(range(40, 60))


def test_long_ids_in_sql(con):
    assert con.sql(f"SELECT units FROM boot_ci('{visits('csv')}', 'avg(x)', unit := 'visitor')").fetchall() == [(40,)]
    drawn = "SELECT count(DISTINCT visitor) FROM boot_resample('data.csv', 50, unit := 'visitor')"
    assert con.sql(drawn).fetchall() == [(40,)]


def test_long_ids_stay_apart_wherever_they_are_used():
    path = saved("visitor,x\n" + "".join(f"{each},{n / 7:.17g}\n" for n, each in enumerate(LONG_IDS * 2)))
    assert duckboot.ci(path, "count(DISTINCT visitor)")[0].estimate == 40
    assert duckboot.ci(path, "count(*)", where=f"visitor = '{LONG_IDS[2]}'")[0].estimate == 2
    assert len(duckboot.ci(path, "count(*)", by="visitor::VARCHAR AS b", resamples=50)) == 40
    assert select(path, "DISTINCT typeof(x)") == [("DOUBLE",)]
    for source, unit in [("FROM 'data.csv'", "visitor"), ("SELECT visitor AS who, x FROM 'data.csv'", "who")]:
        with refused("rounds ids such as .* write read_csv"):
            duckboot.ci(source, "avg(sum(x))", unit=unit)
    assert "'1.1' and '1.10'" in notes(saved("v,x\n1.1,1\n1.10,2\n"))


def test_every_function_refuses_a_source_query_that_would_merge_ids(con):
    saved("visitor,x\n" + "".join(f"{each},{n}\n" for n, each in enumerate(LONG_IDS * 2)))
    for function, options in [(duckboot.sketch, {}), (duckboot.check, {}), (duckboot.power, {"lift": 0.1})]:
        with refused("rounds ids such as"):
            function("FROM 'data.csv'", "avg(x)", unit="visitor", **options)
    for name, second in [("boot_ci", "'avg(x)'"), ("boot_sketch", "'avg(x)'"), ("boot_resample", "5")]:
        with pytest.raises(duckdb.Error, match="rounds ids such as"):
            con.sql(f"FROM {name}($$FROM 'data.csv'$$, {second}, unit := 'visitor')").fetchall()


def test_a_column_named_like_an_id_keeps_its_digits():
    assert select(visits("csv", "client_id"), "count(DISTINCT client_id)") == [(40,)]
    assert select(visits("csv", "reading"), "count(DISTINCT reading)") == [(40,)]
    assert select(saved("reading\n0.12345678901234567891\n0.22345678901234567891\n"), "typeof(max(reading))") == [
        ("DOUBLE",)
    ]


@pytest.mark.parametrize(
    ("cells", "keys"),
    [
        (["12.4500", "12.45"], ["12.45", "12.4500"]),
        (["12E3", "120E2"], ["120E2", "12E3"]),
        ([*LONG_IDS[:2], "NA"], [*LONG_IDS[:2], None]),
        (["0.30000000000000004", "0.25"], [0.25, 0.30000000000000004]),
        (["1.000000000000000056e-01", "2.500000000000000000e-01"], [0.1, 0.25]),
    ],
)
def test_keys_are_numbers_only_if_nothing_is_lost(cells, keys):
    path = saved("k,x\n" + "".join(f"{cell},1\n" for cell in cells))
    assert [key for key, _ in groups(path, "k")] == keys


def test_a_query_refuses_ids_that_duckdb_would_merge():
    with refused("rounds ids such as 1234567890.1772300001.* write read_csv") as error:
        duckboot.query(f"SELECT avg(x) FROM '{visits('csv')}'", unit="visitor")
    cure = str(error.value).partition(" write ")[2].rstrip(".")
    assert duckboot.query(f"SELECT avg(x) FROM {cure}", unit="visitor", resamples=50)[0].units == 40


def test_a_query_calculates_with_the_answers_that_it_groups_by():
    path = saved("paid,x\n" + "yes,1\nno,2\n" * 9)
    rows = duckboot.query("SELECT paid, avg(x + paid::INT) FROM t GROUP BY 1 ORDER BY 1", tables={"t": path})
    assert [(row.paid, row.estimate) for row in rows] == [(False, 2), (True, 2)]


def test_a_word_among_ids_is_an_id():
    path = saved("user_id,paid\n" + "7,7\n" * 20 + "guest,guest\n")
    assert select(path, "max(user_id)") == [("guest",)]
    with refused("'paid' holds 'guest'"):
        select(path, "max(paid)")


@pytest.mark.parametrize(("kind", "label"), [("UHUGEINT", str(2**128 - 1)), ("BIGNUM", "9" * 45), ("BIT", "0101")])
def test_keys_of_rare_types_read_as_duckdb_shows_them(kind, label):
    source = f"SELECT '{label}'::{kind} AS k, range AS x FROM range(40)"
    assert groups(source, "k") == [(label, 40)]
    assert duckboot.sketch(source, "avg(x)", by="k")["k"][0].as_py() == label


def test_arrow_string_views():
    frame = pa.table({"g": pa.array(["a", "b"] * 100, pa.string_view()), "x": range(200)})
    assert duckboot.ci(frame, "avg(x)", by="g", where="g = 'b'")[0].estimate == 100
    with duckdb.connect(config={"arrow_output_version": "1.4", "produce_arrow_string_view": True}) as con:
        assert fetched(con.from_arrow(frame)).take([1])["g"].to_pylist() == ["b"]


@pytest.mark.parametrize("small", [0, 2_000])
def test_json_ids_keep_every_digit(small):
    ids = [7] * small + [2**70, 2**70 + 1]
    path = saved("".join(f'{{"id": {each}, "x": 1.5}}\n' for each in ids), "a.jsonl")
    assert groups(path, "id")[-2:] == [(2**70, 1), (2**70 + 1, 1)]
    assert duckboot.ci(path, "avg(x)", unit="id", resamples=50)[0].units == len(set(ids))
    assert small or select(path, "id") == [(2**70,), (2**70 + 1,)]


def test_nested_json_ids_keep_every_digit():
    path = saved("".join(f'{{"a": {{"order": {2**70 + n}, "x": 1.5}}}}\n' for n in range(2)), "a.jsonl")
    assert select(path, "count(DISTINCT a.order), sum(a.x)") == [(2, 3)]


@pytest.mark.parametrize(("yes", "no"), ["tf", "TF", ("Yes", "No")])
def test_answers_are_booleans_except_as_keys(yes, no):
    path = saved("x,paid,sex\n" + f"{no},{no},F\n" * 399 + f"{yes},{yes},M\n")
    assert duckboot.ci(path, "avg(x)")[0].estimate == 1 / 400
    assert groups(path, "paid") == [(no, 399), (yes, 1)]
    assert select(path, "max(sex)") == [("M",)]


def rewritten(path, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile("other.xlsx", "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, re.sub(old, new, part))
    return "other.xlsx"


def test_a_formula_that_was_never_calculated():
    rows = [[None, "=TODAY()"], [], [None, "n", "x"], [None, 1, 2], [None, 2, "=B5*2"]]
    path, empty = workbook(about=[["Read me"]], data=rows), rb"<v ?/>|<v></v>"
    for each in (path, rewritten(path, empty, b"<v>0</v>")):
        with refused("Cell C5 of sheet 'data' .* never calculated"):
            select(each, "sum(x)")
        assert select(each, "sum(n)") == [(3,)]
    assert select(rewritten(path, empty, b"<v>4</v>"), "sum(x)") == [(6,)]
    assert select(rewritten(path, b'r="C5"', b'r="C5" t="str"'), "sum(x)") == [(2,)]


def test_a_row_of_totals_need_not_be_calculated():
    path = workbook(data=[["g", "x"], ["a", 1], ["b", 5], ["Total", "=SUM(B2:B3)"]])
    assert select(path) == [("a", 1), ("b", 5)]


FIXTURES = Path(__file__).parent / "fixtures"


def test_an_uncalculated_formula_in_an_open_document():
    path = rewritten(FIXTURES / "sheet.ods", b"</table:table-row>", rb'<table:table-cell table:formula="of:=1"/>\g<0>')
    with refused("never calculated"):
        select(str(Path(path).rename("other.ods")))


PIPED = {
    "xls": (FIXTURES / "sheet.xls").read_bytes(),
    "ods": (FIXTURES / "sheet.ods").read_bytes(),
    "bz2": bz2.compress(b"x\n1\n2\n"),
    "xz": lzma.compress(b"x\n1\n2\n"),
    "zstd": pa.compress(b"x\n1\n2\n", "zstd", asbytes=True),
    "json": b'\xef\xbb\xbf[\r\n  {"x": 1},\r\n  {"x": 2}\r\n]',
}


@pytest.mark.parametrize("kind", PIPED)
def test_any_format_can_be_piped(monkeypatch, kind):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PIPED[kind])))
    assert select(rereadable("-"), header_row=None) == [(1,), (2,)]


def test_a_long_field_leaves_the_csv_module_alone():
    path = saved("x,text\n1," + "a" * 200_000 + "\n")
    assert select(path, "length(text)") == select(path, "length(text)", encoding="cp1252") == [(200_000,)]
    assert resolve(path) and csv.field_size_limit() == 131_072


def test_a_query_reads_its_tables_as_ci_does():
    Path("t.csv").write_text("g;v\n" + "".join(f"s{i};1.{i:03}\n" for i in range(1, 31)) + "Total;30.465\n")
    [row] = duckboot.query("SELECT avg(v) FROM t", tables={"t": "t.csv"}, decimal=",", resamples=200)
    assert (row.estimate, row.n) == (1015.5, 30)
    assert "Left out 1 row of totals" in row.note
