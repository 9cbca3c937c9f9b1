"""The checks of assumptions, on simulated data with and without each fault."""

import json
from datetime import date, datetime
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from scipy.signal import lfilter

import duckboot
from duckboot.frontends.commands.tools import check_command
from duckboot.request.tuning import Tuning
from duckboot.sources import Source
from duckboot.tools.check import dependence, quick_findings

EXPERIMENT = str(Path(__file__).parents[1] / "examples" / "experiment.csv")
DAY = np.timedelta64(1, "D")
FAST = {"resamples": 2000}


def events(name="user_id", users=400, each=9, seed=0):
    """Half the variance lies between users, so the right interval is sqrt(1 + (each - 1) / 2) times as wide."""
    rng = np.random.default_rng(seed)
    user = rng.permutation(np.repeat(np.arange(users), each))
    x = 10 + rng.normal(size=users)[user] + rng.normal(size=len(user))
    return {name: user, "arm": np.array(["control", "new"])[user % 2], "x": x, "noise": rng.normal(size=len(user))}


def series(coefficient, step=DAY, start=date(2020, 1, 1), n=2000):
    x = lfilter([1], [1, -coefficient], np.random.default_rng(0).normal(size=n))
    return {"at": np.datetime64(start) + step * np.arange(n), "x": x}


def quickly(data, metrics="avg(x)", **options):
    with duckdb.connect() as connection:
        connection.from_arrow(pa.table(data)).create("t")
        result = (duckboot.compare if "variant" in options else duckboot.ci)(
            "t", metrics, connection=connection, **FAST, **options
        )
        return quick_findings(result, Source("t"), connection)


@pytest.mark.parametrize("options", [{}, {"variant": "arm", "by": "country"}, {"variant": "arm", "unit": "user_id"}])
def test_clean_data_is_quiet(options):
    metrics = ["avg(revenue)", "avg(converted)", "median(load_seconds)", "sum(revenue) / sum(sessions)"]
    findings = duckboot.check(EXPERIMENT, metrics, **FAST, **options)
    assert list(findings) == []
    assert findings.to_arrow().schema.field("widening").type == pa.float64()
    assert "'day' as time" in repr(findings)


@pytest.mark.parametrize("options", [{}, {"variant": "arm"}, {"by": "arm"}, {"alternative": "less"}])
def test_a_repeated_id_comes_with_the_widening(options):
    [finding] = duckboot.check(events(), ["avg(x)", "avg(noise)"], **FAST, **options)
    assert (finding.check, finding.column, finding.metric) == ("repeated_id", "user_id", "avg(x)")
    assert finding.widening == pytest.approx(5**0.5, rel=0.1)


def regions(name, effect, count=12):
    rng = np.random.default_rng(0)
    region = np.repeat(np.arange(count), 28)
    x = 10 + effect * rng.normal(size=count)[region] + rng.normal(size=len(region))
    labels = np.array([f"{letter}shire" for letter in "ABCDEFGHIJKL"])[region]
    arm = np.where(region % 2, "new", "control")
    return {name: labels, "shop": np.arange(len(x)), "arm": arm, "arm_name": np.char.upper(arm), "x": x}


@pytest.mark.parametrize(("name", "unit"), [("region", None), ("city", None), ("area", "shop")])
def test_labels_that_fix_the_arm_are_found_whatever_their_name(name, unit):
    [finding] = duckboot.check(regions(name, 1), "avg(x)", variant="arm", unit=unit, **FAST)
    assert (finding.check, finding.column) == ("repeated_id", name) and finding.widening > 2
    assert not duckboot.check(regions(name, 1), "avg(x)", variant="arm", unit=name, **FAST)
    assert not duckboot.check(regions(name, 1), "avg(x)", variant="arm", independent=True, **FAST)


def test_labels_that_fix_the_arm_are_found_where_no_widening_can_be_shown():
    [finding] = duckboot.check(regions("area", 0, 4), "avg(x)", variant="arm", **FAST)
    assert (finding.column, finding.widening) == ("area", None) and "lies in one arm" in finding.note


@pytest.mark.parametrize("unit", [None, "user_id"])
@pytest.mark.parametrize(("each", "crossing"), [(1, 20), (1, 1), (9, 20), (9, 300)])
def test_ids_that_cross_arms_are_counted(each, crossing, unit):
    user = np.append(np.repeat(np.arange(400), each), np.arange(crossing))
    arm = (user + (np.arange(len(user)) >= 400 * each)) % 2
    data = {"user_id": user, "arm": arm, "x": np.random.default_rng(0).normal(size=len(user))}
    [finding] = duckboot.check(data, "avg(x)", variant="arm", control=0, unit=unit, **FAST)
    assert (finding.check, finding.column, finding.count) == ("crossed_arms", "user_id", crossing)


def test_segments_and_pairs_may_cross_arms(rng):
    data = {"country_id": rng.integers(12, size=800), "product_id": rng.integers(1000, size=800)}
    data |= {"pair_id": np.arange(800) // 2, "arm": ["control", "new"] * 400, "x": rng.normal(size=800)}
    assert not duckboot.check(data, "avg(x)", variant="arm", **FAST)


def test_the_cure_silences_the_finding():
    assert not duckboot.check(events(), "avg(x)", unit="user_id", **FAST)
    assert not duckboot.check(series(0.6), "avg(x)", time="at", **FAST)


@pytest.mark.parametrize("name", ["customerId", "Patient No", "school", "chick", 'odd "id"'])
def test_ids_are_known_by_name_or_by_numbering(name):
    assert [each.column for each in duckboot.check(events(name), "avg(x)", **FAST)] == [name]


def test_codes_are_ids():
    data = events("who")
    data["who"] = [f"u{each}" for each in data["who"]]
    assert [each.column for each in duckboot.check(data, "avg(x)", **FAST)] == ["who"]


def test_categories_counts_and_prices_are_not_ids_however_well_they_predict():
    rng = np.random.default_rng(0)
    data = {
        "age": rng.integers(18, 80, 3000),
        "visits": rng.geometric(0.1, 3000),
        "paid": rng.integers(1, 99, 3000) * 1.0,
    }
    data |= {
        "quantity": rng.integers(1, 99, 3000),
        "slot": rng.integers(24, size=3000),
        "user_count": rng.integers(50, size=3000),
    }
    data["x"] = sum(data.values()) + rng.normal(size=3000)
    data["country"] = [chr(65 + each % 26) + chr(65 + each // 26) for each in data["age"]]
    findings = duckboot.check(data, "avg(x)", **FAST)
    assert (list(findings), findings.ids) == ([], [])


def test_harmless_repeats_and_dates_are_rarely_reported():
    def draw(seed):
        rng = np.random.default_rng(seed)
        days = np.datetime64("2026-01-01") + rng.integers(28, size=600).astype("timedelta64[D]")
        return {"store_id": rng.integers(30, size=600), "day": days, "x": rng.exponential(size=600)}

    assert sum(bool(duckboot.check(draw(seed), "avg(x)", resamples=500)) for seed in range(20)) <= 1


def test_autocorrelation_comes_with_the_widening():
    [finding] = duckboot.check(series(0.6), "avg(x)", **FAST)
    assert (finding.check, finding.column, finding.count) == ("autocorrelation", "at", 2000)
    assert finding.widening == pytest.approx((1.6 / 0.4) ** 0.5, rel=0.15)
    assert quickly(series(0.6))[0].widening == pytest.approx(finding.widening)


@pytest.mark.parametrize("dated", [0, 200])
def test_a_date_that_most_rows_lack_is_passed_over(dated):
    data = series(0)
    data["at"] = pa.array(data["at"], mask=np.arange(2000) >= dated)
    assert not duckboot.check(data, "avg(x)", **FAST)


def test_many_timestamps_are_rounded():
    [finding] = duckboot.check(series(0.9, np.timedelta64(60, "s"), datetime(2026, 1, 1), 12_000), "avg(x)", **FAST)
    assert finding.count == 200
    assert finding.widening == pytest.approx((1.9 / 0.1) ** 0.5, rel=0.2)
    assert "to the hour" in finding.note


def test_a_swing_that_both_arms_share_is_no_finding():
    rng = np.random.default_rng(0)
    day = np.repeat(np.arange(60), 40)
    data = {"day": np.datetime64("2026-01-01") + day.astype("timedelta64[D]"), "arm": ["control", "new"] * 1200}
    data["x"] = np.sin(day / 5) + rng.normal(size=2400)
    assert not duckboot.check(data, "avg(x)", variant="arm", **FAST)
    assert [each.check for each in duckboot.check(data, "avg(x)", **FAST)] == ["autocorrelation"]


def test_duplicates_are_counted_among_the_rows_used():
    doubled = f"FROM '{EXPERIMENT}' UNION ALL FROM '{EXPERIMENT}' WHERE user_id <= 30"
    [finding] = duckboot.check(doubled, "avg(revenue)", where="user_id > 10", **FAST)
    assert (finding.check, finding.count) == ("duplicate_rows", 20)
    [finding] = duckboot.check({k: np.tile(v, 2) for k, v in events().items() if k != "user_id"}, "avg(x)", **FAST)
    assert (finding.check, finding.count) == ("duplicate_rows", 3600)


def test_rows_that_repeat_by_nature_are_not_duplicates():
    assert not duckboot.check(f"SELECT arm, converted, revenue FROM '{EXPERIMENT}'", "avg(revenue)", **FAST)


def test_an_influential_row_is_named_with_its_pull():
    x = np.append(np.random.default_rng(0).exponential(size=499), 400)
    [finding] = duckboot.check({"order_id": range(500), "x": x}, ["avg(x)", "median(x)"], **FAST)
    assert (finding.check, finding.metric) == ("influential_unit", "avg(x)")
    assert finding.shift == pytest.approx(x[:-1].mean() - x.mean())
    assert "order_id = 499" in finding.note


def test_an_influential_unit_is_found_through_assignments():
    assigned = {"user_id": range(600), "arm": ["control", "new"] * 300}
    purchases = {"user_id": [*range(400), *[7] * 200], "x": np.random.default_rng(0).uniform(1, 2, 600)}
    options = {"variant": "arm", "unit": "user_id", "assignments": assigned}
    [finding] = duckboot.check(purchases, "avg(sum(x))", **options, **FAST)
    assert "user_id = 7" in finding.note
    assert finding.shift == pytest.approx(-1, abs=0.1)


def test_a_python_metric_is_checked():
    [finding] = duckboot.check(events(users=60), lambda rows: rows["x"].to_numpy().mean(), resamples=200)
    assert finding.check == "repeated_id"


def test_quick_checks_run_nothing_more_on_clean_data(monkeypatch):
    runs = []
    monkeypatch.setattr(dependence, "check_date", lambda *given: runs.append(given) or [])
    assert quickly(duckdb.sql(f"FROM '{EXPERIMENT}'").to_arrow_table(), "avg(revenue)", variant="arm") == []
    assert quickly(series(0)) == runs == []
    quickly(series(0.6))
    assert runs


def test_quick_checks_say_when_they_saw_only_the_first_rows():
    [finding] = quickly(series(0.6), tuning=Tuning(head_rows=1000))
    assert finding.note.startswith("In the first 1,000 rows")


def test_the_quick_check_reads_only_the_first_rows_of_an_endless_source(con):
    endless = "(SELECT DATE '2020-01-01' + (range % 50)::INTEGER AS day, hash(range) % 9 AS x FROM range(1e13::BIGINT))"
    result = duckboot.ci({"x": np.arange(30)}, "avg(x)", **FAST)
    assert quick_findings(result, Source(endless), con) == []


def test_a_failing_quick_check_leaves_the_connection_fit():
    with duckdb.connect() as connection:
        duckboot.register(connection).execute("BEGIN; CREATE TABLE t AS SELECT range AS x FROM range(9)")
        [said] = quick_findings(duckboot.ci("t", "avg(x)", connection=connection), Source("missing"), connection)
        assert said.note.startswith("Not checked")
        assert connection.sql("SELECT count(*) FROM t").fetchall() == [(9,)]


def test_the_command_prints_writes_and_fails(tmp_path):
    path, written = str(tmp_path / "events.parquet"), tmp_path / "found.json"
    duckdb.from_arrow(pa.table(events("\x1b[2J_id"))).to_parquet(path)
    arguments = [path, "-m", "avg(x)", "--variant", "arm", "--resamples", "2000"]
    shown = CliRunner().invoke(check_command, arguments, color=True)
    assert shown.exit_code == 0
    assert "repeated_id" in shown.stdout and "\x1b" not in shown.stdout
    assert (
        CliRunner().invoke(check_command, [*arguments, "-o", str(written), "--fail-on", "repeated_id"]).exit_code == 3
    )
    assert json.loads(written.read_text())[0]["widening"] > 2
    assert "'repeated_id'" in str(CliRunner().invoke(check_command, [*arguments, "--fail-on", "repeated"]).exception)
