"""Runs the manual's commands and snippets, in a copy of examples/, and follows its links."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# These need a server, a cluster or a GPU, or another program's runs, and have tests of their own.
ELSEWHERE = re.compile(r"gdbench (ui|judge)|hydra/launcher|device=cuda|://")
NUMBER = re.compile(r"-?\d[\d,.]*(e[-+]?\d+)?")


def shapes(text):
    """The words of some output. Its numbers may differ between machines."""
    return NUMBER.sub("#", " ".join(text.split()))


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_snippets_run(page, cli):
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    names = {"__name__": "manual"}
    for language, block in FENCE.findall(page.read_text()):
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
        elif language == "console":
            command, shown = block.removeprefix("$ ").split("\n", 1)
            printed = shapes(cli(*shlex.split(command)[1:]).out)
            for part in shown.split("..."):
                assert shapes(part) in printed
        elif not language:
            for line in block.splitlines():
                if line.startswith("gdbench") and not ELSEWHERE.search(line):
                    cli(*shlex.split(line, comments=True)[1:])


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = FENCE.sub("", page.read_text())
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall("^#+ (.*)", Path(target).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
