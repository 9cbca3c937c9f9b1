"""The shortcuts that keep a small call cheap change no result. All data is simulated."""

import gc
import multiprocessing
import threading

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import duckboot
from duckboot.engine.execution import connected, watched, workers
from duckboot.results import result_rows
from duckboot.sources import FileOptions, opened


def test_a_frame_and_a_table_of_it_give_the_same_rows(rng):
    """Only the frame's types are known before the statement is bound."""
    x = rng.lognormal(size=60)
    frame = pa.table(
        {
            "Real": pa.array(x, pa.float32(), mask=x > 4),
            "order": np.arange(60, dtype=np.uint64),
            "flag": x > 1,
            "text": x.astype(str),
            "wait": pa.array(np.arange(60), pa.duration("s")),
        }
    )
    metrics = ["avg(REAL)", 'sum("order")', "avg(flag)", "median(flag::DOUBLE)", "avg(text)", "avg(wait)"]
    with duckdb.connect() as connection:
        connection.from_arrow(frame).create("t")
        stored = duckboot.ci("t", metrics, resamples=200, connection=connection)
    assert duckboot.ci(frame, metrics, resamples=200).to_arrow().equals(stored.to_arrow())


def test_a_frame_is_let_go_after_the_call():
    """The cursor is closed, but may live on in a result."""
    gc.collect()
    before = pa.total_allocated_bytes()
    with connected(None) as cursor, opened({"x": [1.5] * 50_000}, cursor, FileOptions()) as source:
        assert cursor.sql(f"SELECT sum(x) FROM {source.sql}").fetchall() == [(75_000,)]
        assert pa.total_allocated_bytes() - before >= 400_000
    assert pa.total_allocated_bytes() - before < 400_000


def test_rows_are_made_once_and_only_when_read(monkeypatch):
    made, make = [], result_rows._rows
    monkeypatch.setattr(result_rows, "_rows", lambda *given: made.append(1) or make(*given))
    result = duckboot.compare({"x": [-1, 2, -3, 4] * 9, "arm": ["control"] * 18 + ["b"] * 18}, "avg(x)", variant="arm")
    assert (len(result), result.to_arrow().num_rows, made) == (1, 1, [])
    assert result[0] is next(iter(result)) and result[0].signed and made == [1]


def test_calls_from_many_threads_do_not_wait_for_each_other():
    barrier, places = threading.Barrier(40, timeout=30), []
    callers = [threading.Thread(target=lambda: places.append(watched(None, barrier.wait))) for _ in range(40)]
    for each in callers:
        each.start()
    for each in callers:
        each.join()
    assert sorted(places) == list(range(40))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_has_workers_of_its_own():
    workers().submit(int).result()
    child = multiprocessing.get_context("fork").Process(target=lambda: workers().submit(int).result(5))
    child.start()
    child.join(20)
    child.kill()
    assert child.exitcode == 0
