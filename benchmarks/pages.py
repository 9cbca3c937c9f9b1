"""Times the page of 30 metrics in 10 segments against the same result as JSON, on simulated data.

python -m benchmarks.pages
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks.measure import prepare, process

METRICS, SEGMENTS, UNITS = 30, 10, 10_000
MOST_RATIO, MOST_MEGABYTES = 3, 2
CLI = str(Path(__file__).parents[1] / "cli.py")


def main() -> None:
    prepare()
    rng = np.random.default_rng(0)
    columns = {f"x{n}": rng.gamma(2, size=UNITS) for n in range(METRICS)}
    labels = {"arm": rng.choice(["control", "new"], UNITS), "segment": rng.integers(0, SEGMENTS, UNITS)}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        parquet.write_table(pa.table(columns | labels), folder / "units.parquet")
        command = [CLI, "compare", str(folder / "units.parquet"), "--variant=arm", "--by=segment", *sys.argv[1:]]
        command += [f"--metric=avg({column})" for column in columns]
        as_json, as_page = (
            min(process(*command, f"--output={folder}/result.{kind}")[0] for _ in range(3)) for kind in ("json", "html")
        )
        megabytes = (folder / "result.html").stat().st_size / 1e6
    ratio = as_page / as_json
    print(f"JSON {as_json:.2f} s, page {as_page:.2f} s: {ratio:.2f} times, against a target of {MOST_RATIO}.")
    print(f"The page is {megabytes:.2f} MB, against a target of {MOST_MEGABYTES}.")
    sys.exit(ratio >= MOST_RATIO or megabytes >= MOST_MEGABYTES)


if __name__ == "__main__":
    main()
