"""A decision is given only when the logs can bear it. Each case is a simulated company whose truth is known."""

import json
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import duckboot
from benchmarks.company import FAULTS, HEALTHY, REVENUE, Company, moment
from duckboot import DuckbootError, UsageError
from duckboot.frontends.commands import cli
from duckboot.inference.log_checks import short_days

LOG_FLAGS = {"sample_ratio", "crossover", "stale_source", "exposures_stopped", "unmatched_events", "early_difference"}
RAMP = {moment(0): 0.1, moment(7): 0.5}
SMALL = Company(users=3_000)


def read(company, metrics=REVENUE, **options):
    logs = company.simulate(3) if isinstance(company, Company) else company
    return duckboot.compare(logs.orders, metrics, **logs.options | {"resamples": 400} | options)


def holds(row, lift):
    return row.lift_low < lift < row.lift_high


def figures(row):
    return (
        row.variant_units,
        row.control_units,
        pytest.approx(row.variant_estimate),
        pytest.approx(row.control_estimate),
    )


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_logs_keep_their_decision(name):
    [row] = read(replace(HEALTHY[name], users=8_000))
    assert row.decision != "invalid"
    flagged = {"a holdout": {"exposures_stopped"}, "guests with a placeholder and no history": {"unmatched_events"}}
    assert LOG_FLAGS.intersection(row.flags) == flagged.get(name, set())


def test_two_tests_in_one_log_are_told_apart_by_experiment():
    logs = replace(FAULTS["two tests in one log"], users=8_000).simulate(3)
    for row in read(logs):
        assert row.decision == "invalid" and "names them as experiment" in row.note
    result = read(logs, by=None, experiment="test_name")
    assert result.decisions == {("banner", "new"): "ship", ("checkout", "new"): "inconclusive"}
    assert result.to_arrow().column_names[0] == "test_name" and holds(result[0], 0.25) and holds(result[1], 0)


def test_each_experiment_has_the_rows_that_where_gives_it_and_fails_alone():
    logs = replace(SMALL, other_test=True, days=9).simulate(3)
    exposures = logs.exposures.to_pandas()
    exposures = exposures[(exposures.test_name == "checkout") | (exposures.seen_at >= moment(2))]
    unborn = exposures[:9].assign(test_name="coming", seen_at=pd.Timestamp(moment(40)))
    options = {"assignments": pd.concat([exposures, unborn]), "by": "platform", "sequential": "5 days", "history": True}
    result = read(logs, experiment="test_name", **options)
    table = result.to_pandas()
    for name in ("banner", "checkout"):
        alone = read(logs, where=f"test_name = '{name}'", **options).to_pandas()
        own = table[table.test_name == name].drop(columns="test_name").reset_index(drop=True)
        pd.testing.assert_frame_equal(own, alone, check_dtype=False)
    assert (result[-1].test_name, result[-1].decision) == ("coming", "continue") and result[-1].flags == ["no_data"]
    assert result[-1].verdict == "inconclusive" and "too early" in repr(result)
    assert {key[0] for key in result.decisions} == {"banner", "checkout", "coming"}
    assert "coming" in repr(result) and "coming" in result._repr_html_()
    assert {row.test_name for row in read(logs, experiment="test_name", where="test_name < 'c'")} == {"banner"}


def test_units_dealt_again_count_in_their_first_arm():
    [row] = read(replace(FAULTS["dealt again on a second device"], users=60_000, prompted=0))
    assert holds(row, 0) and not holds(row, -0.14) and "crossover" in row.flags and row.decision == "inconclusive"
    assert row.variant_units + row.control_units == 60_000


def test_ties_between_arms_favour_neither(con):
    con.execute("""
        CREATE TABLE log AS SELECT range AS id, arm, DATE '2026-01-01' AS day
        FROM range(2000), (VALUES ('control'), ('new')) AS arms(arm);
        CREATE TABLE visits AS SELECT range AS id FROM range(0, 2000, 3)
    """)
    options = {"assignments": "log", "unit": "id", "variant": "arm", "exposed_at": "day", "resamples": 100}
    [row] = duckboot.compare("visits", "avg(count(*))", connection=con, **options)
    assert 900 < row.variant_units < 1_100 and row.variant_units + row.control_units == 2_000


def test_a_ramp_that_moves_the_control_is_a_crossover():
    [row] = read(replace(FAULTS["a ramp that moves the control"], enrolment_days=14, days=18))
    assert row.decision == "invalid" and "crossover" in row.flags and "ended_at" in row.note


def test_a_guardrail_allows_for_the_crossovers_dilution():
    logs = replace(SMALL, second_device=0.16).simulate(3)
    [plain] = read(logs)
    assert plain.lift_low < 0
    for slack, verdict in ((1.1, "inconclusive"), (1.3, "non_inferior")):  # 8% of each arm cross
        assert read(logs, margins={"revenue": -slack * plain.lift_low})[0].verdict == verdict


def test_a_placeholder_arm_is_invalid_and_its_cure_works():
    logs = replace(FAULTS["a placeholder arm"], users=3_000).simulate(3)
    [row] = read(logs)
    assert row.decision == "invalid" and "assignments as a query without its rows" in row.note
    [cured] = read(logs, assignments=logs.exposures.to_pandas().query("arm != 'false'"))
    assert cured.variant_units + cured.control_units == 3_000 and not cured.flags


def test_a_ramp_is_compared_within_days_or_phases():
    logs = FAULTS["a ramp"].simulate(3)
    for options in ({}, {"split": None, "ramp": RAMP}, {"sequential": "28 days", "metric_window": "2 days"}):
        [row] = read(logs, **options)
        assert holds(row, 0) and not LOG_FLAGS.intersection(row.flags)
    [pooled] = read(logs, split={"control": 0.6, "new": 0.4})  # which the totals match
    assert pooled.lift_high < -0.1 and pooled.decision == "invalid" and "change from day to day" in pooled.note
    [misdated] = read(logs, split=None, ramp={moment(0): 0.1, moment(8): 0.5})
    assert misdated.decision == "invalid" and "the 10.0% that the ramp plans" in misdated.note


def test_a_share_that_jumps_within_a_day_names_its_moment():
    logs = FAULTS["a ramp"].simulate(3)
    [row] = read(logs, timezone="Asia/Tokyo", assignments=in_utc(logs.exposures, "seen_at"), ended_at=moment(20))
    assert row.decision == "invalid" and "jump at about 2026-11-09 09:00:00" in row.note and "ramp" in row.note


def in_utc(table, column):
    frame = table.to_pandas()
    return frame.assign(**{column: frame[column].dt.tz_localize("UTC")})


def test_days_that_cannot_be_strata_must_have_one_share():
    logs = replace(FAULTS["a ramp"], users=3_000).simulate(3)
    [row] = read(logs, lambda rows: len(rows), goals=None, resamples=30)
    assert row.verdict == "invalid" and "cannot be compared within days" in row.note


def test_a_stalled_table_is_read_as_of_its_end_and_ships_nothing():
    logs = FAULTS["stalled orders"].simulate(3)
    end = logs.orders.to_pandas().ordered_at.max()
    [row], [then] = read(logs), read(logs, as_of=end)
    assert figures(row) == figures(then) and holds(row, 0)
    assert row.flags == ["stale_source"] and not then.flags and f"{end:%Y-%m-%d %H:%M:%S}" in row.note
    gaining = replace(SMALL, lift=0.6, stalled_days=6).simulate(3)
    looks = read(gaining, sequential="28 days", history=True)
    assert [row.decision for row in looks[20:22]] == ["ship", "ship"]
    assert [(row.verdict, row.decision) for row in looks[-2:]] == [("better", "continue"), ("better", "inconclusive")]


def test_only_a_stale_tables_own_metrics_go_back(tmp_path):
    logs = replace(SMALL, lift=0.6).simulate(3)
    orders = logs.orders.to_pandas()
    tables = {"orders": orders, "stale": orders[orders.ordered_at < moment(17)], "log": logs.exposures.to_pandas()}
    for name, table in tables.items():
        table.to_parquet(tmp_path / f"{name}.parquet")
    (tmp_path / "test.toml").write_text("""
        [metrics]
        revenue = { sql = "avg(sum(amount))", source = "orders.parquet", event_time = "ordered_at" }
        extra = { sql = "avg(count(*))", source = "stale.parquet", event_time = "ordered_at" }
        [analyses.checkout]
        metrics = ["revenue", "extra"]
        assignments = "log.parquet"
        unit = "user_id"
        variant = "arm"
        exposed_at = "seen_at"
        experiment = "test_name"
        primary = "revenue"
        goals = { revenue = "higher" }
        resamples = 400
    """)
    shell = CliRunner().invoke(cli, ["run", str(tmp_path / "test.toml"), "--format=json"])
    revenue, extra = json.loads(shell.stdout)
    assert (revenue["flags"], extra["flags"], revenue["decision"]) == ([], ["stale_source"], "ship")
    assert revenue["variant_units"] == read(logs, as_of=None)[0].variant_units > 1.5 * extra["variant_units"]


def test_events_from_after_a_test_do_not_clear_its_harm():
    logs = replace(FAULTS["exposures stopped"], users=80_000).simulate(3)
    [row] = read(logs)
    assert row.lift_low > -0.08 and row.decision == "invalid" and "exposures_stopped" in row.flags
    assert "give ended_at" in row.note and "give metric_window" in row.note
    small = replace(FAULTS["exposures stopped"], users=4_000, enrolment_days=4, effect_days=4, lift=-0.7, days=28)
    for by in (None, "test_name"):
        [look] = read(small, sequential="28 days", by=by, margins={"revenue": 0.3})
        assert look.decision == "invalid" and "which the later events hide" in look.note
    [ended] = read(logs, ended_at=moment(14))
    assert holds(ended, -0.12) and ended.decision == "reject" and not ended.flags


def test_sql_clears_no_guardrail_by_events_from_after_a_test(con):
    logs = replace(FAULTS["exposures stopped"], users=3_000).simulate(3)
    con.register("orders", logs.orders).register("log", logs.exposures)
    call = f"""
        SELECT verdict FROM boot_compare('orders', '{REVENUE}', assignments := 'log', unit := 'user_id',
            variant := 'arm', exposed_at := 'seen_at', event_time := 'ordered_at', goals := {{'revenue': 'higher'}},
            resamples := 200, margins := {{'revenue': 0.6}}"""
    assert con.sql(f"{call})").fetchall() == [("invalid",)]
    assert con.sql(f"{call}, ended_at := '{moment(14)}')").fetchall() == [("non_inferior",)]


def test_ids_that_one_arm_fills_in_are_invalid():
    logs = FAULTS["ids that the variant fills in"].simulate(3)
    [row] = read(logs)
    assert row.lift > 0.2 and row.decision == "invalid" and "unmatched_events" in row.flags


@pytest.mark.parametrize(("enrolment_days", "decision"), [(None, "ship"), (0, "invalid")])
def test_guests_with_no_history_cost_a_decision_only_if_no_trend_could_show(enrolment_days, decision):
    company = replace(SMALL, lift=0.6, guests=0.4, has_history=False, enrolment_days=enrolment_days)
    [row] = read(company, metric_window="7 days")
    assert row.decision == decision and "none from before the launch" in row.note


def test_events_may_fade_once_the_exposures_stop():
    [row] = read(Company(orders_per_day=0.0005, prompted=1, enrolment_days=14), metric_window="10 days")
    assert not LOG_FLAGS.intersection(row.flags)


def test_ids_that_match_only_by_chance_are_flagged():
    logs = SMALL.simulate(3)
    orders = logs.orders.to_pandas()
    orders.loc[orders.index[:-1], "user_id"] += 10_000
    [row] = read(replace(logs, orders=orders))
    assert "unmatched_events" in row.flags and "write the ids the same way" in row.note


def test_a_slow_clock_and_a_carry_over_show_before_exposure():
    [row] = read(replace(FAULTS["a slow clock"], users=3_000))
    assert row.decision == "invalid" and row.flags == ["early_difference"] and "clock is behind" in row.note
    logs = replace(SMALL, orders_per_day=0.5).simulate(3)
    orders, arms = logs.orders.to_pandas(), logs.exposures.to_pandas().groupby("user_id").arm.first()
    keener = pd.concat([orders, orders[orders.user_id.map(arms) == "new"]])
    [row] = read(replace(logs, orders=keener))
    assert row.decision == "invalid" and "carries over" in row.note and "pre_period" in row.note


def test_a_units_aggregates_see_only_real_events():
    logs = SMALL.simulate(3)
    metrics = ["count(*)", "sum(1)", "count_if(nullif(amount, amount) IS NULL)", "sum(coalesce(amount / amount, 1))"]
    metrics += ["count_if(amount IS DISTINCT FROM -1)", "sum(1) FILTER (country IS NOT NULL)"]
    counted, *others = read(logs, [f"avg({metric})" for metric in metrics], goals=None)
    assert 0 < counted.control_estimate < 1 and all(figures(row) == figures(counted) for row in others)


def test_filling_in_nulls_is_refused_only_where_it_would_invent_an_event():
    logs = SMALL.simulate(3)
    orders = logs.orders.to_pandas().assign(quantity=None).astype({"quantity": "Int64"})
    logs = replace(logs, orders=orders, options=logs.options | {"goals": None})
    with pytest.raises(DuckbootError, match=r"FILTER \(WHERE events.\"user_id\" IS NOT NULL\).*sum\(quantity\)"):
        read(logs, "sum(amount) / sum(coalesce(quantity, 1))")
    real = "sum(amount) / sum(coalesce(quantity, 1)) FILTER (WHERE events.user_id IS NOT NULL)"
    spelt, harmless, plain = read(logs, [real, "sum(coalesce(amount, 0)) / count(*)", "avg(amount)"])
    assert figures(spelt) == figures(plain) and figures(harmless)[2:] == (
        plain.variant_estimate,
        plain.control_estimate,
    )
    filled, summed = read(
        replace(logs, orders=orders.groupby("user_id").tail(1)), ["avg(coalesce(amount, 0))", REVENUE]
    )
    assert figures(filled) == figures(summed)


@pytest.mark.parametrize(
    "metric",
    [
        "avg(max(ordered_at) >= min(ordered_at) FILTER (amount > 20) + INTERVAL 7 DAY)",
        "avg(max(since_exposure) - min(since_exposure) >= INTERVAL 7 DAY)",
        "avg(count(*) FILTER (ordered_at >= activated_at + INTERVAL 7 DAY) > 0)",
    ],
)
def test_retention_from_a_units_own_start_is_refused_with_the_recipe(metric):
    logs = replace(SMALL, users=200).simulate(3)
    exposures = logs.exposures.to_pandas().assign(activated_at=pd.Timestamp(moment(20)))
    with pytest.raises(DuckbootError, match="query whose exposed_at is that moment"):
        read(logs, metric, assignments=exposures, goals=None)


def test_check_names_the_segment_that_lost_units():
    def findings(company):
        logs = company.simulate(3)
        return duckboot.check(logs.orders, REVENUE, resamples=200, **logs.options)

    overall, located = findings(FAULTS["lost Android users"])
    assert (overall.check, located.check, located.column) == ("sample_ratio", "sample_ratio", "platform")
    assert "platform = 'android'" in located.note
    assert [finding.check for finding in findings(replace(FAULTS["a slow clock"], users=3_000))] == ["early_difference"]
    ramp = HEALTHY["a declared ramp"]
    assert not findings(replace(ramp, users=8_000, options=ramp.options | {"sequential": "28 days", "min_days": 3}))


def test_started_at_and_ended_at_cut_the_logs_as_a_query_would():
    logs = SMALL.simulate(3)
    orders, exposures = logs.orders.to_pandas(), logs.exposures.to_pandas()
    first = exposures.groupby("user_id").seen_at.transform("min")
    inside = exposures[(first >= moment(3)) & (exposures.seen_at < moment(20))]
    metrics, window = [REVENUE, "avg(count(*)) AS orders"], {"orders": "4 days"}
    open_ended, windowed = read(logs, metrics, metric_window=window, started_at=moment(3), ended_at=moment(20))
    assert figures(open_ended) == figures(read(logs, assignments=inside, as_of=moment(20))[0])
    assert figures(windowed) == figures(read(logs, metrics, assignments=inside, metric_window=window)[1])
    assert f"{exposures[first < moment(3)].user_id.nunique()} units first exposed before the launch" in windowed.note
    assert "12% of the time in these windows lies past ended_at" in windowed.note  # 2 of the 17 days' units
    [look] = read(logs, started_at=moment(3), sequential="2 days")
    assert look.look == date(2026, 11, 6)

    rows = orders.assign(arm=orders.user_id.mod(2).map({0: "control", 1: "new"}))
    options = {"variant": "arm", "unit": "user_id", "resamples": 100}
    [cut] = duckboot.compare(
        rows, REVENUE, event_time="ordered_at", started_at=moment(3), ended_at=moment(9), **options
    )
    assert figures(cut) == figures(
        duckboot.compare(rows[rows.ordered_at.between(moment(3), moment(9))], REVENUE, **options)[0]
    )


def test_timezone_says_where_days_end_and_how_plain_times_are_read():
    logs = replace(SMALL, days=8).simulate(3)
    orders, exposures = logs.orders.to_pandas(), logs.exposures.to_pandas()
    tokyo = pd.Timedelta(hours=9)
    local = replace(logs, orders=orders.assign(ordered_at=orders.ordered_at + tokyo))
    options = {"sequential": "9 days", "history": True, "resamples": 100}
    shifted = read(local, assignments=exposures.assign(seen_at=exposures.seen_at + tokyo), as_of=moment(7), **options)
    zoned = read(
        local,
        assignments=in_utc(logs.exposures, "seen_at"),
        timezone="Asia/Tokyo",
        as_of="2026-11-08T15:00Z",
        **options,
    )
    assert len(zoned) == 7 and [(row.look, figures(row)) for row in zoned] == [
        (row.look, figures(row)) for row in shifted
    ]


def test_the_new_options_mean_the_same_in_sql_and_the_shell(con, tmp_path):
    logs = replace(FAULTS["a ramp"], users=3_000).simulate(3)
    orders, exposures = str(tmp_path / "orders.parquet"), str(tmp_path / "exposures.parquet")
    logs.orders.to_pandas().to_parquet(orders)
    logs.exposures.to_pandas().to_parquet(exposures)
    options = {"assignments": exposures, "unit": "user_id", "variant": "arm", "exposed_at": "seen_at"}
    options |= {"event_time": "ordered_at", "started_at": moment(1), "ended_at": moment(20), "timezone": "Asia/Tokyo"}
    [row] = duckboot.compare(orders, REVENUE, ramp=RAMP, resamples=200, **options)
    given = ", ".join(f"{name} := {value!r}" for name, value in (options | {"ramp": RAMP}).items())
    in_sql = con.sql(f"SELECT lift_low, note FROM boot_compare('{orders}', '{REVENUE}', resamples := 200, {given})")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    flags += [f"--ramp={start}={share}" for start, share in RAMP.items()]
    shell = CliRunner().invoke(cli, ["compare", orders, "-m", REVENUE, "--resamples=200", "--format=json", *flags])
    assert in_sql.fetchall()[0][0] == json.loads(shell.stdout)[0]["lift_low"] == pytest.approx(row.lift_low)
    each = f"boot_compare('{orders}', '{REVENUE}', resamples := 200, experiment := 'test_name', {given})"
    assert con.sql(f"SELECT lift_low FROM {each}").fetchall() == [(pytest.approx(row.lift_low),)]


def test_sketches_take_whole_days_and_say_what_they_cannot_check():
    logs = replace(FAULTS["a ramp"], users=3_000).simulate(3)
    orders = logs.orders.to_pandas()
    daily = orders.assign(day=orders.ordered_at.dt.date)
    design = {name: logs.options[name] for name in ("assignments", "unit", "variant", "exposed_at")}
    metric = "sum(amount) / count(DISTINCT user_id)"
    days = daily.day[daily.ordered_at >= moment(0)].unique()
    exposures = logs.exposures.to_pandas()
    parts = [
        duckboot.sketch(
            daily[daily.day == day],
            "sum(amount)",
            event_time="ordered_at",
            **design | {"assignments": exposures[exposures.seen_at.dt.date <= day]},
        )
        .to_pandas()
        .assign(day=day)
        for day in days[:10]
    ]
    options = design | {"event_time": "day", "sketched": True, "split": "any", "resamples": 100}
    [early] = duckboot.compare(pd.concat(parts), metric, ended_at=moment(6), **options)
    assert figures(early) == figures(
        read(logs, metric, ended_at=moment(6), goals=None, split={"control": 9, "new": 1})[0]
    )
    assert early.verdict != "invalid" and "Not checked from sketches" in early.note
    [whole] = duckboot.compare(pd.concat(parts), metric, **options)
    assert whole.verdict == "invalid" and "sample_ratio" in whole.flags
    for refused in ({"ramp": RAMP}, {"timezone": "UTC"}, {"experiment": "test_name"}, {"started_at": moment(0.5)}):
        with pytest.raises(UsageError, match="(?i)sketch"):
            duckboot.compare(parts[0], metric, **options | refused)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"timezone": "Mars/Olympus"}, "takes a zone's name"),
        ({"ramp": {"soon": 0.5}}, "Each key of ramp takes a date"),
        ({"ramp": {moment(0): 50}}, "Did you mean 0.5"),
        ({"ramp": RAMP | {moment(14): 1}}, "give its moment as ended_at"),
        ({"started_at": moment(365)}, "started_at puts the launch at 2027"),
        ({"ramp": RAMP, "started_at": moment(-1)}, "Begin it at the launch"),
        ({"started_at": moment(5), "ended_at": moment(5)}, "must be later"),
        ({"started_at": moment(-9), "ended_at": moment(-5)}, "No unit was first exposed between"),
        ({"experiment": "test"}, "experiment names a missing column"),
        ({"experiment": "test_name", "by": "test_name"}, "cannot be variant or by"),
    ],
)
def test_mistakes_name_their_cure(options, words):
    with pytest.raises(DuckbootError, match=words):
        read(replace(SMALL, users=100), **options)


@pytest.mark.parametrize("day", [3, 14, 21])
def test_a_change_of_shares_is_dated_by_its_first_day(day):
    logs = replace(SMALL, users=8_000).simulate(3)
    first = logs.exposures.to_pandas().groupby("user_id").head(1)
    ramped = first[(first.arm == "control") | (first.seen_at >= moment(day)) | (first.user_id % 4 == 0)]
    [row] = read(logs, assignments=ramped)
    assert f"most of all from {moment(day)[:10]}" in row.note


def test_an_unknown_split_excuses_a_lasting_difference_but_no_slow_clock():
    [row] = read(replace(FAULTS["a slow clock"], users=3_000), split="any")
    assert row.decision == "invalid" and "early_difference" in row.flags
    logs = replace(SMALL, orders_per_day=0.5).simulate(3)
    orders, arms = logs.orders.to_pandas(), logs.exposures.to_pandas().groupby("user_id").arm.first()
    keener = pd.concat([orders, orders[orders.user_id.map(arms) == "new"]])
    [row] = read(replace(logs, orders=keener), split="any")
    assert row.verdict == "better" and "early_difference" in row.flags


@pytest.mark.parametrize("name", ["an outage", "a few late orders", "a trickle"])
def test_missing_days_ship_nothing(name):
    [row] = read(replace(FAULTS[name], users=8_000))
    assert row.lift_low > 0 and row.decision == "invalid" and "stale_source" in row.flags
    assert f"from {moment(3)[:10]} to" in row.note


def test_a_new_bursty_log_has_no_gaps_but_its_outages_are_found():
    rng, exposures = np.random.default_rng(1), np.full(28, 500)
    bursty = rng.poisson(1_000 * rng.lognormal(0, 0.6, (300, 28)))
    assert np.mean([bool(short_days(events, exposures, 0, 0)) for events in bursty]) <= 0.02
    for day in (1, 2, 3, 9, 16):
        steady = rng.poisson(np.where(np.arange(28) == day, 20, 1_000))
        assert short_days(steady, exposures, 0, 0) == [day]


@pytest.mark.parametrize(("outage", "first_day"), [((0, 0), None), ((0, 2), 0), ((9, 11), 9)])
def test_a_table_of_only_exposed_units_may_fall_at_the_launch(outage, first_day):
    logs = replace(SMALL, orders_per_day=1, outage=outage).simulate(3)
    orders, seen = logs.orders.to_pandas(), logs.exposures.to_pandas().groupby("user_id").seen_at.min()
    kept = orders[(orders.ordered_at < moment(0)) | (orders.ordered_at >= orders.user_id.map(seen))]
    [row] = read(replace(logs, orders=kept))
    assert ("stale_source" in row.flags) == (first_day is not None)
    assert first_day is None or f"on 2 days, from {moment(first_day)[:10]}" in row.note


def test_a_gap_that_is_too_small_to_explain_a_gain_leaves_it():
    [row] = read(replace(SMALL, lift=0.6, outage=(15, 16)))
    assert row.decision == "ship" and "stale_source" in row.flags


@pytest.mark.parametrize("name", ["filled ids, with a placeholder", "filled ids, with no history"])
def test_filled_ids_show_without_nulls_or_earlier_events(name):
    [row] = read(FAULTS[name])
    assert row.lift_low > 0 and row.decision == "invalid" and "unmatched_events" in row.flags


@pytest.mark.parametrize(("change", "last"), [({"lift": 0.3}, "ship"), ({"variant_guests": 0.2}, "invalid")])
def test_daily_looks_wait_while_guests_could_explain_the_lift(change, last):
    company = Company(users=8_000, guests=0.4, has_history=False, **change)
    looks = read(company, sequential="28 days", history=True, resamples=200)
    assert {row.decision for row in looks} == {"continue", last} and looks[-1].decision == last
    assert any(row.decision == "continue" and "many events have no unit" in row.decision_reason for row in looks)


@pytest.mark.parametrize("length", [14, "14", "2 weeks", timedelta(days=14)])
def test_min_days_takes_a_length(length):
    [row] = read(replace(SMALL, days=9, orders_per_day=1, lift=3), sequential="28 days", min_days=length)
    assert row.decision == "continue" and "waits for 14 days" in row.note


def test_a_window_past_the_end_clears_no_harm():
    company = Company(users=8_000, orders_per_day=0.3, enrolment_days=4, effect_days=4, lift=-0.2, prompted=0)
    [row] = read(company, ended_at=moment(4), metric_window="21 days", margins={"revenue": 0.1})
    assert row.lift_low > -0.1 and row.verdict != "non_inferior"


@pytest.mark.parametrize(
    ("options", "decision"),
    [
        ({"as_of": moment(2), "started_at": moment(-5)}, "continue"),
        ({"as_of": moment(9), "ended_at": moment(2)}, "inconclusive"),
    ],
)
def test_min_days_counts_days_of_data(options, decision):
    [row] = read(Company(users=8_000, orders_per_day=1, lift=3), sequential="14 days", **options)
    assert row.lift_low > 0 and row.decision == decision and "it takes 7 days of data" in row.decision_reason


def test_dates_that_a_ramp_or_a_zone_would_misread_are_refused():
    logs = SMALL.simulate(3)
    exposures, orders = logs.exposures.to_pandas(), in_utc(logs.orders, "ordered_at")
    dated = {
        "assignments": exposures.assign(seen_at=exposures.seen_at.dt.date),
        "ramp": {moment(0): 0.5, moment(7.5): 0.5},
    }
    with pytest.raises(DuckbootError, match="seen_at <> '2026-11-09' in where"):
        read(logs, **dated)
    assert read(logs, where="seen_at <> '2026-11-09'", **dated)[0].decision != "invalid"
    with pytest.raises(DuckbootError, match="so these are dates"):
        read(replace(logs, orders=orders.assign(ordered_at=orders.ordered_at.dt.floor("D"))), timezone="Europe/Berlin")


def test_a_csv_column_may_mix_times_with_and_without_zones(tmp_path):
    logs = SMALL.simulate(3)
    exposures = logs.exposures.to_pandas()
    in_tokyo = exposures.seen_at + pd.Timedelta("9h")
    mixed = in_tokyo.astype(str).where(exposures.index % 2 == 0, exposures.seen_at.astype(str) + "Z")
    exposures.assign(seen_at=mixed).to_csv(tmp_path / "log.csv", index=False)
    [row], [bare] = (
        read(logs, assignments=log, timezone="Asia/Tokyo")
        for log in (str(tmp_path / "log.csv"), exposures.assign(seen_at=in_tokyo))
    )
    assert figures(row) == figures(bare)


def test_a_stall_is_named_without_as_of_and_before_a_window_closes():
    [row] = read(replace(SMALL, stalled_days=8), as_of=None, sequential="28 days")
    assert "stale_source" in row.flags and "the exposures go on for 7 days more" in row.note
    with pytest.raises(DuckbootError, match="The events stop there"):
        read(replace(SMALL, stalled_days=25), metric_window="7 days")
