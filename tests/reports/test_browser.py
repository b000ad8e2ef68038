"""report.html in headless Chromium."""

from xml.etree import ElementTree

import pytest
import sample_results as samples
from playwright.sync_api import sync_playwright
from programs import need

from deadheat.reports.files import write_reports

#: It runs in the page: the lowest contrast between any text and what is behind it.
WORST_CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => part / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, at) => sum + c * [0.2126, 0.7152, 0.0722][at], 0.05);
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
  };
  return Math.min(...[...document.querySelectorAll("body *")].map((node) => {
    const ratio = light(getComputedStyle(node).color) / light(behind(node));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.fixture(scope="module")
def browser():
    path = need("Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a result, or else the command's own report. Any request or complaint fails the test."""
    page, trouble = browser.new_page(), []
    url = (tmp_path / ".deadheat" / "report.html").as_uri()
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url == url or trouble.append(request.url))

    def run(result=None):
        if result is not None:
            write_reports(result, tmp_path / ".deadheat")
        page.goto(url)
        return page

    yield run
    page.close()
    assert trouble == []


def test_a_failing_check_shows_its_lanes(deadheat, show, tmp_path):
    (tmp_path / "store.py").write_text("""
import sqlite3

class Store:
    databases = ["sqlite"]

    def __init__(self, url):
        self.db = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)

    def setup(self):
        self.db.execute("CREATE TABLE claim (message, holder)")

    def claim(self, message, handle):
        if self.db.execute("SELECT holder FROM claim WHERE message = ?", [message]).fetchall():
            return False
        self.db.execute("INSERT INTO claim VALUES (?, ?)", [message, handle])
        return True
""")
    outcome = deadheat("check", "store.py:Store", "--engine", "explore", "--actors", 2, "--json")
    assert (outcome.code, outcome.violated) == (1, {"one-winner"})
    (finding,) = outcome.json["findings"]
    page = show()
    assert page.inner_text("h1") == "✗ FAIL"
    assert page.locator(".lanes .step").count() == len(finding["steps"])
    lanes = {box.bounding_box()["x"] for box in page.locator(".step:has-text('INSERT')").all()}
    assert len(lanes) == 2
    assert page.inner_text(".command") == finding["command"]
    assert page.get_attribute("a:text('one-winner')", "href") == "#finding-1"
    assert ElementTree.parse(tmp_path / ".deadheat/junit.xml").find(".//failure") is not None


def test_a_load_test_shows_its_charts(deadheat, show):
    outcome = deadheat("load", "--db", "sqlite", "--claimers", "1,2", "--duration", 0.5, "--json")
    assert len(outcome.json["load"]) == 2, outcome.err
    page = show()
    throughput, latency, in_store = page.locator(".chart").all()
    assert "in the store" in in_store.inner_text()
    assert "Throughput" in throughput.inner_text() and "Latency" in latency.inner_text()
    assert (throughput.locator(".point").count(), latency.locator(".point").count()) == (4, 6)
    assert f"{outcome.json['load'][1]['per_second']:,.0f}" in page.inner_text("table.load")


def test_points_lie_where_the_axes_say(show):
    latency = show(samples.loaded()).locator(".chart > svg").last

    def middle(selector):
        box = latency.locator(selector).first.bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    x, y = middle(".point:has-text('p95: 2.00 with 4') path")
    one, ten = middle("text:text-is('1')")[1], middle("text:text-is('10')")[1]
    assert x == pytest.approx(middle("text:text-is('4')")[0], abs=2)
    assert y == pytest.approx(one + 0.301 * (ten - one), abs=2)


def test_the_steps_in_which_the_generator_was_the_limit_are_marked(show):
    result = samples.loaded()
    assert not show(result).locator(".limited").count()
    result.load[2].generator_limited = True
    for chart in show(result).locator(".chart").all():
        assert "the generator was the limit" in chart.locator("figcaption").inner_text()
        [band] = chart.locator("> svg .limited").all()
        band, point = band.bounding_box(), chart.locator(".point path").nth(1).bounding_box()
        assert band["x"] < point["x"] < band["x"] + band["width"]


def test_a_step_in_which_nothing_was_done_still_draws(show):
    result = samples.loaded([8])
    for step in result.load:
        step.per_second = step.p50_ms = step.p95_ms = step.p99_ms = 0.0
    assert show(result).locator(".point").count() == 5


def test_waits_and_the_timeline(show):
    page = show(samples.failing())
    assert "waits for b" in page.inner_text(".waits")
    a, b, c = (bar.bounding_box() for bar in page.locator(".timeline rect").all())
    assert a["x"] < b["x"] < a["x"] + a["width"] < c["x"] < b["x"] + b["width"]
    assert page.inner_text("tr:has-text('expiry') td:last-child") == "needs advance"


def test_caught_regressions_are_a_pass_with_findings(show):
    page = show(samples.catalogue("caught"))
    assert page.inner_text("h1") == "✓ PASS"
    assert page.inner_text(".regressions .status") == "✓ caught"
    assert page.is_visible(".lanes")


def test_awkward_text_stays_text_in_html(show):
    page = show(samples.awkward())
    assert page.locator("img").count() == 0
    for place in ("header code", ".summary", ".lanes pre", ".command", ".timeline", ".runs"):
        assert samples.AWKWARD_SHOWN in page.inner_text(place)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_legible_and_fits_a_phone(show, scheme):
    result = samples.failing()
    result.load = samples.loaded().load
    page = show(result)
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": 380, "height": 700})
    white = page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    assert white == (scheme == "light")
    assert page.evaluate(WORST_CONTRAST) >= 4.5
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
