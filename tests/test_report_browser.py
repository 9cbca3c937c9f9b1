"""Pages as browsers lay them out."""

import base64
import datetime
import html
import json
import os
import re
import shutil
import socket
import subprocess
import time
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import reports
from reports import HOSTILE, LABELS, comparison, interval, result_of, written

import duckboot
from duckboot.report import page as pages
from duckboot.report.document import Exhibit

AUDIT = Path(__file__).with_name("page_audit.js").read_text()
PHONE, TIGHT, DESKTOP = 390, 900, 1280  # the second is about the least at which rows keep their columns
SPOILT = "<style>td.verdict, .verdict b { display: none !important } h1 { white-space: nowrap }</style>"


def night():
    """A page of four experiments, of which one is broken and one is running."""
    running = reports.young()
    for row in running:
        row.test_day = 5
    results = {"won": reports.win(), "broken": reports.broken_split(), "unsure": reports.uncleared(), "young": running}
    return pages.document([Exhibit(result, name) for name, result in results.items()])


@cache
def first_week():
    """A sequential test in its first week, in which the metric `later` has no data yet."""
    rng = np.random.default_rng(0)
    rows = {"arm": np.tile(["control", "new"], 200), "day": np.datetime64("2026-11-02") + np.arange(400) // 100}
    rows |= {"x": rng.gamma(9, size=400), "y": rng.gamma(9, size=400), "z": pa.nulls(400, pa.float64())}
    metrics = ["avg(z) AS later", "avg(x) AS orders", "avg(y) AS delay"]
    daily = {"sequential": "28 days", "event_time": "day", "as_of": "2026-11-06", "history": True}
    return duckboot.compare(pa.table(rows), metrics, variant="arm", resamples=200, **daily, **reports.GOALS)


@cache
def gallery():
    """A page of each kind."""
    rng = np.random.default_rng(0)
    rows = {"x": rng.gamma(4, size=120), "arm": np.tile(LABELS[:3], 40), "t": np.arange(120)}
    fast = {"resamples": 200, "independent": True}
    others = [
        duckboot.compare(rows, "avg(x)", variant="arm", against="all", **fast),
        duckboot.ci(rows, "survival(x, true, [1, 3, 5])", by="arm", **fast),
        duckboot.forecast(rows, "sum(x)", time="t", periods=3, resamples=200),
        result_of(interval(1_000_040.5, 3, LABELS[0]), interval(-3e-9, 1e-9, LABELS[3])),
    ]
    plans = duckboot.power(rows, f'avg(x) AS "{LABELS[0]}"', lift=0.1, splits=0, **fast)
    parts = [*map(Exhibit, others), Exhibit(plans.to_arrow(), sheet=plans.sheet())]
    checks = duckboot.check(rows, "avg(x)", **fast)
    parts.append(Exhibit(checks.to_arrow(), sheet=checks.sheet()))
    many = result_of(*(comparison(20, n / 50, 2, group={"shop": f"shop {n}"}) for n in range(200)))
    builders = "win harmed_segment labelled hostile awkward daily".split()
    found = {name: written(getattr(reports, name)(), "html", title="W" * 90).decode() for name in builders}
    lifts = (comparison(10, 1, 2, f"metric {m}", {"g": g}) for m in range(4) for g in range(2 + 4 * m))
    found["lifts"] = written(result_of(*lifts), "html").decode()
    found["first week"] = written(first_week(), "html").decode()
    return found | {"many": written(many, "html").decode(), "others": pages.document(parts), "night": night()}


def harness():
    """One page that holds all the others at each width, and audits them. The spoilt one shows that the audit sees."""
    shown = gallery() | {"spoilt": gallery()["labelled"] + SPOILT}
    frames = "".join(f'<iframe name="{name}" srcdoc="{html.escape(text)}"></iframe>' for name, text in shown.items())
    script = f"""{AUDIT}
        function faults() {{
          const found = {{}};
          for (const frame of document.querySelectorAll("iframe")) {{
            found[frame.name] = {[PHONE, TIGHT, DESKTOP]}.flatMap(width => {{
              frame.width = width;
              frame.getBoundingClientRect();
              return audit(frame.contentWindow).map(fault => `at ${{width}}, ${{fault}}`);
            }});
          }}
          return found;
        }}"""
    return f'<!DOCTYPE html><meta charset="utf-8"><script>{script}</script>{frames}'


@pytest.fixture(scope="module")
def page():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on the PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"]).new_page()


class Firefox:
    """Drives Firefox by its own protocol, Marionette, in which a message is its length, a colon and JSON."""

    def __init__(self, connection, folder):
        self._stream, self._path = connection.makefile("rwb"), folder / "page.html"
        self._receive()
        self._ask("NewSession", timeouts={"script": 300_000})

    def _receive(self):
        length = b""
        while (digit := self._stream.read(1)).isdigit():
            length += digit
        return json.loads(self._stream.read(int(length)))

    def _ask(self, command, **values):
        message = json.dumps([0, 1, f"WebDriver:{command}", values]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, answer = self._receive()
        assert error is None
        return answer.get("value")

    def set_content(self, text):
        self._path.write_text(text, encoding="utf-8")
        self._ask("Navigate", url=self._path.as_uri())

    def evaluate(self, expression):
        return self._ask("ExecuteScript", script=f"return {expression}", args=[])

    def pdf(self, width, height):
        size = {"width": float(width.removesuffix("cm")), "height": float(height.removesuffix("cm"))}
        return base64.b64decode(self._ask("Print", page=size))


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    if not (program := shutil.which("firefox") or shutil.which("firefox-esr")):
        pytest.skip("Firefox is not on the PATH")
    folder = tmp_path_factory.mktemp("firefox")
    settings = {"marionette.port": 0, "network.dns.disabled": True, "dom.max_script_run_time": 0}
    lines = (f'user_pref("{name}", {json.dumps(to)});\n' for name, to in settings.items())
    (folder / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--offline", "--marionette", "--profile", folder]
    port, deadline = folder / "MarionetteActivePort", time.monotonic() + 300
    with subprocess.Popen(command, env=os.environ | {"HOME": str(folder)}) as process:
        try:
            while not (port.exists() and port.read_text()):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
            with socket.create_connection(("127.0.0.1", int(port.read_text())), timeout=300) as connection:
                yield Firefox(connection, folder)
        finally:
            process.terminate()


@pytest.fixture(params=["chromium", "firefox"])
def either(request):
    """Each browser in turn, for what both can do: set_content, evaluate and pdf."""
    if request.param == "firefox":
        return request.getfixturevalue("firefox")
    page = request.getfixturevalue("page")
    page.goto("about:blank")
    return page


@pytest.mark.slow
def test_nothing_is_clipped_or_hidden(either):
    either.set_content(harness())
    found = either.evaluate("window.faults()")
    spoilt = found.pop("spoilt")
    assert {"at 390, hidden: higher", "at 390, the page scrolls sideways"} <= set(spoilt)
    assert found == dict.fromkeys(gallery(), [])


def show(page, text, width=PHONE, height=664):
    """A phone's screen, less its browser's bars."""
    page.set_viewport_size({"width": width, "height": height})
    page.goto("about:blank")
    page.set_content(text)


@pytest.mark.parametrize(
    ("build", "tone", "said"),
    [
        (reports.win, "good", ["Ship “B”", "every guardrail holds"]),
        (reports.loss, "bad", ["Do not ship “B”", "'orders' is worse"]),
        (reports.uncleared, "caution", ["Hold “B”: a guardrail is not cleared", "delay may be past its margin of +2%"]),
        (reports.broken_split, "caution", ["Do not act on the results", "do not match the planned split"]),
        (reports.young, "clear", ["Too early to call: keep testing “B”", "23 more days"]),
        (reports.harmed_segment, "caution", ["“B” wins overall, but does harm in BR", "orders is worse in BR"]),
    ],
)
def test_the_first_screen_leads_to_the_right_action(page, build, tone, said):
    show(page, written(build(), "html").decode())
    seen = page.locator(".decision, .said li").evaluate_all(
        "all => all.filter(each => each.getBoundingClientRect().bottom < innerHeight).map(each => each.innerText)"
    )
    assert seen[0].startswith(said[0]) and said[1] in " ".join(seen)
    assert page.locator(".decision").get_attribute("class") == f"decision {tone}"


def test_a_page_is_one_inert_file(page, tmp_path):
    path = tmp_path / "report.html"
    path.write_text(gallery()["hostile"], encoding="utf-8")
    own, troubles, requests = page.context.browser.new_page(), [], []
    for event in ("console", "pageerror", "dialog"):
        own.on(event, lambda trouble: troubles.append(trouble))
    own.on("request", lambda request: requests.append(request.url))
    own.goto(path.as_uri())
    assert troubles == [] and requests == [path.as_uri()] and own.locator("script, img").count() == 0
    text = own.text_content("body")
    assert "SELECT '</pre>'" in text and "seed 0" in text and "me:***@db" in text and "hunter2" not in text
    assert {each for each in HOSTILE if each.isprintable()} <= set(
        own.locator("td.level").evaluate_all("all => all.map(each => each.dataset.name)")
    )
    own.close()


def test_light_and_dark_follow_the_system_or_the_reader(page):
    def is_dark():
        ink = page.locator("h1").evaluate("each => getComputedStyle(each).color")
        return int(re.search(r"\d+", ink)[0]) > 128

    show(page, written(reports.loss(), "html").decode())
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.get_by_text("light", exact=True).click()
    assert not is_dark()
    page.emulate_media(color_scheme="light")
    page.get_by_text("dark", exact=True).click()
    assert is_dark()


def test_figures_keep_their_order_beside_arabic(page):
    rows = [comparison(10, 3, 1, group={"g": f"{LABELS[2]} {each}"}) for each in "ابتث"]
    show(page, written(result_of(*rows), "html").decode(), 4000)
    lefts = page.locator(".findings span").evaluate("""element => {
        const text = element.firstChild, range = document.createRange();
        return [...text.data.matchAll(/[(+%;]/g)].map(({index}) => {
          range.setStart(text, index); range.setEnd(text, index + 1); return range.getBoundingClientRect().left;
        });
    }""")
    assert len(lefts) == 15 and lefts == sorted(lefts)


def test_a_label_in_two_scripts_reads_as_it_was_typed(page):
    name = "خصم 20% على iPhone"
    show(page, written(result_of(comparison(10, 3, 1, variant=name)), "html").decode(), DESKTOP)
    lefts = page.locator("h1").evaluate(
        """(element, words) => words.map(word => {
          const text = element.firstChild, range = document.createRange(), start = text.data.indexOf(word);
          range.setStart(text, start); range.setEnd(text, start + word.length);
          return range.getBoundingClientRect().left;
        })""",
        ["iPhone", "على", "20", "خصم", "against"],
    )
    assert lefts == sorted(lefts)  # the name runs from right to left, and our words follow it


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_a_long_tables_axis_stays_in_view(page, width):
    show(page, gallery()["many"], width)
    page.get_by_text("shop 150", exact=True).scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 5000 and page.locator("thead").bounding_box()["y"] == pytest.approx(0, abs=1)


def test_the_overview_on_a_phone_labels_only_the_figures_that_it_has_and_leads_to_each_detail(page):
    show(page, gallery()["night"])
    assert page.locator(".overview td.level:visible").all_inner_texts() == ["5 of 28"]
    assert "delay is not cleared" in page.locator(".overview tr", has_text="unsure").inner_text()
    page.get_by_role("link", name="broken", exact=True).click()
    assert page.locator("h2", has_text="broken").bounding_box()["y"] == pytest.approx(0, abs=1)


def test_print_is_light_and_has_a_charts_figures_but_no_sql(page):
    show(page, gallery()["daily"], DESKTOP)
    figures, sql = page.locator(".forest"), page.locator(".generated")
    assert sql.is_visible() and not figures.is_visible()
    page.emulate_media(media="print", color_scheme="dark")
    seen = figures.is_visible(), sql.is_visible(), page.evaluate("getComputedStyle(document.body).colorScheme")
    page.emulate_media(media="null", color_scheme="light")
    assert seen == (True, False, "light")


def test_a_metric_with_no_data_yet_has_no_daily_path(page):
    show(page, gallery()["first week"])
    assert page.locator("figure h4").all_inner_texts() == ["orders", "delay (guardrail, margin +2%)"]
    assert "not compared" in page.locator("tr", has_text="later").inner_text()


def test_a_guardrails_lead_points_to_what_both_a_forest_plot_and_a_chart_draw(page):
    days = [datetime.date(2026, 11, day) for day in (1, 2, 3)]
    by_day = reports.decided(*(reports.delay(group={"day": day}) for day in days))
    for result in (reports.loss(), by_day):
        show(page, written(result, "html").decode())
        guardrails = page.locator("section", has_text="Guardrails")
        assert "the dashed line" in guardrails.locator(".lead").inner_text()
        assert guardrails.locator(".margin").first.evaluate("each => getComputedStyle(each).strokeDasharray") != "none"


def test_no_line_of_the_overviews_headline_ends_in_a_count(page):
    show(page, gallery()["night"])
    parted = page.locator(".overview h3").evaluate("""element => {
        const text = element.firstChild, range = document.createRange(), parted = [];
        for (let width = 200; width < 400; width += 5) {
          element.style.width = `${width}px`;
          for (const tally of text.data.matchAll(/(?<=[:;] )\\d\\s./g)) {
            range.setStart(text, tally.index); range.setEnd(text, tally.index + 3);
            parted.push(range.getClientRects().length > 1);
          }
        }
        return parted;
    }""")
    assert parted == [False] * 160


def printed_marks(browser, height):
    """Return the set of marks on each printed sheet. Mark k is a background of rgb(k, 0, 255)."""
    sheets = []
    for stream in re.findall(rb"stream\r?\n(x.*?)endstream", browser.pdf(width="21cm", height=f"{height}cm"), re.S):
        drawing = zlib.decompressobj().decompress(stream)
        if reds := re.findall(rb"([\d.]+) 0 1 rg", drawing):
            sheets.append({round(255 * float(red)) for red in reds})
    return sheets


def mark(browser, selector):
    """Mark each element that the selector finds with its place among them, and return which are headings."""
    return browser.evaluate(f"""[...document.querySelectorAll("{selector}")].map((element, place) => {{
        element.style.background = `rgb(${{place}}, 0, 255)`;
        return element.matches("h2, h3, h4, .heading") ? "heading" : "content";
    }})""")


def in_notebook(result):
    return f'<!DOCTYPE html><meta charset="utf-8"><body data-jp-theme-light="false">{result._repr_html_()}'


def experiments():
    rows = {"test": np.repeat(["a", "b"], 100), "arm": np.tile(["A", "B"], 100), "x": np.arange(200) % 7}
    options = {"variant": "arm", "control": "A", "experiment": "test", "goals": {"x": "higher"}, "resamples": 200}
    return duckboot.compare(rows, "avg(x) AS x", **options)


@pytest.mark.slow
def test_each_experiment_is_printed_from_the_top_of_a_sheet(either):
    for text, count in ((gallery()["night"], 4), (in_notebook(experiments()), 2)):
        either.set_content(text)
        mark(either, "article h2, .decision")
        assert printed_marks(either, 100) == [{2 * each, 2 * each + 1} for each in range(count)]


@pytest.mark.parametrize("name", ["first week", "harmed_segment", "lifts"])
@pytest.mark.slow
def test_no_printed_sheet_ends_in_a_heading(either, name):
    either.set_content(gallery()[name])
    kinds = mark(either, "h3, h4, tbody tr, .chart, .notes li, footer p")
    for height in (12, 13, 17, 19):
        sheets = printed_marks(either, height)
        assert set().union(*sheets) == set(range(len(kinds)))
        assert [kinds[max(sheet)] for sheet in sheets] == ["content"] * len(sheets), height


def test_each_printed_sheet_of_a_long_table_names_its_metric(either):
    either.set_content(written(result_of(*(interval(n, 1, group={"g": n}) for n in range(50))), "html").decode())
    mark(either, "h4, tbody tr")
    sheets = printed_marks(either, 29.7)
    assert len(sheets) > 1 and all(0 in sheet for sheet in sheets)


def test_a_dark_notebook_is_printed_in_dark_ink(page):
    show(page, in_notebook(reports.loss()), DESKTOP)
    on_screen = page.locator(".notebook").evaluate("each => getComputedStyle(each).colorScheme")
    page.emulate_media(media="print")
    in_print = page.locator(".notebook").evaluate("each => getComputedStyle(each).colorScheme")
    page.emulate_media(media="null")
    assert (on_screen, in_print) == ("dark", "light")


def test_print_is_whole(page, tmp_path):
    if not shutil.which("pdftotext"):
        pytest.skip("pdftotext is not on the PATH")
    show(page, pages.document([Exhibit(reports.harmed_segment()), Exhibit(reports.daily())]))
    page.pdf(path=tmp_path / "page.pdf", format="A4")
    text = subprocess.run(["pdftotext", "-raw", tmp_path / "page.pdf", "-"], capture_output=True, text=True).stdout
    assert "SELECT" not in text and "2026-11-30, $b$" in text and text.count("gap p") >= 8
    for sheet in text.split("\f"):
        assert sheet.count("44,700") == sheet.count("45,489")
    assert text.count("44,700") == 18
