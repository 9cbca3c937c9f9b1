"""Decisions, in every output, and metrics that a catalogue draws from several sources."""

import json

import duckdb
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from logs import simulated

import duckboot
from duckboot.frontends.commands import cli
from duckboot.inference.multiplicity import correct_p_values

COMPARE = ["compare", "test.csv", "-m", "avg(up) AS up", "--variant", "arm", "--resamples", "400"]
SHIPS = "Decision on new: ship."


@pytest.fixture(autouse=True)
def data(rng, tmp_path, monkeypatch):
    arm = np.tile(["control", "new"], 500)
    noise, new = np.repeat(rng.normal(10, 1, 500), 2), arm == "new"
    rows = pd.DataFrame({"arm": arm, "up": noise + new, "down": noise - new, "flat": noise, "half": noise > 10})
    monkeypatch.chdir(tmp_path)
    rows.to_csv("test.csv", index=False)
    return rows


def invoked(*arguments, status=0):
    done = CliRunner().invoke(cli, arguments)
    assert done.exit_code == status, (done.output, done.exception)
    return done.output


@pytest.mark.parametrize(
    ("names", "options", "decision", "words"),
    [
        ("up flat", {"margins": {"flat": 0.05}}, "ship", "'up' is better, and every guardrail holds."),
        ("up flat", {"margins": {"flat": 0.001}}, "inconclusive", "not ruled out for 'flat'"),
        ("up down", {"margins": {"down": 0.2}}, "ship", "every guardrail holds"),
        ("up down", {"margins": {"down": 0.02}}, "reject", "'down' is worse"),
        ("up down", {}, "reject", "'down' is worse"),
        ("up down", {"primary": "up"}, "ship", "'up' is better."),
        ("flat up", {"primary": "flat"}, "inconclusive", "No primary metric"),
        ("up flat", {"goals": {"flat": "higher"}}, "inconclusive", "'up' is clearly different, but goals"),
        ("up", {"where": "arm = 'new' OR half"}, "invalid", "give split"),
        ("up", {"split": {"control": 1, "new": 2}}, "invalid", "planned split"),
        ("up", {"covariates": "down"}, "invalid", "'up' is without a verdict"),
    ],
)
def test_the_first_decision_that_fits(data, names, options, decision, words):
    metrics, goals = [f"avg({name}) AS {name}" for name in names.split()], dict.fromkeys(names.split(), "higher")
    result = duckboot.compare(data, metrics, variant="arm", resamples=400, **{"goals": goals} | options)
    assert result.decisions == {"new": decision}
    assert all(row.decision == decision and words in row.decision_reason for row in result)
    second = "guardrail" if "margins" in options else "secondary" if "primary" in options else "primary"
    assert [row.metric_role for row in result] == ["primary", second][: len(result)]


def test_guardrails_alone_cannot_ship(data):
    options = {"goals": {"up": "higher"}, "margins": {"up": 0.05}, "resamples": 400}
    [row] = duckboot.compare(data, "avg(up) AS up", variant="arm", **options)
    assert (row.verdict, row.decision) == ("better", "inconclusive") and "is a guardrail" in row.decision_reason


def test_each_group_has_its_own_decision(data):
    options = {"variant": "arm", "by": "half", "resamples": 400}
    metric = "avg(if(half, up, down)) AS x"
    result = duckboot.compare(data, metric, goals={"x": "higher"}, **options)
    assert result.decisions == {(False, "new"): "reject", (True, "new"): "ship"}
    assert list(duckboot.compare(data, metric, goals={"x": "higher"}, heterogeneity=True, **options).decisions) == [
        "new"
    ]
    plain = duckboot.compare(data, metric, **options)
    assert "decision" not in plain.to_arrow().column_names
    with pytest.raises(duckboot.UsageError, match="needs goals"):
        _ = plain.decisions


def test_every_output_gives_the_decision_and_its_reason(data, tmp_path):
    files = ["out.md", "out.html", "out.svg", "out.csv", "out.json"]
    printed = invoked(*COMPARE, "--goals=up=higher", "--format=table", *(f"--output={each}" for each in files))
    notebook = duckboot.compare(data, "avg(up) AS up", variant="arm", goals={"up": "higher"})._repr_html_()
    texts = [printed, notebook, *((tmp_path / each).read_text() for each in files)]
    assert all("is better" in text and "ship" in text for text in texts) and all(SHIPS in text for text in texts[:5])


def test_fail_on_takes_decisions():
    assert "reject in 1 row" in invoked(*COMPARE, "--goals=up=lower", "--fail-on=reject", status=3)
    guarded = [*COMPARE, "--goals=up=lower", "--margins=up=0.5"]
    invoked(*guarded, "--fail-on=inconclusive", "--fail-on=ship")
    invoked(*guarded, "--fail-on=decision=inconclusive", status=3)
    assert "could never occur" in invoked(*COMPARE, "--fail-on=ship", status=2)
    assert "could never occur" in invoked(*guarded, "--fail-on=continue", status=2)


def test_append_extends_a_table_from_before_decisions():
    figures = "variant_estimate control_estimate difference difference_low difference_high std_error lift lift_low"
    columns = [f"{name} VARCHAR" for name in ("metric", "variant", "control", "verdict", "method", "scheme", "note")]
    columns += [f"{name} DOUBLE" for name in f"{figures} lift_high p_value p_adjusted level".split()]
    columns += [f"{name} BIGINT" for name in ("variant_units", "control_units", "resamples", "seed")]
    with duckdb.connect("old.duckdb") as old:
        old.execute(f"CREATE TABLE t ({', '.join(columns)}, flags VARCHAR[]); INSERT INTO t (metric) VALUES ('old')")
    invoked(*COMPARE, "--goals=up=higher", "--db=old.duckdb", "--into=t", "--append")
    with duckdb.connect("old.duckdb") as new:
        assert new.sql("SELECT metric, decision FROM t").fetchall() == [("old", None), ("up", "ship")]


@pytest.fixture
def catalogue(tmp_path):
    events, exposures = simulated(3, days=8, lift=0.6)
    (tmp_path / "shared").mkdir()
    events[events.kind == "buy"].to_parquet("shared/orders.parquet")
    views = events[(events.kind == "view") & (events["at"] < "2026-03-07 12:00")]
    views.rename(columns={"at": "viewed_at"}).to_parquet("views.parquet")
    exposures.to_parquet("exposures.parquet")
    (tmp_path / "shared" / "metrics.toml").write_text("""
        [metrics.revenue]
        sql = "avg(sum(amount))"
        source = "orders.parquet"
        event_time = "at"
        goal = "higher"
        title = "Revenue per user"
    """)

    def write(more=""):
        (tmp_path / "plan.toml").write_text(f"""
            include = ["shared/metrics.toml"]
            [metrics.views]
            sql = "avg(count(*))"
            metric_window = "1 day"
            [analyses.checkout]
            metrics = ["views", "revenue", "avg(amount) AS size"]
            source = "views.parquet"
            event_time = "viewed_at"
            assignments = "exposures.parquet"
            where = "experiment = 'checkout'"
            unit = "user_id"
            variant = "arm"
            exposed_at = "seen_at"
            resamples = 400
            {more}
        """)

    return write


def test_one_readout_corrects_across_its_sources(catalogue):
    catalogue('metric_window = "3 days"')
    rows = json.loads(CliRunner().invoke(cli, ["run", "plan.toml", "--format=json"]).stdout)
    assert [row["metric"] for row in rows] == ["views", "revenue", "size"] and len(
        {row["decision"] for row in rows}
    ) == 1
    p_values = np.array([row["p_value"] for row in rows])
    assert [row["p_adjusted"] for row in rows] == pytest.approx(correct_p_values(p_values, "holm"))
    options = {"assignments": "exposures.parquet", "unit": "user_id", "variant": "arm", "exposed_at": "seen_at"}
    options |= {"event_time": "at", "where": "experiment = 'checkout'", "metric_window": "3 days", "resamples": 400}
    [alone] = duckboot.compare("shared/orders.parquet", "avg(sum(amount))", **options)
    ends = ["2026-03-07 06:00:00", "2026-03-08 18:00:00", "2026-03-07 06:00:00"]
    assert all(f"exposed by {end}" in row["note"] for row, end in zip(rows, ends, strict=True))
    assert ["stale_source" in row["flags"] for row in rows] == [True, False, True]
    assert (rows[1]["difference_low"], rows[1]["p_value"]) == pytest.approx((alone.difference_low, alone.p_value))


def test_a_source_of_dates_holds_the_others_to_whole_days(catalogue):
    catalogue()
    views = duckdb.sql("SELECT * REPLACE (viewed_at::DATE AS viewed_at) FROM 'views.parquet'").df()
    views.to_parquet("views.parquet")
    rows = json.loads(CliRunner().invoke(cli, ["run", "plan.toml", "--format=json"]).stdout)
    assert ["exposed by the end of 2026-03-07" in row["note"] for row in rows] == [True] * 3


def test_sources_are_looked_at_on_the_same_day(catalogue):
    catalogue('sequential = "8 days"')
    printed = invoked("run", "plan.toml")
    assert "Revenue per user" in printed and "As of the end of 2026-03-07" in printed and "2026-03-08" not in printed
    assert "is an input" in invoked("run", "plan.toml", "-o", "shared/orders.parquet", status=2)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ('[analyses.b]\nmetrics = "revenu"', "Did you mean 'revenue'"),
        ('[analyses.b]\nmetrics = "views"', "'views' has no source"),
        ('[analyses.b]\nmetrics = "views"\nsource = "views.parquet"', "only a comparison"),
        ('[metrics.revenue]\nsql = "avg(x)"', "defined twice"),
        ('[metrics.b]\nsql = "avg(x) AS c"', "Leave AS out"),
        ('[metrics.b]\nsql = "avg(x)"\ngoals = "higher"', "Did you mean 'goal'"),
        ('[metrics.b]\nsql = "avg(x)"\nmargin = 5', "[metrics.b] margin"),
    ],
)
def test_a_catalogues_mistakes_name_their_cure(catalogue, more, words):
    catalogue(more)
    assert words in invoked("run", "plan.toml", status=2)


def test_max_t_over_several_sources_fails_its_analysis(catalogue):
    catalogue('correction = "max_t"')
    assert "from one source" in invoked("run", "plan.toml", status=1)
