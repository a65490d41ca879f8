"""Runs blocks on one of Hydra's launchers, a shard of them to a job.

Jobs hand their results over as files, so the parent records them as they come and a lost job
loses nothing but its own unfinished trials.
"""

import contextlib
import functools
import logging
import os
import pickle
import shutil
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from gdbench import words
from gdbench.engines.engine import Block
from gdbench.errors import GdbenchError, InputError
from gdbench.plan.compose import composer_for
from gdbench.plan.outline import Outline
from gdbench.results.columns import Measured
from gdbench.session.driver import Progress, crashed
from gdbench.session.pool import prepare, run_blocks
from gdbench.usercode import shipping

USUAL_SHARDS = 8
_BEAT, _SILENCE, _LONG_SILENCE = 0.5, 3.0, 30.0
# Jobs write no configuration, and see no address that may hold a password.
_QUIET_JOBS = (
    *("hydra.output_subdir=null", "hydra/hydra_logging=none", "hydra/job_logging=none"),
    *("hydra.job.name=gdbench", "hydra.job.chdir=false", "tracking.uri=null"),
)
log = logging.getLogger("gdbench")


def balance(blocks: Sequence[Block], count: int) -> list[list[Block]]:
    """Each block, the longest first, goes to the shard with the least work so far."""
    shards: list[list[Block]] = [[] for _ in range(min(count, len(blocks)))]
    loads = [0.0] * len(shards)
    for block in blocks:
        lightest = loads.index(min(loads))
        shards[lightest].append(block)
        loads[lightest] += block.work
    return shards


def _hand_over(folder: Path, results: dict[str, Measured]) -> None:
    draft = folder / f"{uuid.uuid4().hex}.draft"
    draft.write_bytes(pickle.dumps(results))
    draft.replace(draft.with_suffix(".results"))


def _job(folder: Path, config: Any) -> None:
    """Run one shard. It stops when the parent removes the folder."""
    beat, done = folder / f"{config.shard}.beat", folder / f"{config.shard}.done"
    if done.exists() or not folder.exists():
        return
    finished = threading.Event()

    def keep_beating() -> None:
        while not finished.wait(_BEAT) and folder.exists():
            beat.write_text(str(time.time()))

    beat.touch()
    threading.Thread(target=keep_beating, daemon=True).start()
    try:
        blocks = pickle.loads((folder / "shards.pickle").read_bytes())[config.shard]
        for _, results in run_blocks(blocks, int(os.environ.get("SLURM_CPUS_PER_TASK", 1))):
            if not folder.exists():
                return
            if results:
                _hand_over(folder, results)
        done.touch()
    finally:
        finished.set()


@contextlib.contextmanager
def _as_hydras_own(config: DictConfig) -> Iterator[None]:
    """Launchers read Hydra's global state, which may be that of an application that called us."""
    hosts = HydraConfig.instance().cfg
    try:
        HydraConfig.instance().set_config(config)
        yield
    finally:
        # A job that runs in this process replaces the instance, so it is looked up again.
        HydraConfig.instance().cfg = hosts


class Launch:
    """One batch of blocks on a launcher. A shard whose job is lost is launched again."""

    def __init__(self, outline: Outline, out: Path) -> None:
        self._folder = out.absolute() / f".shards-{uuid.uuid4().hex[:8]}"
        self._failure, self._jobs = "", 0
        if not OmegaConf.has_resolver("now"):
            setup_globals()
        composer = composer_for(outline.request.config_dir)
        self._config = config = composer.with_hydra([*outline.launching, *_QUIET_JOBS])
        try:
            config.hydra.sweep.dir = str(out.absolute() / "jobs").replace("${", r"\${")
            with _as_hydras_own(config):
                self._launcher = Plugins.instance().instantiate_launcher(
                    hydra_context=HydraContext(composer.loader, Callbacks(config)),
                    task_function=functools.partial(_job, self._folder),
                    config=config,
                )
        except HydraException as error:
            raise InputError(f"The launcher cannot be set up: {error.__cause__ or error}") from None

    def _launch(self, shards: list[int]) -> None:
        first, self._jobs = self._jobs, self._jobs + len(shards)
        try:
            for job in self._launcher.launch([[f"+shard={shard}"] for shard in shards], first):
                _ = job.return_value
        except Exception as error:
            self._failure = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"

    def _unfinished(self, shards: list[int]) -> list[int]:
        return [shard for shard in shards if not (self._folder / f"{shard}.done").exists()]

    def _collect(self) -> dict[str, Measured]:
        results: dict[str, Measured] = {}
        for path in self._folder.glob("*.results"):
            results |= pickle.loads(path.read_bytes())
            path.unlink()
        return results

    def _round(self, shards: list[int]) -> Iterator[dict[str, Measured]]:
        """Lasts while some job is queued or beating.

        A launcher may return at its first failure while other jobs run, and on a Slurm without
        accounting it never learns that a job has died.
        """
        beats = {shard: self._folder / f"{shard}.beat" for shard in shards}
        for beat in beats.values():
            beat.unlink(missing_ok=True)
        launcher = threading.Thread(target=self._launch, args=[shards], daemon=True)
        launcher.start()
        heard: dict[tuple[int, int], float] = {}

        def is_at_work(shard: int) -> bool:
            if not beats[shard].exists():
                return launcher.is_alive()
            last = heard.setdefault((shard, beats[shard].stat().st_mtime_ns), time.monotonic())
            return time.monotonic() - last < (_LONG_SILENCE if launcher.is_alive() else _SILENCE)

        while any(map(is_at_work, self._unfinished(shards))):
            time.sleep(0.1)
            yield self._collect()
        yield self._collect()
        launcher.join(_SILENCE)

    def _attempts(self, shards: list[int]) -> Iterator[dict[str, Measured]]:
        yield from self._round(shards)
        if not any(self._folder.glob("*.beat")):
            raise GdbenchError(f"The launcher started no job. {self._failure}")
        if again := self._unfinished(shards):
            log.warning("A job was lost. Launching %s again.", words.count(len(again), "shard"))
            yield from self._round(again)
        # joblib ends every worker when one dies, so a shard that kills its own must go alone.
        for shard in self._unfinished(shards):
            yield from self._round([shard])

    def run(self, blocks: Sequence[Block], count: int) -> Iterator[Progress]:
        """Run the blocks in `count` shards at most, and give their results as they come."""
        if not blocks:
            return
        prepare(blocks)
        shards = balance(blocks, count)
        missing = {trial.id for block in blocks for t in block.trajectories for trial in t.values()}
        total = len(missing)
        self._folder.mkdir(parents=True)
        try:
            (self._folder / "shards.pickle").write_bytes(shipping.dumps(shards))
            with _as_hydras_own(self._config):
                for results in self._attempts(list(range(len(shards)))):
                    new = {trial: row for trial, row in results.items() if trial in missing}
                    missing -= set(new)
                    yield Progress(len(new) / total, new)
            yield Progress(
                0.0, dict.fromkeys(missing, crashed(f"Its job was lost. {self._failure}"))
            )
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)
