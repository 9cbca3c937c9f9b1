"""A real cluster of worker processes on loopback, against the sketch of one process. The data is simulated."""

import json
import os
import signal
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from pyarrow import parquet

import duckboot
from duckboot import DuckbootError, UsageError
from duckboot.frontends.commands import cli

distributed = pytest.importorskip("distributed")

METRICS = ["avg(x)", "stddev(x)", "corr(x, y) FILTER (WHERE day > 0)"]
DESIGN = {"unit": "user_id", "variant": "arm"}
USERS = pa.table({"user_id": np.arange(3_000), "arm": np.resize(["control", "b"], 3_000)})


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(tmp_path_factory.mktemp("workers")),
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Twenty files, so the tree has two levels. Each has a mean of its own, and one has no rows."""
    folder, rng = tmp_path_factory.mktemp("it's"), np.random.default_rng(0)
    for number in range(20):
        who = rng.integers(2_500, size=0 if number == 7 else 1_000)
        y = rng.normal(size=len(who))
        rows = USERS.take(who).append_column("day", [np.full(len(who), number // 5)]).append_column("y", [y])
        parquet.write_table(rows.append_column("x", [1e6 + number + who % 9 + y]), folder / f"[{number:02}].parquet")
    return folder


def assert_same(one, other):
    assert len(one) and one.drop_columns("duckboot_sums").equals(other.drop_columns("duckboot_sums"))
    np.testing.assert_allclose(
        *(np.array(each["duckboot_sums"].to_pylist(), float) for each in (one, other)), atol=1e-5
    )


@pytest.mark.parametrize(
    "options", [{"by": "day", **DESIGN}, {"by": "day // 2", "where": "y > 0"}, {"assignments": USERS[:2_000], **DESIGN}]
)
def test_the_clusters_sketch_is_that_of_one_process(client, files, options):
    assert_same(duckboot.sketch(files, METRICS, client=client, **options), duckboot.sketch(files, METRICS, **options))


@pytest.mark.parametrize("unit", ["u", None])
@pytest.mark.parametrize("url", [False, True])
def test_uneven_folders_give_the_sketch_of_one_process(client, tmp_path, unit, url):
    """Folders that read as numbers alone and as text together, a column that came later, and a wider type."""
    contents = {
        "1": {"u": [1, 2], "x": [1, 2]},
        "01": {"u": [2, 3], "x": [0.5, 2.5], "y": [1, 2]},
        "2026-1-5": {"u": [5], "x": [7], "y": [3]},
        "beta": {"y": [5, 6], "u": [3, 4], "x": [3, 4]},
    }
    for folder, columns in contents.items():
        (tmp_path / f"v={folder}").mkdir()
        parquet.write_table(pa.table(columns), tmp_path / f"v={folder}" / "a.parquet")
    if not url:
        (tmp_path / "v=1" / "empty.parquet").touch()
    source, metrics = f"file://{tmp_path}/*/*.parquet" if url else tmp_path, ["avg(x)", "avg(y)", "avg(v = '01')"]
    alone = duckboot.sketch(source, metrics, by="v", unit=unit)
    assert set(alone["v"].to_pylist()) == set(contents)
    assert_same(duckboot.sketch(source, metrics, by="v", unit=unit, client=client), alone)


def test_workers_have_the_callers_time_zone_and_macros(client, files):
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'Asia/Tokyo'; CREATE MACRO local_hour(t) AS hour(to_timestamp(t))")
        connection.execute("CREATE MACRO early(d) AS d < 2")
        options = {"metrics": "avg(local_hour(user_id))", "where": "early(day)", "connection": connection, **DESIGN}
        assert_same(duckboot.sketch(files, client=client, **options), duckboot.sketch(files, **options))


@pytest.mark.parametrize(
    "setting, metric",
    [
        ("integer_division = true", "avg(user_id / 7)"),
        ("default_collation = 'nocase'", "avg(chr(65 + user_id::INTEGER % 2) = 'a')"),
        ("Calendar = 'buddhist'", "avg(year(to_timestamp(user_id)))"),
    ],
)
def test_workers_have_the_callers_settings_that_change_a_value(client, files, setting, metric):
    with duckdb.connect() as connection:
        options = {"metrics": metric, "connection": connection.execute(f"SET {setting}"), **DESIGN}
        assert_same(duckboot.sketch(files, client=client, **options), duckboot.sketch(files, **options))


def test_compare_on_a_cluster_reads_its_sketch(client, files):
    metrics, options = ["avg(y)", "sum(y) / count(DISTINCT user_id)"], {"assignments": USERS, **DESIGN}
    spread = duckboot.compare(files, metrics, client=client, **options)
    alone = duckboot.compare(duckboot.sketch(files, metrics, **options), metrics, sketched=True, **options)
    assert [row.difference_low for row in spread] == pytest.approx([row.difference_low for row in alone], rel=1e-9)


def test_the_commands_take_a_scheduler(client, files, tmp_path):
    common = [str(files), "-m", "avg(x)", "--unit", "user_id", "--scheduler", client.scheduler.address]
    stored = tmp_path / "sketch.parquet"
    assert CliRunner().invoke(cli, ["sketch", *common, "--where", "day = 1", "-o", str(stored)]).exit_code == 0
    [row] = json.loads(CliRunner().invoke(cli, ["ci", *common, "--where", "day = 1", "--format", "json"]).stdout)
    assert row["n"] == 4_000
    assert row["std_error"] == pytest.approx(duckboot.ci(stored, "avg(x)", sketched=True)[0].std_error, rel=1e-6)


def test_what_cannot_be_distributed_is_refused(client, files):
    with pytest.raises(UsageError, match="On a cluster.*sorted values"):
        duckboot.ci(files, "auc(y > 0, x)", client=client)
    with pytest.raises(UsageError, match="Parquet files"):
        duckboot.sketch(USERS, "count(*)", client=client)
    with pytest.raises(UsageError, match="must be a dask.distributed.Client"):
        duckboot.sketch(files, "count(*)", client="a cluster")
    with pytest.raises(DuckbootError, match=r"parquet.*There is no column 'z'"):
        duckboot.sketch(files, "avg(z)", client=client, unit="user_id")


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_worker_killed_midway_changes_nothing(client, files, tmp_path):
    grave = str(tmp_path / "killed")

    class DiesAtItsFourthFile(distributed.WorkerPlugin):
        """Only the first worker to get that far dies, with the results that it holds."""

        started = 0

        def transition(self, key, start, finish, **details):
            self.started += finish == "executing" and key.startswith("reduced")
            if self.started == 4 and not os.path.exists(grave):
                Path(grave).write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)

    client.register_plugin(DiesAtItsFourthFile())
    found = duckboot.sketch(files, METRICS, client=client, by="day", **DESIGN)
    assert int(Path(grave).read_text()) not in client.run(os.getpid).values()
    assert_same(found, duckboot.sketch(files, METRICS, by="day", **DESIGN))


@pytest.mark.parametrize(
    "options", [{"where": "day < 3", "by": "day", "independent": True}, {"assignments": USERS[:2_000], **DESIGN}]
)
def test_quantiles_on_a_cluster_are_those_of_one_process(client, files, options):
    metrics = ["quantile_cont(x, 0.9)", "winsorized_mean(x, 0, 0.95) - median(x)", "avg(y)"]
    metrics.append("quantile_cont(x::DECIMAL(18, 5), 0.35)")
    verb = duckboot.compare if "variant" in options else duckboot.ci
    some = files / "?0[057]?.parquet"
    rows = (verb(some, metrics, resamples=2000, client=each, **options) for each in (client, None))
    for one, other in zip(*rows, strict=True):
        name = "difference" if "variant" in options else "estimate"
        assert getattr(one, name) == pytest.approx(getattr(other, name), rel=1e-12, abs=1e-8)
        assert one.std_error == pytest.approx(other.std_error, rel=0.15)


def test_assignments_whose_ids_duckdb_would_merge_are_refused(client, files, tmp_path):
    path = tmp_path / "arms.csv"
    path.write_text("user_id,group\n" + "".join(f"1234567890.17723000{n:02},{'ab'[n % 2]}\n" for n in range(1, 41)))
    with pytest.raises(DuckbootError, match="rounds ids"):
        duckboot.compare(files, "avg(x)", variant="group", unit="user_id", assignments=f"FROM '{path}'", client=client)
