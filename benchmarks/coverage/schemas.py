"""These are the simulated databases on which analysts' queries are tried. In each, a unit's rows are alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
from scipy.special import expit

from benchmarks.coverage.shop import NESTED_IDS, SAMPLED, START, database_of, shop

_MARTS = """
    CREATE VIEW order_mart AS
    WITH paid AS (SELECT order_id, sum(amount) AS amount FROM payments GROUP BY order_id)
    SELECT orders.id AS order_id, customer_id, ordered, status, amount
    FROM orders LEFT JOIN paid ON orders.id = order_id;
    CREATE VIEW customer_mart AS
    WITH history AS (
        SELECT customer_id, min(ordered) AS first_order, count(*) AS orders, sum(amount) AS lifetime_value
        FROM order_mart GROUP BY customer_id)
    SELECT id AS customer_id, segment, first_order, coalesce(orders, 0) AS orders, lifetime_value
    FROM customers LEFT JOIN history ON id = history.customer_id"""


@dataclass(frozen=True)
class Schema:
    """A schema is a database, with the `unit` that `query` is given and what brute force needs to resample it."""

    connect: Callable[[], duckdb.DuckDBPyConnection]
    unit: str | dict[str, str]
    owners: Mapping[str, str]  # for each sampled table, SQL for a row's unit; the first table has every unit
    ids: Sequence[str]  # the columns that get new values in each copy of a unit


def software(accounts: int = 400) -> duckdb.DuckDBPyConnection:
    """Return accounts that pay monthly until they leave, and their support tickets."""
    rng = np.random.default_rng(11)
    ids, seats = np.arange(accounts), rng.lognormal(2.5, 0.6, accounts)
    months = np.minimum(rng.geometric(0.12, accounts), 6)
    payers, askers = np.repeat(ids, months), np.repeat(ids, rng.poisson(1 + seats / 10))
    mood = rng.normal(0, 1, accounts)[askers]
    return database_of(
        accounts={
            "account_id": ids,
            "plan": rng.choice(["basic", "team"], accounts),
            "region": rng.choice(["east", "north", "west"], accounts, p=[0.6, 0.25, 0.15]),
            "seats": seats,
        },
        invoices={
            "account_id": payers,
            "month": np.concatenate([np.arange(count) for count in months]),
            "amount": 10 * seats[payers] * rng.lognormal(0, 0.25, len(payers)),
        },
        tickets={
            "account_id": askers,
            "priority": rng.choice(["high", "low"], len(askers)),
            "hours": rng.lognormal(2 - 0.3 * mood, 0.6),
            "rating": rng.binomial(10, expit(1 + 0.6 * mood)),
        },
    )


def marts(customers: int = 400) -> duckdb.DuckDBPyConnection:
    """Return customers, orders, and payments and items that know only their order, under views as dbt builds them."""
    rng = np.random.default_rng(12)
    ids, spend = np.arange(customers), rng.lognormal(2.5, 0.5, customers)
    buyers = np.repeat(ids, rng.poisson(rng.gamma(3, 0.7, customers)))
    orders = np.arange(len(buyers))
    paid, filled = (np.repeat(orders, 1 + rng.poisson(extra, len(orders))) for extra in (0.3, 1))
    connection = database_of(
        customers={"id": ids, "segment": rng.choice(["home", "office"], customers)},
        orders={
            "id": orders,
            "customer_id": buyers,
            "ordered": START + rng.integers(85, size=len(orders)),
            "status": rng.choice(["completed", "shipped", "returned"], len(orders), p=[0.6, 0.2, 0.2]),
        },
        payments={
            "order_id": paid,
            "method": rng.choice(["card", "coupon", "transfer"], len(paid), p=[0.6, 0.15, 0.25]),
            "amount": spend[buyers[paid]] * rng.lognormal(0, 0.4, len(paid)),
        },
        items={
            "order_id": filled,
            "sku": rng.binomial(5, 0.3, len(filled)),
            "quantity": 1 + rng.poisson(spend[buyers[filled]] / 15),
        },
    )
    return connection.execute(_MARTS)


def models(documents: int = 150) -> duckdb.DuckDBPyConnection:
    """Return two models' three attempts at each of two questions on every document."""
    rng = np.random.default_rng(13)
    question, model, attempt = (axis.ravel() for axis in np.indices((2 * documents, 2, 3)))
    document = question // 2
    ease: Any = rng.normal(0, 1, documents)[document] + rng.normal(0, 1, 2 * documents)[question] + 0.7 * model
    return database_of(
        attempts={
            "document_id": document,
            "question_id": question,
            "subject": rng.choice(["law", "maths", "physics"], documents)[document],
            "model": np.array(["small", "large"])[model],
            "attempt": attempt,
            "passed": rng.binomial(1, expit(ease)),
            "confidence": expit(rng.normal(ease, 1)),
            "tokens": rng.lognormal(5 - 0.2 * ease, 0.4),
        }
    )


_BUYER = "(SELECT customer_id FROM orders WHERE orders.id = order_id)"
SCHEMAS = {
    "shop": Schema(shop, "user_id", SAMPLED, NESTED_IDS),
    "software": Schema(
        software, "account_id", dict.fromkeys(["accounts", "invoices", "tickets"], "account_id"), ["account_id"]
    ),
    "marts": Schema(
        marts,
        {"customers": "id", "orders": "customer_id"},
        {"customers": "id", "orders": "customer_id", "payments": _BUYER, "items": _BUYER},
        ["id", "customer_id", "order_id"],
    ),
    "models": Schema(models, "document_id", {"attempts": "document_id"}, ["document_id", "question_id"]),
}
