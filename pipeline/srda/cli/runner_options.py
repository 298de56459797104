"""The options that choose a runner, for the commands that start a job."""

from collections.abc import Callable

from srda.cli import options
from srda.cli.option_groups import option_group
from srda.hosts.runners import Runner

RunnerOf = Callable[[list[str]], Runner]  # given the options that are left over for Beam


def _runner(
    runner: options.RunnerName = "direct",
    flink_master: options.FlinkMaster = None,
    job_endpoint: options.JobEndpoint = None,
    worker_pool: options.WorkerPool = None,
    workers: options.Workers = None,
    detach: options.Detach = False,
    retries: options.Retries = 3,
) -> RunnerOf:
    fields = runner, flink_master, job_endpoint, worker_pool, workers, detach, retries
    return lambda beam_options: Runner(*fields, beam_options)


with_runner = option_group("runner_of", _runner)
