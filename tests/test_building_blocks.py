"""The SQL functions for people who write their own queries. All data is simulated."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from versions import only_duckdb_2

import duckboot

FIELDS = "estimate, low, high, std_error, bias, n, method, flags, note"


@pytest.fixture(scope="module")
def con():
    rng = np.random.default_rng(0)
    x = pa.array(rng.lognormal(size=700), mask=rng.random(700) < 0.05)
    table = pa.table({"id": range(700), "g": np.arange(700) % 70, "x": x, "y": rng.integers(1, 9, 700)})
    with duckboot.register(duckdb.connect()) as connection:
        connection.from_arrow(table).create("t")
        yield connection


def one(con, sql):
    [row] = con.sql(sql).fetchall()
    return row


@pytest.mark.parametrize(
    ("call", "metric", "options"),
    [
        ("boot_mean(x", "avg(x)", ""),
        ("boot_mean(y > 7", "avg(y > 7)", ""),
        ("boot_mean(x", "avg(x)", ", method := 'bca', level := 0.9, seed := 7, resamples := 999"),
        ("boot_median(x", "median(x)", ", smooth := true"),
        ("boot_quantile(x, 0.9", "quantile_cont(x, 0.9)", ", alternative := 'less'"),
        ("boot_ratio(x, y", "sum(x) / sum(y)", ""),
    ],
)
def test_aggregates_match_boot_ci_in_any_row_order(con, call, metric, options):
    expected = one(con, f"SELECT {FIELDS} FROM boot_ci('t', '{metric}'{options})")
    found = one(con, f"SELECT unnest({call}{options})) FROM (FROM t ORDER BY hash(id))")
    assert found[:5] == pytest.approx(expected[:5], rel=1e-9)
    assert found[5:] == expected[5:]


def test_each_group_gets_the_interval_of_its_own_rows(con):
    found = dict(con.sql("SELECT g, boot_mean(x, resamples := 200).low FROM t GROUP BY g").fetchall())
    for g in (0, 63, 64, 69):
        [row] = duckboot.ci("t", "avg(x)", where=f"g = {g}", resamples=200, connection=con)
        assert found[g] == pytest.approx(row.low, rel=1e-9)


def test_aggregates_work_in_rollups(con):
    whole = one(con, "SELECT boot_median(x) FROM t")
    assert one(con, "SELECT boot_median(x) FROM t GROUP BY ROLLUP (g < 5) HAVING grouping(g < 5) = 1") == whole


@only_duckdb_2
def test_aggregates_work_in_windows(con):
    windows = con.sql("SELECT boot_mean(id) OVER (ORDER BY id ROWS 2 PRECEDING) FROM t WHERE id < 5 ORDER BY id")
    assert [each["estimate"] for (each,) in windows.fetchall()] == [0, 0.5, 1, 2, 3]


def test_a_long_list_is_pooled_beside_short_ones(con):
    sql = "SELECT boot_mean(i) FROM (FROM range(150010) AS r(i) ORDER BY {}) GROUP BY i < 10 ORDER BY count(*)"
    (short,), (long,) = con.sql(sql.format("i")).fetchall()
    assert (short["estimate"], short["n"], long["n"]) == (4.5, 10, 150_000)
    assert long["std_error"] == pytest.approx((150_000 / 12) ** 0.5, rel=0.04)
    assert con.sql(sql.format("hash(i)")).fetchall()[1][0]["low"] == pytest.approx(long["low"], rel=1e-9)


def test_aggregates_of_degenerate_rows(con):
    assert one(con, "SELECT boot_mean(x) FROM t WHERE false") == (None,)
    assert one(con, "SELECT boot_mean(NULL).flags FROM t") == (["no_data"],)
    assert one(con, "SELECT estimate, low, flags FROM (SELECT unnest(boot_mean(3)))") == (3, None, ["single_unit"])


def test_weights_are_independent_poisson_counts(con):
    sql = "SELECT boot_weight(i, r) FROM range(500) AS a(i), range(200) AS b(r) ORDER BY r, i"
    [weights] = con.sql(sql).fetchnumpy().values()
    counts = np.bincount(np.minimum(weights, 6))
    assert (
        stats.chisquare(counts, len(weights) * np.append(stats.poisson.pmf(range(6), 1), stats.poisson.sf(5, 1)))[1]
        > 0.001
    )
    correlations = np.corrcoef(weights.reshape(200, 500))[np.triu_indices(200, 1)]
    assert correlations.std() == pytest.approx(500**-0.5, rel=0.03)
    assert abs(correlations).max() < 0.25


def test_a_weight_depends_on_the_seed_and_not_on_the_type(con):
    same = "bool_and(boot_weight(-i::INTEGER, 3) = boot_weight((-i)::VARCHAR, 3::TINYINT, 0))"
    agreed, other = one(
        con, f"SELECT {same}, avg((boot_weight(i, 3) = boot_weight(i, 3, 1))::INT) FROM range(2000) r(i)"
    )
    assert agreed
    assert other == pytest.approx((stats.poisson.pmf(range(12), 1) ** 2).sum(), abs=0.04)


def test_multinomial_resamples_keep_their_size_and_give_the_standard_error(con):
    sizes = "SELECT sum(boot_weight) AS size, weighted_avg(y, boot_weight) AS mean FROM boot_resample('t', 1000)"
    least, most, count, error = one(
        con, f"SELECT min(size), max(size), count(*), stddev(mean) FROM ({sizes} GROUP BY resample)"
    )
    assert (least, most, count) == (700, 700, 1000)
    assert error == pytest.approx(one(con, "SELECT sem(y) FROM t")[0], rel=0.08)


@pytest.mark.parametrize("scheme", ["multinomial", "poisson"])
def test_resamples_keep_a_unit_together(con, scheme):
    drawn = f"boot_resample('t', 1000, unit := 'g', scheme := '{scheme}')"
    units = f"SELECT count(*) AS n, count(DISTINCT boot_weight) AS weights FROM {drawn} GROUP BY resample, g"
    assert one(con, f"SELECT min(n), max(weights) FROM ({units})") == (10, 1)
    each = f"SELECT weighted_avg(g, boot_weight) AS mean, sum(boot_weight) / 10 AS size FROM {drawn} GROUP BY resample"
    error, spread = one(con, f"SELECT stddev(mean), stddev(size) FROM ({each})")
    assert error == pytest.approx(np.arange(70).std() / 70**0.5, rel=0.08)
    assert spread == pytest.approx(70**0.5 if scheme == "poisson" else 0, rel=0.08)


def test_resamples_see_a_cte_and_ignore_row_order(con):
    sql = "WITH c AS (SELECT *, x AS weight FROM t ORDER BY {}) FROM boot_resample('c', 3, seed := {}) ORDER BY ALL"
    first, shuffled, reseeded = (con.sql(sql.format(*each)).fetchall() for each in (("id", 1), ("y", 1), ("id", 2)))
    assert first == shuffled != reseeded


def test_rows_without_a_unit_are_drawn_apart(con):
    source = "SELECT NULL::INT AS u, range AS i FROM range(50)"
    assert one(con, f"SELECT count(DISTINCT boot_weight) FROM boot_resample('{source}', 1, unit := 'u')")[0] > 1


@pytest.mark.parametrize("method", ["percentile", "basic", "normal"])
def test_boot_interval_rebuilds_boot_ci_from_its_replicates(con, method):
    call = f"('t', 'avg(x)', method := '{method}', level := 0.9, resamples := 999)"
    built = f"boot_interval((SELECT avg(x) FROM t), list(estimate), method := '{method}', level := 0.9)"
    found = one(con, f"SELECT r.* FROM (SELECT {built} AS r FROM boot_replicates{call})")
    assert found[:5] == pytest.approx(one(con, f"SELECT {FIELDS} FROM boot_ci{call}")[:5], rel=1e-9)


def test_boot_interval_reports_undefined_replicates(con):
    [found] = one(con, "SELECT boot_interval(500, list(if(i % 10 = 0, NULL, i))) FROM range(1000) AS r(i)")
    assert (found["n"], found["flags"]) == (900, ["undefined_resamples"])
    assert (found["low"], found["high"]) == pytest.approx((25, 975), abs=2)
    assert one(con, "SELECT boot_interval(NULL, [1, 2])") == (None,)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT boot_mean(x, level := 95) FROM t", "Did you mean 0.95"),
        ("SELECT boot_quantile(x, 90) FROM t", "from 0 to 1"),
        ("SELECT boot_quantile(x, '0.5) + avg(x') FROM t", "share"),
        ("SELECT boot_weight(NULL, 1)", "id is NULL"),
        ("SELECT boot_interval(1, [1, 2, 3])", "too few"),
        ("SELECT boot_interval(1, range(99), method := 'bca')", "needs the data"),
        ("FROM boot_resample('t', 0)", "resamples must be"),
        ("FROM boot_resample('t', 5, scheme := 'poison')", "Did you mean 'poisson'"),
    ],
)
def test_mistakes_are_named(con, sql, message):
    with pytest.raises(duckdb.Error, match=message):
        con.sql(sql).fetchall()
