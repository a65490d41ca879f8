"""Scores the diagnosis on the held-out third of the faulty programs, beside torch's anomaly mode.

The programs and their causes are model-written and model-labelled.
"""

HEADER = "| Held-out programs | gdbench | torch's anomaly mode |\n|---|---|---|"


def results():
    from benchmarks.faults.scoring import table

    return table()
