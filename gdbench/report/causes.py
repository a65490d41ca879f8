"""Puts a finding into words."""

from gdbench import words
from gdbench.report import phrases
from gdbench.results.finding import Cure, Finding
from gdbench.results.record import Cause, Changes


def spelled(changes: Changes) -> str:
    """Settings as they are typed, without the optimizer and the rate."""
    shown = (item for item in changes.items() if item[0] not in ("optimizer", "lr"))
    return " ".join(words.setting(key, value) for key, value in shown)


def _tried(cure: Cure) -> str:
    row, change = cure.row, spelled(cure.settings)
    if cure.described:
        opening = cure.described[0].upper() + cure.described[1:]
    else:
        opening = f"In a run with {change}" if change else "In a run"
    only = "only " if row["stable"] and not cure.works else ""
    setting = f"{row['optimizer']} at lr={words.number(row['lr'])}"
    return f"{opening}, {setting} {only}{phrases.result([row])}."


def in_words(finding: Finding) -> Cause:
    """The place and the evidence, what to change in the code, and what each cure's run showed."""
    parts = [f"{finding.where}, {finding.evidence}" if finding.where else finding.evidence]
    if finding.remedy:
        parts.append(f"{finding.remedy} That change has not been run.")
    parts += map(_tried, finding.cures)
    working = (cure for cure in finding.cures if cure.works and cure.settings)
    cure = next((cure.settings | {"lr": cure.row["lr"]} for cure in working), None)
    return Cause(kind=finding.kind, text=" ".join(parts), where=finding.where, cure=cure)
