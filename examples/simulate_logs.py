"""Writes the simulated logs in logs/: a checkout test of 28 days, and the 56 days before it.

Users who see the new checkout order 30% more often from then on. Its pages load as fast as the old ones.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

USERS, DAYS = 7_000, 28
START = np.datetime64("2026-11-02T00:00", "s")
MINUTES = 24 * 60
rng = np.random.default_rng(2027)


def write(name: str, column: str, minutes: np.ndarray, **columns: np.ndarray) -> None:
    table = pa.table({column: START + 60 * minutes, **columns}).sort_by(column)
    encodings = {column: "DELTA_BINARY_PACKED"}
    path = Path(__file__).with_name("logs") / f"{name}.parquet"
    pyarrow.parquet.write_table(
        table, path, compression="zstd", use_dictionary=list(columns), column_encoding=encodings
    )


users = np.arange(1, USERS + 1)
treated = rng.random(USERS) < 0.5
first_seen = rng.integers(0, DAYS * MINUTES, USERS)
keenness = rng.gamma(0.8, 1 / 0.8, USERS)
basket = rng.lognormal(3.2, 0.3, USERS)
countries = rng.choice(["DE", "FR", "US"], USERS, p=[0.3, 0.2, 0.5])

# Some users are seen again, and a few of those in the other arm. An A/A test ran on the same page a month before.
again = np.flatnonzero(rng.random(USERS) < 0.4)
seen = np.concatenate([np.arange(USERS), again, np.arange(USERS)])
minutes = np.concatenate([first_seen, first_seen[again] + rng.integers(1, 5 * MINUTES, len(again)), first_seen])
earlier = np.arange(len(seen)) >= USERS + len(again)
new = np.concatenate([treated, treated[again] ^ (rng.random(len(again)) < 0.01), rng.random(USERS) < 0.5])
minutes = minutes - earlier * DAYS * MINUTES
kept = minutes < DAYS * MINUTES
write(
    "exposures",
    "seen_at",
    minutes[kept],
    user_id=users[seen][kept],
    experiment=np.where(earlier, "dry_run", "checkout")[kept],
    arm=np.where(new, "new", "control")[kept],
    country=countries[seen][kept],
)

buyers = np.repeat(np.arange(USERS), rng.poisson(1.3 * 0.045 * 3 * DAYS * keenness))
minutes = rng.integers(-2 * DAYS * MINUTES, DAYS * MINUTES, len(buyers))
kept = (treated[buyers] & (minutes >= first_seen[buyers])) | (rng.random(len(buyers)) < 1 / 1.3)
revenue = np.round(basket[buyers] * rng.lognormal(0, 0.2, len(buyers)))
write("orders", "ordered_at", minutes[kept], user_id=users[buyers][kept], revenue=revenue[kept])

viewers = np.repeat(np.arange(USERS), 1 + rng.poisson(1, USERS))
minutes = first_seen[viewers] + rng.exponential(MINUTES / 4, len(viewers)).astype(int)
kept = minutes < DAYS * MINUTES
seconds = np.round(rng.lognormal(0.2, 0.45, len(viewers)), 2)
write("pages", "loaded_at", minutes[kept], user_id=users[viewers][kept], load_seconds=seconds[kept])
