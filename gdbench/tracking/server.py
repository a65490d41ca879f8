"""What gdbench needs of a tracking server, and MLflow's client does not offer."""

import inspect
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


def artifact_repository(client: Any, run_id: str) -> Any:
    """The files of a run, as MLflow's object for uploading and downloading them."""
    from mlflow.store.artifact.http_artifact_repo import HttpArtifactRepository
    from mlflow.store.artifact.mlflow_artifacts_repo import MlflowArtifactsRepository

    # MLflow 3.1 looks for a server's files at the process's tracking address, not the client's.
    if "tracking_uri" not in inspect.signature(MlflowArtifactsRepository).parameters:
        location = client.get_run(run_id).info.artifact_uri
        if location.startswith("mlflow-artifacts:"):
            address = MlflowArtifactsRepository.resolve_uri(location, client.tracking_uri)
            return HttpArtifactRepository(address)
    return client._tracking_client._get_artifact_repo(run_id)
