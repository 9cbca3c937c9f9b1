"""The cookbook's recipes, as the page has them, find the simulated truth, and the obvious ways fail as it says."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import norm

import duckboot
from benchmarks.cookbook import PAGE, QUICK, RECIPES, code_of
from examples import simulated

ORDERED_IN_7_DAYS = """
    SELECT arm, EXISTS (
        FROM orders o WHERE o.user_id = e.user_id AND ordered_at BETWEEN seen_at AND seen_at + INTERVAL 7 DAYS
    ) AS converted FROM exposures e"""


@cache
def database():
    """From the page's first lines."""
    names = {}
    exec(re.findall(r"```python\n(.*?)```", PAGE, re.S)[0], names)
    return names["db"]


@cache
def result(name):
    return RECIPES[name].result(database())


@cache
def obvious(name):
    return RECIPES[name].obvious(connection=database())[0]


def ci(*request, **options):
    return QUICK.ci(*request, connection=database(), **options)


def compare(*request, **options):
    return QUICK.compare(*request, variant="arm", connection=database(), **options)[0]


def value(sql):
    return database().sql(sql).fetchall()[0][0]


def width(row):
    return row.high - row.low if hasattr(row, "high") else row.difference_high - row.difference_low


def test_every_recipe_on_the_page_is_run():
    assert re.findall("^## (.*)", PAGE, re.M)[:-1] == [recipe.heading for recipe in RECIPES.values()]
    assert PAGE.count("```python") + PAGE.count("```toml") == len(RECIPES) + 2 and PAGE.count("```sql") == 1


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.slow
def test_a_recipe_covers_the_truth_and_raises_no_alarm(name):
    recipe = RECIPES[name]
    rows = recipe.answer(result(name))
    assert recipe.covers(rows, database())
    assert {flag for row in rows for flag in getattr(row, "flags", ())} <= {"few_units", "shared_units", *recipe.flags}
    if recipe.truth != 0:
        low, high = recipe.bounds(rows[0])
        assert low * high > 0


@pytest.mark.parametrize(
    ("name", "reads", "within"),
    [
        ("conversion", 0.04, 0.02),
        ("retention", 0.19, 0.02),
        ("funnel", -0.2, 0.05),
        ("triggered", 1.09, 0.09),
        ("non_compliance", 7, 0.3),
        ("holdout", 0, 0.08),
        ("switchback", -0.4, 0.08),
        ("difference_in_differences", 8, 1),
        ("survey", 0.45, 0.03),
        ("pass_at_k", 0.78, 0.06),
        ("ratings", 220, 35),
        ("anonymous_ids", -0.2, 0.06),
        ("attributes", -0.15, 0.06),
        ("bots", 0.07, 0.05),
        ("two_tables", 0, 0.05),
        ("ordered_funnel", 0.4, 0.1),
        ("activation", 0.2, 0.1),
        ("interaction", 0.5, 0.3),
    ],
)
def test_the_obvious_way_reads_what_the_page_says(name, reads, within):
    assert obvious(name)[RECIPES[name].figure] == pytest.approx(reads, abs=within)
    assert not RECIPES[name].covers([obvious(name)], database())


def test_users_who_have_not_had_their_time_bias_a_rate():
    control = f"SELECT avg(converted::INTEGER) FROM ({ORDERED_IN_7_DAYS}) WHERE arm = 'control'"
    truth = 1 - np.exp(-7 * 0.04)
    assert value(control) < truth - 0.02 < result("conversion")[0].control_estimate
    kept = value("SELECT avg((days >= 90 OR NOT cancelled)::INTEGER) FROM subscriptions")
    assert kept == pytest.approx(0.61, abs=0.03)


def test_latency_by_row_is_too_narrow_and_percentiles_do_not_average():
    [right] = result("latency")
    assert 0.3 < obvious("latency").std_error / obvious("latency").notes[0].values["factor"] / right.std_error < 0.55
    assert 0.85 < width(obvious("latency")) / width(right) < 1.15 and obvious("latency").flags == ["repeated_id"]
    averaged = value("SELECT avg(p95) FROM (SELECT quantile_cont(ms, 0.95) AS p95 FROM requests GROUP BY user_id)")
    assert averaged / right.estimate == pytest.approx(0.72, abs=0.04)


def test_everyone_buries_a_triggered_effect():
    everyone = compare("visitors", "avg(revenue)")
    assert everyone.difference_low < 0.1 * 3 < everyone.difference_high
    assert width(everyone) > 1.5 * 0.1 * width(result("triggered")[0])


def test_a_switchback_is_too_narrow_by_ride_and_too_wide_by_blocks():
    [right] = result("switchback")
    rides, settled = "SELECT *, date_trunc('hour', asked_at) AS slot FROM rides", "minute(asked_at) >= 20"
    by_slot = compare(rides, "avg(wait)", unit="slot", where=settled)
    assert width(compare(rides, "avg(wait)", where=settled)) < 0.5 * width(by_slot)
    assert (
        width(compare(rides, "avg(wait)", time="slot", scheme="stationary", where=settled))
        > width(by_slot)
        > 1.3 * width(right)
    )


def test_regions_sales_say_little_without_their_own_past():
    [right] = result("geo")
    by_region = compare("regional_sales", "avg(sales)", where="during", unit="region")
    assert width(obvious("geo")) < width(by_region) / 4
    assert by_region.lift_high - by_region.lift_low > 10 * (right.lift_high - right.lift_low)


def test_stores_differ_by_their_head_start_and_a_placebo_sees_a_trend_of_their_own():
    assert compare("store_weeks", "avg(sales)", where="week >= 0", unit="store").difference == pytest.approx(14, abs=2)
    assert result("difference_in_differences")[1].verdict == "inconclusive"
    weeks = simulated.difference_in_differences(np.random.default_rng(0))["store_weeks"]
    weeks["sales"] += weeks["week"] * (weeks["arm"] == "refitted")
    db = simulated.database([lambda rng: {"store_weeks": weeks}])
    assert RECIPES["difference_in_differences"].result(db)[1].verdict == "higher"


def test_a_dashboards_band_is_as_wide_as_twelve_independent_tiles_need():
    assert width(result("dashboard")[0]) / width(obvious("dashboard")) == pytest.approx(2.86 / 1.96, rel=0.15)


def test_a_surveys_weights_alone_leave_the_interval_too_narrow():
    [right], [weighted] = result("survey"), ci("answers", "avg(agrees)", weight="weight")
    assert weighted.estimate == pytest.approx(right.estimate) and width(weighted) < 0.7 * width(right)


def test_concentration_is_covered_and_stored_deciles_are_too_narrow():
    variables = RECIPES["concentration"].variables(database())
    top_share, [gini] = variables["result"][-1], variables["gini"]
    assert top_share.low < norm.cdf(1 - norm.ppf(0.9)) < top_share.high
    assert gini.low < 2 * norm.cdf(np.sqrt(0.5)) - 1 < gini.high
    assert 0.1 < width(obvious("concentration")) / width(variables["result"][8]) < 0.3


def test_pairing_shows_a_gap_that_overlapping_intervals_hide():
    large, _, small = ci("scores", "auc(label, score)", by="model")
    paired = result("models")[1]
    assert small.high > large.low and paired.verdict == "lower"
    assert width(paired) < 0.4 * width(obvious("models"))


def test_questions_on_one_document_are_not_independent():
    sql = re.findall('"""(.*)"""', code_of("Pass@k on clustered questions"), re.S)[0]
    [by_question] = QUICK.query(sql, unit="question", independent=True, connection=database())
    assert 0.4 < width(by_question) / width(result("pass_at_k")[0]) < 0.6


def test_a_leaderboard_is_sure_only_of_a_clear_place():
    *tied, last = (row for row in result("leaderboard") if row.metric == "place")
    assert all(row.low <= place <= row.high <= 4 and row.low < row.high for place, row in enumerate(tied, 1))
    assert (last.low, last.high) == (5, 5)


def test_the_gap_measures_two_tests_interaction():
    new_banner = result("interaction")[2]
    assert new_banner.group == {"banner": "new"} and new_banner.gap_low < -3 < new_banner.gap_high < 0


def test_the_average_day_misses_next_month():
    assert obvious("cost").estimate / RECIPES["cost"].true_value(database()) == pytest.approx(0.85, abs=0.02)
    assert width(obvious("cost")) < 0.5 * width(result("cost")[0])


@pytest.mark.parametrize(
    ("metric", "users", "persuaded"),
    [
        ("covar_pop(revenue, offered) / covar_pop(used, offered)", 1000, 0.1),
        # In some resamples this denominator misses zero only by rounding.
        (
            "(avg(revenue) FILTER (offered) - avg(revenue) FILTER (NOT offered))"
            " / (avg(used) FILTER (offered) - avg(used) FILTER (NOT offered))",
            300,
            0.05,
        ),
    ],
)
def test_an_offer_that_persuades_few_still_covers(rng, metric, users, persuaded):
    sets = 200
    offers = simulated.non_compliance(rng, sets * users, persuaded)["offers"]
    rows = duckboot.ci(pa.table(offers | {"s": np.arange(sets * users) // users}), metric, by="s", resamples=200)
    assert np.mean([row.low <= 3 <= row.high for row in rows if row.low is not None]) > 0.92


@pytest.fixture
def tile(con, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    return lambda place: con.sql(code_of("A KPI dashboard", "sql").split(";")[place]).fetchall()


def test_the_rolling_tile_covers_seven_days(tile, con):
    day, estimate, low, high = tile(0)[-1]
    week = f"SELECT avg(converted), count(*) FROM 'examples/experiment.csv' WHERE day > DATE '{day}' - 7"
    [(rate, n)] = con.sql(week).fetchall()
    assert estimate == pytest.approx(rate)
    assert high - low == pytest.approx(2 * 1.96 * (estimate * (1 - estimate) / n) ** 0.5, rel=0.05)


def test_the_largest_share_agrees_with_the_same_ratio(tile):
    [(estimate, low, high)] = tile(1)
    [row] = duckboot.ci("examples/experiment.csv", "sum(revenue * (country = 'US')::INT) / sum(revenue)")
    assert estimate == pytest.approx(row.estimate)
    assert (low, high) == pytest.approx((row.low, row.high), abs=0.005)


def test_the_ranking_agrees_with_normal_theory(tile, con):
    groups = con.sql("SELECT country, avg(revenue), sem(revenue) FROM 'examples/experiment.csv' GROUP BY 1").fetchall()
    names, means, errors = zip(*groups, strict=True)
    firsts = np.bincount(np.random.default_rng(0).normal(means, errors, (20_000, 3)).argmax(axis=1)) / 20_000
    assert dict(tile(2)) == pytest.approx(dict(zip(names, firsts, strict=True)), abs=0.05)


def test_a_large_store_that_opened_after_the_refit_is_not_taken_for_its_effect():
    weeks = simulated.difference_in_differences(np.random.default_rng(0))["store_weeks"]
    is_new = weeks["store"] == 0
    weeks["sales"] += 300 * is_new
    weeks = {name: column[~is_new | (weeks["week"] >= 0)] for name, column in weeks.items()}
    row = RECIPES["difference_in_differences"].result(simulated.database([lambda rng: {"store_weeks": weeks}]))[0]
    assert row.difference == pytest.approx(4, abs=2)


def test_a_funnel_whose_log_starts_at_the_cart_gets_no_verdict():
    steps = simulated.funnel(np.random.default_rng(0))["steps"]
    late = {name: column[steps["step"] != "visit"] for name, column in steps.items()}
    assert RECIPES["funnel"].result(simulated.database([lambda rng: {"steps": late}]))[1].verdict == "invalid"
