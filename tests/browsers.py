"""Headless browsers that reach only files and 127.0.0.1, and sweeps to show in them."""

import contextlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import servers

from gdbench.cli.main import run
from gdbench.report import html, markdown
from gdbench.report.contents import Report
from gdbench.report.summary import Summary
from gdbench.session.saving import read_folder

_QUIET_CHROMIUM = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
_QUIET_FIREFOX = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "browser.region.network.url": "",
    "browser.safebrowsing.update.enabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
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
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=_QUIET_CHROMIUM
        )


def in_firefox(report, script, screenshot):
    """The value of a script on a report in the system's Firefox, which Playwright cannot drive.

    The report lies in a frame, and the page around it posts the value once there is one. Firefox
    takes its screenshot and ends when that page has loaded, which an image holds off until then.
    """
    values, posted = [], threading.Event()
    watcher = f"""<iframe src="/report" width="1200" height="5000"></iframe><img src="/wait">
        <script>setInterval(() => {{
            const value = (document => {script})(frames[0].document);
            if (value) fetch("/", {{method: "POST", body: JSON.stringify(value)}});
        }}, 500)</script>"""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/wait":
                posted.wait(200)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(report.read_bytes() if self.path == "/report" else watcher.encode())

        def do_POST(self):
            values.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            posted.set()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, TemporaryDirectory() as profile:
        settings = (f'user_pref("{key}", {json.dumps(v)});' for key, v in _QUIET_FIREFOX.items())
        Path(profile, "user.js").write_text("\n".join(settings))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        program = shutil.which("firefox-esr") or shutil.which("firefox")
        command = [program, "--headless", "--no-remote", "--profile", profile]
        command += ["--screenshot", screenshot, f"http://127.0.0.1:{server.server_port}/"]
        with servers.running(command) as firefox:
            firefox.wait(240)
        server.shutdown()
    return values[0]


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
    report = read_folder(source)
    table, record = report.table.copy(), report.record
    change(table, record)
    report = Report(Summary(table, record["edges"]), record)
    target.mkdir(exist_ok=True)
    (target / "report.html").write_text(html.render(report), "utf-8")
    (target / "report.md").write_text(markdown.render(report), "utf-8")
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
