"""What a report says first, in every output for people."""

import html
import re
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import reports
from click.testing import CliRunner
from reports import LABELS, TAIL, comparison, decided, delay, interval, orders, result_of, written

import duckboot
from duckboot.frontends.commands import cli
from duckboot.notes import Note
from duckboot.report import markdown, page, terminal
from duckboot.report.contents import contents_of
from duckboot.report.document import Document, Exhibit
from duckboot.report.readout import Readout
from duckboot.report.sections import extent_of
from duckboot.report.summary import Summary
from duckboot.report.wording import ISOLATES, label
from duckboot.results.rows import Comparison

FAST = {"resamples": 500}
LOGS = Path(__file__).parents[1] / "examples" / "logs"


def words(text):
    """As a reader has them, whatever the format."""
    text = re.sub(r"<style.*?</style>|<[^>]*>", " ", text, flags=re.S) if text.lstrip().startswith("<") else text
    return " ".join(html.unescape(text).replace("\\", "").split())


def read(result, *more):
    texts = {kind: written(result, kind).decode() for kind in ("md", "html", *more)}
    texts |= {"terminal": terminal.text(result), "notebook": result._repr_html_()}
    return {kind: words(text) for kind, text in texts.items()}


def summary(result):
    return Summary.of(Readout(result))


def in_order(text, *parts):
    places = [text.index(part) for part in parts]
    return places == sorted(places)


def test_a_guardrail_that_is_not_cleared_stands_beside_the_decision_with_its_margin():
    for kind, text in read(reports.uncleared(), "svg").items():
        assert in_order(text, "Decision on B: inconclusive.", "Not cleared: delay may be past its margin of +2%."), kind
        assert "no clear difference" not in text and "not cleared" in text, kind
        assert kind == "svg" or in_order(text, "Not cleared", "+10.0%"), kind
    assert summary(reports.uncleared()).decisions[0].tone == "caution"


def test_a_guardrail_without_data_is_not_cleared_either():
    void = Comparison(metric="delay", variant="B", control="A", flags=["no_data"], **TAIL)
    [objection] = summary(decided(orders(1, "better"), void)).objections
    assert str(objection) == "Not cleared: delay may be past its margin of +2%. The data supports no interval."


def test_primary_metrics_come_first_and_the_rest_are_exploratory():
    for kind, text in read(reports.win()).items():
        assert in_order(text, "+10.0%", "delay", "xploratory", "other 1"), kind
    lucky = result_of(comparison(10, 2, 1, "lucky"), comparison(10, 0, 1, "main"), primary="main")
    assert [each.claim for each in summary(lucky).findings] == ["main shows no clear difference between B and A."]
    assert "1 of 28 comparisons stand out" in read(reports.win())["html"]


def test_an_exploratory_win_is_not_green():
    result = decided(orders(0, "inconclusive"), delay(), comparison(10, 2, 1, "x", verdict="better"), primary="orders")
    assert [section.lines[0].tone for section in Readout(result).sections] == ["unclear", "good", "clear"]


def test_a_metric_with_no_data_cannot_be_compared():
    voids = [
        Comparison(group={"g": g}, metric="x", variant="B", control="A", flags=["no_data"], **TAIL) for g in range(5)
    ]
    for kind, text in read(result_of(*voids)).items():
        assert text.count("not compared") == 5 and "inconclusive" not in text and "no clear" not in text, kind
    assert summary(result_of(*voids)).findings[0].claim == "x cannot be compared in any of 5 comparisons."
    [mixed] = summary(result_of(*voids, comparison(10, 0, 1, "x", {"g": 9}))).findings
    assert mixed.claim == "x shows no clear difference in 1 comparison, and cannot be compared in 5 more."


def test_few_events_come_before_the_verdict():
    data = {"arm": np.repeat(["control", "new"], 500), "x": (np.arange(1000) > 990) * 1}
    result = duckboot.compare(data, "avg(x) AS x", variant="arm", **FAST)
    assert result[0].verdict == "higher"
    for kind, text in read(result).items():
        assert in_order(text, "few events", "higher"), kind
    assert Readout(result).sections[0].lines[0].tone == "caution"
    [decision] = summary(duckboot.compare(data, "avg(x) AS x", variant="arm", goals={"x": "higher"}, **FAST)).decisions
    assert decision.tone == "caution" and "few events" in decision.detail and "Settle the doubts" in decision.action


def test_a_tally_keeps_its_flags():
    rows = [comparison(10, 2, 1, "x", {"g": g}, flags=["few_events"] * (g < 2)) for g in range(5)]
    [tally] = summary(result_of(*rows)).findings
    assert (tally.claim, tally.tone) == ("x is higher in 5 (2 with few events) of 5 comparisons.", "caution")


def test_a_caution_quotes_only_its_own_part_of_a_note():
    huge = Note("biased", ratio=0.9)
    nine, twelve = (Note("few_units", count=f"{count} units", needed=20) for count in (9, 12))
    both = comparison(10, 2, 1, "x", {"g": 1}, flags=["few_units", "biased"], notes=[nine, huge])
    other = comparison(10, 2, 1, "x", {"g": 2}, flags=["few_units"], notes=[twelve])
    assert list(map(str, summary(result_of(both, other)).doubts)) == [
        f"Caution: few units. For example, x, g = 2: {twelve}",
        f"Caution on g = 1: a biased estimate. {huge}",
    ]


def test_a_failed_check_comes_before_the_figures(capsys, monkeypatch):
    checks = [Note("check_finding", text="Days are alike.")]
    for kind in ("md", "html"):
        assert in_order(written(reports.win(), kind, checks=checks).decode(), "Days are alike.", "+10.0%")
    assert Summary.of(Readout(reports.win()), checks).decisions[0].tone == "caution"
    with monkeypatch.context() as patch:
        patch.setattr("sys.stderr", sys.stdout)
        Document([Exhibit(reports.win(), checks=checks)]).show("table")
    assert in_order(capsys.readouterr().out, "Days are alike.", "Decision")


def test_a_check_that_was_skipped_is_stated_but_holds_nothing_up():
    checks = [Note("quick_check_failed")]
    assert all(
        "Not checked: autocorrelation" in written(reports.loss(), kind, checks=checks).decode()
        for kind in ("md", "html")
    )
    assert Summary.of(Readout(reports.win()), checks).decisions[0].tone == "good"


def test_the_harmed_segment_and_the_gap_are_named():
    result = reports.harmed_segment()
    for kind, text in read(result).items():
        assert in_order(text, "Harmed: orders is worse in BR.", "orders in BR is unlike", "+12.0%"), kind
        assert "also a gap" not in text and "Not cleared" not in text, kind
    assert "Harmed: orders is worse in BR." in [each.claim for each in Summary.of(Readout(result, 2)).objections]


def test_a_tally_names_the_exception_first():
    rows = [comparison(10, -1.1 if g == 5 else 3, 1, "x", {"g": f"g{g}"}) for g in range(8)]
    [tally] = summary(result_of(*rows)).findings
    assert tally.claim == "x is lower in 1 and higher in 7 of 8 comparisons." and tally.detail.startswith("Lower: g5")


@pytest.mark.parametrize(("harm", "is_named"), [(0.33, False), (1, True)])
def test_chance_harm_to_a_guardrail_in_one_of_many_segments_raises_no_alarm(rng, harm, is_named):
    segment, is_new = np.repeat(np.arange(10), 200), np.tile([False, True], 1000)
    wait = 10 + np.tile([-1, -1, 1, 1], 500) + harm * (is_new & (segment == 9))
    data = {"g": segment, "arm": np.where(is_new, "new", "control"), "wait": wait, "x": rng.normal(10 + is_new)}
    metrics, options = ["avg(x) AS orders", "avg(wait) AS delay"], {"by": "g", "heterogeneity": True, "resamples": 4000}
    result = duckboot.compare(data, metrics, variant="arm", **options, **reports.GOALS)
    assert (result[-1].g, result[-1].metric) == (9, "delay") and result[-1].p_value < 0.05
    said = summary(result)
    assert any(each.claim.startswith("Harmed") for each in said.objections) == is_named
    assert ("does harm" in said.decisions[0].action) == is_named


def test_among_many_decisions_the_worst_leads():
    rows = [orders(-1 if g == 7 else 1, "worse" if g == 7 else "better", group={"g": f"g{g}"}) for g in range(20)]
    said = summary(decided(*rows, *(delay(group=row.group) for row in rows))).decisions
    assert [each.claim for each in said] == ["Decision on B in g7: reject.", "Decision on B in 19 groups: ship."]


def test_the_contents_of_several_analyses_lead_with_what_is_most_pressing():
    segments = result_of(*(orders(each, "better" if each > 0 else "worse", group={"g": each}) for each in (1, -1)))
    text = page.document([Exhibit(reports.win(), "one"), Exhibit(segments, "two")])
    assert in_order(words(text), "2 experiments: 1 worse; 1 ship.", "two", "one", "Ship “B”", "is worse in g = -1.")


def test_labels_that_would_look_alike_do_not():
    values = [None, "NULL", "", " ", "a", "a "]
    assert len({label(each).strip() for each in values}) == len(values)
    for kind, text in read(reports.labelled()).items():
        assert "'NULL'" in text and LABELS[0] in text and LABELS[1] in text, kind


def test_right_to_left_names_are_fenced_off_from_figures():
    name = LABELS[2]
    result = result_of(comparison(10, 1, 0.5, name, variant=name, notes=reports.remarks(f"In '{name}' 12 are odd.")))
    for kind, text in read(result).items():
        assert text.count(name) == len(re.findall(f"{name}'?{ISOLATES[1]}", text)) > 2, kind
    assert ISOLATES[1] not in written(result, "csv").decode()


def test_every_output_states_its_filter_and_its_skipped_checks():
    where = "country IN ('DE', 'FR') AND " + " AND ".join(f"step{n} = 1" for n in range(9))
    result = result_of(comparison(10, 1, 0.5), where=where, split="any", independent=True)
    for kind, text in read(result, "svg").items():
        assert f"where {where}" in text, kind
        assert "Not checked: the arms' sizes" in text and "Not checked: whether an id repeats" in text, kind
    assert all("where x = 1" in text for text in read(result_of(interval(3, 1), where="x = 1")).values())


def test_what_the_analysis_skipped_or_left_out_is_lifted_from_its_notes(rng):
    days = np.datetime64("2026-01-01") + rng.integers(0, 30, 600)
    arms = pa.array(rng.choice(["control", "new"], 600), mask=np.arange(600) < 7)
    data = pa.table({"day": days, "arm": arms, "x": rng.normal(5, 1, 600)})
    result = duckboot.compare(data, "avg(x)", variant="arm", unit="day", split="equal", **FAST)
    said = summary(result)
    assert any(each.claim.startswith("Not checked: split, since") for each in said.doubts)
    assert any("7 rows" in each.text for each in Readout(result).notes.counts)


@pytest.mark.parametrize(
    ("command", "expected"),
    [("check", "Nothing found."), ("power --lift 0.1 --splits 30", "give 80% power for a change of +10%")],
)
def test_check_and_power_have_pages_and_rounded_markdown(tmp_path, rng, command, expected):
    (tmp_path / "d.csv").write_text("x\n" + "\n".join(map(str, rng.gamma(9, size=300))))
    files = [tmp_path / name for name in ("r.html", "r.md")]
    arguments = [
        str(tmp_path / "d.csv"),
        "-mavg(x)",
        "--where=x != 1",
        "--resamples=500",
        *(f"-o{each}" for each in files),
    ]
    printed = CliRunner().invoke(cli, [*command.split(), *arguments, "--format=table"], catch_exceptions=False).stdout
    assert "where x != 1" in words(printed)
    for text in (words(each.read_text()) for each in files):
        assert expected in text and "where x != 1" in text and not re.search(r"\d\.\d{5}", text)
        assert command != "check" or "not tried" in text


def test_arms_that_share_a_decision_are_named_with_their_own_reasons():
    verdicts = {"B": ("worse", "non_inferior"), "C": ("better", "worse"), "D": ("better", "non_inferior")}
    verdicts["E"] = verdicts["D"]
    rows = [orders(1, own[0], variant=arm) for arm, own in verdicts.items()]
    rows += [delay(verdict=own[1], variant=arm) for arm, own in verdicts.items()]
    rejected, shipped = summary(decided(*rows)).decisions
    assert (rejected.action, shipped.action) == ("Do not ship “B” or “C”", "Ship “D” or “E”")
    assert str(rejected) == "Decision on B and C: reject. For B: 'orders' is worse. For C: 'delay' is worse."


def test_a_reason_joins_its_metrics_with_and():
    result = decided(orders(-1, "worse"), comparison(10, 1, 0.1, "delay", verdict="worse"))
    assert result[0].decision_reason == "'orders' and 'delay' are worse."


@pytest.mark.parametrize("change", [0.18, 1])
def test_a_guardrail_that_is_worse_has_its_margin_beside_the_decision(change):
    result = decided(orders(1, "better"), comparison(10, change, 0.1, "delay", verdict="worse"))
    for kind, text in read(result).items():
        assert in_order(text, "reject", "delay is worse, and has not cleared its margin of +2%.", "+10.0%"), kind


@pytest.mark.parametrize(("goals", "order"), [(None, "cbda"), ({"x": "lower"}, "adbc")])
def test_a_leaderboard_orders_the_arms_that_never_lead_and_calls_none_best_without_a_goal(rng, goals, order):
    data = {"arm": np.repeat(list("abcd"), 50), "x": np.repeat([10, 30, 40, 20], 50) + rng.normal(size=200)}
    result = duckboot.compare(data, "avg(x) AS x", variant="arm", against="all", goals=goals, **FAST)
    assert "".join(each.cells["arm"] for each in Readout(result).sections[0].lines[0].standings) == order
    for kind, text in read(result).items():
        assert ("P(best)" in text, "P(highest)" in text) == (bool(goals), not goals), kind


def test_a_curves_start_is_no_cause_for_caution_but_a_few_early_events_are(rng):
    days = rng.exponential(30, 400)
    data = {"days": days, "early": np.where(np.arange(400) < 3, 0, days), "ended": np.ones(400, bool)}
    metrics = ["survival(days, ended, 0)", "survival(early, ended, 0)", f"survival(days, ended, {days.min() / 2:f})"]
    assert [row.flags for row in duckboot.ci(data, metrics, **FAST)] == [[], ["few_events"], ["few_events"]]


def test_a_whole_of_shares_is_no_cause_for_caution_but_a_rate_that_never_varies_is(rng):
    data = pa.table({"u": np.arange(600), "g": np.arange(600) % 6, "x": rng.gamma(9, size=600)})
    query = """SELECT g, sum(x) / (SELECT sum(x) FROM t) AS share, sum(x) / max(sum(x)) OVER (PARTITION BY g) AS rate
        FROM t GROUP BY ROLLUP (g) ORDER BY g"""
    result = duckboot.query(query, tables={"t": data}, unit="u", **FAST)
    assert [(row.estimate, row.flags) for row in result[-2:]] == [(pytest.approx(1), []), (1, ["no_variation"])]
    [shares, _] = Readout(result).sections
    assert extent_of(shares.lines)[1] < 0.25


def test_a_skipped_search_for_ids_is_lifted_from_its_note():
    skipped = Note("unreadable_ids", columns=["user.id"])
    exposed = Note("exposed_units", exposed=1200, by_when="", fates="1,200 analysed")
    result = result_of(interval(3, 1, notes=[*reports.remarks("Days differ."), skipped, exposed]))
    assert list(map(str, summary(result).doubts)) == [
        "Not checked for repeats, since some values cannot be read: 'user.id'."
    ]
    assert [each.text for each in Readout(result).notes.counts] == ["Of 1,200 units exposed: 1,200 analysed."]


@pytest.mark.parametrize("wide", [False, True])
def test_months_as_text_are_in_order_of_time_in_tables(wide):
    months = ["Dec 2021", "Jan 2022", "Feb 2022", "Apr 2022"]
    data = {"shop": np.repeat(["a", "b"], 120), "month": months * 60, "x": np.arange(240)}
    result = duckboot.ci(data, "avg(x)", by=["shop", "month"], wide=wide, **FAST)
    for text in (terminal.text(result), written(result, "md").decode()):
        assert in_order(text, *(f"{shop}, {month}" for shop in "ab" for month in months))


@pytest.mark.parametrize(("delay_of_best", "tone"), [(10, "clear"), (20, "good")])
def test_a_winner_gives_way_to_a_better_arm_unless_that_fails_a_guardrail(rng, delay_of_best, tone):
    data = {"arm": np.repeat(["control", "good", "great"], 100)}
    data["x"] = np.repeat([10, 20, 30], 100) + rng.normal(size=300)
    data["wait"] = np.repeat([10, 10, delay_of_best], 100) + rng.normal(0, 0.1, 300)
    metrics = ["avg(x) AS orders", "avg(wait) AS delay"]
    result = duckboot.compare(data, metrics, variant="arm", against="all", resamples=2000, **reports.GOALS)
    [good] = [each for each in summary(result).decisions if each.claim == "Decision on good: ship."]
    assert good.tone == tone and ("'great' is likelier to be best" in good.detail) == (tone == "clear")
    assert result[0].variant == "good" and result[0].decision_reason == good.detail


def test_experiments_open_with_an_overview_and_share_their_notes(rng):
    data = {"test": np.repeat(["gain", "loss", "none"], 400), "arm": np.tile(["control", "new"], 600)}
    data["x"] = rng.normal(10, 1, 1200) + np.repeat([1, -1, 0], 400) * (data["arm"] == "new")
    data["rare"] = np.arange(1200) % 101 == 0
    metrics = ["avg(x) AS x", "avg(rare) AS rare"]
    result = duckboot.compare(
        data, metrics, variant="arm", experiment="test", goals={"x": "higher"}, primary="x", **FAST
    )
    for kind, text in read(result).items():
        assert "3 experiments: 1 reject; 1 inconclusive; 1 ship." in text and "segments" not in text, kind
        assert in_order(text, "loss", "none", "gain"), kind
    assert words(terminal.text(result)).count("arm 'control' had the rarer outcome") == 1


def test_lifts_keep_their_axis_when_the_first_metric_has_no_data():
    void = Comparison(metric="void", variant="B", control="A", flags=["no_data"], **TAIL)
    texts = read(result_of(void, comparison(10, 1, 0.5)), "svg")
    assert all("Lift with 95% interval" in texts[kind] for kind in ("html", "svg"))


def test_the_overview_has_the_lifts_that_shrink_gives(rng):
    data = {"test": np.repeat(list("abcdefgh"), 100), "arm": np.tile(["control", "new"], 400)}
    result = duckboot.compare(data | {"x": rng.gamma(2, size=800)}, "avg(x)", variant="arm", experiment="test", **FAST)
    expected = duckboot.shrink(result).to_arrow()["shrunk"].to_pylist()
    rows = sorted(contents_of([Exhibit(result)]).overview.rows, key=lambda row: row.name)
    assert [row.shrunk for row in rows] == pytest.approx(expected)
    for kind, text in read(result, "svg").items():  # in whole percents, as these noisy lifts are
        assert all(f"{100 * lift:+.0f}%" in text for lift in expected if abs(lift) > 0.005) and "shrunk" in text, kind


def test_a_test_with_no_interval_yet_gets_no_shrunk_lift(rng):
    data = {"test": np.repeat(list("abcdefghi"), [100] * 8 + [20]), "arm": np.tile(["control", "new"], 410)}
    data |= {"x": rng.gamma(9, size=820), "day": np.full(820, np.datetime64("2026-11-02"))}
    options = {"experiment": "test", "sequential": "9 days", "event_time": "day", "as_of": "2026-11-03"}
    result = duckboot.compare(pa.table(data), "avg(x)", variant="arm", **options, **FAST)
    assert result[-1].std_error and result[-1].lift_low is None
    assert [row.test for row in duckboot.shrink(result) if row.shrunk is None] == ["i"]
    assert [row.name for row in contents_of([Exhibit(result)]).overview.rows if row.shrunk is None] == ["i"]


def test_a_note_on_one_series_of_a_forecast_names_it_once(rng):
    data = {"shop": np.repeat([1, 2], 70), "t": np.tile(np.arange(70), 2), "x": rng.normal(100, 1, 140)}
    data["x"][:70] += np.arange(70)
    data["x"][100] = 1e5
    for kind, text in read(duckboot.forecast(data, "sum(x)", time="t", by="shop", periods=4, **FAST)).items():
        assert "On shop = 2: Left out: 1 spike" in text, kind
        assert "Each row has its own version of this note. On shop = 1: Found " in text, kind


def test_a_range_for_new_periods_says_that_its_count_is_of_past_ones(rng):
    data = {"t": np.arange(60), "x": rng.normal(100, 1, 60)}
    for kind, text in read(duckboot.ci(data, "sum(x)", time="t", future=5, **FAST)).items():
        assert "past periods" in text and "60 units" not in text, kind


def test_an_hourly_forecast_keeps_the_time_of_its_midnight(rng):
    data = pa.table({"t": np.datetime64("2026-01-01", "s") + 3600 * np.arange(72), "x": rng.normal(size=72)})
    assert "2026-01-04 00:00" in str(duckboot.forecast(data, "sum(x)", time="t", periods=1, **FAST))


def test_the_overview_names_the_guardrail_that_stands_in_the_way():
    failed = decided(orders(1, "better"), comparison(10, 1, 0.1, "delay", verdict="worse"))
    exhibits = [Exhibit(failed, "slow"), Exhibit(reports.uncleared(), "unsure"), Exhibit(reports.young(), "young")]
    contents = contents_of(exhibits)
    printed = "".join(segment.text for segments, _ in terminal.passages(contents) for segment in segments)
    for text in map(words, (printed, markdown.render(contents), page.document(exhibits))):
        assert in_order(text, "slow", "delay is worse", "unsure", "delay is not cleared", "young")
        assert text.count("delay is not cleared") == 1


def test_the_overview_explains_a_decision_that_its_lift_does_not_and_counts_what_it_tallies(rng):
    arm, segment = np.tile([0, 1, 2], 300), np.repeat([0, 1], 450)
    data = {"arm": np.array(["control", "A", "B"])[arm], "g": segment, "flat": 10 + np.arange(900) // 3 % 5}
    data |= {
        "up": rng.normal(10 + arm),
        "down": rng.normal(10 - arm),
        "uneven": rng.normal(10 + arm * (4 * segment - 1)),
    }

    def analysis(*names, where="arm <> 'B'", **options):
        metrics, goals = [f"avg({name}) AS {name}" for name in names], dict.fromkeys(names, "higher")
        return duckboot.compare(data, metrics, variant="arm", goals=goals, where=where, **FAST, **options)

    results = {
        "mixed": analysis("up", "down"),
        "second": analysis("flat", "up"),
        "harm": analysis("uneven", by="g", heterogeneity=True),
        "pairs": analysis("up", where=None, against="all"),
    }
    overview = contents_of([Exhibit(result, name) for name, result in results.items()]).overview
    assert {row.name: (row.decision, row.why) for row in overview.rows} == {
        "mixed": ("reject", "down is worse"),
        "second": ("ship", "up is better"),
        "harm": ("ship, in doubt", "uneven is worse in g = 0"),
        "pairs: A": ("runner-up", ""),
        "pairs: B": ("ship", ""),
    }
    assert overview.headline() == "4 experiments, 5 decisions: 1 reject; 1 ship, in doubt; 1 runner-up; 2 ship."


def test_a_querys_page_keeps_its_order_calls_rates_no_shares_and_shows_its_text_once():
    data = pa.table({"k": np.repeat(["a", "b"], 100), "y": np.repeat([1, 0, 1, 0], [40, 60, 60, 40])})
    query = "SELECT k, avg(y) AS rate FROM t GROUP BY k ORDER BY rate DESC"
    text = read(duckboot.query(query, tables={"t": data}, **FAST))["html"]
    assert text.count(query) == 1 and "Share" not in text and in_order(text, " b 100 0.6", " a 100 0.4")


def test_stores_are_listed_and_named_in_natural_order():
    data = {"store": [f"Store {number}" for number in range(1, 13) for _ in range(5)] + ["Store 1"] * 40}
    for kind, text in read(duckboot.ci(data | {"x": np.arange(100) % 7}, "avg(x)", by="store", **FAST)).items():
        assert "Caution on Store 2; Store 3; Store 4; and 8 more" in text, kind
        assert in_order(text, "Store 9", "Store 11"), kind


def test_a_primary_metric_that_is_null_in_one_arm_puts_the_doubt_first(rng):
    is_new = np.tile([False, True], 100)
    data = {"arm": np.where(is_new, "new", "control"), "x": rng.normal(10 + 2 * is_new)}
    data["rating"] = pa.array(rng.normal(size=200), mask=is_new)
    goals = {"x": "higher", "rating": "higher"}
    result = duckboot.compare(pa.table(data), ["avg(x) AS x", "avg(rating) AS rating"], variant="arm", goals=goals)
    [decision] = summary(result).decisions
    assert decision.tone == "caution" and decision.action == "Settle the doubts before you ship “new”"


def test_a_check_that_ran_is_not_called_untried_and_one_that_did_not_says_what_it_needs(rng):
    data = {"user_id": np.arange(200), "arm": np.tile(["control", "new"], 100), "x": rng.normal(size=200)}
    text = words(duckboot.check(data, "avg(x)", variant="arm", **FAST)._repr_html_())
    assert "Rows that belong together none" in text and "Arms of the wrong size none" in text
    assert "Events without a unit not tried: give exposed_at and event_time" in text


def checkout(metric="avg(sum(revenue)) AS m", **options):
    """The simulated test of the examples, which began on 2 November 2026."""
    logs = {"assignments": LOGS / "exposures.parquet", "exposed_at": "seen_at", "event_time": "ordered_at"}
    test = {"where": "experiment = 'checkout'", "unit": "user_id", "variant": "arm", "goals": {"m": "higher"}}
    return duckboot.compare(LOGS / "orders.parquet", metric, **logs, **test, **FAST, **options)


def test_every_test_from_logs_has_its_day_and_an_ended_one_says_so():
    results = {
        "fixed": checkout(as_of="2026-11-12"),
        "running": checkout(sequential="28 days", as_of="2026-11-25"),
        "stopped": checkout(sequential="28 days", ended_at="2026-11-20", as_of="2026-11-27"),
    }
    overview = contents_of([Exhibit(result, name) for name, result in results.items()]).overview
    assert {row.name: row.day for row in overview.rows} == {"fixed": "10", "running": "23 of 28", "stopped": "ended"}
    running, stopped = (summary(results[name]).decisions[0].timing for name in ("running", "stopped"))
    assert running.startswith("Day 23 of 28. You can stop today. m has been better since 2026-11-")
    assert stopped.startswith("The test ended on 2026-11-19.") and "stop today" not in stopped


def test_a_test_that_ended_early_says_so_and_is_final_only_on_the_plans_last_day():
    results = (checkout(sequential="28 days", ended_at="2026-11-08", as_of=day) for day in ("2026-11-12", "2026-11-30"))
    early, last = (summary(result).decisions[0].timing for result in results)
    assert early.startswith("The test ended on 2026-11-07. A verdict may still come by day 28")
    assert last.startswith("The test ended on 2026-11-07. The plan's 28 days ended on 2026-11-29, so this is final.")


def test_a_result_from_faulty_logs_is_not_called_final():
    broken = checkout(sequential="7 days", split={"control": 0.8, "new": 0.2})
    assert summary(broken).decisions[0].timing == "The plan's 7 days ended on 2026-11-08."
    stalled = checkout(sequential="35 days", as_of="2026-12-10")
    assert "stale_source" in stalled[0].flags and "final" not in summary(stalled).decisions[0].timing


def test_one_arms_decision_does_not_stop_a_test_whose_other_arm_goes_on(rng):
    user, arm = np.arange(900), np.tile(["control", "bad", "same"], 300)
    data = {"user": user, "arm": arm, "day": np.datetime64("2026-11-02") + user // 90}
    data["x"] = np.repeat(rng.normal(10, 1, 300), 3) - 3 * (arm == "bad")
    options = {"unit": "user", "event_time": "day", "sequential": "28 days", "goals": {"x": "higher"}}
    result = duckboot.compare(pa.table(data), "avg(x) AS x", variant="arm", **options, **FAST)
    assert result.decisions == {"bad": "reject", "same": "continue"}
    assert "You can stop testing “bad” today." in summary(result).decisions[0].timing


def test_an_average_order_does_not_call_those_who_bought_nothing_skipped():
    result = checkout("avg(revenue) AS m", as_of="2026-11-25")
    buyers = result[0].variant_units + result[0].control_units
    for kind, text in read(result).items():
        assert f"This metric describes the {buyers:,} of 5,786 units" in text and "Skipped" not in text, kind


def test_a_plan_with_little_power_is_a_caution_that_gives_the_units_needed(rng):
    past = {"x": rng.gamma(2, size=600)}
    weak, enough = (
        duckboot.power(past, "avg(x)", lift=0.01, splits=0, **FAST, **size) for size in ({"units": 600}, {})
    )
    needed = int(re.search(r"For 80% power it takes ([\d,]+) units", weak[0].note)[1].replace(",", ""))
    assert needed == pytest.approx(enough[0].units, abs=1)
    assert all("its power is only 4%" in words(text) for text in (repr(weak), weak._repr_html_()))
    assert weak.sheet().summary.doubts[0].claim == "Caution on avg(x): too little power."
    assert weak.sheet().chapters[1].pictures[0].series[0].y.max() > 0.8
    assert enough[0].note is None and not enough.sheet().summary.doubts


def test_the_leader_of_five_arms_heads_the_report(rng):
    data = {"arm": np.tile(["control", *"bcde"], 200), "x": rng.normal(np.tile([10, 11, 12, 14, 13], 200))}
    result = duckboot.compare(data, "avg(x) AS x", variant="arm", against="all", goals={"x": "higher"})
    assert [each.action for each in summary(result).decisions] == [
        "“d” leads on x: >99% likely to be best",
        "Ship “d”",
        "Also ahead of the control: “b”, “c” and “e”",
    ]


def test_a_reason_calls_each_metric_by_its_own_title_even_if_that_is_anothers_name():
    result = reports.uncleared()
    result.titles = {"orders": "delay", "delay": "Waiting time"}
    expected = "'delay' is better, but harm past the margin is not ruled out for 'Waiting time'."
    assert summary(result).decisions[0].detail == expected
    assert result[0].decision_reason.startswith("'orders' is better")
