"""What MLflow's UI shows through gdbench's link, held against results.parquet."""

import contextlib

import browsers
import numpy as np
import pandas as pd
import pytest
import servers
from helpers import free_port, process, runs_in

pytestmark = pytest.mark.slow
SWEEP = ("optimizer=gd,adam", "optimizer.beta1=0.5,0.9", "lr=1,0.01,0.038,0.03")
# The text of each cell of the table of runs, and whether it is cut off.
CELLS = """[...document.querySelectorAll('.ag-row .ag-cell')].map(cell => ({
    row: Number(cell.parentElement.getAttribute('row-index')),
    column: cell.getAttribute('col-id'),
    text: (cell.querySelector('a') ?? cell).textContent,
    cut: [cell, ...cell.querySelectorAll('*')].some(e => e.scrollWidth > e.clientWidth + 1),
}))"""


@pytest.fixture
def page():
    with browsers.chromium() as browser:
        yield browsers.new_page(browser, viewport={"width": 2100, "height": 1000})


@contextlib.contextmanager
def link_of(*words):
    server = process("ui", *words, "--port", free_port())
    try:
        yield next(line for line in server.stdout if line.startswith("http://127.0.0.1:")).strip()
    finally:
        server.terminate()
        server.communicate()


def assert_table_shows(page, results):
    page.get_by_text(f"{len(results) + 1} matching runs").wait_for()
    page.locator(".ag-row [col-id='params.`optimizer.beta1`']").first.wait_for()
    cells = pd.DataFrame(page.evaluate(CELLS))
    assert not cells.cut[cells.column == "metrics.`final_loss`"].any()
    shown = cells.pivot(index="row", columns="column", values="text").iloc[: len(results)]
    assert shown["metrics.`lr`"].astype(float).tolist() == sorted(results.lr)
    shown = shown.set_index("attributes.`Run Name`")
    for row in results.to_dict("records"):
        beta = f" beta1={row['optimizer.beta1']}" if row["optimizer"] == "adam" else ""
        own = shown.loc[f"{row['optimizer']} lr={row['lr']:g}{beta} line"]
        assert own["tags.`outcome`"] == row["outcome"] and own["duration"] != "0ms"
        if np.isfinite(row["final_loss"]):
            assert float(own["metrics.`final_loss`"]) == row["final_loss"]


def test_the_table_the_curves_and_the_report(cli, page):
    ran = cli(*SWEEP)
    results = ran.results
    cli("lr=0.5")
    with link_of(ran.folder) as link:
        page.goto(link)
        assert_table_shows(page, results)
        page.get_by_text("Override saved view").click()
        page.get_by_text("Your saved view was overridden").wait_for()
        page.reload()
        assert_table_shows(page, results)

        page.locator("input[value=CHART]").locator("../..").click()
        script = """() => {
            const lines = document.querySelector('.js-plotly-plot')?.data?.filter(t => t.y?.length);
            return lines?.length >= 12 && Object.fromEntries(lines.map(t => [t.uuid, [...t.y]]));
        }"""
        curves = page.wait_for_function(script).json_value()
        for row in results[results.stable].itertuples():
            (heights,) = (y for name, y in curves.items() if name.startswith(row.run_id))
            assert heights[-5:] == row.curve_loss[-5:].tolist()

        box = page.get_by_test_id("search-box")
        box.fill(f"{box.input_value()} and metrics.stable = 0")
        box.press("Enter")
        page.get_by_text(f"{(~results.stable).sum()} matching runs").wait_for()

        (sweep,) = runs_in(condition=f"tags.`gdbench.sweep` = '{ran.folder.name}'")
        page.goto(f"{link.partition('?')[0]}/{sweep.info.run_id}/artifacts/report.html")
        page.frame_locator("iframe").locator("#map .heatmaplayer image").wait_for()


def test_the_table_on_postgresql(cli, page):
    with servers.postgres() as new_database:
        store = f"tracking.uri={new_database('ui')}"
        ran = cli(*SWEEP, store)
        with link_of(ran.folder, store) as link:
            page.goto(link)
            assert_table_shows(page, ran.results)
