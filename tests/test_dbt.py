"""Real builds of the example project."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

import duckboot

pytest.importorskip("dbt.adapters.duckdb")

ROOT = Path(__file__).parents[1]


@pytest.fixture
def project(tmp_path):
    made = shutil.ignore_patterns("target", "logs", "*.duckdb")
    return shutil.copytree(ROOT / "examples" / "dbt", tmp_path / "dbt", ignore=made)


def build(project, *arguments):
    quiet = ["--no-send-anonymous-usage-stats", "--no-version-check", "--no-use-colors"]
    return subprocess.run(
        [sys.executable, "-c", "from dbt.cli.main import cli; cli()", "build", *quiet, *arguments],
        cwd=project,
        env=os.environ | {"DO_NOT_TRACK": "1", "PYTHONPATH": str(ROOT), "DBT_PROFILES_DIR": str(project)},
        capture_output=True,
        text=True,
    )


def add_external_sources(project):
    """dbt renders one as a path in quotes, and the other as a call."""
    duckdb.execute(f"COPY (FROM range(10) AS t(x)) TO '{project}/raw.parquet'")
    locations = {"path": "raw.parquet", "call": "read_parquet('raw.parquet')"}
    tables = [{"name": name, "meta": {"external_location": each}} for name, each in locations.items()]
    (project / "models" / "raw.yml").write_text(json.dumps({"sources": [{"name": "raw", "tables": tables}]}))
    queries = ("FROM boot_ci($${{ source('raw', '" + name + "') }}$$, 'avg(x)')" for name in locations)
    (project / "models" / "external.sql").write_text(" UNION ALL ".join(queries))


def test_a_second_build_adds_days_and_agrees_with_the_rows(project):
    first = build(project, "--vars", "days: 10")
    assert first.returncode == 0, first.stdout
    with duckdb.connect(project / "experiment.duckdb") as connection:
        connection.execute("UPDATE daily_sketches SET duckboot_part = -duckboot_part")  # marks the first build's rows
    second = build(project)
    assert second.returncode == 0, second.stdout
    with duckdb.connect(project / "experiment.duckdb") as connection:
        days = "SELECT count(DISTINCT day), count(DISTINCT day) FILTER (WHERE duckboot_part < 0) FROM daily_sketches"
        assert connection.sql(days).fetchall() == [(14, 9)]
        readout = connection.sql("FROM readout").to_arrow_table().to_pylist()
        metrics = ["avg(revenue)", "sum(revenue) / count(DISTINCT user_id)"]
        options = {"unit": "user_id", "variant": "arm", "assignments": "assignments"}
        options |= {"event_time": "day", "sequential": "28 days", "resamples": 60_000}  # for far tails
        raw = duckboot.compare("events", metrics, connection=connection, **options)
    for row, other in zip(readout, raw, strict=True):
        assert row["difference"] == pytest.approx(other.difference, rel=1e-9)
        assert row["difference_low"] == pytest.approx(other.difference_low, abs=0.2 * other.std_error)
    assert (readout[0]["verdict"], readout[0]["decision"]) == ("better", "ship")


def test_lost_users_fail_the_test_and_a_view_is_told_to_be_a_table(project):
    for name, query in {
        "intervals": "FROM boot_ci('{{ ref('events') }}', 'avg(revenue)', by := 'day')",
        "means": "SELECT boot_mean(revenue) FROM {{ ref('events') }}",
        "plain": "FROM {{ ref('events') }}",
    }.items():
        (project / "models" / f"{name}.sql").write_text("{{ config(materialized='view') }}\n" + query)
    mistaken = "{{ config(materialized='table') }}\nFROM boot_ci('{{ ref('events') }}', 'avg(revenue)', level := 95)"
    (project / "models" / "mistaken.sql").write_text(mistaken)
    imported = "WITH imported AS (FROM {{ ref('plain') }})"
    for name, query in {
        "inside": f"FROM boot_query($${imported} SELECT avg(revenue) FROM imported$$, unit := 'user_id')",
        "outside": f"{imported} FROM boot_query($$SELECT avg(revenue) FROM imported$$, unit := 'user_id')",
        "on_fleeting": "FROM boot_query($$SELECT avg(revenue) FROM {{ ref('fleeting') }}$$, unit := 'user_id')",
    }.items():
        (project / "models" / f"{name}.sql").write_text("{{ config(materialized='table') }}\n" + query)
    (project / "models" / "fleeting.sql").write_text("{{ config(materialized='ephemeral') }} FROM {{ ref('events') }}")
    add_external_sources(project)
    output = build(project, "--vars", "lost: 0.08").stdout
    with duckdb.connect(project / "experiment.duckdb") as connection:
        assert connection.sql("SELECT estimate FROM external").fetchall() == [(4.5,), (4.5,)]
    assert "OK created sql table model main.inside" in output and "where dbt's ref() and source() work" in output
    assert "the ephemeral model 'fleeting'. Give that model {{ config(materialized='view') }}" in output
    assert "FAIL 2 arms_match_the_split" in output
    assert "model 'intervals' calls boot_ci" in output and "model 'means' calls boot_mean" in output
    assert "must be a table and not a view" in output
    assert "duckboot usage: level must be" in output and "Python exception" not in output
    assert "OK created sql view model main.plain" in output
