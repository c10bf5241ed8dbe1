"""The report of a model with 150 classes, in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

import casmas_tf
from tests.tickets import tickets, write_csv

HOSTILE = "<img src=x onerror=alert(1)>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="install Chromium")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    home = tmp_path_factory.mktemp("browser")
    topics = {f"a_rather_long_name_of_an_intent_{n}": f"word{n}" for n in range(149)}
    rows = tickets(3000, topics={**topics, HOSTILE: "markup"})
    sheet = write_csv(home / "tickets.csv", [{**row, "text": f"{row['text']} <b>"} for row in rows])
    casmas_tf.run_train(
        casmas_tf.TrainSettings(
            tasks=sheet, run_dir=home / "run", cell="linear", label_column="topic"
        )
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page()
        page.goto((home / "run/report.html").as_uri())
        yield page
        browser.close()


def column(page, number):
    return page.locator(f".sortable td:nth-child({number})").all_text_contents()


def test_the_classes_sort_by_any_heading_and_keep_their_rows(page):
    before = set(zip(column(page, 1), column(page, 3), strict=True))
    assert len(before) == 150
    for descending in (False, True):
        page.get_by_role("button", name="Precision").click()
        shown = column(page, 3)
        numbers = [float(text) for text in shown if text]
        assert numbers == sorted(numbers, reverse=descending) and numbers[0] != numbers[-1]
        assert all(shown[: len(numbers)])
    page.get_by_role("button", name="Class").press("Enter")
    assert [name[-2:] for name in column(page, 1)[1:4]] == ["_0", "_1", "_2"]
    assert set(zip(column(page, 1), column(page, 3), strict=True)) == before


@pytest.mark.parametrize("width", [1200, 390])
def test_the_page_stays_short_and_never_scrolls_sideways(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    size = page.evaluate("[document.documentElement.scrollWidth, document.body.scrollHeight]")
    assert size[0] == width and size[1] < 6000


def test_pictures_load_and_users_text_stays_text(page):
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.get_by_alt_text("Accuracy against confidence").is_visible()
    assert HOSTILE in column(page, 1)
    assert page.locator(".examples .text").first.inner_text().endswith("<b>")
    assert page.locator("td img, td b").count() == 0
