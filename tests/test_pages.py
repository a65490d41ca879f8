"""What the reports and MLflow's runs hold, as far as it can be told without a browser."""

import json
import random
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import browsers
import numpy as np
import pytest
from cmarkgfm import github_flavored_markdown_to_html
from helpers import client_of

import gdbench
from gdbench.cli import stored
from gdbench.plan.request import Request
from gdbench.report import files, markdown
from gdbench.results import table
from gdbench.tracking import runs, ui


def parsed(text):
    """Markdown as GitHub's own parser reads it."""
    page = github_flavored_markdown_to_html(text).replace("\N{WORD JOINER}", "")
    return ElementTree.fromstring(f"<main>{page}</main>")


def text_of(element):
    return "".join(element.itertext()).strip()


def test_github_shows_the_answer_part_by_part(cli, tmp_path):
    ran = cli("lr=0.01,0.02,1", "iterations=100")
    folder = browsers.doctored(ran.folder, tmp_path / "full", browsers.with_full_answer)
    page = parsed((folder / "report.md").read_text("utf-8"))
    assert [(block.tag, text_of(block)) for block in page[2:9]] == [
        ("p", "3 rows left out."),
        ("p", "10. *Do* this."),
        ("p", "Ask a@example.invalid, or www.example.invalid."),
        ("pre", "gdbench lr=1\n```"),
        ("ul", "A | <cause>. (a_b.py:7)"),
        ("p", "# A detail"),
        ("p", "The fit."),
    ]
    lines, _, ranges, *_ = (
        [list(map(text_of, row)) for row in found.iter("tr")] for found in page.iter("table")
    )
    assert lines == [["place", "<b>loss</b>"], ["0", "2"], ["1", "30"], ["2", "not finite"]]
    assert dict(zip(*ranges, strict=True))["stable rates"] == "0.01 to 0.02"
    assert not list(page.iter("a"))


def test_any_text_stays_text_in_markdown():
    pieces = [*"\\`*_[]()<>|~#$@&!-+=.: a1é", "http://", "www.", "b.org", "&lt;", "12"]
    generator = random.Random(0)
    for _ in range(3000):
        text = "".join(generator.choices(pieces, k=generator.randint(1, 7))).strip() or "a"
        (block,) = parsed(markdown.escape(text))
        assert (block.tag, block.text, len(block)) == ("p", text, 0)


@pytest.mark.parametrize(
    ("options", "shown"),
    [([], False), (["report.rows=true"], True), (["tracking.upload_rows=true"], True)],
)
def test_a_users_rows_are_in_no_file_unless_asked_for(cli, tmp_path_factory, options, shown):
    """The table has a far row and an incomplete one, both of which the answer speaks of."""
    rows = np.random.default_rng(0).uniform(1, 9, (12, 2)).round(6)
    rows[3, 0] += 900
    cells = [f"{value:.7g}" for value in rows.ravel()]
    source = tmp_path_factory.mktemp("data") / "private.csv"
    lines = ["x,y", *map(",".join, zip(cells[::2], cells[1::2], strict=True)), "4.815162,"]
    source.write_text("\n".join(lines))
    ran = cli("--data", source, "iterations=50", *options)
    written = [path for path in Path().rglob("*") if path.is_file()]
    assert {"mlflow.db", "report.html", "sweep.json"} <= {path.name for path in written}
    everything = b"".join([ran.text.encode(), *(path.read_bytes() for path in written)])
    found = [cell for cell in [*cells, "4.815162"] if cell.encode() in everything]
    assert found == (cells if shown else [])


def test_a_built_in_datasets_rows_are_shown(cli):
    (picture,) = files.read_record(cli("lr=0.01").folder / files.RECORD)["pictures"]
    np.testing.assert_allclose(picture["points"]["y"], 3 * np.array(picture["points"]["x"]) + 1)


@pytest.mark.parametrize(("model", "truth"), [("linear", lambda z: z), ("poisson", np.exp)])
def test_a_drawn_fit_is_in_the_tables_own_units(model, truth):
    x = np.linspace(10, 14, 9)
    settings = {"model": model, "scale": "standard", "lr": 0.05, "out": "o"}
    gdbench.sweep(dataset=(x[:, None], truth(0.5 * x - 5)), **settings)
    (picture,) = files.read_record(Path("o", files.RECORD))["pictures"]
    along = np.array(picture["fit"]["x"])
    np.testing.assert_allclose(picture["paths"][0]["fit"], truth(0.5 * along - 5), atol=1e-4)


def test_the_page_is_small(cli):
    assert (cli("lr=0.01").folder / "report.html").stat().st_size < 2.5e6


def test_a_run_has_the_curves_the_metrics_and_a_name_that_tells_it_apart():
    settings = {"optimizer": ["gd", "adam"], "optimizer.beta1": [0.5, 0.9], "l2": [0, 1]}
    rows = table.to_rows(gdbench.sweep(lr=0.01, iterations=10, **settings))
    swept = runs.varying_settings(rows)
    assert set(swept) == {"optimizer.beta1", "l2"}
    assert len({runs.trial_run(row, "s", swept).name for row in rows}) == 6
    changes = {
        "dataset": "far/" * 99 + "away.csv",
        "curve_steps": np.array([0, 4, 10]),
        "curve_loss": np.array([3.0, 2.0, 1.0]),
        "curve_gradient_norm": np.array([5.0, np.inf, 7.0]),
        "validation_top@5": 0.75,
        "unstable_because": "overshoot",
        "wall_time_s": 1.25,
    }
    run = runs.trial_run(rows[-1] | changes, "s", swept)
    assert run.name == "adam lr=0.01 l2=1 beta1=0.9 away.csv"
    assert run.curves == {"loss": [(0, 3), (4, 2), (10, 1)], "gradient_norm": [(0, 5), (10, 7)]}
    assert run.metrics["validation_top_5"] == 0.75 and "validation_top_5" not in run.params
    assert (run.tags["unstable_because"], run.milliseconds) == ("overshoot", 1250)
    assert runs.row_of("id", run.tags)["validation_top@5"] == 0.75


@pytest.fixture
def opened(cli, monkeypatch):
    """Runs a `gdbench ui` command as far as its server, and returns its store and its sweep."""

    def serve(address, port):
        served.append(address)
        raise KeyboardInterrupt

    def run(command):
        cli(*shlex.split(command)[1:])
        client = client_of(served[-1].uri)
        tags = client.get_experiment_by_name(served[-1].experiment).tags
        (state,) = (json.loads(text) for key, text in tags.items() if "sharedView" in key)
        return served[-1].file.name, state["searchFilter"].split("`")[1].removeprefix("sweep.")

    served = []
    monkeypatch.setattr(ui, "serve", serve)
    monkeypatch.setattr(stored.signal, "signal", lambda *_: None)
    return run


def test_the_hint_opens_this_sweep_in_its_own_store(cli, opened):
    cli("lr=0.01")
    ran = cli("lr=0.02", "tracking.uri=sqlite:///other.db", "tracking.experiment=e", "out=my out")
    cli("lr=0.03", "tracking.uri=sqlite:///other.db", "tracking.experiment=e")
    record = files.read_record(ran.folder / files.RECORD)
    assert ui.command(record, ran.folder) in ran.out
    assert opened(ui.command(record, ran.folder)) == ("other.db", record["name"])
    assert cli("report", ran.folder).results.lr.tolist() == [0.02]


def test_a_sweep_that_has_not_finished_can_be_opened(cli, opened):
    cli("lr=0.01")
    name = cli("lr=0.01,0.02").folder.name
    client = client_of()
    (own,) = client.search_runs(["1"], f"tags.`{runs.SWEEP_NAME}` = '{name}'")
    client.delete_run(own.info.run_id)
    shutil.rmtree("outputs")
    assert opened("gdbench ui") == opened(f"gdbench ui outputs/{name}") == ("mlflow.db", name)
    assert "no sweep 'nothing'" in cli("ui", "nothing", status=2).err


def test_a_password_is_asked_for_unless_the_environment_has_it(cli, monkeypatch):
    folder = cli("lr=0.01").folder
    record = files.read_record(folder / files.RECORD) | {"store": "http://me:***@127.0.0.1:1"}
    (folder / files.RECORD).write_text(json.dumps(record))
    assert ui.command(record, folder).endswith(" 'tracking.uri=http://me:***@127.0.0.1:1'")
    assert "password" in cli("ui", folder, status=2).err
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://me:secret@127.0.0.1:1")
    assert ui.command(record, folder) == f"gdbench ui {folder}"
    assert stored._locate(Request(), str(folder))[0].uri == "http://me:secret@127.0.0.1:1"
