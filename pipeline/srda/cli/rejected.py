import json
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from srda.cli import options
from srda.cli.terminal import count, plain
from srda_schemas import SrdaError


def rejected(
    topic: Annotated[str | None, Argument(help="A topic of dead letters.")] = None,
    model: Annotated[str | None, Option(metavar="DIR", help="Or a model's own.")] = None,
    as_json: options.Json = False,
    reason: Annotated[str, Option(help="Only those whose reason holds this text.")] = "",
    replay: Annotated[
        str | None, Option(metavar="URL", help="Send again those that came from this topic.")
    ] = None,
    clear: Annotated[
        bool, Option("--clear", help="Erase them from the model, whose learner must be stopped.")
    ] = False,
    kafka_config: options.KafkaConfig = None,
) -> None:
    """List dead letters, replay their records, or clear them."""
    from srda.operations import dead_letters
    from srda.store.gallery import Gallery
    from srda.store.snapshot import Snapshot
    from srda.store.store import Store

    if clear:
        from srda.operations.maintenance import clear_dead_letters

        if topic or replay or not model:
            raise SrdaError("--clear goes with --model, and with --reason to choose some")
        print(f"Cleared {count(clear_dead_letters(model, reason), 'dead letter')}")
        return
    if topic and not model:
        letters = list(dead_letters.read_topic(topic, kafka_config))
    elif model and replay and not topic:
        store = Store(model)
        letters = store.read(lambda manifest: Snapshot(store, manifest).dead_letters())
    elif model and not topic:
        letters = Gallery(Store(model)).rejected()[::-1]
    else:
        raise SrdaError("give either a topic of dead letters or --model")
    letters = [letter for letter in letters if reason in letter.reason]
    if replay:
        sent = dead_letters.replay(letters, replay, kafka_config)
        print(f"Sent {count(sent, 'record')} again; {len(letters) - sent:,} are not in that topic")
        return
    for letter in letters:
        print(json.dumps(asdict(letter)) if as_json else plain(letter))
