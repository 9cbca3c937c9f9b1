"""The stored format, held to docs/sketch-format.md, and the command that writes it."""

import hashlib
import json
import re
import shlex
import uuid
from collections import defaultdict
from pathlib import Path

import click
import duckdb
import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from pyarrow import parquet

import duckboot
from duckboot import DuckbootError
from duckboot.frontends.commands import Commands, sketch, verbs

FIXTURE = Path(__file__).parent / "fixtures" / "sketch-v1.parquet"
METRICS = [
    "avg(x) AS mean",
    "corr(x, y)",
    "sum(y) FILTER (WHERE x > 5) / count(*)",
    "stddev(CASE WHEN y > 1 THEN x END)",
]
OPTIONS = {"by": "day", "unit": "id", "variant": "arm"}


def made_up(days):
    """The fixture holds days 0 and 1 of these rows. Ids are whole numbers and words."""
    return pa.Table.from_pylist(
        [
            {
                "day": day,
                "id": f"u{user}" if user % 3 else str(user - 50),
                "arm": "control" if user % 2 else "b",
                "x": user * 7 % 11 + day + visit / 4,
                "y": (user * 5 + day) % 7 / 2,
            }
            for day in days
            for user in range(day * 20, day * 20 + 100)
            for visit in range(1 + user % 2)
        ]
    )


def specified_hash(*ids):
    mask, z = 2**64 - 1, 0x6475636B626F6F74
    for text in map(str, ids):
        whole = re.fullmatch("0|-?[1-9][0-9]*", text) and -(2**63) <= int(text) < 2**63
        z ^= int(text) & mask if whole else int(hashlib.md5(text.encode()).hexdigest()[:16], 16)
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & mask
        z = (z ^ z >> 27) * 0x94D049BB133111EB & mask
        z ^= z >> 31
    return z >> 51, z % 2**51 / 2**51


@pytest.mark.parametrize(
    ("sql", "text"),
    [
        *(
            (f"7::{kind}", 7)
            for kind in ("TINYINT", "UINTEGER", "UBIGINT", "HUGEINT", "DOUBLE", "DECIMAL(9, 2)", "TEXT")
        ),
        *((f"(-1)::{kind}", -1) for kind in ("SMALLINT", "BIGINT", "TEXT")),
        (f"({-(2**63)})::BIGINT", -(2**63)),
        (f"{2**64 - 1}::UBIGINT", 2**64 - 1),
        ("'007'", "007"),
        ("'7.0'", "7.0"),
        ("'Zoë'", "Zoë"),
        ("DATE '2026-12-01'", "2026-12-01"),
        ("TIMESTAMPTZ '1970-01-01 02:00:01+02'", 1_000_000),
        (f"'{uuid.UUID(int=5)}'::UUID", uuid.UUID(int=5)),
    ],
)
def test_the_hash_is_as_specified(sql, text):
    [row] = duckboot.sketch(f"SELECT {sql} AS id", "count(*)", unit="id").to_pylist()
    assert (row["duckboot_bucket"], row["duckboot_ranks"][0]) == specified_hash(text)


def test_a_unit_of_several_columns_is_as_specified():
    [row] = duckboot.sketch("SELECT 3 AS a, 'x' AS b", "count(*)", unit=["a", "b"]).to_pylist()
    assert (row["duckboot_bucket"], row["duckboot_ranks"][0]) == specified_hash(3, "x")


def test_the_fixture_can_be_read_from_its_specification_alone():
    expected = defaultdict(list)
    for row in made_up([0, 1]).to_pylist():
        expected[row["day"], row["arm"], specified_hash(row["id"])[0]].append(row)
    stored = parquet.read_table(FIXTURE).to_pylist()
    header = json.loads(stored[0]["duckboot_header"])
    assert (header["version"], len(stored)) == (1, len(expected))
    for each in stored:
        rows = expected[each["day"], each["arm"], each["duckboot_bucket"]]
        held = {role: each["duckboot_sums"][place - 1] for role, place in header["sums"].items()}
        products = [(row["x"] - held["2.1.centre(1)"]) * (row["y"] - held["2.1.centre(2)"]) for row in rows]
        assert (held["rows"], held["1.1.sum(1)"]) == (len(rows), sum(row["x"] for row in rows))
        assert held["2.1.sum(1,2)"] == pytest.approx(sum(products))
        assert each["duckboot_ranks"][header["ranks"]["rows"] - 1] == min(specified_hash(row["id"])[1] for row in rows)


def test_version_1_is_still_what_is_written():
    stored, fresh = parquet.read_table(FIXTURE), duckboot.sketch(made_up([0, 1]), METRICS, **OPTIONS)
    exact = [name for name in stored.column_names if name not in ("duckboot_part", "duckboot_sums")]
    assert fresh.column_names == stored.column_names
    expected = stored.select(exact).to_pylist()
    for row in expected:  # the fixture is older than this optional key
        row["duckboot_header"] = row["duckboot_header"] and row["duckboot_header"][:-1] + ', "after_exposure": false}'
    assert fresh.select(exact).to_pylist() == expected
    np.testing.assert_allclose(fresh["duckboot_sums"].to_pylist(), stored["duckboot_sums"].to_pylist(), atol=1e-12)


def test_version_1_merges_with_a_new_day(tmp_path):
    (tmp_path / "old.parquet").write_bytes(FIXTURE.read_bytes())
    parquet.write_table(duckboot.sketch(made_up([2]), METRICS, **OPTIONS), tmp_path / "new.parquet")
    merged, raw = duckboot.ci(tmp_path, METRICS, sketched=True), duckboot.ci(made_up([0, 1, 2]), METRICS, unit="id")
    assert [row.estimate for row in merged] == pytest.approx([row.estimate for row in raw], rel=1e-12)
    assert [row.std_error for row in merged] == pytest.approx([row.std_error for row in raw], rel=0.05)


def test_a_later_version_is_refused():
    later = """SELECT * REPLACE (replace(duckboot_header, '"version": 1', '"version": 2') AS duckboot_header)"""
    with pytest.raises(DuckbootError, match="has format 2"):
        duckboot.ci(f"{later} FROM '{FIXTURE}'", "avg(x)", sketched=True)


def test_awkward_names_stay_text():
    rows = {"it's": ["a'", "a'"], 'the "id"': [1, 2], "_x0": [1.0, 5.0], "select": ["A", "a"]}
    metrics = ["avg(_x0)", """avg("select" = 'A' AND "it's" > '')"""]
    sketches = duckboot.sketch(rows, metrics, by="it's", unit='the "id"')
    found = duckboot.ci(sketches, metrics, sketched=True, by="it's")
    assert [(row["it's"], row.estimate) for row in found] == [("a'", 3), ("a'", 0.5)]
    with pytest.raises(DuckbootError, match="do not hold"):
        duckboot.ci(sketches, metrics[1].replace("'A'", "'a'"), sketched=True)


def run(line, status=0):
    group = click.group(cls=Commands, commands=[sketch.sketch_command, verbs.ci_command])(lambda: None)
    outcome = CliRunner().invoke(group, shlex.split(line), catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome


def test_the_command_appends_each_day_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parquet.write_table(made_up([0, 1]), "rows.parquet")
    line = "sketch rows.parquet -m 'avg(x)' --by day --unit id"
    for day in (0, 1):
        run(f"{line} --where 'day = {day}' --db w.duckdb --into sketches --append")
    assert "already holds" in run(f"{line} --where 'day = 1' --db w.duckdb --into sketches --append", 1).stderr
    run(f"{line} -o whole.parquet")
    read = "-m 'avg(x)' --sketched --format json"
    [daily], [whole] = (
        json.loads(run(f"ci {each} {read}").stdout) for each in ("sketches --db w.duckdb", "whole.parquet")
    )
    assert daily["n"] == 300 and daily["low"] == pytest.approx(whole["low"], rel=1e-9)
    with duckdb.connect("w.duckdb") as connection:
        assert connection.sql("SELECT count(*) FROM sketches").fetchall() == [
            (len(parquet.read_table("whole.parquet")),)
        ]
    assert "Give -o" in run(line, 2).stderr
    assert ".parquet" in run(f"{line} -o sketch.csv", 2).stderr


@pytest.mark.parametrize("date", ["DATE '2026-11-01' + day::INT", "strftime(DATE '2026-11-01' + day::INT, '%Y%m%d')"])
def test_append_replaces_or_adds_to_a_date_only_when_told(tmp_path, monkeypatch, date):
    monkeypatch.chdir(tmp_path)
    parquet.write_table(made_up([0, 1]), "rows.parquet")
    source = shlex.quote(f"SELECT *, {date} AS seen FROM 'rows.parquet'")

    def append(where, *options, status=0):
        line = f"sketch {source} -m 'avg(x)' --by seen --unit id --db w.duckdb --into s --append"
        said = run(f"{line} --where {shlex.quote(where)} {' '.join(options)}", status).stderr
        [row] = json.loads(run("ci s --db w.duckdb -m 'avg(x)' --sketched --resamples 50 --format json").stdout)
        return said, row["n"]

    assert append("day = 0 OR arm = 'b'")[1] == 200
    said, rows = append("day = 1 AND arm = 'control'", status=1)
    assert "already holds seen '2026" in said and rows == 200
    said, rows = append("day = 1", "--on-conflict add", status=1)
    assert "appended twice" in said and rows == 200
    assert append("day = 1 AND arm = 'control'", "--on-conflict add")[1] == 300
    assert append("day = 1 AND arm = 'control'", "--on-conflict replace")[1] == 250
    said, rows = append("day = 1 OR x < 1", "--on-conflict replace", status=1)
    assert "replace the 150 rows" in said and rows == 250
    assert append("day = 2", "--on-conflict replace")[1] == 250


def test_replace_does_not_lose_a_group_that_the_batch_lacks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def replace(country, where, status=0):
        rows = f"SELECT 1 AS day, range AS id, sqrt(id) AS x, {country} AS country FROM range(100) WHERE {where}"
        line = f"sketch {shlex.quote(rows)} -m 'avg(x)' --by day --by country --unit id --db w.duckdb --into s"
        said = run(f"{line} --append --on-conflict replace", status).stderr
        with duckdb.connect("w.duckdb") as connection:
            return said, connection.sql("SELECT sum(duckboot_sums[1]) FROM s").fetchall()[0][0]

    countries = "CASE WHEN id < 3 THEN NULL WHEN id < 20 THEN 'UK' ELSE 'US' END"
    replace(countries, "true")
    said, rows = replace(countries, "country = 'US'", status=1)
    assert "delete the 17 rows of day '1', country 'UK'" in said and rows == 100
    assert replace(countries.replace("UK", "GB"), "true")[1] == 100
    assert replace(countries.replace("UK", "GB"), "country NOT NULL")[1] == 97


def test_append_without_a_date_refuses_only_a_repeat(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parquet.write_table(made_up([0, 1]), "rows.parquet")
    line = "sketch rows.parquet -m 'avg(x)' --unit id --db w.duckdb --into s"
    for day in (0, 1):
        run(f"{line} --append --where 'day = {day}'")
    assert "Nothing was added" in run(f"{line} --append --where 'day = 1 AND x > 1'", 1).stderr
    assert "needs a date" in run(f"{line} --append --on-conflict replace", 1).stderr
    assert "needs --append" in run(f"{line} --replace --on-conflict add", 2).stderr
