"""Sketches against the rows that they stand for. All the data is simulated."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import duckboot
from duckboot import DuckbootError, UsageError
from duckboot.cells.sketches.hashing import BUCKETS
from duckboot.inference.diagnostics import sample_ratio_p

METRICS = ["avg(x)", "sum(x) / sum(y)", "sum(x)", "stddev(x)", "corr(x, y)", "avg(x) FILTER (WHERE y > 2)"]
ARPU = "sum(x) / count(DISTINCT user_id) AS arpu"
DESIGN = {"unit": "user_id", "variant": "arm"}


def simulated(users, rows, seed=0):
    """Events over 30 days from users who return, and differ far more than their rows do; and the users."""
    rng = np.random.default_rng(seed)
    habit, ids = rng.gamma(6, 2, users), np.arange(users)
    people = {"user_id": ids, "arm": rng.choice(["control", "b"], users), "country": rng.choice(["fr", "uk"], users)}
    who, y = rng.integers(users, size=rows), rng.uniform(1, 3, rows)
    events = {name: each[who] for name, each in people.items()}
    events |= {"day": rng.integers(30, size=rows), "x": habit[who] + y + rng.normal(size=rows), "y": y}
    return pa.table(events), pa.table(people | {"before": habit + rng.normal(size=users)})


def daily(events, metrics, **options):
    days = sorted(set(events["day"].to_pylist()))
    return pa.concat_tables(duckboot.sketch(events, metrics, where=f"day = {day}", **options) for day in days)


def assert_agree(sketched, raw, tolerance=0.07, exactly=1e-9):
    """Estimates to rounding, and each bound within a share of the interval's width."""
    assert len(sketched) == len(raw) > 0
    for one, other in zip(sketched, raw, strict=True):
        names = (
            ("estimate", "low", "high") if hasattr(one, "low") else ("difference", "difference_low", "difference_high")
        )
        (estimate, *bounds), (truth, low, high) = ([row[name] for name in names] for row in (one, other))
        assert (one.group, one.metric) == (other.group, other.metric)
        assert estimate == pytest.approx(truth, rel=exactly, abs=exactly * (high - low))
        assert bounds == pytest.approx([low, high], abs=tolerance * (high - low)), one.metric


EVENTS, USERS = simulated(12_000, 60_000)


@pytest.fixture(scope="module")
def month():
    return daily(EVENTS, [*METRICS, ARPU], by=["day", "country"], **DESIGN)


def test_thirty_days_equal_the_sketch_of_the_whole(month):
    whole = duckboot.sketch(EVENTS, [*METRICS, ARPU], **DESIGN)
    one, other = (duckboot.compare(each, METRICS, sketched=True, **DESIGN) for each in (month, whole))
    assert_agree(one, other, tolerance=1e-6)
    assert [row.variant_units for row in one] == [row.variant_units for row in other]


def test_a_day_has_the_same_rows_whichever_batch_it_came_in(month):
    whole = duckboot.sketch(EVENTS, [*METRICS, ARPU], by=["day", "country"], **DESIGN)
    assert whole.drop_columns("duckboot_sums").equals(month.drop_columns("duckboot_sums"))
    sums = [np.concatenate([each.flatten() for each in table["duckboot_sums"].chunks]) for table in (whole, month)]
    np.testing.assert_allclose(*sums, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"by": "country", "where": "day BETWEEN 3 AND 17"}, {"by": "arm"}])
def test_intervals_agree_with_the_rows(month, options):
    sketched = duckboot.ci(month, METRICS[::-1], sketched=True, **options)
    raw = duckboot.ci(EVENTS, METRICS[::-1], unit="user_id", **options)
    assert_agree(sketched, raw)
    assert [row.n for row in sketched] == [row.n for row in raw]
    assert [row.units for row in sketched] == pytest.approx([row.units for row in raw], rel=0.03)


def test_groups_of_twenty_units_agree_with_the_rows():
    events = simulated(100, 3_000)[0]
    events = events.append_column("team", [events["user_id"].to_numpy() // 20])
    sketches = duckboot.sketch(events, METRICS[:4], by=["team", "day"], unit="user_id")
    sketched = duckboot.ci(sketches, METRICS[:4], sketched=True, by="team")
    raw = duckboot.ci(events, METRICS[:4], unit="user_id", by="team")
    assert_agree(sketched, raw)
    assert {row.units for row in sketched} == {20}
    assert [row.flags for row in sketched] == [row.flags for row in raw]


@pytest.mark.parametrize(
    "options",
    [{"method": "bca"}, {"scheme": "bayesian"}, {"by": "country", "heterogeneity": True}, {"level": 0.8, "seed": 3}],
)
def test_comparisons_agree_with_the_rows(month, options):
    sketched = duckboot.compare(month, METRICS[:2], sketched=True, variant="arm", **options)
    raw = duckboot.compare(EVENTS, METRICS[:2], **DESIGN, **options)
    assert_agree(sketched, raw)
    assert [row.gap_low for row in sketched] == pytest.approx([row.gap_low for row in raw], abs=0.04)
    assert not any("shared_units" in row.flags for row in sketched)


def test_units_in_both_arms_are_paired():
    options = {"variant": "day", "control": 0, "where": "day < 2"}
    events = simulated(300, 30_000)[0]
    sketches = duckboot.sketch(events, "avg(x)", by="day", unit="user_id")
    sketched = duckboot.compare(sketches, "avg(x)", sketched=True, **options)
    assert_agree(sketched, duckboot.compare(events, "avg(x)", unit="user_id", **options))
    assert "shared_units" in sketched[0].flags


@pytest.mark.parametrize(
    "options",
    [{}, {"where": "day < 3 AND country = 'fr'"}, {"by": "country", "heterogeneity": True}, {"scheme": "multinomial"}],
)
def test_assignments_give_revenue_per_user_exactly(month, options):
    sketched = duckboot.compare(
        month, [ARPU, "sum(x)", "count(*)"], sketched=True, assignments=USERS, **DESIGN, **options
    )
    raw = duckboot.compare(EVENTS, [ARPU, "sum(x)", "count(*)"], assignments=USERS, **DESIGN, **options)
    assert_agree(sketched, raw)
    assert [(r.variant_units, r.control_units) for r in sketched] == [(r.variant_units, r.control_units) for r in raw]


@pytest.mark.parametrize("where", ["day < 3", "country = 'fr' AND day < 3"])
def test_a_filter_on_a_day_that_the_assignments_have_too_is_refused(month, where):
    users = USERS.append_column("day", pa.array([0] * len(USERS)))
    with pytest.raises(DuckbootError, match="could pick units or their events"):
        duckboot.compare(month, ARPU, sketched=True, assignments=users, where=where, **DESIGN)


def test_covariates_come_from_the_assignments(month):
    options = {"assignments": USERS, "covariates": "before", **DESIGN}
    sketched = duckboot.compare(month, "avg(x)", sketched=True, **options)
    assert_agree(sketched, duckboot.compare(EVENTS, "avg(x)", **options), exactly=0.03)
    assert sketched[0].std_error < duckboot.compare(month, "avg(x)", sketched=True, **DESIGN)[0].std_error / 2


def test_assignments_give_events_their_arm_and_leave_out_the_unassigned(month):
    events, some = EVENTS.drop_columns("arm"), USERS.slice(0, 6_000)
    sketches = duckboot.sketch(events, ARPU, by="day", assignments=some, **DESIGN)
    sketched = duckboot.compare(sketches, ARPU, sketched=True, assignments=some, **DESIGN)
    assert_agree(sketched, duckboot.compare(events, ARPU, assignments=some, **DESIGN))
    with pytest.raises(DuckbootError, match="units that assignments lacks"):
        duckboot.compare(month, ARPU, sketched=True, assignments=some, **DESIGN)
    with pytest.raises(DuckbootError, match="assignments has no column 'day'"):
        duckboot.compare(month, ARPU, sketched=True, assignments=USERS, by="day", **DESIGN)
    with pytest.raises(DuckbootError, match="several rows for one user_id"):
        duckboot.compare(month, ARPU, sketched=True, assignments=pa.concat_tables([USERS, some]), **DESIGN)


def test_rows_without_a_unit_spread_over_the_buckets():
    """Three sorted rows a day would fill three buckets if positions alone chose them."""
    rng = np.random.default_rng(1)
    events = pa.table({"day": np.arange(60) // 3, "x": np.sort(rng.normal(size=(20, 3))).ravel()})
    sketched = duckboot.ci(daily(events, "avg(x)"), "avg(x)", sketched=True)
    assert_agree(sketched, duckboot.ci(events, "avg(x)"))
    assert sketched[0].units == 60


def test_survey_weights_carry_over():
    sketches = duckboot.sketch(EVENTS, ["avg(x)", "var_samp(x)"], by="day", unit="user_id", weight="y")
    sketched = duckboot.ci(sketches, ["avg(x)", "var_samp(x)"], sketched=True, weight="y")
    assert_agree(sketched, duckboot.ci(EVENTS, ["avg(x)", "var_samp(x)"], unit="user_id", weight="y"))
    with pytest.raises(DuckbootError, match="made with weight 'y'"):
        duckboot.ci(sketches, "avg(x)", sketched=True)


@pytest.mark.parametrize("options", [{}, {"assignments": USERS}])
def test_a_weighted_count_is_the_total_weight(options):
    metrics, design = ["count(*)", "sum(x) / count(*)"], {"weight": "y", **DESIGN, **options}
    sketched = duckboot.compare(duckboot.sketch(EVENTS, metrics, **design), metrics, sketched=True, **design)
    raw = duckboot.compare(EVENTS, metrics, resamples=50, **design)
    assert [row.control_estimate for row in sketched] == pytest.approx([row.control_estimate for row in raw])
    with pytest.raises(DuckbootError, match="do not hold"):
        duckboot.compare(duckboot.sketch(EVENTS, "avg(x)", **design), "count(*)", sketched=True, **design)


def test_moments_do_not_cancel_under_a_large_mean_that_moves_each_day():
    metrics = ["var_samp(x)", "skewness(x)", "kurtosis(x)", "regr_slope(x, y)", "ols(x, y, day)"]
    x = (EVENTS["x"].to_numpy() * 64).round() / 64 + EVENTS["day"].to_numpy()
    near, far = (EVENTS.drop_columns("x").append_column("x", [x + offset]) for offset in (0, 1e9))
    sketched = duckboot.ci(duckboot.sketch(far, metrics, by="day", unit="user_id"), metrics, sketched=True)
    raw = duckboot.ci(near, metrics, unit="user_id")
    slopes = [[row for row in rows if "intercept" not in row.metric] for rows in (sketched, raw)]
    assert_agree(*slopes, exactly=1e-6)


def test_degenerate_groups_are_flagged_as_on_the_rows():
    """One user on many days, seven users, forty who never convert, and a group with only NULLs."""
    rows = """
        SELECT g, u + 100 * n AS u, day, CASE g WHEN 'never' THEN 0 WHEN 'null' THEN NULL ELSE u * 0.7 + day END AS x
        FROM (VALUES ('one', 1), ('few', 7), ('never', 40), ('null', 3)) AS t(g, n),
            range(40) AS a(u), range(9) AS b(day)
        WHERE u < n AND (g <> 'never' OR day = u % 9)
    """
    metrics = ["avg(x)", "stddev(x)"]
    sketched = duckboot.ci(duckboot.sketch(rows, metrics, by=["g", "day"], unit="u"), metrics, by="g", sketched=True)
    raw = duckboot.ci(rows, metrics, by="g", unit="u")
    assert [(r.flags, r.units, r.n, r.method) for r in sketched] == [(r.flags, r.units, r.n, r.method) for r in raw]
    assert {"single_unit", "few_units", "no_data"} <= {flag for row in sketched for flag in row.flags}
    assert (sketched[2].g, sketched[2].low, sketched[2].high) == ("never", 0, raw[2].high)


def flags_of(users, keeps, **options):
    """The variant's users come back on three days and the control's on one; `keeps` is the share that it has left."""
    rows = f"""
        SELECT u AS user_id, day, CASE WHEN u % 2 = 0 THEN 'control' ELSE 'b' END AS arm, u % 7 AS x
        FROM range({users}) AS a(u), range(3) AS b(day)
        WHERE CASE WHEN arm = 'b' THEN u < {users * keeps} ELSE day = u % 3 END
    """
    sketches = duckboot.sketch(rows, "avg(x)", by="day", **DESIGN)
    return {
        flag
        for row in duckboot.compare(sketches, "avg(x)", sketched=True, variant="arm", **options)
        for flag in row.flags
    }


def test_sample_ratio_counts_users_and_not_their_visits():
    assert "sample_ratio" not in flags_of(600_000, 1, split="equal")
    assert "sample_ratio" in flags_of(100_000, 0.9)
    assert "sample_ratio" in flags_of(2_000, 0.7, split="equal")


@pytest.mark.parametrize("total", [2_000, 40_000, 10_000_000])
@pytest.mark.parametrize("share", [0.5, 0.1])
def test_sample_ratio_of_estimated_sizes_keeps_its_level(total, share):
    rng, p_values = np.random.default_rng(0), []
    for _ in range(400):
        least = (np.minimum(rng.exponential(BUCKETS / n, BUCKETS), 1) for n in (total * share, total * (1 - share)))
        sizes = [round(BUCKETS * (each < 1).sum() / each.sum()) for each in least]
        p_values.append(sample_ratio_p(dict(zip("ab", sizes, strict=True)), {"a": share, "b": 1 - share}, BUCKETS))
    assert 0.06 < np.mean(np.array(p_values) < 0.1) < 0.14


def test_every_interface_gives_the_same_numbers(month):
    connection = duckboot.register(duckdb.connect())
    connection.register("events", EVENTS)
    through_sql = connection.sql("""
        WITH recent AS (FROM events WHERE day > 20),
             sketches AS (FROM boot_sketch('recent', 'avg(x)', by := 'day', unit := 'user_id', variant := 'arm'))
        SELECT difference_low FROM boot_compare('sketches', 'AVG( X )', variant := 'arm', sketched := true)
    """).fetchall()
    in_python = duckboot.compare(month, "avg(x) AS mean", variant="arm", sketched=True, where="day > 20")
    assert through_sql[0][0] == pytest.approx(in_python[0].difference_low, rel=1e-9)


@pytest.mark.parametrize(
    ("metric", "reason"),
    [
        ("median(x)", "sorted values"),
        ("avg(max(x))", "several sketches"),
        ("count(DISTINCT user_id) FILTER (WHERE x > 9)", "several sketches"),
        ("count(DISTINCT country)", "distinct counts do not add up"),
        ("max(x)", "cannot be resampled"),
        ("mad(x)", "whole rows"),
        ("avg(x) / (SELECT 2)", "subquery"),
        (len, "Python function"),
    ],
)
def test_what_cannot_be_merged_is_refused(month, metric, reason):
    with pytest.raises(UsageError, match=reason):
        duckboot.sketch(EVENTS, metric, unit="user_id")
    with pytest.raises(UsageError, match=reason):
        duckboot.ci(month, metric, unit="user_id", sketched=True)


@pytest.mark.parametrize(
    ("metric", "options", "reason"),
    [
        (ARPU, {"unit": "user_id"}, "Give compare the assignments"),
        (ARPU, {}, "do not add up"),
        ("sum(x)", {"scheme": "multinomial"}, "do not know that number"),
        ("avg(x)", {"covariates": "y"}, "needs assignments"),
        *(
            ("avg(x)", {name: "day"}, f"{name} cannot be used with sketches")
            for name in ("time", "strata", "frequency")
        ),
        ("avg(x)", {"exact": True}, "exact cannot"),
        ("avg(x)", {"test": "permutation"}, "test cannot"),
        ("avg(y * 2)", {}, r"do not hold what 'avg\(y \* 2\)' needs"),
        ("avg(x)", {"unit": "country"}, "made with unit"),
        ("avg(x)", {"where": "x > 1"}, "no column 'x'"),
        ("avg(x)", {"where": "day > 99"}, "No rows meet"),
    ],
)
def test_a_request_that_sketches_cannot_answer_is_refused(month, metric, options, reason):
    with pytest.raises(DuckbootError, match=reason):
        duckboot.compare(month, metric, variant="arm", sketched=True, **options)


def test_sketch_refuses_other_options_and_null_units():
    with pytest.raises(UsageError, match="no option 'level'"):
        duckboot.sketch(EVENTS, "avg(x)", level=0.9)
    with pytest.raises(DuckbootError, match="NULL unit"):
        duckboot.sketch({"u": [1, None], "x": [1, 2]}, "avg(x)", unit="u")


@pytest.mark.parametrize("unit", ["user_id", None])
def test_rows_appended_twice_are_an_error(unit):
    def sketch(where):
        return duckboot.sketch(EVENTS, "avg(x)", by="day", unit=unit, where=where)

    for first, second in [("day < 3", "day BETWEEN 2 AND 4"), ("user_id = 5", "user_id = 5")]:
        with pytest.raises(DuckbootError, match="appended twice"):
            duckboot.ci(pa.concat_tables([sketch(first), sketch(second)]), "avg(x)", sketched=True)


def test_batches_that_are_alike_by_chance_are_no_error():
    events = pa.table({"day": [0, 0, 1, 1], "g": ["a", "b", "a", "b"], "u": [1, 2, 1, 3], "x": [0, 0, 0, 0]})
    assert duckboot.ci(daily(events, "avg(x)", by="g", unit="u"), "avg(x)", sketched=True)[0].n == 4
    same_rate = pa.table({"day": np.arange(200) // 100, "x": np.arange(200) % 2})
    assert duckboot.ci(daily(same_rate, "avg(x)"), "avg(x)", sketched=True)[0].n == 200


@pytest.mark.parametrize(
    "change", [{"unit": "country"}, {"unit": None}, {"by": ["day", "arm"]}, {"weight": "y"}, {"metrics": "avg(y)"}]
)
def test_sketches_that_do_not_belong_together_are_an_error(change):
    options = {"metrics": "avg(x)", "by": "day", "unit": "user_id"}
    parts = [duckboot.sketch(EVENTS, where=f"day = {i}", **each) for i, each in enumerate([options, options | change])]
    both = pa.concat_tables(parts, promote_options="default")
    with pytest.raises(DuckbootError, match="do not belong together"):
        duckboot.ci(both, "avg(x)", sketched=True)
    assert duckboot.ci(both, "avg(x)", sketched=True, where="day = 0")[0].n > 0


@pytest.mark.parametrize("metric", ["avg(x)", "count(*)"])
def test_damaged_sketches_and_plain_rows_are_errors(month, metric):
    for source, reason in [(month[1:], "missing"), (month[:-1], "missing"), (EVENTS, "not sketches")]:
        with pytest.raises(DuckbootError, match=reason):
            duckboot.ci(source, metric, sketched=True)
