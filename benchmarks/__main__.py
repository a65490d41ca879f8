"""python -m benchmarks [engine] [loops] [commands] [sizes]"""

import importlib
import os
import subprocess
import sys

from benchmarks.measure import HEADER

PARTS = ("engine", "loops", "commands", "sizes")
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
parts = sys.argv[1:] or PARTS
if not set(parts) <= set(PARTS):
    sys.exit(__doc__)
if len(parts) == 1:
    print(f"\n{HEADER}", flush=True)
    for result in importlib.import_module(f"benchmarks.{parts[0]}").results():
        print(result, flush=True)
else:
    # A process each, so that one part's threads and memory do not burden the next.
    for part in parts:
        subprocess.run([sys.executable, "-m", "benchmarks", part], check=True)
