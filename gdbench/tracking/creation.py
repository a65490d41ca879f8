"""A script that has MLflow create the tables of the store in MLFLOW_TRACKING_URI.

Its argument is the folder for the default experiment's artifacts. It runs as a process of its own,
so that the sweep computes meanwhile, and so that stopping the sweep leaves no half-made store.
"""

import gc
import os
import sys
import time

# Each keeps other creators waiting until this process ends.
_LOCKS = {
    "postgresql": "SELECT pg_try_advisory_lock(0, 1)",
    "mysql": "SELECT GET_LOCK('gdbench.creation', 1)",
}
# An SQLite store is built under another name, so a crash can spoil nothing.
_WITHOUT_FLUSHING = "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY"


def _create(uri: str, artifacts: str) -> None:
    import sqlalchemy
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    engine = sqlalchemy.create_engine(uri, isolation_level="AUTOCOMMIT")
    if engine.name == "sqlite":
        sqlalchemy.event.listen(
            sqlalchemy.Engine, "connect", lambda opened, _: opened.executescript(_WITHOUT_FLUSHING)
        )
    with engine.connect() as holder:
        while engine.name in _LOCKS and not holder.exec_driver_sql(_LOCKS[engine.name]).scalar():
            time.sleep(0.1)
        SqlAlchemyStore(uri, artifacts)


if __name__ == "__main__":
    # Collecting garbage, now and at the exit, would take a third of the time.
    gc.disable()
    try:
        _create(os.environ["MLFLOW_TRACKING_URI"], sys.argv[1])
    except Exception as error:
        print(getattr(error, "orig", None) or error, flush=True)
        os._exit(1)
    os._exit(0)
