"""A simulated company's raw logs: who saw a test, and who ordered. Its effects are known, and faults can be put in.

    logs = FAULTS["stalled orders"].simulate(seed=1)
    duckboot.compare(logs.orders, REVENUE, **logs.options)

A `Company` describes the users, the test and whatever is wrong with the logs, and `dataclasses.replace` varies one.
Inside this file a time is a number of days since the launch.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from duckboot.support.arrays import Floats, Integers

LAUNCH = np.datetime64("2026-11-02", "us")  # a Monday
REVENUE = "avg(sum(amount)) AS revenue"
DAYS_BEFORE = 28  # of orders before the launch
_MICROSECONDS = 86_400_000_000  # in a day
_RAMP_DAY = 7
_OTHER_TEST_LIFT = 0.25


@dataclass(frozen=True)
class CompanyLogs:
    """The tables of one simulated run, and the options with which an analyst would give them to `compare`."""

    exposures: pa.Table  # seen_at, user_id, test_name, arm, platform, country
    orders: pa.Table  # ordered_at, user_id, amount
    options: dict[str, Any]
    stale_orders: pa.Table | None = None  # a second table, which only an exploratory metric reads


@dataclass(frozen=True)
class Company:
    """A company runs the test "checkout", on the arms "control" and "new". By default they are equal and all is well.

    Each user orders at a steady rate of their own, before the launch too. Some also order once because of the page.
    """

    users: int = 20_000
    days: int = 28  # from the launch to the analysis
    orders_per_day: float = 0.03  # for the average user
    prompted: float = 0.2  # the share of the exposed who order once more, within six days
    weekend: float = 1.0  # a weekend day's traffic over a weekday's

    # The test.
    lift: float = 0.0  # in the amount of the variant's orders, and so in its revenue
    buys_sooner: bool = False  # the variant's prompted orders come within six hours, but are no more frequent
    share: float = 0.5  # of the exposed who get the variant
    reach: float = 1.0  # the share of the users who are exposed
    enrolment_days: float | None = None  # exposures stop after so long; at 0 they all come at the launch
    effect_days: float = np.inf  # the arms stop differing after so long
    later_lift: float = 0.0  # unless they differ by this from then on, as when a novelty wears off
    activates_sooner: bool = False  # the log has `activated_at`, within a day of exposure for the variant, or else six
    first_week_share: float | None = None  # the variant's share before a ramp-up
    guests: float = 0.0  # the share of the orders that have no user's id

    # The faults.
    other_test: bool = False  # the log also has the test "banner", which works, on the same users
    ramp_moves_control: bool = False  # users who come back after the ramp-up get the arm that a new user would
    second_device: float = 0.0  # this share of the users, the most active, are dealt again
    placeholder: float = 0.0  # this share of the users log the arm "false" just before their own
    android_lost: float = 0.0  # this share of the variant's Android users are missing from the exposures
    variant_guests: float | None = None  # `guests` among the variant's orders, once exposed
    stalled_days: float = 0.0  # the orders end so long before the analysis
    stale_copy_days: float = 0.0  # a copy of the orders, for an exploratory metric, ends so long before the analysis
    outage: tuple[float, float] = (0, 0)  # the orders between these times are lost
    trickle: float = 0.0  # the share of those that arrive all the same
    guest_id: int | None = None  # stands in for the id of a guest
    has_history: bool = True  # whether the orders from before the launch were extracted
    clock_behind: float = 0.0  # the orders' clock is slow by so many days

    options: dict[str, Any] = field(default_factory=dict)  # what the analyst gives `compare`, beyond the usual

    def simulate(self, seed: int | np.random.Generator = 0) -> CompanyLogs:
        """Return one run's logs. The same seed gives the same logs."""
        rng = np.random.default_rng(seed)
        activity = rng.gamma(1.0, 1.0, self.users)
        first_seen = self._first_exposures(rng)
        bucket = rng.random(self.users)  # the hash that deals a user: those below the share get the variant
        treated = bucket < self._share_at(first_seen)
        in_banner = rng.random(self.users) < 0.5

        exposures = self._exposures(rng, activity, first_seen, bucket, in_banner)
        orders = self._orders(rng, activity, first_seen, treated, in_banner)
        if self.activates_sooner:
            activations = np.minimum(first_seen, self.days) + rng.uniform(0, np.where(treated, 1, 6))
            exposures = exposures.append_column("activated_at", [_timestamps(activations[exposures["user_id"]])])
        stale_orders = None
        if self.stale_copy_days:
            stale_orders = orders.filter(
                orders["ordered_at"].to_numpy() < _timestamps(np.array(self.days - self.stale_copy_days))
            )
        usual = {
            "assignments": exposures,
            "unit": "user_id",
            "variant": "arm",
            "exposed_at": "seen_at",
            "event_time": "ordered_at",
            "as_of": moment(self.days),
            "split": {"control": 1 - self.share, "new": self.share},
            "goals": {"revenue": "higher"},
        }
        return CompanyLogs(exposures, orders, usual | self.options, stale_orders)

    def _share_at(self, times: Floats) -> Floats:
        """Return the variant's share of the traffic at each of the times."""
        return np.where(times < _RAMP_DAY, self.first_week_share or self.share, self.share)

    def _busy_times(self, rng: np.random.Generator, count: int, start: int, end: int) -> Floats:
        """Return `count` random times on the days from `start` up to `end`, with a weekend's dip."""
        days = np.arange(start, end)
        traffic = np.where(days % 7 < 5, 1.0, self.weekend)
        return rng.choice(days, count, p=traffic / traffic.sum()) + rng.random(count)

    def _first_exposures(self, rng: np.random.Generator) -> Floats:
        """Return when each user first sees the test, which is infinity for one who never does."""
        if self.enrolment_days == 0:
            times = np.zeros(self.users)
        else:
            times = self._busy_times(rng, self.users, 0, int(self.enrolment_days or self.days))
        return np.where(rng.random(self.users) < self.reach, times, np.inf)

    def _exposures(
        self, rng: np.random.Generator, activity: Floats, first_seen: Floats, bucket: Floats, in_banner: Any
    ) -> pa.Table:
        """Return the log of exposures, in order of time. Active users see the test again more often."""
        is_android = rng.random(self.users) < 0.4
        is_lost = is_android & (bucket < self.share) & (rng.random(self.users) < self.android_lost)
        exposed = np.flatnonzero(np.isfinite(first_seen) & ~is_lost)
        last_day = self.days if self.enrolment_days is None else self.enrolment_days

        def later(users: Integers) -> Floats:
            return rng.uniform(first_seen[users], last_day)

        def dealt(buckets: Floats, times: Floats) -> Any:
            return np.where(buckets < self._share_at(times), "new", "control")

        first = first_seen[exposed]
        parts = [(exposed, first, "checkout", dealt(bucket[exposed], first))]

        returning = np.repeat(exposed, rng.poisson(activity[exposed]))
        times = later(returning)
        dealt_at = times if self.ramp_moves_control else first_seen[returning]
        parts.append((returning, times, "checkout", dealt(bucket[returning], dealt_at)))

        busiest = exposed[activity[exposed] > np.quantile(activity, 1 - self.second_device)]
        times = later(busiest)
        parts.append((busiest, times, "checkout", dealt(rng.random(len(busiest)), times)))

        early = exposed[rng.random(len(exposed)) < self.placeholder]
        parts.append((early, np.maximum(first_seen[early] - 1e-5, 0), "checkout", np.full(len(early), "false")))

        if self.other_test:  # seen a moment before or after the checkout
            times = np.clip(first + rng.normal(0, 1e-3, len(exposed)), 0, np.nextafter(last_day, 0))
            parts.append((exposed, times, "banner", np.where(in_banner[exposed], "new", "control")))

        users = np.concatenate([part[0] for part in parts])
        countries = rng.choice(["DE", "FR", "US"], self.users, p=[0.3, 0.2, 0.5])
        columns = {
            "seen_at": _timestamps(np.concatenate([part[1] for part in parts])),
            "user_id": users,
            "test_name": np.repeat([part[2] for part in parts], [len(part[0]) for part in parts]),
            "arm": np.concatenate([part[3] for part in parts]),
            "platform": np.where(is_android, "android", "ios")[users],
            "country": countries[users],
        }
        return pa.table(columns).sort_by("seen_at")

    def _orders(
        self, rng: np.random.Generator, activity: Floats, first_seen: Floats, treated: Any, in_banner: Any
    ) -> pa.Table:
        """Return the log of orders, in order of time. A user keeps the behaviour of their first arm."""
        counts = rng.poisson(activity * self.orders_per_day * (DAYS_BEFORE + self.days))
        regulars = np.repeat(np.arange(self.users), counts)
        prompted = np.flatnonzero(np.isfinite(first_seen) & (rng.random(self.users) < self.prompted))
        longest_wait = np.where(treated[prompted] & self.buys_sooner, 0.25, 6)
        users = np.concatenate([regulars, prompted])
        times = np.concatenate(
            [
                self._busy_times(rng, len(regulars), -DAYS_BEFORE, self.days),
                first_seen[prompted] + rng.uniform(0, longest_wait),
            ]
        )

        is_exposed = times >= first_seen[users]
        in_variant = is_exposed & treated[users]
        amounts = rng.lognormal(3, 0.5, len(users))
        amounts[in_variant & (times < self.effect_days)] *= 1 + self.lift
        amounts[in_variant & (times >= self.effect_days)] *= 1 + self.later_lift
        if self.other_test:
            amounts[is_exposed & in_banner[users]] *= 1 + _OTHER_TEST_LIFT
        guests = np.full(len(users), self.guests)
        if self.variant_guests is not None:
            guests[in_variant] = self.variant_guests

        user_ids = pa.array(users, mask=rng.random(len(users)) < guests)
        is_logged = (times < self.days - self.stalled_days) & ((times >= 0) | self.has_history)
        is_logged &= (times < self.outage[0]) | (times >= self.outage[1]) | (rng.random(len(users)) < self.trickle)

        columns = {
            "ordered_at": _timestamps(times - self.clock_behind),
            "user_id": user_ids if self.guest_id is None else user_ids.fill_null(self.guest_id),
            "amount": amounts.round(2),
        }
        return pa.table(columns).filter(is_logged).sort_by("ordered_at")


def _timestamps(times: Floats) -> Any:
    return LAUNCH + np.floor(times * _MICROSECONDS).astype("timedelta64[us]")


def moment(days: float) -> str:
    """Return the moment that lies so many days after the launch, as an option such as `as_of` takes it."""
    return str(_timestamps(np.array(days)).astype("datetime64[s]")).replace("T", " ")


_WEEK = {"metric_window": "7 days"}
_HASTY_MAILING = Company(enrolment_days=0, buys_sooner=True, options=_WEEK)
_FILLED_IDS = Company(guests=0.4, variant_guests=0.2)
_PAST_HARM = Company(
    days=56, enrolment_days=14, effect_days=14, lift=-0.12, prompted=0, options={"margins": {"revenue": 0.08}}
)

# Each is analysed as someone who does not know of the fault would. The arms are equal, unless `lift` is negative.
FAULTS = {
    "two tests in one log": Company(other_test=True, options={"by": "test_name"}),
    "dealt again on a second device": Company(share=0.1, second_device=0.05, options={"split": "any"}),
    "a ramp that moves the control": Company(first_week_share=0.1, ramp_moves_control=True, options={"split": "any"}),
    "a placeholder arm": Company(placeholder=0.3, options={"where": "arm IN ('control', 'new')"}),
    "a ramp": Company(first_week_share=0.1, options={"split": "any"}),
    "stalled orders": Company(buys_sooner=True, prompted=0.5, stalled_days=6, options=_WEEK),
    "exposures stopped": _PAST_HARM,
    "an outage": replace(_HASTY_MAILING, outage=(3, 6)),
    "a few late orders": replace(_HASTY_MAILING, outage=(3, 27.98)),
    "a trickle": replace(_HASTY_MAILING, outage=(3, 28), trickle=0.02),
    "ids that the variant fills in": _FILLED_IDS,
    "filled ids, with a placeholder": replace(_FILLED_IDS, guest_id=-1),
    "filled ids, with no history": replace(_FILLED_IDS, has_history=False),
    "a slow clock": Company(buys_sooner=True, clock_behind=8 / 24, options=_WEEK),
    "lost Android users": Company(android_lost=0.25),
    "a stale exploratory table": Company(buys_sooner=True, stale_copy_days=11, options=_WEEK),
    "a novelty that nets to nothing": Company(
        days=14,
        enrolment_days=0,
        prompted=0,
        lift=0.6,
        effect_days=5,
        later_lift=-1 / 3,
        options={"sequential": "14 days"},
    ),
    "a window from activation": Company(
        activates_sooner=True, prompted=0, options=_WEEK | {"exposed_at": "activated_at", "split": "any"}
    ),
    "harm diluted past the end": replace(
        _PAST_HARM, options=_PAST_HARM.options | {"ended_at": moment(14), "metric_window": "42 days"}
    ),
}

# Nothing is wrong with these, though each looks like one of the faults in some way.
HEALTHY = {
    "plain": Company(),
    "a one-off mailing": Company(enrolment_days=0, options=_WEEK),
    "a holdout": Company(enrolment_days=0, share=0.95),
    "a weekend dip": Company(weekend=0.3),
    "closed at weekends": Company(weekend=0, prompted=0),
    "a sparse table": Company(orders_per_day=0.0001, prompted=0.001),
    "guests who never log in": Company(guests=0.4),
    "guests with a placeholder and no history": Company(guests=0.4, guest_id=-1, has_history=False),
    "a small share of traffic": Company(reach=0.02),
    "a declared ramp": Company(
        first_week_share=0.1, options={"ramp": {moment(0): 0.1, moment(_RAMP_DAY): 0.5}, "split": None}
    ),
}
