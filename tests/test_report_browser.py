"""Pages as browsers lay them out."""

import html
import json
import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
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


def check_faults(found):
    spoilt = found.pop("spoilt")
    assert {"at 390, hidden: higher", "at 390, the page scrolls sideways"} <= set(spoilt)
    assert found == dict.fromkeys(gallery(), [])


@pytest.fixture(scope="module")
def page():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on the PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"]).new_page()


def test_nothing_is_clipped_or_hidden_in_chromium(page):
    page.goto("about:blank")
    page.set_content(harness())
    check_faults(page.evaluate("faults()"))


def test_nothing_is_clipped_or_hidden_in_firefox(tmp_path):
    """Asked for a screenshot, Firefox loads the page and exits, so it needs no driver."""
    if not (firefox := shutil.which("firefox") or shutil.which("firefox-esr")):
        pytest.skip("Firefox is not on the PATH")
    settings = {"browser.dom.window.dump.enabled": True, "network.dns.disabled": True, "dom.max_script_run_time": 0}
    (tmp_path / "user.js").write_text(
        "".join(f'user_pref("{name}", {json.dumps(to)});\n' for name, to in settings.items())
    )
    path = tmp_path / "all.html"
    telling = "<script>onload = () => dump(`\\nFAULTS ${JSON.stringify(faults())}\\n`)</script>"
    path.write_text(harness() + telling, encoding="utf-8")
    command = [firefox, "--headless", "--offline", "--profile", tmp_path, "--window-size=99,99"]
    command += ["--screenshot", tmp_path / "unused.png", path.as_uri()]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=300, env=os.environ | {"HOME": str(tmp_path)}
    )
    check_faults(json.loads(re.search("^FAULTS (.*)", done.stdout, re.MULTILINE)[1]))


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


def test_each_experiment_is_printed_from_the_top_of_a_sheet(page):
    def sheets(text):
        show(page, text, DESKTOP)
        return len(re.findall(rb"/Type /Page\b", page.pdf(width="30in", height="100in")))

    assert (sheets(gallery()["night"]), sheets(gallery()["win"])) == (5, 1)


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
