"""What the pictures show, as plain data and as matplotlib draws them."""

import datetime
import math
import warnings

import numpy as np
import pyarrow as pa
import pytest
import reports
from matplotlib.figure import Figure
from reports import LABELS, comparison, interval, result_of, written
from scipy.stats import norm

import duckboot
from duckboot.report.pictures.chapters import chapters
from duckboot.report.pictures.scales import days_of, number_scale, time_scale
from duckboot.report.pictures.shapes import Chart, Forest, unbroken_runs
from duckboot.report.plots import lettering
from duckboot.report.readout import Readout

FAST = {"resamples": 500}


def pictures(result):
    return [each for chapter in chapters(Readout(result)) for each in chapter.pictures]


def names(axes):
    return ["".join(each.get_text().split()) for each in axes.get_yticklabels()]


def test_many_metrics_share_a_forest_and_a_guardrail_has_its_margin():
    primary, guardrail, rest = pictures(reports.win())
    assert [len(each.marks) for each in (primary, guardrail, rest)] == [1, 1, 28]
    assert guardrail.marks[0].margin == 0.02 < guardrail.scale.high
    axes = reports.uncleared().plot().axes[1]
    assert [0.02, 0.02] in [list(line.get_xdata()) for line in axes.lines]


def test_differences_in_unlike_units_do_not_share_a_scale():
    result = result_of(comparison(-5, 1, 0.5, "profit"), comparison(-0.001, 0.0001, 0.0002, "slope"))
    assert [len(each.marks) for each in pictures(result)] == [1, 1]


@pytest.mark.parametrize("control", [0, 1e-4])
def test_a_row_with_no_lift_is_drawn(control):
    unbounded = {"lift_low": -math.inf, "lift_high": math.inf} if control else {}
    rows = [comparison(10, 1, 0.5, group={"g": g}) for g in range(3)]
    [forest] = pictures(result_of(*rows, comparison(control, 3, 1, group={"g": 3}, verdict="worse", **unbounded)))
    assert forest.marks[3].span[1] > 0 and forest.marks[3].verdict == "worse"
    assert forest.scale.share(forest.marks[0].span[2]) - forest.scale.share(forest.marks[0].span[1]) > 0.1


def test_labels_in_a_figure_are_whole_or_at_least_distinct():
    [axes] = reports.labelled().plot().axes
    assert {LABELS[0], LABELS[1], LABELS[4].replace(" ", ""), "NULL", "'NULL'"} <= set(names(axes))
    endless = result_of(*(interval(1, 1, group={"g": "a" * 200 + each + "z" * 200}) for each in "bc"))
    assert len(set(names(endless.plot().axes[0]))) == 2


def test_a_png_has_no_boxes_for_letters():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph .* missing")
        assert written(reports.labelled(), "png").startswith(b"\x89PNG")


def test_a_letter_that_no_font_has_is_spelt_out_but_for_svg(monkeypatch):
    monkeypatch.setattr(lettering, "_family_for", lambda letter: "DejaVu Sans" if letter.isascii() else None)
    result = result_of(interval(1, 1, group={"g": "北"}), interval(1, 1, group={"g": "京"}))
    assert names(result.plot().axes[0]) == [r"\u5317", r"\u4eac"]
    assert "北" in written(result, "svg").decode()


def test_ticks_read_as_their_values(rng):
    assert "1,000,040" in [tick.text for tick in number_scale(1_000_033, 1_000_047).ticks]
    powers = {"k": "e3", "M": "e6", "B": "e9", "T": "e12"}
    for _ in range(500):
        middle = rng.normal() * 10.0 ** rng.integers(-9, 18)
        reach = abs(middle) * 10 ** rng.uniform(-7, 1)
        scale = number_scale(middle - reach, middle + reach)
        read = [float(tick.text.replace(",", "").translate(str.maketrans(powers))) for tick in scale.ticks]
        assert read == pytest.approx([tick.value for tick in scale.ticks], abs=1e-4 * reach, rel=0)
        assert 2 <= len(read) <= 6 and scale.low - 1e-6 * reach <= read[0] and read[-1] <= scale.high + 1e-6 * reach


@pytest.mark.parametrize("step", [1 / 1440, 1 / 24, 1, 7, 30.4, 365.25])
@pytest.mark.parametrize("count", [3, 10, 45, 200])
def test_a_time_axis_has_a_few_ticks_within_it(step, count):
    scale = time_scale(days_of(datetime.date(2022, 1, 1)) + step * np.arange(count), True, "t")
    assert 1 <= len(scale.ticks) <= 6 and "2022" in scale.caption
    assert all(scale.low <= tick.value <= scale.high for tick in scale.ticks)


@pytest.mark.parametrize("spelling", ["%Y-%m", "%b %Y", "%Y-%m-%d", "%Y/%m"])
def test_months_as_text_are_drawn_in_order_of_time(rng, spelling):
    months = [f"{datetime.date(2022 + n // 12, n % 12 + 1, 1):{spelling}}" for n in range(70)]
    values = dict(zip(months, rng.normal(size=70), strict=True))
    [chart] = pictures(result_of(*(interval(values[each], 1, group={"m": each}) for each in sorted(months))))
    assert chart.series[0].y.tolist() == list(values.values())
    assert [mark.name for mark in chart.figures[0].marks] == months


@pytest.mark.parametrize(("column", "kind"), [("week", Chart), ("shop", Forest), ("day_id", Forest)])
def test_only_numbers_that_count_time_are_joined_by_a_line(column, kind):
    [picture] = pictures(result_of(*(interval(n, 1, group={column: n}) for n in range(9))))
    assert isinstance(picture, kind)


def test_missing_days_break_the_line_and_the_band():
    days = [datetime.date(2026, 1, 1) + datetime.timedelta(n) for n in (*range(10), *range(29, 35), 40)]
    result = result_of(*(interval(5, 1, group={"day": day}) for day in [*days, None]))
    chart, undated = pictures(result)
    [band] = chart.series[0].bands
    assert [each.stop - each.start for each in unbroken_runs(band.x, band.low)] == [10, 6, 1]
    assert [mark.name for mark in undated.marks] == ["NULL"]
    drawn = result.plot().axes[0].collections[0].get_paths()
    assert max(np.ptp(each.vertices[:, 0]) for each in drawn) == 9
    assert written(result, "html").decode().split('class="band" d="')[1].split('"')[0].count("M") == 2


def test_series_that_are_not_drawn_are_announced():
    days = [datetime.date(2026, 1, n) for n in (1, 2, 3)]
    [chart] = pictures(result_of(*(interval(g, 1, group={"day": day, "g": g}) for day in days for g in range(9))))
    assert len(chart.series) == 6 and "6 of 9" in chart.remark and len(chart.figures[0].marks) == 27


def test_a_query_has_shares_and_subtotals_that_are_told_from_nulls(rng):
    rows = pa.table({"g": rng.choice(np.array(["a", "b", None]), 300), "x": rng.gamma(2, size=300)})
    sql = "SELECT g, sum(x) / (SELECT sum(x) FROM t) AS share FROM t GROUP BY ROLLUP (g) ORDER BY share"
    result = duckboot.query(sql, tables={"t": rows}, independent=True, **FAST)
    [forest] = pictures(result)
    assert sorted(mark.name for mark in forest.marks[:3]) == ["NULL", "a", "b"]
    assert [(mark.name, mark.figure[:3]) for mark in forest.marks if mark.is_total] == [("(all)", "100")]
    assert forest.has_bars and forest.scale.low == 0
    assert [each.get_width() for each in result.plot().axes[0].patches] == [row.estimate for row in result]
    assert "(all)" in repr(result) and "GROUP BY ROLLUP (g)" in written(result, "html").decode()


def test_the_path_crosses_its_boundary_on_the_day_of_the_verdict(rng):
    arms, days = rng.integers(0, 2, 3000), np.datetime64("2026-03-01") + rng.integers(0, 10, 3000)
    data = pa.table({"arm": np.where(arms, "new", "control"), "day": days, "x": rng.normal(5 + 0.25 * arms, 2)})
    result = duckboot.compare(
        data, "avg(x)", variant="arm", event_time="day", sequential="14 days", history=True, **FAST
    )
    latest, chart = pictures(result)
    crossed = chart.series[0].y > chart.boundary.high
    assert crossed.tolist() == [row.difference_low > 0 for row in result] and not crossed[0]
    assert chart.points[0].x == chart.series[0].x[~crossed][-1] + 1 == days_of(result[-1].decided_on)
    assert chart.x.high > days_of(datetime.date(2026, 3, 14)) and latest.marks[0].span[0] == result[-1].difference
    axes = Figure().subplots()
    result.plot(ax=axes)
    np.testing.assert_allclose(axes.lines[1].get_ydata(), chart.boundary.high)
    assert 'class="boundary"' in result._repr_html_()


def test_a_leaderboard_ranks_the_arms(rng):
    data = {"arm": np.repeat(list("abc"), 200), "x": rng.normal(np.repeat([5, 5.6, 5.5], 200))}
    board, pairs = pictures(duckboot.compare(data, "avg(x)", variant="arm", against="all", **FAST))
    chances = [mark.span[0] for mark in board.marks]
    assert chances == sorted(chances, reverse=True) and sum(chances) == pytest.approx(1)
    assert board.marks[-1].name == "a" and len(pairs.marks) == 3


@pytest.mark.parametrize("at", ["[30, 0.5, 7]", "[INTERVAL 30 DAYS, INTERVAL 12 HOURS, INTERVAL 7 DAYS]"])
def test_survival_is_a_curve(rng, at):
    days, arms = rng.exponential(20, 400), np.tile(["control", "new"], 200)
    data = {"t": days * (86_400 if "INTERVAL" in at else 1), "arm": arms}
    result = duckboot.ci(data, f"survival(t, true, {at}) AS kept", **FAST)
    axes = Figure().subplots()
    result.plot(ax=axes)
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [(each, np.mean(days > each)) for each in (0.5, 7, 30)])
    curves, lifts = pictures(duckboot.compare(data, f"survival(t, true, {at})", variant="arm", **FAST))
    assert [each.name for each in curves.series] == ["control", "new"] and len(lifts.marks) == 3
    assert curves.series[1].y[1] == pytest.approx(np.mean(days[1::2] > 7))


def test_the_power_curve_follows_the_normal_approximation(rng):
    plans = duckboot.power({"x": rng.normal(1, 1, 2000)}, "avg(x)", lift=0.1, splits=0, **FAST)
    axes = Figure().subplots()
    assert plans.plot(ax=axes) is axes.figure
    units, power = axes.lines[0].get_xydata().T
    expected = norm.cdf(np.sqrt(units / plans[0].units) * (norm.ppf(0.975) + norm.ppf(0.8)) - norm.ppf(0.975))
    np.testing.assert_allclose(power, expected, atol=0.01)
    assert axes.collections[0].get_offsets().tolist() == [[plans[0].units, 0.8]]
    assert "Power curves" in plans._repr_html_()


def test_nothing_in_a_figure_runs_off_its_edge():
    long = result_of(*(interval(n, 1, LABELS[0], {"week": n, "g": g}) for n in range(3) for g in LABELS[:5]))
    for result in (reports.uncleared(), reports.labelled(), long):
        figure = result.plot()
        figure.draw_without_rendering()
        inked, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
        assert inked.x0 >= 0 and inked.y0 >= 0 and inked.x1 <= width and inked.y1 <= height


def test_the_fans_of_several_groups_get_a_panel_each_with_their_history(rng):
    data = {"g": np.repeat(list("abc"), 20), "t": np.tile(np.arange(20), 3), "x": rng.normal(9, 1, 60)}
    [chart] = pictures(duckboot.forecast(data, "avg(x)", time="t", periods=3, by="g", **FAST))
    assert [(past.name, coming.dashed) for past, coming in chart.panels] == [("a", True), ("b", True), ("c", True)]


def test_an_image_of_a_plan_says_what_it_leaves_out_and_what_is_in_doubt(rng):
    data = {"g": np.arange(195) % 13, "x": rng.normal(9, 1, 195)}
    said = duckboot.power(data, "avg(x)", by="g", lift=0.1, splits=0, **FAST).plot().get_suptitle()
    assert "The first 12 of 13 curves are drawn." in said and "few units" in " ".join(said.split())


def test_each_cohort_has_a_curve_along_the_time_since():
    cohorts = [datetime.date(2026, 1, 5) + datetime.timedelta(7 * week) for week in range(8)]
    rows = (
        interval(0.8**week, 0.01, group={"cohort": day, "weeks_since": week}) for day in cohorts for week in range(4)
    )
    [chart] = pictures(result_of(*rows))
    assert (chart.naming, chart.x.caption) == ("cohort", "weeks_since")
    assert [each.name for each in chart.series] == list(map(str, cohorts))


@pytest.mark.parametrize(
    "labels",
    [
        [
            {"year": 2022, "month": 11},
            {"year": 2022, "month": 12},
            {"year": 2023, "month": 1},
            {"year": 2023, "month": 2},
        ],
        [{"month": month} for month in (202211, 202212, 202301, 202302)],
        [{"month": month} for month in ("January", "February", "March", "April")],
    ],
)
def test_months_make_one_unbroken_line_in_order_of_time(labels):
    [chart] = pictures(result_of(*(interval(place, 0.1, group=labels[place]) for place in (3, 1, 0, 2))))
    [series] = chart.series
    assert list(series.y) == [0, 1, 2, 3]
    assert not any("," in tick.text or "k" in tick.text for tick in chart.x.ticks)


def test_a_noisy_row_and_an_intercept_run_off_the_scale(rng):
    [shops] = pictures(result_of(*(interval(10, 50 if n == 3 else 0.3, group={"shop": f"s{n}"}) for n in range(6))))
    assert 9 < shops.scale.low < shops.scale.high < 11
    x = rng.normal(size=200)
    [fit] = pictures(duckboot.ci({"x": x, "y": 500 + x + rng.normal(size=200)}, "ols(y, x)", **FAST))
    assert len(fit.marks) == 2 and fit.scale.high < 2
