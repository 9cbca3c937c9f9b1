"""Experiments from raw logs, against an independent calculation in pandas."""

import json
import re

import pandas as pd
import pytest
from click.testing import CliRunner
from logs import DAY, START, Known, simulated, totals

import duckboot
from duckboot import DuckbootError, UsageError
from duckboot.frontends.commands import cli
from duckboot.request.tuning import Tuning

DESIGN = {
    "unit": "user_id",
    "variant": "arm",
    "exposed_at": "seen_at",
    "event_time": "at",
    "resamples": 200,
}


def rows_by_country(events, units):
    """A unit has a row for each event, or one row if it has none."""
    return events.groupby("user_id").size().reindex(units.index, fill_value=1).groupby(units.country).sum()


METRICS = {
    "avg(sum(amount))": lambda e, u: totals(e, u).mean(),
    "avg(max(kind = 'buy'))": lambda e, u: e[e.kind == "buy"].user_id.nunique() / len(u),
    "avg(count(*))": lambda e, u: len(e) / len(u),
    "sum(amount) / count(DISTINCT user_id)": lambda e, u: e.amount.sum() / len(u),
    "sum(amount)": lambda e, u: e.amount.sum(),
    "median(sum(amount))": lambda e, u: totals(e, u).median(),
    "avg(amount) FILTER (WHERE kind = 'buy' OR amount > 9)": lambda e, u: e[
        (e.kind == "buy") | (e.amount > 9)
    ].amount.mean(),
    "quantile_cont(amount, 0.9)": lambda e, u: e.amount.quantile(0.9),
    # These two see the row that stands in for an idle unit.
    "avg((country = 'US')::INTEGER)": lambda e, u: rows_by_country(e, u)["US"] / rows_by_country(e, u).sum(),
    "avg(max(country = 'US'))": lambda e, u: (u.country == "US").mean(),
}
PER_UNIT = 6  # so many of the first metrics use every unit


@pytest.fixture(scope="module")
def logs():
    return simulated(1)


def compared(logs, metrics, where="", **options):
    where = " AND ".join(filter(None, ["experiment = 'checkout'", where]))
    return duckboot.compare(logs[0], metrics, assignments=logs[1], where=where, **DESIGN | options)


def check(row, expected, counts=True):
    estimates, units = expected
    assert [row.variant_estimate, row.control_estimate] == pytest.approx(estimates), row.metric
    assert not counts or [row.variant_units, row.control_units] == units, row.metric


@pytest.mark.parametrize(
    ("window", "start", "end", "as_of"),
    [(None, 0, None, None), ("2 days to 54 hours", 2, 2.25, "2026-03-12 06:00")],
)
def test_windows_maturity_and_first_arms(logs, window, start, end, as_of):
    known = Known(*logs, pd.Timestamp(as_of or logs[0]["at"].max()))
    for place, row in enumerate(compared(logs, list(METRICS), metric_window=window, as_of=as_of)):
        check(row, known.arms(METRICS[row.metric], start, end), place < PER_UNIT)


@pytest.mark.parametrize(("turn", "pooling_limit"), [(1, 1_000), (0, 50)])
def test_each_metric_has_its_own_window(logs, turn, pooling_limit):
    known = Known(*logs, logs[0]["at"].max())
    spans = {name: [(0, None), (0, 1), (7, 9)][(place + turn) % 3] for place, name in enumerate(METRICS)}
    given = {name: f"{start} days to {end} days" for name, (start, end) in spans.items() if end}
    [unpooled, *_] = compared(logs, list(METRICS), metric_window=given)
    result = compared(logs, list(METRICS), metric_window=given, tuning=Tuning(pooled_past=pooling_limit))
    # Buckets get other weights than their units would, so pooling shows in the standard error.
    assert (result[0].std_error != pytest.approx(unpooled.std_error)) == (pooling_limit < len(known.units))
    for place, row in enumerate(result):
        check(row, known.arms(METRICS[row.metric], *spans[row.metric]), place < PER_UNIT)


def test_segments_add_up_to_the_overall_row(logs):
    overall, *segments = compared(logs, "avg(sum(amount))", by="country", heterogeneity=True, metric_window="3 days")
    check(overall, Known(*logs, logs[0]["at"].max()).arms(METRICS["avg(sum(amount))"], 0, 3))
    assert sum(row.variant_units for row in segments) == overall.variant_units


def test_every_unit_is_accounted_for(logs):
    known = Known(*logs, pd.Timestamp("2026-03-15"))
    [row] = compared(logs, "avg(sum(amount))", metric_window="3 days", as_of="2026-03-15")
    counts = re.search(r"Of (\d+) units exposed.*: (\d+) .* open, (\d+) analysed.* first arm: (\d+) units", row.note)
    exposed, mature = len(known.units), len(known.mature(3))
    assert list(map(int, counts.groups())) == [exposed, exposed - mature, mature, known.crossed]
    assert row.variant_units + row.control_units == mature
    assert f"{400 - exposed} units first exposed after 2026-03-15 00:00:00" in row.note
    assert "7 exposures with a NULL" in row.note and f"{logs[0]['at'].isna().sum()} events with a NULL" in row.note


def test_later_rows_and_their_order_change_nothing(logs):
    events, exposures = logs
    moment = pd.Timestamp("2026-03-12")
    early = events[events["at"] <= moment][::-1], exposures[exposures.seen_at <= moment][::-1]
    options = {"metric_window": "2 days", "pre_period": "5 days", "as_of": moment, "by": "country"}
    then, now = (
        compared(each, list(METRICS)[:3], **options).to_pandas().drop(columns="note") for each in (early, logs)
    )
    pd.testing.assert_frame_equal(then, now)


@pytest.mark.parametrize("options", [{"metric_window": "7 days"}, {"sequential": "60 days"}])
def test_a_wrong_clock_closes_no_window_and_ends_no_plan(logs, options):
    stray = logs[0].dropna().head(1).assign(at=pd.Timestamp("2199-01-01"))
    [clean] = compared(logs, "avg(sum(amount))", **options)
    [row] = compared((pd.concat([logs[0], stray]), logs[1]), "avg(sum(amount))", **options)
    assert (row.look, row.variant_units, row.lift) == (clean.look, clean.variant_units, pytest.approx(clean.lift))
    assert "1 event dated well after the rest" in row.note


def test_the_pre_period_is_each_units_own_earlier_value(logs):
    known = Known(*logs, logs[0]["at"].max())
    windows = {"revenue": "3 days", "visits": "8 days"}
    metrics = ["avg(sum(amount)) AS revenue", "avg(count(*)) AS visits"]
    result = compared(logs, metrics, metric_window=windows, pre_period="1 week", covariates="age", resamples=2000)
    for row, end, value in zip(result, (3, 8), ("sum", "size"), strict=True):
        users = known.mature(end)[["arm", "age"]].copy()
        for name, span in {"y": (0, end), "x": (-7, 0)}.items():
            users[name] = known.within(users.join(known.units.seen_at), *span).groupby("user_id").amount.agg(value)
        users = users.fillna({"x": 0, "y": 0})
        [plain] = duckboot.compare(users, "avg(y)", variant="arm", covariates=["age", "x"], resamples=2000)
        check(row, ([plain.variant_estimate, plain.control_estimate], [plain.variant_units, plain.control_units]))
        assert row.std_error == pytest.approx(plain.std_error, rel=0.08)


def test_the_pre_period_narrows_ratios_and_quantiles_and_spares_new_users(logs):
    metrics = ["avg(amount)", "sum(amount) / count(*)", "median(amount)"]
    plain, adjusted = (compared(logs, metrics, pre_period=each, resamples=1000) for each in (None, "10 days"))
    assert all(after.std_error < 0.95 * before.std_error for before, after in zip(plain, adjusted, strict=True))
    late = (logs[0][logs[0]["at"] >= START], logs[1].assign(seen_at=START))
    plain, adjusted = (compared(late, metrics[0], pre_period=each)[0] for each in (None, "10 days"))
    assert adjusted.difference == pytest.approx(plain.difference) and adjusted.difference_low is not None


def test_zones_types_and_text_agree(logs, con):
    events, exposures = logs
    expected = Known(*logs, pd.Timestamp("2026-03-14")).arms(METRICS["avg(sum(amount))"], 0, 3)
    con.execute("SET TimeZone = 'America/New_York'")

    def zoned(times, zone):
        return times.dt.tz_localize("UTC").dt.tz_convert(zone)

    for at, seen_at, mixed in [
        (
            zoned(events["at"].astype("datetime64[ns]"), "Asia/Kolkata"),
            zoned(exposures.seen_at, "America/New_York"),
            False,
        ),
        (events["at"].astype("datetime64[s]"), zoned(exposures.seen_at, "Europe/Berlin"), True),
        (
            zoned(events["at"], "Asia/Tokyo").dt.strftime("%Y-%m-%dT%H:%M:%S+09:00"),
            exposures.seen_at.dt.strftime("%F %T"),
            True,
        ),
    ]:
        changed = events.assign(at=at), exposures.assign(seen_at=seen_at)
        options = {"metric_window": 3 * DAY, "as_of": "2026-03-14T02:00+02:00", "connection": con}
        [row] = compared(changed, "avg(sum(amount))", **options)
        check(row, expected)
        assert ("read as UTC" in row.note) == mixed


@pytest.mark.parametrize("as_date", [lambda times: times.dt.date, lambda times: times.dt.floor("D")])
def test_a_date_stands_for_its_whole_day(logs, as_date):
    events, exposures = logs[0].dropna(subset="at"), logs[1].sort_values("seen_at")
    days = events.assign(at=events["at"].dt.floor("D")), exposures.assign(seen_at=exposures.seen_at.dt.floor("D"))
    known = Known(*days, days[0]["at"].max() + DAY - pd.Timedelta(1, "us"))
    [row] = compared((events.assign(at=as_date(events["at"])), exposures), "avg(sum(amount))", metric_window="2 days")
    check(row, known.arms(METRICS["avg(sum(amount))"], 0, 2))


def test_groups_by_time_since_exposure(logs):
    known, metrics = Known(*logs, logs[0]["at"].max()), ["avg(max(kind = 'buy'))", "avg((country = 'US')::INTEGER)"]
    for by, width in [("since_exposure", 1), ("date_part('day', since_exposure) // 7 AS week", 7)]:
        result = compared(logs, metrics, by=by)
        starts = [
            getattr(label, "days", None) if width == 1 else 7 * label for row in result for label in row.group.values()
        ]
        assert sorted(set(starts)) == list(range(0, 20 - width, width))
        for row, start in zip(result, starts, strict=True):
            if len(known.mature(start + width)) > 20:
                check(row, known.arms(METRICS[row.metric], start, start + width), row.metric == metrics[0])
    assert list(result[0].group) == ["week"] and "by week" in repr(result)
    [early] = compared(logs, metrics[0], by="since_exposure < INTERVAL 2 DAY AS early", pre_period="3 days")
    assert early.early and [early.variant_units, early.control_units] == known.arms(METRICS[metrics[0]], 0, 2)[1]
    assert "CUPED" in early.note


def test_metrics_and_where_read_the_time_since_exposure(logs):
    known = Known(*logs, logs[0]["at"].max())
    units = known.mature(1)
    events = known.within(units, 1, None)
    expected = [totals(events[events.arm == arm], units[units.arm == arm]).mean() for arm in ("new", "control")]
    late = "since_exposure >= INTERVAL 1 DAY"
    for rows in (compared(logs, f"avg(sum(amount) FILTER ({late}))"), compared(logs, "avg(sum(amount))", late)):
        check(rows[0], (expected, None), False)


def test_a_column_of_both_tables_must_agree_or_be_named(con):
    con.execute("""
        CREATE TABLE users AS SELECT range AS id, if(id % 2, 'b', 'control') AS arm, id % 8 // 2 AS day, id < 40 AS paid
        FROM range(80);
        CREATE TABLE orders AS SELECT id, paid::INTEGER AS paid, range AS day, 1 AS amount
        FROM users, range(4) WHERE id < 60
    """)

    def found(where, metric="avg(sum(amount))"):
        options = {
            "assignments": "users",
            "unit": "id",
            "variant": "arm",
            "where": where,
            "connection": con,
            "resamples": 200,
        }
        [row] = duckboot.compare("orders", metric, **options)
        return row.control_units, row.control_estimate

    for where, metric in [("day >= 2", "avg(sum(amount))"), ("day >= 9", "avg(sum(amount))"), (None, "avg(max(day))")]:
        with pytest.raises(DuckbootError, match="both have 'day', with different values"):
            found(where, metric)
    assert found("events.day >= 2") == (40, 1.5)
    assert found("assignments.day >= 2") == (20, 2.8)
    assert found("paid AND id < 20") == (10, 4)
    assert found(None, "avg(max(events.day) - max(assignments.day))") == (40, 0.75)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"event_time": None}, DuckbootError, "have a time, in 'at'.*Give it as event_time"),
        ({"exposed_at": None, "event_time": None}, DuckbootError, "several rows.*give exposed_at"),
        ({"event_time": "amount"}, DuckbootError, "must hold dates or timestamps"),
        ({"event_time": "when"}, DuckbootError, "event_time names a missing column"),
        ({"exposed_at": "country"}, DuckbootError, "must hold dates or timestamps"),
        ({"metric_window": "30 days"}, DuckbootError, "No unit's window had closed"),
        ({"as_of": "2020-01-01"}, DuckbootError, "No unit had been exposed"),
        ({"metric_window": "1 month"}, UsageError, "weeks, days"),
        ({"metric_window": 7}, UsageError, "with its unit"),
        ({"metric_window": "3 days to 2 days"}, UsageError, "start before it ends"),
        ({"metric_window": {"revenu": "1 day"}}, UsageError, "Did you mean 'revenue'"),
        ({"pre_period": "0 days"}, UsageError, "above zero"),
        ({"as_of": "soon"}, UsageError, "a date or a timestamp"),
        ({"by": "since_exposure > age"}, UsageError, "no other column"),
        ({"by": "kind"}, DuckbootError, "must be in the assignments"),
    ],
)
def test_mistakes_name_their_cure(logs, options, error, words):
    with pytest.raises(error, match=words):
        compared(logs, "avg(sum(amount)) AS revenue", **options)


def test_check_reads_the_same_units(logs):
    events = logs[0].dropna(subset="at")
    user = Known(*logs, events["at"].max()).mature(9).reset_index().iloc[0]
    whales = pd.DataFrame({"user_id": user.user_id, "at": [user.seen_at, user.seen_at - DAY], "amount": 1e4})
    options = DESIGN | {"assignments": logs[1], "where": "experiment = 'checkout'", "sequential": "20 days"}
    for whale, found in ((whales[:1], True), (whales[1:], False)):
        findings = duckboot.check(pd.concat([events, whale]), "avg(sum(amount))", metric_window="3 days", **options)
        assert any(each.check == "influential_unit" and abs(each.shift) > 10 for each in findings) == found


def test_a_function_sees_one_window_or_is_refused(logs):
    def rows(table):
        return len(table) / len(table["user_id"].unique())

    known = Known(*logs, logs[0]["at"].max())
    [row] = compared(logs, rows, metric_window="1 day", resamples=50)
    check(row, known.arms(lambda e, u: (len(e) + len(u) - e.user_id.nunique()) / len(u), 0, 1))
    with pytest.raises(UsageError, match="handed whole rows"):
        compared(logs, rows, pre_period="1 day")


def test_the_interfaces_agree(logs, con, tmp_path):
    files = [str(tmp_path / name) for name in ("events.csv", "exposures.parquet")]
    logs[0].to_csv(files[0], index=False)
    logs[1].to_parquet(files[1])
    metrics = ["avg(sum(amount)) AS a", "avg(amount) AS b"]
    options = {"metric_window": {"a": "2 days"}, "pre_period": "5 days", "as_of": "2026-03-15"}
    expected = compared(logs, metrics, **options)
    given = ", ".join(f"{name} := {value!r}" for name, value in DESIGN.items())
    in_sql = con.execute(f"""
        SELECT difference_low, note FROM boot_compare('{files[0]}', {metrics}, assignments := '{files[1]}', {given},
            "where" := $$experiment = 'checkout'$$, metric_window := {{'a': INTERVAL 48 HOUR}},
            pre_period := INTERVAL 5 DAY, as_of := DATE '2026-03-15')
    """).fetchall()
    flags = (
        DESIGN | options | {"assignments": files[1], "where": "experiment = 'checkout'", "metric_window": "a=2 days"}
    )
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    shell = CliRunner().invoke(cli, ["compare", files[0], "-m", metrics[0], "-m", metrics[1], *flags, "--format=json"])
    for rows in (in_sql, [(row["difference_low"], row["note"]) for row in json.loads(shell.stdout)]):
        assert rows == [(pytest.approx(row.difference_low), row.note) for row in expected]


def test_each_look_counts_the_events_without_a_unit_that_it_has_read(logs):
    events, exposures = logs
    events = events.dropna(subset="at").astype({"user_id": "Int64"})
    events.loc[events.index % 50 == 0, "user_id"] = pd.NA
    guests = events["at"][events.user_id.isna()]
    rows = compared((events, exposures), "avg(sum(amount))", sequential="14 days", history=True)
    for row in (rows[3], rows[-1]):
        read = (guests < pd.Timestamp(row.look) + pd.Timedelta(days=1)).sum()
        assert f"Left out: {read} events with a NULL 'user_id'" in row.note
