"""How often does each recipe of docs/cookbook.md cover the simulated truth, and how often does the obvious way?

The recipes are read from the page, so what is measured is what it shows.

    python -m benchmarks.cookbook [DATA_SETS] [RECIPE ...]
"""

import contextlib
import io
import math
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import duckdb
import numpy as np
from scipy.special import ndtr, ndtri

import duckboot
from examples import simulated

PAGE = (Path(__file__).parents[1] / "docs" / "cookbook.md").read_text()
RESAMPLES = 1000
# The page's calls, with fewer resamples.
QUICK = SimpleNamespace(
    **{verb: partial(getattr(duckboot, verb), resamples=RESAMPLES) for verb in ("ci", "compare", "query")},
    shrink=duckboot.shrink,
)
Database = duckdb.DuckDBPyConnection


def section_of(heading: str) -> str:
    return PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def code_of(heading: str, language: str = "python") -> str:
    return re.findall(rf"^```{language}\n(.*?)^```", section_of(heading), re.S | re.M)[0]


def run_saved(recipe: str, db: Database) -> Any:
    """Return the result of a recipe in TOML, which is run below the page's [defaults]."""
    defaults = re.findall("```toml\n(.*?)```", PAGE, re.S)[0]
    with TemporaryDirectory() as folder:
        path = Path(folder, "recipe.toml")
        path.write_text(f"{defaults}resamples = {RESAMPLES}\n{recipe}")
        [result] = duckboot.run(path, connection=db).values()
    return result


@dataclass(frozen=True)
class Recipe:
    heading: str
    tables: Callable[..., Any]
    truth: float | Callable[[Database], float]
    obvious: Callable[..., Any]  # takes the connection as a keyword
    figure: str = "estimate"  # or difference, or lift
    rows: tuple[int, ...] = (0,)  # those of the result that must cover the truth
    flags: tuple[str, ...] = ()  # those that the page tells its reader to expect
    by_halves: bool = False  # if so, it keeps its default, since `resamples` would ask for that many pairs

    def result(self, db: Database) -> Any:
        if "```toml" in section_of(self.heading):
            return run_saved(code_of(self.heading, "toml"), db)
        return self.variables(db)["result"]

    def variables(self, db: Database) -> dict[str, Any]:
        """Run the recipe's Python, and return the variables that it sets."""
        names = {"duckboot": duckboot if self.by_halves else QUICK, "db": db}
        with contextlib.redirect_stdout(io.StringIO()):
            exec(code_of(self.heading), names)
        return names

    def answer(self, result: Any) -> list[Any]:
        return [result[place] for place in self.rows]

    def true_value(self, db: Database) -> float:
        return self.truth(db) if callable(self.truth) else self.truth

    def bounds(self, row: Any) -> tuple[float, float]:
        prefix = "" if self.figure == "estimate" else f"{self.figure}_"
        return getattr(row, f"{prefix}low"), getattr(row, f"{prefix}high")

    def covers(self, rows: Any, db: Database) -> bool:
        truth = self.true_value(db)
        return all(low <= truth <= high for low, high in map(self.bounds, rows))


def ci(source: str, metric: str, **options: Any) -> Callable[..., Any]:
    return partial(QUICK.ci, source, metric, **options)


def compare(source: str, metric: str, **options: Any) -> Callable[..., Any]:
    return partial(QUICK.compare, source, metric, **{"variant": "arm"} | options)


def from_logs(source: str, event_time: str, assignments: str, metric: str, **options: Any) -> Callable[..., Any]:
    logs = {"assignments": assignments, "unit": "user_id", "exposed_at": "seen_at", "event_time": event_time}
    return compare(source, metric, **logs, **options)


def launches(db: Database) -> list[tuple[Any, float, float]]:
    """Return the row, the reach and the true lift of each of the quarter's tests that won."""
    tests = QUICK.compare("quarter", "avg(revenue)", variant="arm", experiment="test", connection=db)
    known = db.sql("SELECT reach, true_lift FROM reaches ORDER BY test").fetchall()
    return [(row, *known[row.test]) for row in tests if row.verdict == "higher"]


def true_total_of_launches(db: Database) -> float:
    return sum(reach * true_lift for _, reach, true_lift in launches(db))


def raw_total_of_launches(connection: Database) -> list[Any]:
    """Return the sum of the winners' own lifts, with the interval that their own errors give."""
    winners = launches(connection)
    total = sum(reach * row.lift for row, reach, _ in winners)
    margin = math.hypot(*(reach * (row.lift_high - row.lift_low) / 2 for row, reach, _ in winners))
    return [SimpleNamespace(estimate=total, low=total - margin, high=total + margin)]


def average_of_stored_decile(connection: Database) -> Any:
    """Return the fifth decile's average, from a table in which each customer's decile is fixed."""
    stored = connection.sql("SELECT spent, ntile(10) OVER (ORDER BY spent) AS decile FROM spending").to_arrow_table()
    return QUICK.ci(stored, "avg(spent)", where="decile = 5")


def place_as_it_fell(connection: Database) -> list[Any]:
    """Return the best model's place on the leaderboard, as an interval with no width."""
    models = connection.sql("SELECT model FROM marks GROUP BY model ORDER BY avg(mark) DESC").fetchall()
    place = models.index(("a",)) + 1
    return [SimpleNamespace(estimate=place, low=place, high=place)]


def rating_without_ties(connection: Database) -> list[Any]:
    """Return the best model's rating, by the page's recipe on only the votes that had a winner."""
    names = {"duckboot": QUICK, "db": connection}
    exec(code_of("Ratings from preferences").replace("FROM votes", "FROM votes WHERE winner <> 'tie'"), names)
    return [names["result"][3]]


TODAYS_PLANS = "SELECT user_id, arg_max(plan, changed_at) AS plan FROM plan_changes GROUP BY user_id"
MANY_CLICKS = "SELECT user_id FROM clicks WHERE clicked_at >= '2026-11-02' GROUP BY user_id HAVING count(*) > 15"
BOTH_STEPS = "SELECT user_id, paid_at FROM payments SEMI JOIN demos USING (user_id)"
EVER_ORDERED = "SELECT arm, user_id IN (SELECT user_id FROM orders) AS converted FROM exposures"
TILES = re.findall(r'"""(.*)"""', code_of("A KPI dashboard"), re.S)[0]
RECIPES = {
    recipe.tables.__name__: recipe
    for recipe in [
        Recipe(
            "Conversion within 7 days",
            simulated.conversion,
            math.expm1(-7 * 0.06) / math.expm1(-7 * 0.04) - 1,
            compare(EVER_ORDERED, "avg(converted)"),
            "lift",
        ),
        Recipe(
            "Retention",
            simulated.retention,
            math.exp(-90 / 120),
            ci("subscriptions", "avg(days >= 90)"),
            rows=(1,),
        ),
        Recipe(
            "A funnel",
            simulated.funnel,
            0.2,
            compare("steps", "count_if(step = 'paid') / count_if(step = 'cart')", unit="user_id"),
            "lift",
            (1,),
        ),
        Recipe(
            "p95 latency",
            simulated.latency,
            200 * math.exp(0.5 * ndtri(0.95)),
            ci("requests", "quantile_cont(ms, 0.95)"),
        ),
        Recipe(
            "A triggered analysis",
            simulated.triggered,
            0.15,
            compare("visitors", "avg(revenue)", where="searched OR arm = 'control'"),
            "lift",
        ),
        Recipe("Non-compliance", simulated.non_compliance, 3, ci("offers", "regr_slope(revenue, used)")),
        Recipe(
            "A holdout",
            simulated.holdout,
            0.3,
            compare("purchases", "avg(sum(revenue))", unit="user_id", control="holdout"),
            "lift",
        ),
        Recipe("A quarter's launches", simulated.quarter, true_total_of_launches, raw_total_of_launches),
        Recipe("A switchback", simulated.switchback, -0.6, compare("rides", "avg(wait)"), "difference"),
        Recipe("A geo test", simulated.geo, 0.1, compare("regional_sales", "avg(sales)", where="during"), "lift"),
        Recipe(
            "Difference in differences",
            simulated.difference_in_differences,
            4,
            compare(
                "SELECT *, week >= 0 AS later FROM store_weeks WHERE arm = 'refitted'",
                "avg(sales)",
                variant="later",
                control=False,
                unit="store",
            ),
            "difference",
        ),
        Recipe(
            "A KPI dashboard",
            simulated.dashboard,
            0,
            partial(QUICK.query, TILES, unit="user_id"),
            rows=tuple(range(12)),
        ),
        Recipe("A survey", simulated.survey, 0.54, ci("answers", "avg(agrees)")),
        Recipe(
            "Concentration and deciles",
            simulated.concentration,
            10 * math.exp(0.5) * (ndtr(-1) - ndtr(ndtri(0.4) - 1)),  # the fifth decile's average
            average_of_stored_decile,
            rows=(8,),
            flags=("heavy_tails",),
            by_halves=True,
        ),
        Recipe(
            "Models on one test set",
            simulated.models,
            ndtr(1.3 / math.sqrt(2)) - ndtr(1.44 / math.sqrt(2)),  # the small model's AUC less the large one's
            compare("scores", "auc(label, score)", variant="model", control="large", where="model <> 'medium'"),
            "difference",
            (1,),
        ),
        Recipe(
            "Pass@k on clustered questions",
            simulated.pass_at_k,
            1 - 1.2 * 2.2 * 3.2 / 24,
            ci("attempts", "1 - (1 - avg(passed)) ** 3", unit="document"),
        ),
        Recipe("A leaderboard", simulated.leaderboard, 1, place_as_it_fell, rows=(1,), flags=("near_ties",)),
        Recipe(
            "Ratings from preferences",
            simulated.ratings,
            150,
            rating_without_ties,
            rows=(3,),
        ),
        Recipe(
            "Next month's cost",
            simulated.cost,
            lambda db: db.sql("SELECT sum(cost) FROM coming_bills").fetchall()[0][0],
            ci("bills", "30 * avg(cost)"),
        ),
        Recipe(
            "Anonymous ids that later log in",
            simulated.anonymous_ids,
            0.2,
            from_logs(
                "checkouts", "paid_at", "FROM device_exposures JOIN logins USING (device_id)", "avg(count(*) > 0)"
            ),
            "lift",
        ),
        Recipe(
            "User attributes",
            simulated.attributes,
            0.2,
            from_logs(
                "plays",
                "played_at",
                f"FROM player_exposures JOIN ({TODAYS_PLANS}) USING (user_id) WHERE plan = 'free'",
                "avg(count(*))",
            ),
            "lift",
        ),
        Recipe(
            "Bots",
            simulated.bots,
            0.2,
            from_logs(
                "clicks",
                "clicked_at",
                f"FROM feed_exposures ANTI JOIN ({MANY_CLICKS}) USING (user_id)",
                "avg(count(*))",
            ),
            "lift",
        ),
        Recipe(
            "A ratio across two tables",
            simulated.two_tables,
            0.2,
            from_logs(
                "FROM visits JOIN bookings USING (user_id)", "visited_at", "search_exposures", "sum(price) / count(*)"
            ),
            "lift",
        ),
        Recipe(
            "An ordered funnel",
            simulated.ordered_funnel,
            0.2,
            from_logs(BOTH_STEPS, "paid_at", "demo_exposures", "avg(count(*) > 0)"),
            "lift",
        ),
        Recipe(
            "Windows from an activation event",
            simulated.activation,
            0,
            from_logs("sessions", "opened_at", "signup_exposures", "avg(count(*) > 0)"),
            "lift",
        ),
        Recipe(
            "Two tests that interact",
            simulated.interaction,
            -1,
            from_logs("baskets", "bought_at", "all_exposures", "avg(sum(total))", where="test = 'coupon'"),
            "difference",
            (2,),
        ),
    ]
}


def main(data_sets: int, names: list[str]) -> None:
    """The obvious way misses so often that a fifth as many data sets show it."""
    db = duckdb.connect(config={"threads": 1})
    for name in names or RECIPES:
        recipe, right, obvious = RECIPES[name], [], []
        for seed in range(1, data_sets + 1):
            simulated.database([recipe.tables], seed, db)
            right.append(recipe.covers(recipe.answer(recipe.result(db)), db))
            if seed % 5 == 0:
                obvious.append(recipe.covers(recipe.obvious(connection=db), db))
        print(f"| {recipe.heading} | {data_sets:,} | {np.mean(right):.1%} | {np.mean(obvious):.0%} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400, sys.argv[2:])
