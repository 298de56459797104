"""The two jobs: learn a source into a model, and answer a topic of requests."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from srda.backbone.embedder import Embedder
from srda.hosts.launch import Launch
from srda.hosts.resource import Resource
from srda.hosts.runners import Runner
from srda.inference.classifier import Classifier
from srda.operations import mirror as mirroring
from srda.operations.review import Image
from srda.stages.accumulate import Accumulate
from srda.stages.commit import Commit
from srda.stages.deduplicate import Deduplicate
from srda.stages.embed import Embed
from srda.stages.predict import CommitOffsets, Predict
from srda.stages.protocols import Step
from srda.store.backbone_files import backbone_files
from srda.store.create import open_or_create
from srda.store.jobs import LEARN, Jobs
from srda.store.manifest import Manifest
from srda.store.retention import end_run
from srda.store.store import Location, Store
from srda.stream.file_source import FileSource, open_files
from srda.stream.kafka_source import KafkaSource
from srda.stream.sink import Sink
from srda.stream.source import Source
from srda_producers.topic import is_topic
from srda_schemas import ImageRequest, LabelledImage, SrdaError, content_id

_DIRECT = Runner()


class Learned(NamedTuple):
    manifest: Manifest
    before: Manifest
    counters: dict[str, int]  # this run's counters, on the local runner
    gone: list[Image]  # learned from this folder or archive, which no longer holds them


def learn(
    source: Any,
    model: Location,
    *,
    backbone: str | None = None,
    half_life: float | None = None,
    pictures: bool | None = None,
    mirror: bool = False,
    until_caught_up: bool = False,
    accept_gap: bool = False,
    dead_letters: str | None = None,
    kafka_config: Location | None = None,
    threads: int | None = None,
    runner: Runner = _DIRECT,
    stop: threading.Event | None = None,
    **source_options: Any,
) -> Learned:
    """Learn a topic URL, or anything that `open_source` reads, into the model, made if need be.

    A topic is followed until `stop` is set, unless `until_caught_up`. `half_life` is in seconds.
    A new model keeps a small picture of each image, unless `pictures` is False.
    With `mirror`, images whose files have gone from a folder or an archive are removed.
    `source_options` go to `open_source`, but for `watch`, which follows a folder.
    """
    store, config = Store(model), _absolute(kafka_config)
    open_it: Callable[[], Source]
    if is_topic(source):
        if any(source_options.values()):
            raise SrdaError("a topic's records carry their own labels; drop the options for files")
        _refuse_loops(source, dead_letters)
        open_it = partial(KafkaSource, source, config, LabelledImage, until_caught_up, accept_gap)
    else:
        # Workers must find it too, and a later run must know which images came from here.
        source = _absolute(source)
        open_it = partial(open_files, source, store.location, **source_options)
    with ExitStack() as stack:
        launch = stack.enter_context(closing(Launch(open_it, runner, stop)))
        files = launch.source if isinstance(launch.source, FileSource) else None
        if not (is_topic(source) or files or runner.name == "direct"):
            raise SrdaError(
                "a watched folder or a stream is learned on --runner direct; for a cluster, "
                "`srda produce` it to a topic"
            )
        root = files and mirroring.root_of(source, files)
        if mirror and (not root or runner.detach):
            raise SrdaError("--mirror needs a folder or an archive of images, and no --detach")
        rejects = _sink(stack, dead_letters, config) if dead_letters else None
        topic = source if is_topic(source) else None
        job = stack.enter_context(
            Jobs(store).alone(
                LEARN, detach=runner.detach, topic=topic, flink_master=runner.flink_master
            )
        )
        before, spec = open_or_create(store, backbone, half_life, pictures)
        embedder = Resource(partial(Embedder, spec, threads, backbone_files(store, before)))
        stages = [
            Step(kind.__name__, partial(kind, store.location))
            for kind in (Deduplicate, Accumulate, Commit)
        ]
        keeper = store.location if before.pictures else None
        work = partial(Embed, embedder, before.half_life, rejects, pictures=keeper)
        counters = launch.run(store, job, embedder, work, stages)
        if not runner.detach:
            end_run(store)
    gone = []
    if files and root and before.images and not (runner.detach or store.manifest().backlog):
        gone = mirroring.gone_from(source, root, files, store, source_options)
    if gone and mirror:
        mirroring.remove(gone, store)
    return Learned(store.manifest(), before, counters, gone)


def answer(
    requests: str,
    predictions: str,
    model: Location,
    *,
    top: int = 5,
    similar: int = 0,
    as_json: bool = False,
    inbox: bool = False,
    alpha: float | None = None,
    snapshot: int | None = None,
    backbone: str | None = None,
    until_caught_up: bool = False,
    accept_gap: bool = False,
    dead_letters: str | None = None,
    kafka_config: Location | None = None,
    threads: int | None = None,
    runner: Runner = _DIRECT,
    stop: threading.Event | None = None,
) -> int:
    """Write a prediction for each record of a topic, at least once. Gives how many it read.

    Bad requests go to `dead_letters`: by default, the predictions' topic with `-rejected` added.
    Each answer names its `similar` nearest learned images, and is Avro unless `as_json`.
    With `inbox`, images whose answers are unknown or doubtful are left in the model's inbox.
    """
    store, config = Store(model), _absolute(kafka_config)
    dead_letters = dead_letters or f"{predictions}-rejected"
    _refuse_loops(requests, predictions, dead_letters)
    if not store.manifest().images and until_caught_up:
        raise store.untaught()
    # By the topics' names, so that another address of the same broker changes nothing.
    names = [url.rpartition("/")[2] for url in (requests, predictions)]
    role = f"predict-{content_id('/'.join(names).encode())[:12]}"
    open_it = partial(KafkaSource, requests, config, ImageRequest, until_caught_up, accept_gap)
    classifier = Resource(
        partial(
            Classifier,
            store.location,
            alpha=alpha,
            snapshot=snapshot,
            backbone=backbone,
            threads=threads,
            live=True,
            inbox=inbox,
        )
    )
    with ExitStack() as stack:
        launch = stack.enter_context(closing(Launch(open_it, runner, stop)))
        held = stack.enter_context(closing(classifier()))
        sinks = [_sink(stack, url, config) for url in (predictions, dead_letters)]
        job = stack.enter_context(
            Jobs(store).alone(role, detach=runner.detach, flink_master=runner.flink_master)
        )
        before = store.checkpoint(role).records
        work = partial(
            Predict, classifier, sinks[0], sinks[1], top, similar=similar, as_json=as_json
        )
        launch.run(
            store,
            job,
            lambda: held.embedder,
            work,
            [Step("CommitOffsets", partial(CommitOffsets, store.location, role))],
        )
        return store.checkpoint(role).records - before


def _sink(stack: ExitStack, url: str, config: str | None) -> Resource[Sink]:
    """Opened here too, so that a bad address shows at once."""
    sink = Resource(partial(Sink, url, config))
    stack.enter_context(sink())
    return sink


def _refuse_loops(*urls: str | None) -> None:
    given = [url for url in urls if url]
    if len(set(given)) < len(given):
        raise SrdaError("the input, the output and the dead letters each need a topic of their own")


def _absolute(path: Any) -> Any:
    is_path = isinstance(path, str | os.PathLike) and "://" not in str(path)
    return str(Path(path).absolute()) if is_path else path
