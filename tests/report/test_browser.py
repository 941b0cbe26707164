"""The report in headless Chromium, on a desk, on a phone and on paper."""

import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.report import studies

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)
LAYOUT_FAULTS = """() => {
  const faults = [], page = document.documentElement;
  if (page.scrollWidth > page.clientWidth) faults.push("the page scrolls sideways");
  for (const svg of document.querySelectorAll("svg")) {
    const frame = svg.getBoundingClientRect();
    if (!frame.width) continue;
    const texts = [...svg.querySelectorAll("text")].map(t => [t.textContent, t.getBoundingClientRect()]);
    texts.forEach(([text, box], index) => {
      if (box.left < frame.left - 1 || box.right > frame.right + 1 || box.bottom > frame.bottom + 1)
        faults.push(`cut off: ${text}`);
      if (box.height < 10) faults.push(`too small: ${text}`);
      for (const [other, b] of texts.slice(index + 1))
        if (b.left < box.right && box.left < b.right && b.top < box.bottom - 4 && box.top < b.bottom - 4)
          faults.push(`overlap: ${text} / ${other}`);
    });
  }
  for (const table of document.querySelectorAll(".scroll"))
    if (table.scrollWidth > table.clientWidth + 1)
      faults.push(`too wide: ${table.previousElementSibling.textContent}`);
  for (const cell of page.clientWidth > 620 ? document.querySelectorAll("td:not(.words)") : []) {
    const range = document.createRange();
    if (cell.firstChild?.nodeType !== Node.TEXT_NODE) continue;
    range.selectNode(cell.firstChild);
    if (range.getClientRects().length > 1) faults.push(`wrapped: ${cell.textContent}`);
  }
  for (const link of document.querySelectorAll("a"))
    if (!document.querySelector(link.getAttribute("href"))) faults.push(`broken link: ${link.textContent}`);
  return faults;
}"""

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")


@pytest.fixture(scope="module")
def tab():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET.split())
        yield browser.new_page(offline=True)
        browser.close()


@pytest.fixture
def visit(tab, tmp_path):
    def open_report(study):
        study().report(tmp_path / "report.html")
        tab.emulate_media(media="screen")
        tab.goto((tmp_path / "report.html").as_uri())
        return tab

    return open_report


@pytest.mark.parametrize("study", studies.STUDIES)
def test_nothing_is_cut_off_overlapping_or_tiny(visit, study):
    tab = visit(study)
    for width, media in ((1200, "screen"), (360, "screen"), (658, "print")):
        tab.set_viewport_size({"width": width, "height": 800})
        tab.emulate_media(media=media)
        assert tab.evaluate(LAYOUT_FAULTS) == [], f"{media} at {width} px"


def test_labels_stay_text_and_nothing_is_fetched(tab, visit):
    requests = []
    tab.on("request", lambda request: requests.append(request.url))
    visit(studies.hostile)
    assert [url.split(":")[0] for url in requests] == ["file"]
    assert tab.title() == studies.HOSTILE["outcome"]
    assert tab.locator("script, img, i, iframe, body style, [onerror], [src]").count() == 0
    shown = tab.inner_text("body")
    assert all(label in shown for name, label in studies.HOSTILE.items() if name != "covariate")
    assert "{{ 7*7 }} <b>x</b>" in shown


def test_it_prints_on_a_few_pages(visit):
    tab = visit(studies.simple)
    tab.emulate_media(media="print")
    assert 4 <= len(re.findall(rb"/Type\s*/Page\b", tab.pdf(format="A4"))) <= 12
