"""Timing, peak memory, rows of Markdown and simulated inputs, shared by the benchmarks."""

import compileall
import os
import resource
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb

MEMORY_CAP = 12 << 30
LONGEST_PROCESS = 180  # seconds, so that a job that hangs does not hold up the rest
RACE_HEADING = "| Work | duckboot | Peer | Its time | Ratio | Target |\n|---|--:|---|--:|--:|--:|"


@dataclass
class Race:
    """A race times duckboot beside a peer. `ours` and `theirs` each do their timing when called, and return seconds.

    The target is to be `faster` times as fast as the peer, or else to take at most `within` times as long.
    """

    work: str
    peer: str
    ours: Callable[[], float]
    theirs: Callable[[], float]
    faster: float | None = None
    within: float = 1

    @property
    def least_speedup(self) -> float:
        return self.faster or 1 / self.within

    def run(self) -> float:
        """Time both sides, print the race's row, and return the peer's time over ours."""
        ours, theirs = self.ours(), self.theirs()
        if self.faster:
            ratio, target = f"{rounded(theirs / ours)}× as fast", f"at least {self.faster:,g}×"
        else:
            ratio, target = f"{rounded(ours / theirs)}× as long", f"at most {self.within:g}×"
        is_met = theirs / ours >= self.least_speedup
        print_row(self.work, duration(ours), self.peer, duration(theirs), ratio, marked(target, is_met))
        return theirs / ours


def rounded(number: float) -> str:
    """Write a number to three significant digits, without an exponent."""
    return f"{float(f'{number:.3g}'):,g}"


def duration(elapsed: float) -> str:
    return f"{rounded(elapsed)} s" if elapsed >= 1 else f"{rounded(elapsed * 1000)} ms"


def marked(text: str, is_met: bool) -> str:
    return text if is_met else f"{text} **missed**"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


@contextmanager
def reporting_failure(work: str) -> Iterator[None]:
    """Turn an error into a row that says so, and a traceback on stderr, so that the rest of a long run goes on."""
    try:
        yield
    except Exception:
        traceback.print_exc()
        print_row(work, "**failed**")


def prepare() -> None:
    """Caps memory, so that a peer that would exhaust the machine fails instead. Child processes inherit the cap.

    duckboot gets the bytecode that pip would give it, as the libraries have.
    """
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    compileall.compile_dir(Path(__file__).parents[1] / "duckboot", quiet=1)


def seconds(work: Callable[[], object], budget: float = 1.5) -> float:
    """The best of up to 20 calls, after one to warm up. A call that outlasts the budget is timed only once more."""
    work()
    times: list[float] = []
    while not times or (sum(times) < budget and len(times) < 20):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def process(*arguments: str) -> tuple[float, float, str]:
    """The seconds, peak megabytes and output of a fresh Python process."""
    # Linux starts a child's peak at its parent's size, so a small process stands in between.
    go_between = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        f"subprocess.run(sys.argv[1:], check=True, timeout={LONGEST_PROCESS});"
        "print(); print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    done = subprocess.run(
        [sys.executable, "-c", go_between, sys.executable, *arguments], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    output, _, last = done.stdout.rstrip().rpartition("\n")
    elapsed, peak = map(float, last.split())
    return elapsed, peak / (1 << (20 if sys.platform == "darwin" else 10)), output


def events(folder: Path, rows: int, units: int, seed: int) -> str:
    """A Parquet file of simulated events, in no order: continuous, tied and 0/1 values for units in two arms."""
    path = folder / f"events-{rows}-{units}-{seed}.parquet"
    if not path.exists():
        uniform = [f"((hash(hash(i, {seed}, {k})) >> 11) + 0.5) / 2 ** 53" for k in range(5)]
        query = f"""
            SELECT floor({uniform[0]} * {units})::BIGINT AS unit, if(hash(hash(unit, 1)) % 2, 'b', 'control') AS arm,
                -ln({uniform[1]}) * 10 AS x, floor(-ln({uniform[2]}) * 4)::INT AS tied,
                ({uniform[3]} < 0.1)::INT AS converted, {uniform[4]} + x / 50 AS y, i AS step
            FROM range({rows}) AS t(i)"""
        duckdb.connect().execute(f"COPY ({query}) TO '{path}.part' (FORMAT parquet)")
        os.rename(f"{path}.part", path)
    return str(path)
