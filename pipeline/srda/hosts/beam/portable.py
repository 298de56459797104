"""Run a pipeline on one of Beam's portable runners: a Flink cluster, or any job server."""

import json
import re
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.portable_runner import PortableRunner

from srda.hosts.beam.flink import Flink
from srda.hosts.beam.pipeline import Stream
from srda.hosts.beam.workers import CONFIRM, WorkerPool
from srda.hosts.plan import JobFailed, Plan
from srda.hosts.runners import Runner
from srda.hosts.watch import watch
from srda.local.cache import cache_folder
from srda.store.jobs import Job, Jobs
from srda_schemas import SrdaError

CONNECT_SECONDS = 10
START_SECONDS = 600  # a runner may wait for ever for a worker that will never come


class Portable:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._flink = Flink(runner) if runner.name == "flink" else None
        if self._flink:
            self._flink.jar()
            return
        with grpc.insecure_channel(runner.job_endpoint) as channel:
            try:
                grpc.channel_ready_future(channel).result(CONNECT_SECONDS / 2)
            except grpc.FutureTimeoutError:
                raise SrdaError(
                    f"no job server answers at {runner.job_endpoint}; check --job-endpoint"
                ) from None

    @property
    def workers(self) -> int:
        return self._flink.workers if self._flink else self.runner.workers or 2

    def run(self, plan: Plan, jobs: Jobs, job: Job) -> None:
        """Submit once, and wait until the job is over or, if detached, running."""
        with ExitStack() as stack:
            output = stack.enter_context((cache_folder("logs") / f"{job.title}.log").open("wb"))
            pool = None if self.runner.pool else stack.enter_context(closing(WorkerPool(0, output)))
            options = self._options(job.title, pool.address if pool else self.runner.pool)
            pipeline = beam.Pipeline(PortableRunner(), options)
            pipeline | Stream(plan, spread=True)
            cancelling = stack.enter_context(ExitStack())
            reasons = _outcome(self._submit(pipeline, job.title, cancelling))
            deadline = time.monotonic() + START_SECONDS

            def failure() -> str | None:
                if time.monotonic() > deadline and jobs.state(job) == "submitted":
                    reasons.append(f"no worker took it up within {START_SECONDS} s")
                reason = reasons[0] if reasons else pool and pool.crashed and "a worker died"
                return f"{reason} (its log is {output.name})" if reason and pool else reason or None

            if watch(jobs, job, failure):
                cancelling.pop_all()

    def _options(self, name: str, pool: str | None) -> PipelineOptions:
        environment = {"url": pool, "params": {CONFIRM: "yes"} if self._flink else {}}
        flags = [
            "--streaming",
            "--environment_type=EXTERNAL",
            f"--environment_config={json.dumps(environment)}",
            # The workers have srda installed, so there are no files to send them.
            "--sdk_location=container",
            "--no_save_main_session",
            "--experiments=disable_logging_submission_environment",
        ]
        if self._flink:
            flags += self._flink.options()
        else:
            flags += [f"--job_endpoint={self.runner.job_endpoint}"]
            flags += [f"--job_server_timeout={CONNECT_SECONDS}"]
            # When Prism splits a slow bundle, the first part saves the old state of the keys that
            # it gave away over their new state. Those classes then wait for ever for a lost piece.
            flags += ["--experiments=prism_disable_sdf_split"]
        # The name comes last, and so wins: it is how the job is found again.
        return PipelineOptions([*flags, *self.runner.beam_options, f"--job_name={name}"])

    def _submit(
        self, pipeline: beam.Pipeline, name: str, cancelling: ExitStack
    ) -> Callable[[], object]:
        """Gives a function that waits for the job. Closing `cancelling` cancels it."""
        if self._flink:
            cancelling.callback(self._flink.rest.cancel, name)  # even if the answer gets lost
            return self._flink.submit(pipeline)
        try:
            result = pipeline.run()
        except (grpc.RpcError, grpc.FutureTimeoutError) as error:
            raise JobFailed(
                f"the job server at {self.runner.job_endpoint} refused the job: {_reason(error)}"
            ) from error
        cancelling.enter_context(suppress(grpc.RpcError))
        cancelling.callback(result.cancel)
        return result.wait_until_finish


def _outcome(wait: Callable[[], object]) -> list[str]:
    """A list that gets the reason, once the job has ended."""
    reasons: list[str] = []

    def record() -> None:
        try:
            wait()
            reasons.append("it ended early")
        except Exception as error:  # the connection's, or the job's own
            reasons.append(_reason(error))

    threading.Thread(target=record, daemon=True).start()
    return reasons


def _reason(error: Exception) -> str:
    """One line: a worker's own message, if one is buried in the runner's stack traces."""
    text = str(error.details() if hasattr(error, "details") else error).replace("\\n", "\n")
    own = re.findall(
        r"(?:SrdaError|Missing|Damaged|OSError): (.+?)(?: \[while running|$)", text, re.M
    )
    cause = text.split("Caused by: ")[-1]  # Java's innermost
    return (
        own[-1]
        if own
        else " ".join(cause.split("\n\tat ")[0].split())[:300] or "it does not answer"
    )
