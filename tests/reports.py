"""Results built by hand, for the tests of reports."""

import datetime
import io
import math

import numpy as np
import pyarrow as pa
import pytest

from duckboot.analysis.experiment.verdicts import assign_role, decide
from duckboot.api.result import Result
from duckboot.notes import Note
from duckboot.report import terminal
from duckboot.report.document import Document, Exhibit
from duckboot.request import spec
from duckboot.results.result_rows import OnDemand, ReportFacts
from duckboot.results.rows import Comparison, Interval, columns

TAIL = {"method": "bca", "scheme": "multinomial", "level": 0.95, "resamples": 2000, "seed": 0}
HOSTILE = [
    "<script>alert(1)</script>",
    "<img src=x onerror=f()>",
    "[red]a[/red]",
    r"$\nope{x}$",
    "=1+1",
    "\x1b[31mred\x9b",
    "a|b\nc",
    "_[x](y)*",
    "日本語 --> &amp;",
]


def remarks(*sentences):
    return [Note("check_finding", text=each) for each in sentences]


def interval(estimate, margin, metric="avg(x)", group=None, **rest):
    ends = {"low": estimate - margin, "high": estimate + margin, "std_error": margin / 1.96}
    return Interval(group=group or {}, metric=metric, estimate=estimate, n=500, units=500, **TAIL, **ends | rest)


def comparison(base, difference, margin, metric="avg(x)", group=None, **rest):
    figures = {"variant": "B", "control": "A", "variant_units": 45_489, "control_units": 44_700}
    figures |= {"control_estimate": base, "variant_estimate": base + difference, "std_error": margin / 1.96}
    for end, value in (("", difference), ("_low", difference - margin), ("_high", difference + margin)):
        figures |= {f"difference{end}": value, f"lift{end}": value / abs(base) if base else None}
    p = math.erfc(abs(difference) / margin * 1.96 / 2**0.5)
    verdict = "inconclusive" if abs(difference) <= margin else "higher" if difference > 0 else "lower"
    figures |= {"p_value": p, "p_adjusted": p, "verdict": verdict}
    return Comparison(group=group or {}, metric=metric, **TAIL, **figures | rest)


def result_of(*rows, **options):
    compares = isinstance(rows[0], Comparison)
    options |= {"by": list(rows[0].group), "resamples": 2000} | ({"variant": "arm"} if compares else {})
    request = spec.build_spec("compare" if compares else "ci", [row.metric for row in rows[:9]], options)
    extras = [] if compares else [row.for_reports() for row in rows]
    for row in rows if compares else ():
        assign_role(request.decision, row, row.metric)
        extras.append(row.for_reports())
    table = pa.Table.from_pylist([row.group | {name: row[name] for name in columns(request)} for row in rows])

    def distribution(position):
        row = rows[position]
        noise = np.random.default_rng(0).normal(size=0 if row.std_error is None else 2000)
        values = ((row.difference if compares else row.estimate) or 0) + (row.std_error or 0) * noise
        return (
            {"difference": values, "lift": values / (abs(row.control_estimate or 0) or 1)}
            if compares
            else {"estimate": values}
        )

    on_demand = OnDemand(lambda: "SELECT '</pre>'", lambda: pytest.fail("drawn again"), distribution)
    return Result(request, table, on_demand, ReportFacts(extras))


def written(rows, kind, **details):
    file = io.BytesIO()
    Document([Exhibit(rows, **details)], "duckboot ci 'postgres://me:hunter2@db/x?api_token=hunter2'").write(kind, file)
    return file.getvalue()


def hostile():
    rows = [
        comparison(
            10, 1, 2, HOSTILE[3] + HOSTILE[0], {HOSTILE[1]: each}, variant=each, notes=remarks(f"Look at {each}.")
        )
        for each in HOSTILE
    ]
    return result_of(*rows)


def awkward():
    """Every way in which a figure can be missing or open."""
    nothing = dict.fromkeys(("difference_low", "difference_high", "lift_low", "lift_high", "std_error", "p_value"))
    nothing |= {
        "p_adjusted": None,
        "verdict": "inconclusive",
        "flags": ["single_unit"],
        "notes": remarks("One unit. Get more."),
    }
    return result_of(
        comparison(10, 1, 0.5, group={"g": "plain"}),
        comparison(10, 1, 0.5, group={"g": "open"}, difference_high=math.inf, lift_high=math.inf),
        comparison(10, 2, 3, group={"g": "also plain"}),
        comparison(0, 1, 2, "avg(rare)", group={"g": "zero"}),
        comparison(1, 1, 2, group={"g": "near zero"}, lift_low=-math.inf, lift_high=math.inf),
        comparison(10, 1, 1, group={"g": None}, **nothing),
        Comparison(group={"g": None}, metric="avg(void)", variant="B", control="A", **TAIL),
    )


def daily():
    days = [datetime.date(2026, 11, 1) + datetime.timedelta(each) for each in range(30)]
    rows = [
        interval(10 + 3 * arm + math.sin(number), 1, group={"day": day, "arm": name})
        for number, day in enumerate(days)
        for arm, name in enumerate(["_a", "$b$"])
    ]
    return result_of(*rows)


def crowd():
    effects = np.random.default_rng(1).normal(size=500)
    return result_of(*(comparison(20, each, 2, group={"shop": f"shop {n}"}) for n, each in enumerate(effects)))


def shown(result):
    """The text of each output for people."""
    files = {kind: written(result, kind).decode() for kind in ("md", "html", "svg")}
    return files | {"terminal": terminal.text(result), "notebook": result._repr_html_()}


LABELS = [
    "checkout_flow_experiment_alpha_mobile_web_returning_users",
    "checkout_flow_experiment_gamma_mobile_web_returning_users",
    "المملكة العربية السعودية",
    "北京市海淀区中关村科技园区",
    "Nutzerinnen und Nutzer mit Dauerauftrag und einer sehr langen Bezeichnung",
    "NULL",
    None,
]
GOALS = {"goals": {"orders": "higher", "delay": "lower"}, "margins": {"delay": 0.02}}


def labelled():
    rows = (comparison(1_000_040, 9, 2 + n, group={"g": g}, variant=LABELS[2]) for n, g in enumerate(LABELS))
    return result_of(*rows)


def decided(*rows, days_left=0, **options):
    """With the goals above, and the decisions that the verdicts lead to."""
    request = result_of(*rows, **GOALS | options).spec
    groups = {}
    for row in rows:
        row.p_adjusted = row.p_value if row.metric_role == "primary" else None
        groups.setdefault(str(row.group), []).append(row)
    for own in groups.values():
        decide(request.decision, own, days_left)
    return result_of(*rows, **GOALS | options)


def orders(change, verdict, **rest):
    return comparison(10, change, 0.5, "orders", verdict=verdict, **rest)


def delay(margin=0.1, verdict="non_inferior", **rest):
    return comparison(10, 0, margin, "delay", verdict=verdict, **rest)


def win():
    """Among thirty metrics, with a lucky one first."""
    others = [comparison(10, 0.1 if n else 2, 1, f"other {n}") for n in range(28)]
    return decided(*others, orders(1, "better"), delay(), primary="orders")


def loss():
    return decided(orders(-1, "worse"), delay())


def uncleared():
    return decided(orders(1, "better"), delay(0.4, "inconclusive"))


def broken_split():
    fault = {"flags": ["sample_ratio"], "notes": remarks("The arms' sizes do not match. Find out why.")}
    return decided(orders(1, "invalid", **fault), delay(verdict="invalid", **fault), split="equal")


def young():
    look = {"look": datetime.date(2026, 11, 6)}
    rows = orders(0.4, "inconclusive", **look), delay(2, "inconclusive", **look)
    return decided(*rows, days_left=23, sequential="28 days", event_time="at")


def harmed_segment():
    """The harm has the largest p-value."""
    whole = {"group": {"country": None}, "flags": ["overall"]}
    rows = [orders(1, "better", **whole), delay(**whole)]
    for country in ("DE", "ES", "FR", "IN", "BR", "JP", "UK", "US"):
        is_harmed, group = country == "BR", {"group": {"country": country}}
        gap = (
            {"lift_gap": -0.2, "lift_gap_p_value": 1e-4} if is_harmed else {"lift_gap": 0.03, "lift_gap_p_value": 0.04}
        )
        rows += [orders(-0.8 if is_harmed else 1.2, "worse" if is_harmed else "better", **group, **gap)]
        rows += [delay(0.5, "inconclusive", **group)]
    return decided(*rows, heterogeneity=True)
