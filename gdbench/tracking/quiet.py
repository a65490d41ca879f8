"""MLflow, set to contact no other host and to print no address."""

import logging
import os
from typing import Any

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "1",
}


def import_mlflow() -> Any:
    os.environ.update(QUIET)
    import mlflow

    # Its warnings quote the address.
    logging.getLogger("mlflow").setLevel(logging.CRITICAL)
    return mlflow
