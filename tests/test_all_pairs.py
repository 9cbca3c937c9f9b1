"""`against='all'`: every pair of arms, and each arm's chance to be the best."""

import numpy as np
import pytest
from scipy import integrate, stats

import duckboot
from duckboot.report import page
from duckboot.report.document import Exhibit


def chances(rows):
    return {row.control: row.control_prob_best for row in rows} | {row.variant: row.prob_best for row in rows}


def chance_of_highest(laws):
    """For independent laws, by quadrature."""
    x = np.linspace(min(law.ppf(1e-9) for law in laws), max(law.isf(1e-9) for law in laws), 20_001)
    below = np.array([law.cdf(x) for law in laws])
    return [integrate.trapezoid(np.delete(below, arm, 0).prod(axis=0), below[arm]) for arm in range(len(laws))]


def ranked(arms, metric="avg(x) AS x", **options):
    data = {"arm": np.repeat(list(arms), list(map(len, arms.values()))), "x": np.concatenate(list(arms.values()))}
    return duckboot.compare(data, metric, variant="arm", against="all", split="any", **options)


@pytest.fixture
def arms(rng):
    values = rng.normal(size=300)
    return {"a": values + 0.05, "b": values + 0.1, "control": values, "d": 2 * values + 0.05}


def test_each_pair_is_the_comparison_that_its_control_would_give(arms):
    rows = ranked(arms)
    assert [row.variant + row.control[0] for row in rows] == ["ac", "bc", "dc", "ba", "da", "db"]
    data = {"arm": np.repeat(list(arms), 300), "x": np.concatenate(list(arms.values()))}
    alone = duckboot.compare(data, "avg(x)", variant="arm", control="b")[-1]
    assert (rows[-1].difference_low, rows[-1].p_value) == (alone.difference_low, alone.p_value)
    assert [row.control for row in ranked(arms, control="d")][:3] == ["d"] * 3
    with pytest.raises(duckboot.DuckbootError, match="control 'z' is not in"):
        ranked(arms, control="z")


@pytest.mark.parametrize(("goals", "sign"), [(None, 1), ({"x": "lower"}, -1)])
def test_chances_agree_with_normal_theory(arms, goals, sign):
    found = chances(ranked(arms, goals=goals))
    expected = chance_of_highest([stats.norm(sign * each.mean(), stats.sem(each)) for each in arms.values()])
    assert [found[arm] for arm in arms] == pytest.approx(expected, abs=0.015)
    assert sum(found.values()) == pytest.approx(1)


def test_rare_shares_follow_jeffreys_posterior():
    counts = {"a": (0, 40), "b": (0, 400), "c": (2, 400)}
    found = chances(ranked({arm: np.arange(n) < events for arm, (events, n) in counts.items()}))
    expected = chance_of_highest([stats.beta(events + 0.5, n - events + 0.5) for events, n in counts.values()])
    assert [found[arm] for arm in counts] == pytest.approx(expected, abs=0.015)


def test_ties_are_split():
    rows = ranked({"a": np.full(30, 0.7), "b": np.full(50, 0.7), "c": np.full(30, 0.1)}, "median(x)")
    assert chances(rows) == {"a": 0.5, "b": 0.5, "c": 0}


def test_models_on_one_test_set_are_ranked_in_pairs(con):
    con.sql("""CREATE TABLE scores AS
        SELECT item, model, (hash(item) % 10 < 6 OR (model <> 'old' AND item % 40 = 0))::INT AS correct
        FROM range(1000) AS items(item), unnest(['old', 'new', 'twin']) AS models(model)""")
    rows = duckboot.compare("scores", "avg(correct)", variant="model", unit="item", against="all", connection=con)
    assert chances(rows) == pytest.approx({"old": 0, "new": 0.5, "twin": 0.5}, abs=0.002)
    call = "boot_compare('scores', 'avg(correct)', variant := 'model', unit := 'item', against := 'all')"
    assert con.sql(f"SELECT prob_best FROM {call}").fetchall() == [(row.prob_best,) for row in rows]


def test_a_group_ranks_the_arms_that_it_has():
    source = """SELECT range % 2 AS g, range % 3 AS arm, range % 7 + arm / 4 AS x, range % 7 + range % 5 AS before
        FROM range(600) WHERE g = 0 OR arm < 2"""
    options = {"variant": "arm", "by": "g", "against": "all", "covariates": "before", "resamples": 999}
    rows = duckboot.compare(source, "avg(x)", **options)
    assert [row.prob_best is None for row in rows] == [False] * 4 + [True] * 2
    assert sum(chances(rows[:3]).values()) == pytest.approx(1) == sum(chances(rows[3:4]).values())


def test_too_many_arms_are_refused():
    with pytest.raises(duckboot.DuckbootError, match="up to 100 arms"):
        ranked({str(arm): np.arange(3.0) for arm in range(101)})


def test_reports_rank_the_arms_and_name_each_pair(arms):
    result = ranked({"<i>$a$": arms["a"] + 1, "b": arms["b"], "control": arms["control"]}, goals={"x": "higher"})
    lines = [line.split() for line in repr(result).splitlines()]
    start = lines.index(["x"])
    assert lines[start + 1][0] == "<i>$a$" and ">99%" in lines[start + 1]
    assert [line[:3] for line in lines[start + 4 : start + 7]] == [[row.variant, "vs", row.control] for row in result]
    html = page.document([Exhibit(result)])
    assert "&lt;i&gt;$a$ leads in &gt;99% of resamples" in html and "Leaderboard: x" in html
    assert "<i>$" not in html
    assert result.decisions == {"<i>$a$": "ship", "b": "inconclusive"}
