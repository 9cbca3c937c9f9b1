"""Messy simulated logs, and what pandas makes of them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

START = pd.Timestamp("2026-03-01")  # clocks in New York go forward on the 8th
DAY = pd.Timedelta(days=1)


def simulated(seed, users=400, days=20, lift=0.0):
    """Times lie on a grid of six hours, so that many events fall exactly on a boundary."""
    rng = np.random.default_rng(seed)

    def times(steps):
        return START + pd.to_timedelta(6 * steps, unit="h")

    ids = np.arange(users)
    arms, first = rng.choice(["control", "new"], users), rng.integers(0, 4 * days, users)
    keenness = rng.gamma(2, 0.5, users)
    seen = np.concatenate([ids, rng.choice(ids, users)])
    steps = first[seen] + np.concatenate([np.zeros(users, int), rng.integers(1, 30, users)])
    strays = (np.arange(len(seen)) >= users) & (rng.random(len(seen)) < 0.08)
    own = pd.DataFrame(
        {
            "user_id": seen,
            "experiment": "checkout",
            "arm": np.where(strays, np.where(arms[seen] == "new", "control", "new"), arms[seen]),
            "seen_at": times(steps),
            "country": rng.choice(["DE", "US"], len(seen)),
            "age": np.where(seen % 9, 20.0 + seen % 40, np.nan),
        }
    )
    other = own.assign(experiment="search", arm=rng.permutation(own.arm), seen_at=own.seen_at - 3 * DAY)
    exposures = pd.concat([own, own[:20], other, own[:3].assign(seen_at=pd.NaT), own[:2].assign(arm=None)])
    exposures = pd.concat(
        [exposures.astype({"user_id": "Int64"}), own[:2].assign(user_id=pd.array([None] * 2, "Int64"))]
    )

    who = np.repeat(ids, rng.poisson(8 * keenness))
    steps = rng.integers(-40, 4 * days, len(who))
    treated = (arms[who] == "new") & (steps >= first[who])
    events = pd.DataFrame(
        {
            "user_id": np.where(rng.random(len(who)) < 0.05, who + users, who),
            "at": times(steps).where(rng.random(len(who)) > 0.01),
            "kind": rng.choice(["view", "buy"], len(who)),
            "amount": np.where(rng.random(len(who)) < 0.1, np.nan, keenness[who] * rng.gamma(9, 1, len(who))),
        }
    )
    events["amount"] *= 1 + lift * treated
    return events, exposures.sample(frac=1, random_state=seed).reset_index(drop=True)


@dataclass
class Known:
    """What was known of the checkout experiment at a moment, which is included."""

    events: pd.DataFrame
    exposures: pd.DataFrame
    as_of: pd.Timestamp

    def __post_init__(self):
        log = self.exposures.dropna(subset=["user_id", "arm", "seen_at"])
        log = log[(log.experiment == "checkout") & (log.seen_at <= self.as_of)].sort_values("seen_at", kind="stable")
        first = log.drop_duplicates("user_id").set_index("user_id")
        self.units, self.exposed = first, len(first)
        self.crossed = (log.groupby("user_id").arm.nunique() > 1).sum()

    def mature(self, end):
        return self.units[self.units.seen_at + end * DAY <= self.as_of + pd.Timedelta(1, "us")]

    def within(self, units, start, end):
        both = self.events[self.events["at"] <= self.as_of].merge(units.reset_index(), on="user_id")
        since = both["at"] - both.seen_at
        return both[(since >= start * DAY) & (True if end is None else since < end * DAY)]

    def arms(self, metric, start=0, end=None):
        """The metric and the number of units, in the variant and then in the control."""
        units = self.mature(end or 0)
        events = self.within(units, start, end)
        own = [(events[events.arm == arm], units[units.arm == arm]) for arm in ("new", "control")]
        return [metric(*each) for each in own], [len(each[1]) for each in own]


def totals(events, units):
    return events.groupby("user_id").amount.sum().reindex(units.index, fill_value=0)
