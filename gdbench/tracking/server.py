"""Asks a tracking server whether it is there, without the long waits of MLflow's client."""

from http import HTTPStatus
from typing import Any

# A request that reaches the server's database, and whose answer is small.
_ENDPOINT = "/api/2.0/mlflow/experiments/get"


def is_server(client: Any) -> bool:
    """Whether an MLflow client speaks HTTP."""
    return hasattr(client._tracking_client.store, "get_host_creds")


def status(client: Any) -> int:
    """The HTTP status of a small request. Raises if the server cannot be reached in three tries."""
    from mlflow.utils.rest_utils import http_request

    answer = http_request(
        client._tracking_client.store.get_host_creds(),
        _ENDPOINT,
        "GET",
        params={"experiment_id": "0"},
        max_retries=2,
        backoff_factor=1,
        backoff_jitter=0,
        retry_codes=frozenset(),
        respect_retry_after_header=False,
    )
    return int(answer.status_code)


def is_answering(client: Any) -> bool:
    """Whether a server is working, even if only to say that there are too many requests."""
    from mlflow.exceptions import MlflowException

    try:
        return is_server(client) and status(client) < HTTPStatus.INTERNAL_SERVER_ERROR
    except MlflowException:  # The job that is waiting meets the same error, and reports it.
        return False
