"""A night's saved analyses: named sources, one read of each, and a failure that costs the others nothing."""

import json
from pathlib import Path

import duckdb
import pytest
from click.testing import CliRunner

import duckboot
from duckboot import DuckbootError, UsageError
from duckboot.frontends.commands import cli

ROWS = """
    SELECT i AS user_id, if(i % 2 = 0, 'control', 'new') AS arm, ['1.1', '1.10'][i % 3 // 2 + 1] AS version,
        DATE '2026-03-01' + (i % 9)::INTEGER AS day, i % 7 AS x
    FROM range(300) AS t(i)"""
NIGHT = """
[defaults]
source = "test.csv"
metrics = "avg(x)"
variant = "arm"
resamples = 200
[analyses.first]
[analyses.unstarted]
where = "x > 100"
[analyses.last]
by = "version"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    duckdb.sql(f"COPY ({ROWS}) TO 'test.csv'")


def saved(text, path="plan.toml"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)
    return path


def command(text, *arguments, status=0):
    outcome = CliRunner().invoke(cli, ["run", saved(text), *arguments])
    assert outcome.exit_code == status, (outcome.stderr, outcome.exception)
    return outcome


def test_a_failure_is_reported_in_its_place_and_the_others_are_written():
    Path("unstarted.csv").write_text("yesterday")
    files = [f"-o{name}" for name in ("all.html", "all.md", "all.json", "{name}.csv")]
    outcome = command(NIGHT, *files, "--db=out.duckdb", "--into=t_{name}", "--fail-on=inconclusive", status=1)
    assert outcome.stderr.startswith("Error: [analyses.unstarted] No rows meet") and "Failed: incon" in outcome.stderr
    rows = json.loads(Path("all.json").read_text())
    assert [(row["analysis"], "error" in row) for row in rows] == [
        *(("first", False), ("unstarted", True), ("last", False), ("last", False))
    ]
    for page in ("all.html", "all.md"):
        assert "This analysis failed." in Path(page).read_text() and "No rows meet" in Path(page).read_text()
    assert Path("unstarted.csv").read_text() == "yesterday" and Path("last.csv").read_text().count("\n") == 3
    with duckdb.connect("out.duckdb") as stored:
        assert stored.sql("SHOW TABLES").fetchall() == [("t_first",), ("t_last",)]
    assert command(NIGHT, "--only=unstarted", "--format=csv", status=1).stdout == ""
    assert "No rows meet" in command(NIGHT, status=1).stdout


def test_python_gets_the_results_that_each_call_would_give_alone(tmp_path, monkeypatch):
    alone = [duckboot.compare("test.csv", "avg(x)", variant="arm", by=by, resamples=200) for by in (None, "version")]
    path = tmp_path / saved(NIGHT)
    monkeypatch.chdir(tmp_path.parent)
    with pytest.warns(UserWarning, match="unstarted"):
        results = duckboot.run(path)
    assert (
        Path.cwd() == tmp_path.parent and list(results) == ["first", "last"] and list(results.failures) == ["unstarted"]
    )
    assert [each.to_arrow() for each in results.values()] == [each.to_arrow() for each in alone]
    assert [row.group["version"] for row in results["last"]] == ["1.1", "1.10"]
    assert len(results["last"].replicates()) == 400 and "test.csv" in results["last"].sql
    with pytest.raises(DuckbootError, match="No rows meet"):
        results["unstarted"]


def test_a_source_is_read_once_whoever_names_it(con):
    seen = []
    con.create_function("noted", lambda user: seen.append(user) or True, ["BIGINT"], "BOOLEAN", side_effects=True)
    con.execute(f"CREATE TABLE events AS {ROWS}")
    text = """
        [sources.events]
        source = "FROM events WHERE noted(user_id) AND x > 0"
        event_time = "day"
        [sources.large]
        source = "FROM events WHERE x > 3"
        [defaults]
        metrics = "avg(x)"
        resamples = 200
        [analyses.everyone]
        source = "events"
        [analyses.early]
        source = "events"
        variant = "arm"
        as_of = 2026-03-02
        [analyses.large]
        source = "large"
    """
    results = duckboot.run(saved(text), connection=con)
    assert len(seen) == len(set(seen)) > 250 and con.sql("SHOW DATABASES").fetchall() == [("memory",)]
    counts = con.sql(
        "SELECT count(*), count_if(day <= '2026-03-02'), count_if(x > 3) FROM events WHERE x > 0"
    ).fetchall()[0]
    [everyone], [early], [large] = results.values()
    assert (everyone.n, early.variant_units + early.control_units, large.n) == counts


def test_a_copy_hides_nothing_from_the_checks():
    with duckdb.connect("shop.duckdb") as shop:
        shop.execute(f"CREATE TABLE events AS SELECT *, dayofmonth(day) + x / 9 AS trend FROM ({ROWS})")
    text = """
        db = "shop.duckdb"
        [defaults]
        source = "FROM events WHERE x > 0"
        [analyses.trend]
        metrics = "avg(trend)"
        [analyses.share]
        metrics = "sum(x) / (SELECT sum(x) FROM events)"
    """
    messages = " ".join(command(text, status=1).stderr.split())
    assert "reads the source" in messages and "Check:" in messages and "quick check failed" not in messages


def test_an_included_source_starts_from_its_own_folder_and_is_never_overwritten():
    saved("[sources.raw]\nsource = '../test.csv'\n[metrics.m]\nsql = 'avg(x)'\nsource = 'raw'", "shared/all.toml")
    text = "include = 'shared/all.toml'\n[sources.few]\nsource = 'FROM raw LIMIT 50'\n[analyses.a]\nmetrics = 'm'\n"
    text += "[analyses.b]\nsource = 'few'\nmetrics = 'avg(x)'"
    assert [row["n"] for row in json.loads(command(text, "--format=json").stdout)] == [300, 50]
    assert "is an input" in command(text, "--only=b", "-otest.csv", status=2).stderr


@pytest.mark.parametrize(("own", "is_told"), [("x > 1", True), ("x > 1 AND user_id > 5", False)])
def test_a_default_filter_that_is_replaced_is_reported(own, is_told):
    text = f"[defaults]\nwhere = 'user_id > 5'\n[analyses.a]\nsource = 'test.csv'\nmetrics = 'avg(x)'\nwhere = '{own}'"
    assert ("[sources]" in command(text, "-oa.html").stderr) == is_told
    assert ("does not apply: user_id &gt; 5" in Path("a.html").read_text()) == is_told


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("sources = 1", "holds tables"),
        ("[sources.a]", "needs source"),
        ("[sources.a]\nsql = 'FROM t'", "Unknown key 'sql'"),
        ("[sources.'a.csv']\nsource = 't'", "only letters"),
        ("include = 'more.toml'\n[sources.a]\nsource = 't'", "defined twice"),
    ],
)
def test_mistakes_in_a_source_name_their_cure(text, words):
    saved("[sources.a]\nsource = 't'", "more.toml")
    with pytest.raises(UsageError, match=words):
        duckboot.run(saved(f"{text}\n[analyses.a]\nsource = 'a'\nmetrics = 'avg(x)'"))


def test_python_finds_the_files_beside_the_analyses_without_changing_directory(tmp_path, con):
    (folder := tmp_path / "night [1]").mkdir()
    for place, value in ((tmp_path, 1), (folder, 2)):  # the working directory has a file of the same name
        (place / "rows.csv").write_text("name,x\n" + f"rows.csv,{value}\n" * 30)
    sources = [
        "rows.csv",
        "row*.csv",
        "SELECT 'é' AS accent, * FROM 'rows.csv' WHERE name = 'rows.csv' AND is_at_home()",
        "FROM rows.csv",
        "read_csv(['rows.csv', 'rows.csv'])",
    ]
    tables = [f'[analyses.a{number}]\nsource = "{source}"' for number, source in enumerate(sources)]
    tables.append("""[analyses.picked]\nsource = "FROM range(9) t(x)"\nwhere = "x IN (SELECT x FROM 'rows.csv')\"""")
    (folder / "night.toml").write_text("\n".join(['[defaults]\nmetrics = "avg(x)"', *tables]), "utf-8")
    con.create_function("is_at_home", lambda: Path.cwd() == tmp_path, [], "BOOLEAN", side_effects=True)
    results = duckboot.run(folder / "night.toml", connection=con)
    assert [result[0].estimate for result in results.values()] == [2] * len(tables)


def test_a_number_among_saved_metrics_with_windows_is_refused_in_words():
    text = """
        metrics.spend = { sql = "avg(sum(x))", metric_window = "3 days" }
        analyses.a = { source = "t", variant = "arm", metric_window = "7 days", metrics = ["spend", 5] }
    """
    with pytest.raises(UsageError, match="metrics must be a SQL aggregate"):
        duckboot.run(saved(text))
