from typing import Annotated

from typer import Argument, Option

from srda.cli import options
from srda.cli.terminal import count, progress, stop_on_signal


def embed(
    images: Annotated[str, Argument(help="kafka://HOST:PORT/TOPIC")],
    embeddings: Annotated[str, Argument(help="kafka://HOST:PORT/TOPIC")],
    model: Annotated[str | None, Option(metavar="DIR", help="Use this model's backbone.")] = None,
    backbone: options.NewBackbone = None,
    pictures: Annotated[
        bool | None,
        Option(
            "--pictures/--no-pictures",
            help="Pass a small picture on with each embedding. Default: if the model keeps them.",
        ),
    ] = None,
    group: Annotated[str | None, Option(help="The consumer group. Default: by the output.")] = None,
    accept_gap: options.AcceptGap = False,
    threads: options.Threads = None,
    kafka_config: options.KafkaConfig = None,
) -> None:
    """Turn a topic of images into one of embeddings. Run as many as there are partitions."""
    with stop_on_signal() as stop, progress() as bar:
        from srda.backbone.embedder import Embedder
        from srda.backbone.names import matching, resolve
        from srda.backbone.weights import NO_FILES
        from srda.hosts.embed_defaults import as_before
        from srda.hosts.embed_service import embed_topic
        from srda.store.backbone_files import backbone_files
        from srda.store.store import Store

        files, usually = NO_FILES, True
        if model:
            manifest = (store := Store(model)).manifest()
            spec = matching(manifest.backbone, backbone)
            files, usually = backbone_files(store, manifest), manifest.pictures
        elif backbone:
            spec = resolve(backbone)
        else:
            spec, usually = as_before(embeddings, kafka_config)
        task, done = bar.add_task("Embedding", total=None), 0
        for size in embed_topic(
            images,
            embeddings,
            Embedder(spec, threads, files),
            group=group,
            kafka_config=kafka_config,
            accept_gap=accept_gap,
            pictures=usually if pictures is None else pictures,
            stop=stop,
        ):
            bar.update(task, completed=(done := done + size))
    print(f"Passed on {count(done, 'record')}")


def worker(port: Annotated[int, Option(min=0, max=65535)] = 50000) -> None:
    """Start Python workers for a runner on this machine, or in this pod. Loopback only."""
    from contextlib import closing

    from srda.hosts.beam.workers import WorkerPool

    with stop_on_signal() as stop, closing(WorkerPool(port)) as pool:
        print(f"The worker pool is ready at {pool.address}", flush=True)
        while not stop.wait(0.2):
            pass
