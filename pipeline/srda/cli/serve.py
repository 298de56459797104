from typing import Annotated

from typer import Option

from srda.cli import options


def serve(
    model: options.Model,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[
        str, Option(help="Any but loopback needs a token in $SRDA_TOKEN.")
    ] = "127.0.0.1",
    topic: options.Topic = None,
    read_only: Annotated[
        bool, Option("--read-only", help="Refuse teaching and corrections.")
    ] = False,
    inbox: Annotated[
        bool, Option("--inbox", help="Keep the API's unknown and doubtful images for labelling.")
    ] = False,
    name: Annotated[
        str, Option(help="The model's name in the Open Inference Protocol's addresses.")
    ] = "srda",
    alpha: options.Alpha = None,
    snapshot: options.Snapshot = None,
    backbone: options.NewBackbone = None,
    threads: options.Threads = None,
    kafka_config: options.KafkaConfig = None,
) -> None:
    """Serve the HTTP API and the web page. The model is made if need be."""
    from srda.model import Model
    from srda.serving.server import Server
    from srda.serving.service import Options
    from srda.store.store import Store
    from srda_schemas import SrdaError

    if inbox and read_only:
        raise SrdaError("--inbox writes to the model's store, which --read-only forbids; give one")
    server = Server(host, port)
    if read_only or snapshot is not None:
        Store(model).manifest(snapshot)
    opened = Model(
        model,
        topic=topic,
        kafka_config=kafka_config,
        alpha=alpha,
        snapshot=snapshot,
        backbone=backbone,
        threads=threads,
        live=True,
        inbox=inbox,
    )
    server.run(opened, Options(read_only, snapshot, topic, kafka_config, name))
