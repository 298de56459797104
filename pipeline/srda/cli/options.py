"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

FILES = (
    "A folder, zip or tar archive, table (CSV, .xlsx, JSON Lines, Parquet), COCO, VOC or "
    "Label Studio file, video, or torchvision:// URL."
)

Source = Annotated[str, Argument(help=FILES)]
Model = Annotated[str, Option(metavar="DIR", help="The model's folder, or s3://BUCKET/PATH.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Label = Annotated[str | None, Option(help="One label for every image in the source.")]
LabelColumn = Annotated[str | None, Option(metavar="NAME", help="A table's column of labels.")]
Watch = Annotated[bool, Option("--watch", help="Follow a folder, and take each new file.")]
KafkaConfig = Annotated[
    Path | None,
    Option(metavar="FILE", help="TLS, SASL and schema settings. Default: $SRDA_KAFKA_CONFIG."),
]
Alpha = Annotated[
    float | None, Option(min=0, max=1, help="Score by the paper's rule with this alpha.")
]
Snapshot = Annotated[int | None, Option(metavar="N", help="Read this version, not the newest.")]
MovedBackbone = Annotated[
    str | None, Option("--backbone", metavar="NAME", help="Where the model's weights now are.")
]
Threads = Annotated[int | None, Option(min=1, help="Cores for the backbone. Default: all.")]
UntilCaughtUp = Annotated[
    bool, Option("--until-caught-up", help="Stop at the topic's present end.")
]
AcceptGap = Annotated[
    bool, Option("--accept-gap", help="Go on although records were lost from the topic.")
]
DeadLetters = Annotated[str | None, Option(metavar="URL", help="A topic for the dead letters.")]
Topic = Annotated[
    str | None,
    Option(metavar="URL", help="Send changes here. Default: a running learner's topic, else none."),
]
NewBackbone = Annotated[
    str | None,
    Option(
        "--backbone",
        metavar="NAME",
        help="A preset (fast, accurate, paper), a timm model, [NAME@]WEIGHTS.safetensors or "
        "external:NAME:WIDTH. Default: the model's own, else fast.",
    ),
]

RunnerName = Annotated[Literal["direct", "pyflink", "flink", "portable"], Option("--runner")]
FlinkMaster = Annotated[
    str | None,
    Option(metavar="HOST:PORT", help="A Flink cluster. By default pyflink starts its own."),
]
JobEndpoint = Annotated[str | None, Option(metavar="HOST:PORT", help="Any Beam job server.")]
WorkerPool = Annotated[
    str | None, Option(metavar="HOST:PORT", help="`srda worker`, as the runner reaches it.")
]
Workers = Annotated[int | None, Option(min=1, help="Default: a cluster's free slots.")]
Detach = Annotated[bool, Option("--detach", help="Leave the job running; `srda stop` ends it.")]
Retries = Annotated[int, Option(min=0, help="Resubmissions in a row that may make no progress.")]
