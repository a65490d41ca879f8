"""python -m benchmarks [PART ...] prints the tables of docs/benchmarks.md."""

import importlib
import os
import subprocess
import sys

from benchmarks.measure import HEADER

PARTS = (
    "engine",
    "sparse",
    "loops",
    "stacking",
    "commands",
    "sizes",
    "logs",
    "zoo",
    "faults",
    "tuning",
)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
parts = sys.argv[1:] or PARTS
if not set(parts) <= set(PARTS):
    sys.exit(f"The parts are: {', '.join(PARTS)}")
if len(parts) == 1:
    part = importlib.import_module(f"benchmarks.{parts[0]}")
    print(f"\n{getattr(part, 'HEADER', HEADER)}", flush=True)
    for result in part.results():
        print(result, flush=True)
else:
    # A process each, so that one part's threads and memory do not burden the next.
    for part in parts:
        subprocess.run([sys.executable, "-m", "benchmarks", part], check=True)
