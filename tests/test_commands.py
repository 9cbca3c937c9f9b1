"""The commands, run as a user runs them."""

import csv
import io
import json
import os
import random
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
from click.testing import CliRunner
from pyarrow import parquet

import duckboot
from duckboot.frontends.commands import COMMANDS, cli
from duckboot.request.file_options import FileOptions
from duckboot.request.options import options_declared_by
from duckboot.request.spec import Spec

ROOT = Path(__file__).parents[1]
PROGRAM = [sys.executable, str(ROOT / "cli.py")]
CI = "ci test.csv -m 'avg(x)' --resamples 500"
COMPARE = "compare test.csv -m 'avg(x) AS x' --variant arm --control A --resamples 500"
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, limits or a pseudo-terminal")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Holds a simulated test in which B is higher than A, and group 'lone' has one row an arm."""
    draw = random.Random(0)
    rows = [(n, "AB"[n % 2], "lone" if n < 2 else "rest", draw.gauss(10 + n % 2, 1)) for n in range(400)]
    (tmp_path / "test.csv").write_text("id,arm,g,x\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    return tmp_path


@pytest.fixture
def db():
    with duckdb.connect("w.duckdb") as connection:
        connection.execute("CREATE TABLE events AS FROM 'test.csv'; CREATE VIEW recent AS FROM events")


def run(line, status=0, input=None):
    outcome = CliRunner().invoke(cli, shlex.split(line), input=input, catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome


def rows(line, **given):
    return json.loads(run(f"{line} --format json", **given).stdout)


def query(sql):
    with duckdb.connect("w.duckdb") as connection:
        return connection.execute(sql).fetchall()


def imported(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *PROGRAM[1:], *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_help_loads_nothing_heavy(command):
    modules = imported(*command, "--help")
    assert "click" in modules
    assert not modules & {"duckdb", "numpy", "pyarrow", "scipy", "rich", "matplotlib", "jinja2"}


def test_a_small_job_loads_only_what_it_needs():
    modules = imported(*shlex.split(COMPARE))
    assert "duckdb" in modules
    assert not modules & {"pandas.core", "polars", "matplotlib", "jinja2", "scipy.stats", "rich.progress"}
    assert not modules & {"numpy.f2py.f2py2e", "numpy.testing._private", "scipy.linalg", "duckboot.tools.power"}


@pytest.mark.parametrize("command", ["compare", "check", "sketch -o s.parquet"])
def test_standard_input_is_read_once(command):
    line = f"{command} - --assignments - --unit id --variant arm -m 'avg(x)'"
    assert "not both" in run(line, 2, Path("test.csv").read_text()).stderr


def test_a_misspelt_command_gets_a_suggestion():
    done = subprocess.run([*PROGRAM, "compar"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "'compare'" in done.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_examples_and_is_documented(name):
    assert f"  duckboot {name} " in run(f"{name} --help").stdout
    assert f"`duckboot {name}`" in (ROOT / "docs/command-line.md").read_text()


@pytest.mark.parametrize("verb", ["ci", "compare"])
def test_every_option_is_offered(verb):
    assert {each.name for each in cli.get_command(None, verb).params} >= {
        *options_declared_by(Spec, verb),
        *options_declared_by(FileOptions),
    }


def test_completion():
    words = {"_DUCKBOOT_COMPLETE": "bash_complete", "COMP_WORDS": "duckboot ci f --method b", "COMP_CWORD": "4"}
    assert CliRunner().invoke(cli, env=words).stdout.split() == ["plain,bca", "plain,basic"]


def test_every_interface_and_format_gives_the_same_numbers():
    [expected] = duckboot.compare("test.csv", "avg(x) AS x", variant="arm", control="A", resamples=500)
    sql = "FROM boot_compare('test.csv', 'avg(x) AS x', variant := 'arm', control := 'A', resamples := 500)"
    assert run(f"{COMPARE} -o r.parquet -o r.json").stdout == ""
    found = [
        *rows(COMPARE),
        *rows(COMPARE.replace("test.csv", "-"), input=Path("test.csv").read_bytes()),
        *rows(f'sql -c "{sql}"'),
        *rows("sql", input=run(f"{COMPARE} --show-sql").stdout),
        *csv.DictReader(io.StringIO(run(f"{COMPARE} --format csv").stdout)),
        *parquet.read_table("r.parquet").to_pylist(),
        *json.loads(Path("r.json").read_text()),
    ]
    assert [float(row["lift_low"]) for row in found] == pytest.approx([expected.lift_low] * 7, rel=1e-9)


def test_notes_go_to_standard_error_once():
    outcome = run(f"{CI} -m 'avg(2 * x)' --by g --by arm")
    note = rows(f"{CI} --by g --by arm")[0]["note"]
    assert outcome.stdout.count("[1]") == 4 and "\x1b" not in outcome.output
    assert " ".join(outcome.stderr.split()).count(note) == 1


def test_every_filter_and_every_statement_applies():
    [row] = rows(f"{CI} --where 'id < 10 OR id > 389' --where 'id % 2 = 0'")
    assert row["n"] == 10
    assert rows("sql -c 'CREATE TABLE t AS SELECT 7 AS a -- made' -c 'FROM t'") == [{"a": 7}]


@pytest.mark.parametrize("name", COMMANDS)
def test_no_option_drops_its_first_value(name):
    options = [each for each in cli.get_command(None, name).params if each.param_type_name == "option"]
    for option in (each for each in options if not (each.multiple or each.is_flag)):
        word = option.opts[-1]
        assert f"{word} is given more than once" in run(f"{name} {word} 1 test.csv {word}=2", 2).stderr


def test_mappings():
    [row] = rows(f"{COMPARE.replace('AS x', 'AS m')} --goals m=lower --split A=0.9 --split B=0.1")
    assert row["verdict"] == "invalid" and "sample_ratio" in row["flags"]
    [row] = rows(f"{COMPARE.replace('AS x', 'AS m')} --goals m=lower --split A=0.5 --split B=0.5")
    assert row["verdict"] == "worse"


def test_replicates_and_a_report_from_standard_input():
    line = "ci - -m 'avg(x)' --resamples 500 --method percentile --replicates r.csv -o r.html -o r.svg -o r.png -o r.md"
    [row] = rows(line, input=Path("test.csv").read_bytes())
    estimates = [float(each["estimate"]) for each in csv.DictReader(Path("r.csv").read_text().splitlines())]
    assert len(estimates) == 500 and 10 <= sum(each < row["low"] for each in estimates) <= 15
    page = Path("r.html").read_text()
    assert "in each resample" in page and "--method percentile" in page and duckboot.__version__ in page


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        (f"{CI} --level 95", 2, "0.95"),
        (f"{CI} --method percentil", 2, "'percentile'"),
        (CI.replace("500", "99999999999"), 2, "10,000,000"),
        (f"{CI} -o r.xls", 2, "'.csv'"),
        (f"{CI} --replicates r.html", 2, "'.parquet'"),
        (f"{CI} -o r.csv --replicates ./r.csv", 2, "twice"),
        (f"{CI} --memory-limit lots", 2, "500MB"),
        (f"{CI} --into t", 2, "--db"),
        (f"{CI} --append", 2, "--into"),
        (f"{COMPARE} --split A", 2, "NAME=VALUE"),
        (f"{COMPARE} --metric-window '1 day' --metric-window '2 days'", 2, "--metric-window takes NAME=VALUE"),
        (f"{COMPARE} --fail-on sample_ration", 2, "'sample_ratio'"),
        (f"{COMPARE} --fail-on worse", 2, "never"),
        (f"{COMPARE} --goals x=higher --fail-on lower", 2, "never"),
        ("sql -c 'SELEC 1'", 2, "SELEC"),
        ("sql -c 'CREATE TABLE t (a INT)' -o r.csv", 2, "query"),
        (f"{CI} -o nowhere/r.csv", 1, "folder"),
        (f"{CI} --db missing.duckdb", 1, "does not exist"),
        (f"{CI} --by colour -o r.csv", 1, "colour"),
        ("ci missing.csv -m 'avg(x)'", 1, "missing.csv"),
        ("sql -c 'FROM nothing'", 1, "nothing"),
        ("sql missing.sql", 1, "missing.sql"),
        ("run missing.toml", 1, "missing.toml"),
    ],
)
def test_errors_are_short_and_leave_nothing(line, status, words):
    outcome = run(line, status)
    assert words in outcome.stderr and len(outcome.stderr) < 500 and outcome.stdout == ""
    assert os.listdir() == ["test.csv"]


def test_fail_on_a_repeated_id_and_on_invalid():
    draw = random.Random(0)
    users = [(f"u{n},{'AB'[n % 2]}", draw.gauss(10, 1)) for n in range(100)]
    Path("test.csv").write_text("user_id,arm,x\n" + "".join(f"{user},{x}\n" for user, x in users) * 25)
    outcome = run(f"{COMPARE} --fail-on repeated_id", 3)
    assert "Caution: an id that repeats" in outcome.stdout and "repeated_id in 1 row" in outcome.stderr
    run(f"{COMPARE} --fail-on repeated_id --fail-on invalid --independent")
    outcome = run(f"{COMPARE} --fail-on invalid --independent --split A=0.9 --split B=0.1", 3)
    assert "No verdict: the arms' sizes" in outcome.stdout and "invalid in 1 row" in outcome.stderr


def test_fail_on_still_writes():
    run(f"{COMPARE} --fail-on lower --fail-on sample_ratio")
    assert "higher in 1 row" in run(f"{COMPARE} --fail-on higher -o r.json", 3).stderr
    assert json.loads(Path("r.json").read_text())[0]["verdict"] == "higher"
    run(f"{COMPARE} --split A=0.9 --split B=0.1 --fail-on sample_ratio", 3)


@pytest.mark.parametrize(
    "line",
    [
        f"{CI} -o ./test.csv",
        f"{CI} -o link.csv",
        f"{CI} --replicates test.csv",
        "ci '*.csv' -m 'avg(x)' -o test.csv",
        """ci "FROM read_csv('test.csv')" -m 'avg(x)' -o test.csv""",
        "compare t -m 'avg(x)' --variant arm --unit id --assignments test.csv -o test.csv",
        """sql -c "CREATE TABLE t AS FROM 'test.csv'; SELECT 1" -o test.csv""",
        "sql -c 'FROM test.csv' -o test.csv",
    ],
)
def test_an_input_is_never_overwritten(line):
    before = Path("test.csv").read_bytes()
    os.link("test.csv", "link.csv")
    assert "is an input" in run(line, 2).stderr
    assert Path("test.csv").read_bytes() == before


@pytest.mark.parametrize(
    "line", ["ci outer_view -m 'avg(x)'", "query -c 'SELECT avg(x) FROM kept()'", "sql -c 'FROM Inner_View LIMIT 1'"]
)
def test_a_file_that_a_view_or_a_macro_reads_is_never_overwritten(line):
    before = Path("test.csv").read_bytes()
    query("CREATE VIEW inner_view AS FROM 'test.csv'; CREATE VIEW outer_view AS FROM inner_view")
    query("CREATE MACRO kept() AS TABLE FROM outer_view")
    assert "is an input" in run(f"{line} --db w.duckdb -o test.csv", 2).stderr
    assert Path("test.csv").read_bytes() == before


def test_a_file_that_only_an_unused_view_reads_is_written_again(db):
    run("ci events -m 'avg(x) AS first' --db w.duckdb -o results.csv")
    query("CREATE VIEW results AS FROM 'results.csv'")
    run("ci events -m 'avg(x) AS second' --db w.duckdb -o results.csv")
    assert query("SELECT metric FROM results") == [("second",)]


@posix
def test_a_redirected_input_is_never_overwritten():
    with open("test.csv") as file:
        done = subprocess.run([*PROGRAM, "ci", "-", "-m", "avg(x)", "-o", "test.csv"], stdin=file, capture_output=True)
    assert done.returncode == 2 and b"is an input" in done.stderr


@posix
def test_a_replaced_file_stays_private():
    Path("r.csv").touch(0o600)
    run(f"{CI} -o r.csv")
    assert Path("r.csv").stat().st_mode & 0o777 == 0o600 and Path("r.csv").read_text().startswith("metric,")


@posix
def test_a_full_disk_changes_nothing():
    import resource

    Path("r.csv").write_text("old")
    done = subprocess.run(
        [*PROGRAM, *shlex.split(f"{CI} -o r.csv --replicates big.csv")],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and done.stderr.startswith("Error: Cannot write 'big.csv'")
    assert sorted(os.listdir()) == ["r.csv", "test.csv"] and Path("r.csv").read_text() == "old"


def test_into(db):
    line = "ci events --db w.duckdb -m 'avg(x)' --resamples 500 --into"
    run(f"{line} 'my results'")
    assert "--replace" in run(f"{line} 'MAIN.My Results'", 1).stderr
    run(f"{line} 'my results' --append")
    run(f"{line} 'my results' --append --by g -o r.csv", 1)
    assert query('SELECT count(*) FROM "my results"') == [(2,)] and not Path("r.csv").exists()
    run(f"{line} 'my results' --replace")
    assert query('SELECT n FROM "my results"') == [(400,)]


RESULTS_OF_0_2 = """
CREATE TABLE r(g VARCHAR, metric VARCHAR, variant VARCHAR, control VARCHAR, variant_estimate DOUBLE,
    control_estimate DOUBLE, difference DOUBLE, difference_low DOUBLE, difference_high DOUBLE, std_error DOUBLE,
    lift DOUBLE, lift_low DOUBLE, lift_high DOUBLE, p_value DOUBLE, p_adjusted DOUBLE, verdict VARCHAR,
    variant_units BIGINT, control_units BIGINT, "method" VARCHAR, scheme VARCHAR, "level" DOUBLE, resamples BIGINT,
    seed BIGINT, flags VARCHAR[], note VARCHAR, gap DOUBLE, gap_low DOUBLE, gap_high DOUBLE, gap_p_value DOUBLE);
INSERT INTO r (g, metric, lift, flags, gap) VALUES ('old', 'x', 0.25, ['few_units'], 1.5);
"""


def test_append_adds_the_columns_that_an_older_table_lacks():
    query(RESULTS_OF_0_2)
    added = rows(f"{COMPARE} --by g --heterogeneity --db w.duckdb --into r --append")
    old, *new = rows("sql --db w.duckdb -c 'FROM r'")
    assert new == added and "lift_gap_p_value" in new[0]
    kept = {name: value for name, value in old.items() if value is not None}
    assert kept == {"g": "old", "metric": "x", "lift": 0.25, "flags": ["few_units"], "gap": 1.5}


def test_a_failed_append_adds_no_column():
    query(RESULTS_OF_0_2.replace("seed BIGINT", "seed BIGINT CHECK (seed > 0)"))
    run(f"{COMPARE} --by g --heterogeneity --db w.duckdb --into r --append", 1)
    assert len(query("DESCRIBE r")) == 29 and len(query("FROM r")) == 1


def test_append_leaves_a_table_of_something_else_alone(db):
    query(RESULTS_OF_0_2)
    assert "no column 'metric'" in run(f"{CI} --db w.duckdb --into events --append", 1).stderr
    assert "no column 'estimate'" in run(f"{CI} --by g --db w.duckdb --into r --append", 1).stderr


@pytest.mark.parametrize(
    ("held", "label", "kept"),
    [
        ("2", "1.5::DOUBLE", None),
        ("2", "'002'", None),
        ("DATE '2026-01-01'", "TIMESTAMP '2026-01-01 12:00'", None),
        ("2", "3::DOUBLE", "3"),
        ("'a'", "1.5", "1.5"),
    ],
)
def test_append_never_changes_a_label(held, label, kept):
    line = """ci "SELECT {} AS g, x FROM 'test.csv'" -m 'avg(x)' --by g --db w.duckdb --into r --append"""
    run(line.format(held))
    outcome = run(line.format(label), 0 if kept else 1)
    assert kept or "cannot hold" in outcome.stderr
    assert query("SELECT g::VARCHAR FROM r OFFSET 1") == ([(kept,)] if kept else [])


@pytest.mark.parametrize(
    "line",
    [
        "ci events -m 'avg(x)'",
        "ci recent -m 'avg(x)'",
        "ci 'SELECT x FROM w.main.events' -m 'avg(x)'",
        """sql -c "FROM boot_ci('events', 'avg(x)')" """,
    ],
)
def test_into_never_replaces_its_source(db, line):
    assert "is an input" in run(f"{line} --db w.duckdb --into Events --replace", 2).stderr
    assert query("SELECT count(*) FROM events") == [(400,)]


def test_a_database_is_read_only_unless_written_to(db):
    with duckdb.connect("w.duckdb", read_only=True):
        line = [*PROGRAM, "ci", "events", "--db", "w.duckdb", "-m", "avg(x)"]
        assert subprocess.run(line, capture_output=True).returncode == 0
        locked = subprocess.run([*line, "--into", "r"], capture_output=True, text=True)
    assert locked.returncode == 1 and "locked" in locked.stderr


def test_a_truncated_database(db):
    os.truncate("w.duckdb", 5000)
    assert "Cannot open the database" in run("ci events --db w.duckdb -m 'avg(x)'", 1).stderr


def test_sql_scripts(db):
    Path("s.sql").write_text("CREATE TABLE t (a INT); INSERT INTO t VALUES (1) RETURNING a + 1 AS b; FROM t; -- done")
    assert run("sql s.sql --db w.duckdb --format csv").stdout == "b\n2\na\n1\n"
    assert query("FROM t") == [(1,)]
    pivot = "PIVOT events ON arm USING count(*) GROUP BY g"
    assert rows(f"sql --db w.duckdb -c 'CREATE TABLE p AS {pivot}; SELECT max(A) AS A FROM p'") == [{"A": 199}]
    assert len(rows(f"sql --db w.duckdb -c '{pivot}'")) == 2
    settings = "SELECT current_setting('threads') AS t, current_setting('memory_limit') AS m"
    assert rows("sql --threads 3 --memory-limit 512MiB", input=settings) == [{"t": 3, "m": "512.0 MiB"}]


@pytest.mark.parametrize("format", ["table", "json", "csv", "markdown"])
def test_sql_prints_every_type(format):
    every = "FROM test_all_types()"
    printed = run(f"sql --format {format}", input=every).stdout
    assert str(2**128 - 1) in printed and str(2**127 - 1) in printed and "10101" in printed
    assert "-infinity" in run(f"sql --format {format}", input="SELECT '-infinity'::DATE AS d").stdout
    assert "infinity" in run(f"sql --format {format}", input="SELECT ['infinity'::DATE] AS d").stdout
    zoned = "SET TimeZone = 'Asia/Tokyo'; SELECT TIMESTAMPTZ '2026-01-01 00:00:00Z' AS t, ['nan'::DOUBLE] AS x"
    printed = run(f"sql --format {format}", input=zoned).stdout
    assert "2026-01-01 09:00:00+09" in printed and (format != "json" or "[null]" in printed)


@posix
def test_colour_only_in_a_terminal_that_wants_it():
    import pty

    def shown(**variables):
        reader, writer = pty.openpty()
        env = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables
        subprocess.run([*PROGRAM, *shlex.split(COMPARE)], stdout=writer, env=env, check=True)
        return os.read(reader, 4096)

    assert b"\x1b[" in shown()
    assert b"\x1b[" not in shown(NO_COLOR="1")


@posix
@pytest.mark.parametrize(
    ("line", "stop"),
    [
        ("ci 'SELECT sin(range) AS x FROM range(1000000000000)' -m 'avg(x)'", signal.SIGINT),
        ("sql -c 'SELECT sum(sin(range)) FROM range(1000000000000)'", signal.SIGTERM),
    ],
)
def test_an_interrupt_leaves_nothing(folder, line, stop):
    arguments = [*PROGRAM, *shlex.split(f"{line} -o r.csv --verbose --threads 1 --memory-limit 300MB")]
    with subprocess.Popen(
        arguments, stderr=subprocess.PIPE, text=True, env=os.environ | {"TMPDIR": str(folder)}
    ) as job:
        try:
            assert "duckboot" in job.stderr.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                job.wait(1)
            job.send_signal(stop)
            assert job.wait(60) == 130
        finally:
            job.kill()
        assert job.stderr.read().endswith("Interrupted.\n")
    assert os.listdir() == ["test.csv"]


PLAN = """
title = "Plan"
[defaults]
source = "test.csv"
resamples = 200
control = "A"
[analyses.one]
metrics = ["avg(x) AS x"]
variant = "arm"
goals = { x = "higher" }
[analyses.two]
metrics = "avg(x)"
by = ["arm"]
"""


def test_a_plan_gives_one_report_or_several_tables(folder, monkeypatch):
    Path("plan.toml").write_text(PLAN)
    [alone] = rows(COMPARE.replace("500", "200") + " --goals x=higher")
    os.mkdir("out")
    monkeypatch.chdir("out")
    together = rows("run ../plan.toml -o r.html -o {name}.csv --db w.duckdb --into r_{name} --fail-on better", status=3)
    assert [row["analysis"] for row in together] == ["one", "two", "two"]
    assert together[0]["lift_low"] == pytest.approx(alone["lift_low"], rel=1e-9)
    assert sorted(os.listdir()) == ["one.csv", "r.html", "two.csv", "w.duckdb"]
    assert query("SELECT count(*) FROM r_two") == [(2,)]
    assert re.findall("<h2>(one|two)", Path("r.html").read_text()) == ["one", "two"]
    assert "{name}" in run("run ../plan.toml -o r.csv", 2).stderr
    assert len(run("run ../plan.toml --only two --format csv").stdout.splitlines()) == 3


@pytest.mark.parametrize(
    ("right", "wrong", "status", "words"),
    [
        ("title", "titel", 2, "'title'"),
        ("resamples", "resample", 2, "'resamples'"),
        ("variant", "varient", 2, "'variant'"),
        ("[analyses.two]", '[analyses."../two"]', 2, "letters"),
        ('by = ["arm"]', "level = 95", 2, "[analyses.two]"),
        ('by = ["arm"]', "by = " + "[" * 2000, 2, "nested"),
    ],
)
def test_a_faulty_plan_writes_nothing(right, wrong, status, words):
    Path("plan.toml").write_text(PLAN.replace(right, wrong))
    assert words in run("run plan.toml -o {name}.csv", status).stderr
    assert sorted(os.listdir()) == ["plan.toml", "test.csv"]


def test_a_fault_in_the_data_of_a_plan_costs_only_its_analysis():
    Path("plan.toml").write_text(PLAN.replace('by = ["arm"]', 'by = "colour"'))
    assert "[analyses.two]" in run("run plan.toml -o {name}.csv", 1).stderr
    assert sorted(os.listdir()) == ["one.csv", "plan.toml", "test.csv"]


def test_any_split_and_independent_rows():
    uneven = "FROM 'test.csv' WHERE arm = 'A' OR id % 4 = 1"
    Path("plan.toml").write_text(
        f'[analyses.a]\nsource = "{uneven}"\nmetrics = "avg(x) AS x"\nvariant = "arm"\ncontrol = "A"\n'
        'resamples = 500\nsplit = "any"\nindependent = true\n'
    )
    [saved] = rows("run plan.toml --fail-on invalid --fail-on sample_ratio")
    [typed] = rows(COMPARE.replace("test.csv", f'"{uneven}"') + " --split any --independent")
    assert saved == {"analysis": "a", **typed} and typed["verdict"] == "higher"
    assert "independent" in run(f"{COMPARE} --independent --time id", 2).stderr
    assert "never" in run(f"{CI} --fail-on invalid", 2).stderr


def test_accents_in_a_plan_match_those_in_a_file():
    Path("test.csv").write_text("arm,x\nKöln,1\nKöln,2\nBonn,3\nBonn,4\n")
    Path("plan.toml").write_text(PLAN + "where = \"arm <> 'Ko\u0308ln'\"\n")
    assert [row["arm"] for row in rows("run plan.toml --only two")] == ["Bonn"]


def test_the_example_plan():
    shutil.copytree(ROOT / "examples", "examples")
    assert {row["analysis"] for row in rows("run examples/analysis.toml")} == {"readout", "countries", "daily"}


@pytest.mark.slow
def test_a_fuzzed_plan_gives_a_result_or_a_message():
    keys = [
        "title",
        "db",
        "source",
        "metrics",
        "defaults",
        "analyses",
        *options_declared_by(Spec),
        *options_declared_by(FileOptions),
    ]
    values = [
        *('"x"', '"g"', '"arm"', '"id"', '"avg(x)"', '"test.csv"', '"."', '"-"', '""', r'"\u0000"', r'"\u001b["'),
        *("0", "-1", "2", "0.5", "1e400", "nan", "9" * 30, "9" * 5000, "true", "2026-01-01", "12:00:00"),
        *("[]", '["g", "g"]', "[1]", "[[]]", "[{}]", "{}", "{ A = 1, B = 1 }", '{ x = "lower" }', "{ x = [] }"),
    ]
    draw, statuses = random.Random(0), set()
    for _ in range(400):
        lines = PLAN.splitlines()
        for _ in range(draw.randint(1, 2)):
            at = draw.randrange(len(lines))
            change = draw.choice(["add", "add", "add", "set", "drop", "cut"])
            if change == "add":
                lines.insert(at + 1, f"{draw.choice(keys)} = {draw.choice(values)}")
            elif change == "set":
                lines[at] = f"{lines[at].split(' = ')[0]} = {draw.choice(values)}"
            else:
                lines[at] = lines[at][: draw.randrange(20) if change == "cut" else 0]
        Path("plan.toml").write_text("\n".join(lines))
        outcome = CliRunner().invoke(cli, ["run", "plan.toml"])
        assert outcome.exit_code == 0 or outcome.stderr.startswith("Error: "), (lines, outcome.exception)
        statuses.add(outcome.exit_code)
    assert statuses == {0, 1, 2}


def test_a_wide_band_by_an_expression_reaches_every_output():
    duckdb.sql("COPY (SELECT range % 6 AS g, range % 7 AS x FROM range(120)) TO 'curve.csv'")
    line = "ci curve.csv -m 'avg(x) AS m' --by 'g // 2 AS third' --wide --simultaneous --resamples 999"
    names = ["third", "m", "m_low", "m_high", "flags", "note"]
    assert names[:4] in [each.split() for each in run(line).stdout.splitlines()]
    run(f"{line} -o out.csv -o out.md -o out.svg --db out.duckdb --into bands")
    run(f"{line} --db out.duckdb --into bands --append --fail-on few_units")
    assert Path("out.csv").read_text().startswith(",".join(names))
    assert Path("out.md").read_text().splitlines()[2] == "| third | m | m_low | m_high |"
    with duckdb.connect("out.duckdb") as stored:
        assert (stored.table("bands").columns, len(stored.table("bands"))) == (names, 6)
    sketch = "sketch curve.csv -m 'avg(x)' --by 'g // 2 AS day' --db out.duckdb --into sums --append"
    run(sketch)
    assert "already holds day '0'" in run(sketch, status=1).stderr
