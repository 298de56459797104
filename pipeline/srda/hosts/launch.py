"""See a job through on any runner: hold its place in the store, stop it, submit it again."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from srda.backbone.embedder import Embedder
from srda.hosts.flink_rest import FlinkRest
from srda.hosts.plan import Cluster, JobFailed, Plan, Worker
from srda.hosts.prefetch import PrefetchingSource, Recipe
from srda.hosts.resource import Resource
from srda.hosts.runners import Runner
from srda.local.threads import alongside
from srda.stages.partitioner import work_waits
from srda.stages.protocols import Metrics, Step, Work
from srda.store.jobs import LEARN, Job, Jobs
from srda.store.store import Store
from srda.stream.reader import Pace, Reader, stoppable
from srda.stream.source import MAX_CHUNK_RECORDS, Source
from srda_schemas import SrdaError

CHUNK_SECONDS = 0.5  # of backbone work between snapshots, on the local runner
CATCHING_UP_CHUNKS = 3  # are joined into one, since each costs a snapshot
CLUSTER_IMAGES = 32, 512  # the fewest that are worth a worker, and the most in a chunk

log = logging.getLogger(__name__)


class Launch:
    """Making one checks the source and the runner, so that mistakes show before any work."""

    def __init__(
        self, source: Callable[[], Source], runner: Runner, stop: threading.Event | None
    ) -> None:
        self._open, self._runner, self._stop = source, runner, stop or threading.Event()
        self._cluster = _cluster(runner)
        self.source = source()

    def close(self) -> None:
        self.source.close()

    def run(
        self,
        store: Store,
        job: Job,
        embedder: Callable[[], Embedder],
        work: Callable[[Metrics], Work],
        stages: Sequence[Step],
    ) -> dict[str, int]:
        """Gives the job's counters, which only the local runner reports here."""
        jobs, model = Jobs(store), store.location
        worker = partial(Worker, self._open, work, model, job)
        with self._stopping(jobs, job):
            if self._cluster:
                plan = partial(self._plan, model, job, worker, stages)
                self._submit(self._cluster, plan, store, job)
                return {}
            from srda.hosts.beam.direct import run_direct

            held, source = embedder(), self.source  # the stages share it while it is held
            if job.role == LEARN and job.topic and held.threads > 1:
                recipe = Recipe(self._open, held.spec, store.manifest().half_life)
                source = self.source = PrefetchingSource(source, recipe)
            images = _chunk_images(held)
            pace = Pace(images, CATCHING_UP_CHUNKS * images, window=1)
            local = _reader(lambda: source, model, job, pace)
            return run_direct(Plan(Resource.of(local), worker, stages))

    def _plan(
        self,
        model: str,
        job: Job,
        worker: Callable[[Metrics], Worker],
        stages: Sequence[Step],
        workers: int,
    ) -> Plan:
        pace = Pace(*CLUSTER_IMAGES, window=2 * workers + 2, workers=workers)
        reader = partial(_reader, self._open, model, job, pace)
        # Beam may set its reader up many times in a run. PyFlink makes one, and closes it.
        return Plan(reader if self._runner.name == "pyflink" else Resource(reader), worker, stages)

    def _submit(
        self, cluster: Cluster, plan: Callable[[int], Plan], store: Store, job: Job
    ) -> None:
        jobs, failures = Jobs(store), 0
        while True:
            before = store.checkpoint(job.role)
            # A gap is better told from here than from a worker, and workers cannot start while the
            # broker is away.
            with stoppable(jobs, job):
                self.source.start(before)
            if jobs.state(job) == "over":
                return None
            try:
                if job.flink_master:
                    flink = FlinkRest(job.flink_master)
                    flink.wait(self._stop)
                    flink.cancel(job.title)  # one that a killed command left behind holds slots
                return cluster.run(plan(cluster.workers), jobs, job)
            except JobFailed as error:
                progressed = store.checkpoint(job.role).records > before.records
                failures = 1 if progressed else failures + 1
                if failures > self._runner.retries or jobs.state(job) == "stopping":
                    raise SrdaError(str(error)) from error
                log.warning("%s; submitting it again", error)
                time.sleep(min(2 ** (failures - 1), 30))

    @contextmanager
    def _stopping(self, jobs: Jobs, job: Job) -> Iterator[None]:
        """Pass a stop on through the store, where the reader looks for it."""

        def watch(over: threading.Event) -> None:
            while not self._stop.is_set():
                if over.wait(0.05):
                    return
            with suppress(OSError):
                jobs.signal(job, "stop")

        with alongside(watch):
            yield


def _cluster(runner: Runner) -> Cluster | None:
    if runner.name == "direct":
        return None
    if runner.name == "pyflink":
        from srda.hosts.pyflink.cluster import PyFlink

        return PyFlink(runner)
    from srda.hosts.beam.portable import Portable

    return Portable(runner)


def _reader(source: Callable[[], Source], model: str, job: Job, pace: Pace) -> Reader:
    return Reader(source(), model, job, pace, work_waits)


def _chunk_images(embedder: Embedder) -> int:
    if embedder.spec.network is None:
        return MAX_CHUNK_RECORDS
    lanes = embedder.engine.lanes
    return lanes * max(1, round(embedder.images_per_second() * CHUNK_SECONDS / lanes))
