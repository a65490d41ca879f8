"""Headless browsers that reach only files and 127.0.0.1, and sweeps to show in them."""

import contextlib
import shutil
from pathlib import Path

from gdbench.cli.main import run
from gdbench.report import html, markdown
from gdbench.report.digest import Digest
from gdbench.report.summary import Summary
from gdbench.session.saving import read_folder

_QUIET_CHROMIUM = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
_QUIET_FIREFOX = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.enabled": False,
    "app.normandy.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
}


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=_QUIET_CHROMIUM
        )
        browser.playwright = playwright
        yield browser


def firefox(playwright):
    """The system's own Firefox, driven over WebDriver BiDi."""
    return playwright.firefox.launch(
        channel="moz-firefox",
        executable_path=shutil.which("firefox-esr") or shutil.which("firefox"),
        firefox_user_prefs=_QUIET_FIREFOX,
    )


def new_page(browser, **options):
    """A page that notes its `problems` and `requests`."""
    page = browser.new_page(**{"viewport": {"width": 1500, "height": 900}} | options)
    page.set_default_timeout(120_000)
    page.problems, page.requests = [], []
    page.on("pageerror", lambda error: page.problems.append(str(error)))
    page.on("dialog", lambda dialog: page.problems.append(dialog.message))
    page.on("console", lambda line: line.type == "error" and page.problems.append(line.text))
    page.on("request", lambda request: page.requests.append(request.url))
    page.route(
        lambda url: not url.startswith(("file:", "http://127.0.0.1:")), lambda route: route.abort()
    )
    return page


def swept(folder, words):
    """Run a command in a folder, and return the place of its files."""
    with contextlib.chdir(folder):
        assert run([*words.split(), "out=out"]) == 0
    return Path(folder) / "out"


def doctored(source, target, change):
    """Write a sweep's reports anew, once `change` has altered its table and its record."""
    digest = read_folder(source)
    table, record = digest.table.copy(), digest.record
    change(table, record)
    digest = Digest(Summary(table, record["edges"]), record)
    target.mkdir(exist_ok=True)
    (target / "report.html").write_text(html.render(digest), "utf-8")
    (target / "report.md").write_text(markdown.render(digest), "utf-8")
    return target


def with_full_answer(table, record):
    """An answer that has every part, in words that a page or a forge could take for markup."""
    nan_at_2 = {"name": "<b>loss</b>", "x": [0, 1, 2], "y": [2.0, 30.0, None]}
    layers = {"name": "dead", "x": ["<i>a</i>", "b"], "y": [0.25, 1.0]}
    axes = {"x_title": "place", "y_title": "height", "log_y": False}
    record["answers"][0] |= {
        "description": "3 rows left out.",
        "sentences": ["10. *Do* this.", "Ask a@example.invalid, or www.example.invalid."],
        "code": ["gdbench lr=1", "```"],
        "findings": [{"kind": "rate", "text": "A | <cause>.", "where": "a_b.py:7", "cure": None}],
        "details": ["# A detail"],
        "fit": "The fit.",
        "charts": [
            {"title": "Lines", "kind": "lines", "series": [nan_at_2], "marks": {"NaN": 2}, **axes},
            {"title": "Bars", "kind": "bars", "series": [layers], "marks": {}, **axes},
        ],
    }
