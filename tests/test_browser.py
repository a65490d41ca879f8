"""The report and MLflow's UI in headless Chromium."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, free_port, process, runs_in

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """Only files and 127.0.0.1 can be reached; anything else is noted and refused."""
    page = browser.new_page(viewport={"width": 1500, "height": 900})
    page.problems, page.requests = [], []
    page.on("pageerror", lambda error: page.problems.append(str(error)))
    page.on("dialog", lambda dialog: page.problems.append(dialog.message))
    page.on(
        "console", lambda message: message.type == "error" and page.problems.append(message.text)
    )
    page.on("request", lambda request: page.requests.append(request.url))
    page.route(
        lambda url: not url.startswith(("file:", "http://127.0.0.1:")), lambda route: route.abort()
    )
    yield page
    page.close()


def drawn(page, folder):
    """The sections that have a chart."""
    page.goto((folder / "report.html").absolute().as_uri())
    page.wait_for_selector("#map .main-svg")
    assert [url for url in page.requests if not url.startswith(("data:", "blob:"))] == [page.url]
    assert not page.problems
    return set(
        page.evaluate(
            "[...document.querySelectorAll('.main-svg')].map(e => e.closest('section').id)"
        )
    )


EVERYTHING = {"map", "steps", "time", "curves", "seeds", "pictures", "profile"}


@pytest.mark.parametrize(
    ("words", "sections"),
    [
        ("dataset=line,diabetes optimizer=gd,sgd,adam seed=0,1 iterations=100,1000", EVERYTHING),
        ("lr=0.01", {"map", "steps", "time", "curves", "pictures"}),
        ("lr=10,100", {"map", "curves", "pictures"}),
        ("+experiment=momentum_map", {"map", "steps", "time", "curves", "profile"}),
        (
            f"problem={ROOT}/examples/rosenbrock.py iterations=100",
            {"map", "steps", "time", "curves", "pictures"},
        ),
    ],
    ids=["everything", "one trial", "all diverge", "momentum map", "function"],
)
def test_charts_are_drawn_offline(cli, page, words, sections):
    assert drawn(page, cli(*words.split()).folder) == sections
    for index in range(page.locator("select").count()):
        menu = page.locator("select").nth(index)
        if menu.count():
            menu.select_option(index=1)
    assert not page.problems
    page.set_viewport_size({"width": 380, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 380")


def test_hovering_gives_a_trials_numbers(cli, page):
    drawn(page, cli("lr=0.1", "reduction=sum").folder)
    chart = page.locator("#map .nsewdrag")
    chart.scroll_into_view_if_needed()
    chart.hover(position={"x": chart.bounding_box()["width"] * 0.9, "y": 10}, force=True)
    page.wait_for_selector("#map .hovertext:has-text('NaN at step 176')")


def test_markup_in_names_stays_text(cli, page):
    names = ["</script><img src=x onerror=alert(1)>", '<a href="https://example.invalid">y</a>']
    pd.DataFrame([[1, 2], [3, 5], [4, 9]], columns=names).to_csv("<b>t.csv", index=False)
    assert "pictures" in drawn(page, cli("--data", "<b>t.csv").folder)
    assert page.locator("main a, main img").count() == 0
    assert names[1] in page.locator("#pictures .ytitle").last.text_content()


def test_a_large_sweeps_page_stays_small(cli, page):
    words = (
        "optimizer=gd,momentum,adagrad,adam dataset=line,diabetes lr=logspace(1e-6,1,250) "
        "iterations=10,30,100,300,1000"
    )
    folder = cli(*words.split()).folder
    assert (folder / "report.html").stat().st_size < 10e6
    assert {"map", "curves"} <= drawn(page, folder)


def test_mlflows_ui(cli, page):
    cli("lr=0.5")
    cli("+experiment=adagrad_vs_gd")
    server = process("ui", "--port", free_port())
    try:
        link = next(line for line in server.stdout if line.startswith("http://127.0.0.1:")).strip()
        page.goto(link)
        page.get_by_text("13 matching runs").wait_for()
        for column in ("outcome", "lr", "final_loss"):
            page.get_by_role("columnheader").get_by_text(column, exact=True).wait_for()
        box = page.get_by_test_id("search-box")
        box.fill("tags.outcome = 'non_finite'")
        box.press("Enter")
        page.get_by_text("5 matching runs").wait_for()
        shot = Path(os.environ.get("GDBENCH_SCREENSHOTS", "."))
        page.screenshot(path=shot / "filtered.png")

        page.locator("input[value=CHART]").locator("../..").click()
        page.locator(".js-plotly-plot .scatterlayer path.js-line").first.wait_for(state="attached")
        page.screenshot(path=shot / "curves.png")

        (sweep, _) = runs_in(condition="tags.`gdbench.sweep` != ''")
        page.goto(f"{link.partition('?')[0]}/{sweep.info.run_id}/artifacts/report.html")
        page.frame_locator("iframe").locator("#map .main-svg").first.wait_for()
        page.screenshot(path=shot / "report.png")
    finally:
        server.terminate()
        server.communicate()
