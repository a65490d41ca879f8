"""Real servers on 127.0.0.1, started for a test and ended by their process ids."""

import contextlib
import os
import select
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import urlopen

import psutil
from helpers import free_port, wait_for

PASSWORD = "s3cret-Tr0ub4dor"


def is_listening(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


@contextlib.contextmanager
def running(command, **options):
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)
        try:
            yield server
        except BaseException:
            log.seek(0)
            print(log.read().decode(errors="replace")[-3000:])
            raise
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in [*psutil.Process(server.pid).children(recursive=True), server]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
            server.wait()


@contextlib.contextmanager
def mlflow_server(folder, port=None, options=()):
    port = port or free_port()
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--workers",
        2,
    ]
    command += ["--backend-store-uri", f"sqlite:///{folder}/server.db", *options]
    quiet = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with running(command, cwd=folder, env=os.environ | quiet):
        wait_for(lambda: is_listening(port))
        address = f"http://127.0.0.1:{port}"
        urlopen(f"{address}/health").close()
        yield address


@contextlib.contextmanager
def postgres():
    """Yields a function that makes a new database and returns its address."""
    import psycopg

    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    user = "postgres" if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder, port = Path(name), free_port()
        (folder / "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder}
        create = [
            programs / "initdb",
            "data",
            "-U",
            "gdbench",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "--no-sync",
        ]
        subprocess.run(create, check=True, capture_output=True, **options)
        root = f"postgresql://gdbench:{PASSWORD}@127.0.0.1:{port}"

        def new_database(database):
            with psycopg.connect(f"{root}/postgres", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {database}")
            return f"{root}/{database}".replace("postgresql:", "postgresql+psycopg:")

        with running(
            [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""],
            **options,
        ):
            ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
            wait_for(lambda: subprocess.run(ready).returncode == 0)
            yield new_database


@contextlib.contextmanager
def mariadb():
    """Yields the address of an empty database."""
    import pymysql

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        port = free_port()
        command = ["/usr/sbin/mariadbd", "--no-defaults", f"--datadir={folder}", f"--port={port}"]
        command += ["--bind-address=127.0.0.1", f"--socket={folder}/socket", "--skip-grant-tables"]
        with running([*command, f"--user={psutil.Process().username()}", "--debug-no-sync"]):
            wait_for(lambda: is_listening(port))
            with pymysql.connect(host="127.0.0.1", port=port) as connection:
                connection.query("CREATE DATABASE runs CHARACTER SET utf8mb4")
            yield f"mysql+pymysql://gdbench@127.0.0.1:{port}/runs"


@contextlib.contextmanager
def proxy(address, delay=0.0, intercept=lambda request: None):
    """Yields an address that passes requests on after `delay`, unless `intercept` answers."""
    port = urlparse(address).port

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
                far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while True:
                    source = select.select([self.request, far], [], [])[0][0]
                    if not (data := source.recv(2**20)):
                        return
                    if source is far:
                        self.request.sendall(data)
                    elif answer := intercept(data):
                        self.request.sendall(answer)
                        return
                    else:
                        time.sleep(delay)
                        far.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield address.replace(f":{port}", f":{server.server_address[1]}")
        finally:
            server.shutdown()


@contextlib.contextmanager
def slurm():
    """One node. Yields the environment in which its commands work."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name, contextlib.ExitStack() as stack:
        folder, host = Path(name), socket.gethostname().split(".")[0]
        folder.chmod(0o755)
        (folder / "key").write_bytes(os.urandom(64))
        (folder / "key").chmod(0o600)
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": f"{host}(127.0.0.1)",
            "SlurmctldPort": free_port(),
            "SlurmdPort": free_port(),
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "SlurmUser": psutil.Process().username(),
            "SlurmdUser": psutil.Process().username(),
            "AuthInfo": f"socket={folder}/munge",
            "StateSaveLocation": folder / "state",
            "SlurmdSpoolDir": folder / "spool",
            "SlurmctldPidFile": folder / "controller.pid",
            "SlurmdPidFile": folder / "node.pid",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "MpiDefault": "none",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SchedulerParameters": "sched_interval=1,batch_sched_delay=0",
            "SlurmdParameters": "config_overrides",
            "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000",
            "PartitionName": "main Nodes=ALL Default=YES State=UP",
        }
        (folder / "slurm.conf").write_text(
            "".join(f"{key}={value}\n" for key, value in settings.items())
        )
        environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
        files = [
            f"--{flag}={folder}/{file}"
            for flag, file in {
                "key-file": "key",
                "socket": "munge",
                "pid-file": "munge.pid",
                "seed-file": "seed",
            }.items()
        ]
        stack.enter_context(running(["/usr/sbin/munged", "--foreground", "--force", *files]))
        wait_for((folder / "munge").exists)
        for daemon in ("slurmctld", "slurmd"):
            stack.enter_context(running([f"/usr/sbin/{daemon}", "-D"], env=environment))
        state = ["sinfo", "--noheader", "--format=%t"]
        wait_for(
            lambda: (
                subprocess.run(state, env=environment, capture_output=True).stdout.strip()
                == b"idle"
            ),
            40,
        )
        yield environment
