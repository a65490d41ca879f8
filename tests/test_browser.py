"""What the report shows in a browser, held against results.parquet."""

import re
from pathlib import Path
from xml.etree import ElementTree

import browsers
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

import gdbench

pytestmark = pytest.mark.slow
PHONE = {"viewport": {"width": 380, "height": 800}, "has_touch": True, "is_mobile": True}
EVERYTHING = {"map", "ends", "curves", "steps", "time", "pictures", "profile"}
VARIANTS = ["gd", "sgd", "adam, beta1=0.5", "adam, beta1=0.9"]


@pytest.fixture(scope="module")
def browser():
    with browsers.chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    page = browsers.new_page(browser)
    yield page
    assert not page.problems
    page.close()


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    words = "optimizer=gd,sgd,adam optimizer.beta1=0.5,0.9 seed=0,1,2 iterations=300"
    return browsers.swept(tmp_path_factory.mktemp("sweep"), words)


@pytest.fixture(scope="module")
def results(sweep):
    table = pd.read_parquet(sweep / "results.parquet")
    beta = ", beta1=" + table["optimizer.beta1"].astype(str)
    return table.assign(variant=table.optimizer + beta.where(table.optimizer == "adam", ""))


def drawn(page, folder):
    """Open a report, and return the sections that have a chart."""
    page.goto((folder / "report.html").absolute().as_uri())
    page.wait_for_selector(".main-svg")
    assert [url for url in page.requests if not url.startswith(("data:", "blob:"))] == [page.url]
    script = "[...document.querySelectorAll('.main-svg')].map(e => e.closest('section').id)"
    return set(page.evaluate(script))


def traces(page, section, panel=0):
    return page.locator(f"#{section} .js-plotly-plot").nth(panel).evaluate("chart => chart.data")


def choose(page, section, menu, option):
    select = page.locator(f"#{section} label").filter(has_text=re.compile(f"^{menu}"))
    select.locator("select").select_option(label=option)


def tooltip(page, section, x, y):
    """What shows when the mouse is at a place on the first chart, given in its own units."""
    chart = page.locator(f"#{section} .js-plotly-plot").first
    chart.scroll_into_view_if_needed()
    script = """(chart, [x, y]) => {
        const {xaxis, yaxis} = chart._fullLayout, box = chart.getBoundingClientRect();
        return [box.x + xaxis._offset + xaxis.d2p(x), box.y + yaxis._offset + yaxis.d2p(y)];
    }"""
    page.mouse.move(*chart.evaluate(script, [x, y]))
    return chart.locator(".hovertext").text_content()


def number_after(word, text):
    return float(re.search(rf"{word} (-?[\d.]+(e[-+]\d+)?)", text)[1])


def test_every_cell_of_the_map_gives_its_worst_seeds_numbers(page, sweep, results):
    assert drawn(page, sweep) == EVERYTHING
    assert page.locator("#map figure").count() == 1
    cells = traces(page, "map")[0]["text"]
    for variant, line in zip(VARIANTS, cells, strict=True):
        own = results[results.variant == variant]
        texts = set(filter(None, line))
        assert len(texts) == own.lr.nunique()
        for text in texts:
            seeds = own[np.isclose(own.lr, number_after("lr", text), rtol=1e-5, atol=0)]
            (row,) = seeds[seeds.seed == number_after("seed", text)].itertuples()
            assert f"<b>{row.outcome}" in text and row.stable == seeds.stable.all()
            if len(seeds) > 1:
                assert number_after("stable on", text) == seeds.stable.sum()
            if np.isfinite(row.gap):
                assert number_after("gap", text) == float(f"{row.gap:.3g}")
                assert number_after("to", text) == float(f"{row.final_loss:.6g}")
            if np.isfinite(row.nan_step):
                assert f"NaN at step {row.nan_step:.0f}" in text


def test_the_marks_leave_the_hover_to_the_cells(page, sweep, results):
    drawn(page, sweep)
    gd = pd.read_csv(sweep / "summary.csv").iloc[0]
    at_star = tooltip(page, "map", np.log10(gd.recommended_lr), 0)
    assert f"lr {gd.recommended_lr}" in at_star and "the recommended rate" in at_star
    assert f"predicted limit {gd.lr_limit:.3g}" in at_star


def test_a_rate_that_fails_on_one_seed_is_no_point_of_the_line(page, sweep, tmp_path, results):
    sgd = results[results.variant == "sgd"]
    spoilt = sgd[sgd.stable].iloc[9]

    def spoil(table, _):
        table.loc[spoilt.name, ["stable", "outcome"]] = False, "collapsed"

    drawn(page, browsers.doctored(sweep, tmp_path, spoil))
    choose(page, "ends", "show", "final loss")
    line, crosses = (trace for trace in traces(page, "ends") if trace["legendgroup"] == "sgd")
    rates = sgd.assign(stable=sgd.stable & (sgd.index != spoilt.name)).groupby("lr")
    stable = rates.stable.all()
    assert line["x"] == stable.index.tolist() and not line.get("connectgaps")
    assert crosses["x"] == stable.index[~stable].tolist()
    heights = np.array(line["y"], float)
    np.testing.assert_allclose(heights, rates.final_loss.median().where(stable), rtol=1e-5)
    tops = heights + np.array(line["error_y"]["array"], float)
    np.testing.assert_allclose(tops, rates.final_loss.max().where(stable), rtol=1e-5)
    assert f"stable on 2; not on {spoilt.seed}" in crosses["text"][0]


def test_steps_are_the_slowest_seeds_and_time_follows_them(page, sweep, tmp_path, results):
    def uneven(table, _):
        table["wall_time_s"] = np.where(table.index % 5, 0.3, 2.1)

    drawn(page, browsers.doctored(sweep, tmp_path, uneven))
    choose(page, "steps", "show", "steps")
    for section in ("steps", "time"):
        choose(page, section, "target", "gap 0.01")
    for steps, time in zip(traces(page, "steps"), traces(page, "time"), strict=True):
        rates = results[results.variant == steps["legendgroup"]].groupby("lr")
        slowest = rates["steps_to_1e-2"].agg(lambda seeds: np.max(seeds.to_numpy()))
        expected = slowest.clip(lower=1).where(rates.stable.all())
        np.testing.assert_array_equal(np.array(steps["y"], float), expected)
        np.testing.assert_allclose(np.array(time["y"], float), expected * 0.3 / 300)


def test_a_panel_that_has_nothing_to_draw_says_why(cli, page):
    drawn(page, cli("lr=0.001,0.002", "iterations=100").folder)
    assert any(traces(page, "steps")[0]["y"])
    choose(page, "steps", "target", "convergence")
    assert "No stable rate reached the target" in page.locator("#steps .panels").text_content()


def test_curves_tell_the_step_and_the_loss_and_can_be_overlaid(page, sweep, results):
    drawn(page, sweep)
    best = pd.read_csv(sweep / "summary.csv").recommended_lr
    (row,) = results[(results.variant == "gd") & (results.lr == best[0])].itertuples()
    assert f"lr {row.lr} ☆" in page.locator("#curves figure .legend").first.text_content()
    step, loss = row.curve_steps[-3], row.curve_loss[-3]
    text = tooltip(page, "curves", float(step), loss)
    assert number_after(f"step {step}: loss", text) == float(f"{loss:.6g}")

    choose(page, "curves", "a line for each", "optimizer and its settings, at its best rate")
    lines = [trace for trace in traces(page, "curves") if trace["mode"] == "lines"]
    for line, variant, lr in zip(lines, VARIANTS, best, strict=True):
        seeds = results[(results.variant == variant) & (results.lr == lr)]
        row = seeds.loc[seeds.spikes.idxmax()]
        np.testing.assert_allclose(line["y"], row.curve_loss, rtol=1e-5, atol=1e-40)
    page.locator("#curves .legend button", has_text="sgd").click()
    assert page.locator("#curves .js-line").count() == 3


def as_networks(table, _):
    """Each kind of instability, a spike, gradient norms on steps of their own, and no floor."""
    table[["gap", "optimum_loss", "lr_limit", "wall_time_s", "steps_to_tol"]] = np.nan
    table[list(table.filter(like="steps_to_1e"))] = np.nan
    table["spikes"], table["peak_loss"], table["validation_f1"] = 0.0, table.start_loss, 0.625
    table["curve_steps"] = [np.array([0, 1 + row, 300]) for row in table.index]
    table["curve_loss"] = [np.array([2.0, 7.5, -1.0])] * len(table)
    table["curve_gradient_norm"] = [np.array([1.0, 40.0 + row, 0.5]) for row in table.index]
    table.loc[0, ["spikes", "peak_loss"]] = 2, 98765
    table.loc[1, ["stable", "unstable_because"]] = False, "overshoot"
    table.loc[2, ["stable", "unstable_because", "outcome"]] = False, "outcome", "collapsed"


def test_spikes_reasons_and_gradient_norms_are_shown(page, sweep, tmp_path):
    sections = drawn(page, browsers.doctored(sweep, tmp_path, as_networks))
    assert sections == EVERYTHING - {"time"} | {"gradients"}
    assert "above the best loss" in page.locator("#steps .ytitle").text_content()
    legend = page.locator("#map .legend").text_content()
    assert all(word in legend for word in ("overshoots on the way", "collapsed", "spikes"))
    spiky, overshot, collapsed, *_ = dict.fromkeys(filter(None, traces(page, "map")[0]["text"][0]))
    assert "spikes: 2" in spiky and "highest loss 98765" in spiky and "held-out f1 0.625" in spiky
    assert "unstable: overshoots" in overshot and "collapsed" in collapsed and "gap" not in spiky
    first = traces(page, "gradients")[0]
    assert (first["x"][1:], first["y"]) == ([1, 300], [1, 40, 0.5])
    assert traces(page, "curves")[0]["y"] == [2, 7.5, -1]
    for measure, height in {"spikes": 2, "highest loss": 98765, "held-out f1": 0.625}.items():
        choose(page, "ends", "show", measure)
        assert traces(page, "ends")[0]["y"][0] == height


def test_an_answer_is_shown_in_order_with_its_charts(page, sweep, tmp_path):
    drawn(page, browsers.doctored(sweep, tmp_path, browsers.with_full_answer))
    text = page.locator(".answer").text_content()
    parts = ["3 rows", "*Do*", "gdbench lr=1", "<cause>", "a_b.py:7", "detail", "fit.", "Lines"]
    assert sorted(parts, key=text.index) == parts
    assert traces(page, "answer", 0)[0]["y"] == [2, 30, None]
    assert page.locator("#answer .annotation").text_content() == "NaN"
    assert page.locator("#answer .xtick", has_text="<i>a</i>").count() == 1
    assert page.locator("#answer .barlayer .point").count() == 2


def test_each_kind_of_chart_saves_as_svg_on_white_with_its_legend(page, sweep):
    page.emulate_media(color_scheme="dark")
    for section in drawn(page, sweep):
        figure = page.locator(f"#{section} figure").first
        with page.expect_download() as download:
            figure.get_by_text("Save SVG").click()
        svg = ElementTree.parse(download.value.path()).getroot()
        texts = ["".join(text.itertext()) for text in svg.findall(".//{*}text")]
        key = page.locator(f"#{section} .legend > *").first.text_content()
        assert key in texts and figure.locator("h3").text_content() in texts
        assert not svg.findall(".//{*}image")
        assert "rgb(255, 255, 255)" in svg.find("{*}rect").get("style")


def test_the_page_follows_the_systems_theme(page, sweep):
    drawn(page, sweep)
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(
        """() => getComputedStyle(document.body).backgroundColor === 'rgb(20, 24, 30)'
        && [...document.querySelectorAll('.js-plotly-plot')]
            .every(chart => chart.layout.paper_bgcolor === '#14181e')"""
    )


def test_menus_keep_the_keyboards_focus(page, sweep):
    drawn(page, sweep)
    for menu in page.locator("#map select, #ends select").element_handles()[::-1]:
        menu.focus()
        before = menu.input_value()
        page.keyboard.press("End" if menu.evaluate("e => e.selectedIndex === 0") else "Home")
        assert menu.input_value() != before
        assert menu.evaluate("menu => document.activeElement === menu")


def test_on_a_phone(browser, cli):
    name = "a_table_with_a_very_long_name_that_says_where_and_when_it_was_measured.csv"
    Path(name).write_text("x,y\n1,2\n3,5\n4,9\n")
    page = browsers.new_page(browser, **PHONE)
    drawn(page, cli("--data", name, "lr=0.01,0.1,1").folder)
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    use = page.locator("#summary td.use").bounding_box()
    assert 0 < use["x"] < use["x"] + use["width"] <= 380
    title, tick = (page.locator(f"#map {part}").first for part in (".xtitle", ".xtick text"))
    assert title.bounding_box()["y"] >= tick.bounding_box()["y"] + tick.bounding_box()["height"]

    chart = page.locator("#curves .js-plotly-plot")
    chart.scroll_into_view_if_needed()
    box, view = chart.bounding_box(), "chart => [chart._fullLayout.yaxis.range, scrollY]"
    heights, scrolled = chart.evaluate(view)
    touches = page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 6, "touchEnd"]):
        finger = [{"x": 200 + 5 * step, "y": box["y"] + 60 + 20 * step}] if step < 7 else []
        touches.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": finger})
    page.wait_for_function(f"() => scrollY < {scrolled}")
    assert chart.evaluate(view)[0] == heights and not page.problems
    page.close()


@pytest.mark.parametrize(
    ("words", "sections"),
    [
        ("lr=0.01", EVERYTHING - {"profile"}),
        ("lr=10,100", {"map", "curves", "pictures"}),
        ("+experiment=momentum_map lr=logspace(0.001,4,12)", EVERYTHING - {"pictures"}),
        (f"problem={ROOT}/examples/rosenbrock.py iterations=100", {"map", "curves", "pictures"}),
    ],
    ids=["one trial", "all diverge", "momentum map", "function"],
)
def test_other_sweeps_are_drawn_whatever_is_chosen(cli, page, words, sections):
    assert drawn(page, cli(*words.split()).folder) >= sections
    for menu in page.locator("select").element_handles():
        if menu.is_visible():
            menu.select_option(index=1)


@pytest.mark.parametrize("has_rates", [True, False])
def test_runs_made_elsewhere_are_drawn(cli, page, has_rates):
    steps = np.arange(1, 201)
    curves = {0.001: 1 + 0.99**steps, 0.01: 1 + 0.9**steps, 0.1: 1.1**steps}
    for index, (lr, losses) in enumerate(curves.items()):
        rate = {"lr": lr} if has_rates else {}
        pd.DataFrame({"step": steps, "loss": losses, **rate}).to_csv(f"{index}.csv", index=False)
    ran = cli("judge", "0.csv", "1.csv", "2.csv")
    sections = drawn(page, ran.folder)
    assert ("map" in sections) == has_rates and "time" not in sections
    assert page.locator("#summary").count() == has_rates
    lines = {line["text"][0].partition("<br>")[0]: line for line in traces(page, "curves")}
    for row in ran.results.itertuples():
        line = lines[row.run_name]
        assert row.outcome in line["text"][0]
        np.testing.assert_allclose(line["y"], row.curve_loss, rtol=1e-5)


def test_a_sweep_of_format_1_is_drawn(page, tmp_path):
    folder = browsers.doctored(ROOT / "tests/stored/1/out", tmp_path, lambda *_: None)
    assert {"map", "ends", "curves"} <= drawn(page, folder)


def test_markup_in_names_stays_text(cli, page):
    names = ["</script><img src=x onerror=alert(1)>", '<a href="https://example.invalid">y</a>']
    pd.DataFrame([[1, 2], [3, 5], [4, 9]], columns=names).to_csv("<b>t.csv", index=False)
    assert "pictures" in drawn(page, cli("--data", "<b>t.csv").folder)
    assert page.locator("main a, main img").count() == 0
    assert names[1] in page.locator("#pictures .ytitle").last.text_content()


def test_a_large_sweeps_page_stays_small(cli, page):
    words = "optimizer=gd,momentum,adam lr=logspace(1e-6,1,250) iterations=10,30,100,300"
    folder = cli(*words.split()).folder
    assert (folder / "report.html").stat().st_size < 3e6
    assert {"map", "curves"} <= drawn(page, folder)


def test_the_report_draws_inside_a_notebooks_page(page, tmp_path):
    """A notebook's own style, and its module loader, which plotly.js would register with."""
    loader = "<script>define = () => alert('loaded'); define.amd = {}</script>"
    frame = gdbench.advise(optimizer="gd", iterations=100)._repr_html_()
    (tmp_path / "notebook.html").write_text(f"{loader}{frame}<p>after</p>", "utf-8")
    page.goto((tmp_path / "notebook.html").as_uri())
    page.frame_locator("iframe").locator("#map .heatmaplayer image").wait_for()
    assert page.locator("body").inner_text() == "after"


def test_firefox_draws_the_report(sweep, results, tmp_path):
    script = """document.querySelector("#map .heatmaplayer image") && {
        sections: [...document.querySelectorAll(".scatterlayer path")]
            .map(path => path.closest("section").id),
        rates: document.querySelector("#ends .js-plotly-plot").data[0].x,
    }"""
    seen = browsers.in_firefox(sweep / "report.html", script, tmp_path / "firefox.png")
    assert set(seen["sections"]) == EVERYTHING
    assert seen["rates"] == results.lr[results.variant == "gd"].tolist()
