"""Errors and notes speak of the user's own job, in the user's own interface. All data is simulated."""

import re
import shlex
from pathlib import Path

import duckdb
import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import duckboot
from duckboot.engine.failures import explained
from duckboot.frontends.commands import COMMANDS, cli
from duckboot.notes.flags import FLAGS
from duckboot.request.errors import UsageError
from duckboot.support.messages import MARK

PACKAGE = Path(duckboot.__file__).parent

ROWS = "CREATE TABLE t AS SELECT i AS id, i % 7 AS x, ['a', 'b'][i % 2 + 1] AS arm FROM range(200) AS rows(i)"


@pytest.mark.parametrize(
    ("sql", "start", "usage"),
    [
        ("SELECT low FROM boot_ci('t', 'avg(x)', level := 95)", "level must be", True),
        ("FROM boot_ci('none.csv', 'avg(x)')", "There is no file", False),
        ("SELECT count(*) FROM boot_compare('t', 'avg(x)', variant := 'arm')", "No arm reads", False),
        ("FROM boot_ci('t', 'avg(x)', by := 'arm', \"where\" := 'x < 0')", "No rows meet", False),
        ("FROM boot_forecast('t', 'avg(x)')", "forecast needs", True),
        ("FROM boot_query('SELECT avg(x) FROM t WHERE x < 0 GROUP BY arm')", "The query returns no rows", False),
        ("FROM boot_query('SELECT avg(x) FROM t', level := 95)", "level must be", True),
        ("FROM boot_sketch('t', 'median(x)')", "metric 'median(x)' cannot", True),
        ("FROM boot_resample('t', 0)", "resamples must be", True),
        ("SELECT boot_mean(x, level := 95) FROM t GROUP BY arm", "level must be", True),
        ("SELECT boot_interval(1, [1, 2])", "2 replicates are too few", True),
    ],
)
def test_our_sentence_opens_an_error_in_sql(con, sql, start, usage):
    con.execute(ROWS)
    with pytest.raises(duckdb.Error) as raised:
        con.execute(sql).fetchall()
    text = str(raised.value)
    assert text.startswith(f"Invalid Input Error: duckboot{' usage' * usage}: {start}")
    assert "Python" not in text and ".py" not in text
    assert isinstance(explained(raised.value), UsageError) == usage


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """What a command prints, on one line. In t.csv each of 40 users has 10 rows that are much alike."""
    monkeypatch.chdir(tmp_path)
    duckdb.execute("""COPY (
        SELECT i // 10 AS user_id, DATE '2026-01-01' + (i % 12)::INTEGER AS day, ['a', 'b'][i % 2 + 1] AS g,
            i // 10 + i % 3 AS x, 100 + i % 3 AS price
        FROM range(400) AS rows(i)) TO 't.csv'""")
    return lambda line: " ".join(CliRunner().invoke(cli, shlex.split(line), catch_exceptions=False).output.split())


def test_an_error_spells_options_as_its_reader_types_them(shell, con):
    sql = "FROM boot_ci('t.csv', 'avg(x)', \"time\" := 'day', scheme := 'poisson')"
    Path("a.toml").write_text('[analyses.a]\nsource = "t.csv"\nmetrics = ["avg(x)"]\ntime = "day"\nscheme = "poisson"')
    with pytest.raises(duckdb.Error, match="time cannot be used with scheme := 'poisson'"):
        con.execute(sql)
    assert "time cannot be used with scheme := 'poisson'" in shell(f"sql -c {shlex.quote(sql)}")
    assert 'time cannot be used with scheme = "poisson"' in shell("run a.toml")
    printed = shell("ci t.csv -m 'avg(x)' --time day --scheme poisson")
    assert printed == "Error: --time cannot be used with --scheme poisson. A series needs blocks; leave --scheme out."
    with pytest.raises(UsageError, match="^time cannot be used with scheme='poisson'"):
        duckboot.ci("t.csv", "avg(x)", time="day", scheme="poisson")


def test_a_note_spells_them_so_too_on_every_thread(shell, con):
    total = "If that number was fixed beforehand, give"
    assert f"{total} scheme='multinomial'." in duckboot.ci("t.csv", "sum(price)", resamples=200)[0].note
    [(note,)] = con.sql("SELECT note FROM boot_ci('t.csv', 'sum(price)', resamples := 200)").fetchall()
    assert f"{total} scheme := 'multinomial'." in note
    uneven = "--by 'user_id % 20 = 0 AS rare' --threads 2 --format csv --resamples 200 --independent"
    assert shell(f"ci t.csv -m 'sum(price)' {uneven}").count(f'{total} --scheme multinomial."') == 2


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ci t.csv -m 'avg(x)'", "alone as --unit if its values were sampled or assigned. Give --independent only if"),
        ("ci t.csv -m 'avg(x)' --by nation", "--by names a missing column"),
        ("ci t.csv -m 'avg(x)' --block-length 0", "--block-length must be above 0"),
        ("ci t.csv -m 'avg(x)' --frequency g", "--frequency column 'g' must hold"),
        ("compare t.csv -m 'avg(x)' --variant g", "Give one of its labels as --control"),
        ("compare t.csv -m 'avg(x)' --variant g --pre-period '7 days'", "--pre-period needs --exposed-at"),
        ("query --unit id -c \"SELECT avg(x) FROM 't.csv'\"", "--unit names the column 'id'"),
        ("forecast t.csv -m 'avg(x)' --time day", "forecast needs --time, the column of dates, and --periods"),
        ("power t.csv -m 'avg(x)' --lift 1 --units 9 --power 0.8", "Any two of --units, --lift and --power"),
        ("check t.csv -m 'avg(x)'", "Give 'user_id' as --unit."),
        ("sketch t.csv -m 'avg(x)' --assignments t.csv -o s.parquet", "--assignments needs --variant"),
    ],
)
def test_each_command_names_its_own_options(shell, line, words):
    assert words in shell(line)


def test_every_marked_option_exists_and_no_message_only_asks_for_more_data():
    commands = [cli.get_command(None, name) for name in COMMANDS]
    known = {parameter.name for command in commands for parameter in command.params}
    texts = [path.read_text() for path in PACKAGE.rglob("*.py") if path.name != "interfaces.py"]
    marks = [mark.groups() for text in texts for mark in MARK.finditer(text)]
    assert len(marks) > 100
    assert {name for name, is_verb, _ in marks if name not in (COMMANDS if is_verb else known)} == set()
    assert [text for text in texts if re.search("collect more", text, re.IGNORECASE)] == []


def test_a_flags_later_sentences_make_sense_alone():
    """A report gathers the sentences that rows share, so they may be shown without the first."""
    varying = [flag.templates for flag in FLAGS.values() if "{" in "".join(flag.templates)]
    later = [each for templates in varying for each in templates[1:] if each != "{reason}"]
    assert later and [each for each in later if len(each.split()) < 6] == []


@pytest.mark.parametrize(
    "line",
    [
        "ci t.csv -m 'sum(price)' -m 'quantile_cont(x, 0.999)' -m 'avg(x > 99)' --unit day --resamples 200",
        "query --unit day --resamples 200 -c \"SELECT g, sum(x) / sum(sum(x)) OVER () AS s FROM 't.csv' GROUP BY g\"",
        "forecast t.csv -m 'sum(x)' -m 'avg(0 * x)' --time day --periods 20 --resamples 200",
        "check t.csv -m 'avg(x)'",
    ],
)
def test_a_job_without_arms_hears_of_none(shell, line):
    printed = shell(line)
    assert re.search(r"is rough|repeats, and", printed)
    assert not re.search(r"\b(arms?|variant|control|verdict|lift)\b|\[\[", printed)


def test_a_forecast_hears_of_ranges_and_periods(shell):
    noisy, flat = duckboot.forecast("t.csv", ["sum(x)", "avg(0 * x)"], time="day", periods=1, resamples=200)
    assert "Only 12 periods, so the range is rough" in noisy.note and "same value in every period" in flat.note
    assert not re.search("interval|resample|unit", noisy.note + flat.note)


def test_a_plan_is_not_offered_an_option_that_it_lacks(shell):
    [plan] = duckboot.power("t.csv", "sum(price)", lift=0.1, splits=0, resamples=200)
    assert "Most of this total's error" in plan.note and "scheme" not in plan.note
    [plan] = duckboot.power("t.csv", "avg(x)", unit="day", lift=0.1, splits=0, resamples=200)
    assert "Only 12 units, so the plan is rough" in plan.note


def test_a_median_of_tied_values_is_not_taken_for_a_mistake(rng):
    stars = {"x": rng.choice([1, 4, 5], 2000, p=[0.2, 0.6, 0.2]), "arm": ["control", "new"] * 1000, "same": [4] * 2000}
    tied, constant = duckboot.ci(stars, ["median(x)", "median(same)"], resamples=200)
    [compared] = result = duckboot.compare(stars, "median(x)", variant="arm", resamples=200)
    assert (tied.low, tied.high, tied.flags) == (4, 4, ["no_variation"])
    for note in (tied.note, compared.note):
        assert "so many values are tied" in note and "check the column" not in note
    assert " ".join(repr(result).split()).count("so many values are tied") == 1
    assert "check the column" in constant.note and "tied" not in constant.note
    for row in duckboot.ci(stars, ["median(x) - median(same)", "median(same) - median(x)"], resamples=200):
        assert "so many values are tied" in row.note


def test_a_metric_from_another_library_is_given_in_sql(rng):
    label, actual, score = rng.random(60) < 0.4, rng.lognormal(size=60), rng.random(60)
    predicted = score > 0.5
    classes = {"label": label, "predicted": predicted, "score": score}
    numbers, errors = {"actual": actual, "predicted": score}, score - actual
    specificity = 1 - predicted[~label].mean()
    for name, data, truth in [
        ("accuracy_score", classes, np.mean(label == predicted)),
        ("balanced_accuracy_score", classes, (predicted[label].mean() + specificity) / 2),
        ("specificity", classes, specificity),
        ("matthews_corrcoef", classes, stats.pearsonr(1.0 * label, 1.0 * predicted).statistic),
        ("brier_score_loss", classes, np.mean((score - label) ** 2)),
        ("mae", numbers, abs(errors).mean()),
        ("mape", numbers, abs(errors / actual).mean()),
        ("mse", numbers, np.mean(errors**2)),
        ("rmse", numbers, np.mean(errors**2) ** 0.5),
        ("r2_score", numbers, 1 - np.mean(errors**2) / actual.var()),
    ]:
        with pytest.raises(UsageError, match=f"no function '{name}'. Write ") as raised:
            duckboot.ci(data, f"{name}({', '.join(list(data)[:2])})")
        sql = str(raised.value).partition("Write ")[2].removesuffix(".")
        assert duckboot.ci(data, sql, resamples=20)[0].estimate == pytest.approx(truth)
