"""A call leaves the caller's transaction, database and process as it found them, and stops when told to."""

import csv
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import duckdb
import pytest
from versions import only_duckdb_2

import duckboot
from duckboot.engine import budget, runs
from duckboot.engine.context import Context
from duckboot.frontends.sql import running
from duckboot.request.tuning import Tuning
from duckboot.support import private
from duckboot.support.sql_text import failure, recoverable

ROWS = "SELECT range AS u, range % 2 AS arm, range % 3 AS g, sqrt(range) AS x FROM range(600)"
AB = {"variant": "arm", "control": 0, "resamples": 100}


@pytest.fixture
def plain():
    with duckdb.connect() as connection:
        yield connection.execute(f"CREATE TABLE t AS {ROWS}; CREATE TABLE log (n INTEGER)")


@pytest.mark.parametrize(
    ("source", "metric", "options", "message"),
    [
        ("t", "avg(x)", {"by": "g", "control": None}, "No arm reads 'control'"),
        ("t", "avg(x)", {"by": "g", "where": "x < 0"}, "No rows meet"),
        ("t", "avg(nope)", {}, "no column 'nope'"),
        ("missing", "avg(x)", {}, "missing"),
        ("t", lambda rows: 1 / 0, {"by": "g"}, "ZeroDivisionError"),
        ("t", "avg(x)", {"frequency": "x"}, "frequency"),
        ("t", "avg(x)", {"by": "u", "heterogeneity": True}, "100 segments"),
        ("t", "avg(x)", {"unit": "g", "assignments": "t"}, "several rows for one g"),
        ("t", "avg(x)", {"unit": "u", "assignments": "SELECT u FROM t"}, "must be in the assignments"),
        ("t", "avg(x)", {"sketched": True}, "not sketches"),
        ("SELECT range AS u, u % 2 AS arm, 1 AS x FROM range(100001)", "avg(x)", {"by": "u"}, "100,000 groups"),
        ("stray.csv", "avg(x)", {}, "'oops'"),
        ("SELECT *, 'n/a' AS s FROM t", "avg(s)", {}, "holds 'n/a'. Aggregates need numbers"),
        ("SELECT *, DATE '2026-01-01' AS s FROM t", "median(s)", {"by": "g"}, "holds '2026-01-01'"),
        ("SELECT *, 'n/a' AS s FROM t", "avg(x)", {"covariates": "s"}, "a category goes in strata"),
        ("SELECT *, 'n/a' AS s FROM t", "avg(x)", {"frequency": "s"}, "but holds n/a"),
    ],
)
def test_an_error_of_ours_leaves_the_transaction_whole(plain, tmp_path, monkeypatch, source, metric, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "stray.csv").write_text("arm,x\n" + "0,1\n1,2\n" * 20 + "1,oops\n")
    plain.execute("BEGIN; INSERT INTO log VALUES (1)")
    with pytest.raises(duckboot.DuckbootError, match=message) as raised:
        duckboot.compare(source, metric, connection=plain, **AB | options)
    assert "json" not in str(raised.value)
    assert plain.execute("COMMIT; FROM log").fetchall() == [(1,)]


@only_duckdb_2
def test_the_callers_own_errors_still_abort_and_a_later_transaction_is_spared_again(plain):
    plain.execute("BEGIN")
    duckboot.ci("t", "avg(x)", connection=plain, resamples=100)
    with pytest.raises(duckdb.BinderException):
        plain.execute("SELECT nope FROM t")
    with pytest.raises(duckboot.DuckbootError, match="aborted"):
        duckboot.ci("t", "avg(x)", connection=plain)
    plain.execute("ROLLBACK; BEGIN")
    with pytest.raises(duckboot.DuckbootError, match="mine"):
        duckboot.ci("t", "avg(x)", where="x < 9 OR error('mine')", connection=plain)
    plain.execute("ROLLBACK; BEGIN; INSERT INTO log VALUES (1)")
    with pytest.raises(duckboot.DuckbootError, match="frequency"):
        duckboot.ci("t", "avg(x)", frequency="x", connection=plain)
    assert plain.execute("COMMIT; FROM log").fetchall() == [(1,)]


def test_only_our_failures_are_rewritten(plain):
    ours = failure("it's ) (")
    sql = f"""SELECT 'error(''duckboot: (' AS ")", CASE WHEN u < 0 THEN {ours} ELSE (u) END FROM t LIMIT 1"""
    assert plain.sql(recoverable(sql)).fetchall() == [("error('duckboot: (", 0)]
    with pytest.raises(duckdb.ParserException, match=r"duckboot: it's \) \("):
        plain.sql(recoverable(f"SELECT {ours}")).fetchall()


def test_register_explains_a_connection_that_it_cannot_use(plain):
    with pytest.raises(duckboot.UsageError, match="duckdb.connect"):
        duckboot.register("shop.duckdb")
    with pytest.raises(duckdb.Error):
        plain.execute("BEGIN; SELECT error('aborted')").fetchall()
    with pytest.raises(duckboot.DuckbootError, match="ROLLBACK"):
        duckboot.register(plain)
    plain.close()
    with pytest.raises(duckboot.DuckbootError, match="closed"):
        duckboot.register(plain)


def test_a_locked_configuration_is_no_obstacle(plain):
    plain.execute("SET lock_configuration = true; BEGIN")
    assert len(duckboot.compare("t", "avg(x)", by="g", connection=plain, **AB)) == 3


def test_python_leaves_the_database_and_the_process_as_they_were(plain, tmp_path):
    def state():
        queries = ["SELECT count(*) FROM duckdb_functions()", "FROM duckdb_settings()", "SHOW ALL TABLES"]
        process = csv.field_size_limit(), signal.getsignal(signal.SIGINT)
        return [plain.sql(each).fetchall() for each in queries], process

    plain.execute("CREATE MACRO middle(v) AS median(v)").table("t").to_csv(path := str(tmp_path / "t.csv"))
    before = state()
    duckboot.compare(path, "middle(x)", by="g", unit="u", assignments="t", connection=plain, **AB)
    sketch = duckboot.sketch("t", "avg(x)", by="g", connection=plain)
    duckboot.ci(sketch, "avg(x)", by="g", sketched=True, connection=plain, resamples=100)
    duckboot.check("t", "avg(x)", connection=plain, **AB)
    assert state() == before
    assert csv.field_size_limit() == 131_072


@pytest.mark.parametrize("sealed", [False, True])
def test_our_own_databases_install_no_extension(sealed):
    with private.cursor(sealed=sealed) as cursor:
        assert cursor.sql("SELECT current_setting('autoinstall_known_extensions')").fetchall() == [(False,)]


def test_python_analyses_groups_on_each_of_duckdbs_threads(plain):
    both = threading.Barrier(2, timeout=30)
    waited = set()

    def meet(rows):
        if threading.get_ident() not in waited:
            waited.add(threading.get_ident())
            both.wait()
        return len(rows)

    plain.execute("SET threads = 2")
    assert [row.estimate for row in duckboot.ci("t", meet, by="g", connection=plain, resamples=50)] == [200] * 3


@pytest.mark.parametrize("kind", ["UHUGEINT", "BIGNUM", "DATE", "DECIMAL(9, 2)", "UUID", "INTEGER[]", "ENUM('1', '0')"])
def test_group_labels_reach_python_as_duckdb_shows_them(con, kind):
    value = {"DATE": "DATE '2026-01-01' + arm::INT", "UUID": "md5(arm::VARCHAR)", "INTEGER[]": "[arm]"}
    con.execute(f"CREATE TABLE t AS SELECT x, ({value.get(kind, 'arm::VARCHAR')})::{kind} AS g FROM ({ROWS})")
    result = duckboot.ci("t", "avg(x)", by="g", connection=con, resamples=100)
    assert [(str(row.g),) for row in result] == con.sql(f"SELECT g::VARCHAR FROM ({result.sql})").fetchall()


@pytest.mark.parametrize("metric, unit", [("avg(x)", None), ("median(x)", "id"), ("entropy(g)", None)])
def test_arrow_string_views_are_read(con, metric, unit):
    con.execute(f"CREATE TABLE t AS SELECT x, 'arm ' || arm AS arm, 'group ' || g AS g, u % 60 AS id FROM ({ROWS})")
    options = {"variant": "arm", "control": "arm 0", "by": "g", "unit": unit, "resamples": 100}
    expected = duckboot.compare("t", metric, connection=con, **options)
    con.execute("SET arrow_output_version = '1.4'; SET produce_arrow_string_view = true")
    result = duckboot.compare("t", metric, connection=con, **options)
    assert list(result) == list(expected) and len(result.replicates()) == 300
    assert con.sql(f"SELECT count(*) FROM ({result.sql})").fetchall() == [(3,)]


# The main thread is held until another has the work, which then presses Ctrl-C, and would resample for hours.
INTERRUPTED = """
import os, signal, sys, threading, duckdb, duckboot
from duckboot.engine import runs
from duckboot.frontends.sql import running
signal.signal(signal.SIGINT, signal.default_int_handler)  # a job that was started in the background ignores it
advance, pressed = runs.Meter.advance, threading.Event()
def advanced(meter, share):
    if share and threading.current_thread() is threading.main_thread():
        pressed.wait(2)
    if share and not pressed.is_set():
        pressed.set()
        os.kill(os.getpid(), signal.SIGINT)
    advance(meter, share)
runs.Meter.advance = advanced
con = duckboot.register(duckdb.connect(config={"threads": 8}))
con.execute("CREATE TABLE t AS SELECT range % 4 AS g, random() AS x FROM range(200000)")
for call in (
    lambda: con.sql("FROM boot_ci('t', 'avg(x)', by := 'g', exact := true, resamples := 5000000)").fetchall(),
    lambda: duckboot.ci("t", "avg(x)", by="g", exact=True, resamples=5000000, connection=con),
):
    pressed.clear()
    try:
        call()
    except (KeyboardInterrupt, RuntimeError, duckdb.Error):
        print("stopped", len(running.RUNS), con.sql("SELECT count(*) FROM t").fetchall())
"""


def test_ctrl_c_stops_a_run_on_any_thread():
    done = subprocess.run([sys.executable, "-c", INTERRUPTED], capture_output=True, text=True, timeout=120)
    assert done.stdout.splitlines() == ["stopped 0 [(200000,)]"] * 2, done.stderr


# A row far into the scan presses Ctrl-C, and the rest would take hours.
INTERRUPTED_SKETCH = """
import os, signal, threading, duckdb, duckboot
signal.signal(signal.SIGINT, signal.default_int_handler)  # a job that was started in the background ignores it
con, once = duckdb.connect(config={"threads": 4}), threading.Lock()
def press(n):
    if once.acquire(False):
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    return n
con.create_function("press", press, ["BIGINT"], "BIGINT", side_effects=True)
rows = "SELECT CASE WHEN range = 99999 THEN press(range) ELSE range END % 99 AS u FROM range(10000000000000)"
try:
    duckboot.sketch(rows, "avg(u)", unit="u", connection=con)
except KeyboardInterrupt:
    print(con.sql("SELECT 'stopped'").fetchall()[0][0])
"""


def test_ctrl_c_stops_a_sketch():
    done = subprocess.run([sys.executable, "-c", INTERRUPTED_SKETCH], capture_output=True, text=True, timeout=300)
    assert done.stdout.strip() == "stopped", done.stderr


def test_every_thread_of_a_failed_run_reports_its_cause():
    run = SimpleNamespace(meter=runs.Meter())
    number = running.start_run(run, running.StartingStatement("ticket", 1))
    with pytest.raises(duckboot.DuckbootError), running.resume_run(number):
        raise duckboot.DuckbootError("The cause.")
    with pytest.raises(duckboot.DuckbootError, match="The cause"):
        run.meter.advance(0)
    with pytest.raises(duckboot.DuckbootError, match="The cause"), running.resume_run(number):
        pass


def test_a_slow_run_outlives_others_that_start_meanwhile(con):
    def meanwhile():
        return duckboot.register(con.cursor()).sql("SELECT n FROM boot_ci('t', 'avg(x)')").fetchall()

    def stall(x):
        if running.RUNS and not others:
            others.append(pool.submit(meanwhile).result())
        return x

    others = []
    con.create_function("stall", stall, ["DOUBLE"], "DOUBLE", side_effects=True)
    con.execute(f"SET threads = 1; CREATE TABLE t AS {ROWS}")
    with ThreadPoolExecutor(1) as pool:
        rows = con.sql("SELECT n FROM boot_ci('t', 'avg(stall(x))', exact := true, resamples := 100)").fetchall()
    assert [rows] == others == [[(600,)]]


@pytest.mark.parametrize("closed", [False, True])
def test_a_failed_run_holds_no_cells_and_is_let_go_by_the_next(con, closed):
    con.execute("SET threads = 1; CREATE TABLE t AS SELECT range AS x FROM range(10000)")
    failing = duckboot.register(con.cursor())
    with pytest.raises(duckdb.Error, match="late"):
        failing.sql("FROM boot_ci('t', 'avg(if(x < 9000, x, error(''late'')))', frequency := 'x')").fetchall()
    [(run, _)] = running.RUNS.values()
    analysed = run.finish(Context())
    assert not analysed.groups
    if closed:
        failing.close()
    (con if closed else failing).sql("FROM boot_ci('t', 'avg(x)', resamples := 100)").fetchall()
    assert not running.RUNS


def test_a_failure_lets_go_of_the_statements_other_runs():
    failing, sibling, other = (SimpleNamespace(meter=runs.Meter()) for _ in range(3))
    with duckboot.register(duckdb.connect()) as one, duckboot.register(duckdb.connect()) as two:
        tickets = [each.sql("SELECT duckboot_caller()").fetchall()[0][0] for each in (one, one, two)]
        origins = [running.StartingStatement(ticket, 1) for ticket in tickets]
        numbers = list(map(running.start_run, (failing, sibling, other), origins))
        with pytest.raises(duckboot.DuckbootError), running.resume_run(numbers[0]):
            raise duckboot.DuckbootError("The cause.")
        with pytest.raises(duckboot.DuckbootError, match="The cause"), running.resume_run(numbers[1]):
            pass
        with running.resume_run(numbers[2], last=True):
            assert list(running.RUNS) == numbers[2:]


def test_a_run_that_duckdb_abandons_holds_no_replicates_or_cells(con, monkeypatch):
    """The interrupt comes between two calls of the UDFs, which so never hear of it."""
    add = runs.Run.add

    def add_and_interrupt(run, cells):
        add(run, cells)
        con.interrupt()

    monkeypatch.setattr(runs.Run, "add", add_and_interrupt)
    con.execute("SET threads = 1; CREATE TABLE t AS SELECT range // 20 AS g, sin(range) AS x FROM range(4000)")
    with pytest.raises(duckdb.InterruptException):
        con.execute("FROM boot_ci('t', 'avg(x)', by := 'g', resamples := 1000)").fetchall()
    run, _ = running.RUNS.pop(max(running.RUNS))
    analysed = run.finish(Context())
    answers = [answer for group in analysed.groups.values() for answer in group.answers]
    assert len(answers) > 10 and analysed.cells is None
    assert sum(answer.replicates is not None for answer in answers) <= 1


def means(count):
    return [f"avg(x + {i})" for i in range(count)]


@pytest.mark.parametrize(
    ("source", "metrics", "options", "message"),
    [
        ("t", means(20), {"resamples": 10**7}, "20 result rows in a group × 10,000,000 resamples"),
        ("t", "avg(x)", {"variant": "u", "control": 0, "resamples": 10**5}, "599 result rows"),
        ("t", "product(x)", {"future": 10**9}, "whole rows"),
        ("SELECT *, 1e9 AS n FROM t", "product(x)", {"frequency": "n"}, "whole rows"),
        ("SELECT *, 1e7 AS n FROM t", "avg(x)", AB | {"frequency": "n", "test": "permutation"}, "999,999,999 units"),
        ("SELECT range % 2 AS arm, 1 AS x FROM range(1e10::BIGINT)", "avg(x)", AB | {"test": "permutation"}, "test"),
    ],
)
def test_a_product_of_options_that_cannot_fit_is_refused(con, source, metrics, options, message):
    con.execute(f"CREATE TABLE t AS {ROWS}; SET memory_limit = '500MB'")
    verb = duckboot.compare if "variant" in options else duckboot.ci
    with pytest.raises(duckboot.DuckbootError, match=message):
        verb(source, metrics, connection=con, **options)


def test_the_limit_follows_duckdbs(con):
    def replicates():
        options = {"by": "g", "resamples": 300_000, "tuning": Tuning(memory_floor=0)}
        return duckboot.ci("t", "avg(x)", connection=con, **options).replicates()

    con.execute(f"CREATE TABLE t AS {ROWS}; SET memory_limit = '50MB'")
    with pytest.raises(duckboot.DuckbootError, match="900,000 replicates would pass the limit of 50 MB"):
        replicates()
    con.execute("SET memory_limit = '800MB'")
    assert len(replicates()) == 900_000
    with pytest.raises(duckdb.Error, match="15,000,000 replicates would pass the limit of 800 MB"):
        con.sql("FROM boot_replicates('t', 'avg(x)', by := 'g', resamples := 5000000)").fetchall()


def test_a_sketch_that_cannot_fit_is_refused_unless_sql_stores_it(con, monkeypatch):
    small = {"unit": "u", "by": "g", "connection": con, "tuning": Tuning(memory_floor=10_000)}
    monkeypatch.setattr(budget, "resources_of", lambda connection: budget.Resources(0, 1))
    assert len(duckboot.sketch(ROWS, "avg(x)", where="u < 50", **small)) == 50
    with pytest.raises(duckboot.DuckbootError, match="buckets would pass the limit"):
        duckboot.sketch(ROWS, "avg(x)", **small)
    assert con.sql(f"SELECT sum(duckboot_sums[1]) FROM boot_sketch('{ROWS}', 'avg(x)')").fetchall() == [(600,)]


def test_memory_that_runs_out_all_the_same_is_explained(con, monkeypatch):
    monkeypatch.setattr("duckboot.engine.runs.decode_cells", lambda chunks: bytes(2**60))
    with pytest.raises(duckboot.DuckbootError, match="memory ran out"):
        duckboot.ci(ROWS, "avg(x)")
    with pytest.raises(duckdb.Error, match="memory ran out"):
        con.sql(f"FROM boot_ci('{ROWS}', 'avg(x)')").fetchall()
