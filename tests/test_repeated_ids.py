"""An id that repeats widens the intervals that it shows to be too narrow. All data is simulated."""

import json

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from scipy import stats

import duckboot
from duckboot.frontends.commands import cli
from duckboot.ids import clustering
from duckboot.ids.columns import is_named_id
from duckboot.ids.screening import ids_in_doubt
from duckboot.request import limits
from duckboot.request.spec import build_spec
from duckboot.request.tuning import Tuning
from duckboot.sources import FileOptions, opened

FAST = {"resamples": 1000}
SMALL_BLOCKS = Tuning(screened_past=500_000, block_rows=8192)


def visits(users=100, each=25, correlation=0.5, order="shuffled", name="user_id"):
    """The right interval is sqrt(1 + (each - 1) * correlation) times as wide as that of independent rows."""
    rng = np.random.default_rng(0)
    user = np.tile(rng.permutation(users), each) if order == "daily" else np.repeat(np.arange(users), each)
    user = rng.permutation(user) if order == "shuffled" else user
    x = correlation**0.5 * rng.normal(size=users)[user] + (1 - correlation) ** 0.5 * rng.normal(size=len(user))
    arm = pa.DictionaryArray.from_arrays(user % 2, ["control", "new"]).cast(pa.string())
    columns = {"x": 10 + x, "noise": rng.normal(size=len(user)), "arm": arm, name: user}
    return pa.table(columns | {"plan": user // 2 % 3, "slot": rng.integers(4, size=len(user))})


def in_sql(note):
    return note.replace("independent=True", "independent := true")


def flagged(source, metrics="avg(x)", **options):
    verb = duckboot.compare if options.setdefault("variant", "arm") else duckboot.ci
    given = {name: value for name, value in options.items() if value}
    return ["repeated_id" in row.flags for row in verb(source, metrics, **FAST, **given)]


def figures(row):
    return [row[name] for name in ("difference_low", "difference_high", "lift_low", "lift_high", "std_error")]


def exam(seed=0, documents=40, questions=50):
    """Two equal models answer the same questions. Each has its own skill on each document."""
    rng = np.random.default_rng(seed)
    arm, document, question = (axis.ravel() for axis in np.indices((2, documents, questions)))
    skill = rng.normal(size=documents)[document] + rng.normal(size=(2, documents))[arm, document]
    columns = {"x": 5 + skill + rng.normal(size=len(arm)), "arm": np.array(["control", "new"])[arm]}
    return pa.table(columns | {"doc_id": document, "question": question, "question_id": 100 * document + question})


def test_only_the_clustered_metric_gets_the_ids_interval_and_the_note_has_the_other():
    clustered, healthy = duckboot.compare(visits(), ["avg(x)", "avg(noise)"], variant="arm")
    assert clustered.flags == ["repeated_id"] and "repeated_id" not in healthy.flags
    [by_id] = duckboot.compare(visits(), "avg(x)", variant="arm", unit="user_id")
    assert figures(clustered) == pytest.approx(figures(by_id), abs=0.15 * by_id.std_error)
    assert (clustered.p_value, clustered.verdict) == (pytest.approx(by_id.p_value, abs=0.04), by_id.verdict)
    [independent] = duckboot.compare(visits(), "avg(x)", variant="arm", independent=True)
    assert independent.flags == by_id.flags == []
    assert clustered.std_error / independent.std_error == pytest.approx(13**0.5, rel=0.15)
    assert f"{independent.difference_low:.2f} to {independent.difference_high:.2f}" in clustered.note
    assert "'user_id' alone as unit" in clustered.note and "independent=True" in clustered.note


@pytest.mark.parametrize("unit", [None, ["doc_id", "question"], ["question", "doc_id"], "question_id"])
def test_an_id_in_both_arms_gets_the_paired_t_interval_of_its_means(con, unit):
    table = exam()
    means = table["x"].to_numpy().reshape(2, 40, 50).mean(axis=2)
    paired = stats.ttest_rel(means[1], means[0])
    [row] = duckboot.compare(table, "avg(x)", variant="arm", unit=unit)
    assert (row.difference_low, row.difference_high) == pytest.approx(paired.confidence_interval(), abs=0.03)
    assert row.p_value == pytest.approx(paired.pvalue, abs=0.04) and "repeated_id" in row.flags
    con.from_arrow(table).create("t")
    call = "SELECT difference_low FROM boot_compare('t', 'avg(x)', variant := 'arm', unit := $unit)"
    assert con.sql(call, params={"unit": unit}).fetchall() == [(pytest.approx(row.difference_low),)]
    assert flagged(table, unit=unit, independent=True) == [False]
    sql, options = (
        "SELECT avg(x) - lag(avg(x)) OVER (ORDER BY arm) FROM t GROUP BY arm ORDER BY arm",
        FAST | {"unit": unit},
    )
    row = duckboot.query(sql, connection=con, **options)[1]
    assert (row.low, row.high) == pytest.approx(paired.confidence_interval(), abs=0.06) and "repeated_id" in row.flags
    assert duckboot.query(sql, connection=con, independent=True, **options)[1].std_error < row.std_error / 3
    assert "doc_id" in [finding.column for finding in duckboot.check(table, "avg(x)", variant="arm", **options)]


def stores(count=40, users=25, likeness=1.0):
    """Stores are assigned to the arms. Each of their users has three orders, of products that differ in price."""
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(count * users), 3)
    store, product = user // users, rng.integers(30, size=len(user))
    x = 10 + likeness * rng.normal(size=count)[store] + rng.normal(size=count * users)[user] + product / 10
    ids = {"store_id": store, "user_id": user, "session_id": 2 * user + (product > 9), "product_id": product}
    return pa.table(ids | {"x": x, "arm": np.array(["control", "new"])[store % 2]})


def test_an_id_that_holds_several_units_gets_the_t_interval_of_its_means(con):
    con.from_arrow(table := stores()).create("t")
    means = table["x"].to_numpy().reshape(40, -1).mean(axis=1)
    expected = pytest.approx(stats.ttest_ind(means[1::2], means[::2]).confidence_interval(), abs=0.06)
    metrics = ["sum(x) / count(DISTINCT user_id) AS each", "avg(x)"]
    options = {"variant": "arm", "unit": "user_id", "goals": {"each": "higher"}}
    row = duckboot.compare(table, metrics, **options)[1]
    assert (row.difference_low, row.difference_high) == expected and "'store_id'" in row.note
    call = (
        "SELECT difference_low, difference_high FROM boot_compare('t', 'avg(x)', variant := 'arm', unit := 'user_id')"
    )
    assert con.sql(call).fetchall() == [expected]
    sql = "SELECT avg(x) - lag(avg(x)) OVER (ORDER BY arm) FROM t GROUP BY arm ORDER BY arm"
    row = duckboot.query(sql, connection=con, unit="user_id", **FAST)[1]
    assert "'store_id'" in row.note and row.std_error == pytest.approx(means.std() / 10**0.5, rel=0.1)
    sql = "SELECT (SELECT avg(x) FROM t WHERE arm = 'new') - (SELECT avg(x) FROM t WHERE arm = 'control')"
    assert duckboot.query(sql, connection=con, unit="user_id", **FAST)[0].std_error == pytest.approx(row.std_error, 0.1)
    found = duckboot.check(table, metrics, **options, **FAST)
    assert [(each.column, each.metric) for each in found if each.widening] == [
        ("store_id", "avg(x)"),
        ("store_id", "each"),
    ]
    assert flagged(table, unit="user_id", independent=True) == [False]


@pytest.mark.parametrize("variant", ["arm", None])
def test_ids_that_are_unrelated_or_finer_than_the_unit_or_cut_across_it_widen_nothing(variant):
    metrics, table = ["avg(x)", "sum(x)", "avg(x) FILTER (x > 9)"], stores(likeness=0)
    assert not any(flagged(table, metrics, variant=variant, unit="user_id"))
    assert not any(flagged("t", metrics, variant=variant, unit="user_id", connection=holding(table)))


def test_totals_and_metrics_of_units_get_the_error_of_the_id_that_holds_them():
    table, metrics = stores(), ["avg(sum(x))", "sum(x - 8)", "median(x)"]
    totals = table["x"].to_numpy().reshape(40, -1).sum(axis=1)
    each, total, median = duckboot.ci(table, metrics, unit="user_id")
    assert (each.low, each.high) == pytest.approx(stats.ttest_1samp(totals / 25, 0).confidence_interval(), abs=0.12)
    assert "as unit" not in each.note  # by store, it would be another metric
    assert total.std_error == pytest.approx(np.linalg.norm(totals - 8 * 75), rel=0.08)  # of a Poisson number of stores
    assert median.std_error == pytest.approx(duckboot.ci(table, "median(x)", unit="store_id")[0].std_error, rel=0.15)
    found = duckboot.check(table, metrics[:2], unit="user_id", **FAST)
    assert {(each.column, each.metric) for each in found if each.widening} == {
        ("store_id", metric) for metric in metrics[:2]
    }


@pytest.mark.parametrize("likeness", [0, 1])
def test_an_id_by_which_the_assignments_were_dealt_gets_the_t_interval_of_its_means(con, likeness):
    con.from_arrow(table := stores(likeness=likeness)).create("t")
    con.sql("CREATE TABLE a AS SELECT DISTINCT user_id, store_id, arm FROM t")
    con.sql("CREATE TABLE e AS SELECT user_id, x FROM t")
    options = {"variant": "arm", "unit": "user_id", "assignments": "a", "connection": con}
    [row] = duckboot.compare("e", "avg(sum(x))", **options)
    means = table["x"].to_numpy().reshape(40, -1).sum(axis=1) / 25
    expected = pytest.approx(stats.ttest_ind(means[1::2], means[::2]).confidence_interval(), abs=0.2)
    assert (row.difference_low, row.difference_high) == expected and ("repeated_id" in row.flags) == bool(likeness)
    call = "boot_compare('e', 'avg(sum(x))', variant := 'arm', unit := 'user_id', assignments := 'a')"
    assert con.sql(f"SELECT difference_low, difference_high FROM {call}").fetchall() == [expected]
    assert [each.column for each in duckboot.check("e", "avg(sum(x))", **options) if each.widening] == [
        "store_id"
    ] * likeness


def uneven_visits(users, lost=0.0, more=1.0):
    """A coin deals users to the arms. `new` loses a share of its users, and the rest come `more` times as often."""
    rng = np.random.default_rng(15)
    is_new = rng.random(users) < 0.5
    counts = 1 + rng.poisson(rng.exponential(10 * np.where(is_new, more, 1)))
    user = np.repeat(np.arange(users), np.where(is_new & (rng.random(users) < lost), 0, counts))
    arm = np.where(is_new[user], "new", "control")
    return pa.table({"user_id": user, "arm": arm, "x": rng.normal(size=len(user))})


@pytest.mark.parametrize("users", [2000, 12_000])
@pytest.mark.parametrize(
    ("fault", "is_flagged", "is_invalid"),
    [({}, False, False), ({"more": 1.5}, True, False), ({"lost": 0.25}, True, True)],
)
def test_a_planned_split_is_checked_on_the_ids_that_were_dealt(con, users, fault, is_flagged, is_invalid):
    con.from_arrow(uneven_visits(users, **fault)).create("t")
    options = {"variant": "arm", "split": "equal", "connection": con} | FAST
    assert duckboot.compare("t", "avg(x)", independent=True, **options)[0].verdict == "invalid"  # which counts rows
    [row] = duckboot.compare("t", "avg(x)", **options)
    assert ("sample_ratio" in row.flags, row.verdict == "invalid") == (is_flagged, is_invalid)
    call = "boot_compare('t', 'avg(x)', variant := 'arm', split := 'equal', resamples := 1000)"
    assert con.sql(f"SELECT verdict, note FROM {call}").fetchall() == [(row.verdict, row.note)]


def test_the_total_of_an_arm_that_the_sample_of_ids_lacks_is_flagged(con):
    arm = "CASE WHEN user_id = 40000 THEN 'stray' WHEN user_id % 2 = 0 THEN 'control' ELSE 'new' END"
    con.sql(f"CREATE TABLE t AS SELECT i // 5 AS user_id, {arm} AS arm, user_id % 7 AS x FROM range(300000) AS r(i)")
    new, stray = duckboot.compare("t", "sum(x)", variant="arm", connection=con, **FAST)
    assert "unequal_totals" in stray.flags and "sampled values of 'user_id'" in stray.note
    assert "unequal_totals" not in new.flags


def test_ids_that_cut_across_each_other_add_their_variances(rng):
    x = rng.normal(size=(30, 1)) + rng.normal(size=30) + rng.normal(size=(30, 30))
    rater, item = (axis.ravel() for axis in np.indices(x.shape))
    table = pa.table({"rater_id": rater, "item_id": item, "x": x.ravel()})
    [row] = duckboot.ci(table, "avg(x)")
    two_way = x.mean(axis=0).var(ddof=1) / 30 + x.mean(axis=1).var(ddof=1) / 30 - x.var(ddof=1) / 900
    assert row.std_error == pytest.approx(two_way**0.5, rel=0.06)
    assert "'rater_id'" in row.note and "'item_id'" in row.note and "as unit" not in row.note
    sql = "SELECT sum(avg(x)) OVER () FROM t GROUP BY (rater_id + item_id) % 2"
    figure = duckboot.query(sql, tables={"t": table}, **FAST)[1]
    assert "are alike too" in figure.note and "as unit" not in figure.note
    found = duckboot.check(table, "avg(x)", **FAST)
    assert {each.column for each in found} == {"rater_id", "item_id"} and "as unit" not in str(
        [each.note for each in found]
    )


def test_check_sees_ids_of_counted_rows_and_passes_years_of_schooling(con, rng):
    con.from_arrow(exam()).create("t")
    counted = "SELECT doc_id, arm, (x > 5)::INT AS y, count(*) AS n FROM t GROUP BY ALL ORDER BY ALL"
    found = duckboot.check(counted, "avg(y)", variant="arm", frequency="n", connection=con, **FAST)
    assert [each.column for each in found] == found.ids == ["doc_id"]
    school = rng.integers(18, size=2000)
    for means, expected in [(np.arange(18) / 5, []), (np.resize([0, 1, 1, 0], 18), ["school"])]:
        found = duckboot.check({"school": school, "x": rng.normal(means[school])}, "avg(x)", **FAST)
        assert [each.column for each in found] == expected


@pytest.mark.parametrize("copies", [1, 10_000])
def test_counted_rows_get_the_paired_t_interval_of_their_ids(con, copies):
    con.from_arrow(exam()).create("t")
    counted = f"SELECT doc_id, arm, (x > 5)::INT AS y, {copies} * count(*) AS n FROM t GROUP BY ALL ORDER BY ALL"
    means = (exam()["x"].to_numpy() > 5).reshape(2, 40, 50).mean(axis=2)
    expected = pytest.approx(stats.ttest_rel(means[1], means[0]).confidence_interval(), abs=0.015)
    [row] = duckboot.compare(counted, "avg(y)", variant="arm", frequency="n", connection=con)
    assert (row.difference_low, row.difference_high) == expected and "repeated_id" in row.flags
    call = "SELECT difference_low, difference_high FROM boot_compare(?, 'avg(y)', variant := 'arm', frequency := 'n')"
    assert con.sql(call, params=[counted]).fetchall() == [expected]


def test_the_key_of_a_counted_row_is_no_id():
    table = pa.table({"id": np.arange(50), "x": np.arange(50) % 7, "n": np.full(50, 100)})
    assert flagged(table, variant=None, frequency="n") == [False]


def test_four_ids_in_each_arm_get_the_t_interval_of_their_means():
    table = visits(8, 100)
    means = np.bincount(table["user_id"], table["x"]) / 100
    [row] = duckboot.compare(table, "avg(x)", variant="arm")
    expected = stats.ttest_ind(means[1::2], means[::2]).confidence_interval()
    assert (row.difference_low, row.difference_high) == pytest.approx(expected, abs=0.05 * np.ptp(expected))


def test_an_id_that_moves_both_arms_alike_widens_nothing():
    assert flagged("SELECT x, user_id, if(slot < 2, 'control', 'new') AS arm FROM t", connection=holding(visits())) == [
        False
    ]


def test_years_of_schooling_are_no_id_but_numbered_schools_are(rng):
    school = rng.integers(18, size=2000)
    for effects, is_id in ((np.arange(18) / 10, False), (rng.normal(size=18), True)):
        people = pa.table({"x": effects[school] + rng.normal(size=2000), "school": school})
        assert flagged(people, variant=None) == [is_id]


def test_a_widened_share_stays_within_its_range():
    table = pa.table({"x": np.arange(400) < 20, "user_id": np.arange(400) // 20})
    [row] = duckboot.ci(table, "avg(x)", **FAST)
    assert "repeated_id" in row.flags and row.low == 0 and 0.15 < row.high < 1


@pytest.mark.parametrize(
    "options",
    [
        {"by": "plan", "simultaneous": True},
        {"by": "plan", "correction": "max_t"},
        {"goals": {"avg(x)": "higher"}, "margins": {"avg(x)": 0.02}},
        {"alternative": "less"},
        {"by": "plan", "heterogeneity": True},
        {"sequential": "4 days", "event_time": "day", "history": True},
    ],
    ids=str,
)
def test_every_verdict_is_that_of_the_id_as_unit(options):
    source = "SELECT *, DATE '2026-01-01' + slot::INT AS day FROM t"
    options = {"variant": "arm", "connection": holding(visits(240)), "resamples": 4000} | options
    by_id = duckboot.compare(source, "avg(x)", unit="user_id", **options)
    for row, expected in list(zip(duckboot.compare(source, "avg(x)", **options), by_id, strict=True))[-1:]:
        assert row.verdict == expected.verdict
        assert row.difference_high - row.difference == pytest.approx(expected.difference_high - row.difference, rel=0.2)
        assert row.p_value == pytest.approx(expected.p_value, abs=0.12)
        assert row.gap is None or row.gap_high - row.gap == pytest.approx(expected.gap_high - row.gap, rel=0.2)


def test_the_replicates_spread_as_the_widened_interval_does():
    result = duckboot.ci(visits(), "avg(x)", by="plan", **FAST)
    replicates = result.replicates()["estimate"].to_numpy().reshape(3, -1)
    assert replicates.std(axis=1) == pytest.approx([row.std_error for row in result], rel=0.1)


@pytest.mark.parametrize("group", ["plan", "slot"])
@pytest.mark.parametrize("figure", ["sum(x) / sum(sum(x)) OVER ()", "avg(x) - lag(avg(x)) OVER (ORDER BY {})"])
def test_windows_and_queries_get_the_ids_error_of_their_own_figure(group, figure):
    figure, options = figure.format(group), {"connection": holding(visits()), "resamples": 2000}
    by_id = duckboot.ci("t", figure, by=group, unit="user_id", **options)[-1].std_error
    error = duckboot.ci("t", figure, by=group, independent=True, **options)[-1].std_error
    assert duckboot.ci("t", figure, by=group, **options)[-1].std_error == pytest.approx(max(by_id, error), rel=0.15)
    row = duckboot.query(f"SELECT {group}, {figure} FROM t GROUP BY 1 ORDER BY 1", **options)[-1]
    assert row.std_error == pytest.approx(by_id, rel=0.1) and "repeated_id" in row.flags


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"by": "plan"},
        {"by": "slot"},
        {"where": "slot > 0"},
        {"strata": "plan"},
        {"strata": "slot"},
        {"covariates": "noise"},
        {"weight": "slot"},
        {"test": "permutation"},
        {"against": "previous", "scheme": "bayesian"},
        {"by": "plan", "heterogeneity": True},
    ],
    ids=str,
)
def test_python_and_sql_agree_on_tables_views_and_queries(con, options):
    con.from_arrow(visits()).create("t")
    con.execute("CREATE VIEW v AS FROM t")
    expected = duckboot.compare(visits(), "avg(x)", variant="arm", **FAST, **options)
    assert all("repeated_id" in row.flags for row in expected)
    assert not any(flagged(visits(), independent=True, **options))
    named = "".join(f', "{name}" := ${name}' for name in options)
    for source in ("v", "FROM t"):
        call = (
            f"SELECT verdict, note FROM boot_compare('{source}', 'avg(x)', variant := 'arm', resamples := 1000{named})"
        )
        assert con.sql(call, params=options).fetchall() == [(row.verdict, in_sql(row.note)) for row in expected]


@pytest.mark.parametrize("form", ["table", "csv", "json", "markdown"])
def test_the_shell_says_so_in_every_format(tmp_path, form):
    duckdb.from_arrow(visits()).to_csv(path := str(tmp_path / "visits.csv"))
    command = ["compare", path, "-mavg(x)", "--variant=arm", "--resamples=1000", f"--format={form}"]
    shown = CliRunner().invoke(cli, [*command, "--fail-on=repeated_id"])
    assert shown.exit_code == 3 and "user_id" in shown.output
    assert form != "json" or json.loads(shown.stdout)[0]["flags"] == ["repeated_id"]
    assert CliRunner().invoke(cli, [*command, "--fail-on=repeated_id", "--independent"]).exit_code == 0


@pytest.mark.parametrize("variant", ["arm", None])
def test_any_kind_of_metric_is_judged(variant):
    metrics = ["median(x)", "median(round(3 * x))", "stddev(x)", "sum(x)", "avg(x) FILTER (user_id > 3)"]
    assert all(flagged(visits(40, 25, 0.8), metrics, variant=variant))


def test_a_python_function_is_judged():
    [row] = duckboot.ci(visits(20), lambda rows: rows["x"].to_numpy().mean(), resamples=100)
    assert "repeated_id" in row.flags


def test_a_ratio_is_judged_as_a_whole():
    rng, table = np.random.default_rng(1), visits()
    views = np.exp(table["x"].to_numpy() - 8).astype(int) + 1
    table = table.append_column("views", [views]).append_column("clicks", [rng.binomial(views, 0.3)])
    assert flagged(table, ["avg(clicks)", "sum(clicks) / sum(views)"]) == [True, False]


def test_a_group_in_which_no_id_repeats_keeps_its_interval():
    single = visits(1000, 1)
    both = pa.concat_tables([visits().append_column("g", [[0] * 2500]), single.append_column("g", [[1] * 1000])])
    assert flagged(both, by="g") == [True, False]
    assert flagged(both, where="g = 1") == [False]


def test_many_small_groups_are_judged_together():
    assert all(flagged("SELECT *, user_id // 6 AS g FROM t", by="g", connection=holding(visits(600, 4))))


def test_the_check_is_not_held_to_the_limit_on_returned_replicates(monkeypatch):
    monkeypatch.setattr(limits, "REPLICATES", 10)
    assert flagged(visits(), tuning=Tuning(kept_values=10)) == [True]


def holding(table):
    connection = duckdb.connect()
    connection.from_arrow(table).create("t")
    return connection


@pytest.mark.parametrize(
    "column",
    [
        "(arm = 'new')::INT AS variant_id",
        "(arm = 'new')::INT * 4 + (x > 10)::INT AS variant_id",
        "round(2 * x)::INT AS country_id",
        "round(x, 1) AS spend_user",
        "user_id AS orders_per_user",
        "user_id AS paid",
        "NULL::INT AS order_id",
    ],
)
def test_other_columns_are_no_cue(con, column):
    table = visits(correlation=0.5 if "user_id" in column or "NULL" in column else 0)
    con.from_arrow(table).select(f"x, arm, {column}").create("t")
    assert flagged("t", connection=con) == [False]
    assert con.sql("SELECT flags FROM boot_compare('t', 'avg(x)', variant := 'arm')").fetchall() == [([],)]


@pytest.mark.parametrize("name", ["id", "customerId", "Patient No", 'odd "id"', "device.uuid"])
def test_sql_knows_the_same_names(con, name):
    con.from_arrow(visits(name=name)).create("t")
    assert is_named_id(name, "BIGINT")
    [(note,)] = con.sql("SELECT note FROM boot_ci('t', 'avg(x)', resamples := 500)").fetchall()
    assert repr(name) in note


def test_an_id_that_cannot_be_read_costs_no_result(tmp_path, con):
    table = con.from_arrow(visits()).select("x, arm, user_id, if(noise > 3, 'unknown', slot::VARCHAR) AS store")
    table.to_csv(path := str(tmp_path / "visits.csv"))
    [row] = duckboot.compare(path, "avg(x)", variant="arm", **FAST)
    assert "repeated_id" in row.flags and "cannot be read: 'store'" in row.note
    call = "SELECT note FROM boot_compare(?, 'avg(x)', variant := 'arm', resamples := 1000)"
    assert con.sql(call, params=[path]).fetchall() == [(in_sql(row.note),)]
    assert [each.column for each in duckboot.check(path, "avg(x)", variant="arm", **FAST)] == ["user_id"]


def test_the_id_that_widens_most_is_named():
    connection = holding(visits())
    [row] = duckboot.ci("SELECT user_id * 4 + slot AS session_id, * FROM t", "avg(x)", connection=connection, **FAST)
    assert "'user_id'" in row.note and "session_id" not in row.note


@pytest.mark.parametrize(("users", "each", "order"), [(150_000, 2, "daily"), (20, 15_000, "sorted")])
def test_a_large_source_is_sampled_alike_in_python_and_sql(con, users, each, order):
    con.from_arrow(table := visits(users, each, 0.6, order)).create("t")
    [row] = duckboot.compare(table, "avg(x)", variant="arm", **FAST)
    call = "SELECT verdict, note FROM boot_compare('t', 'avg(x)', variant := 'arm', resamples := 1000)"
    assert con.sql(call).fetchall() == [(row.verdict, in_sql(row.note))]
    by_id = duckboot.compare(table, "avg(x)", variant="arm", unit="user_id", **FAST)[0]
    assert row.std_error == pytest.approx(by_id.std_error, rel=0.12)


@pytest.mark.parametrize(
    ("users", "each", "correlation", "order", "cleared"),
    [
        (600_000, 1, 0, "sorted", True),
        (60_000, 10, 0, "shuffled", True),
        (60_000, 10, 0.04, "shuffled", False),
        (60_000, 10, 0.04, "sorted", False),
        (60_000, 10, 0.04, "daily", False),
        (300_007, 2, 0.3, "daily", False),
        (100, 6_000, 0.001, "shuffled", False),
    ],
)
def test_a_part_of_a_huge_file_clears_only_harmless_ids(tmp_path, users, each, correlation, order, cleared):
    table = visits(users, each, correlation, order).select(["x", "arm", "user_id"])
    table = table.append_column("country_id", [np.random.default_rng(1).integers(20, size=len(table))])
    pq.write_table(table, path := str(tmp_path / "visits.parquet"))
    with duckdb.connect() as connection, opened(path, connection, FileOptions()) as source:
        spec = build_spec("compare", "avg(x)", {"variant": "arm", "tuning": SMALL_BLOCKS})
        left = ids_in_doubt(connection, spec, source, ("user_id", "country_id"))
    assert left == (() if cleared else ("user_id",))


def test_sql_checks_the_ids_of_rows_that_hide_a_large_and_harmless_table(con):
    con.execute("CREATE TABLE t AS SELECT i // 5 AS user_id, hash(i) % 100 AS x FROM range(1_100_000) AS r(i)")
    call = "SELECT flags FROM boot_ci('t', 'avg(x)', resamples := 500)"
    assert con.sql(call).fetchall() == [([],)]
    alike = "WITH t AS (SELECT user_id, hash(user_id) % 100 AS x FROM main.t)"
    assert con.sql(f"{alike} {call}").fetchall() == [(["repeated_id"],)]


@pytest.mark.parametrize(("period", "left"), [(600_000, ()), (111_000, ("user_id",))])
def test_a_filter_hides_no_repeats_of_a_huge_source(period, left):
    table = pa.table({"x": np.arange(600_000), "user_id": np.arange(600_000) % period})
    with duckdb.connect() as connection, opened(table, connection, FileOptions()) as source:
        spec = build_spec("ci", "avg(x)", {"where": "x > 400000", "tuning": SMALL_BLOCKS})
        assert ids_in_doubt(connection, spec, source, ("user_id",)) == left


def test_the_ids_degrees_of_freedom_are_those_of_the_t_tests():
    ids = np.repeat(np.arange(20), 6)
    assert clustering.ids_worth(ids, ids % 2) == pytest.approx((18, 10 / 9))
    assert clustering.ids_worth(ids, np.arange(120) % 2) == pytest.approx((19, 20 / 19))


def test_a_widening_must_be_material_and_beyond_chance():
    ratios, degrees = np.array([1.05, 1.3, 1.3]), np.array([1e5, 10, 200])
    assert clustering.significant_ratios(ratios, degrees, 10**6, 3)[0].tolist() == [False, False, True]
    alone, together = clustering.significant_ratios(np.full(30, 1.3), np.full(30, 10), 10**6, 31)
    assert together and not alone.any()
