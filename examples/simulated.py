"""The simulated tables of docs/cookbook.md. Each function makes those of one recipe, and says what is true of them."""

import duckdb
import numpy as np
import pyarrow as pa

START = np.datetime64("2026-11-02")


def arms(treated, new="new", old="control"):
    return np.where(treated, new, old)


def timestamps(days):
    return START + (days * 86_400).astype("timedelta64[s]")


def rows_of(counts):
    """The position of each row's owner, where each owner has that many rows."""
    return np.repeat(np.arange(len(counts)), counts)


def persistent(rng, periods, memory):
    """Noise with a spread of 1, of which each period keeps the share `memory` of the one before."""
    noise = rng.normal(size=periods)
    for period in range(1, periods):
        noise[period] = memory * noise[period - 1] + np.sqrt(1 - memory**2) * noise[period]
    return noise


def conversion(rng, users=4000):
    """Users arrive over 21 days. They order 0.04 times a day, before and after, or 0.06 once they see the new page."""
    treated, seen = rng.random(users) < 0.5, rng.uniform(0, 21, users)
    buyer = rows_of(rng.poisson(0.06 * 49, users))
    ordered = rng.uniform(-28, 21, len(buyer))
    kept = (treated[buyer] & (ordered > seen[buyer])) | (rng.random(len(buyer)) < 0.04 / 0.06)
    seen_at, ordered_at = timestamps(seen), timestamps(ordered)
    return {
        "exposures": {"user_id": np.arange(users), "arm": arms(treated), "seen_at": seen_at},
        "orders": {"user_id": buyer[kept], "ordered_at": ordered_at[kept]},
    }


def retention(rng, users=2000):
    """Subscribers joined over the last 150 days. The share that stays for t days is exp(-t / 120)."""
    age, life = rng.uniform(0, 150, users), rng.exponential(120, users)
    return {"subscriptions": {"days": np.minimum(age, life), "cancelled": life < age}}


def funnel(rng, users=4000):
    """The new page takes 45% of visitors to the cart in place of 30%, and 18% to payment in place of 15%."""
    treated, doubt = rng.random(users) < 0.5, rng.random(users)
    steps = 1 + (doubt < np.where(treated, 0.45, 0.3)) + (doubt < np.where(treated, 0.18, 0.15))
    user = rows_of(steps)
    step = np.array(["visit", "cart", "paid"])[np.arange(len(user)) - (steps.cumsum() - steps)[user]]
    return {"steps": {"user_id": user, "arm": arms(treated)[user], "step": step}}


def latency(rng, users=400):
    """Log times are normal round log(200), with a spread of 0.4 between users and 0.3 within them."""
    user = rows_of(1 + rng.poisson(15, users))
    ms = 200 * np.exp(rng.normal(0, 0.4, users)[user] + rng.normal(0, 0.3, len(user)))
    return {"requests": {"user_id": user, "ms": ms}}


def triggered(rng, users=8000):
    """One user in ten searches. Those spend 20 where others spend 10, and 3 more with the new search."""
    treated, searched = rng.random(users) < 0.5, rng.random(users) < 0.1
    revenue = rng.gamma(4, 1 / 4, users) * (10 + searched * (10 + 3 * treated))
    return {"visitors": {"arm": arms(treated), "searched": searched, "revenue": revenue}}


def non_compliance(rng, users=2000, persuaded=0.4):
    """An offer gets more users to use a feature, which adds 3 to their revenue. Keener ones use it, and spend more."""
    offered, keenness = rng.random(users) < 0.5, rng.random(users)
    used = keenness > 0.9 - persuaded * offered
    return {"offers": {"offered": offered, "used": used, "revenue": 10 + 10 * keenness + rng.normal(3 * used, 3)}}


def holdout(rng, users=12_000):
    """One customer in twenty is held out. Of those 30% buy, and of the rest 39%. A buyer spends the same in both."""
    held = rng.random(users) < 0.05
    buyer = rows_of((rng.random(users) < np.where(held, 0.3, 0.39)) * (1 + rng.poisson(0.5, users)))
    arm = arms(held, "holdout", "launched")
    return {
        "customers": {"user_id": np.arange(users), "arm": arm},
        "purchases": {"user_id": buyer, "arm": arm[buyer], "revenue": rng.gamma(4, 10, len(buyer))},
    }


def quarter(rng, tests=24, users=2000):
    """The tests' true lifts are normal about 0, with a spread of 3%. Those that won by a z test were launched."""
    lifts, reach = rng.normal(0, 0.03, tests), rng.uniform(0.2, 1, tests)
    treated = np.arange(users) % 2 == 1
    revenue = rng.gamma(4, 10, (tests, users)) * (1 + lifts[:, None] * treated)
    gains = revenue[:, treated].mean(axis=1) - revenue[:, ~treated].mean(axis=1)
    launched = gains > 1.96 * revenue.std(axis=1) * np.sqrt(4 / users)
    held = rng.random(2 * users) < 0.1
    year_end = rng.gamma(4, 10, 2 * users) * (1 + (lifts * reach)[launched].sum() * ~held)
    test = np.repeat(np.arange(tests), users)
    return {
        "quarter": {"test": test, "arm": np.tile(arms(treated), tests), "revenue": revenue.ravel()},
        "reaches": {"test": np.arange(tests), "reach": reach, "true_lift": lifts},
        "year_end": {"arm": arms(held, "holdout", "launched"), "revenue": year_end},
    }


def switchback(rng, hours=14 * 24):
    """A coin picks each hour's dispatcher. The new one cuts waits by 0.6 minutes, but a switch takes 20 to be felt."""
    treated = rng.random(hours + 1) < 0.5
    traffic = 6 + np.sin(np.arange(hours) * np.pi / 12) + 0.5 * persistent(rng, hours, 0.8)
    hour = rows_of(rng.poisson(40, hours))
    minute = rng.integers(0, 60, len(hour))
    wait = rng.gamma(16, (traffic[hour] - 0.6 * treated[hour + (minute >= 20)]) / 16)
    asked_at = START + (3600 * hour + 60 * minute).astype("timedelta64[s]")
    return {"rides": {"asked_at": asked_at, "arm": arms(treated[hour + 1]), "wait": wait}}


def geo(rng, regions=20, days=56):
    """Ten regions, picked at random, get adverts for the last 28 days, which add 10% to sales. Sizes differ widely."""
    treated, size = rng.permutation(regions) < regions / 2, rng.lognormal(7, 1, regions)
    region, day = np.indices((regions, days)).reshape(2, -1)
    during = day >= days / 2
    growth = rng.normal(1.05, 0.03, regions) * np.where(treated, 1.1, 1)
    sales = size[region] * np.where(during, growth[region], 1) * rng.gamma(100, 0.01, len(day))
    return {"regional_sales": {"region": region, "arm": arms(treated, "ads")[region], "during": during, "sales": sales}}


def difference_in_differences(rng, stores=60, weeks=16):
    """The 15 stores that were refitted at week 0 gain 4. They sold more to begin with, and all stores grow alike."""
    store, week = np.indices((stores, weeks)).reshape(2, -1)
    refitted, week = store < 15, week - weeks // 2
    own = rng.normal(0, 2, (stores, 1)) + rng.normal(size=(stores, weeks)).cumsum(axis=1)
    sales = 100 + 10 * refitted + 0.5 * week + own.ravel() + 4 * (refitted & (week >= 0))
    return {"store_weeks": {"store": store, "arm": arms(refitted, "refitted"), "week": week, "sales": sales}}


def dashboard(rng, users=6000):
    """Two weeks of sales in twelve markets. Nothing changes from the one to the other."""
    user = rows_of(rng.poisson(3, users))
    day = START + rng.integers(0, 14, len(user))
    market = np.array(list("ABCDEFGHIJKL"))[user % 12]
    return {"sales": {"user_id": user, "market": market, "day": day, "revenue": rng.gamma(4, 10, len(user))}}


def survey(rng, villages=80):
    """Four in five people live in the north, where 60% agree, against 30% in the south. Half the sample is in each."""
    north = np.arange(villages) < villages / 2
    support = rng.beta(np.where(north, 6, 3), np.where(north, 4, 7))
    village = rows_of(np.full(villages, 25))
    agrees, region = rng.random(len(village)) < support[village], arms(north, "north", "south")[village]
    weight = np.where(north, 4, 1)[village]
    return {"answers": {"village": village, "region": region, "weight": weight, "agrees": agrees}}


def concentration(rng, customers=2000):
    """Spending is lognormal, with σ = 1. The top tenth has 38.9% of it, and the Gini coefficient is 0.520."""
    return {"spending": {"customer": np.arange(customers), "spent": rng.lognormal(0, 1, customers)}}


def models(rng, examples=2000):
    """Three models score the same examples, and mostly find the same ones hard. A score is normal, with variance 1."""
    label, hardness = rng.random(examples) < 0.3, rng.normal(0, 0.96, examples)
    model, example = np.indices((3, examples)).reshape(2, -1)
    skill, name = np.array([1.3, 1.42, 1.44])[model], np.array(["small", "medium", "large"])[model]
    score = skill * (label[example] - 0.5) + hardness[example] + rng.normal(0, 0.28, len(model))
    return {"scores": {"example": example, "model": name, "label": label[example], "score": score}}


def pass_at_k(rng, documents=150, questions=6, tries=5):
    """A try passes with its document's chance, from Beta(0.8, 1.2). Three all fail 1.2 × 2.2 × 3.2 times in 24."""
    question = rows_of([tries] * documents * questions)
    document = question // questions
    passed = rng.random(len(question)) < rng.beta(0.8, 1.2, documents)[document]
    return {"attempts": {"document": document, "question": question, "passed": passed}}


def leaderboard(rng, tasks=300):
    """Models a to e are truly in that order. The first four are 0.2 of a mark apart, and the last is far behind."""
    model, task = np.indices((5, tasks)).reshape(2, -1)
    mark = np.array([70, 69.8, 69.6, 69.4, 60])[model] + rng.normal(0, 8, tasks)[task] + rng.normal(0, 8, len(task))
    return {"marks": {"task": task, "model": np.array(list("abcde"))[model], "mark": mark}}


def ratings(rng, votes=4000):
    """Models b, c and d are 50, 100 and 150 Elo points above a, if a tie is half a win. Three votes in ten are ties."""
    first = rng.integers(4, size=votes)
    second = (first + rng.integers(1, 4, size=votes)) % 4
    expected = 1 / (1 + np.exp(-0.1) * 10 ** (50 * (second - first) / 400))  # the first answer has a small advantage
    tie, luck = 1.3 * expected * (1 - expected), rng.random(votes)
    winner = np.select([luck < tie, luck < expected + tie / 2], ["tie", "first"], "second")
    names = np.array(list("abcd"))
    return {
        "votes": {
            "prompt": np.arange(votes) // 4,
            "first_model": names[first],
            "second_model": names[second],
            "winner": winner,
        }
    }


def cost(rng, days=180, coming=30):
    """A daily bill grows by 1 a day from 500, and is lower at weekends. `coming_bills` has the days yet to come."""
    day = START + np.arange(-days, coming)
    noise = 30 * persistent(rng, len(day), 0.5)
    bill = 500 + np.arange(len(day)) - 100 * ~np.is_busday(day) + noise
    return {"bills": {"day": day[:days], "cost": bill[:days]}, "coming_bills": {"cost": bill[days:]}}


# The tests below enrol users evenly, and their logs end on the last day.


def enrolled(rng, users, days, unit="user_id"):
    """Who got the variant, when each was exposed, and the log that says so."""
    treated, seen = rng.random(users) < 0.5, rng.uniform(0, days, users)
    return treated, seen, {unit: np.arange(users), "arm": arms(treated), "seen_at": timestamps(seen)}


def events_between(rng, rates, starts, end):
    """The user and the time of each event, where each user has their own daily rate from their own start."""
    user = rows_of(rng.poisson(rates * (end - starts)))
    return user, rng.uniform(starts[user], end)


def anonymous_ids(rng, devices=12_000):
    """The new page has 45% of devices log in, in place of 30%, and 18% buy, in place of 15%."""
    treated, seen, log = enrolled(rng, devices, 14, "device_id")
    doubt = rng.random(devices)
    known = np.flatnonzero(doubt < np.where(treated, 0.45, 0.3))
    buyer = np.flatnonzero(doubt < np.where(treated, 0.18, 0.15))
    return {
        "device_exposures": log,
        "logins": {"device_id": known, "user_id": known + devices, "logged_in_at": timestamps(seen[known] + 0.001)},
        "checkouts": {"user_id": buyer + devices, "paid_at": timestamps(seen[buyer] + 0.002)},
    }


def attributes(rng, users=6000):
    """The variant raises everyone's plays by 20%, and moves the keenest free users to the paid plan."""
    treated, seen, log = enrolled(rng, users, 14)
    keenness = rng.gamma(2, 0.25, users)
    user, played = events_between(rng, keenness * np.where(treated, 1.2, 1), seen, 14)
    paid = rng.random(users) < 0.2
    upgraded = np.flatnonzero(treated & ~paid & (keenness > 0.7))
    changes = {
        "user_id": np.append(np.arange(users), upgraded),
        "plan": arms(np.append(paid, ~paid[upgraded]), "paid", "free"),
        "changed_at": timestamps(np.append(np.full(users, -30.0), seen[upgraded] + 0.01)),
    }
    return {
        "player_exposures": log,
        "plan_changes": changes,
        "plays": {"user_id": user, "played_at": timestamps(played)},
    }


def bots(rng, users=4000):
    """The variant raises people's clicks by 20%. One user in 200 is a bot, which clicks 30 times a day regardless."""
    treated, seen, log = enrolled(rng, users, 14)
    is_bot = rng.random(users) < 0.005
    rates = np.where(is_bot, 30, rng.gamma(4, 0.25, users))
    before = events_between(rng, rates, np.full(users, -7.0), 0)
    after = events_between(rng, rates * np.where(treated & ~is_bot, 1.2, 1), seen, 14)
    user, clicked = map(np.concatenate, zip(before, after, strict=True))
    return {"feed_exposures": log, "clicks": {"user_id": user, "clicked_at": timestamps(clicked)}}


def two_tables(rng, users=6000):
    """The variant brings 30% more visits, and 24% of them end in a booking, in place of 20%. Prices stay the same."""
    treated, seen, log = enrolled(rng, users, 14)
    user, visited = events_between(rng, rng.gamma(2, 0.25, users) * np.where(treated, 1.3, 1), seen, 14)
    booked = rng.random(len(user)) < np.where(treated[user], 0.24, 0.2)
    prices = rng.gamma(4, 25, booked.sum())
    return {
        "search_exposures": log,
        "visits": {"user_id": user, "visited_at": timestamps(visited)},
        "bookings": {"user_id": user[booked], "booked_at": timestamps(visited[booked]), "price": prices},
    }


def ordered_funnel(rng, users=12_000):
    """The variant has 45% watch a demo, in place of 30%, and 18% then pay, in place of 15%. Half have paid earlier."""
    treated, seen, log = enrolled(rng, users, 14)
    doubt = rng.random(users)
    viewer = np.flatnonzero(doubt < np.where(treated, 0.45, 0.3))
    early, late = np.flatnonzero(rng.random(users) < 0.5), np.flatnonzero(doubt < np.where(treated, 0.18, 0.15))
    paid_at = timestamps(np.append(seen[early] + 0.001, seen[late] + 0.003))
    return {
        "demo_exposures": log,
        "demos": {"user_id": viewer, "watched_at": timestamps(seen[viewer] + 0.002)},
        "payments": {"user_id": np.append(early, late), "paid_at": paid_at},
    }


def activation(rng, users=12_000):
    """The variant's users start a trial days sooner. In both arms 60% start, and half of them are there on day 7."""
    treated, seen, log = enrolled(rng, users, 21)
    started = seen + np.where(treated, rng.uniform(0.01, 0.2, users), rng.uniform(2, 2.9, users))
    opened = started + rng.uniform(7.01, 7.99, users)
    starts = (rng.random(users) < 0.6) & (started < 21)
    starter, stayer = np.flatnonzero(starts), np.flatnonzero(starts & (rng.random(users) < 0.5) & (opened < 21))
    return {
        "signup_exposures": log,
        "trials": {"user_id": starter, "started_at": timestamps(started[starter])},
        "sessions": {"user_id": stayer, "opened_at": timestamps(opened[stayer])},
    }


def interaction(rng, users=4000):
    """The new coupon adds 2 to a basket under the old banner, and takes 1 off under the new one."""
    treated, seen, log = enrolled(rng, users, 14)
    new_banner = rng.random(users) < 0.5
    both = {
        "user_id": np.tile(log["user_id"], 2),
        "test": np.repeat(["banner", "coupon"], users),
        "arm": np.append(arms(new_banner), log["arm"]),
        "seen_at": timestamps(np.append(seen - 0.001, seen)),
    }
    totals = rng.normal(20, 4, users) + treated * np.where(new_banner, -1, 2)
    return {
        "all_exposures": both,
        "baskets": {"user_id": log["user_id"], "bought_at": timestamps(seen + 0.001), "total": totals},
    }


RECIPES = [
    *(conversion, retention, funnel, latency, triggered, non_compliance, holdout, quarter),
    *(switchback, geo, difference_in_differences, dashboard, survey),
    *(concentration, models, pass_at_k, leaderboard, ratings, cost),
    *(anonymous_ids, attributes, bots, two_tables, ordered_funnel, activation, interaction),
]


def database(recipes=RECIPES, seed=0, connection=None):
    """A connection that has the recipes' tables."""
    connection = connection or duckdb.connect()
    for recipe in recipes:
        for name, columns in recipe(np.random.default_rng(seed)).items():
            connection.register(name, pa.table(columns))
    return connection
