"""The report as one offline page, which draws its charts with the scripts in page/."""

import base64
import functools
import gzip
import json
from pathlib import Path

import jinja2

from gdbench import machine
from gdbench.report import glossary, tables
from gdbench.report.chart_data import MOST_TRIALS, chart_data
from gdbench.report.contents import Report

_PAGE = Path(__file__).parent / "page"
# Each may use what the earlier ones define.
_SCRIPTS = ("trials", "panels", "section", "evidence", "map", "rates", "curves", "pictures")
_FRAME = (
    '<iframe title="Learning-rate report" sandbox="allow-scripts allow-downloads" '
    'style="width: 100%; height: 720px; border: 1px solid #8884; resize: vertical" '
    'srcdoc="{{ page }}"></iframe>'
)


def render(report: Report) -> str:
    """The text of report.html."""
    data = json.dumps(chart_data(report), separators=(",", ":"), allow_nan=False)
    return _template(_part("report.html")).render(
        report=report,
        tables=tables,
        record=report.record,
        glossary=glossary,
        uncharted=max(0, len(report.table) - MOST_TRIALS),
        style=_part("report.css"),
        plotly=_packed_plotly(),
        # Inside a script element, only `<` can end the text.
        data=data.replace("<", r"\u003c"),
        unpack=_part("unpack.js"),
        script="\n".join(_part(f"{name}.js") for name in _SCRIPTS),
    )


def embedded(report: Report) -> str:
    """The report in a frame of its own, to be shown inside a notebook's page."""
    return _template(_FRAME).render(page=render(report))


def _part(name: str) -> str:
    return (_PAGE / name).read_text("utf-8")


@functools.cache
def _template(text: str) -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    return environment.from_string(text)


@functools.cache
def _packed_plotly() -> str:
    script = (machine.library_folder("plotly") / "package_data" / "plotly.min.js").read_bytes()
    # Higher levels take twice the time to save a twentieth of the size.
    return base64.b64encode(gzip.compress(script, compresslevel=4, mtime=0)).decode()
