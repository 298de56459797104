import time
from collections.abc import Iterable
from typing import Annotated

from typer import Argument, Option

from srda.cli import options
from srda.cli.source_options import SourceOptions, with_source
from srda.cli.terminal import count, progress, say, stop_on_signal
from srda_schemas import DeadLetter, SrdaError


@with_source
def produce(
    source_options: SourceOptions,
    source: options.Source,
    topic: Annotated[str, Argument(help="kafka://HOST:PORT/TOPIC")],
    watch: options.Watch = False,
    shuffle: Annotated[bool, Option("--shuffle", help="Shuffled, not class by class.")] = False,
    rate: Annotated[float | None, Option(min=0.001, help="At most this many a second.")] = None,
    correction: Annotated[
        bool, Option("--correction", help="Labels that no later plain label undoes.")
    ] = False,
    requests: Annotated[
        bool, Option("--requests", help="Images to classify, not to learn.")
    ] = False,
    partitions: Annotated[int, Option(min=1, help="Of the topic, if it is new.")] = 8,
    kafka_config: options.KafkaConfig = None,
) -> None:
    """Send images to a topic."""
    from srda_producers import Sender
    from srda_producers.sources import Entry, open_source
    from srda_producers.sources.live import is_live, live_entries

    batches: Iterable[list[Entry]]
    if not is_live(source, watch, source_options.get("fps")):
        entries = open_source(source, labelled=not requests, shuffle=shuffle, **source_options)
        batches, total = [entries], len(entries)
    elif shuffle:
        raise SrdaError("a watched folder or a stream is sent as it comes; drop --shuffle")
    else:
        batches, total = live_entries(source, labelled=not requests, **source_options), None
    rejected = 0
    with (
        stop_on_signal() as stop,
        Sender(topic, config=kafka_config, partitions=partitions) as sender,
        progress() as bar,
    ):
        task = bar.add_task("Sending", total=total)
        for entries in batches:
            start = time.monotonic()
            results = sender.send_entries(entries, correction=correction, requests=requests)
            for done, result in enumerate(results, 1):
                bar.advance(task)
                if isinstance(result, DeadLetter):
                    rejected += 1
                    say(f"rejected {result}")
                if stop.is_set() or (rate and stop.wait(start + done / rate - time.monotonic())):
                    break
            sender.flush()  # a failure shows now, and not with a camera's next file
            if stop.is_set():
                break
    print(f"Sent {count(sender.confirmed, 'image')} to {topic}; rejected {rejected:,}")
    if total and (unsent := total - sender.confirmed - rejected):
        raise SrdaError(f"stopped with {count(unsent, 'image')} unsent; sending all again is safe")
    if total and not sender.confirmed:
        raise SrdaError(f"no image in {source} could be sent")
