import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Annotated, Any

from typer import Argument, Context, Option

from srda.cli import options
from srda.cli.outcomes import tally
from srda.cli.runner_options import RunnerOf, with_runner
from srda.cli.source_options import SourceOptions, with_source
from srda.cli.terminal import count, holdings, say, stop_on_signal
from srda_schemas import SrdaError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


@with_runner
@with_source
def learn(
    runner_of: RunnerOf,
    source_options: SourceOptions,
    context: Context,
    source: Annotated[str, Argument(help=f"kafka://HOST:PORT/TOPIC, or: {options.FILES}")],
    model: options.Model,
    backbone: options.NewBackbone = None,
    half_life: Annotated[
        str | None, Option(metavar="TIME", help="Of a new model, such as 90s, 12h or 30d.")
    ] = None,
    until_caught_up: options.UntilCaughtUp = False,
    accept_gap: options.AcceptGap = False,
    pictures: Annotated[
        bool | None,
        Option(
            "--pictures/--no-pictures", help="Keep a small picture of each image. A new model does."
        ),
    ] = None,
    watch: options.Watch = False,
    mirror: Annotated[
        bool, Option("--mirror", help="Remove the images whose files were edited or deleted.")
    ] = False,
    requests: Annotated[str | None, Option(metavar="URL", help="Also answer this topic.")] = None,
    predictions: Annotated[str | None, Option(metavar="URL", help="Where the answers go.")] = None,
    dead_letters: options.DeadLetters = None,
    threads: options.Threads = None,
    kafka_config: options.KafkaConfig = None,
) -> None:
    """Learn a topic or files into a model, which is made if need be. Other options go to Beam."""
    where = runner_of(context.args)
    seconds = _seconds(half_life) if half_life else None
    if bool(requests) != bool(predictions):
        raise SrdaError("--requests and --predictions go together")
    if watch and (until_caught_up or mirror):
        raise SrdaError("--watch has no end, which --until-caught-up and --mirror need; drop one")
    if requests and not until_caught_up:
        where = replace(where, shared_by=2)
    with stop_on_signal() as stop, ThreadPoolExecutor(1) as pool:
        from srda import jobs
        from srda.cli.watch import say_some, watching
        from srda.store.store import Store

        store, learned = Store(model), threading.Event()
        shared: dict[str, Any] = {
            "backbone": backbone,
            "until_caught_up": until_caught_up,
            "accept_gap": accept_gap,
            "dead_letters": dead_letters,
            "kafka_config": kafka_config,
            "threads": threads,
            "runner": where,
            "stop": stop,
        }

        def answer(requests: str, predictions: str) -> int:
            try:
                # A run that is to end answers with all that it learned.
                while not stop.is_set() and not (
                    learned.is_set() if until_caught_up else store.versions()
                ):
                    time.sleep(0.1)
                return 0 if stop.is_set() else jobs.answer(requests, predictions, model, **shared)
            except BaseException:
                stop.set()
                raise

        answered = pool.submit(answer, requests, predictions) if requests and predictions else None
        try:
            with watching(store):
                manifest, before, counters, gone = jobs.learn(
                    source,
                    model,
                    half_life=seconds,
                    pictures=pictures,
                    mirror=mirror,
                    watch=watch,
                    **source_options,
                    **shared,
                )
        except BaseException:
            stop.set()
            raise
        learned.set()
        if answered and not where.detach:
            print(f"Answered {count(answered.result(), 'request')}")
    if where.detach:
        if answered:
            answered.result()
        print(f"The job is running; `srda stop --model {model}` ends it")
        return
    read = manifest.records - before.records
    rejected = max(counters.get("records_rejected", 0), manifest.rejected - before.rejected)
    outcomes = Counter(manifest.outcomes) - Counter(before.outcomes)
    files = [f"{image.source} ({image.label})" for image in gone]
    say_some(
        "removed" if mirror else "edited or deleted:", files, "`srda review --all` lists sources"
    )
    if gone and not mirror:
        say(f"The model keeps {count(len(gone), 'image')} whose file has gone; see --mirror")
    print(
        f"{'Stopped after' if stop.is_set() else 'Read'} {count(read, 'record')}: "
        f"{tally({**outcomes, 'rejected': rejected})}. "
        f"Snapshot {manifest.version} holds {holdings(manifest.counts)}, with "
        f"{count(manifest.conflicts, 'label conflict')}."
    )
    if read and rejected == read and not manifest.images:
        raise SrdaError(f"every record was rejected; see `srda rejected --model {model}`")


def _seconds(text: str) -> float:
    """
    >>> _seconds("1.5h"), _seconds("90")
    (5400.0, 90.0)
    """
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw]?)", text)):
        raise SrdaError("a half-life is a number and a unit (s, m, h, d or w), such as 30d")
    return float(match[1]) * _SECONDS[match[2] or "s"]
