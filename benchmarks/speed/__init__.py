"""Each feature through each interface, beside its peers in the same run."""

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument

from benchmarks.speed import backbone, ceiling, command, flink, forms, head, http, scale, stream
from srda_producers.sources import open_source

PARTS = {
    "learn": head.learning,
    "predict": head.prediction,
    "sweep": head.sweep,
    "decode": backbone.decoding,
    "backbone": backbone.embedding,
    "cli": command.commands,
    "kafka": stream.throughput,
    "kafka-classes": stream.by_classes,
    "kafka-pictures": stream.by_pictures,
    "kafka-forms": forms.by_form,
    "latency": stream.latency,
    "embed": stream.scale_out,
    "flink": flink.scale_out,
    "ceiling": ceiling.ceiling,
    "backlog": stream.backlog,
    "imagenet": scale.imagenet,
    "small-classes": scale.small_classes,
    "thousand-classes": scale.thousand_classes,
    "http": http.serving,
}


def speed(
    photos: Annotated[str, Argument(help="A folder or archive of about 200 JPEG photographs.")],
    parts: Annotated[list[str] | None, Argument(help=f"Default: {', '.join(PARTS)}.")] = None,
) -> None:
    """Speed and memory. Run nothing else meanwhile."""
    files = [entry.read() for entry in open_source(photos, labelled=False)]
    for name in parts or PARTS:
        with tempfile.TemporaryDirectory(prefix="srda-benchmark-") as scratch:
            PARTS[name](files, Path(scratch))
